"""Finds a loop's counters, and from its condition how many iterations it makes."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import Region, can_rebuild
from tf2ir.frontend.building.control.tensor_lists import size_of
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.dims import names_in, substitute
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import static

MAX_SCANNED_ITERATIONS = 1 << 24
"""A longer loop stays a `while`, which holds nothing for each iteration."""
_MAX_STEP = 1 << 16
_LARGEST_SIZE = (1 << 30) - 1
"""No loop that ends in practice counts further than this, or over a longer axis."""
_MAX_LIMIT_DEPTH = 8
# The way in which a counter on the left must go to end the loop, and whether it makes an iteration at the limit itself.
_COMPARISONS = {"less": (1, False), "less_equal": (1, True), "greater": (-1, False), "greater_equal": (-1, True)}


class Counter(NamedTuple):
    """`start` is a node of the outer region."""

    start: Node
    step: int

    def values(self, b: FoldingBuilder, count: Dim) -> Node:
        """The counter's value on each iteration."""
        return self._after(b, b.apply(ops.Iota(count, self.start.dtype)))

    def final(self, b: FoldingBuilder, count: Dim) -> Node:
        return self._after(b, b.dims(count, self.start.dtype))

    def _after(self, b: FoldingBuilder, iterations: Node) -> Node:
        distance = iterations if self.step == 1 else b.mul(iterations, self.step)
        return distance if self.start.constant == 0 else b.add(distance, self.start)


def step_of(current: Node, following: Node) -> int | None:
    """What each iteration adds to a carried integer."""
    if current.rank or current.dtype not in (np.int32, np.int64) or following.kind not in ("add", "sub"):
        return None
    first, second = following.operands
    other = second if first is current else first if second is current and following.kind == "add" else None
    if other is None or other.constant is None or not 0 < abs(other.constant.item()) <= _MAX_STEP:
        return None
    return int(other.constant.item()) * (1 if following.kind == "add" else -1)


def same_integer(node: Node) -> Node:
    """What a node is a reshaped or widened copy of."""
    while isinstance(node.op, ops.Reshape) or (node.kind == "cast" and node.dtype == np.int64):
        node = node.operands[0]
    return node


def trip_count(
    outer: Region, region: Region, condition: Node, first: Node, counters: Mapping[Node, Counter]
) -> Dim | None:
    """The trip count, if the condition only compares counters with invariant limits. `first` is its first value.

    An invariant term, or a limit that its counter moves away from, can only stop the loop from starting.
    """
    b, local, counts, may_not_start = outer.b, region.local_names(), [], False
    for term in closure([condition], lambda node: node.operands if node.kind in ("and", "reshape") else ()):
        if term.kind in ("and", "reshape") or term.constant:
            continue
        if _outside(outer, region, term, local, _MAX_LIMIT_DEPTH):
            may_not_start = True
            continue
        if term.kind not in _COMPARISONS:
            return None
        (way, is_inclusive), (left, right) = _COMPARISONS[term.kind], term.operands
        if same_integer(left) not in counters:
            way, left, right = -way, right, left
        counter, limit = counters.get(same_integer(left)), _outside(outer, region, right, local, _MAX_LIMIT_DEPTH)
        if counter is None or limit is None:
            return None
        if counter.step * way < 0:
            if _may_wrap(counter, counter.start, abs(counter.step) * _LARGEST_SIZE):
                return None
            may_not_start = True
        elif (count := _count_to_limit(b, counter, limit, is_inclusive)) is not None:
            counts.append(count)
        else:
            return None
    if not counts:
        return None
    least = b.elementwise("max", reduce(partial(b.elementwise, "min"), counts), 0)
    size = size_of(b, b.elementwise("select", first, least, 0) if may_not_start else least)
    return None if isinstance(size, int) and size > MAX_SCANNED_ITERATIONS else size


def _count_to_limit(b: FoldingBuilder, counter: Counter, limit: Node, is_inclusive: bool) -> Node | None:
    """The count as an int64, which is not positive if the counter starts past the limit. None if either could wrap."""
    step = abs(counter.step)
    overshoot = step if is_inclusive else step - 1
    span = (counter.start, limit) if counter.step > 0 else (limit, counter.start)
    (least_low, most_low), (least_high, most_high) = map(_bounds, span)
    largest = np.iinfo(np.int64).max
    if _may_wrap(counter, limit, overshoot) or most_high + overshoot - min(least_low, 0) > largest:
        return None
    if least_high > largest // 2:  # no limit at all
        return None
    low, high = (b.cast(b.reshape(end, ()), np.int64) for end in span)
    high = b.add(high, overshoot) if overshoot else high
    if least_high - most_low < -largest:
        high = b.elementwise("max", high, low)
    distance = high if low.constant == 0 else b.sub(high, low)
    return distance if step == 1 else b.div(distance, step)


def _may_wrap(counter: Counter, value: Node, distance: int) -> bool:
    """Whether the counter could leave its dtype by going this far beyond a value."""
    (least, most), limits = _bounds(value), np.iinfo(counter.start.dtype)
    return most + distance > limits.max if counter.step > 0 else least - distance < limits.min


def _bounds(x: Node) -> tuple[int, int]:
    """The least and the greatest value of one integer."""
    if x.constant is not None:
        return x.constant.item(), x.constant.item()
    if isinstance(x.op, ops.Dims):
        (size,) = x.op.values
        if abs(static(substitute(size, dict.fromkeys(names_in(size), 1)))) <= _MAX_STEP:
            return -_LARGEST_SIZE, _LARGEST_SIZE
    if x.kind == "reshape" or (
        x.kind == "cast" and x.operands[0].dtype.kind in "iu" and np.can_cast(x.operands[0].dtype, x.dtype)
    ):
        return _bounds(x.operands[0])
    return int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)


def _outside(outer: Region, region: Region, node: Node, local: set[str], depth: int) -> Node | None:
    """The same value in the outer region, if it is invariant."""
    if isinstance(original := region.originals.get(node), Node):
        return original
    if not depth or not can_rebuild(node) or local & node.op.named_sizes():
        return None
    operands = [_outside(outer, region, operand, local, depth - 1) for operand in node.operands]
    return None if None in operands else outer.b.apply(node.op, *filter(None, operands))
