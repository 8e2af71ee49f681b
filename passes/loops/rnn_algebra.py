"""Multiplies out a loop's body, so that a recurrent cell looks the same whichever library wrote it.

A value is a polynomial whose coefficients are numbers, or vectors with a number for each unit. Whatever is outside
this algebra raises LookupError. So does a step that undoes another, such as `(y + c) - c` or `(y * c) / c`: floats
round or overflow there, and polynomials do not.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import TypeAlias

import numpy as np

from tf2ir.ir import Node, ops
from tf2ir.ir.frozen import frozen
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.rounding import LARGEST_CANCELLED, is_moderate

_DEEPEST = 48
_MOST_TERMS = 32


@frozen(eq=False)
class Activation:
    """`unit_clip` is a clip to [0, 1], which every hard sigmoid is of something."""

    name: str
    of: Polynomial
    ceiling: float = math.inf


@frozen(eq=False)
class Product:
    """`source @ weights`. A source that is a node depends on no state."""

    source: Node | Polynomial
    weights: Array


Factor: TypeAlias = Node | Activation | Product
"""A node is a carried state."""
Polynomial: TypeAlias = dict[frozenset[Factor], Array]

ONE = np.ones(())
CONSTANT = frozenset[Factor]()


def term(*factors: Factor) -> frozenset[Factor]:
    return frozenset(factors)


def plus(a: Polynomial, b: Polynomial, factor: float | Array = 1.0) -> Polynomial:
    """`a + b * factor`."""
    total = {**a, **{key: a.get(key, 0) + coefficient * factor for key, coefficient in b.items()}}
    return {key: coefficient for key, coefficient in total.items() if coefficient.any()}


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    if len(a) * len(b) > _MOST_TERMS or any(m & n for m in a for n in b):
        raise LookupError
    total: Polynomial = {}
    for monomial, coefficient in a.items():
        total = plus(total, {monomial | other: c for other, c in b.items()}, coefficient)
    return total


def is_equal(a: Polynomial, b: Polynomial) -> bool:
    """Whether two polynomials are equal, but for the rounding of a constant such as a sixth."""
    return a.keys() == b.keys() and all(np.allclose(a[key], b[key], rtol=2e-7, atol=0) for key in a)


class CellAlgebra:
    """Reads the matrices `[batch, units]` of one body."""

    def __init__(self, states: Container[Node], stateless: Container[Node]) -> None:
        self._states, self._stateless = states, stateless
        self._known: dict[tuple[Node, int, int], Polynomial] = {}

    def of(self, node: Node, depth: int = 0) -> Polynomial:
        if node.rank != 2 or not isinstance(node.shape[1], int):
            raise LookupError
        return self._columns(node, 0, node.shape[1], depth)

    def _columns(self, node: Node, start: int, stop: int, depth: int) -> Polynomial:
        if depth > _DEEPEST or node.rank != 2:
            raise LookupError
        if (node, start, stop) not in self._known:
            self._known[node, start, stop] = self._expand(node, start, stop, depth + 1)
        return self._known[node, start, stop]

    def _expand(self, node: Node, start: int, stop: int, depth: int) -> Polynomial:
        if node.constant is not None and node.shape[0] == 1 and np.isfinite(node.constant).all():
            row = node.constant[0].astype(np.float64)
            return plus({}, {CONSTANT: row if len(row) == 1 else row[start:stop]})
        if not isinstance(node.shape[1], int) or stop > node.shape[1]:
            raise LookupError
        if node in self._states and (start, stop) == (0, node.shape[1]):
            return {term(node): ONE}
        match node.op:
            case ops.Slice((0, int(first)), (rows, _), (1, 1)) if rows == node.operands[0].shape[0]:
                return self._columns(node.operands[0], first + start, first + stop, depth)
            case ops.Dot() if (weights := node.operands[1].constant) is not None:
                return {term(part): ONE for part in self._products(node.operands[0], weights[:, start:stop], depth)}
            case ops.Elementwise(function):
                return _function(function, *(self._columns(x, start, stop, depth) for x in node.operands))
        raise LookupError

    def _products(self, source: Node, weights: Array, depth: int) -> Iterator[Product]:
        if source in self._stateless:
            yield Product(source, weights)
        elif source.op == ops.Concat(1) and depth <= _DEEPEST:
            for part in source.operands:
                if not isinstance(width := part.shape[1], int):
                    raise LookupError
                yield from self._products(part, weights[:width], depth + 1)
                weights = weights[width:]
        else:
            yield Product(self.of(source, depth), weights)


def _function(function: str, x: Polynomial, *others: Polynomial) -> Polynomial:
    match function:
        case "add" | "sub":
            return _sum(x, plus({}, others[0], 1 if function == "add" else -1))
        case "neg":
            return plus({}, x, -1)
        case "mul":
            return _product(x, others[0])
        case "div" if divisor := _number(others[0]):
            return _product(x, {CONSTANT: ONE / divisor})
        case "sigmoid" | "tanh" | "relu":
            return {term(Activation(function, x)): ONE}
        case "hard_sigmoid":
            return _clipped(plus({CONSTANT: ONE / 2}, x, 1 / 6), 0, 1)
        case "clip":
            return _clipped(x, *map(_number, others))
        case "max" | "min":
            x, bound = (others[0], _number(x)) if x.keys() <= {CONSTANT} else (x, _number(others[0]))
            return _bounded(x, function, bound)
    raise LookupError


def _sum(a: Polynomial, b: Polynomial) -> Polynomial:
    """Only biases may meet in a sum. They must neither cancel nor drown the other terms."""
    total, shared = plus(a, b), a.keys() & b.keys()
    bias = np.abs(total.get(CONSTANT, 0))
    if shared - {CONSTANT} or (shared and np.all(bias * LARGEST_CANCELLED <= np.abs(a[CONSTANT]))):
        raise LookupError
    scales = [np.abs(coefficient) for key, coefficient in total.items() if key]
    if scales and np.any(bias > LARGEST_CANCELLED * sum(scales)):
        raise LookupError
    return total


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    """No factor may undo an earlier one, but for the divisor of a hard sigmoid."""
    total = times(a, b)
    if not all(is_moderate(np.abs(coefficient).max()) for key, coefficient in total.items() if key):
        raise LookupError
    for key, before in (*a.items(), *b.items()):
        is_clip = any(isinstance(factor, Activation) and factor.name == "unit_clip" for factor in key)
        if key and not is_clip and _is_unit(total.get(key, before)) and not _is_unit(before):
            raise LookupError
    return total


def _is_unit(coefficient: Array) -> bool:
    return is_equal({CONSTANT: np.abs(coefficient)}, {CONSTANT: ONE})


def _bounded(x: Polynomial, side: str, bound: float) -> Polynomial:
    """A clip comes as a maximum and a minimum, in either order. Here its lower bound must be 0."""
    inner = next(iter(key)) if len(x) == 1 and len(key := next(iter(x))) == 1 and np.all(x[key] == 1) else None
    name = inner.name if isinstance(inner, Activation) else ""
    if isinstance(inner, Activation) and side == "min" and name == "relu":
        return _clipped(inner.of, 0, bound)
    if side == "min":
        return {term(Activation("min", x, bound)): ONE}
    if bound != 0:
        raise LookupError
    if isinstance(inner, Activation) and name == "min":
        return _clipped(inner.of, 0, inner.ceiling)
    return {term(Activation("relu", x)): ONE}


def _clipped(x: Polynomial, low: float, high: float) -> Polynomial:
    if low != 0 or not 0 < high < math.inf:
        raise LookupError
    return {term(Activation("unit_clip", plus({}, x, 1 / high))): ONE * high}


def _number(x: Polynomial) -> float:
    if x.keys() - {CONSTANT} or x.get(CONSTANT, ONE).size != 1:
        raise LookupError
    return float(x[CONSTANT].item()) if x else 0.0
