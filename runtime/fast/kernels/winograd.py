"""Winograd's method for 2-D convs of stride 1: on tiles, or on strips whose other axis is done directly.

Every transform is a matrix product.
"""

import math
from collections.abc import Sequence

import numpy as np

from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.blas import blas_has_small_kernels
from tf2ir.runtime.fast.execution.memory import aligned_bytes, bytes_for, typed, view_as
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import TILE_ELEMENTS, Step, balance, largest_divisor
from tf2ir.runtime.fast.kernels import accuracy_fallback, depthwise, matmul
from tf2ir.runtime.fast.kernels.epilogue import Epilogue
from tf2ir.runtime.fast.kernels.windows import AxisWindow, padded, patches, reach
from tf2ir.runtime.fast.kernels.winograd_choice import Choice
from tf2ir.runtime.fast.kernels.winograd_matrices import Transform, matrices


def winograd(
    step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow], choice: Choice
) -> None:
    cost, down, across, upright = choice
    if upright:
        turned = epilogue.viewed(lambda array: array.swapaxes(1, 2)), x.swapaxes(1, 2), kernel.swapaxes(0, 1)
        winograd(step.part("upright"), *turned, slides[::-1], choice._replace(upright=False))
        return
    step, (batch, height, width, outputs) = step.with_calls(7), epilogue.out.shape
    windows = [_windows(slides[0], down), _windows(slides[1], across) if across else slides[1]]
    elements = windows[0].stride, windows[1].stride
    grid = (batch, -(-height // elements[0]), -(-width // elements[1]))
    is_depthwise, threads = kernel.ndim == 3, len(step.lanes)
    if threads > 1 and (balance(batch * grid[1], threads) < 0.85 if is_depthwise else outputs >= 4 * math.prod(grid)):
        for part, owned in step.by_channels(outputs, cost):
            data = x[..., owned] if is_depthwise else x
            winograd(part, epilogue.channels(owned), data, kernel[..., owned], slides, choice)
        return
    weigh = np.kron(matrices(down)[1], matrices(across)[1]) if across else matrices(down)[1]
    points, taps = weigh.shape
    keyed, depth = step.part((down, across)), kernel.size // outputs // taps
    panel = outputs if is_depthwise else matmul.panel_width(depth, outputs, 2)

    def weighed() -> Array:
        """[point, panel, depth, width]. The taps are packed, since the points take several times their memory."""
        panels = kernel.reshape(taps, depth, -1, panel).swapaxes(1, 2)
        shape = (points, *panels.shape[1:])
        result = typed(aligned_bytes(bytes_for(shape, kernel.dtype)), shape, kernel.dtype)
        np.matmul(weigh, panels.reshape(taps, -1), out=result.reshape(points, -1))
        result.setflags(write=False)
        return result[:, 0] if is_depthwise else result

    weights = keyed.packed(("points", panel), weighed)
    size = 2 * TILE_ELEMENTS // (points * (outputs + (outputs if is_depthwise else depth)))
    if not is_depthwise:
        size = max(size, 64 if weights.size > 2 * TILE_ELEMENTS else 24)
    for lane, region in step.tiles(grid, size if across else max(size, width), cost):
        source = padded(lane, x, reach(windows, region), is_dense=True)
        strips = _spread_down(lane, source, windows[0], down)
        if across:
            mixed = _mix_tiles(lane, _spread_across(lane, strips, windows[1], across), weights, is_depthwise)
        else:
            mixed = _mix_strips(keyed, lane, strips, windows[1], weights, is_depthwise)
        axes = zip(region[1:], elements, (height, width), strict=True)
        pixels = (region[0], *(slice(part.start * n, min(part.stop * n, length)) for part, n, length in axes))
        tile = epilogue[pixels]
        result = _finish(lane, mixed, down, across, tile)
        accuracy_fallback.after_noise(lane, x, kernel, slides, pixels, result)
        tile.finish(lane, result)


def _windows(slide: AxisWindow, transform: Transform) -> AxisWindow:
    """The elements that each tile reads on one axis."""
    return AxisWindow(slide.first + transform.skipped, transform.elements, transform.span)


def _spread_down(lane: Lane, source: Array, window: AxisWindow, down: Transform) -> Array:
    """[point, batch, strip, column, channel]"""
    strips = patches(view_as(source, *source.shape[:2], -1), [window])
    result = lane.scratch((down.points, *strips.shape[:2], *source.shape[2:]), source.dtype)
    _transform(lane, matrices(down)[0], strips, np.moveaxis(result.reshape(*result.shape[:3], -1), 0, 2))
    return result


def _along_strips(strips: Array, window: AxisWindow) -> Array:
    """The view [point, batch, strip, window, element of the window, channel]."""
    return patches(strips, [AxisWindow(0, 1, 1), AxisWindow(0, 1, 1), window])[:, :, :, :, 0, 0]


def _spread_across(lane: Lane, strips: Array, window: AxisWindow, across: Transform) -> Array:
    """[batch, tile row, tile column, point down, point across, channel]"""
    tiles = np.moveaxis(_along_strips(strips, window), 0, 2)
    batch, rows, points, columns, _, channels = tiles.shape
    result = lane.scratch((batch, rows, columns, points, across.points, channels), strips.dtype)
    _transform(lane, matrices(across)[0], tiles, result.swapaxes(2, 3))
    return result


def _mix_tiles(lane: Lane, tiles: Array, weights: Array, is_depthwise: bool) -> Array:
    rows = tiles.reshape(-1, len(weights), tiles.shape[-1])
    if is_depthwise:
        return lane.call(np.multiply, rows, weights[:, 0], out=rows).reshape(tiles.shape)
    mixed = lane.scratch((*rows.shape[:2], weights.shape[-3] * weights.shape[-1]), tiles.dtype)
    matmul.multiply(lane, rows.swapaxes(0, 1), weights, mixed.swapaxes(0, 1))
    return mixed.reshape(*tiles.shape[:-1], -1)


def _mix_strips(step: Step, lane: Lane, strips: Array, slide: AxisWindow, weights: Array, is_depthwise: bool) -> Array:
    """A conv along the strips at each point: [batch, strip, point, column, channel]."""
    windows = _along_strips(strips, slide)
    outputs = strips.shape[-1] if is_depthwise else weights.shape[-3] * weights.shape[-1]
    mixed = lane.scratch((*windows.shape[:4], outputs), strips.dtype)
    if is_depthwise:
        depthwise.along_rows(step, lane, windows, weights, mixed)
    else:
        shape = (len(strips), -1, weights.shape[-2])
        rows = strips.reshape(shape) if slide.taps == 1 else matmul.gather_rows(lane, windows, shape)
        matmul.multiply(lane, rows, weights, mixed.reshape(len(strips), -1, outputs))
    return np.moveaxis(mixed, 0, 2)


def _finish(lane: Lane, mixed: Array, down: Transform, across: Transform | None, epilogue: Epilogue) -> Array:
    batch, rows, *_, channels = mixed.shape
    shape = (batch, rows * down.elements, mixed.shape[2] * across.elements if across else mixed.shape[3], channels)
    fits = shape == epilogue.out.shape
    result = epilogue.buffer(lane) if fits else lane.scratch(shape, mixed.dtype)
    partly = (*mixed.shape[:-3], down.elements, *mixed.shape[-2:])
    out = lane.scratch(partly, mixed.dtype) if across else result.reshape(partly)
    _transform(lane, matrices(down)[2], view_as(mixed, *mixed.shape[:-2], -1), out.reshape(*partly[:-2], -1))
    if across:
        tiled = result.reshape(batch, rows, down.elements, -1, across.elements, channels)
        _transform(lane, matrices(across)[2], out, tiled.swapaxes(2, 3))
    return result if fits else result[:, : epilogue.out.shape[1], : epilogue.out.shape[2]]


def _transform(lane: Lane, matrix: Array, x: Array, out: Array) -> None:
    """Apply a matrix along the last axis but one, in products that BLAS's small kernels take, if it has them."""
    width = x.shape[-1]
    if blas_has_small_kernels() and matrix.size * width > matmul.SMALL_PRODUCT:
        run = largest_divisor(width, matmul.SMALL_PRODUCT // matrix.size)
        x, out = (view_as(array, *array.shape[:-1], -1, run).swapaxes(-2, -3) for array in (x, out))
    lane.call(np.matmul, matrix, x, out=out)
