"""Rules for the ops that choose or place elements by their values."""

import math

import numpy as np

from tf2ir.export.size_operands import INT32, INT64
from tf2ir.export.tflite.lowering import FLOAT, LiteLowering
from tf2ir.ir import Dim, Node, TensorType, TupleType, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.terms import Term, take
from tf2ir.passes.decompose.movement import scatter_along_first_axis
from tf2ir.passes.decompose.selection import replace_by_the_last, suppress_each_class

_SEGMENTS = {"add": "SUM", "mul": "PROD", "max": "MAX", "min": "MIN"}
_TO_NEXT_FLOAT = 2.0**-24 + 2.0**-47
"""A float32 plus this share of its magnitude rounds to the next one."""


def non_zero(b: LiteLowering, op: ops.NonZero, result: TensorType, x: Node) -> Node:
    return b.op("WHERE", result, x)


def top_k(b: LiteLowering, op: ops.TopK, result: TupleType, x: Node) -> Node:
    values, indices = _largest(b, x, op.k)
    return b.pack([values, b.cast(indices, INT64)])


def _largest(b: LiteLowering, x: Node, count: Dim) -> list[Node]:
    shape = with_item(x.shape, x.rank - 1, count)
    if count == 0:
        return [b.filled(0, dtype, shape) for dtype in (x.dtype, INT32)]
    return b.several("TOPK_V2", [TensorType(x.dtype, shape), TensorType(INT32, shape)], x, b.integers(count))


def scatter(b: LiteLowering, op: ops.Scatter, result: TensorType, x: Node, indices: Node, new: Node) -> Node | None:
    if rows := scatter_along_first_axis(b, op, result, x, indices, new):
        return rows
    if indices.shape == (0,):
        return x
    every = b.positions(x.shape[0], dtype=INT32)
    places = b.gather(every, indices, 0)  # This fails on an index out of range, which the ops below would let pass.
    if op.combine == "replace":
        return (
            with_row(b, x, places, new) if indices.shape == (1,) else replace_by_the_last(b, op, result, x, places, new)
        )
    if x.dtype == INT64:
        return None
    inputs = b.concat([x, new], 0), b.concat([every, places], 0), b.integers(x.shape[0])
    y = b.op(f"UNSORTED_SEGMENT_{_SEGMENTS[op.combine]}", result, *inputs)
    if op.combine in ("max", "min") and x.dtype == FLOAT:  # These start from the largest float, not from infinity.
        start = np.finfo(FLOAT).min if op.combine == "max" else np.finfo(FLOAT).max
        return (Term(b, y) == float(start)).choose(x, y).node
    return y


def with_row(b: LiteLowering, x: Node, index: Node, row: Node) -> Node:
    """`x`, with a row put at the index that a vector of one int32 holds."""
    return b.moving("DYNAMIC_UPDATE_SLICE", x.type, x, row, b.pad(index, [(0, x.rank - 1)]))


def suppression(
    b: LiteLowering, op: ops.NonMaxSuppression, result: TensorType, boxes: Node, scores: Node, *limits: Node
) -> Node:
    """LiteRT's op takes equal scores in the order of a heap, so it gets the boxes sorted, and their ranks as scores."""
    images, classes, length = scores.shape
    if (images, classes) != (1, 1) or length == 0:
        return b.copied(suppress_each_class(b, boxes, scores, *limits), result)
    most, overlap, least = (Term(b, x) for x in limits)
    values = Term(b, scores).reshape([length])
    passes = values > least
    count = b.size_of(passes.astype(INT32).reduce("sum", 0).node)
    _, order = _largest(b, passes.choose(values, -math.inf).node, count)
    corners = Term(b, b.gather(b.reshape(boxes, (length, 4)), order, 0))
    most = most.apply("clip", 0, Term(b, b.integers(count, INT64))).astype(INT32)
    taken = take(Term(b, order), _taken(b, corners, most, overlap)).astype(INT64)
    return b.copied(b.pad(taken.reshape((*taken.shape, 1)).node, [(0, 0), (2, 0)]), result)


def _taken(b: LiteLowering, corners: Term, most: Term, overlap: Term) -> Term:
    """The places of the sorted boxes that are taken.

    The op drops a box whose overlap equals its threshold, so it gets the next float. It would take a box that does not
    drop itself again and again. Such a box drops no other either, so it goes around the op.
    """
    above = overlap + abs(overlap) * _TO_NEXT_FLOAT
    threshold = (overlap < 0).choose(above, above.apply("max", float(np.finfo(FLOAT).tiny)))
    y1, x1, y2, x2 = corners.columns(4, "the boxes")
    count = corners.shape[0]
    area = (abs(y2 - y1) * abs(x2 - x1)).reshape([count])
    own_overlap = ((area > 0) & (area < float(np.finfo(FLOAT).max) / 2)).astype(FLOAT)
    is_alone = own_overlap < threshold
    ranks = is_alone.choose(0, Term(b, b.integers(count)) - b.positions(count, dtype=INT32)).astype(FLOAT)
    inputs = corners.node, ranks.node, most.node, threshold.node, b.constant(0, FLOAT)
    types = [TensorType(INT32, (b.size_of(most.node),)), TensorType(INT32, ())]
    padded, found = b.several("NON_MAX_SUPPRESSION_V4", types, *inputs)
    alone = b.cast(b.non_zero(is_alone.node), INT32)
    places = b.concat([b.slice_axis(padded, 0, 0, b.size_of(found)), b.reshape(alone, alone.shape[:1])], 0)
    total = b.size_of(most.apply("min", b.integers(places.shape[0])).node)
    return -Term(b, _largest(b, b.elementwise("neg", places), total)[0])
