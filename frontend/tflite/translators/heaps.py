"""The binary heap of GNU's C++ library, as loops. It decides the order in which LiteRT takes equal scores.

A heap's `slots` hold indices into `keys`, with the largest key in slot 1. Slot 0 is spare. A number has the shape [1].
"""

from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.functions import while_loop
from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.terms import Term


def number(b: Builder, value: Dim) -> Term:
    return Term(b, b.dims([value]))


def at(table: Term, indices: Term) -> Term:
    return Term(table.b, table.b.gather(table.node, indices.node, 0))


def put(table: Term, indices: Term, values: Term) -> Term:
    return Term(table.b, table.b.apply(ops.Scatter(0), table.node, indices.node, values.node))


def repeated(
    condition: Callable[..., Term], step: Callable[..., Sequence[Term]], state: Sequence[Term], fixed: Sequence[Term]
) -> list[Term]:
    """Run a while loop, and return its last `state`. Both functions take the state and then the `fixed` values."""

    def body(inner: FoldingBuilder, values: Sequence[Node]) -> list[Node]:
        return [*(y.node for y in step(*(Term(inner, x) for x in values))), *values[len(state) :]]

    def test(inner: FoldingBuilder, values: Sequence[Node]) -> Node:
        return condition(*(Term(inner, x) for x in values)).node

    b, nodes = state[0].b, [x.node for x in (*state, *fixed)]
    assert isinstance(b, FoldingBuilder)
    return [Term(b, y) for y in while_loop(b, test, body, nodes, range(len(state), len(nodes)))[: len(state)]]


def sift_up(keys: Term, slots: Term, hole: Term, item: Term, top: Term | int = 1) -> Term:
    """Puts `item` at the hole, or above those of its ancestors up to `top` whose keys are smaller."""
    b, (length,) = slots.b, slots.shape
    heights = np.arange(length.bit_length() if isinstance(length, int) else 32)
    path, height = hole / b.constant(1 << heights, np.int64), Term(b, b.constant(heights, np.int64))
    parents = at(slots, path / 2)
    rise = ((path / 2 >= top) & (at(keys, parents) < at(keys, item))).astype(np.int64).reduce("sum", 0)
    return put(slots, path, (height < rise).choose(parents, (height > rise).choose(at(slots, path), item)))


def sift_down(keys: Term, slots: Term, size: Term, top: Term, item: Term) -> Term:
    """Replaces the slot `top`. The hole sinks to a leaf, to the right where children tie, and `item` rises from it."""

    def has_child(slots: Term, hole: Term, keys: Term, size: Term) -> Term:
        return hole * 2 <= size

    def sink(slots: Term, hole: Term, keys: Term, size: Term) -> tuple[Term, Term]:
        left = hole * 2
        right = (left + 1).apply("min", size)
        child = (at(keys, at(slots, right)) < at(keys, at(slots, left))).choose(left, right)
        return put(slots, hole, at(slots, child)), child

    slots, leaf = repeated(has_child, sink, [slots, top], [keys, size])
    return sift_up(keys, slots, leaf, item, top)


def partial_sort(keys: Term, count: int) -> Term:
    """Give the indices of the `count` smallest keys in ascending order, with ties as in `std::partial_sort`."""
    b, (length,) = keys.b, keys.shape

    def build(slots: Term, top: Term, keys: Term) -> tuple[Term, Term]:
        return sift_down(keys, slots, number(keys.b, count), top, at(slots, top)), top - 1

    def offer(slots: Term, item: Term, keys: Term) -> tuple[Term, Term]:
        root = number(keys.b, 1)
        is_better = at(keys, item) < at(keys, at(slots, root))
        return is_better.choose(sift_down(keys, slots, number(keys.b, count), root, item), slots), item + 1

    def retire(slots: Term, size: Term, keys: Term) -> tuple[Term, Term]:
        root = number(keys.b, 1)
        return sift_down(keys, put(slots, size, at(slots, root)), size - 1, root, at(slots, size)), size - 1

    slots = Term(b, b.constant([0, *range(count)], np.int64))
    slots, _ = repeated(lambda _, top, keys: top > 0, build, [slots, number(b, count // 2)], [keys])
    slots, _ = repeated(lambda _, item, keys: item < number(keys.b, length), offer, [slots, number(b, count)], [keys])
    slots, _ = repeated(lambda _, size, keys: size > 1, retire, [slots, number(b, count)], [keys])
    return Term(b, b.slice_axis(slots.node, 0, 1, count))
