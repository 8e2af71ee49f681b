"""The elements that the windows of a conv or a pool read, in channels-last data of any number of spatial axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tf2ir.ir.tensor_type import Array
from tf2ir.ir.window import data_layout, reorder
from tf2ir.runtime.fast.execution.memory import aligned_bytes, bytes_for, strided, typed
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import Region, extent
from tf2ir.runtime.fast.kernels import planar

FRAME_ELEMENTS = 1 << 17
"""A padded buffer up to this size is kept with its margins: to fill them would take more calls than the copy."""


class AxisWindow(NamedTuple):
    """Tap `t` of result element `j` reads element `first + j*stride + t*dilation`, which may be padding."""

    first: int
    stride: int
    taps: int
    dilation: int = 1

    def span(self, count: int) -> int:
        """The length of what so many neighbouring result elements read."""
        return (count - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def reach(self, elements: slice) -> slice:
        """What a run of result elements reads."""
        return slice(self.first + elements.start * self.stride, self.first + self.span(elements.stop))


def real_elements(x: Array, region: Region) -> tuple[Array, Region]:
    """The elements of `x` in a region that may pass its bounds, and their position in that region."""
    source, position = [], []
    for part, length in zip(region, x.shape, strict=False):
        low = min(max(-part.start, 0), part.stop - part.start)
        high = max(min(length, part.stop) - part.start, low)
        source.append(slice(max(part.start, 0), max(part.start, 0) + high - low))
        position.append(slice(low, high))
    return x[tuple(source)], tuple(position)


def fill_padded(lane: Lane, x: Array, region: Region, value: float, out: Array) -> Array:
    """Copy a region of `x` that may pass its bounds, where it holds `value`."""
    source, position = real_elements(x, region)
    for axis, part in enumerate(position):
        for margin in (slice(0, part.start), slice(part.stop, None)):
            if (elements := out[*position[:axis], margin]).size:
                lane.copy(value, elements)
    lane.copy(source, out[position])
    return out


def padded(
    lane: Lane, x: Array, region: Region, value: float = 0, is_dense: bool = False, is_planar: bool = False
) -> Array:
    """A region of `x` that may pass its bounds, to be read only. With `is_dense`, pixels have no gaps between."""
    source, position = real_elements(x, region)
    shape = (*extent(region), *x.shape[len(region) :])
    if source.shape == shape and (not is_dense or x.strides[-2:] == (x.shape[-1] * x.itemsize, x.itemsize)):
        return planar.in_order(lane, source, is_planar)
    if math.prod(shape) > FRAME_ELEMENTS or is_planar:
        return fill_padded(lane, x, region, value, planar.scratch(lane, shape, x.dtype, is_planar))
    key = (shape, x.dtype, value, *((part.start, part.stop) for part in position))
    if key not in lane.frames:
        lane.frames[key] = typed(aligned_bytes(bytes_for(shape, x.dtype)), shape, x.dtype)
        lane.frames[key][...] = value
    lane.copy(source, lane.frames[key][position])
    return lane.frames[key]


def reach(slides: Sequence[AxisWindow], region: Region) -> Region:
    """What a region of the result's batch and spatial axes reads."""
    return (region[0], *(slide.reach(elements) for slide, elements in zip(slides, region[1:], strict=True)))


def patches(source: Array, slides: Sequence[AxisWindow]) -> Array:
    """The view [batch, *windows, *taps, channels] of the elements that `reach` names."""
    axes = list(zip(slides, source.shape[1:-1], source.strides[1:-1], strict=True))
    counts = [(length - (slide.taps - 1) * slide.dilation - 1) // slide.stride + 1 for slide, length, _ in axes]
    shape = (len(source), *counts, *(slide.taps for slide in slides), source.shape[-1])
    strides = [step * slide.stride for slide, _, step in axes] + [step * slide.dilation for slide, _, step in axes]
    return strided(source, shape, (source.strides[0], *strides, source.strides[-1]))


def channels_last(x: Array, layout: str) -> Array:
    return x.transpose(reorder(layout, data_layout(x.ndim - 2, channels_first=False)))
