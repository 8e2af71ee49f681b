"""Depthwise convs as one `einsum` for each tile, whose inner loop runs over a whole row of pixels."""

import math
import string
from collections.abc import Sequence
from functools import partial

import numpy as np

from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.memory import aligned_copy, view_as
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import TILE_ELEMENTS, Step, equal_runs
from tf2ir.runtime.fast.kernels.epilogue import Epilogue
from tf2ir.runtime.fast.kernels.matmul import gather_rows
from tf2ir.runtime.fast.kernels.windows import AxisWindow, padded, patches, reach

TAP_NANOSECONDS = 0.19
RUN_ELEMENTS = 2048
"""The inner loop's length: enough to hide its start, while the repeated weights stay in the nearest cache."""


def cost(epilogue: Epilogue, kernel: Array) -> float:
    return epilogue.out.size * math.prod(kernel.shape[:-1]) * TAP_NANOSECONDS


def _repeated(kernel: Array, pixels: int) -> Array:
    return aligned_copy(np.tile(kernel, pixels))


def depthwise(step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow]) -> None:
    """The kernel is [*taps, channels]."""
    *leading, channels = epilogue.out.shape
    rank, last = len(slides), slides[-1]
    taps = string.ascii_uppercase[:rank]
    size = TILE_ELEMENTS // (channels * math.prod(slide.stride for slide in slides))
    size = max(size, min(leading[-1], 4 * size))
    for lane, region in step.with_calls(1).tiles(leading, size, cost(epilogue, kernel) + epilogue.nanoseconds):
        tile = epilogue[region]
        result = tile.buffer(lane)
        source = padded(lane, x, reach(slides, region), is_dense=last.stride == 1)
        view, width = patches(source, slides), result.shape[-2]
        is_gathered = last.stride > 1 and channels < 128
        if is_gathered:
            # Gather each tap's pixels of a row, so that they are neighbours.
            columns = patches(source, [*(AxisWindow(0, 1, 1) for _ in slides[:-1]), last])
            columns = view_as(columns, *source.shape[:-2], width, last.taps, channels).swapaxes(-2, -3)
            gathered = gather_rows(lane, columns, (*source.shape[:-2], last.taps * width, channels))
            view = patches(gathered, [*slides[:-1], AxisWindow(0, 1, last.taps, width)])
        longest = RUN_ELEMENTS // channels if last.stride == 1 or is_gathered else 1
        _in_runs(step, lane, f"...{taps}wc,{taps}c->...wc", np.moveaxis(view, rank, -2), kernel, longest, result)
        tile.finish(lane, result)


def along_rows(step: Step, lane: Lane, windows: Array, kernels: Array, out: Array) -> None:
    """For [plane, batch, row, pixel, tap, channel], where each plane has a kernel [tap, channel] of its own."""
    _in_runs(step, lane, "pbrtwc,ptc->pbrwc", windows.swapaxes(3, 4), kernels, RUN_ELEMENTS // out.shape[-1], out)


def _in_runs(step: Step, lane: Lane, formula: str, x: Array, kernel: Array, longest: int, out: Array) -> None:
    """The last axes are pixels and channels. A run of up to `longest` pixels counts as the channels of one."""
    for pixels, run in equal_runs(out.shape[-2], longest):
        source, target = (view_as(a[..., pixels, :], *a.shape[:-2], -1, run * a.shape[-1]) for a in (x, out))
        lane.call(np.einsum, formula, source, step.packed(run, partial(_repeated, kernel, run)), out=target)
