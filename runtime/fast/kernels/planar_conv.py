"""2-D convs on planar rows, in which BLAS's vectors run along the pixels, however few the channels are.

Each row of the data is copied once for each tap across. The taps down then lie one after another, so a row of the
result is one product. Where a group has few outputs, a banded matrix gives several rows at a time. With far fewer
outputs than inputs, the product comes first and gives a term for each tap across, and those are shifted and added.
"""

import math
import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.memory import aligned_copy, reshaped, view_as
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import (
    ELEMENT_NANOSECONDS,
    TILE_ELEMENTS,
    VECTOR_ELEMENTS,
    Step,
    even_parts,
    extent,
)
from tf2ir.runtime.fast.kernels import accuracy_fallback, matmul, planar
from tf2ir.runtime.fast.kernels.epilogue import Epilogue
from tf2ir.runtime.fast.kernels.windows import AxisWindow, fill_padded, patches, reach

CACHES_PER_TILE = 4
"""The copies are read once and in order, so fewer calls gain more than a tile within the core's own cache would."""

MIN_TILE_ROWS = 16
"""Neighbouring tiles both copy the rows between them, so a depthwise conv takes fewer channels before fewer rows."""


def best_band(
    kernel: Sequence[int], slides: Sequence[AxisWindow], width: int, groups: int, may_approximate: bool
) -> tuple[float, int]:
    """The cost of a row of the result, and the rows that each product should give: none if it should give terms."""
    (*_, inputs, outputs), (down, across) = kernel, slides
    copies = 0 if down.taps == across.taps == across.stride == 1 else down.stride * across.taps
    gather = copies * groups * inputs * width * ELEMENT_NANOSECONDS * (1 if across.stride <= 2 else 3)

    def cost(rows: int) -> tuple[float, int]:
        depth = down.span(rows) * across.taps * inputs
        product = matmul.product_nanoseconds(max(rows * outputs // groups, 3), depth, width)
        fetch = depth * width * ELEMENT_NANOSECONDS if depth * width > TILE_ELEMENTS // 2 else 0
        return gather + groups * (matmul.call_nanoseconds() + product + fetch) / rows, rows

    may_band = may_approximate and down.taps > 1 and outputs // groups < matmul.KERNEL_ROWS
    best = min(map(cost, (1, 2, 4, 6) if may_band else (1,)))
    if groups > 1 or outputs >= inputs or across.taps == 1 or (across.stride, down.dilation) != (1, 1):
        return best
    terms, length = across.taps * outputs, across.span(width)
    moves = (down.stride * inputs + 2 * terms) * length * ELEMENT_NANOSECONDS
    product = matmul.call_nanoseconds() + matmul.product_nanoseconds(terms, down.taps * inputs, length)
    return min(best, (moves + product, 0))


def planar_conv(
    step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow], groups: int
) -> None:
    """For one group, or one for each channel of the data and the result. Only a band has taps that are zero."""
    _, height, width, _ = epilogue.out.shape
    row_cost, band = best_band(kernel.shape, slides, width, groups, step.may_approximate)
    cost = len(x) * height * row_cost + epilogue.nanoseconds
    if not band:
        _by_terms(step.with_calls(4), epilogue, x, kernel, slides, cost)
        return
    step = step.with_calls(2 * (slides[1].taps - 1) + 2 * (slides[0].taps > 1))
    if groups == 1:
        _in_bands(step, epilogue, x, kernel, slides, band, cost)
        return
    parts = math.ceil(min(MIN_TILE_ROWS, height) / _tile_rows(epilogue, x, slides))
    for owned in even_parts(groups, min(parts, groups)):
        part = step.part((owned.start, owned.stop))
        _in_bands(part, epilogue.channels(owned), x[..., owned], kernel[..., 0, owned], slides, band, cost)


def _by_terms(
    step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow], cost: float
) -> None:
    (batch, height, width, outputs), (down, across) = epilogue.out.shape, slides
    count, length, inputs = across.taps * outputs, across.span(width), x.shape[-1]
    weights = step.packed("terms", lambda: aligned_copy(kernel.transpose(1, 3, 0, 2)).reshape(count, -1))
    size = CACHES_PER_TILE * TILE_ELEMENTS // (length * (count + inputs * down.stride))
    for lane, region in step.tiles((batch, height), size, cost):
        tile, bounds = epilogue[region], reach(slides, (*region, slice(0, width)))
        source = fill_padded(lane, x, bounds, 0, planar.scratch(lane, (*extent(bounds), inputs), x.dtype, True))
        windows = patches(view_as(source.swapaxes(2, 3), *source.shape[:2], -1), [down])
        terms = lane.scratch((*extent(region), count, length), x.dtype)
        matmul.multiply(lane, weights, view_as(windows, *extent(region), 1, -1, length), terms)
        by_tap = terms.reshape(*extent(region), across.taps, outputs, length)
        strides = with_item(by_tap.strides, 2, by_tap.strides[2] + across.dilation * x.itemsize)
        shifted, result = as_strided(by_tap, (*by_tap.shape[:-1], width), strides), tile.buffer(lane)
        lane.call(np.add.reduce, shifted, 2, out=result.swapaxes(2, 3))
        tile.finish(lane, result)


def _tile_rows(epilogue: Epilogue, x: Array, slides: Sequence[AxisWindow]) -> float:
    *_, width, outputs = epilogue.out.shape
    elements = int(width * (outputs + x.shape[-1] * slides[0].stride * slides[1].taps))
    return CACHES_PER_TILE * TILE_ELEMENTS / elements


def _in_bands(
    step: Step, epilogue: Epilogue, x: Array, kernel: Array, slides: Sequence[AxisWindow], band: int, cost: float
) -> None:
    """The kernel is [h, w, in, out], or [h, w, channels] if depthwise."""
    (batch, height, width, outputs), (down, across) = epilogue.out.shape, slides
    groups = outputs if kernel.ndim == 3 else 1
    weights = step.packed(("bands", band), partial(_banded, kernel, down, band))
    size = int(_tile_rows(epilogue, x, slides)) // band
    for lane, (images, bands) in step.tiles((batch, -(-height // band)), size, cost):
        rows = slice(bands.start * band, min(bands.stop * band, height))
        tile = epilogue[images, rows]
        result = tile.buffer(lane)
        taps = _taps_across(lane, x[images], down.reach(rows), across, width, groups)
        whole, rest = divmod(rows.stop - rows.start, band)
        for first, count, each in ((0, whole * band, band), (whole * band, rest, rest)):
            if count:
                source = taps[:, first * down.stride : first * down.stride + down.span(count)]
                _multiply(lane, weights, source, down, each, result[:, first : first + count])
        if band > 1 or (down.dilation > 1 and down.taps > 1):
            accuracy_fallback.after_zero_taps(lane, x, kernel, slides, (images, rows, slice(0, width)), result)
        tile.finish(lane, result)


def _banded(kernel: Array, down: AxisWindow, band: int) -> Array:
    """[group, (row of the result, output), (row of the data, tap across, input)]"""
    by_group = kernel.transpose(2, 0, 1)[:, None, ..., None] if kernel.ndim == 3 else kernel.transpose(3, 0, 1, 2)[None]
    groups, outputs, _, *rest = by_group.shape
    weights = np.zeros((groups, band, outputs, down.span(band), *rest), kernel.dtype)
    for row in range(band):
        weights[:, row, :, row * down.stride : down.span(row + 1) : down.dilation] = by_group
    return aligned_copy(weights.reshape(groups, band * outputs, -1))


def _multiply(lane: Lane, weights: Array, taps: Array, down: AxisWindow, band: int, out: Array) -> None:
    """A shorter band than that of the weights takes their top left corner."""
    (batch, height, width, outputs), groups = out.shape, len(weights)
    windows = patches(taps.reshape(*taps.shape[:2], -1), [AxisWindow(0, band * down.stride, down.span(band))])
    right = view_as(windows, batch, height // band, -1, taps.shape[-1] if groups > 1 else width)
    right = view_as(right[..., : groups * width], *right.shape[:-1], groups, width).swapaxes(2, 3)
    target = view_as(out.swapaxes(2, 3), batch, height // band, -1, groups, width).swapaxes(2, 3)
    matmul.multiply(lane, weights[:, : band * outputs // groups, : right.shape[-2]], right[..., None, :, :], target)


def _taps_across(lane: Lane, x: Array, rows: slice, across: AxisWindow, width: int, groups: int) -> Array:
    """[batch, row, tap, (channel, pixel)] of some rows, which may be padding."""
    batch, _, length, channels = x.shape
    count, top = rows.stop - rows.start, min(max(-rows.start, 0), rows.stop - rows.start)
    source = x[:, max(rows.start, 0) : max(rows.stop, 0)]
    if across.stride == 1 or groups > 1:
        source = planar.in_order(lane, source, is_planar=True)
    source, bottom = source.swapaxes(2, 3), top + source.shape[1]
    is_whole = (across.first, across.stride, across.taps, length, bottom - top) == (0, 1, 1, width, count)
    if is_whole and groups == 1 and source[:1].flags.c_contiguous:
        return source.reshape(batch, count, 1, -1)
    # The rows of a depthwise product are far apart, and must not all fall into one set of the cache.
    spare = VECTOR_ELEMENTS if groups > 1 else 0
    taps = lane.scratch((batch, count, across.taps, channels * width + spare), x.dtype)
    for margin in (taps[:, :top], taps[:, bottom:]):
        if margin.size:
            lane.copy(0, margin)
    if bottom > top:
        _shifts(lane, source, across, width, taps[:, top:bottom])
    return taps


def _shifts(lane: Lane, x: Array, across: AxisWindow, width: int, out: Array) -> None:
    """Fill each tap's run. Where the room behind the runs can take what spills, one copy reads the data only once."""
    size = x.shape[2] * width
    firsts = range(across.first, across.first + across.taps * across.dilation, across.dilation)
    has_room = firsts[0] <= 0 <= firsts[-1] and across.taps * across.dilation <= out.shape[-1] - size
    rows = reshaped(x, (*x.shape[:2], 1, -1)) if has_room and (across.stride, x.shape[3]) == (1, width) else None
    if rows is not None:
        start = out[..., -across.first : size - across.first]
        strides = with_item(start.strides, 2, start.strides[2] - across.dilation * x.itemsize)
        lane.copy(rows, as_strided(start, strides=strides))
    for tap, first in enumerate(firsts):
        target = view_as(out[:, :, tap, :size], *x.shape[:3], width)
        if rows is None:
            _shift(lane, x, first, across.stride, target)
        elif first:
            lane.copy(0, target[..., :-first] if first < 0 else target[..., -first:])


def _shift(lane: Lane, x: Array, first: int, stride: int, out: Array) -> None:
    """`out[..., j] = x[..., first + j * stride]`, or zero where that is out of bounds."""
    width, length = out.shape[-1], x.shape[-1]
    low = min(max(-(first // stride), 0), width)
    high = max(min(-((first - length) // stride), width), low)
    if low < high:
        source, target = reshaped(x, (*x.shape[:2], -1)), view_as(out, *out.shape[:2], -1)
        if source is None or length != width * stride:
            source, target = x, out
        # In one long run, what spills from a channel into the next is overwritten below.
        _every(lane, source[..., first + low * stride :], stride, target[..., low : target.shape[-1] - width + high])
    for margin in (out[..., :low], out[..., high:]):
        if margin.size:
            lane.copy(0, margin)


def _every(lane: Lane, x: Array, stride: int, out: Array) -> None:
    """Copy elements at a stride, until `out` is full."""
    count = out.shape[-1]
    if stride == 2 and count > 1 and x.strides[-1] == x.itemsize == 4 and sys.byteorder == "little":
        # A cast that drops the high half of each pair has a vector loop, which a strided copy has not.
        pairs = min(count, x.shape[-1] // 2)
        lane.copy(x[..., : 2 * pairs].view(np.uint64), out[..., :pairs].view(np.uint32))
        if pairs < count:
            lane.copy(x[..., -1], out[..., -1])
    else:
        lane.copy(x[..., : count * stride : stride], out)
