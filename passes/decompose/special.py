"""Special functions and inverse trigonometry. Small results keep their digits, which `1 - erf(x)` would lose."""

import itertools
import math
import operator
from functools import reduce

import numpy as np

from tf2ir.ir.terms import Term, Values
from tf2ir.passes.decompose.table import on_terms

_NEAR_ZERO = 0.75


@on_terms("expm1")
def _expm1(x: Values) -> Values:
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 20)])
    return np.where(abs(x) < _NEAR_ZERO, series, np.exp(x) - 1)


@on_terms("log1p")
def _log1p(x: Values) -> Values:
    """Take the logarithm of the rounded `1 + x`, and add a first-order term for what the rounding lost."""
    rounded = x + 1
    logarithm = np.log(rounded)
    corrected = logarithm + (x - (rounded - 1)) / rounded
    return np.where(abs(x) < _NEAR_ZERO, corrected, logarithm)


@on_terms("erf")
def _erf(x: Values) -> Values:
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(20)]
    series = x * _polynomial(x * x, terms)
    far = np.sign(x) * (1 - _tail(abs(x)))
    return np.where(abs(x) < _NEAR_ZERO, series, far)


@on_terms("erfc")
def _erfc(x: Values) -> Values:
    return np.where(x < _NEAR_ZERO, 1 - x.apply("erf"), _tail(x))


def _tail(x: Values) -> Values:
    """erfc(x) away from 0, by the trapezoidal rule on its integral over exp(-t*t) / (t*t + x*x), less the pole's part.

    With a step h the rule is off by about exp(-(pi/h)**2) of the result.
    """
    digits = -math.log(float(np.finfo(x.dtype).eps) / 16)
    step = math.pi / math.sqrt(digits)
    x = np.minimum(x, 28)  # Past this, the result is 0 in every dtype.
    square = x * x
    points = itertools.takewhile(lambda t: t * t < digits, itertools.count(0, step))
    weights = {t: (2 if t else 1) * step / math.pi * math.exp(-t * t) for t in points}
    total = reduce(operator.add, (weight / (square + t * t) for t, weight in weights.items()))
    rule = total * x * np.exp(-square)
    pole = 2 / (np.exp(x * (2 * math.pi / step)) - 1)
    return np.where(x < math.pi / step, rule - pole, rule)


def _polynomial(x: Term, coefficients: list[float]) -> Term:
    """Sum a series near zero, given its lowest power first. Terms that the dtype cannot see are left out."""
    seen = [c for power, c in enumerate(coefficients) if abs(c) * _NEAR_ZERO**power > np.finfo(x.dtype).eps / 4]
    total = x * seen.pop()
    for coefficient in reversed(seen[1:]):
        total = (total + coefficient) * x
    return total + seen[0]


@on_terms("atan")
def _atan(x: Values) -> Values:
    """Take the inverse of what is above 1, and halve the angle twice. Below 0.2, the series is short."""
    is_large = abs(x) > 1
    small: Values = np.where(is_large, 1 / x, x)
    for _ in range(2):
        small = small / (np.sqrt(small * small + 1) + 1)
    square, total = small * small, Term(x.b, x.b.constant(0, x.dtype))
    for power in reversed(range(11 if x.dtype == np.float64 else 5)):
        total = 4 / (2 * power + 1) - total * square
    angle: Values = total * small
    return np.where(is_large, np.sign(x) * (math.pi / 2) - angle, angle)


on_terms("asin")(lambda x: np.arctan(x / np.sqrt((1 - x) * (x + 1))))
on_terms("acos")(lambda x: np.arctan(np.sqrt((1 - x) / (x + 1))) * 2)


@on_terms("atan2")
def _atan2(y: Values, x: Values) -> Values:
    """Find the angle in the first quadrant, and mirror it by the signs. Those of zeros count too."""
    rise, run = abs(y), abs(x)
    angle = np.arctan(np.where(rise == run, np.sign(rise), rise / run))
    angle = np.where(_has_minus_sign(x), math.pi - angle, angle)
    return np.where(_has_minus_sign(y), -angle, angle)


def _has_minus_sign(x: Values) -> Values:
    return x + 1 / x < 0
