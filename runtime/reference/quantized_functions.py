"""Quantized functions of one value. LiteRT reads most of them from tables, which it fills in float32."""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from tf2ir.ir import ConversionError, ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.ir.terms import Values, take
from tf2ir.runtime.reference import fixed_point as fixed
from tf2ir.runtime.reference.fixed_point import round_away
from tf2ir.runtime.reference.special import erfc

TABLES_KEPT = 512

_F = np.float32


def _nearest(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The float32 next to the true value. NumPy's own float32 functions are less exact than the C library's."""
    return lambda x: function(x.astype(np.float64)).astype(_F)


_exp, _tanh = _nearest(np.exp), _nearest(np.tanh)
_ROOT = _F(2 / math.sqrt(math.pi) * math.sqrt(0.5))

_TABULATED: dict[str, Callable[[Array], Array]] = {
    "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "tanh": _tanh,
    "elu": lambda x: np.where(x < 0, _nearest(np.expm1)(x), x),
    "gelu": lambda x: _F(0.5) * x * erfc(x * _F(-math.sqrt(0.5))),
    "gelu_tanh": lambda x: _F(0.5) * x * (1 + _tanh(_ROOT * (x + _F(0.044715) * x * x * x))),
    "exp": _exp,
    "log": _nearest(np.log),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def function_of_one(function: str, op: ops.Quantized, x: Values) -> Values:
    """Apply a function of one quantized operand. The result is not yet clamped."""
    if x.dtype.itemsize == 1:
        lowest = int(np.iinfo(x.dtype).min)
        return take(_byte_table(function, op, x.dtype), x.astype(np.int32) - lowest)
    x = x.astype(np.int64)
    if function in ("abs", "sqrt"):
        return _FIXED[function](op, x)
    if function in ("sigmoid", "tanh"):
        return _sigmoid_or_tanh(x, op.input_scales[0], function == "tanh")
    if function == "hard_swish":
        raise ConversionError("hard_swish has no fixed-point form for 16 bits")
    scales = _F(op.input_scales[0]), _F(op.scale)
    return interpolated(word_table(_bounded(function, op), *scales, op.input_zero_points[0]), x)


def _bounded(function: str, op: ops.Quantized) -> Callable[[Array], Array]:
    """The float function, which gives the result dtype's limit outside its domain."""
    limits = np.iinfo(op.dtype)
    end = {"log": limits.min, "rsqrt": limits.max}.get(function)
    if end is None:
        return _TABULATED[function]
    return lambda x: np.where(x > 0, _TABULATED[function](x), _F(end - op.zero_point) * _F(op.scale))


@lru_cache(TABLES_KEPT)
def _byte_table(function: str, op: ops.Quantized, dtype: DType) -> Array:
    x = np.arange(256) + np.iinfo(dtype).min - op.input_zero_points[0]
    with np.errstate(all="ignore"):
        if function in _FIXED:
            rounded = _FIXED[function](op, x)
        else:
            values = _bounded(function, op)(_F(op.input_scales[0]) * x.astype(_F))
            rounded = round_away(np.clip(values * (1 / _F(op.scale)), -1024, 1024))
    return np.clip(rounded + op.zero_point, op.low, op.high).astype(np.int32)  # type: ignore[no-any-return]


def _absolute(op: ops.Quantized, x: Values) -> Values:
    return fixed.rescale(np.abs(x), *fixed.multiplier_of(op.input_scales[0] / op.scale))


def _root(op: ops.Quantized, x: Values) -> Values:
    """The square root is taken in float32, and rounded down."""
    steps = np.sqrt(np.maximum(x, 0).astype(_F) * _F(op.input_scales[0])) / _F(op.scale)
    return np.floor(np.minimum(steps, 2**16))


def _inverse_root(op: ops.Quantized, x: Array) -> Values:
    multiplier, exponent = fixed.inverse_root(x)
    wide = fixed.rescale(np.ones_like(x), multiplier, exponent + 20)
    multiplier, exponent = fixed.multiplier_of(1 / (math.sqrt(op.input_scales[0]) * op.scale))
    return np.where(x > 0, fixed.rescale(wide, multiplier, exponent - 20), 1024)


def _hard_swish(op: ops.Quantized, x: Array) -> Values:
    """In 16 bits, multiply `x` at the result's scale by `x` scaled so that -3 to 3 fills the word."""
    x, fine_scale = x << 7, _F(op.input_scales[0]) / 128
    multiplier, exponent = fixed.multiplier_of(fine_scale / _F(3 / 32768))
    gate = fixed.times(fixed.saturated(x << min(max(exponent - 1, 0), 16), 16), fixed.short_multiplier(multiplier), 16)
    gate = fixed.saturated(gate << 1, 16) if exponent > 0 else fixed.shift_away(gate, -exponent)
    multiplier, exponent = fixed.multiplier_of(fine_scale / _F(op.scale))
    if exponent > 0:
        raise ConversionError("hard_swish needs an input scale below 128 times the output's")
    product = (gate + 2**15 >> 1) * fixed.times(x, fixed.short_multiplier(multiplier), 16)
    return fixed.shift_away(np.sign(product) * (np.abs(product) >> 15), -exponent)


_FIXED = {"abs": _absolute, "sqrt": _root, "rsqrt": _inverse_root, "hard_swish": _hard_swish}


def word_table(function: Callable[[Array], Array], input_scale: Values, scale: Values, zero_point: int) -> Array:
    """Tabulate 513 samples over the int16 range, each moved to halve the error of the line to the next.

    They are computed in the precision of the scales.
    """
    number = type(scale)
    first, last = input_scale * number(-(2**15) - zero_point), input_scale * number(2**15 - 1 - zero_point)
    step, steps_per_unit = (last - first) / 512, 2**16 / (scale * (2**15 - 1) + scale * 2**15)
    points = first + np.arange(513, dtype=number) * step
    with np.errstate(all="ignore"):
        samples, middles, end = (function(x) * steps_per_unit for x in (points, points + step / 2, np.array([last])))
        rounded = round_away(samples[:-1])
        errors = round_away((samples[1:] + rounded) / 2) - round_away(middles[:-1])
        table = np.append(rounded - round_away(errors / 2), round_away(end))
    if np.isnan(table).any():
        raise ConversionError("its table overflows float32 at these scales")
    return fixed.saturated(table, 16).astype(np.int64)  # type: ignore[no-any-return]


def interpolated(table: Array, x: Values) -> Values:
    index, slopes = (x >> 7) + 256, np.diff(table).astype(np.int16).astype(np.int64)
    return (take(table, index) + fixed.shift_up(take(slopes, index) * (x % 128), 7)).astype(np.int16)


@cache
def _sigmoid_table() -> Array:
    """Q0.16 of `sigmoid(i / 24)`, moved to halve the error between samples."""
    here, middle, following = (2**16 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.rint(here + (middle - (here + following) / 2) / 2), 2**16 - 1).astype(np.int64)


def _sigmoid_or_tanh(x: Values, scale: float, is_tanh: bool) -> Values:
    """The result is a Q0.15. Both functions read one table, since `tanh(x) = 2 * sigmoid(2 * x) - 1`."""
    ratio, count, power = scale * 4096 * 3, 0, math.log2(scale) + 12
    if abs(power - round(power)) < 1e-3 and 0 <= round(power) <= (1 if is_tanh else 0):
        ratio = 3 << round(power)
    else:
        while ratio <= 32767 / 2 and count <= 30:
            ratio, count = ratio * 2, count + 1
    x = fixed.shift_up((x * int(min(ratio, 2**31 - 1))).astype(np.int32).astype(np.int64), count)
    table, size, bits = _sigmoid_table(), np.abs(x), 8 if is_tanh else 9
    index = np.minimum(size >> bits, 254)
    upper = (take(table, index) << bits) + size % (1 << bits) * take(np.diff(table), index)
    upper = np.where(size >> bits >= 255, 0xFFFF << 8 if is_tanh else 0x7FFF << 10, upper)
    if is_tanh:
        return np.where(x >= 0, upper - 2**23 + 2**7, 2**23 - upper + 2**7 - 1) >> 8
    return np.where(x >= 0, upper + 2**9, 2**25 - upper + 2**9 - 1) >> 10
