"""Resizes as TensorFlow does: coordinates in float32, cubic weights in 1024ths of a pixel, and sums in its order.

The order shows where the result is cast to integers: a flat region must not come out a last bit lower. The formulas
run on arrays as the kernel, and on terms as the decomposition.
"""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Dim, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import Array, static
from tf2ir.ir.terms import Values, slice_axis, take
from tf2ir.ir.window import layout_axes
from tf2ir.runtime.reference.arithmetic import widened

CUBIC_GRID = 1024
"""TensorFlow tabulates its cubic weights at this many fractions of a pixel."""


def scale_terms(op: ops.Resize, length: Values, size: Values) -> tuple[Values, Values]:
    """The float32 numbers whose quotient is the distance between two result elements, in source elements."""
    one = np.float32(1)
    return (length - one, np.maximum(size - one, one)) if op.coordinates == "align_corners" else (length, size)


def positions(op: ops.Resize, index: Values, old: Values, new: Values) -> Values:
    """Where each result element lies in the source, given the `scale_terms`. Its whole part is the nearest element."""
    position = (index + 0.5 if op.coordinates == "half_pixel" else index) * (old / new)
    if (op.method, op.coordinates) == ("nearest", "align_corners"):
        return (np.floor(position * 2) + 1) * 0.5  # Adding a half could round up, whereas doubling is exact.
    return position


def _taps(op: ops.Resize, position: Values, last: Values) -> tuple[list[Values], list[Values], Values]:
    """The indices that each result element asks for, those clamped to the image, and the position's fraction."""
    if op.method == "nearest":
        return [], [np.minimum(position.astype(np.int64), last)], None
    is_centred = op.coordinates == "half_pixel"
    position = position - 0.5 if is_centred else position
    below = np.floor(position)
    fraction, first = position - below, below.astype(np.int64)
    wanted = [first + tap if tap else first for tap in ((0, 1) if op.method == "linear" else (-1, 0, 1, 2))]
    not_negative = [np.maximum(index, 0) for index in wanted] if is_centred or op.method == "cubic" else wanted
    return wanted, [np.minimum(index, last) for index in not_negative], fraction


def _cubic_weights(
    op: ops.Resize, wanted: list[Values], inside: list[Values], fraction: Values, dtype: npt.DTypeLike
) -> list[Values]:
    """The float32 weights of the four taps. Keys's kernel is evaluated in `dtype`, as a product of its factors."""
    is_centred = op.coordinates == "half_pixel"
    a = -0.5 if is_centred else -0.75
    rounded = np.rint(fraction * CUBIC_GRID) / CUBIC_GRID
    distance = abs(rounded - np.array([[-1], [0], [1], [2]], np.float32)).astype(dtype)
    beyond_one, beyond_two = distance - 1, distance - 2
    inner, outer = (distance * (a + 2) - 1) * distance - 1, beyond_two * beyond_two * a
    table = (beyond_one * np.where(distance < 1, inner, outer)).astype(np.float32)
    weights = [slice_axis(table, 0, tap, 1).reshape(fraction.shape) for tap in range(4)]
    if not is_centred:
        return weights
    weights = [np.where(i == j, weight, np.float32(0)) for i, j, weight in zip(wanted, inside, weights, strict=True)]
    share = 1 / reduce(operator.add, weights)
    return [weight * share for weight in weights]


def resize_axis(op: ops.Resize, x: Values, axis: int, position: Values, last: Values, dtype: npt.DTypeLike) -> Values:
    """Resample one axis, whose `last` index is given. Cubic weights are computed in `dtype`."""
    wanted, inside, fraction = _taps(op, position, last)
    parts = [take(x, index, axis) for index in inside]
    along = with_item((1,) * len(x.shape), axis, position.shape[0])
    if op.method == "nearest":
        return parts[0]
    if op.method == "linear":
        return parts[0] + (parts[1] - parts[0]) * fraction.astype(x.dtype).reshape(along)
    weights = _cubic_weights(op, wanted, inside, fraction, dtype)
    terms = (part * weight.astype(x.dtype).reshape(along) for part, weight in zip(parts, weights, strict=True))
    return reduce(operator.add, terms)


def axes_in_turn(op: ops.Resize) -> list[tuple[int, Dim]]:
    """Each spatial axis with its new size, in the order in which they are resized."""
    return list(zip(layout_axes(op.layout)[2:], op.sizes, strict=True))[:: 1 if op.method == "cubic" else -1]


def _known_positions(op: ops.Resize, length: int, size: int) -> Values:
    return positions(op, np.arange(size, dtype=np.float32), *scale_terms(op, np.float32(length), np.float32(size)))


def resize_taps(op: ops.Resize, length: int, size: int) -> tuple[Array, Array]:
    """For one axis, the indices that each result element reads and their float32 weights: both [size, 1, 2 or 4]."""
    wanted, inside, fraction = _taps(op, _known_positions(op, length, size), length - 1)
    if op.method == "cubic":
        weights = _cubic_weights(op, wanted, inside, fraction, np.float64)
    else:
        weights = [1 - fraction, fraction] if op.method == "linear" else [np.ones(size, np.float32)]
    return np.stack(inside, 1), np.stack(weights, 1)


def is_copy(op: ops.Resize, shape: Sequence[Dim]) -> bool:
    """TensorFlow does not interpolate linearly to the same size, so an infinity stays one, and makes no NaN."""
    return op.method == "linear" and all(shape[axis] == size for axis, size in axes_in_turn(op))


def resize(op: ops.Resize, x: Array) -> Array:
    if is_copy(op, x.shape):
        return x
    result = widened(x)
    for axis, size in axes_in_turn(op):
        length = x.shape[axis]
        result = resize_axis(op, result, axis, _known_positions(op, length, static(size)), length - 1, np.float64)
    return result.astype(x.dtype, copy=False)
