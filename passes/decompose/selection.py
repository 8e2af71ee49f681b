"""Ops that choose or place cells: in straight code where their sizes allow, and else as loops."""

from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.ops.base import inverse, with_item
from tf2ir.passes.decompose.table import decomposes
from tf2ir.runtime.reference.arithmetic import extreme

_MOST_UNROLLED_PICKS = 4096
_FUNCTIONS = {"sum": "add", "prod": "mul"}


@decomposes("top_k", composite=True, exact_in_half=True)
def _top_k(b: Builder, op: ops.TopK, x: Node) -> list[Node]:
    """Takes the largest cell that is left, k times."""
    is_left = b.broadcast(b.constant(True), x.shape)
    if isinstance(op.k, int) and 0 < op.k <= _MOST_UNROLLED_PICKS:
        picks = []
        for _ in range(op.k):
            is_left, *pick = _take_largest(b, is_left, x)
            picks.append(pick)
        return [b.concat(column, -1) for column in zip(*picks, strict=True)]
    inner = b.enclosing(Builder())
    outputs = _take_largest(inner, inner.input("left", bool, x.shape), inner.input("x", x.dtype, x.shape))
    body = inner.finish(dict(zip(("left", "value", "index"), outputs, strict=True)))
    stacks = (b.reshape(stack, stack.shape[:-1]) for stack in b.scan(body, op.k, [is_left], [], [x])[1:])
    return [b.transpose(stack, (*range(1, x.rank), 0)) for stack in stacks]


def _take_largest(b: Builder, is_left: Node, x: Node) -> tuple[Node, Node, Node]:
    value = b.reduce("max", b.elementwise("select", is_left, x, extreme(x.dtype, lowest=True)), [-1])
    is_candidate = b.elementwise("and", is_left, b.elementwise("equal", x, value))
    index = b.reduce("argmax", b.cast(is_candidate, "int32"), [-1])
    is_other = b.elementwise("not_equal", b.positions(x.shape[-1], -1, x.rank), index)
    return b.elementwise("and", is_left, is_other), value, index


@decomposes("cumulate", composite=True)
def _cumulate(b: Builder, op: ops.Cumulate, x: Node) -> Node:
    function, length = _FUNCTIONS.get(op.kind, op.kind), x.shape[op.axis]
    neutral = {"add": 0, "mul": 1}[function] if op.kind in _FUNCTIONS else extreme(x.dtype, lowest=function == "max")
    if isinstance(length, int):  # each step doubles the run of cells that a total covers
        nothing: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
        for step in range(max(length - 1, 0).bit_length()):
            shifted = b.pad(x, with_item(nothing, op.axis, (1 << step, 0)), value=neutral)
            x = b.elementwise(function, x, b.slice_axis(shifted, op.axis, 0, length))
        return x
    order = _to_front(op.axis, x.rank)
    rows, inner = b.transpose(x, order), b.enclosing(Builder())
    total = inner.elementwise(function, *(inner.input(name, x.dtype, rows.shape[1:]) for name in ("total", "row")))
    start = b.broadcast(b.constant(neutral, x.dtype), rows.shape[1:])
    _, totals = b.scan(inner.finish({"total": total, "item": total}), length, [start], [rows])
    return b.transpose(totals, inverse(order))


@decomposes("scatter")
def _scatter(b: Builder, op: ops.Scatter, x: Node, indices: Node, updates: Node) -> Node:
    rows, inner = b.transpose(updates, _to_front(op.axis, x.rank)), b.enclosing(Builder())
    old, index = inner.input("x", x.dtype, x.shape), inner.input("index", indices.dtype, [])
    row = inner.reshape(inner.input("row", x.dtype, rows.shape[1:]), with_item(x.shape, op.axis, 1))
    # Reading the place from a table of places fails as the op does, on an index out of range.
    places = inner.positions(x.shape[op.axis], op.axis, x.rank)
    is_there = inner.elementwise("equal", places, inner.gather(places, inner.reshape(index, [1]), op.axis))
    new = row if op.combine == "replace" else inner.elementwise(op.combine, old, row)
    body = inner.finish({"x": inner.elementwise("select", is_there, new, old)})
    return b.scan(body, indices.shape[0], [x], [indices, rows])[0]


def _to_front(axis: int, rank: int) -> tuple[int, ...]:
    return (axis, *(other for other in range(rank) if other != axis))
