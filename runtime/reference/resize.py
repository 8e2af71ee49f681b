"""Resizing as TensorFlow does it: coordinates in float32, cubic weights on a grid of 1/1024, and sums in its order.

The order shows where the result is cast to integers: a flat region must not come out a last bit lower.
"""

import numpy as np

from tf2ir.ir import Dim, ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.ir.window import layout_axes
from tf2ir.runtime.reference.arithmetic import widened

CUBIC_GRID = 1024


def resize_taps(op: ops.Resize, length: int, size: int) -> tuple[Array, Array]:
    """For one axis, the elements that each result cell reads and their float32 weights: both [size, 1, 2 or 4]."""
    corners = int(op.coordinates == "align_corners" and size > 1)
    half = np.float32(0.5 if op.coordinates == "half_pixel" else 0)
    position = (np.arange(size, dtype=np.float32) + half) * (np.float32(length - corners) / np.float32(size - corners))
    if op.method == "nearest":
        nearest = np.floor(position.astype(np.float64) + (0.5 if op.coordinates == "align_corners" else 0))
        return np.minimum(nearest.astype(np.int64), length - 1)[:, None], np.ones((size, 1), np.float32)
    below = np.floor(position - half)
    fraction = (position - half - below)[:, None]
    offsets = np.arange(2) if op.method == "linear" else np.arange(-1, 3)
    elements = below.astype(np.int64)[:, None] + offsets
    if op.method == "linear":
        weights = np.hstack([1 - fraction, fraction])
    else:
        weights = _cubic(np.abs(np.rint(fraction * CUBIC_GRID) / CUBIC_GRID - offsets), -0.5 if half else -0.75)
        weights = weights.astype(np.float32)
        if half:
            weights *= (elements >= 0) & (elements < length)
            weights *= 1 / np.cumsum(weights, 1)[:, -1:]
    return np.clip(elements, 0, length - 1), weights.astype(np.float32)


def _cubic(distance: Array, a: float) -> Array:
    inner = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, inner, a * (((distance - 5) * distance + 8) * distance - 4)))


def axes_in_turn(op: ops.Resize) -> list[tuple[int, Dim]]:
    """Each spatial axis with its new size, in the order in which they are resized."""
    return list(zip(layout_axes(op.layout)[2:], op.sizes, strict=True))[:: 1 if op.method == "cubic" else -1]


def resize(op: ops.Resize, x: Array) -> Array:
    result = widened(x)
    for axis, size in axes_in_turn(op):
        elements, weights = resize_taps(op, x.shape[axis], static(size))
        first, *others = (np.take(result, tap, axis) for tap in elements.T)
        columns = weights.T.reshape(*weights.T.shape, *(1,) * (x.ndim - 1 - axis))
        if op.method == "cubic":
            result = sum((part * weight for part, weight in zip(others, columns[1:], strict=True)), first * columns[0])
        else:
            result = first + (others[0] - first) * columns[1] if others else first
    return result.astype(x.dtype, copy=False)
