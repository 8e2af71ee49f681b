"""Finds a loop's counters, and from its condition how many trips it makes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import Region
from tf2ir.frontend.building.control.tensor_lists import size_of
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.dims import names_in
from tf2ir.ir.reachability import closure

MAX_SCANNED_TRIPS = 1 << 24
"""A longer loop stays a `while`, which holds nothing for each trip."""
_MAX_STEP = 1 << 16
_MAX_LIMIT_DEPTH = 8
# The way in which a counter on the left must go to end the loop, and whether it makes a trip at the limit itself.
_COMPARISONS = {"less": (1, False), "less_equal": (1, True), "greater": (-1, False), "greater_equal": (-1, True)}


class Counter(NamedTuple):
    """`start` is a node of the outer region."""

    start: Node
    step: int

    def values(self, b: FoldingBuilder, count: Dim) -> Node:
        """Its value on each trip."""
        return self._after(b, b.apply(ops.Iota(count, self.start.dtype)))

    def final(self, b: FoldingBuilder, count: Dim) -> Node:
        return self._after(b, b.dims(count, self.start.dtype))

    def _after(self, b: FoldingBuilder, trips: Node) -> Node:
        distance = trips if self.step == 1 else b.mul(trips, self.step)
        return distance if self.start.constant == 0 else b.add(distance, self.start)


def step_of(current: Node, following: Node) -> int | None:
    """What each trip adds to a carried integer."""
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
    """For a condition that only holds counters against limits which no trip changes. `first` is its first value.

    A term that no trip changes, or a limit that its counter moves away from, can only stop the loop from starting.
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
            may_not_start = True
            continue
        low, high = (b.cast(b.reshape(end, ()), np.int64) for end in (counter.start, limit)[::way])
        if high.constant is not None and high.constant > 1 << 62:  # no limit at all, and the sums below would wrap
            return None
        distance = high if low.constant == 0 else b.sub(high, low)
        if slack := abs(counter.step) - 1 + is_inclusive:
            distance = b.div(b.add(distance, slack), abs(counter.step))
        counts.append(distance)
    if not counts:
        return None
    least = counts[0]
    for other in counts[1:]:
        least = b.elementwise("min", least, other)
    least = b.elementwise("max", least, 0)
    count = size_of(b, b.elementwise("select", first, least, 0) if may_not_start else least)
    return None if isinstance(count, int) and count > MAX_SCANNED_TRIPS else count


def _outside(outer: Region, region: Region, node: Node, local: set[str], depth: int) -> Node | None:
    """The same value in the outer region, for one that no trip changes."""
    if isinstance(original := region.originals.get(node), Node):
        return original
    if isinstance(node.op, ops.Input) or node.op.binds or node.op.bodies or len(node.operands) > 3 or not depth:
        return None
    if any(local & names_in(size) for size in node.op.symbolic_dims()):
        return None
    operands = [_outside(outer, region, operand, local, depth - 1) for operand in node.operands]
    return None if None in operands else outer.b.apply(node.op, *filter(None, operands))
