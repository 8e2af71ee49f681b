"""Sizes: integers, or integer polynomials over names, `floor(p / constant)` and `max`.

Every `Symbolic` is in a normal form, so `==` proves equality: `h // 2 // 2 == h // 4`. Two sizes that compare
unequal may still agree at run time. A name stands for any integer from 0 up.
"""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterable, Mapping
from dataclasses import field
from functools import lru_cache
from typing import Literal, TypeAlias

from tf2ir.ir.errors import UnknownSizeError
from tf2ir.ir.frozen import frozen

MAX_EXPRESSION_LENGTH = 4000
_MAX_CASE_SPLITS = 6


@frozen
class Atom:
    """A name, `operands[0] // divisor`, or the largest of `operands`. Its text identifies it."""

    text: str
    kind: Literal["name", "floor", "max"] = field(compare=False)
    name: str = field(default="", compare=False)
    operands: tuple[Dim, ...] = field(default=(), compare=False)
    divisor: int = field(default=1, compare=False)

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: Atom) -> bool:
        return self.text < other.text


Monomial: TypeAlias = tuple[Atom, ...]


@frozen
class Symbolic:
    """A size that is known only at run time: a sum of coefficient times product of atoms. Start from `symbol`."""

    text: str
    terms: tuple[tuple[Monomial, int], ...] = field(compare=False)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if type(other) is Symbolic else NotImplemented

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, divisor: Dim) -> Dim:
        return _divide(self, divisor)

    def __rfloordiv__(self, dividend: Dim) -> Dim:
        return _divide(dividend, self)

    def __mod__(self, divisor: Dim) -> Dim:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Dim) -> Dim:
        return dividend - dividend // self * self


Dim: TypeAlias = int | Symbolic


@lru_cache(4096)
def symbol(name: str) -> Symbolic:
    """The size with this name."""
    is_identifier = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    atom = Atom(name if is_identifier else ascii(name), "name", name=name)
    return Symbolic(atom.text, (((atom,), 1),))


def name_of(dim: Dim) -> str | None:
    """The name of a size that is a bare name."""
    match terms_of(dim):
        case (((Atom(kind="name", name=name),), 1),):
            return name
    return None


@lru_cache(4096)
def names_in(dim: Dim) -> frozenset[str]:
    atoms = {atom for monomial, _ in terms_of(dim) for atom in monomial}
    inner = (names_in(operand) for atom in atoms for operand in atom.operands)
    return frozenset(atom.name for atom in atoms if atom.kind == "name").union(*inner)


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    """The terms of a size, highest degree first. The constant term has the empty monomial."""
    if isinstance(dim, Symbolic):
        return dim.terms
    return (((), dim.__index__()),) if dim else ()


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(dim: Dim, divisor: int) -> Dim:
    return (dim + (divisor - 1)) // divisor


def maximum(*dims: Dim) -> Dim:
    kept: list[Dim] = []
    for candidate in sorted({choice for dim in dims for choice in _choices(dim)}, key=simplicity):
        if not any(at_least(other, candidate) for other in kept):
            kept = [other for other in kept if not at_least(candidate, other)] + [candidate]
    if len(kept) == 1:
        return kept[0]
    return _from_atom(Atom(f"max({', '.join(map(str, kept))})", "max", operands=tuple(kept)))


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return b
    return a if at_least(b, a) else a + b - maximum(a, b)


def at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` is proved for every value of the names."""
    return lower_bound(a - b) >= 0


def lower_bound(dim: Dim) -> float:
    """A number that the size is never below; minus infinity where none is found."""
    return _lower_bound(dim, _MAX_CASE_SPLITS)


@lru_cache(4096)
def upper_bound(dim: Dim) -> float:
    return -lower_bound(-dim)


def simplicity(dim: Dim) -> tuple[int, str]:
    """A sort key that puts integers first, then short expressions."""
    return (len(dim.text) if isinstance(dim, Symbolic) else 0, str(dim))


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend / divisor` where polynomial division leaves no remainder."""
    if divisor == 0:
        return None
    leading, leading_coefficient = terms_of(divisor)[0]
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = terms_of(dividend)[0]
        if coefficient % leading_coefficient or any(monomial.count(atom) < leading.count(atom) for atom in leading):
            return None
        rest = list(monomial)
        for atom in leading:
            rest.remove(atom)
        step = _polynomial([(tuple(rest), coefficient // leading_coefficient)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """The size with the given names replaced: an int when they are all given as ints."""
    if not isinstance(dim, Symbolic):
        return dim
    values = tuple([(name, sizes[name]) for name in names_in(dim) if name in sizes])
    return _substitute(dim, values) if values else dim


@lru_cache(4096)
def _substitute(dim: Symbolic, values: tuple[tuple[str, Dim], ...]) -> Dim:
    sizes = {name: size if isinstance(size, Symbolic) else size.__index__() for name, size in values}
    total: Dim = 0
    for monomial, coefficient in dim.terms:
        total = total + coefficient * product(_substitute_atom(atom, sizes) for atom in monomial)
    return total


def listed(sizes: Mapping[str, Dim]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _substitute_atom(atom: Atom, sizes: Mapping[str, Dim]) -> Dim:
    operands = [substitute(operand, sizes) for operand in atom.operands]
    if atom.kind == "name":
        return sizes[atom.name] if atom.name in sizes else _from_atom(atom)
    return operands[0] // atom.divisor if atom.kind == "floor" else maximum(*operands)


def _from_atom(atom: Atom) -> Dim:
    return _polynomial([((atom,), 1)])


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    ordered = sorted((term for term in sums.items() if term[1]), key=lambda term: (-len(term[0]), term[0]))
    if not ordered or not ordered[0][0]:
        return sums.get((), 0)
    text = " ".join(_term_text(*term) for term in sorted(ordered, key=lambda term: term[1] < 0))
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise UnknownSizeError(f"a size's formula passes the limit of {MAX_EXPRESSION_LENGTH} characters")
    if text.startswith("- ") and "//" in text:
        text = f"0 {text}"  # a leading minus would bind tighter than //
    return Symbolic(text.removeprefix("+ "), tuple(ordered))


def _term_text(monomial: Monomial, coefficient: int) -> str:
    alone = len(monomial) == 1 and abs(coefficient) == 1
    factors = [f"({atom.text})" if atom.kind == "floor" and not alone else atom.text for atom in monomial]
    if abs(coefficient) != 1 or not factors:
        factors.insert(0, str(abs(coefficient)))
    return f"{'-' if coefficient < 0 else '+'} {'*'.join(factors)}"


@lru_cache(maxsize=4096, typed=True)
def _add(a: Dim, b: Dim) -> Dim:
    return _polynomial([*terms_of(a), *terms_of(b)])


@lru_cache(maxsize=4096, typed=True)
def _multiply(a: Dim, b: Dim) -> Dim:
    return _polynomial((tuple(sorted(m + n)), c * d) for m, c in terms_of(a) for n, d in terms_of(b))


@lru_cache(maxsize=4096, typed=True)
def _divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Symbolic):
        quotient = exact_quotient(dividend, divisor)
        if quotient is None:
            raise UnknownSizeError(f"the size ({dividend}) / ({divisor}) has an unknown divisor")
        return quotient
    divisor = divisor.__index__()
    if divisor < 0:
        return _divide(-dividend, -divisor)
    whole = _polynomial((monomial, coefficient // divisor) for monomial, coefficient in terms_of(dividend))
    rest = dividend - whole * divisor
    if not isinstance(rest, Symbolic):
        return whole
    common = math.gcd(divisor, *(coefficient for monomial, coefficient in rest.terms if monomial))
    if common > 1:
        return whole + _divide(_polynomial((m, c // common) for m, c in rest.terms), divisor // common)
    for monomial, coefficient in rest.terms:
        if coefficient == 1 and len(monomial) == 1 and (inner := monomial[0]).kind == "floor":
            others = rest - _from_atom(inner)
            return whole + _divide(inner.operands[0] + others * inner.divisor, inner.divisor * divisor)
    numerator = rest.text if name_of(rest) is not None else f"({rest})"
    return whole + _from_atom(Atom(f"{numerator}//{divisor}", "floor", operands=(rest,), divisor=divisor))


def _choices(dim: Dim) -> list[Dim]:
    """Sizes whose maximum is `dim`, so that nested maxima flatten.

    None of them opens any further, so a formula reads back from its text as it was. A sum of several maxima stays
    whole, since its choices would multiply.
    """
    maxima = [(m[0], c) for m, c in terms_of(dim) if c > 0 and len(m) == 1 and m[0].kind == "max"]
    if len(maxima) != 1:
        return [dim]
    ((atom, coefficient),) = maxima
    others = dim - coefficient * _from_atom(atom)
    return [choice for operand in atom.operands for choice in _choices(others + coefficient * operand)]


@lru_cache(maxsize=4096)
def _lower_bound(dim: Dim, case_splits: int) -> float:
    if not isinstance(dim, Symbolic):
        return dim
    term_by_term = sum(_term_bound(monomial, coefficient) for monomial, coefficient in dim.terms)
    compound = [(m[0], c) for m, c in dim.terms if len(m) == 1 and m[0].kind != "name"]
    if not compound:
        return term_by_term
    # Opening the outermost atom lets its contents cancel against the other terms, as in n - 2*(n//2).
    atom, coefficient = max(compound, key=lambda term: len(term[0].text))
    others = dim - coefficient * _from_atom(atom)
    if atom.kind == "floor":
        rounding = atom.divisor - 1 if coefficient > 0 else 0
        scaled = _lower_bound(others * atom.divisor + coefficient * (atom.operands[0] - rounding), case_splits)
        return max(term_by_term, scaled if scaled == -math.inf else -(-scaled // atom.divisor))
    if not case_splits:
        return term_by_term
    cases = [_lower_bound(others + coefficient * operand, case_splits - 1) for operand in atom.operands]
    return max(term_by_term, max(cases) if coefficient > 0 else min(cases))


def _term_bound(monomial: Monomial, coefficient: int) -> float:
    bounds = [_atom_bound(atom) for atom in monomial]
    if monomial and (coefficient < 0 or min(bounds) < 0):
        return -math.inf
    return coefficient * math.prod(bounds)


def _atom_bound(atom: Atom) -> float:
    bound = max(map(lower_bound, atom.operands), default=0)
    return bound if bound == -math.inf else bound // atom.divisor
