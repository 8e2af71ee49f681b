"""Pools, and the other ops that slide a window without being convs."""

import functools
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.conv import require_room
from tf2ir.frontend.building.operands import even_share, int_list, limit_pieces, require_float, require_rank
from tf2ir.frontend.building.selecting import max_pool_with_argmax
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.frontend.tf_graph.translators.window_attributes import Format, read_window
from tf2ir.ir import Node, Window, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static_shape


@translates("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")
def pool(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return _pool(b, node, x, node.integers("ksize"), node.integers("strides"))


@translates("MaxPoolV2")
def pool_by_operands(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node, strides: Node) -> Node:
    return _pool(b, node, x, int_list(b, size, "ksize"), int_list(b, strides, "strides"))


def _pool(b: FoldingBuilder, node: TensorFlowNode, x: Node, ksize: list[int], strides: list[int]) -> Node:
    format = Format.of(node, 3 if node.op.endswith("3D") else 2)
    require_rank(x, format.count + 2, "the input")
    kind = "max" if node.op.startswith("Max") else "mean"
    if kind == "max" and format.layout == "NHWC" and ksize[:3] == [1, 1, 1] and ksize[3:] > [1]:
        return _pool_channels(b, node, x, ksize, strides)
    size, lengths = format.steps(ksize, "ksize"), format.spatial(x.shape)
    window = read_window(node, format, lengths, size, strides)
    require_room(window, lengths, size)
    return b.apply(ops.Pool(kind, tuple(size), window, format.layout), x)


def _pool_channels(b: FoldingBuilder, node: TensorFlowNode, x: Node, ksize: list[int], strides: list[int]) -> Node:
    require(len(ksize) == 4 and strides == ksize, f"a pool across channels needs strides {ksize}, not {strides}")
    node.choice("padding", ("SAME", "VALID"))
    node.ignore("explicit_paddings")
    runs = b.reshape(x, (*x.shape[:3], even_share(b, x.shape[3], ksize[3], "the channel count"), ksize[3]))
    return b.reduce("max", runs, [4], keep_dims=False)


@translates("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    format = Format(2 if node.op == "ExtractImagePatches" else 3)
    size = format.steps(node.integers("ksizes"), "ksizes")
    x, window = _padded(b, node, format, x, size, 0)
    for axis in reversed(range(format.count)):
        x = b.concat(_taps(b, x, window, axis, size[axis]), -1)
    return x


@translates("Dilation2D")
def grey_dilation(b: FoldingBuilder, node: TensorFlowNode, x: Node, kernel: Node) -> Node:
    require_float(x)
    require_rank(kernel, 3, "the filter")
    height, width, channels = static_shape(kernel.shape, "each size of the filter")
    require(limit_pieces(height * width, "the filter's area") > 0, "the filter must not be empty")
    x, window = _padded(b, node, Format(2), x, [height, width], -np.inf)
    b.guards.equal(x.shape[3], channels, "the input's channels and the filter's")
    sums = [
        b.add(elements, b.slice(kernel, (row, column, 0), (1, 1, channels)))
        for row, rows in enumerate(_taps(b, x, window, 0, height))
        for column, elements in enumerate(_taps(b, rows, window, 1, width))
    ]
    highest = functools.reduce(functools.partial(b.elementwise, "max"), sums)
    return b.elementwise("max", highest, float(np.finfo(x.dtype).min))  # what a window without real elements gives


def _padded(
    b: FoldingBuilder, node: TensorFlowNode, format: Format, x: Node, size: Sequence[int], value: float
) -> tuple[Node, Window]:
    require_rank(x, format.count + 2, "the input")
    lengths = format.spatial(x.shape)
    window = read_window(node, format, lengths, size, dilations_name="rates")
    require_room(window, lengths, size)
    return b.pad(x, [(0, 0), *window.pads, (0, 0)], value=value), window


def _taps(b: FoldingBuilder, padded: Node, window: Window, axis: int, size: int) -> list[Node]:
    """What each tap reads along one spatial axis."""
    stride, dilation = window.strides[axis], window.dilations[axis]
    (count,) = Window.of(1, [stride], None, [dilation]).result_lengths([padded.shape[axis + 1]], [size])
    taps = range(limit_pieces(size, "the window's size"))
    return [b.slice_axis(padded, axis + 1, tap * dilation, count, stride) for tap in taps]


@translates("MaxPoolWithArgmax")
def pool_with_indices(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> tuple[Node, Node]:
    require_rank(x, 4, "the input")
    size, lengths = Format(2).steps(node.integers("ksize"), "ksize"), x.shape[1:3]
    window = read_window(node, Format(2), lengths, size)
    require_room(window, lengths, size)
    values, indices = max_pool_with_argmax(b, x, size, window, node.flag("include_batch_in_index", False))
    return values, b.cast(indices, node.dtype("Targmax", indices.dtype))
