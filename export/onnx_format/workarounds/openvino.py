"""Workarounds for valid ONNX that OpenVINO gets wrong."""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.ranges import Basis
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.onnx_format.refusals import ANY_OP, INTEGER_OPS, refuse_wide_integers, refuse_wide_unsigned, refuses
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.dims import at_least, names_in, product
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.driver import decomposed
from tf2ir.passes.decompose.splitting import high_part
from tf2ir.passes.precision.choice import rounds_by_adding
from tf2ir.passes.rules import Engine, Scope, Stage

OPENVINO = Engine("OpenVINO", "2026.5")

switch, rule = OPENVINO.switch, OPENVINO.rule
switch(
    "fail_in_expand",
    "`Add` after the checks of sizes, which an `Expand` or a `Slice` fails on",
    "Reads 0 at an index out of range",
)
switch("distinct_sort_keys", "Distinct keys for the `TopK` that sorts a mask", "Orders equal elements its own way")
switch("top_k_of_columns", "`TopK` before an added last axis", "Orders equal elements its own way on the last axis")
switch(
    "hide_top_k_length",
    "A `Slice` from an `Elu` of 0, which it cannot fold, before a long `TopK` of scores that no trained layer gives",
    "Orders equal elements its own way at known sizes",
)
switch("hide_every_top_k_length", "That `Slice` for the scores of a trained layer too", "Does the same", Scope.TARGET)
switch(
    "raise_overlap_threshold",
    "The `Size` of an empty constant, by which it alone gets the next float as the threshold of overlaps",
    "Drops a box whose overlap equals the threshold",
)
switch(
    "clip_masked_layers",
    "A huge `clip` on a recurrent layer with a mask",
    "Ignores `sequence_lens` at dynamic dimensions, in the kernel that has no `clip`",
)
switch("name_after_inputs", "The input's name to a view or a cast of it", "Drops the op, and gives the input its name")
switch("closed_scans", "`Loop` where a `Scan` would read an outer value", "Cannot load such a `Scan`")
switch("unshared_sequences", "`Add` of an `Elu` of 0, where two recurrent nodes read one tensor", "Mixes up its axes")
switch("unmerged_activations", "A node for each direction, if their activations differ", "Gives both the first's")
switch("slice_after_loop", "`Slice` after a `Loop` that may not run", "Makes up items for its stacks")
switch("expand_to_empty", "`Expand` for an output without elements", "Reads an empty constant as a scalar")
switch(
    "wide_integers_by_slices",
    "`Slice` or `Transpose` for pools and blocks of int32",
    "Rounds them to float32",
    f64="MaxPool DepthToSpace SpaceToDepth Resize",
    i32="Resize",
)
switch(
    "loop_for_unusual_cells",
    "A `Loop` for a recurrent layer with peepholes, a hard sigmoid or no activation",
    "Ignores peepholes, and refuses those activations",
    Scope.TARGET,
)

_EXACT_BITS = 24
"""What float32 holds of an integer."""
refuses(OPENVINO, INTEGER_OPS, "integers of more than 32 bits")(refuse_wide_integers)
refuses(OPENVINO, ANY_OP, "uint32 or uint64")(refuse_wide_unsigned)


@refuses(OPENVINO, "LSTM", "peepholes")
def refuse_peepholes(b: OnnxLowering, op: Native, node: Node) -> bool:
    """Ignores them."""
    return 7 not in op.absent


@refuses(OPENVINO, "MatMul ReduceMax ReduceMin ReduceSum ReduceProd Mod", "sums, extremes or divisors of over 24 bits")
def refuse_inexact_integers(b: OnnxLowering, op: Native, node: Node) -> bool:
    """Computes them in float32."""
    return node.dtype.kind in "iu" and b.facts.ranges.of(node).has_more_bits(_EXACT_BITS)


@rule(("div", "mod"), "A second division of integers that may be large, for what the first left over", Stage.IDIOM)
def refine_division(b: OnnxLowering, op: ops.Elementwise, result: TensorType, x: Node, divisor: Node) -> Node | None:
    """Divides them in float32."""
    if result.dtype not in (np.int32, np.int64) or (x.constant is not None and divisor.constant is not None):
        return None
    values = b.facts.ranges.held(x)
    if values.basis != Basis.GUESS and not values.has_more_bits(_EXACT_BITS):
        return None
    rough = b.div(x, divisor)
    rest = b.sub(x, b.mul(rough, divisor))
    b.facts.ranges.known[rest.operands[1]] = values
    remainder = b.elementwise("mod", rest, divisor)
    if op.function == "mod":
        return remainder
    floored = b.add(rough, b.div(b.sub(rest, remainder), divisor))
    is_raised = b.elementwise("and", b.elementwise("less", floored, 0), b.elementwise("not_equal", remainder, 0))
    quotient = b.add(floored, b.cast(is_raised, result.dtype))
    b.facts.ranges.known[quotient] = b.facts.ranges.of(rough)
    return quotient


@rule(ops.Resize, "`Gather` for a cubic resize with half-pixel centres")
def gather_for_cubic(b: OnnxLowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    """Ignores `exclude_outside`."""
    return decomposed(b, op, result, x) if (op.method, op.coordinates) == ("cubic", "half_pixel") else None


@rule(("add", "sub"), "Arithmetic that rounds a float16 sum with a large constant", Stage.IDIOM)
def round_half_by_arithmetic(b: OnnxLowering, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Skips the rounding to float16, even that of a `Cast`."""
    if not rounds_by_adding(b.source):
        return None
    return high_part(Term(b, b.apply(op, *map(b.widened, operands))), 11).astype(result.dtype).node


@rule(ops.Pad, "`Concat` to pad integers with a large value")
def concat_large_fill(b: OnnxLowering, op: ops.Pad, result: TensorType, x: Node) -> Node | None:
    """Rounds that value to float32."""
    if op.mode != "constant" or x.dtype != np.int32 or np.float32(op.value).item() == op.value:
        return None
    for axis, pair in enumerate(op.pads):
        low, high = (b.full(TensorType(x.dtype, with_item(x.shape, axis, n)), op.value) for n in pair)
        x = b.concat([low, x, high], axis)
    return x


@rule(ops.Reduce, "`Where` after the largest or the smallest of a batch or a selection", Stage.IDIOM)
def infinite_extreme_of_nothing(b: OnnxLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node | None:
    """Gives the largest finite float for no elements."""
    if op.kind not in ("max", "min") or x.dtype.kind != "f":
        return None
    sizes = (x.shape[axis] for axis in op.axes if axis == 0 or any(map(b.is_found, names_in(x.shape[axis]))))
    if at_least(count := product(sizes), 1):
        return None
    is_empty = b.elementwise("equal", b.dims(count), 0)
    return b.elementwise("select", is_empty, -np.inf if op.kind == "max" else np.inf, b.apply(op, x))


@rule("Conv", "`Pad` and `Slice` for the pads and the strides of a pointwise `Conv` that has both")
def pad_before_striding(b: OnnxLowering, op: Native, result: TensorType, x: Node, *weights: Node) -> Node | None:
    """Moves the strides to the op before, and then pads what is left."""
    match op.attributes.get("pads"), op.attributes.get("strides"):
        case tuple(pads), tuple(strides) if any(pads) and set(strides) != {1} and set(weights[0].shape[2:]) == {1}:
            padded = b.pad(x, [(0, 0), (0, 0), *zip(pads, pads[len(strides) :], strict=False)])
            pixels = b.slice(padded, (0,) * x.rank, (*x.shape[:2], *result.shape[2:]), (1, 1, *strides))
            attributes = {key: value for key, value in op.attributes.items() if key not in ("pads", "strides")}
            return b.written(Native(op.name, result, attributes, op.absent), pixels, *weights)
    return None
