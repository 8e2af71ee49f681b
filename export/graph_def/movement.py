"""Rules for the ops that make, move or choose elements."""

import numpy as np

from tf2ir.export.graph_def.lowering import GraphDefLowering
from tf2ir.export.size_operands import INT32, INT64
from tf2ir.ir import Dim, Node, TensorType, TupleType, ops
from tf2ir.ir.dims import at_least, minimum, product
from tf2ir.passes.decompose.movement import scatter_along_first_axis
from tf2ir.passes.decompose.selection import suppress_each_class

_MOST_BROADCAST_AXES = 5
_SCATTERS = {"replace": "Update", "add": "Add", "max": "Max", "min": "Min"}


def iota(b: GraphDefLowering, op: ops.Iota, result: TensorType) -> Node:
    bounds = (b.integers(bound) for bound in (0, op.length, 1))
    return b.cast(b.op("Range", TensorType(INT32, result.shape), *bounds, T=None), result.dtype)


def reshape(b: GraphDefLowering, op: ops.Reshape, result: TensorType, x: Node) -> Node:
    return b.op("Reshape", result, x, b.new_shape(op.shape))


def transpose(b: GraphDefLowering, op: ops.Transpose, result: TensorType, x: Node) -> Node:
    return b.op("Transpose", result, x, b.integers(op.order))


def broadcast(b: GraphDefLowering, op: ops.Broadcast, result: TensorType, x: Node) -> Node:
    if x.type.size == 1:
        return b.op("Fill", result, b.integers(op.shape), b.reshape(x, ()), T=x.dtype)
    if x.rank <= _MOST_BROADCAST_AXES:
        return b.op("BroadcastTo", result, x, b.integers(op.shape))
    return b.op(
        "Tile", result, x, b.integers([new if old == 1 else 1 for old, new in zip(x.shape, op.shape, strict=True)])
    )


def dynamic_broadcast(b: GraphDefLowering, op: ops.DynamicBroadcast, result: TensorType, x: Node) -> Node | None:
    return b.op("BroadcastTo", result, x, b.integers(op.shape)) if x.rank <= _MOST_BROADCAST_AXES else None


def slice_(b: GraphDefLowering, op: ops.Slice, result: TensorType, x: Node) -> Node:
    cuts = list(zip(x.shape, op.starts, op.sizes, op.steps, strict=True))
    if backward := [axis for axis, step in enumerate(op.steps) if step < 0]:
        x = b.op("ReverseV2", x.type, x, b.integers(backward))
        starts = [length - 1 - start if step < 0 else start for length, start, _, step in cuts]
        return b.slice(x, starts, op.sizes, list(map(abs, op.steps)))
    # An empty slice may start anywhere, which only StridedSlice allows.
    if all(
        step == 1 and (at_least(size, 1) or start == 0 or at_least(n, start + size)) for n, start, size, step in cuts
    ):
        sizes = [-1 if start + size == length else size for length, start, size, _ in cuts]
        return b.op("Slice", result, x, b.integers(op.starts), b.integers(sizes), Index=INT32)
    whole = [(start, size, step) == (0, length, 1) for length, start, size, step in cuts]
    ends = [
        0 if is_whole else start + size * step for is_whole, (_, start, size, step) in zip(whole, cuts, strict=True)
    ]
    mask = sum(is_whole << axis for axis, is_whole in enumerate(whole))
    return b.op("StridedSlice", result, x, *map(b.integers, (op.starts, ends, op.steps)), Index=INT32, end_mask=mask)


def pad(b: GraphDefLowering, op: ops.Pad, result: TensorType, x: Node) -> Node | None:
    amounts = b.integers(op.pads)
    if op.mode != "constant":
        return b.op("MirrorPad", result, x, amounts, mode=op.mode.upper()) if x.rank <= _MOST_BROADCAST_AXES else None
    return (
        b.op("PadV2", result, x, amounts, b.constant(op.value, x.dtype))
        if op.value
        else b.op("Pad", result, x, amounts)
    )


def concat(b: GraphDefLowering, op: ops.Concat, result: TensorType, *parts: Node) -> Node:
    return b.op("ConcatV2", result, *parts, b.integers(op.axis), N=len(parts)) if parts[1:] else parts[0]


def gather(b: GraphDefLowering, op: ops.Gather, result: TensorType, x: Node, indices: Node) -> Node:
    """The indices may have any rank."""
    dtypes = {"Tparams": x.dtype, "Tindices": indices.dtype, "Taxis": INT32}
    return b.op("GatherV2", result, x, indices, b.integers(op.axis), T=None, **dtypes)


def scatter(b: GraphDefLowering, op: ops.Scatter, result: TensorType, x: Node, indices: Node, new: Node) -> Node | None:
    if op.combine not in _SCATTERS or (x.dtype.kind != "b" and x.dtype.itemsize < 4):
        return None
    if rows := scatter_along_first_axis(b, op, result, x, indices, new):
        return rows
    places = b.reshape(indices, (*indices.shape, 1))
    if not at_least(row_size := product(x.shape[1:]), 1) and b.works_around("no_indices_into_empty_rows"):
        count = indices.shape[0] * minimum(row_size, 1)
        places, new = (_first_rows(b, y, count) for y in (places, new))
    return b.op(f"TensorScatter{_SCATTERS[op.combine]}", x.type, x, places, new, Tindices=indices.dtype)


def _first_rows(b: GraphDefLowering, x: Node, count: Dim) -> Node:
    return b.op("Slice", x.type, x, b.integers([0] * x.rank), b.integers([count, *[-1] * (x.rank - 1)]), Index=INT32)


def non_zero(b: GraphDefLowering, op: ops.NonZero, result: TensorType, x: Node) -> Node:
    return b.op("Where", result, x)


def top_k(b: GraphDefLowering, op: ops.TopK, result: TupleType, x: Node) -> Node:
    found = result.items[0]
    values, indices = b.several("TopKV2", [found, TensorType(INT32, found.shape)], x, b.integers(op.k))
    return b.pack([values, b.cast(indices, INT64)])


def suppression(
    b: GraphDefLowering, op: ops.NonMaxSuppression, result: TensorType, boxes: Node, scores: Node, *limits: Node
) -> Node:
    """TensorFlow's op takes one class of one image, so any more make a loop."""
    images, classes, count = scores.shape
    if (images, classes) == (1, 1):
        most = b.cast(b.elementwise("clip", limits[0], 0, np.iinfo(INT32).max), INT32)
        operands = b.reshape(boxes, (count, 4)), b.reshape(scores, [count]), most, b.elementwise("min", limits[1], 1)
        taken = b.op("NonMaxSuppressionV3", TensorType(INT32, result.shape[:1]), *operands, limits[2])
        b.locate(op.name, taken, 0)
        return b.pad(b.reshape(b.cast(taken, INT64), (result.shape[0], 1)), [(0, 0), (2, 0)])
    return b.op("Identity", result, suppress_each_class(b, boxes, scores, *limits))
