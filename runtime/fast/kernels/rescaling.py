"""A bias and a `requantize` on float sums, as a few passes in float64 that give the same integers."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.ir.terms import Values
from tf2ir.runtime.reference import fixed_point as fixed
from tf2ir.runtime.reference.quantized import ratio_of, requantize

_BELOW_HALF = 0.5 - 2.0**-54
_PAST_TIES = 1 + 2.0**-45
"""This factor takes a tie away from zero, and is too small to move a number of 32 bits past one."""


def rescaling(
    op: ops.Requantize, dtype: DType, largest: float, bias: Array, factor: Array
) -> Callable[[Values], Values] | None:
    """The formula from sums of at most `largest` to the result less its zero point, in int32, if there is one.

    The bias is added in `dtype`. It and the factor have a value for each index of the last axis, or one.
    """
    if op.dtype.itemsize > 2 or op.input_zero_point or any(x.size not in (1, *x.shape[-1:]) for x in (bias, factor)):
        return None
    bias, ratio = bias.ravel().astype(np.float64), ratio_of(op, factor.ravel())
    reach = largest + np.abs(bias)
    if reach.max() > min(np.iinfo(dtype).max, 2**36) or not np.all((ratio >= 0) & (reach * ratio < 2**30)):
        return None
    if op.rounding == "float64":
        return partial(_in_float64, op, bias, ratio)
    multiplier, exponent = fixed.multiplier_of(ratio)
    if op.rounding == "short":
        slope = np.ldexp(fixed.short_multiplier(multiplier), exponent - 15)
        is_exact = np.all((exponent < 15) & (exponent > -30))
        return partial(_once, op, slope, bias * slope + 0.5) if is_exact else None
    if reach.max() >= 2**31:
        return None
    # Float64 is exact for sums of 21 bits. Longer ones are clamped anyway, or else each step is checked.
    widest = max(abs(op.low - op.zero_point), abs(op.high - op.zero_point)) + 2
    is_open = (reach >= 2**21) & (np.abs(bias) * ratio + widest >= 2**21 * ratio)
    if is_open.any():
        biases, factors = (np.broadcast_to(x, is_open.shape)[is_open] for x in (bias, factor.ravel()))
        if op.dtype.itemsize > 1 or not _agrees_at_each_step(op, largest, biases, factors):
            return None
    return _twice(op, bias, ratio)


def _twice(op: ops.Requantize, bias: Array, ratio: Array) -> Callable[[Values], Values]:
    multiplier, exponent = fixed.multiplier_of(ratio)
    slope, power = np.ldexp(multiplier, np.maximum(exponent, 0) - 31), np.ldexp(1.0, np.minimum(exponent, 0))
    offset = bias * slope + 0.5
    if op.low < op.zero_point:
        return partial(_then_shifted, op, slope, offset, power * _PAST_TIES)
    # What is below zero is clamped, whichever way its ties go. A floor of a floor is then one floor.
    return partial(_once, op, slope * power, offset * power + 0.5 * (exponent < 0))


def _agrees_at_each_step(op: ops.Requantize, largest: float, bias: Array, factor: Array) -> bool:
    """Both the formula and the reference only rise, so they agree everywhere if they do around each step."""
    ratio, levels = ratio_of(op, factor), np.arange(op.low, op.high) - op.zero_point
    borders = np.rint((levels[:, None] + 0.5) / np.maximum(ratio, 2.0**-40)) - bias
    sums = np.clip(borders + np.arange(-3, 3)[:, None, None], -largest, largest)
    wanted = requantize(op, (sums + bias).astype(np.int64), factor)
    return np.array_equal(_twice(op, bias, ratio)(sums) + op.zero_point, wanted)


def _once(op: ops.Requantize, slope: Array, offset: Array, sums: Values) -> Values:
    line = sums.astype(np.float64) * slope + offset
    return _clamped(op, np.floor(line) if op.low < op.zero_point else line)


def _then_shifted(op: ops.Requantize, slope: Array, offset: Array, power: Array, sums: Values) -> Values:
    return _clamped(op, np.rint(np.floor(sums.astype(np.float64) * slope + offset) * power))


def _in_float64(op: ops.Requantize, bias: Array, ratio: Array, sums: Values) -> Values:
    product = (sums.astype(np.float64) + bias) * ratio
    half = np.clip(product, -_BELOW_HALF, _BELOW_HALF) if op.low < op.zero_point else _BELOW_HALF
    return _clamped(op, product + half)


def _clamped(op: ops.Requantize, x: Values) -> Values:
    """The cast cuts toward zero."""
    return np.clip(x.astype(np.int32), op.low - op.zero_point, op.high - op.zero_point)
