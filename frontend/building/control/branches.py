"""Builds `if` ops."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tf2ir.frontend.building.control.regions import (
    Failure,
    Region,
    Steps,
    Value,
    axes_with,
    refused,
    truth,
    with_inputs,
)
from tf2ir.frontend.building.control.tensor_lists import TensorList
from tf2ir.ir import Node

Arm: TypeAlias = Callable[[Region, int], Steps[list[Value]]]
"""Builds the branch with this number in a region."""


def choose(outer: Region, index: Node, ways: int, arm: Arm) -> Steps[list[Value]]:
    """The results of the branch that a scalar picks. False is 0, and an index out of range picks the last branch."""
    b, origin = outer.b, outer.b.origin
    if ways > 2:
        index = b.elementwise("select", b.elementwise("less", index, 0), ways - 1, index)

    def among(region: Region, low: int, high: int) -> Steps[list[Value]]:
        if high - low == 1:
            return (yield from arm(region, low))
        region.b.origin, middle = origin, (low + high) // 2
        chosen = region.take(index, outer)
        assert isinstance(chosen, Node)
        is_upper = truth(region.b, chosen) if ways == 2 else region.b.elementwise("greater_equal", chosen, middle)
        upper, lower = region.inner(region.broadcasts), region.inner(region.broadcasts)
        results = (yield from among(upper, middle, high)), (yield from among(lower, low, middle))
        region.b.origin = upper.b.origin = lower.b.origin = origin
        return _joined(region, is_upper, (upper, lower), results)

    return among(outer, 0, ways)


def _joined(outer: Region, condition: Node, arms: Sequence[Region], results: Sequence[list[Value]]) -> list[Value]:
    if len(results[0]) != len(results[1]):
        return [refused(outer.b, "its branches differ in their count of results")] * max(map(len, results))
    joined: list[Value] = []
    pairs: dict[int, Sequence[Value]] = {}
    for index, both in enumerate(zip(*results, strict=True)):
        sides = _alike(arms, [arm.leaving(value) for arm, value in zip(arms, both, strict=True)])
        shared = _shared(outer, arms, both, sides)
        joined.append(sides[0] if shared is None else shared)
        if shared is None:
            pairs[index] = sides
    if not pairs:
        return joined
    bodies = [arm.finish([x for sides in pairs.values() for x in _parts(sides[k])]) for k, arm in enumerate(arms)]
    operands = list(arms[0].operands_of(bodies[0]) | arms[1].operands_of(bodies[1]))
    then, otherwise = (with_inputs(body, [*map(arm.operand, operands)]) for arm, body in zip(arms, bodies, strict=True))
    nodes = iter(outer.b.branch(condition, then, otherwise, operands))
    for index, (value, _) in pairs.items():
        parts = [next(nodes) for _ in _parts(value)]
        joined[index] = value.with_parts(parts) if isinstance(value, TensorList) else parts[0]
    return joined


def _alike(arms: Sequence[Region], sides: list[Value]) -> list[Value]:
    """Give the lists on both sides one form."""
    lists = [side.settled(arm.b) for arm, side in zip(arms, sides, strict=True) if isinstance(side, TensorList)]
    if len(lists) < 2:
        return sides
    for arm, known in zip(arms, lists, strict=True):
        if known.elements is not None:
            shape = known.item_shape
            local = axes_with(arm.local_names(), shape)
            shape = tuple(0 if axis in local else size for axis, size in enumerate(shape))
            is_ragged = any(side.spans is not None for side in lists) or (local == [0] and known.may_be_ragged)
            return [side.shaped(own.b, shape, is_ragged) for own, side in zip(arms, lists, strict=True)]
    return [*lists]


def _shared(outer: Region, arms: Sequence[Region], given: Sequence[Value], sides: Sequence[Value]) -> Value | None:
    """The result, where it does not depend on the branch that is taken."""
    first, second = sides
    for side in sides:
        if isinstance(side, Failure):
            return side
    if (original := arms[0].originals.get(given[0])) is not None and original is arms[1].originals.get(given[1]):
        return original
    types = [[(part.dtype, part.rank) for part in _parts(side)] for side in sides]
    if type(first) is not type(second) or types[0] != types[1]:
        one, other = (side.type if isinstance(side, Node) else "a list" for side in sides)
        return refused(outer.b, f"one branch gives {one} and another {other}, but the dtype and the rank must agree")
    if isinstance(first, TensorList) and isinstance(second, TensorList) and not first.parts:
        return first if first.length == second.length else refused(outer.b, "its empty lists differ in length")
    arrays = [side.constant for side in sides if isinstance(side, Node) and side.constant is not None]
    if len(arrays) == 2 and arrays[0].dtype.kind != "f" and np.array_equal(arrays[0], arrays[1]):
        return outer.b.constant(arrays[0])
    return None


def _parts(value: Value) -> list[Node]:
    return [value] if isinstance(value, Node) else value.parts if isinstance(value, TensorList) else []
