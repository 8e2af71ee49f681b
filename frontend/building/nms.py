"""Non-max suppression. The hard kind is one op of the IR, and the others are loops."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, one_dim, require_rank, scalar, squeezed
from tf2ir.frontend.building.selecting import top_k
from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term


def non_max_suppression(
    b: FoldingBuilder,
    boxes: Node,
    scores: Node,
    limit: Node,
    iou: Node,
    threshold: Node,
    sigma: Node | None = None,
    padded: bool = False,
    soft_drops: bool = False,
) -> tuple[Node, Node, Node]:
    """The int32 indices of the boxes that stay, their scores and their count. `padded` fills up to `limit` with 0.

    With `soft_drops`, an overlap above `iou` drops a box in soft suppression too.
    """
    require_rank(boxes, 2, "the boxes")
    require_rank(scores, 1, "the scores")
    boxes, wide = b.cast(boxes, np.float32), b.cast(scores, np.float32)
    if sigma is None or (sigma.constant is not None and not sigma.constant.any()):
        rows = hard_suppression(b, expanded(b, boxes, 0), b.with_rank(wide, 3), limit, iou, threshold)
        indices = squeezed(b, b.slice_axis(rows, 1, 2, 1), [1])
        kept = b.gather(scores, indices, 0)
    else:
        length = b.guards.equal(boxes.shape[0], wide.shape[0], "the count of boxes and of scores")
        boxes, wide = b.reshape(boxes, (length, boxes.shape[1])), b.reshape(wide, [length])
        numbers = (scalar(b, x, np.float32) for x in (iou, sigma))
        indices, kept = _greedy(b, wide, limit, threshold, partial(_soft_weights, soft_drops), [boxes, *numbers])
    count = indices.shape[0]
    spare = one_dim(b, limit, "max_output_size") - count if padded else 0
    indices, kept = (b.pad_axis(x, 0, (0, spare)) for x in (b.cast(indices, np.int32), b.cast(kept, scores.dtype)))
    return indices, kept, b.dims(count, np.int32)


def hard_suppression(b: FoldingBuilder, boxes: Node, scores: Node, limit: Node, iou: Node, threshold: Node) -> Node:
    """Apply the IR's op, which gives a row of image, class and box for each box that stays."""
    require(
        iou.constant is None or bool(np.all((iou.constant >= 0) & (iou.constant <= 1))),
        "iou_threshold must be from 0 to 1",
    )
    limits = scalar(b, limit, np.int64), scalar(b, iou, np.float32), scalar(b, threshold, np.float32)
    return b.apply(ops.NonMaxSuppression(b.fresh_size()), boxes, scores, *limits)


def suppression_by_overlaps(
    b: FoldingBuilder, overlaps: Node, scores: Node, limit: Node, most: Node, threshold: Node
) -> Node:
    def weights(inner: FoldingBuilder, taken: Node, table: Node, highest: Node) -> tuple[Term, Term]:
        column = Term(inner, squeezed(inner, inner.gather(table, taken, 1), [1]))
        return Term(inner, inner.constant(1, np.float32)), column > highest

    require_rank(overlaps, 2, "the overlaps")
    require_rank(scores, 1, "the scores")
    for side in overlaps.shape:
        b.guards.equal(side, scores.shape[0], "a side of the overlaps, and the count of scores")
    overlaps = b.reshape(overlaps, scores.shape * 2)
    return b.cast(_greedy(b, scores, limit, threshold, weights, [overlaps, scalar(b, most, np.float32)])[0], np.int32)


def _soft_weights(
    drops: bool, b: FoldingBuilder, taken: Node, boxes: Node, most: Node, sigma: Node
) -> tuple[Term, Term]:
    shared, is_soft = overlap(b, boxes, b.gather(boxes, taken, 0)).reshape(boxes.shape[:1]), Term(b, sigma) > 0
    scale = is_soft.choose(-0.5 / Term(b, sigma), 0)
    return (scale * shared * shared).apply("exp"), shared > most if drops else ~is_soft & (shared > most)


def overlap(b: Builder, first: Node, second: Node) -> Term:
    """The intersection over the union. Corners come in any order, and a box without area overlaps nothing."""

    def corners(boxes: Node) -> tuple[Term, Term]:
        b.guards.equal(boxes.shape[1], 4, "the count of a box's coordinates")
        one, other = (Term(b, b.slice_axis(boxes, 1, start, 2)) for start in (0, 2))
        return one.apply("min", other), one.apply("max", other)

    def area(sides: Term) -> Term:
        height, width = sides.columns(2, "the sides")
        return height * width

    (low, high), (other_low, other_high) = corners(first), corners(second)
    own, other = area(high - low), area(other_high - other_low)
    shared = area((high.apply("min", other_high) - low.apply("max", other_low)).apply("max", 0))
    return ((own > 0) & (other > 0)).choose(shared / (own + other - shared), 0)


def _greedy(
    b: FoldingBuilder,
    scores: Node,
    limit: Node,
    threshold: Node,
    weights: Callable[..., tuple[Term, Term]],
    tables: Sequence[Node],
) -> tuple[Node, Node]:
    """Take the best box that is left, over and over. Give their indices, and their scores when they were taken.

    `weights(builder, taken, *tables)` gives what each score is then multiplied by, and which boxes are dropped.
    """
    length, limit, threshold = scores.shape[0], scalar(b, limit, np.int64), scalar(b, threshold, scores.dtype)
    if length == 0:
        return b.constant([], np.int64), scores

    def goes_on(builder: FoldingBuilder, count: Node, most: Node, is_left: Node) -> Node:
        return ((Term(builder, count) < most) & builder.reduce("any", is_left, [0], keep_dims=False)).node

    is_left, never = b.elementwise("greater", scores, threshold), b.broadcast(b.dims(length), [length])
    carried = [goes_on(b, b.dims(0), limit, is_left), b.dims(0), scores, is_left, never]
    invariant, inner = [scores, limit, threshold, *tables], b.body()
    inputs = [inner.input(f"x{index}", x.dtype, x.shape) for index, x in enumerate([*carried, *invariant])]
    count, current, left, turn, original, most, lowest = (Term(inner, x) for x in inputs[1:8])
    # A negative score rises as it decays, but TensorFlow sees that only once the box is at the head of its queue.
    taken = left.choose(current.apply("min", original), -math.inf).reduce("argmax", 0)
    is_taken = taken == inner.positions(length)
    weight, is_dropped = weights(inner, taken.node, *inputs[8:])
    left = left & ~is_taken & ~is_dropped
    current = left.choose(current * weight, current)
    left, turn, count = left & (current > lowest), is_taken.choose(count, turn), count + 1
    results = goes_on(inner, count.node, most.node, left.node), count.node, current.node, left.node, turn.node
    _, total, final, _, turns = b.loop(inner.finish({f"y{i}": y for i, y in enumerate(results)}), carried, invariant)
    _, indices = top_k(b, b.elementwise("neg", turns), b.size(total))
    return indices, b.gather(final, indices, 0)
