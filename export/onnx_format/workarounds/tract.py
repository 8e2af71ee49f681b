"""Workarounds for valid ONNX that tract gets wrong or cannot run."""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.onnx_format.refusals import ANY_OP, INTEGER_OPS, refuse_wide_integers, refuse_wide_unsigned, refuses
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, TupleType, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.reachability import closure
from tf2ir.passes.decompose.driver import computed_in
from tf2ir.passes.rounding import Sensitivity, has_unspecified_rounding
from tf2ir.passes.rules import Engine, Scope, Stage

TRACT = Engine("tract", "0.23")

switch, rule = TRACT.switch, TRACT.rule
switch("flip_reversed_layers", "A forward recurrent layer between two flips", "Ignores `direction` in a reversed one")
switch("second_feature", "A second feature of zeros for a GRU that has one", "Fails with `linear_before_reset`")
switch("gather_for_int32_resize", "`Gather` for a resize of int32", "Rounds it to float32", i32="Resize", f64="Resize")
switch("xor_for_bools", "`Xor` to compare bools", "Has no `Equal` for them")
switch("keep_no_box", "An infinite threshold for scores, where no box is to be kept", "Takes a limit of 0 for none")
switch("scan_for_loop", "`Scan` for a loop with known sizes", "Has no `Loop`")
switch(
    "scan_for_unusual_cells",
    "`Scan` for a recurrent layer with a mask or unusual activations",
    "Refuses `sequence_lens`, and ignores `activations`",
    Scope.TARGET,
)
switch(
    "one_quantized_dtype",
    "int8 activations as uint8, 128 higher",
    "Fails where `DequantizeLinear` and the next `QuantizeLinear` differ in dtype",
)
refuses(TRACT, INTEGER_OPS, "integers of more than 32 bits")(refuse_wide_integers)
refuses(TRACT, ANY_OP, "uint32 or uint64")(refuse_wide_unsigned)


@refuses(TRACT, "LSTM GRU RNN", "unusual activations in a recurrent layer")
def refuse_activations(b: OnnxLowering, op: Native, node: Node) -> bool:
    """Ignores `activations`."""
    return "activations" in op.attributes


@rule(("Softmax", "LogSoftmax"), "`Cast` and `Mul` in place of `DequantizeLinear` before a softmax")
def cast_before_softmax(b: OnnxLowering, op: Native, result: TensorType, x: Node) -> Node | None:
    """Makes a quantized softmax a table of single elements."""
    if op_name(x) != "DequantizeLinear" or x.operands[1].rank or x.operands[0].dtype.itemsize > 1:
        return None
    integers, scale = x.operands[:2]  # The zero point does not change a softmax.
    return b.written(op, b.mul(b.cast(integers, x.dtype), scale))


@rule(ops.Quantize, "`Clip` before the `QuantizeLinear` of floats, which ONNX Runtime drops", Stage.IDIOM)
def clip_before_quantizing(
    b: OnnxLowering, op: ops.Op, result: TensorType, x: Node, scale: Node, zero: Node
) -> Node | None:
    """Wraps past 2<sup>31</sup> steps."""
    if scale.scalar is None or x.constant is not None:
        return None
    limit = scale.scalar * 2**20
    return b.apply(op, b.elementwise("clip", x, -limit, limit), scale, zero)


@rule("div", "A division by a constant in float64, before a discontinuity")
def divide_in_float64(b: OnnxLowering, op: ops.Op, result: TensorType, x: Node, divisor: Node) -> Node | None:
    """Multiplies by the inverse, which rounds otherwise."""
    if result.dtype != np.float32 or divisor.constant is None or b.source.kind != "div":
        return None
    is_inverse_exact = np.all(np.abs(np.frexp(divisor.constant)[0]) == 0.5)
    if is_inverse_exact or b.rounding.sensitivity(b.source) != Sensitivity.FULL or has_unspecified_rounding(b.source):
        return None
    return computed_in(np.dtype(np.float64), b, op, result, x, divisor)


@rule("Mul", "`-(x * -x)` for the square of an integer")
def negate_square(b: OnnxLowering, op: Native, result: TensorType, x: Node, y: Node) -> Node | None:
    """Squares in floats, or not at all."""
    if x is not y or result.dtype.kind not in "iu" or result.dtype.itemsize == 1:
        return None
    return b.elementwise("neg", b.written(op, x, b.elementwise("neg", x)))


@rule("Mod", "A correction after a `Mod` of int64 that may be negative")
def floor_remainder(b: OnnxLowering, op: Native, result: TensorType, x: Node, divisor: Node) -> Node | None:
    """Gives the dividend's sign after a `Cast`."""
    if result.dtype != np.int64 or op.attributes or b.facts.are_non_negative(x, divisor):
        return None
    if b.facts.ranges.held(x).has_more_bits(31):  # The file is refused for that.
        return None
    rest = b.as_it_is(op, x, divisor)
    is_opposed = b.elementwise("less", b.mul(rest, b.elementwise("clip", divisor, -1, 1)), 0)
    floored = b.add(rest, b.mul(divisor, b.cast(is_opposed, result.dtype)))
    b.facts.ranges.known[floored] = b.facts.ranges.of(rest)
    b.facts.non_negative |= {floored} if rest in b.facts.non_negative else set()
    return floored


@rule(ops.Pad, "`Concat` and `Slice` to fill a dynamic dimension up to a known size")
def fill_by_concat(b: OnnxLowering, op: ops.Pad, result: TensorType, x: Node) -> Node | None:
    """Takes only constant pads."""
    axes = [axis for axis, pair in enumerate(op.pads) if pair != (0, 0)]
    if op.mode != "constant" or len(axes) != 1 or not result.is_static:
        return None
    (axis,), (low, high) = axes, op.pads[axes[0]]
    if low != 0 or isinstance(high, int):
        return None
    size = result.shape[axis]
    longer = TensorType(x.dtype, with_item(x.shape, axis, x.shape[axis] + size))
    joined = b.native("Concat", longer, x, b.full(result, op.value), axis=axis)
    return b.native("Slice", result, joined, b.dims([0]), b.dims([size]), b.dims([axis]))


@rule(("Slice", "Conv"), "A pool of single pixels before a stride that skips the first pixels of a conv's result")
def pool_before_striding(b: OnnxLowering, op: Native, result: TensorType, x: Node, *rest: Node) -> Node | None:
    """Gives the stride to that conv, and forgets the offset."""
    pool = "AveragePool" if x.dtype.kind == "f" else "MaxPool"
    if not (3 <= x.rank <= 5 and _skips_first_pixels(op, x, *rest) and b.runs(pool, x.dtype)):
        return None
    if "Slice" in map(op_name, closure([x], _passed_operands)) and not all(at_least(n, 1) for n in x.shape[1:]):
        return None  # A pool would fail on an image that a slice has left empty.
    return b.written(op, b.native(pool, x.type, x, kernel_shape=(1,) * (x.rank - 2)), *rest)


@refuses(TRACT, "Slice Conv", "such a stride where no pool can stand before it, as on wide integers")
def refuse_stride_with_offset(b: OnnxLowering, op: Native, node: Node) -> bool:
    """Forgets the offset there too."""
    return _skips_first_pixels(op, *node.operands)


def _skips_first_pixels(op: Native, x: Node, *rest: Node) -> bool:
    if not _only_picks(op, rest):
        return False
    sources = closure([x], _passed_operands)
    starts = [y.operands[1] for y in sources if op_name(y) == "Slice"] + [rest[0]] * (op.name == "Slice")
    return "Conv" in map(op_name, sources) and any(start.constant is None or start.constant.any() for start in starts)


def _only_picks(op: Native, rest: tuple[Node, ...]) -> bool:
    """Whether it has a stride on an axis along which it sums nothing."""
    if op.name == "Slice":
        return len(rest) == 4 and rest[3].constant is not None and rest[3].constant.max() > 1
    strides, taps = op.attributes.get("strides"), rest[0].shape[2:]
    return isinstance(strides, tuple) and any(step != 1 and n == 1 for step, n in zip(strides, taps, strict=True))


def _passed_operands(node: Node) -> list[Node]:
    """Those to which tract may move a stride."""
    if op_name(node) in ("Conv", "AveragePool", "MaxPool", "MatMul", "Gemm"):
        return []
    tensors = (x for x in node.operands if not isinstance(x.type, TupleType))
    return [x for x in tensors if x.rank == node.rank or x.type.size == node.type.size]
