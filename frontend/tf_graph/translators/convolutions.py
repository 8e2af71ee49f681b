"""Convolutions: ordinary, grouped, depthwise and transposed, all as the IR's one conv."""

from google.protobuf.message import DecodeError

from tf2ir.frontend.building import conv as conv_kernels
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, dim_pairs, even_share, int_list, one_int, require_rank
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.frontend.tf_graph.translators.window_attributes import Format, read_window
from tf2ir.ir import ConversionError, Dim, Node, Window, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static_shape
from tf2ir.ir.window import spatial_letters
from tf2ir.wire.tensorflow_schema import message_class


@translates("Conv2D", "Conv3D")
def conv(b: FoldingBuilder, node: TensorFlowNode, x: Node, kernel: Node) -> Node:
    return _forward(b, node, Format.of(node, _spatial_count(node)), x, kernel)


@translates("Conv")
def conv_of_any_rank(b: FoldingBuilder, node: TensorFlowNode, x: Node, kernel: Node) -> Node:
    channels = node.choice("data_format", ("CHANNELS_LAST", "CHANNELS_FIRST"), "CHANNELS_LAST")
    require(kernel.rank >= 3, f"the filter must have rank 3 or more, not {kernel.type}")
    require_rank(x, node.integer("batch_dims", 1) + kernel.rank - 1, "the input")
    return _forward(
        b, node, Format(kernel.rank - 2, channels == "CHANNELS_FIRST"), x, kernel, node.integer("groups", 1)
    )


@translates("DepthwiseConv2dNative")
def depthwise_conv(b: FoldingBuilder, node: TensorFlowNode, x: Node, kernel: Node) -> Node:
    height, width, channels, multiplier = _filter_shape(kernel, 2)
    kernel = b.reshape(kernel, (height, width, 1, channels * multiplier))
    return _forward(b, node, Format.of(node, 2), x, kernel, channels)


@translates("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def transposed_conv(b: FoldingBuilder, node: TensorFlowNode, input_sizes: Node, kernel: Node, x: Node) -> Node:
    format = Format.of(node, _spatial_count(node))
    *size, per_group, data_channels = _filter_shape(kernel, format.count)
    shape = _result_shape(b, format, input_sizes, x, per_group)
    groups = conv_kernels.group_count(shape[format.channel_axis], per_group)
    if groups > 1:
        # The groups own blocks of the last axis, but the conv wants them on its output axis.
        share = even_share(b, data_channels, groups, "the filter's last axis")
        count = format.count
        kernel = b.transpose(
            b.reshape(kernel, (*size, per_group, groups, share)), (*range(count), count + 1, count, count + 2)
        )
        kernel = b.reshape(kernel, (*size, groups * per_group, share))
    return _adjoint(b, node, format, x, kernel, shape, groups)


@translates("Conv3DBackpropInput")
def transposed_conv_like(b: FoldingBuilder, node: TensorFlowNode, like: Node, kernel: Node, x: Node) -> Node:
    return transposed_conv(b, node, b.dims(like.shape), kernel, x)


@translates("DepthwiseConv2dNativeBackpropInput")
def transposed_depthwise_conv(b: FoldingBuilder, node: TensorFlowNode, sizes: Node, kernel: Node, x: Node) -> Node:
    format, channels = Format.of(node, 2), _filter_shape(kernel, 2)[2]
    return _adjoint(b, node, format, x, kernel, _result_shape(b, format, sizes, x, channels), channels)


@translates("XlaConv", "XlaConvV2")
def xla_conv(
    b: FoldingBuilder,
    node: TensorFlowNode,
    x: Node,
    kernel: Node,
    strides: Node,
    pads: Node,
    input_dilations: Node,
    dilations: Node,
    groups: Node,
) -> Node:
    node.ignore("precision_config", "LhsT", "RhsT")
    require(x.rank >= 2, f"the input must have rank 2 or more, not {x.type}")
    count = x.rank - 2
    window = Window.of(
        count,
        int_list(b, strides, "window_strides") or None,
        dim_pairs(b, pads, "padding", count, signed=True) if pads.type.size != 0 else None,
        int_list(b, dilations, "rhs_dilation") or None,
        int_list(b, input_dilations, "lhs_dilation") or None,
    )
    dtype = node.dtype("preferred_element_type", x.dtype)
    if x.dtype != kernel.dtype:
        widest = max(x.dtype.itemsize, kernel.dtype.itemsize)
        holds_both = dtype.itemsize >= widest and (dtype.kind == "f" or "f" not in x.dtype.kind + kernel.dtype.kind)
        require(holds_both, f"the result dtype {dtype} must hold both {x.dtype} and {kernel.dtype}")
        x, kernel = b.cast(x, dtype), b.cast(kernel, dtype)
    counts = one_int(b, groups, "feature_group_count"), node.integer("batch_group_count", 1)
    return b.apply(
        ops.Conv(window, *_xla_layouts(node, count), *counts, None if dtype == x.dtype else dtype), x, kernel
    )


def _xla_layouts(node: TensorFlowNode, count: int) -> tuple[str, str, str]:
    try:
        numbers = message_class("ConvDimensionNumbers").FromString(node.data("dimension_numbers"))
    except DecodeError:
        raise ConversionError("attribute 'dimension_numbers' is damaged") from None

    def layout(leading: str, *axes: int) -> str:
        require(sorted(axes) == list(range(count + 2)), f"dimension_numbers {list(axes)} is no order of the axes")
        return "".join(letter for _, letter in sorted(zip(axes, leading + spatial_letters(count), strict=True)))

    return (
        layout("NC", numbers.input_batch, numbers.input_feature, *numbers.input_spatial),
        layout("OI", numbers.kernel_output, numbers.kernel_input, *numbers.kernel_spatial),
        layout("NC", numbers.output_batch, numbers.output_feature, *numbers.output_spatial),
    )


def _spatial_count(node: TensorFlowNode) -> int:
    return 3 if "3D" in node.op else 2


def _filter_shape(kernel: Node, count: int) -> tuple[int, ...]:
    require_rank(kernel, count + 2, "the filter")
    shape = static_shape(kernel.shape, "each size of the filter")
    require(0 not in shape[:-1], f"the filter {list(shape)} must not be empty")
    return shape


def _forward(
    b: FoldingBuilder, node: TensorFlowNode, format: Format, x: Node, kernel: Node, groups: int | None = None
) -> Node:
    *size, per_group, _ = _filter_shape(kernel, format.count)
    require(x.rank >= kernel.rank, f"the input must have rank {kernel.rank} or more, not {x.type}")
    batch = x.shape[: x.rank - format.count - 1]
    x = b.reshape(x, (product(batch), *x.shape[len(batch) :]))
    lengths = format.spatial(x.shape)
    window = read_window(node, format, lengths, size)
    conv_kernels.require_room(window, lengths, size)
    if groups is None:
        groups = conv_kernels.group_count(x.shape[format.channel_axis], per_group)
    result = b.conv(x, kernel, window, format.layout, groups=groups)
    return b.reshape(result, (*batch, *result.shape[1:]))


def _result_shape(b: FoldingBuilder, format: Format, input_sizes: Node, x: Node, channels: int) -> list[Dim]:
    require_rank(x, format.count + 2, "out_backprop")
    sizes = dim_list(b, input_sizes, "input_sizes")
    if len(sizes) == format.count == 2:
        return [x.shape[0], channels, *sizes] if format.channels_first else [x.shape[0], *sizes, channels]
    require(len(sizes) == x.rank, f"input_sizes {sizes} must have {x.rank} entries")
    return sizes


def _adjoint(
    b: FoldingBuilder, node: TensorFlowNode, format: Format, x: Node, kernel: Node, shape: list[Dim], groups: int
) -> Node:
    """The transpose of the conv that takes a tensor of `shape` to `x`. The kernel is [taps..., result, data]."""
    *size, channels, _ = static_shape(kernel.shape)
    lengths = format.spatial(shape)
    forward = read_window(node, format, lengths, size)
    b.guards.equal(shape[0], x.shape[0], "the batch in input_sizes and the data's")
    b.guards.equal(shape[format.channel_axis], channels, "the channels in input_sizes and the filter's")
    return conv_kernels.transposed_conv(b, x, kernel, forward, lengths, format.layout, groups)
