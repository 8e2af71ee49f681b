"""The binary heap of GNU's C++ library, as loops. It decides the order in which LiteRT takes equal scores.

A heap's `slots` hold indices into `keys`, with the largest key in slot 1. Slot 0 is spare. A number has the shape [1].
"""

from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.functions import while_loop
from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.tensor_type import Array
from tf2ir.ir.terms import Term


def number(b: Builder, value: Dim) -> Term:
    return Term(b, b.dims([value]))


def at(table: Term, indices: Term) -> Term:
    return Term(table.b, table.b.gather(table.node, indices.node, 0))


def put(table: Term, indices: Term, values: Term, combine: str = "replace") -> Term:
    return Term(table.b, table.b.apply(ops.Scatter(0, combine), table.node, indices.node, values.node))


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


def _levels(slots: Term) -> Array:
    (length,) = slots.shape
    return np.arange(length.bit_length() if isinstance(length, int) else 32)


def _ancestors(slots: Term, slot: Term) -> tuple[Term, Term]:
    """A slot and those above it, which end in zeros, and the height of each."""
    b, heights = slots.b, _levels(slots)
    return slot / b.constant(1 << heights, np.int64), Term(b, b.constant(heights, np.int64))


def sift_up(keys: Term, slots: Term, hole: Term, item: Term) -> Term:
    """Puts `item` at the hole, or above those of its ancestors whose keys are smaller."""
    path, height = _ancestors(slots, hole)
    parents = at(slots, path / 2)
    rise = ((path > 1) & (at(keys, parents) < at(keys, item))).astype(np.int64).reduce("sum", 0)
    return put(slots, path, (height < rise).choose(parents, (height > rise).choose(at(slots, path), item)))


def sift_down(keys: Term, slots: Term, size: Term, top: Term, item: Term) -> Term:
    """Replaces the slot `top`. The hole sinks to a leaf, to the right where children tie, and `item` rises from it."""

    def sink(hole: Term, slots: Term, keys: Term, size: Term) -> list[Term]:
        left = hole * 2
        right = (left + 1).apply("min", size)
        return [(at(keys, at(slots, right)) < at(keys, at(slots, left))).choose(left, right)]

    (leaf,) = repeated(lambda hole, slots, keys, size: hole * 2 <= size, sink, [top], [slots, keys, size])
    path, height = _ancestors(slots, leaf)
    items = at(slots, path)
    rise = ((path > top) & (at(keys, items) < at(keys, item))).astype(np.int64).reduce("sum", 0)
    risen = at(items, (height - 1).apply("max", 0))
    return put(slots, path, ((height < rise) | (path < top)).choose(items, (height > rise).choose(risen, item)))


def pushed_in_turn(ranks: Term) -> Term:
    """The heap that comes of pushing the rank in each slot in turn, a level at a time. Slots without one hold -1.

    Each push passes down from the root to its own slot. A slot on the way keeps the greatest rank that it has seen,
    and hands on the smaller of that and the one that arrives.
    """
    b, (length,) = ranks.b, ranks.shape
    slots, powers = Term(b, b.positions(length)), b.constant(1 << _levels(ranks)[:, None], np.int64)
    row_starts = (slots.reshape((1, length)) >= powers).choose(powers, 0).reduce("max", 0).reshape((length,))

    def double(greatest: Term, earlier: Term) -> list[Term]:
        return [greatest.apply("max", at(greatest, earlier)), at(earlier, earlier)]

    def settle(ranks: Term, widths: Term, slots: Term) -> list[Term]:
        """`widths` is the length of each slot's row under its ancestor on this level."""
        is_below, width = widths > 1, widths.apply("max", 1)
        previous = is_below.choose((slots % width == 0).choose((slots + width) / 2, slots) - 1, 0)
        greatest, _ = repeated(lambda _, earlier: (earlier > 0).reduce("any", 0), double, [ranks, previous], [])
        handed_on = is_below.choose(ranks.apply("min", at(greatest, previous)), ranks)
        return [put(handed_on, slots / width, ranks, "max"), widths / 2]

    state = [ranks, (ranks >= 0).choose(row_starts, 0)]
    return repeated(lambda _, widths, slots: (widths > 1).reduce("any", 0), settle, state, [slots])[0]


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
