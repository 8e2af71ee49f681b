"""Finds fixed patterns of ops. A pattern is written as its formula, and its parts are the keys of a match.

For example, with `x = anything()`:

    if found := (x * op("sigmoid", x)).match(node):
        return b.elementwise("silu", found[x])
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from tf2ir.ir.frozen import frozen
from tf2ir.ir.graph import Graph, Node, Origin
from tf2ir.ir.ops import Op
from tf2ir.ir.rewriting import merged_origin


class Match(dict["Pattern", Node]):
    """The node that each part of a pattern stands for."""

    def number(self, part: Pattern) -> float:
        """The value of a part that matched a scalar constant."""
        value = self[part].scalar
        assert value is not None
        return value

    @property
    def origin(self) -> Origin:
        """The origin for a node that replaces the matched ops."""
        return merged_origin(node for part, node in self.items() if part.parts and not part.is_choice)


@frozen(eq=False)
class Pattern:
    """A pattern that occurs twice in a formula must match the same node both times."""

    candidates: Callable[[Node], Iterable[Sequence[Node]]]
    """Gives each way in which nodes could stand for `parts`, and none for a node that does not fit."""
    parts: tuple[Pattern, ...] = ()
    is_choice: bool = False
    """Whether one of the parts must match the node itself."""
    is_single_use: bool = False

    def match(self, node: Node, graph: Graph | None = None) -> Match | None:
        return next(self.matches(node, graph), None)

    def matches(self, node: Node, graph: Graph | None = None) -> Iterator[Match]:
        """Each way in which the node fits. Only `single_use` needs the node's graph."""
        return self._extend(Match(), node, graph)

    def where(self, test: Callable[[Node], object]) -> Pattern:
        """A new pattern like this one, for the nodes that pass a test."""
        return replace(self, candidates=lambda node: self.candidates(node) if test(node) else [])

    def single_use(self) -> Pattern:
        """A new pattern like this one, for a node that only one node reads and that is no output."""
        return replace(self, is_single_use=True)

    def _extend(self, found: Match, node: Node, graph: Graph | None) -> Iterator[Match]:
        if self in found:
            if found[self] is node:
                yield found
            return
        if self.is_single_use:
            assert graph is not None, "single_use needs the graph"
            if graph.sole_user(node) is None:
                return
        for operands in self.candidates(node):
            matches = [Match({**found, self: node})]
            if self.is_choice:
                matches = [new for part in self.parts for new in part._extend(matches[0], node, graph)]
            else:
                for part, operand in zip(self.parts, operands, strict=False):
                    matches = [new for old in matches for new in part._extend(old, operand, graph)]
            yield from matches

    def __or__(self, other: Pattern) -> Pattern:
        return Pattern(lambda node: [()], (self, other), is_choice=True)

    def __add__(self, other: Part) -> Pattern:
        return op("add", self, other)

    def __sub__(self, other: Part) -> Pattern:
        return op("sub", self, other)

    def __mul__(self, other: Part) -> Pattern:
        return op("mul", self, other)

    def __truediv__(self, other: Part) -> Pattern:
        return op("div", self, other)


Part: TypeAlias = Pattern | float
"""A number stands for a scalar constant of exactly that value."""


def anything(test: Callable[[Node], object] = lambda node: True) -> Pattern:
    """Any node that passes the test."""
    return Pattern(lambda node: [()] if test(node) else [])


def scalar(test: Callable[[float], object] = lambda value: True) -> Pattern:
    """A constant of one element, whose value passes the test."""
    return anything(lambda node: (value := node.scalar) is not None and test(value))


def near(wanted: float) -> Pattern:
    """A float constant of one element that is this number but for rounding."""
    return anything(lambda x: x.dtype.kind == "f" and x.scalar is not None and is_close(x.scalar, wanted, x))


def is_close(found: float, wanted: float, like: Node) -> bool:
    """Whether two numbers differ by at most two roundings in the dtype of a node."""
    return math.isclose(found, wanted, rel_tol=2 * float(np.finfo(like.dtype).eps))


def op(kind: str | type[Op] | tuple[str | type[Op], ...], *operands: Part) -> Pattern:
    """A node of some `Node.kind` or class of op, whose first operands fit. Commutative operands fit in either order."""
    kinds = kind if isinstance(kind, tuple) else (kind,)

    def candidates(node: Node) -> Iterable[Sequence[Node]]:
        if (node.kind not in kinds and type(node.op) not in kinds) or len(node.operands) < len(operands):
            return []
        return node.operand_orders if operands else [()]

    return Pattern(candidates, tuple(x if isinstance(x, Pattern) else _exactly(x) for x in operands))


def through(find: Callable[[Node], Iterable[Node]], inner: Pattern) -> Pattern:
    """A node for which `find` gives a node that fits `inner`. This lets algebra take part in a pattern."""
    return Pattern(lambda node: ((x,) for x in find(node)), (inner,))


def _exactly(number: float) -> Pattern:
    return scalar(lambda value: value == number)
