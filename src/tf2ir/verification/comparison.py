"""How far one array is from another."""

import math

import numpy as np

from tf2ir.ir.tensor_type import Array

_BORDER = 0.1
"""How near to the middle of two levels, as a share of their step, a value must be to round to either."""
_BFLOAT16_FLIPS, _BFLOAT16_ERROR = 0.01, 2 * 2**-7


def relative_error(got: Array, want: Array, unrounded: Array | None = None, least_scale: float = 0) -> float:
    """The largest difference, as a share of the largest wanted magnitude; of integers, the share that differs.

    It is infinite if the types differ, or the elements that are not finite. Where `want` is a quantiser's result for
    `unrounded`, an element may be one step off if its value lay on the border between the two levels. The
    magnitude counts as `least_scale` at least.
    """
    if got.shape != want.shape or got.dtype != want.dtype:
        return math.inf
    if want.dtype.kind != "f":
        return float(np.mean(got != want)) if want.size else 0.0
    wide = np.result_type(want, np.float32)
    with np.errstate(all="ignore"):
        distance = np.abs(got.astype(wide, copy=False) - want)
        if unrounded is not None and unrounded.shape == want.shape:
            distance = np.where(np.abs(unrounded - (got + want) / 2) <= _BORDER * distance, 0, distance)
        finite = np.isfinite(want)
        if not finite.all():
            if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
                return math.inf
            distance, want = distance[finite], want[finite]
        error = float(distance.max(initial=0)) / (max(float(np.abs(want).max(initial=0)), least_scale) or 1)
    return math.inf if math.isnan(error) else error


def holds_bfloat16(array: Array) -> bool:
    return array.dtype == np.float32 and not np.any((array.view(np.uint32) & 0xFFFF != 0) & ~np.isnan(array))


def differs_by_rare_bfloat16_steps(got: Array, want: Array) -> bool:
    """Both round a float32 result, whose last bits can differ, so an element now and then rounds the other way."""
    if relative_error(got, want) > _BFLOAT16_ERROR:
        return False
    return int(np.count_nonzero((got != want) & ~np.isnan(want))) <= math.ceil(_BFLOAT16_FLIPS * want.size)


def steps_apart(got: Array, want: Array) -> int:
    """The largest difference of two arrays of integers."""
    return (
        int(np.abs(got.astype(np.int64) - want).max(initial=0)) if got.shape == want.shape else np.iinfo(want.dtype).max
    )
