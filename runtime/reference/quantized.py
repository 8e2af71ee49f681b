"""Kernels of quantized arithmetic, equal to LiteRT's reference kernels in every bit.

Most take terms as well as arrays, and so are their own decompositions.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tf2ir.ir import ConversionError, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.ops.quantized import Requantizing
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.ir.terms import Values, take
from tf2ir.ir.window import layout_axes
from tf2ir.runtime.reference import fixed_point as fixed
from tf2ir.runtime.reference import windows
from tf2ir.runtime.reference.fixed_point import multiplier_of, rescale, round_away
from tf2ir.runtime.reference.quantized_functions import TABLES_KEPT, function_of_one, interpolated, word_table

_F = np.float32
_LEAST_PEAK = 2.0**-118
"""A smaller one would have a subnormal scale, whose inverse overflows."""


def quantize(op: ops.Quantize, x: Values, scale: Values, zero_point: Values) -> Values:
    steps, limits = x / scale, np.iinfo(zero_point.dtype)
    result = (round_away(steps) if op.ties == "away" else np.rint(steps)) + zero_point.astype(_F)
    return np.clip(result, limits.min, limits.max).astype(zero_point.dtype)


def dequantize(op: ops.Dequantize, x: Values, scale: Values, zero_point: Values) -> Values:
    wide = np.int32 if x.dtype.itemsize < 4 else np.int64
    return (x.astype(wide) - zero_point.astype(wide)).astype(_F) * scale


def quantize_dynamically(x: Values, axes: Sequence[int], asymmetric: bool, is_signed: bool) -> tuple[Values, Values]:
    """The centred integers of a dynamic-range layer's data, and the scale that `axes` share.

    Data that is known not to be negative takes fewer ops.
    """
    if asymmetric and is_signed:
        return _around_zero_point(x, axes)
    peak = np.maximum(np.max(np.abs(x) if is_signed else x, axes, keepdims=True), _LEAST_PEAK)
    if asymmetric:
        scale = peak / 255
        return (x * (1 / scale) + 0.5).astype(np.uint8), scale
    steps = x * (127 / peak)
    return (_half_outward(steps) if is_signed else steps + 0.5).astype(np.int8), peak / 127


def _half_outward(x: Values) -> Values:
    """What a cast, which cuts toward zero, then takes to the nearest integer, with ties away from zero."""
    return x + np.clip(x, -0.5, 0.5)


def _around_zero_point(x: Values, axes: Sequence[int]) -> tuple[Values, Values]:
    """The zero point is measured in float64, from the end of the range that is nearer to zero."""
    low, high = np.minimum(np.min(x, axes, keepdims=True), 0), np.maximum(np.max(x, axes, keepdims=True), 0)
    step = np.maximum(high - low, _LEAST_PEAK).astype(np.float64) / 255
    below, above = low.astype(np.float64) / step, high.astype(np.float64) / step
    zero_point = round_away(np.where(128 - below < 127 + above, -128 - below, 127 - above))
    zero_point, scale = zero_point.astype(_F), step.astype(_F)
    least, most = np.clip(-128 - zero_point, -255, 0), np.clip(127 - zero_point, 0, 255)
    return np.clip(_half_outward(x * (1 / scale)), least, most).astype(np.int16), scale


def ratio_of(op: ops.Requantize, factor: Array) -> Array:
    return op.input_scale * factor / op.scale


def with_zero_point(op: Requantizing, steps: Values) -> Values:
    """Turn multiples of the result's scale into its clamped integers."""
    return np.clip(steps + op.zero_point, op.low, op.high).astype(op.dtype)


def centred(x: Values, zero_point: int) -> Values:
    return x.astype(np.int64) - zero_point if zero_point else x.astype(np.int64)


def requantize(op: ops.Requantize, x: Values, factor: Array) -> Values:
    x, ratio = centred(x, op.input_zero_point), ratio_of(op, factor)
    if op.rounding == "float64":
        return with_zero_point(op, round_away(x * ratio))
    multiplier, exponent = multiplier_of(ratio)
    if op.rounding == "twice":
        return with_zero_point(op, rescale(x, multiplier, exponent))
    if np.any(exponent >= 15):
        raise ConversionError(f"the ratio {np.max(ratio):g} of its scales is too large for a 15-bit multiplier")
    return with_zero_point(op, fixed.shift_up(x * fixed.short_multiplier(multiplier), 15 - exponent).astype(np.int32))


def quantized(op: ops.Quantized, *operands: Values) -> Values:
    x = operands[0]
    match op.op:
        case ops.Elementwise(function) if len(operands) == 2:
            return with_zero_point(op, _of_two(function, op, *map(centred, operands, op.input_zero_points)))
        case ops.Elementwise(function):
            result = function_of_one(function, op, x)
        case ops.Reduce(kind, axes):
            return with_zero_point(op, _mean_or_sum(op, x, axes, kind == "mean"))
        case ops.Softmax(axis, log):
            x = x.astype(np.int64)
            differences = x - np.max(x, axis, keepdims=True, initial=-(2**15))
            if operands[0].dtype.itemsize == 1:
                result = _byte_softmax(op, differences, axis, log)
            elif log:
                raise ConversionError("a log softmax has no fixed-point form for 16 bits")
            else:
                result = _word_softmax(op, differences, axis)
        case ops.Resize() as resize:
            result = (_resize_in_floats if x.dtype.kind == "u" else _resize_in_tenths)(resize, x)
        case pool:
            assert isinstance(pool, ops.Pool)
            result = round_away(windows.pool(pool, x.astype(np.float64)))
    return np.clip(result, op.low, op.high).astype(op.dtype)


def _of_two(function: str, op: ops.Quantized, a: Values, b: Values) -> Values:
    (first, second), scale = op.input_scales, op.scale
    if function in ("add", "sub"):
        common, room = 2 * max(first, second), 20 if op.dtype.itemsize == 1 else 15
        a, b = rescale(a << room, *multiplier_of(first / common)), rescale(b << room, *multiplier_of(second / common))
        return rescale(a + b if function == "add" else a - b, *multiplier_of(common / (scale * 2**room)))
    product = rescale(a * b, *multiplier_of(first * second / scale))
    return product if function == "mul" else np.where(a < 0, product, rescale(a, *multiplier_of(first / scale)))


def _mean_or_sum(op: ops.Quantized, x: Values, axes: tuple[int, ...], is_mean: bool) -> Values:
    multiplier, exponent = map(int, multiplier_of(op.input_scales[0] / op.scale))
    if is_mean and (count := math.prod(static(x.shape[axis], "the length of a quantized mean") for axis in axes)):
        shift = min(count.bit_length() - 1, 32, 31 + exponent)
        multiplier, exponent = (multiplier << shift) // count, exponent - shift
    return rescale(np.sum(centred(x, op.input_zero_points[0]), axes, keepdims=True), multiplier, exponent)


@lru_cache(TABLES_KEPT)
def _powers_below_peak(scale: float) -> tuple[Array, Array, int, tuple[Values, Values]]:
    """Tabulate each distance below the peak as a Q5.26, and its exponential.

    Also give the largest distance that fits, and the multiplier that turns a Q5.26 back into a distance.
    """
    multiplier, exponent = map(int, multiplier_of(min(scale * 2**26, 2**31 - 1)))
    radius = (31 << 26) >> max(exponent, 0)
    scaled = rescale(-np.minimum(np.arange(256), radius), multiplier, exponent)
    powers = np.where(np.arange(256) <= radius, fixed.exp_of_negative(scaled, 5), 0)
    return scaled, powers, radius, multiplier_of(2.0 ** (31 - exponent) / max(multiplier, 1))


def _byte_softmax(op: ops.Quantized, differences: Values, axis: int, log: bool) -> Values:
    """A difference that does not fit Q5.26 gives the lowest integer. The powers are summed in Q12.19."""
    (scaled, powers, radius, to_steps), limits = _powers_below_peak(op.input_scales[0]), np.iinfo(op.dtype)
    total = np.sum(take(fixed.shift_away(powers, 12), -differences), axis, keepdims=True)
    total = np.clip(total, 1, 2**31 - 1)
    if not log:
        inverse, count = fixed.reciprocal(total)
        shares = fixed.times(take(powers, -differences), inverse)
        return fixed.shift_away(shares, np.maximum(count + 12 - limits.bits, 0)) + limits.min
    logarithm = fixed.log_of_sum(total)
    least = np.maximum(rescale(logarithm - 2**31, *to_steps), -radius - 1)
    result = fixed.shift_away(take(scaled, -differences) - logarithm, 22) + limits.max
    return np.where(differences > least, result, limits.min)


@cache
def _softmax_tables() -> tuple[Array, Array]:
    """The tables of `exp` on -10 to 0, and of `1 / (1 + x)` on 0 to 1."""
    step = np.float64(1 / 65535)
    return word_table(np.exp, 10 * step, 2 * step, 2**15 - 1), word_table(
        lambda x: 1 / (1 + x), step, 2 * step, -(2**15)
    )


def _word_softmax(op: ops.Quantized, differences: Values, axis: int) -> Values:
    exponentials, inverses = _softmax_tables()
    scaled = rescale(differences, *multiplier_of(op.input_scales[0] / (10 / 65535)))
    powers = interpolated(exponentials, fixed.saturated(scaled + 2**15 - 1, 16))
    total = np.clip(np.sum(powers.astype(np.int64), axis, keepdims=True), 1, 2**31 - 1)
    length = fixed.bit_length(total)
    excess = fixed.saturated(fixed.shift_up(total << 31 - length, 14) - 3 * 2**15, 16)
    inverse = interpolated(inverses, excess)
    return fixed.shift_up(powers.astype(np.int64) * inverse.astype(np.int64), length - 1)


def tenth_taps(op: ops.Resize, length: int, size: int) -> tuple[Array, Array, Array]:
    """For one axis, the two indices that each result element reads, and the second one's weight in 1024ths."""
    corners = int(op.coordinates == "align_corners" and size > 1)
    step = (1024 * (length - corners) + (size - corners) // 2) // (size - corners)
    position = np.arange(size) * step + (step // 2 - 512 if op.coordinates == "half_pixel" else 0)
    below = np.maximum(position >> 10, 0)
    if below[-1] >= length:
        raise ConversionError(f"a step of 10 bits from {length} to {size} elements leaves the image")
    return below, np.minimum(position + 1023 >> 10, length - 1), position - 1024 * below


def float_taps(op: ops.Resize, length: int, size: int) -> tuple[Array, Array, Array]:
    """The same for uint8, with the weight as a float."""
    corners = int(op.coordinates == "align_corners" and size > 1)
    half = _F(0.5 if op.coordinates == "half_pixel" else 0)
    position = (np.arange(size, dtype=_F) + half) * (_F(length - corners) / _F(size - corners)) - half
    below, above = (np.clip(rounded(position), 0, length - 1) for rounded in (np.floor, np.ceil))
    return below.astype(np.int64), above.astype(np.int64), position - below


def _axes_and_sizes(op: ops.Resize, x: Values) -> list[tuple[int, int, int]]:
    axes, what = layout_axes(op.layout)[2:], "each size of a quantized resize"
    return list(zip(axes, (static(x.shape[axis], what) for axis in axes), static_shape(op.sizes, what), strict=True))


def _along(weights: Array, axis: int) -> Any:
    return weights.reshape(with_item((1,) * 4, axis, len(weights)))


def _resize_in_tenths(op: ops.Resize, x: Values) -> Values:
    x = x.astype(np.int32 if x.dtype.itemsize == 1 else np.int64)
    for axis, length, size in _axes_and_sizes(op, x):
        below, above, weights = tenth_taps(op, length, size)
        lower = take(x, below, axis)
        x = lower * 1024 + (take(x, above, axis) - lower) * _along(weights.astype(x.dtype), axis)
    return (x + (2**19 - (x < 0).astype(x.dtype))) >> 20


def _resize_in_floats(op: ops.Resize, x: Values) -> Values:
    """The four terms are summed in LiteRT's order, since a last bit can decide a tie."""
    sides = []
    for axis, length, size in _axes_and_sizes(op, x):
        below, above, weights = float_taps(op, length, size)
        sides.append([(axis, below, _along(1 - weights, axis)), (axis, above, _along(weights, axis))])
    rows = [(take(x.astype(_F), indices, axis) * weights) for axis, indices, weights in sides[0]]
    terms = [take(row, indices, axis) * weights for axis, indices, weights in sides[1] for row in rows]
    return np.floor(sum(terms[1:], terms[0]) + _F(0.5))
