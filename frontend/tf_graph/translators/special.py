"""The gamma function and its relatives. They are computed in float64, since their terms cancel near their zeros."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.functions import while_loop
from tf2ir.frontend.building.operands import require_float
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.ops.base import broadcast_shapes, require
from tf2ir.ir.terms import Term

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
"""The Bernoulli numbers 2, 4, ..., 20."""
_SHIFT = 10
"""A recurrence moves an argument up this far, to where ten terms of an asymptotic series give all its digits."""
_MOST_TERMS = 2000
"""TensorFlow's incomplete functions stop there too."""


def _summed_from(x: Term, count: Dim, term: Callable[[Term], Term]) -> Term:
    """Sum a function of x, x + 1, and so on, which it gets along a new first axis."""
    rank = len(x.shape) + 1
    return term(x + x.b.positions(count, 0, rank, x.dtype)).reduce("sum", 0).reshape(x.shape)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def _is_whole(x: Term) -> Term:
    return x == x.apply("floor")


def _lgamma(x: Term) -> Term:
    z = (x < 0).choose(1 - x, x)
    w = z + _SHIFT
    series = _polynomial(1 / (w * w), [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]) / w
    stirling = (w - 0.5) * w.apply("log") - w + math.log(2 * math.pi) / 2 + series
    direct = stirling - _summed_from(z, _SHIFT, lambda y: y.apply("log"))
    reflected = math.log(math.pi) - abs(((x - x.apply("round")) * math.pi).apply("sin")).apply("log") - direct
    return (abs(x) == math.inf).choose(math.inf, ((x == 1) | (x == 2)).choose(0, (x < 0).choose(reflected, direct)))


def _digamma(x: Term) -> Term:
    z = (x < 0).choose(1 - x, x)
    w = z + _SHIFT
    series = _polynomial(1 / (w * w), [0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))])
    direct = w.apply("log") - 0.5 / w - series - _summed_from(z, _SHIFT, lambda y: 1 / abs(y))
    angle = (x - x.apply("round")) * math.pi
    reflected = direct - math.pi * angle.apply("cos") / angle.apply("sin")
    return (x >= 0).choose(direct, _is_whole(x).choose(math.nan, reflected))


def _zeta(b: FoldingBuilder, s: Term, q: Term) -> Term:
    """Sum the terms directly until every q has passed the shift, and the rest as Euler and Maclaurin do."""
    is_pole = (q <= 0) & _is_whole(q)
    behind = ((q < 0) & ~is_pole).choose(-q, 0).reshape([q.node.type.size]).node
    furthest = b.cast(b.elementwise("ceil", b.reduce("max", b.pad_axis(behind, 0, (1, 0)), [0])), np.int64)
    count = b.size(furthest) + _SHIFT
    w = q + Term.of_size(b, count, q.dtype)
    power = w**-s
    total, term = _summed_from(q, count, lambda y: y**-s) + power * (w / (s - 1) + 0.5), power * s / w
    for k, number in enumerate(_BERNOULLI, 1):
        total = total + term * (number / math.factorial(2 * k))
        term = term * ((s + (2 * k - 1)) * (s + 2 * k) / (w * w))
    total = (q == math.inf).choose(0, total)
    at_pole = (s % 2 == 0).choose(b.constant(math.inf), math.nan)
    return (s == 1).choose(math.inf, (s < 1).choose(math.nan, is_pole.choose(at_pole, total)))


def _polygamma(b: FoldingBuilder, n: Term, x: Term) -> Term:
    higher = (n % 2 * 2 - 1) * _lgamma(n + 1).apply("exp") * _zeta(b, n + 1, x)
    return (n == 0).choose(_digamma(x), (_is_whole(n) & (n > 0)).choose(higher, math.nan))


def _continued_fraction(b: FoldingBuilder, numerators: Callable[..., tuple[Term, Term]], *arguments: Term) -> Term:
    """Evaluate `1 / (1 + d1 / (1 + d2 / ...))` as Lentz does, until no element changes.

    `numerators(m, *arguments)` gives the numerators 2m + 1 and 2m + 2.
    """

    def iteration(inner: FoldingBuilder, values: Sequence[Node]) -> list[Node]:
        _, m, total, c, d, *given = (Term(inner, x) for x in values)
        before = total
        for numerator in numerators(m, *given):
            c, d = (((y := 1 + numerator / x) == 0).choose(1e-300, y) for x in (c, d))
            total = total * (c / d)
        is_moving = (abs(total - before) > abs(total) * 1e-15).reduce("any", *range(len(total.shape))).reshape(())
        return [*(x.node for x in (is_moving & (m < _MOST_TERMS), m + 1, total, c, d)), *values[5:]]

    ones, endless = (b.filled(value, np.float64, arguments[0].shape) for value in (1, math.inf))
    starts = [b.constant(True), b.constant(0, np.float64), ones, ones, endless, *(x.node for x in arguments)]
    return 1 / Term(b, while_loop(b, lambda _, values: values[0], iteration, starts, range(5, len(starts)))[2])


def _incomplete_gamma(b: FoldingBuilder, a: Term, x: Term, wants_upper: bool) -> Term:
    """Compute the smaller of the two parts, and take the other from 1."""

    def numerators(m: Term, a: Term, x: Term) -> tuple[Term, Term]:
        n, is_upper = a + m * 2, x > a + 1
        odd = is_upper.choose((m + 1 - a) / x, -(a + m) * x / (n * (n + 1)))
        return odd, is_upper.choose((m + 1) / x, (m + 1) * x / ((n + 1) * (n + 2)))

    is_upper, is_endless = x > a + 1, x == math.inf
    factor = (a * x.apply("log") - x - _lgamma(a)).apply("exp") / is_upper.choose(x, a)
    part = is_endless.choose(0, factor * _continued_fraction(b, numerators, a, x))
    result = (is_upper if wants_upper else ~is_upper).choose(part, 1 - part)
    result = ((a > 0) & (x >= 0)).choose(result, math.nan)
    return result if wants_upper else (x == 0).choose(0, result)


def _incomplete_beta(b: FoldingBuilder, p: Term, q: Term, x: Term) -> Term:
    def numerators(m: Term, p: Term, q: Term, x: Term) -> tuple[Term, Term]:
        n = p + m * 2
        return -(p + m) * (p + q + m) * x / (n * (n + 1)), (m + 1) * (q - m - 1) * x / ((n + 1) * (n + 2))

    power = p * x.apply("log") + q * (-x).apply("log1p") + _lgamma(p + q) - _lgamma(p) - _lgamma(q)
    is_mirrored, is_defined = x > (p + 1) / (p + q + 2), (p > 0) & (q > 0)
    at_edge = (((p == 0) & (q > 0)) | ((q == 0) & (p > 0))) & (x >= 0) & (x <= 1)
    otherwise = at_edge.choose((p == 0).astype(x.dtype), math.nan)
    p, q, x = is_mirrored.choose(q, p), is_mirrored.choose(p, q), is_mirrored.choose(1 - x, x)
    part = power.apply("exp") / p * _continued_fraction(b, numerators, p, q, x)
    return is_defined.choose(is_mirrored.choose(1 - part, part), otherwise)


_FUNCTIONS: dict[str, tuple[int, Callable[..., Term]]] = {
    "Lgamma": (1, lambda b, x: _lgamma(x)),
    "Digamma": (1, lambda b, x: _digamma(x)),
    "Polygamma": (2, _polygamma),
    "Zeta": (2, _zeta),
    "Igamma": (2, lambda b, a, x: _incomplete_gamma(b, a, x, wants_upper=False)),
    "Igammac": (2, lambda b, a, x: _incomplete_gamma(b, a, x, wants_upper=True)),
    "Betainc": (3, _incomplete_beta),
}


@translates(*_FUNCTIONS)
def special(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> Node:
    count, function = _FUNCTIONS[node.op]
    require(len(inputs) == count, f"it takes {count} inputs, not {len(inputs)}")
    require_float(inputs[0])
    rank = max(x.rank for x in inputs)
    aligned = b.broadcaster.aligned([b.with_rank(b.cast(x, np.float64), rank) for x in inputs], rank)
    shape = broadcast_shapes([x.shape for x in aligned], b.guards)
    return function(b, *(Term(b, b.broadcast(x, shape)) for x in aligned)).astype(inputs[0].dtype).node
