"""Finds branches that do not read each other, and gives them to two halves of the threads.

A small layer that all threads share costs each of them the same NumPy calls, and a meeting. Side by side, it does not.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tf2ir.ir import Node, ops
from tf2ir.ir.tensor_type import static_shape
from tf2ir.runtime.fast.execution.schedule import Side
from tf2ir.runtime.fast.execution.step import MIN_SHARE_NANOSECONDS
from tf2ir.runtime.fast.planner.layers import nanoseconds

MAX_FORK_LAYERS = 16
"""No buffer is reused inside a fork."""

SHARING_NANOSECONDS = 40_000
"""What it costs to share one layer."""

MANY_ROWS = 64
"""With this many for each thread, a dense layer is shared at no cost: its rows stay where the last layer left them."""

MAX_LAYER_NANOSECONDS = 1_500_000
"""With larger layers, an error in the estimates would leave one side idle for longer than a fork saves."""


class _Branch(NamedTuple):
    nanoseconds: float
    layers: list[int]


def sides(layers: Sequence[list[Node]], threads: int) -> list[Side | None]:
    """For each layer, the side of a fork on which it runs, if it is in one. A fork's layers are neighbours."""
    found: list[Side | None] = [None] * len(layers)
    computed = [index for index, layer in enumerate(layers) if layer[0].operands] if threads > 1 else []
    costs = {index: sum(map(nanoseconds, layers[index])) for index in computed}
    follows = [any(layers[a][-1] in node.operands for node in layers[b]) for a, b in pairwise(computed)]
    start = 0
    while start < len(computed):
        if all(follows[start : start + MAX_FORK_LAYERS - 1]):  # The layers ahead are one chain.
            start += 1
            continue
        options = _forks(layers, costs, computed[start : start + MAX_FORK_LAYERS], threads)
        gain, first, second = max(options, default=(0, [], []))
        if gain > 0:
            for index in (*first, *second):
                found[index] = Side(start, index in second)
        start += len(first) + len(second) if gain > 0 else 1
    return found


def _forks(
    layers: Sequence[list[Node]], costs: dict[int, float], ahead: Sequence[int], threads: int
) -> Iterator[tuple[float, list[int], list[int]]]:
    """The gain and the two sides of each fork that starts with the first layer."""
    branches: list[_Branch] = []
    made_by: dict[Node, int] = {}
    worth_sharing = 0
    for index in ahead:
        layer = layers[index]
        if isinstance(layer[0].op, ops.Scatter) or costs[index] > MAX_LAYER_NANOSECONDS:  # a scatter may write in place
            return
        read = {made_by[x] for node in layer for x in node.operands if x in made_by}
        joined = [branch for branch in branches if not read.isdisjoint(branch.layers)]
        members = [*(member for branch in joined for member in branch.layers), index]
        branches = [branch for branch in branches if branch not in joined]
        branches.append(_Branch(sum(map(costs.__getitem__, members)), members))
        made_by[layer[-1]] = index
        worth_sharing += costs[index] >= 2 * MIN_SHARE_NANOSECONDS and not _has_many_rows(layer[0], threads)
        if len(branches) > 1:
            idle, first, second = _balanced(branches, threads)
            yield worth_sharing * SHARING_NANOSECONDS - idle, first, second


def _has_many_rows(node: Node, threads: int) -> bool:
    return isinstance(node.op, ops.Dot) and math.prod(static_shape(node.shape[:-1])) >= MANY_ROWS * threads


def _balanced(branches: list[_Branch], threads: int) -> tuple[float, list[int], list[int]]:
    """Two sides, and how much longer the slower takes than if all threads shared the work evenly."""
    counts, loads = (threads - threads // 2, threads // 2), [0.0, 0.0]
    members: tuple[list[int], list[int]] = [], []
    for cost, indices in sorted(branches, reverse=True):
        side = (loads[1] + cost) / counts[1] < (loads[0] + cost) / counts[0]
        loads[side] += cost
        members[side].extend(indices)
    return max(loads[0] / counts[0], loads[1] / counts[1]) - sum(loads) / threads, *members
