"""Special and inverse trigonometric functions as series, in which small results keep their digits."""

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


@decomposes("atan")
def _atan(b: Builder, x: Node) -> Node:
    """Takes the inverse of what is above 1, and halves the angle twice. Below 0.2, the series is short."""
    is_large = b.elementwise("greater", b.elementwise("abs", x), 1)
    small = b.elementwise("select", is_large, b.div(1, x), x)
    for _ in range(2):
        small = b.div(small, b.add(b.elementwise("sqrt", b.add(b.mul(small, small), 1)), 1))
    square, total = b.mul(small, small), b.constant(0, x.dtype)
    for power in reversed(range(11 if x.dtype == np.float64 else 5)):
        total = b.sub(4 / (2 * power + 1), b.mul(total, square))
    angle = b.mul(total, small)
    return b.elementwise("select", is_large, b.sub(b.mul(b.elementwise("sign", x), math.pi / 2), angle), angle)


@decomposes("asin")
def _asin(b: Builder, x: Node) -> Node:
    return b.elementwise("atan", b.div(x, b.elementwise("sqrt", b.mul(b.sub(1, x), b.add(x, 1)))))


@decomposes("acos")
def _acos(b: Builder, x: Node) -> Node:
    return b.mul(b.elementwise("atan", b.elementwise("sqrt", b.div(b.sub(1, x), b.add(x, 1)))), 2)


@decomposes("atan2")
def _atan2(b: Builder, y: Node, x: Node) -> Node:
    """The angle in the first quadrant, mirrored by the signs. Those of zeros count too."""
    rise, run = b.elementwise("abs", y), b.elementwise("abs", x)
    slope = b.elementwise("select", b.elementwise("equal", rise, run), b.elementwise("sign", rise), b.div(rise, run))
    angle = b.elementwise("atan", slope)
    angle = b.elementwise("select", _has_minus_sign(b, x), b.sub(math.pi, angle), angle)
    return b.elementwise("select", _has_minus_sign(b, y), b.elementwise("neg", angle), angle)


def _has_minus_sign(b: Builder, x: Node) -> Node:
    return b.elementwise("less", b.add(x, b.div(1, x)), 0)
