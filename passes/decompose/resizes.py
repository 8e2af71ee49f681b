"""Resize as weighted gathers, with TensorFlow's float32 coordinates. For known sizes the tables fold to constants."""

from functools import reduce

import numpy as np

from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.decompose.table import decomposes
from tf2ir.runtime.reference.resize import CUBIC_GRID, axes_in_turn


@decomposes("resize")
def _resize(b: Builder, op: ops.Resize, x: Node) -> Node:
    ones: tuple[Dim, ...] = (1,) * x.rank
    for axis, size in axes_in_turn(op):
        if (length := x.shape[axis]) == size:
            continue
        b.guards.at_least(length, 1, "a resized image must not be empty")
        position, last, along = source_positions(b, op, length, size), b.dims([length - 1]), with_item(ones, axis, size)
        if op.method == "nearest":
            x = b.gather(x, b.elementwise("min", b.cast(position, np.int64), last), axis)
            continue
        is_centred = op.coordinates == "half_pixel"
        position = b.sub(position, 0.5) if is_centred else position
        below = b.elementwise("floor", position)
        fraction, first = b.sub(position, below), b.cast(below, np.int64)
        elements = [b.add(first, tap) if tap else first for tap in ((0, 1) if op.method == "linear" else (-1, 0, 1, 2))]
        inside = [b.elementwise("max", at, 0) if is_centred or op.method == "cubic" else at for at in elements]
        inside = [b.elementwise("min", at, last) for at in inside]
        parts = [b.gather(x, at, axis) for at in inside]
        if op.method == "linear":
            x = b.add(parts[0], b.mul(b.sub(parts[1], parts[0]), b.reshape(b.cast(fraction, x.dtype), along)))
            continue
        weights = _cubic_weights(b, fraction, x.dtype, -0.5 if is_centred else -0.75)
        if is_centred:
            are_real = (b.elementwise("equal", *pair) for pair in zip(elements, inside, strict=True))
            weights = [b.elementwise("select", real, w, 0) for real, w in zip(are_real, weights, strict=True)]
            share = b.div(1, reduce(b.add, weights))
            weights = [b.mul(weight, share) for weight in weights]
        x = reduce(b.add, map(b.mul, parts, (b.reshape(b.cast(weight, x.dtype), along) for weight in weights)))
    return x


def source_positions(b: Builder, op: ops.Resize, length: Dim, size: Dim) -> Node:
    """The vector of `(index + half) * scale`, rounded to float32 at the same steps as in TensorFlow.

    The nearest element is its whole part.
    """
    old, new = _as_float(b, length), _as_float(b, size)
    if op.coordinates == "align_corners":
        old, new = b.sub(old, 1), b.elementwise("max", b.sub(new, 1), 1)
    index = b.apply(ops.Iota(size, np.dtype(np.float32)))
    position = b.mul(b.add(index, 0.5) if op.coordinates == "half_pixel" else index, b.div(old, new))
    if (op.method, op.coordinates) == ("nearest", "align_corners"):  # adding a half could round up; doubling is exact
        return b.mul(b.add(b.elementwise("floor", b.mul(position, 2)), 1), 0.5)
    return position


def _cubic_weights(b: Builder, fraction: Node, dtype: DType, a: float) -> list[Node]:
    """The float32 weight of each of the four elements around a position."""
    on_grid = b.div(b.elementwise("round", b.mul(fraction, CUBIC_GRID)), CUBIC_GRID)
    distances = b.elementwise("abs", b.sub(on_grid, b.constant([[-1], [0], [1], [2]], np.float32)))
    table = b.cast(_cubic(b, b.cast(distances, dtype), a), np.float32)
    return [b.reshape(b.slice_axis(table, 0, tap, 1), fraction.shape) for tap in range(4)]


def _cubic(b: Builder, distance: Node, a: float) -> Node:
    """Keys's kernel, as products of its roots' factors."""
    beyond_one, beyond_two = b.sub(distance, 1), b.sub(distance, 2)
    inner = b.sub(b.mul(b.sub(b.mul(distance, a + 2), 1), distance), 1)
    outer = b.mul(b.mul(beyond_two, beyond_two), a)
    return b.mul(beyond_one, b.elementwise("select", b.elementwise("less", distance, 1), inner, outer))


def _as_float(b: Builder, dim: Dim) -> Node:
    return b.cast(b.dims([dim]), np.float32)
