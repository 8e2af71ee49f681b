"""Rules for the ops that choose elements by their values, or put them in chosen places."""

from tf2ir.export.onnx_format.checks import checked_indices
from tf2ir.export.onnx_format.dtypes import working_dtype
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.sizes import INT64
from tf2ir.ir import Dim, Node, TensorType, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import TupleType

_COMBINES_FROM = {"replace": 11, "add": 16, "mul": 16, "max": 18, "min": 18}


def gather(b: OnnxLowering, op: ops.Gather, result: TensorType, x: Node, indices: Node) -> Node:
    indices = checked_indices(b, indices, x.shape[op.axis])
    if op.axis == x.rank - 1 >= 3 and indices.constant is None:  # four times as fast as Gather on an image's columns
        return b.native("GatherElements", result, x, b.broadcast(indices, result.shape), axis=op.axis)
    return b.native("Gather", result, x, indices, axis=op.axis)


def scatter(b: OnnxLowering, op: ops.Scatter, result: TensorType, x: Node, indices: Node, updates: Node) -> Node | None:
    if 0 in updates.shape:
        return x
    if b.opset < _COMBINES_FROM[op.combine]:
        return None
    indices = checked_indices(b, indices, x.shape[op.axis])
    if (op.combine, op.axis, indices.shape) == ("replace", 0, (1,)):
        return b.native("ScatterND", result, x, b.cast(b.reshape(indices, (1, 1)), INT64), updates)
    # ONNX Runtime's ScatterND works in threads, which lose updates where indices repeat.
    ones: tuple[Dim, ...] = (1,) * x.rank
    places = b.broadcast(b.reshape(indices, with_item(ones, op.axis, indices.shape[0])), updates.shape)
    combined = {} if op.combine == "replace" else {"reduction": op.combine}
    return b.native("ScatterElements", result, x, places, updates, axis=op.axis, **combined)


def top_k(b: OnnxLowering, op: ops.TopK, result: TupleType, x: Node) -> Node | None:
    if 0 in result.items[0].shape:
        return b.pack([b.full(item, 0) for item in result.items])
    if (wide := working_dtype("TopK", x.dtype, b.opset)) is None:
        return None
    types = [TensorType(wide, result.items[0].shape), result.items[1]]
    values, indices = b.several("TopK", types, b.cast(x, wide), b.dims([op.k]))
    b.facts.non_negative.add(indices)
    return b.pack([b.cast(values, x.dtype), indices])


def non_zero(b: OnnxLowering, op: ops.NonZero, result: TensorType, x: Node) -> Node:
    columns = b.native("NonZero", TensorType(INT64, result.shape[::-1]), x)
    b.places[op.name] = [(columns, 1)]
    return b.transpose(columns, (1, 0))


def non_max_suppression(b: OnnxLowering, op: ops.NonMaxSuppression, result: TensorType, *operands: Node) -> Node:
    return b.native("NonMaxSuppression", result, *operands[:2], *(b.reshape(limit, [1]) for limit in operands[2:]))


def cumulate(b: OnnxLowering, op: ops.Cumulate, result: TensorType, x: Node) -> Node | None:
    return b.native("CumSum", result, x, b.dims(op.axis)) if op.kind == "sum" else None
