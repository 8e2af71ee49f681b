"""The forms that TensorRT takes. They come from its ONNX parser's source, operator table and reference, not from runs.

Where the table promises less than the parser accepts, the table counts. A rule that names ONNX ops sees each of them as
it is written.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.onnx_format.workarounds import tensorrt_integers
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.ops.base import inverse, with_item
from tf2ir.passes.decompose import Engine, Stage
from tf2ir.passes.decompose.driver import decomposed
from tf2ir.passes.decompose.selection import replace_by_the_last
from tf2ir.passes.rules import Scope

TENSORRT = Engine("TensorRT", "10.1")

switch, rule = partial(TENSORRT.switch, scope=Scope.TARGET), partial(TENSORRT.rule, scope=Scope.TARGET)
_NEED_NUMBERS = ("Equal", "Pad", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "ScatterElements", "ScatterND")
_BITWISE = "BitwiseAnd BitwiseOr BitwiseXor"
TENSORRT.switch(
    "missing_tensorrt_ops",
    "`DFT`, bitwise ops, and the `Clip`, `MaxPool` and `Resize` of integers decomposed",
    "Has no such ops",
    Scope.TARGET,
    **dict.fromkeys(["u8", "i16", "u16", "u32", "u64"], _BITWISE),
    **dict.fromkeys(["i32", "i64"], f"{_BITWISE} Clip Resize"),
    i8=f"{_BITWISE} ReduceMax ReduceMin",
    f32="DFT",
    f64="DFT MaxPool Resize DepthToSpace SpaceToDepth",
)
switch(
    "loop_for_sloped_activations", "A loop for a cell with a hard sigmoid or no activation", "Misplaces their slopes"
)
switch("first_state_for_no_steps", "`Where` after a recurrent layer", "Promises no state where no step runs")
switch("fail_in_expand", "A negative size where a check fails", "Reads 0 where a `Gather` is out of range")
switch("refuse_for_tensorrt", "A refusal by name", "Has [limits](onnx.md#tensorrt)")
rule(Native, "Integers of 8 and 16 bits as floats, and QDQ only in int8 with zero points of 0")(
    tensorrt_integers.narrow_integers
)
rule((ops.Scan, ops.While, ops.If), "Integers of 8 and 16 bits as int32, in the results of a loop or a branch")(
    tensorrt_integers.wide_results_of_bodies
)


@rule("NonZero", "`Cast` to float before `NonZero`")
def non_zero_of_floats(b: OnnxLowering, op: Native, result: TensorType, x: Node) -> Node | None:
    """Promises it for floats only."""
    return b.written(op, b.cast(x, np.float32)) if x.dtype == bool else None


@rule(_NEED_NUMBERS, "`Cast` to int32 around a comparison, a reduction, a scatter or a `Pad` of bools")
def bools_as_numbers(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Promises them for numbers only."""
    if operands[0].dtype != bool:
        return None
    numbers = [b.cast(x, np.int32) if x.dtype == bool else x for x in operands]
    if op.name == "Equal" or result.dtype != bool:
        return b.written(op, *numbers)
    found = b.written(replace(op, type=TensorType(numbers[0].dtype, result.shape)), *numbers)
    return b.elementwise("greater", found, 0)


@rule(ops.Cumulate, "Shifted sums, or a loop, for the `CumSum` of integers")
def integer_running_sum(b: OnnxLowering, op: ops.Cumulate, result: TensorType, x: Node) -> Node | None:
    """Promises it for floats only."""
    return None if x.dtype.kind == "f" else decomposed(b, op, result, x)


@rule("MatMul", "`Mul` and `ReduceSum` for the `MatMul` of integers")
def integer_product(b: OnnxLowering, op: Native, result: TensorType, left: Node, right: Node) -> Node | None:
    """Has it for floats only."""
    if result.dtype.kind == "f":
        return None
    rows, columns = b.reshape(left, (*left.shape, 1)), b.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    return b.reduce("sum", b.mul(rows, columns), [-2], keep_dims=False)


@rule((ops.Resize, ops.Pool), "A cubic resize, and a pool of more than three axes, decomposed")
def plain_resize_and_pool(b: OnnxLowering, op: ops.Resize | ops.Pool, result: TensorType, x: Node) -> Node | None:
    """Promises neither."""
    is_lacking = op.method == "cubic" if isinstance(op, ops.Resize) else x.rank > 5
    return decomposed(b, op, result, x) if is_lacking else None


@rule(ops.Scatter, "A search for the last update to each place, in a scatter that replaces", Stage.PREPARE)
def last_update_wins(
    b: OnnxLowering, op: ops.Scatter, result: TensorType, x: Node, indices: Node, updates: Node
) -> Node | None:
    """Leaves open which of them stays."""
    are_distinct = indices.shape == (1,) or (
        indices.constant is not None and np.unique(indices.constant).size == indices.constant.size
    )
    if op.combine != "replace" or are_distinct or result.is_empty or updates.type.is_empty:
        return None
    order = (op.axis, *(axis for axis in range(x.rank) if axis != op.axis))
    rows, new_rows = b.transpose(x, order), b.transpose(updates, order)
    replaced = replace_by_the_last(b, ops.Scatter(0, "replace"), rows.type, rows, indices, new_rows)
    return replaced and b.transpose(replaced, inverse(order))


@rule("NonMaxSuppression", "Each class as an image of its own, in `NonMaxSuppression`")
def suppress_class_by_class(
    b: OnnxLowering, op: Native, result: TensorType, boxes: Node, scores: Node, *limits: Node
) -> Node | None:
    """Orders an image's boxes by score alone, whatever their class."""
    images, classes, count = scores.shape
    if classes == 1:
        return None
    repeated = b.broadcast(b.reshape(boxes, (images, 1, count, 4)), (images, classes, count, 4))
    apart = b.reshape(repeated, (images * classes, count, 4)), b.reshape(scores, (images * classes, 1, count))
    rows, column = b.written(op, *apart, *limits), TensorType(result.dtype, with_item(result.shape, 1, 1))
    pair, box = (b.native("Gather", column, rows, b.dims([place]), axis=1) for place in (0, 2))
    divisor = b.elementwise("max", b.dims([classes]), 1)
    return b.concat([b.div(pair, divisor), b.elementwise("mod", pair, divisor), box], 1)


@rule(("sigmoid", "silu", "elu"), "Sigmoid, silu and elu decomposed, where small results matter", Stage.PRECISE)
def precise_tails(b: OnnxLowering, op: ops.Op, result: TensorType, x: Node) -> Node:
    """Is not known to keep the digits of their small results."""
    return decomposed(b, op, result, x)
