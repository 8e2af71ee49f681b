"""Loops and branches for a reader whose bodies are ordinary functions."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.branches import choose
from tf2ir.frontend.building.control.loops import repeat
from tf2ir.frontend.building.control.regions import Failure, Region, Steps, Value, truth
from tf2ir.frontend.building.control.tensor_lists import TensorList
from tf2ir.ir import Node

V = TypeVar("V", Node, Node | TensorList)
Function: TypeAlias = Callable[[FoldingBuilder, Sequence[V]], Sequence[V]]


def while_loop(
    b: FoldingBuilder,
    condition: Callable[[FoldingBuilder, Sequence[V]], Node],
    body: Function[V],
    values: Sequence[V],
    invariant: Collection[int] = (),
) -> list[V]:
    """`invariant` lists the values that the body passes on unchanged. Both functions are called several times."""
    outer, changing = Region(b), [index for index in range(len(values)) if index not in invariant]

    def arguments(region: Region, current: Sequence[Value]) -> list[V]:
        given = dict(zip(changing, current, strict=True))
        return _sound([given[k] if k in given else region.take(x, outer) for k, x in enumerate(values)])

    def test(region: Region, current: Sequence[Value]) -> Steps[list[Value]]:
        return _at_once([region.b.reshape(condition(region.b, arguments(region, current)), ())])

    def iteration(region: Region, current: Sequence[Value]) -> Steps[list[Value]]:
        results = body(region.b, arguments(region, current))
        return _at_once([results[index] for index in changing])

    return arguments(
        outer, _done(repeat(outer, [values[k] for k in changing], test, iteration, [set() for _ in changing]))
    )


def branch(
    b: FoldingBuilder, condition: Node, then: Function[V], otherwise: Function[V], values: Sequence[V]
) -> list[V]:
    outer, condition = Region(b), truth(b, b.reshape(condition, ()))
    if condition.constant is not None:
        return list((then if condition.constant else otherwise)(b, values))

    def arm(region: Region, number: int) -> Steps[list[Value]]:
        return _at_once((otherwise, then)[number](region.b, _sound([region.take(x, outer) for x in values])))

    return _sound(_done(choose(outer, condition, 2, arm)))


def _at_once(values: Sequence[Value]) -> Steps[list[Value]]:
    yield from ()
    return list(values)


def _done(steps: Steps[list[Value]]) -> list[Value]:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return list(stop.value)


def _sound(values: Sequence[Value]) -> list[Any]:
    for value in values:
        if isinstance(value, Failure):
            raise value.error
    return list(values)
