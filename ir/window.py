"""How a conv or a pool slides over its data, and the layout strings that name their axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from tf2ir.ir.dims import Dim, ceil_div, lower_bound, maximum, upper_bound
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.frozen import frozen

_SPATIAL_LETTERS = "VUTDHW"


def spatial_letters(count: int) -> str:
    """The letters of `count` spatial axes: W, HW, DHW, TDHW and so on."""
    if not 0 <= count <= len(_SPATIAL_LETTERS):
        raise InvalidGraphError(f"{count} spatial axes are outside the limit of 0 to {len(_SPATIAL_LETTERS)}")
    return _SPATIAL_LETTERS[len(_SPATIAL_LETTERS) - count :]


@cache
def data_layout(spatial_count: int, channels_first: bool) -> str:
    """NCHW or NHWC, for any number of spatial axes."""
    letters = spatial_letters(spatial_count)
    return f"NC{letters}" if channels_first else f"N{letters}C"


@cache
def kernel_layout(spatial_count: int, channels_first: bool) -> str:
    """OIHW or HWIO, for any number of spatial axes."""
    letters = spatial_letters(spatial_count)
    return f"OI{letters}" if channels_first else f"{letters}IO"


@cache
def layout_axes(layout: str, leading: str = "NC") -> tuple[int, ...]:
    """Where a layout holds its two `leading` axes ("NC", or "OI" for a kernel), then each spatial axis."""
    letters = leading + spatial_letters(len(layout) - 2)
    if sorted(layout) != sorted(letters):
        raise InvalidGraphError(f"the layout {layout!r} must be an order of the letters {letters}")
    return reorder(layout, letters)


@cache
def reorder(source: str, target: str) -> tuple[int, ...]:
    """The transpose that takes one layout to another."""
    return tuple(source.index(letter) for letter in target)


def same_pads(length: Dim, kernel: int, stride: int, dilation: int = 1) -> tuple[Dim, Dim]:
    """TensorFlow's SAME pads, which give `ceil(length / stride)` windows.

    For an unknown length the high pad may exceed TensorFlow's by elements that no window reads. That keeps the
    total constant, and both pads constant wherever the low one is.
    """
    reach = (kernel - 1) * dilation
    total = maximum((ceil_div(length, stride) - 1) * stride + reach + 1 - length, 0)
    low = total // 2
    if isinstance(total, int):
        return low, total - low
    if lower_bound(low) == upper_bound(low):
        low = int(lower_bound(low))
    return low, reach - low


@frozen
class Window:
    """On each spatial axis, tap `t` of result `j` reads index `j*stride + t*dilation - low` of the dilated data.

    The data's elements stand `input_dilation` apart, with zeros between them. A negative pad crops.
    """

    strides: tuple[int, ...]
    pads: tuple[tuple[Dim, Dim], ...]
    dilations: tuple[int, ...]
    input_dilations: tuple[int, ...]

    @staticmethod
    def of(
        spatial_count: int,
        strides: Sequence[int] | None = None,
        pads: Sequence[Sequence[Dim]] | None = None,
        dilations: Sequence[int] | None = None,
        input_dilations: Sequence[int] | None = None,
    ) -> Window:
        """A window whose parts default to no stride, no padding and no dilation."""
        ones = (1,) * spatial_count
        return Window(
            ones if strides is None else tuple(strides),
            ((0, 0),) * spatial_count if pads is None else tuple((low, high) for low, high in pads),
            ones if dilations is None else tuple(dilations),
            ones if input_dilations is None else tuple(input_dilations),
        )

    def result_lengths(self, lengths: Sequence[Dim], kernel: Sequence[Dim]) -> tuple[Dim, ...]:
        """The number of windows on each axis. An unknown length is taken to be long enough for the kernel."""
        for name in ("strides", "pads", "dilations", "input_dilations"):
            values = getattr(self, name)
            if len(values) != len(lengths):
                raise InvalidGraphError(f"{name} {list(values)} must have one entry for each of {len(lengths)} axes")
            if name != "pads" and min(values, default=1) < 1:
                raise InvalidGraphError(f"{name} {list(values)} must be positive")
        counts: list[Dim] = []
        for axis, (low, high) in enumerate(self.pads):
            padded = _dilated(lengths[axis], self.input_dilations[axis]) + low + high
            count = (padded - _dilated(kernel[axis], self.dilations[axis])) // self.strides[axis] + 1
            counts.append(max(count, 0) if isinstance(count, int) else count)
        return tuple(counts)


def _dilated(length: Dim, dilation: int) -> Dim:
    return 0 if length == 0 else (length - 1) * dilation + 1
