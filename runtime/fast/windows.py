"""The cells that the windows of a conv or a pool read, in channels-last data of any number of spatial axes."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from tf2ir.ir.tensor_type import Array
from tf2ir.ir.window import data_layout, reorder
from tf2ir.runtime.fast.schedule import Lane
from tf2ir.runtime.fast.step import Region


class Slide(NamedTuple):
    """On one axis, tap `t` of result cell `j` reads cell `first + j*stride + t*dilation`, which may be padding."""

    first: int
    stride: int
    taps: int
    dilation: int = 1

    def reach(self, cells: slice) -> slice:
        """What a run of result cells reads."""
        last = self.first + (cells.stop - 1) * self.stride + (self.taps - 1) * self.dilation
        return slice(self.first + cells.start * self.stride, last + 1)


def fill_padded(lane: Lane, x: Array, region: Region, value: float, out: Array) -> Array:
    """Copy a region of `x` that may pass its ends, where it holds `value`."""
    inner = out
    for axis, part in enumerate(region):
        length, before = part.stop - part.start, (slice(None),) * axis
        low = min(max(-part.start, 0), length)
        high = max(min(x.shape[axis] - part.start, length), low)
        for margin in (slice(0, low), slice(high, length)):
            if margin.start < margin.stop:
                lane.copy(value, inner[*before, margin])
        if low == high:
            return out
        inner, x = inner[*before, low:high], x[*before, part.start + low : part.start + high]
    lane.copy(x, inner)
    return out


def padded(lane: Lane, x: Array, region: Region, value: float = 0, is_dense: bool = False) -> Array:
    """A region of `x` that may pass its ends: a view if it can be. With `is_dense`, pixels have no gaps between."""
    is_inside = all(part.start >= 0 and part.stop <= length for part, length in zip(region, x.shape, strict=False))
    if is_inside and (not is_dense or x.strides[-2:] == (x.shape[-1] * x.itemsize, x.itemsize)):
        return x[region]
    shape = (*(part.stop - part.start for part in region), *x.shape[len(region) :])
    return fill_padded(lane, x, region, value, lane.scratch(shape, x.dtype))


def reach(slides: Sequence[Slide], region: Region) -> Region:
    """What a region of the result's batch and spatial axes reads."""
    return (region[0], *(slide.reach(cells) for slide, cells in zip(slides, region[1:], strict=True)))


def patches(source: Array, slides: Sequence[Slide]) -> Array:
    """The view [batch, *windows, *taps, channels] of the cells that `reach` names."""
    axes = list(zip(slides, source.shape[1:-1], source.strides[1:-1], strict=True))
    counts = [(length - (slide.taps - 1) * slide.dilation - 1) // slide.stride + 1 for slide, length, _ in axes]
    shape = (len(source), *counts, *(slide.taps for slide in slides), source.shape[-1])
    strides = [step * slide.stride for slide, _, step in axes] + [step * slide.dilation for slide, _, step in axes]
    return as_strided(source, shape, (source.strides[0], *strides, source.strides[-1]))


def channels_last(x: Array, layout: str) -> Array:
    return x.transpose(reorder(layout, data_layout(x.ndim - 2, channels_first=False)))
