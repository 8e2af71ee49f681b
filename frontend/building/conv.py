"""Convs as formats state them, in terms of the IR's one conv."""

from collections.abc import Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.ir import Dim, Node, Symbolic, Window, ops
from tf2ir.ir.dims import at_least, names_in, substitute
from tf2ir.ir.ops.base import permute, require
from tf2ir.ir.tensor_type import DType, static_shape
from tf2ir.ir.window import layout_axes, spatial_letters


def group_count(channels: Dim, per_group: int) -> int:
    """TensorFlow infers the groups from the channels.

    A cut such as `x[..., :6]` has the count that it gives of any long axis. Another unknown count must make one group.
    """
    if isinstance(channels, Symbolic):
        count, other = (substitute(channels, dict.fromkeys(names_in(channels), n)) for n in (2**20, 2**30))
        return count // per_group if isinstance(count, int) and count == other and count > per_group else 1
    fits = channels > 0 and channels % per_group == 0
    require(fits, f"there are {channels} channels, but the filter takes {per_group} or a multiple of that")
    return channels // per_group


def require_room(window: Window, lengths: Sequence[Dim], size: Sequence[int]) -> None:
    """Refuse a window that is larger than the padded data, as TensorFlow does."""
    for length, taps, dilation, (low, high) in zip(lengths, size, window.dilations, window.pads, strict=True):
        reach = (taps - 1) * dilation
        too_short = length != 0 and at_least(reach, length + low + high)
        require(not too_short, f"a window of {reach + 1} elements does not fit an axis of {length + low + high}")


def transposed_conv(
    b: FoldingBuilder,
    x: Node,
    kernel: Node,
    forward: Window,
    lengths: Sequence[Dim],
    layout: str,
    groups: int = 1,
    dtype: DType | None = None,
) -> Node:
    """The transpose of the conv from spatial axes of `lengths` to `x`. The kernel is [taps..., result, data]."""
    size, data_lengths = static_shape(kernel.shape[:-2]), permute(x.shape, layout_axes(layout)[2:])
    pads = []
    for axis, count in enumerate(forward.result_lengths(lengths, size)):
        length, data_length, low = lengths[axis], data_lengths[axis], forward.pads[axis][0]
        require(isinstance(length, Symbolic) or length >= 0, f"input_sizes {list(lengths)} must not be negative")
        b.guards.equal(count, data_length, f"the forward conv's length for input_sizes {length}, and the data's")
        spread = (data_length - 1) * forward.strides[axis] + 1 if data_length != 0 else 0
        pads.append(((size[axis] - 1) * forward.dilations[axis] - low, length + low - spread))
    window = Window.of(len(size), None, pads, forward.dilations, forward.strides)
    flipped = b.reverse(kernel, range(len(size)))
    return b.apply(ops.Conv(window, layout, f"{spatial_letters(len(size))}OI", layout, groups, dtype=dtype), x, flipped)
