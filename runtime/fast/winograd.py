"""Winograd's method for 2-D convs of stride 1: on square tiles, or on strips whose other axis is done directly.

Each transform is a few wide matrix products. BLAS takes a lock for each product, so threads would queue for small ones.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.fast import depthwise, mending, products
from tf2ir.runtime.fast.memory import aligned_copy, view_as
from tf2ir.runtime.fast.schedule import Lane
from tf2ir.runtime.fast.sink import Sink
from tf2ir.runtime.fast.slides import Slide, padded, patches, reach
from tf2ir.runtime.fast.step import CELL_NANOSECONDS, TILE_CELLS, VECTOR_CELLS, Step, balance
from tf2ir.runtime.fast.transforms import MAX_REAL_POINTS, Transform, candidates, matrices

FIXED_NANOSECONDS = 20_000
"""What the extra calls cost, which also keeps small layers on the direct kernels."""

_MOVE_NANOSECONDS = 2 * CELL_NANOSECONDS


class Choice(NamedTuple):
    """Strips have no transform `across`. They may be `upright`: then height and width trade places first."""

    nanoseconds: float
    down: Transform
    across: Transform | None = None
    upright: bool = False


def choose(x: Array, kernel: Array, slides: Sequence[Slide], shape: tuple[int, ...]) -> Choice | None:
    """The cheapest transforms, if any apply. The kernel is [h, w, in, out], or [h, w, channels] if depthwise."""
    if len(slides) != 2 or x.dtype != np.float32 or any((s.stride, s.dilation) != (1, 1) for s in slides):
        return None
    if not np.isfinite(kernel).all() or not mending.all_windows_hold_data(x, slides, shape):
        return None
    return min(_choices(x, kernel, slides, shape), key=lambda choice: choice.nanoseconds, default=None)


def _choices(x: Array, kernel: Array, slides: Sequence[Slide], shape: tuple[int, ...]) -> Iterator[Choice]:
    batch, height, width, outputs = shape
    downs, acrosses = map(candidates, slides, x.shape[1:], (height, width))
    for down in downs:
        yield Choice(_cost(kernel, shape, down, None), down)
    for across in acrosses:
        cost = _cost(kernel.swapaxes(0, 1), (batch, width, height, outputs), across, None)
        yield Choice(cost + x.size * CELL_NANOSECONDS, across, upright=True)
    for down, across in itertools.product(downs, acrosses) if kernel.ndim == 4 else ():
        if max(down.points, across.points) <= MAX_REAL_POINTS:
            yield Choice(_cost(kernel, shape, down, across), down, across)


def _cost(kernel: Array, shape: tuple[int, ...], down: Transform, across: Transform | None) -> float:
    batch, height, width, outputs = shape
    inputs, direct_taps = int(kernel.shape[2]), 1 if across else int(kernel.shape[1])
    other = across or Transform(1, 1, 1, 1)
    points, span, cells = down.points * other.points, down.span * other.span, down.cells * other.cells
    tiles = batch * -(-height // down.cells) * -(-width // other.cells)
    moved = 2 * cells * inputs + (span * inputs + cells * outputs if across else 0)  # to pad, check, gather and scatter
    cost = FIXED_NANOSECONDS + tiles * moved * _MOVE_NANOSECONDS
    cost += products.product_nanoseconds(points, span, tiles * inputs)
    cost += products.product_nanoseconds(cells, points, tiles * outputs)
    depth = direct_taps * inputs
    if kernel.ndim == 3:
        return cost + points * tiles * depth * depthwise.TAP_NANOSECONDS
    gather = tiles * depth * _MOVE_NANOSECONDS if direct_taps > 1 else 0
    fetch = products.fetch_nanoseconds(depth * outputs)
    return cost + points * (products.product_nanoseconds(tiles, depth, outputs) + gather + fetch)


def winograd(step: Step, sink: Sink, x: Array, kernel: Array, slides: Sequence[Slide], choice: Choice) -> None:
    cost, down, across, upright = choice
    if upright:
        turned = sink.viewed(lambda array: array.swapaxes(1, 2)), x.swapaxes(1, 2), kernel.swapaxes(0, 1)
        winograd(step.part("upright"), *turned, slides[::-1], choice._replace(upright=False))
        return
    batch, height, width, outputs = sink.out.shape
    windows = [_windows(slides[0], down), _windows(slides[1], across) if across else slides[1]]
    cells = windows[0].stride, windows[1].stride
    grid = (batch, -(-height // cells[0]), -(-width // cells[1]))
    is_depthwise, threads = kernel.ndim == 3, len(step.lanes)
    if threads > 1 and (balance(batch * grid[1], threads) < 0.85 if is_depthwise else outputs >= 4 * math.prod(grid)):
        for part, owned in step.by_channels(outputs, cost):
            data = x[..., owned] if is_depthwise else x
            winograd(part, sink.channels(owned), data, kernel[..., owned], slides, choice)
        return
    spread, weigh, finish = matrices(down, across)
    points, taps = weigh.shape
    keyed, depth = step.part((down, across)), kernel.size // outputs // taps

    def weighed() -> Array:
        return np.asarray(weigh @ kernel.reshape(taps, -1)).reshape(points, depth, outputs)

    size = 2 * TILE_CELLS // (points * (outputs + (outputs if is_depthwise else depth)))
    if is_depthwise:
        weights = keyed.packed(None, lambda: aligned_copy(weighed()))
    else:
        weights = products.pack(keyed, (points, depth, outputs), 2, weighed)
        size = max(size, 64 if weights.size > 2 * TILE_CELLS else 24)
    for lane, region in step.tiles(grid, size if across else max(size, width), cost):
        source = padded(lane, x, reach(windows, region), is_dense=not across)
        at_points = (_spread_tiles if across else _spread_strips)(lane, spread, source, windows)
        mixed = _planes(lane, (*at_points.shape[:4], outputs), x.dtype)
        if is_depthwise:
            depthwise.along_rows(keyed, lane, at_points, weights, mixed)
        else:
            shape = (points, -1, depth)
            rows = view_as(at_points, *shape) if depth == x.shape[-1] else products.gather_rows(lane, at_points, shape)
            products.multiply(lane, rows, weights, view_as(mixed, points, -1, outputs))
        axes = zip(region[1:], cells, (height, width), strict=True)
        pixels = (region[0], *(slice(part.start * n, min(part.stop * n, length)) for part, n, length in axes))
        tile = sink[pixels]
        result = _finish(lane, finish, mixed, cells, tile)
        mending.after_noise(lane, x, kernel, slides, pixels, result)
        tile.finish(lane, result)


def _windows(slide: Slide, transform: Transform) -> Slide:
    """The cells that each tile reads on one axis."""
    return Slide(slide.first + transform.skipped, transform.cells, transform.span)


def _planes(lane: Lane, shape: Sequence[int], dtype: DType) -> Array:
    """Scratch whose first axis steps by an odd number of cache lines, so that a transform's rows share no cache set."""
    cells = math.prod(shape[1:])
    return view_as(lane.scratch((shape[0], (-(-cells // VECTOR_CELLS) | 1) * VECTOR_CELLS), dtype)[:, :cells], *shape)


def _spread_tiles(lane: Lane, spread: Array, source: Array, windows: Sequence[Slide]) -> Array:
    """[point, batch, tile row, tile column, 1, channel]"""
    tiles = np.moveaxis(patches(source, windows), (3, 4), (0, 1))
    gathered, result = (_planes(lane, (n, *tiles.shape[2:]), source.dtype) for n in spread.shape[::-1])
    products.copy_runs(lane, tiles, view_as(gathered, *tiles.shape))
    lane.call(np.matmul, spread, view_as(gathered, len(gathered), -1), out=view_as(result, len(result), -1))
    return result[..., None, :]


def _spread_strips(lane: Lane, spread: Array, source: Array, windows: Sequence[Slide]) -> Array:
    """[point, batch, strip, column, tap across, channel]"""
    strips = patches(view_as(source, *source.shape[:2], -1), windows[:1])
    result = _planes(lane, (len(spread), *strips.shape[:2], *source.shape[2:]), source.dtype)
    lane.call(np.matmul, spread, strips, out=np.moveaxis(view_as(result, *result.shape[:3], -1), 0, 2))
    return patches(result, [Slide(0, 1, 1)] * 2 + [windows[1]])[:, :, :, :, 0, 0]


def _finish(lane: Lane, finish: Array, mixed: Array, cells: tuple[int, int], sink: Sink) -> Array:
    points, batch, rows, columns, channels = mixed.shape
    shape = (batch, rows * cells[0], columns * cells[1], channels)
    fits = shape == sink.out.shape
    result = sink.buffer(lane) if fits else lane.scratch(shape, mixed.dtype)
    if cells[1] == 1:
        strips = np.moveaxis(view_as(mixed, points, batch, rows, -1), 0, 2)
        lane.call(np.matmul, finish, strips, out=result.reshape(batch, rows, cells[0], -1))
    else:
        tiles = _planes(lane, (len(finish), *mixed.shape[1:]), mixed.dtype)
        lane.call(np.matmul, finish, view_as(mixed, points, -1), out=view_as(tiles, len(tiles), -1))
        in_order = view_as(tiles, *cells, *tiles.shape[1:]).transpose(2, 3, 0, 4, 1, 5)
        products.copy_runs(lane, in_order, result.reshape(in_order.shape))
    return result if fits else result[:, : sink.out.shape[1], : sink.out.shape[2]]
