"""The gradient ops of pools, and of convs by their filters. That of a conv by its data is a transposed conv."""

import math
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building import conv
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, even_share, int_list, limit_pieces, require_float, require_rank
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.frontend.tf_graph.translators.window_attributes import Format, read_window
from tf2ir.ir import Dim, Node, Window, ops
from tf2ir.ir.dims import product
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.terms import Term
from tf2ir.ir.window import reorder

_TIE_IN_3D = 1e-5
"""MaxPool3DGrad gives the gradient to each element that is this near to its window's maximum."""


@frozen
class _Windows:
    """The windows over data of `shape`, with channels last. Their axes are [N, H, tap, W, tap, C]."""

    b: FoldingBuilder
    shape: Sequence[Dim]
    size: Sequence[int]
    window: Window

    @property
    def counts(self) -> Sequence[Dim]:
        return self.window.result_lengths(self.shape[1:-1], self.size)

    @property
    def tap_axes(self) -> range:
        return range(2, 2 * len(self.size) + 1, 2)

    def held(self, taps: Sequence[int], channels: Dim) -> list[Dim]:
        return [self.shape[0], *(n for pair in zip(self.counts, taps, strict=True) for n in pair), channels]

    def one_for_each(self, dy: Node) -> Node:
        """Shape a tensor that has a value for each window to broadcast over the taps."""
        for size, wanted in zip(dy.shape[:-1], (self.shape[0], *self.counts), strict=True):
            self.b.guards.equal(size, wanted, "a size of the gradient")
        return self.b.reshape(dy, self.held([1] * len(self.size), dy.shape[-1]))

    def _indices(self, axis: int) -> Node:
        b, count, taps = self.b, self.counts[axis], self.size[axis]
        starts = b.mul(b.positions(count, 0, 2), self.window.strides[axis])
        return b.reshape(b.add(starts, b.mul(b.positions(taps, 1, 2), self.window.dilations[axis])), [count * taps])

    def read(self, x: Node, padding: float) -> Node:
        b = self.b
        x = b.pad(x, [(0, 0), *self.window.pads, (0, 0)], value=padding)
        for axis in range(len(self.size)):
            x = b.gather(x, self._indices(axis), axis + 1)
        return b.reshape(x, [x.shape[0], *self.held(self.size, x.shape[-1])[1:]])

    def added_up(self, x: Node) -> Node:
        """Add each tap to the element that it reads. This is the transpose of `read`."""
        b, channels = self.b, self.shape[-1]
        lengths = [count * taps for count, taps in zip(self.counts, self.size, strict=True)]
        x = b.reshape(b.broadcast(x, self.held(self.size, channels)), (self.shape[0], *lengths, channels))
        for axis, (low, high) in enumerate(self.window.pads, 1):
            zeros = b.filled(0, x.dtype, with_item(x.shape, axis, low + self.shape[axis] + high))
            x = b.apply(ops.Scatter(axis, "add"), zeros, self._indices(axis - 1), x)
            x = b.slice_axis(x, axis, low, self.shape[axis])
        return x


def _channels_last(b: FoldingBuilder, format: Format, x: Node) -> Node:
    require_rank(x, format.count + 2, "each operand")
    require_float(x)
    return b.transpose(b.widened(x), reorder(format.layout, Format(format.count).layout))


def _windows(
    b: FoldingBuilder,
    node: TensorFlowNode,
    format: Format,
    shape: Sequence[Dim],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
) -> _Windows:
    require(len(shape) == format.count + 2, f"the data must have rank {format.count + 2}, not the shape {list(shape)}")
    limit_pieces(math.prod(size), "the count of a window's elements")
    lengths = format.spatial(shape)
    conv.require_room(window := read_window(node, format, lengths, size, strides), lengths, size)
    return _Windows(b, (shape[0], *lengths, shape[format.channel_axis]), size, window)


def _spread(windows: _Windows, format: Format, taps: Term, like: Node) -> Node:
    order = reorder(Format(format.count).layout, format.layout)
    return windows.b.cast(windows.b.transpose(windows.added_up(taps.node), order), like.dtype)


@translates("AvgPoolGrad", "AvgPool3DGrad")
def average_pool(b: FoldingBuilder, node: TensorFlowNode, shape: Node, dy: Node) -> Node:
    format = Format.of(node, 3 if "3D" in node.op else 2)
    gradient, size = _channels_last(b, format, dy), format.steps(node.integers("ksize"), "ksize")
    windows = _windows(b, node, format, dim_list(b, shape, "the shape"), size)
    ones = windows.read(b.filled(1, gradient.dtype, (1, *windows.shape[1:-1], 1)), 0)
    shares = Term(b, windows.one_for_each(gradient)) / b.reduce("sum", ones, windows.tap_axes)
    return _spread(windows, format, shares, dy)


@translates("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
def max_pool(b: FoldingBuilder, node: TensorFlowNode, x: Node, pooled: Node, dy: Node, *settings: Node) -> Node:
    """In two dimensions, the first of a window's equal elements takes its gradient."""
    require(len(settings) == (2 if "V2" in node.op else 0), f"it cannot take {3 + len(settings)} inputs")
    format = Format.of(node, 3 if "3D" in node.op else 2)
    ksize, strides = [int_list(b, y, "the window") for y in settings] or map(node.integers, ("ksize", "strides"))
    windows = _windows(b, node, format, x.shape, format.steps(ksize, "ksize"), strides)
    taps = Term(b, windows.read(_channels_last(b, format, x), -math.inf))
    if format.count == 3:
        is_chosen = abs(taps - windows.one_for_each(_channels_last(b, format, pooled))) < _TIE_IN_3D
    else:
        height, width = windows.size
        numbers = b.constant(np.arange(height * width, dtype=np.int32).reshape(1, 1, height, 1, width, 1))
        candidates = (taps == taps.reduce("max", *windows.tap_axes)).choose(numbers, height * width)
        is_chosen = candidates.reduce("min", *windows.tap_axes) == numbers
    return _spread(windows, format, is_chosen.choose(windows.one_for_each(_channels_last(b, format, dy)), 0), dy)


@translates("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def conv_filter(b: FoldingBuilder, node: TensorFlowNode, x: Node, filter_sizes: Node, dy: Node) -> Node:
    """For each group, multiply what the taps read by the gradient, and sum over all windows."""
    format = Format.of(node, 3 if "3D" in node.op else 2)
    *size, per_group, _ = shape = int_list(b, filter_sizes, "filter_sizes", format.count + 2)
    require(min(shape) > 0, f"the filter {shape} must not be empty")
    windows = _windows(b, node, format, x.shape, size)
    is_depthwise = node.op.startswith("Depthwise")
    groups = per_group if is_depthwise else conv.group_count(windows.shape[-1], per_group)
    taps = windows.read(_channels_last(b, format, x), 0)
    gradient = windows.one_for_each(_channels_last(b, format, dy))
    count, area = product([x.shape[0], *windows.counts]), math.prod(size)
    taps = b.transpose(taps, [*windows.tap_axes, taps.rank - 1, 0, *(axis - 1 for axis in windows.tap_axes)])
    taps = b.reshape(taps, (area, groups, 1 if is_depthwise else per_group, count))
    gradient = b.reshape(gradient, (1, count, groups, even_share(b, gradient.shape[-1], groups, "the channels")))
    sums = b.dot(taps, b.transpose(gradient, (0, 2, 1, 3)))
    return b.cast(b.reshape(b.transpose(sums, (0, 2, 1, 3)), shape), x.dtype)
