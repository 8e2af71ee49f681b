"""Special functions, decomposed so that small results keep their digits: `1 - erf(x)` would lose them."""

import itertools
import math
from functools import reduce

import numpy as np

from tf2ir.ir import Builder, Node
from tf2ir.passes.decompose.table import decomposes

_NEAR_ZERO = 0.75


@decomposes("expm1")
def _expm1(b: Builder, x: Node) -> Node:
    series = b.mul(x, _polynomial(b, x, [1 / math.factorial(n) for n in range(1, 20)]))
    return b.elementwise("select", _is_near_zero(b, x), series, b.sub(b.elementwise("exp", x), 1))


@decomposes("log1p")
def _log1p(b: Builder, x: Node) -> Node:
    """The logarithm of the rounded `1 + x`, and a first-order term for what the rounding lost."""
    rounded = b.add(x, 1)
    logarithm = b.elementwise("log", rounded)
    corrected = b.add(logarithm, b.div(b.sub(x, b.sub(rounded, 1)), rounded))
    return b.elementwise("select", _is_near_zero(b, x), corrected, logarithm)


@decomposes("erf")
def _erf(b: Builder, x: Node) -> Node:
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(20)]
    series = b.mul(x, _polynomial(b, b.mul(x, x), terms))
    far = b.mul(b.elementwise("sign", x), b.sub(1, _tail(b, b.elementwise("abs", x))))
    return b.elementwise("select", _is_near_zero(b, x), series, far)


@decomposes("erfc")
def _erfc(b: Builder, x: Node) -> Node:
    return b.elementwise("select", b.elementwise("less", x, _NEAR_ZERO), b.sub(1, b.elementwise("erf", x)), _tail(b, x))


def _tail(b: Builder, x: Node) -> Node:
    """erfc(x) away from 0, by the trapezoidal rule on its integral over exp(-t*t) / (t*t + x*x), less the pole's part.

    With a step h the rule is off by about exp(-(pi/h)**2) of the result.
    """
    digits = -math.log(float(np.finfo(x.dtype).eps) / 16)
    step = math.pi / math.sqrt(digits)
    x = b.elementwise("min", x, 28)  # past this, the result is 0 in every dtype
    square = b.mul(x, x)
    nodes = itertools.takewhile(lambda t: t * t < digits, itertools.count(0, step))
    weights = {t: (2 if t else 1) * step / math.pi * math.exp(-t * t) for t in nodes}
    total = reduce(b.add, (b.div(weight, b.add(square, t * t)) for t, weight in weights.items()))
    rule = b.mul(b.mul(total, x), b.elementwise("exp", b.elementwise("neg", square)))
    pole = b.div(2, b.sub(b.elementwise("exp", b.mul(x, 2 * math.pi / step)), 1))
    return b.elementwise("select", b.elementwise("less", x, math.pi / step), b.sub(rule, pole), rule)


def _is_near_zero(b: Builder, x: Node) -> Node:
    return b.elementwise("less", b.elementwise("abs", x), _NEAR_ZERO)


def _polynomial(b: Builder, x: Node, coefficients: list[float]) -> Node:
    """A series near zero, lowest power first, without the terms that the dtype cannot see."""
    seen = [c for power, c in enumerate(coefficients) if abs(c) * _NEAR_ZERO**power > np.finfo(x.dtype).eps / 4]
    total = b.mul(x, seen.pop())
    for coefficient in reversed(seen[1:]):
        total = b.mul(b.add(total, coefficient), x)
    return b.add(total, seen[0])
