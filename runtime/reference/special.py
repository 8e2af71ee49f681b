"""The error function, which NumPy lacks, as Chebyshev fits to the standard library's. Good to about 1e-13."""

import math
from functools import cache

import numpy as np

from tf2ir.ir.tensor_type import Array

UNDERFLOW = 26.55  # From here on, erfc is below the smallest normal float64.


@cache
def chebyshev_fits() -> "tuple[np.polynomial.Chebyshev, np.polynomial.Chebyshev]":
    def erf_over_x(square: float) -> float:
        return math.erf(math.sqrt(square)) / math.sqrt(square)

    def scaled_erfc(t: float) -> float:
        x = 2 / t - 2
        return math.erfc(x) * math.exp(x * x) / t

    interpolate = np.polynomial.Chebyshev.interpolate
    near = interpolate(np.vectorize(erf_over_x), 11, [0, 1])
    return near, interpolate(np.vectorize(scaled_erfc), 22, [2 / (2 + UNDERFLOW), 1])


def _tail(x: Array) -> Array:
    """erfc(|x|), in float64."""
    magnitude = np.abs(x, dtype=np.float64)
    t = 2 / (2 + np.minimum(magnitude, UNDERFLOW))
    return np.asarray(t * chebyshev_fits()[1](t) * np.exp(-np.square(magnitude)))


def erfc(x: Array) -> Array:
    tail = _tail(x)
    return np.where(x < 0, 2 - tail, tail).astype(x.dtype)


def erf(x: Array) -> Array:
    near_zero = x * chebyshev_fits()[0](np.minimum(np.square(x, dtype=np.float64), 1))
    return np.asarray(np.where(np.abs(x) < 1, near_zero, np.copysign(1 - _tail(x), x)), x.dtype)
