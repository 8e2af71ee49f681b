"""Ops that select or scatter elements. They are unrolled where their sizes allow, and are loops otherwise."""

from functools import partial

import numpy as np

from tf2ir.ir import Builder, Node, TensorType, ops
from tf2ir.ir.ops.arithmetic import COMBINERS
from tf2ir.ir.ops.base import inverse, with_item
from tf2ir.ir.scan import scan
from tf2ir.passes.decompose.table import decomposes
from tf2ir.runtime.reference.arithmetic import extreme

_MOST_UNROLLED_PICKS = 4096
_INDEX = np.dtype(np.int64)


@decomposes("top_k", composite=True, exact_in_half=True)
def _top_k(b: Builder, op: ops.TopK, x: Node) -> list[Node]:
    """Take the largest element that is left, k times."""
    is_left = b.filled(True, bool, x.shape)
    if isinstance(op.k, int) and 0 < op.k <= _MOST_UNROLLED_PICKS:
        picks = []
        for _ in range(op.k):
            is_left, *pick = _take_largest(b, is_left, x)
            picks.append(pick)
        return [b.concat(column, -1) for column in zip(*picks, strict=True)]
    _, *picked = scan(b, partial(_take_largest, x=x), [is_left], length=op.k, invariant=[x])
    stacks = (b.reshape(stack, stack.shape[:-1]) for stack in picked)
    return [b.transpose(stack, (*range(1, x.rank), 0)) for stack in stacks]


def _take_largest(b: Builder, is_left: Node, x: Node) -> tuple[Node, Node, Node]:
    value = b.reduce("max", b.elementwise("select", is_left, x, extreme(x.dtype, lowest=True)), [-1])
    is_candidate = b.elementwise("and", is_left, b.elementwise("equal", x, value))
    index = b.reduce("argmax", b.cast(is_candidate, "int32"), [-1])
    is_other = b.elementwise("not_equal", b.positions(x.shape[-1], -1, x.rank), index)
    return b.elementwise("and", is_left, is_other), value, index


@decomposes("cumulate", composite=True)
def _cumulate(b: Builder, op: ops.Cumulate, x: Node) -> Node:
    function, length = COMBINERS[op.kind], x.shape[op.axis]
    neutral = {"add": 0, "mul": 1}.get(function, extreme(x.dtype, lowest=function == "max"))
    if isinstance(length, int):  # Each step doubles the run of elements that a total covers.
        for step in range(max(length - 1, 0).bit_length()):
            shifted = b.pad_axis(x, op.axis, (1 << step, 0), neutral)
            x = b.elementwise(function, x, b.slice_axis(shifted, op.axis, 0, length))
        return x
    order = _to_front(op.axis, x.rank)
    rows = b.transpose(x, order)
    start = b.filled(neutral, x.dtype, rows.shape[1:])
    _, totals = scan(b, lambda inner, total, row: [inner.elementwise(function, total, row)] * 2, [start], [rows])
    return b.transpose(totals, inverse(order))


@decomposes("scatter")
def _scatter(b: Builder, op: ops.Scatter, x: Node, indices: Node, updates: Node) -> Node:
    def update(inner: Builder, old: Node, index: Node, row: Node) -> list[Node]:
        row = inner.reshape(row, with_item(x.shape, op.axis, 1))
        # Gathering the index from a table of all indices fails as the op does, if it is out of range.
        every = inner.positions(x.shape[op.axis], op.axis, x.rank)
        is_there = inner.elementwise("equal", every, inner.gather(every, inner.reshape(index, [1]), op.axis))
        new = row if op.combine == "replace" else inner.elementwise(op.combine, old, row)
        return [inner.elementwise("select", is_there, new, old)]

    return scan(b, update, [x], [indices, b.transpose(updates, _to_front(op.axis, x.rank))])[0]


def _to_front(axis: int, rank: int) -> tuple[int, ...]:
    return (axis, *(other for other in range(rank) if other != axis))


def replace_by_the_last(
    b: Builder, op: ops.Scatter, result: TensorType, x: Node, indices: Node, updates: Node
) -> Node | None:
    """The rule for a scatter of rows that leaves open which update to a place stays. It finds the last one's number."""
    if op.combine != "replace":
        return None
    none = b.filled(-1, np.int32, x.shape[:1])
    last = b.apply(ops.Scatter(0, "max"), none, indices, b.positions(indices.shape[0], 0, 1, np.int32))
    is_hit = b.reshape(b.elementwise("greater_equal", last, 0), (x.shape[0], *[1] * (x.rank - 1)))
    spare = b.pad(updates, [(1, 0), *[(0, 0)] * (x.rank - 1)])  # so that there is a row to read if there is no update
    return b.elementwise("select", is_hit, b.gather(spare, b.add(last, 1), 0), x)


def suppress_each_class(b: Builder, boxes: Node, scores: Node, *limits: Node) -> Node:
    """The rows of a `non_max_suppression`, from a loop in which it has one class of one image."""
    images, classes, count = scores.shape
    inner = b.enclosing(Builder())
    rows, number = inner.input("rows", _INDEX, (inner.fresh_size(), 3)), inner.input("number", _INDEX, ())
    own = inner.reshape(inner.input("scores", scores.dtype, [count]), (1, 1, count))
    corners, *thresholds = (inner.input(f"operand{k}", x.dtype, x.shape) for k, x in enumerate((boxes, *limits)))
    image, label = (inner.elementwise(name, number, inner.dims([classes])) for name in ("div", "mod"))
    taken = inner.apply(ops.NonMaxSuppression(inner.fresh_size()), inner.gather(corners, image, 0), own, *thresholds)
    found = inner.add(taken, inner.concat([image, label, inner.dims([0])], 0))
    body, iterations = inner.finish({"rows": inner.concat([rows, found], 0)}), images * classes
    scanned = b.apply(ops.Iota(iterations, _INDEX)), b.reshape(scores, (iterations, count))
    return b.scan(body, iterations, [b.constant(np.empty((0, 3), _INDEX))], scanned, [boxes, *limits])[0]
