"""Pools, resizes and pads, one axis at a time."""

import math
from functools import reduce

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.fast.execution.memory import aligned_copy, view_as
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, TILE_ELEMENTS, Step
from tf2ir.runtime.fast.kernels import elementwise, planar
from tf2ir.runtime.fast.kernels.epilogue import Epilogue
from tf2ir.runtime.fast.kernels.epilogue import elementwise as pass_through
from tf2ir.runtime.fast.kernels.windows import AxisWindow, channels_last, fill_padded, padded, patches, reach
from tf2ir.runtime.reference.arithmetic import extreme
from tf2ir.runtime.reference.resize import is_copy, resize_taps


def pool(step: Step, epilogue: Epilogue, op: ops.Pool, x: Array) -> str:
    x, epilogue = channels_last(x, op.layout), epilogue.viewed(lambda array: channels_last(array, op.layout))
    slides = [
        AxisWindow(-static(low), *rest)
        for (low, _), *rest in zip(op.window.pads, op.window.strides, op.size, strict=True)
    ]
    combine, padding = (np.maximum, extreme(x.dtype, lowest=True)) if op.kind == "max" else (np.add, 0)
    size = TILE_ELEMENTS // (x.shape[-1] * math.prod(op.window.strides))
    cost = x.size * sum(op.size) / op.window.strides[0] * ELEMENT_NANOSECONDS
    for lane, region in step.with_calls(2).tiles(epilogue.out.shape[:-1], max(size, epilogue.out.shape[-2]), cost):
        tile, value = epilogue[region], padded(lane, x, reach(slides, region), padding, is_planar=epilogue.is_planar)
        for axis, slide in enumerate(slides):
            view = patches(value, with_item([AxisWindow(0, 1, 1)] * len(slides), axis, slide))
            taps = np.moveaxis(view_as(view, *view.shape[: x.ndim - 1], slide.taps, -1), -2, 0)
            is_last = axis == len(slides) - 1
            value = tile.buffer(lane) if is_last else planar.scratch(lane, taps.shape[1:], x.dtype, tile.is_planar)
            if 2 <= slide.taps <= 4:
                for index in range(1, slide.taps):
                    lane.call(combine, value if index > 1 else taps[0], taps[index], out=value)
            else:
                lane.call(combine.reduce, taps, out=value)
        if op.kind == "mean":
            counts = reduce(np.multiply.outer, map(_real_elements, slides, region[1:], x.shape[1:]))
            uniform = counts.min() == counts.max()
            elementwise.divide(lane, value, value, int(counts.max()) if uniform else counts[..., None].astype(x.dtype))
        tile.finish(lane, value)
    return f"{op.kind} pool"


def _real_elements(slide: AxisWindow, windows: slice, length: int) -> Array:
    starts = slide.first + np.arange(windows.start, windows.stop) * slide.stride
    return np.asarray(np.minimum(starts + slide.taps, length) - np.maximum(starts, 0))


def resize(step: Step, epilogue: Epilogue, op: ops.Resize, x: Array) -> str:
    if is_copy(op, x.shape):
        pass_through(step, Epilogue(epilogue.out, epilogue.links), x)
        return "copy"
    x, epilogue = channels_last(x, op.layout), epilogue.viewed(lambda array: channels_last(array, op.layout))
    batch, height, width, channels = epilogue.out.shape
    (rows, row_weights), (columns, column_weights) = map(resize_taps, (op, op), x.shape[1:3], (height, width))
    is_planar, weights = epilogue.is_planar, column_weights.T[..., None].repeat(channels, 2).astype(x.dtype)
    across = (3 if is_planar else 2, columns.T, aligned_copy(planar.memory_order(weights, is_planar)))
    cost = epilogue.nanoseconds * 2 * rows.shape[1]
    for lane, (images, part) in step.with_calls(9).tiles((batch, height), TILE_ELEMENTS // (width * channels), cost):
        tile, first = epilogue[images, part], rows[part].min()
        source = planar.in_order(lane, x[images, first : rows[part].max() + 1], is_planar)
        source = planar.memory_order(source, is_planar)
        down = (1, rows[part].T - first, row_weights[part].T[..., None, None].astype(x.dtype))
        sooner, later = (down, across) if op.method == "cubic" else (across, down)  # as the reference kernel
        halfway = lane.scratch(with_item(source.shape, sooner[0], sooner[1].shape[1]), x.dtype)
        result = tile.buffer(lane)
        _interpolate(lane, _interpolate(lane, source, sooner, halfway), later, planar.memory_order(result, is_planar))
        tile.finish(lane, result)
    return f"{op.method} resize"


def _interpolate(lane: Lane, x: Array, table: tuple[int, Array, Array], out: Array) -> Array:
    axis, taps, weights = table
    spare = lane.scratch(out.shape, out.dtype)
    for index, (tap, weight) in enumerate(zip(taps, weights, strict=True)):
        # In its default mode, `take` goes through a buffer of its own.
        term = lane.call(np.ndarray.take, x, aligned_copy(tap), axis, out=spare if index else out, mode="clip")
        if len(taps) == 2 and index:
            lane.call(np.subtract, term, out, out=term)
        if len(taps) > 2 or index:
            lane.call(np.multiply, term, weight, out=term)
        if index:
            lane.call(np.add, out, term, out=out)
    return out


def pad(step: Step, epilogue: Epilogue, op: ops.Pad, x: Array) -> str:
    lows = [static(low) for low, _ in op.pads]
    if op.mode == "constant":
        for lane, region in step.tiles(epilogue.out.shape, TILE_ELEMENTS, epilogue.nanoseconds):
            tile = epilogue[region]
            source = tuple(slice(part.start - low, part.stop - low) for part, low in zip(region, lows, strict=True))
            tile.finish(lane, fill_padded(lane, x, source, op.value, tile.buffer(lane)))
        return "pad"
    lane, edge = step.lanes[0], int(op.mode == "reflect")
    result = epilogue.buffer(lane)
    inner = [slice(low, low + length) for low, length in zip(lows, x.shape, strict=True)]
    lane.copy(x, result[tuple(inner)])
    for axis, part in enumerate(inner):
        filled = np.moveaxis(result[*(slice(None),) * (axis + 1), *inner[axis + 1 :]], axis, 0)
        for view, count in ((filled, part.start), (filled[::-1], len(filled) - part.stop)):
            if count:
                lane.copy(view[count + edge : 2 * count + edge][::-1], view[:count])
    epilogue.finish(lane, result)
    return "mirror pad"
