"""Non-max suppression as LiteRT computes it.

Its kernel takes equal scores in the order of a heap, and offers each box again after it is taken. Where neither can
matter, the usual suppression gives the result. Elsewhere a loop follows the kernel step by step.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tf2ir.frontend.building import nms, selecting
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.functions import branch
from tf2ir.frontend.building.operands import one_dim, require_rank, scalar
from tf2ir.frontend.tflite.translators.heaps import at, number, pushed_in_turn, put, repeated, sift_down, sift_up
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import minimum
from tf2ir.ir.terms import Term

_TO_PREVIOUS_FLOAT = 1 - 2.0**-24


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    b: FoldingBuilder,
    node: LiteNode,
    corners: Node,
    scores: Node,
    limit: Node,
    iou: Node,
    threshold: Node,
    sigma: Node | None = None,
) -> list[Node]:
    require_rank(corners, 2, "the boxes")
    require_rank(scores, 1, "the scores")
    b.guards.equal(corners.shape[0], scores.shape[0], "the count of boxes and of scores")
    size = one_dim(b, limit, "max_output_size")
    iou, threshold, sigma = (scalar(b, x, np.float32) for x in (iou, threshold, sigma or b.constant(0)))
    # An overlap that equals the threshold drops a box.
    most = b.elementwise("clip", b.mul(iou, _TO_PREVIOUS_FLOAT), 0, 1)
    indices, kept, count = nms.non_max_suppression(b, corners, scores, limit, most, threshold, sigma, soft_drops=True)
    results = [*(b.pad_axis(x, 0, (0, size - x.shape[0])) for x in (indices, kept)), count]
    if scores.shape[0] != 0 and size != 0:
        taken = b.gather(corners, indices, 0)
        comes_back = ~(nms.overlap(b, taken, taken).reshape(indices.shape) >= iou)
        can_rise = (Term(b, kept) <= 0) & (Term(b, sigma) > 0)
        is_unusual = (comes_back | can_rise).reduce("any", 0) | (Term(b, iou) < float(np.finfo(np.float32).tiny))
        is_unusual |= _has_tie(b, scores, threshold, indices)
        values = [corners, scores, iou, threshold, sigma, *results]
        results = branch(b, is_unusual.node, partial(_by_heap, size), lambda _, given: given[-3:], values)
    return results[::2] if node.op.endswith("V4") else results


def _has_tie(b: FoldingBuilder, scores: Node, threshold: Node, taken: Node) -> Term:
    """Tell whether a box that is taken has the same score as another."""
    passes = Term(b, scores) > threshold
    total = b.size(passes.astype(np.int64).reduce("sum", 0).node)
    order = Term(b, selecting.top_k(b, passes.choose(scores, -math.inf).node, total)[1])
    previous = at(order, (Term(b, b.positions(order.shape[0])) - 1).apply("max", 0))
    none, ones = (Term(b, b.filled(k, np.int32, x.shape)) for k, x in enumerate((scores, taken)))
    is_taken, keys = put(none, Term(b, taken), ones), Term(b, scores)
    is_tied = (at(keys, order) == at(keys, previous)) & (order != previous)
    return (is_tied & (at(is_taken, order) + at(is_taken, previous) > 0)).reduce("any", 0)


def _by_heap(limit: Dim, b: FoldingBuilder, values: Sequence[Node]) -> list[Node]:
    corners, scores, iou, threshold, sigma = (Term(b, x) for x in values[:5])
    passes, (length,) = scores > threshold, scores.shape
    total, room = passes.astype(np.int64).reduce("sum", 0), minimum(length, limit)

    def zeros(dtype: type, size: Dim) -> Term:
        return Term(b, b.filled(0, dtype, [size]))

    slots = _heap_of(b, scores, passes)
    state = [
        number(b, 0),
        slots,
        total,
        scores,
        zeros(np.int64, length),
        zeros(np.int64, room),
        zeros(np.float32, room),
    ]
    fixed = [corners, iou, threshold, (sigma > 0).choose(-0.5 / sigma, 0), total.apply("min", number(b, limit))]
    count, *_, taken, kept = repeated(
        lambda count, slots, size, *rest: (count < rest[-1]) & (size > 0), _take_next, state, fixed
    )
    padded = (b.pad_axis(x.node, 0, (0, limit - room)) for x in (taken.astype(np.int32), kept))
    return [*padded, count.astype(np.int32).reshape(()).node]


def _heap_of(b: FoldingBuilder, scores: Term, passes: Term) -> Term:
    """The slots once each box that passes is pushed. It rises only above lower scores, so earlier ties rank higher."""
    (length,) = scores.shape
    by_score, in_turn = (  # MLIR has no `non_zero`, and its loops carry no dynamic dimension.
        Term(b, selecting.top_k(b, keys.node, length)[1])
        for keys in (passes.choose(scores, -math.inf), passes.astype(np.int32))
    )
    places, last = Term(b, b.positions(length)), number(b, length - 1)
    ranks = at(passes.choose(put(places, by_score, last - places), -1), in_turn)
    ranks = pushed_in_turn(Term(b, b.pad_axis(ranks.node, 0, (1, 0), -1)))
    return at(by_score, last - ranks.apply("max", 0))


def _take_next(
    count: Term, slots: Term, size: Term, scores: Term, compared: Term, taken: Term, kept: Term, *fixed: Term
) -> list[Term]:
    """Pops the best box, which is taken if it keeps its score. `compared` counts the taken boxes that each has met."""
    corners, iou, threshold, scale, _ = fixed
    b, root = count.b, number(count.b, 1)
    box = at(slots, root)
    slots = sift_down(scores, slots, size - 1, root, at(slots, size))
    positions = Term(b, b.positions(taken.shape[0]))
    is_new = (positions >= at(compared, box)) & (positions < count)
    overlaps = nms.overlap(b, at(corners, taken).node, at(corners, box).node).reshape(taken.shape)
    survives = ~(is_new & (overlaps >= iou)).reduce("any", 0)
    decays = (is_new & (scale < 0)).choose((scale * overlaps * overlaps).apply("exp"), 1)
    is_next = positions == count
    # The score is a factor inside the product, since IREE's compiler crashes on a scalar lookup that follows one.
    score = is_next.choose(at(scores, box), decays).reduce("prod", 0)
    is_taken, returns = survives & (score == at(scores, box)), survives & (score > threshold)
    is_here, scores = is_taken & is_next, put(scores, box, score)
    return [
        count + is_taken.astype(np.int64),
        sift_up(scores, slots, returns.choose(size, 0), box),
        returns.choose(size, size - 1),
        scores,
        put(compared, box, count),
        is_here.choose(box, taken),
        is_here.choose(score, kept),
    ]
