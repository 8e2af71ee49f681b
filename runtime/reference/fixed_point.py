"""The fixed-point arithmetic that LiteRT's kernels are made of.

Values are int64, with room for each product, and may be terms as well as arrays. Qm.n has m integer bits and
n fractional ones, in a word of `bits` bits.
"""

import math
from functools import cache

import numpy as np

from tf2ir.ir import ConversionError
from tf2ir.ir.terms import Values


def round_away(x: Values) -> Values:
    """Round floats to whole numbers, with ties away from zero."""
    size = np.abs(x)
    whole = np.floor(size)
    rounded = np.where(size - whole >= 0.5, whole + 1, whole)
    return np.where(x < 0, -rounded, rounded)


def multiplier_of(ratio: Values) -> tuple[Values, Values]:
    """A known ratio as a Q0.31 multiplier and an exponent of two."""
    if not np.all(np.isfinite(ratio)):
        raise ConversionError("the ratio of its scales is not a finite number")
    fraction, exponent = np.frexp(np.asarray(ratio, np.float64))
    multiplier = round_away(fraction * 2.0**31).astype(np.int64)
    carry = (multiplier == 2**31).astype(np.int64)
    is_kept = exponent + carry >= -31
    return (multiplier >> carry) * is_kept, (exponent + carry) * is_kept


def short_multiplier(multiplier: Values) -> Values:
    return np.minimum((multiplier + 2**15) >> 16, 2**15 - 1)


def shift_up(x: Values, count: Values) -> Values:
    """A right shift with ties up."""
    return (x + ((1 << count) >> 1)) >> count


def shift_away(x: Values, count: Values) -> Values:
    """A right shift with ties away from zero."""
    return (x + ((1 << count) >> 1) - (x < 0).astype(np.int64) * np.minimum(count, 1)) >> count


def saturated(x: Values, bits: int = 32) -> Values:
    return np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def times(a: Values, b: Values, bits: int = 32) -> Values:
    """The high word of a product, with ties up: Qm times Qn gives Q(m+n)."""
    return shift_up(a * b, bits - 1)


def rescale(x: Values, multiplier: Values, exponent: Values) -> Values:
    """`x * multiplier * 2**(exponent - 31)`, rounded twice. A left shift overflows as int32 does."""
    if not isinstance(exponent, int | np.integer | np.ndarray) or np.any(exponent > 0):
        x = (x << np.maximum(exponent, 0) % 32).astype(np.int32).astype(np.int64)
    return shift_away(times(x, multiplier), np.maximum(-exponent, 0))


def bit_length(x: Values, most: int = 31) -> Values:
    """The number of binary digits of values from 0 to below `2**most`."""
    return np.sum((x.reshape((*x.shape, 1)) >= 1 << np.arange(most)).astype(np.int64), -1)


@cache
def _fixed(number: float, integer_bits: int = 0, bits: int = 32) -> int:
    """A constant in fixed point. The 16-bit ones are rounded from the 32-bit ones."""
    return int(shift_away(np.int64(round(number * 2 ** (31 - integer_bits))), 32 - bits))


def exp_of_negative(x: Values, integer_bits: int, bits: int = 32) -> Values:
    """Q0 of `exp(x)`: a series around -1/8 for the part within a quarter, and a factor for each higher bit."""
    point = bits - 1 - integer_bits
    part = x % (1 << point - 2) - (1 << point - 2)
    t = (part << integer_bits) + (1 << bits - 4)
    square = times(t, t, bits)
    higher = shift_away(times(square, square, bits), 2) + times(square, t, bits)
    series = t + shift_away(times(higher, _fixed(1 / 3, 0, bits), bits) + square, 1)
    centre = _fixed(math.exp(-1 / 8), 0, bits)
    result = saturated(centre + times(series, centre, bits), bits)
    for power in range(-2, integer_bits):
        factor = _fixed(math.exp(-(2.0**power)), 0, bits)
        result = np.where(((part - x) >> point + power) % 2 == 1, times(result, factor, bits), result)
    return np.where(x == 0, (1 << bits - 1) - 1, result)


def _two_over_one_plus(x: Values, bits: int) -> Values:
    """Q2 of `2 / (1 + x)` for a Q0 from 0 to 1, by three of Newton's steps."""
    half = shift_away(x + ((1 << bits - 1) - 1), 1)
    guess = _fixed(48 / 17, 2, bits) + times(half, _fixed(-32 / 17, 2, bits), bits)
    for _ in range(3):
        guess = guess + (times(guess, (1 << bits - 3) - times(half, guess, bits), bits) << 2)
    return guess


def one_over_one_plus(x: Values, bits: int = 32) -> Values:
    return saturated(_two_over_one_plus(x, bits) << 1, bits)


def reciprocal(x: Values) -> tuple[Values, Values]:
    """For a positive int32, a Q0 and a count such that `1 / x` is the first over two to the second."""
    length = bit_length(x)
    return one_over_one_plus((x << 32 - length) - 2**31), length - 1


def logistic16(x: Values) -> Values:
    """The sigmoid of a Q3.12, as a Q0.15."""
    upper = one_over_one_plus(exp_of_negative(-np.abs(x), 3, 16), 16)
    return np.where(x == 0, 2**14, np.where(x > 0, upper, 2**15 - 1 - upper))


def tanh16(x: Values, integer_bits: int) -> Values:
    """The tanh of a 16-bit number, as a Q0.15."""
    doubled = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, 16), 16)
    return saturated((doubled - 2**13) << 2, 16) * np.clip(x, -1, 1)


def inverse_root(x: Values) -> tuple[Values, Values]:
    """The multiplier and the exponent of `1 / sqrt(x)` for an int32, where 0 counts as 1."""
    size = np.maximum(x, 2)
    pairs = (bit_length(size) - 28) >> 1  # So many pairs of bits are dropped, which leaves 28 or 29 bits.
    half = shift_away(((size >> 2 * np.maximum(pairs, 0)) << 2 * np.maximum(-pairs, 0)) >> 1, 1)
    guess: Values = 2**28
    for _ in range(5):
        cube = saturated(times(times(guess, guess), guess) << 6)
        guess = saturated((times(guess, 3 * 2**27) - times(half, cube)) << 3)
    multiplier, exponent = times(guess, _fixed(math.sqrt(0.5))), -11 - pairs
    return np.where(x > 1, multiplier << np.maximum(exponent, 0), 2**31 - 1), np.minimum(exponent, 0)


def log_of_sum(x: Values) -> Values:
    """Q5.26 of the logarithm of a Q12.19 from 1 up: its nearest power of sqrt(2), and a ratio of polynomials."""
    root, half_root = 2**0.25, _fixed(math.sqrt(0.5))
    length, lower_length = bit_length(x), bit_length(times(x, half_root))
    r = np.minimum(saturated(times(x << 31 - length, half_root) << 1), saturated(x << 31 - lower_length))
    power = np.maximum((length - 20 << 25) + 2**23, (lower_length - 19 << 25) - 2**23)
    p, q = shift_away(r + _fixed(1 / root), 1), (r - _fixed(1 / root)) * 2
    square = times(q, q)
    top = times(q, r) + times(times(q, square), _fixed(11 / 240 * root))
    bottom = times(p, _fixed(2 / root - root) + q + times(square, _fixed(root / 20))) + times(q, _fixed(root / 4))
    return (times(power, _fixed(math.log(2))) + times(shift_away(top, 6), one_over_one_plus(bottom))) << 1
