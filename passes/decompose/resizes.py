"""Resize as weighted gathers, with TensorFlow's float32 coordinates. For known sizes the tables fold to constants."""

from functools import reduce

import numpy as np

from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.decompose.table import decomposes
from tf2ir.runtime.plain.resize import CUBIC_GRID, axes_in_turn


@decomposes("resize")
def _resize(b: Builder, op: ops.Resize, x: Node) -> Node:
    ones: tuple[Dim, ...] = (1,) * x.rank
    for axis, size in axes_in_turn(op):
        if x.shape[axis] == size:
            continue
        b.guards.at_least(x.shape[axis], 1, "a resized image must not be empty")
        cells, weights = source_taps(b, op, x.shape[axis], size, x.dtype)
        if weights is None:
            x = b.gather(x, cells, axis)
            continue
        parts, shares = [], []
        for tap in range(2 if op.method == "linear" else 4):
            at, weight = (b.slice_axis(table, 0, tap, 1) for table in (cells, b.cast(weights, x.dtype)))
            parts.append(b.gather(x, b.reshape(at, [size]), axis))
            shares.append(b.reshape(weight, with_item(ones, axis, size)))
        if op.method == "linear":
            x = b.add(parts[0], b.mul(b.sub(parts[1], parts[0]), shares[1]))
        else:
            x = reduce(b.add, map(b.mul, parts, shares))
    return x


def source_taps(b: Builder, op: ops.Resize, length: Dim, size: Dim, dtype: DType) -> tuple[Node, Node | None]:
    """For one axis, the cells that each result cell reads and their float32 weights, both [taps, size].

    The nearest cell has no weight, and its table is [size].
    """
    position, weights = source_positions(b, op, length, size), None
    if op.method != "nearest":
        position, weights = _taps(b, op, position, length, dtype)
    return b.cast(_clamped(b, position, length), np.int64), weights


def source_positions(b: Builder, op: ops.Resize, length: Dim, size: Dim) -> Node:
    """The vector of `(index + half) * scale`, rounded to float32 at the same steps as in TensorFlow.

    The nearest cell is its whole part.
    """
    old, new = _as_float(b, length), _as_float(b, size)
    if op.coordinates == "align_corners":
        old, new = b.sub(old, 1), b.elementwise("max", b.sub(new, 1), 1)
    index = b.apply(ops.Iota(size, np.dtype(np.float32)))
    position = b.mul(b.add(index, 0.5) if op.coordinates == "half_pixel" else index, b.div(old, new))
    if (op.method, op.coordinates) == ("nearest", "align_corners"):  # adding a half could round up; doubling is exact
        return b.mul(b.add(b.elementwise("floor", b.mul(position, 2)), 1), 0.5)
    return position


def _taps(b: Builder, op: ops.Resize, position: Node, length: Dim, dtype: DType) -> tuple[Node, Node]:
    """The cells that each result cell reads, which may lie outside, and their float32 weights: both [taps, size]."""
    is_centred = op.coordinates == "half_pixel"
    position = b.sub(position, 0.5) if is_centred else position
    below = b.elementwise("floor", position)
    fraction = b.sub(position, below)
    offsets = b.constant([[0], [1]] if op.method == "linear" else [[-1], [0], [1], [2]], np.float32)
    cells = b.add(below, offsets)
    if op.method == "linear":
        return cells, b.elementwise("abs", b.sub(b.sub(1, offsets), fraction))
    on_grid = b.div(b.elementwise("round", b.mul(fraction, CUBIC_GRID)), CUBIC_GRID)
    weights = _cubic(b, b.cast(b.elementwise("abs", b.sub(on_grid, offsets)), dtype), -0.5 if is_centred else -0.75)
    weights = b.cast(weights, np.float32)
    if is_centred:
        weights = b.elementwise("select", b.elementwise("equal", cells, _clamped(b, cells, length)), weights, 0)
        weights = b.mul(weights, b.div(1, reduce(b.add, (b.slice_axis(weights, 0, tap, 1) for tap in range(4)))))
    return cells, weights


def _cubic(b: Builder, distance: Node, a: float) -> Node:
    """Keys's kernel, as products of its roots' factors."""
    beyond_one, beyond_two = b.sub(distance, 1), b.sub(distance, 2)
    inner = b.sub(b.mul(b.sub(b.mul(distance, a + 2), 1), distance), 1)
    outer = b.mul(b.mul(beyond_two, beyond_two), a)
    return b.mul(beyond_one, b.elementwise("select", b.elementwise("less", distance, 1), inner, outer))


def _as_float(b: Builder, dim: Dim) -> Node:
    return b.cast(b.dims([dim]), np.float32)


def _clamped(b: Builder, cells: Node, length: Dim) -> Node:
    return b.elementwise("clip", cells, 0, _as_float(b, length - 1))
