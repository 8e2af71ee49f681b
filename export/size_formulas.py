"""Computes the formulas of sizes at run time, in whatever values a back end has for that."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Generic, TypeVar

from tf2ir.ir import Dim, Symbolic
from tf2ir.ir.dims import Atom, at_least

T = TypeVar("T")


class SizeFormulas(Generic[T]):
    """Gives each size once, from a back end's ways to write a number, to read a named size and to combine two.

    `combine` takes "add", "mul", "max", "floordiv", or "div" where the dividend is never negative.
    """

    def __init__(self, number: Callable[[int], T], named: Callable[[str], T], combine: Callable[[str, T, T], T]):
        self._number, self._named, self._combine = number, named, combine
        self.known: dict[Dim | Atom, T] = {}

    def __call__(self, size: Dim | Atom) -> T:
        if size not in self.known:
            self.known[size] = self._compute(size)
        return self.known[size]

    def _compute(self, size: Dim | Atom) -> T:
        if isinstance(size, Symbolic):
            terms = (self._fold("mul", atoms if n == 1 and atoms else [*atoms, n]) for atoms, n in size.terms)
            return reduce(partial(self._combine, "add"), terms)
        if not isinstance(size, Atom):
            return self._number(size)
        if size.kind == "name":
            return self._named(size.name)
        if size.kind == "max":
            return self._fold("max", size.operands)
        return self._fold("div" if at_least(size.operands[0], 0) else "floordiv", (size.operands[0], size.divisor))

    def _fold(self, function: str, sizes: Sequence[Dim | Atom]) -> T:
        return reduce(partial(self._combine, function), map(self, sizes))
