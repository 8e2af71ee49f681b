"""Python's operators on values of a builder, so that a long formula reads as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy.typing as npt

from tf2ir.ir import Builder, Dim, Node


@dataclass(frozen=True, eq=False)
class Term:
    """Each operator is one op, in the order written, so the result rounds as the formula does."""

    b: Builder
    node: Node

    @staticmethod
    def of_size(b: Builder, size: Dim, dtype: npt.DTypeLike) -> Term:
        return Term(b, b.cast(b.dims(size), dtype))

    def apply(self, function: str, *others: Value) -> Term:
        return self._built(function, self, *others)

    def choose(self, then: Value, otherwise: Value) -> Term:
        """For a condition. One of the two values must be more than a number."""
        return self.apply("select", then, otherwise)

    def cast(self, dtype: npt.DTypeLike) -> Term:
        return Term(self.b, self.b.cast(self.node, dtype))

    def reshape(self, shape: Sequence[Dim]) -> Term:
        return Term(self.b, self.b.reshape(self.node, shape))

    def reduce(self, kind: str, axis: int) -> Term:
        return Term(self.b, self.b.reduce(kind, self.node, [axis]))

    def columns(self, count: int, what: str) -> list[Term]:
        """Each cell of the last axis, which stays with size 1."""
        self.b.guards.equal(self.node.shape[-1] if self.node.rank else 1, count, f"the last axis of {what}")
        return [Term(self.b, self.b.slice_axis(self.node, -1, index, 1)) for index in range(count)]

    def _built(self, function: str, *operands: Value) -> Term:
        return Term(self.b, self.b.elementwise(function, *(x.node if isinstance(x, Term) else x for x in operands)))

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __invert__(self) -> Term:
        return self.apply("not")

    def __add__(self, other: Value) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Value) -> Term:
        return self.apply("sub", other)

    def __mul__(self, other: Value) -> Term:
        return self.apply("mul", other)

    def __truediv__(self, other: Value) -> Term:
        return self.apply("div", other)

    def __mod__(self, other: Value) -> Term:
        return self.apply("mod", other)

    def __lt__(self, other: Value) -> Term:
        return self.apply("less", other)

    def __le__(self, other: Value) -> Term:
        return self.apply("less_equal", other)

    def __gt__(self, other: Value) -> Term:
        return self.apply("greater", other)

    def __ge__(self, other: Value) -> Term:
        return self.apply("greater_equal", other)

    def __and__(self, other: Value) -> Term:
        return self.apply("and", other)

    def __or__(self, other: Value) -> Term:
        return self.apply("or", other)

    def __rsub__(self, other: float) -> Term:
        return self._built("sub", other, self)

    def __rtruediv__(self, other: float) -> Term:
        return self._built("div", other, self)

    __radd__, __rmul__ = __add__, __mul__


Value: TypeAlias = Term | Node | float
