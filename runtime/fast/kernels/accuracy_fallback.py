"""Checks, at run time, the tiles of kernels in which elements outside a window touch its result.

Each window that the data puts at risk is computed again directly, before any other op sees it.
"""

import math
from collections.abc import Sequence

import numpy as np

from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import Region, extent
from tf2ir.runtime.fast.kernels.windows import AxisWindow, patches, reach, real_elements

LARGEST_CONTRAST = 32
"""Winograd's noise follows the largest pixel of a tile. It may be this many times the largest one of a window."""


def all_windows_hold_data(x: Array, slides: Sequence[AxisWindow], shape: tuple[int, ...]) -> bool:
    axes = zip(slides, x.shape[1:], shape[1:], strict=False)
    return all(
        slide.reach(slice(0, 1)).stop > 0 and slide.reach(slice(n - 1, n)).start < length for slide, length, n in axes
    )


class _Tile:
    """The windows of a region of a conv's result. The kernel is [*taps, in, out], or [*taps, channels] if depthwise."""

    def __init__(self, x: Array, kernel: Array, slides: Sequence[AxisWindow], pixels: Region) -> None:
        self._kernel, self._slides, self._extent = kernel, slides, extent(reach(slides, pixels))
        self.data, self._place = real_elements(x, reach(slides, pixels))

    def windows(self, elements: Array) -> Array:
        """[batch, *windows, *taps, channel] of something that has a value for each pixel of the data."""
        padded = np.zeros((*self._extent, elements.shape[-1]), elements.dtype)
        padded[self._place] = elements
        return patches(padded, self._slides)

    def any_in_window(self, flags: Array) -> Array:
        windows = self.windows(flags[..., None])
        return np.asarray(windows.any(tuple(range(flags.ndim, windows.ndim))))

    def recompute(self, chosen: Array, out: Array) -> None:
        if chosen.any():
            rows, channels = self.windows(self.data)[chosen], out.shape[-1]
            weights = self._kernel.reshape(-1, channels)
            if self._kernel.ndim < out.ndim:
                out[chosen] = np.einsum("wtc,tc->wc", rows.reshape(len(rows), -1, channels), weights)
            else:
                out[chosen] = rows.reshape(len(rows), -1) @ weights


def after_zero_taps(
    lane: Lane, x: Array, kernel: Array, slides: Sequence[AxisWindow], pixels: Region, out: Array
) -> None:
    """For a kernel that multiplies other elements by zero, which only infinities and NaN can show. `out` is dense."""
    tile = _Tile(x, kernel, slides, pixels)
    elements = out.ravel("K")
    assert not elements.flags.owndata

    def repair(_: Array, out: Array) -> None:
        if not math.isfinite(elements.dot(elements)):
            tile.recompute(np.asarray(~np.isfinite(out).all(-1)), out)

    lane.call(repair, tile.data, out=out)


def after_noise(lane: Lane, x: Array, kernel: Array, slides: Sequence[AxisWindow], pixels: Region, out: Array) -> None:
    """For a kernel that spreads rounding errors over its tile.

    They would show in a window that is far quieter than the tile: one of zeros, or beside an outlier or a NaN.
    """
    tile = _Tile(x, kernel, slides, pixels)

    def repair(data: Array, out: Array) -> None:
        energies = np.matmul(data[..., None, :], data[..., None])
        floor = energies.item(energies.argmax()) / LARGEST_CONTRAST**2  # `max` would hold up other threads for longer
        if not energies.item(energies.argmin()) > floor and data.any():
            tile.recompute(~tile.any_in_window(energies[..., 0, 0] > floor), out)

    lane.call(repair, tile.data, out=out)
