"""Winograd's method for 2-D convs of stride 1, dense and depthwise. Every transform is a matrix product."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast import mending, products
from tf2ir.runtime.fast.memory import aligned_copy, reshaped
from tf2ir.runtime.fast.schedule import Lane
from tf2ir.runtime.fast.sink import Sink
from tf2ir.runtime.fast.slides import Slide, padded
from tf2ir.runtime.fast.step import CELL_NANOSECONDS, TILE_CELLS, Region, Step, balance, extent
from tf2ir.runtime.fast.threads import blas_has_small_kernels
from tf2ir.runtime.fast.transforms import Transform, candidates, matrices

FIXED_NANOSECONDS = 20_000
"""What the extra calls cost, which also keeps small layers on the direct kernels."""


class Choice(NamedTuple):
    nanoseconds: float
    down: Transform
    across: Transform


def choose(x: Array, kernel: Array, slides: Sequence[Slide], shape: tuple[int, ...]) -> Choice | None:
    """The cheapest transforms, if any apply. The kernel is [h, w, in, out], or [h, w, channels] if depthwise."""
    if len(slides) != 2 or x.dtype != np.float32 or any((s.stride, s.dilation) != (1, 1) for s in slides):
        return None
    if not np.isfinite(kernel).all() or not mending.all_windows_hold_data(x, slides, shape):
        return None
    pairs = itertools.product(*map(candidates, slides, x.shape[1:], shape[1:]))
    choices = [Choice(_cost(kernel, shape, *pair), *pair) for pair in pairs]
    return min(choices, key=lambda choice: choice.nanoseconds, default=None)


def _cost(kernel: Array, shape: tuple[int, ...], down: Transform, across: Transform) -> float:
    def transform(count: float, rows: int, depth: int, columns: int) -> float:
        call = 40 if blas_has_small_kernels() else 100
        return 0 if rows == depth == 1 else count * (call + products.product_nanoseconds(rows, depth, columns))

    batch, height, width, outputs = shape
    inputs, points = int(kernel.shape[2]), down.points * across.points
    tiles = batch * -(-height // down.cells) * -(-width // across.cells)
    cost = FIXED_NANOSECONDS + tiles * down.cells * across.cells * inputs * CELL_NANOSECONDS
    cost += transform(tiles, down.points, down.span, across.cells * inputs)
    cost += transform(tiles * down.points, across.points, across.span, inputs)
    cost += transform(tiles, down.cells, down.points, across.points * outputs)
    cost += transform(tiles * down.cells, across.cells, across.points, outputs)
    if kernel.ndim == 3:
        return cost + points * inputs * (tiles * CELL_NANOSECONDS + products.WEIGHT_NANOSECONDS)
    fetch = inputs * outputs * products.WEIGHT_NANOSECONDS
    return cost + points * (products.product_nanoseconds(tiles, inputs, outputs) + fetch)


def winograd(step: Step, sink: Sink, x: Array, kernel: Array, slides: Sequence[Slide], choice: Choice) -> None:
    cost, down, across = choice
    batch, height, width, outputs = sink.out.shape
    grid = (batch, -(-height // down.cells), -(-width // across.cells))
    is_depthwise, points = kernel.ndim == 3, down.points * across.points
    threads = len(step.lanes)
    if threads > 1 and (balance(batch * grid[1], threads) < 0.85 if is_depthwise else outputs >= 4 * math.prod(grid)):
        for part, owned in step.by_channels(outputs, cost):
            winograd(
                part, sink.channels(owned), x[..., owned] if is_depthwise else x, kernel[..., owned], slides, choice
            )
        return

    def weigh() -> Array:
        both = np.kron(matrices(down)[1], matrices(across)[1])
        return np.asarray(both @ kernel.reshape(both.shape[1], -1)).reshape(points, *kernel.shape[2:])

    keyed = step.part((down, across))
    size = 2 * TILE_CELLS // (points * (x.shape[-1] + outputs))
    if is_depthwise:
        weights = keyed.packed(None, lambda: aligned_copy(weigh()))
    else:
        weights = products.pack(keyed, (points, *kernel.shape[2:]), 2, weigh)
        size = max(size, 64 if weights.size > 2 * TILE_CELLS else 24)
    for lane, region in step.tiles(grid, size, cost):
        spread = _spread(lane, x, slides, (down, across), region)
        rows = spread.reshape(-1, points, x.shape[-1])
        if is_depthwise:
            mixed = lane.call(np.multiply, rows, weights, out=rows)
        else:
            mixed = lane.scratch((len(rows), points, outputs), x.dtype)
            products.multiply(lane, rows.swapaxes(0, 1), weights, mixed.swapaxes(0, 1))
        axes = zip(region[1:], (down, across), (height, width), strict=True)
        pixels = (region[0], *(slice(part.start * t.cells, min(part.stop * t.cells, n)) for part, t, n in axes))
        tile = sink[pixels]
        result = _finish(lane, mixed.reshape(*spread.shape[:-1], outputs), down, across, tile)
        mending.after_noise(lane, x, kernel, slides, pixels, result)
        tile.finish(lane, result)


def _spread(lane: Lane, x: Array, slides: Sequence[Slide], transforms: Sequence[Transform], tiles: Region) -> Array:
    """A region of tiles at each point: [batch, tile row, tile column, point down, point across, channel]."""
    down, across = transforms
    reads = [
        Slide(slide.first + t.skipped, t.cells, t.span).reach(part)
        for slide, t, part in zip(slides, transforms, tiles[1:], strict=True)
    ]
    source = padded(lane, x, (tiles[0], *reads))
    batch, rows, columns = extent(tiles)
    strips = _windows(source, 1, rows, down)
    if down.points > 1:
        spread = lane.scratch((batch, rows, down.points, *source.shape[2:]), x.dtype)
        strips = _transform_planes(lane, matrices(down)[0], strips, spread)
    result = lane.scratch((batch, rows, columns, down.points, across.points, x.shape[-1]), x.dtype)
    _transform(lane, matrices(across)[0], _windows(strips, 3, columns, across), result.swapaxes(2, 3))
    return result


def _finish(lane: Lane, mixed: Array, down: Transform, across: Transform, sink: Sink) -> Array:
    batch, rows, columns, _, _, channels = mixed.shape
    if down.points > 1:
        partly = lane.scratch((batch, rows, columns, down.cells, across.points, channels), mixed.dtype)
        mixed = _transform_planes(lane, matrices(down)[2], mixed, partly)
    shape = (batch, rows * down.cells, columns * across.cells, channels)
    fits = shape == sink.out.shape
    result = sink.buffer(lane) if fits else lane.scratch(shape, mixed.dtype)
    tiled = result.reshape(batch, rows, down.cells, columns, across.cells, channels)
    _transform(lane, matrices(across)[2], mixed, tiled.swapaxes(2, 3))
    return result if fits else result[:, : sink.out.shape[1], : sink.out.shape[2]]


def _windows(x: Array, axis: int, count: int, transform: Transform) -> Array:
    """A view in which an axis becomes two: the tile, and the cells that it reads."""
    shape = (*x.shape[:axis], count, transform.span, *x.shape[axis + 1 :])
    return as_strided(x, shape, (*x.strides[:axis], x.strides[axis] * transform.cells, *x.strides[axis:]))


def _transform(lane: Lane, matrix: Array, x: Array, out: Array) -> None:
    """Apply a matrix along the last axis but one."""
    if matrix.size == 1:
        lane.copy(x, out)
    else:
        lane.call(np.matmul, matrix, x, out=out)


def _transform_planes(lane: Lane, matrix: Array, x: Array, out: Array) -> Array:
    """Apply a matrix along the last axis but two: to whole planes at once, if that makes small products."""
    planes = reshaped(x, (*x.shape[:-2], -1))
    if planes is not None and matrix.size * planes.shape[-1] <= products.SMALL_PRODUCT:
        _transform(lane, matrix, planes, out.reshape(*out.shape[:-2], -1))
    else:
        _transform(lane, matrix, x.swapaxes(-2, -3), out.swapaxes(-2, -3))
    return out
