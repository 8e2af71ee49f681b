"""Rules for convs, pools and resizes. The channels-last forms keep to what TensorFlow's stock CPU kernels run."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf2ir.export.graph_def.arithmetic import working_dtype
from tf2ir.export.graph_def.lowering import GraphDefLowering
from tf2ir.export.graph_def.tensorflow_ops import Attribute
from tf2ir.ir import Dim, Node, TensorType, Window, ops
from tf2ir.ir.dims import ceil_div
from tf2ir.ir.ops.base import inverse, permute
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.tensor_type import static_shape
from tf2ir.ir.window import kernel_layout, layout_axes, reorder
from tf2ir.passes.decompose import convs

_RESIZES = {"nearest": "ResizeNearestNeighbor", "linear": "ResizeBilinear", "cubic": "ResizeBicubic"}


def conv(b: GraphDefLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    dtype, window, count = working_dtype(op, result.dtype), op.window, data.rank - 2
    if data.dtype != dtype or result.dtype != dtype:
        return b.cast(b.apply(replace(op, dtype=None), b.cast(data, dtype), b.cast(kernel, dtype)), result.dtype)
    if 0 in data.shape:
        return b.filled(0, dtype, result.shape)
    if count > 3 or (dtype.kind != "f" and (dtype != np.int32 or count == 3)):
        return None
    if count < 2:
        return convs.with_unit_axis(b, op, data, kernel)
    if op.batch_groups > 1:
        return convs.without_batch_groups(b, op, data, kernel)
    if moved := convs.in_layout(b, op, op.layout, kernel_layout(count, channels_first=False), data, kernel):
        return moved
    if op.groups > 1 and count == 3 and b.works_around("one_3d_conv_for_each_group"):
        return convs.without_groups(b, op, data, kernel)
    if set(window.input_dilations) != {1}:
        return _transposed(b, op, result, data, kernel)
    strides = _strides(op, data)
    is_depthwise = op.groups > 1 and kernel.shape[-2] == 1 and dtype.kind == "f" and len(set(strides)) == 1
    is_dilated = set(window.dilations) != {1} and op.layout[-1] == "C"
    if is_dilated and (is_depthwise or count == 3) and b.works_around("dilate_in_blocks"):
        return _dilated_in_blocks(b, op, result, data, kernel)
    padding = _padding(b, window, _lengths(op, data.type), kernel.shape[:-2], _lengths(op, result))
    if padding is None:
        return convs.without_pads(b, op, data, kernel)
    attributes = _attributes(op.layout, padding, strides=strides, dilations=window.dilations)
    if is_depthwise:
        kernel = b.reshape(kernel, (*kernel.shape[:2], op.groups, kernel.shape[3] // op.groups))
    return b.op("DepthwiseConv2dNative" if is_depthwise else f"Conv{count}D", result, data, kernel, **attributes)


def _strides(op: ops.Conv, data: Node) -> tuple[int, ...]:
    """The depthwise kernel takes only equal strides. On an axis of one element and one tap, any stride will do."""
    strides = op.window.strides
    is_flat = op.groups > 1 and _lengths(op, data.type)[0] == 1 and op.window.pads[0] == (0, 0)
    return (strides[1], *strides[1:]) if is_flat else strides


def _dilated_in_blocks(b: GraphDefLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node:
    """As TensorFlow itself dilates: each residue of the data is an image of its own."""
    window, (batch, *lengths, channels) = op.window, data.shape
    padded = [n + low + high for n, (low, high) in zip(lengths, window.pads, strict=True)]
    blocks = [ceil_div(n, dilation) for n, dilation in zip(padded, window.dilations, strict=True)]
    extras = [count * dilation - n for count, dilation, n in zip(blocks, window.dilations, padded, strict=True)]
    if not all(isinstance(pad, int) and pad >= 0 for pair in window.pads for pad in pair):
        return convs.without_pads(b, op, data, kernel)
    pads = [(low, high + extra) for (low, high), extra in zip(window.pads, extras, strict=True)]
    shape, spacing = (batch * math.prod(window.dilations), *blocks, channels), b.integers(window.dilations)
    residues = b.op("SpaceToBatchND", TensorType(data.dtype, shape), data, spacing, b.integers(pads))
    parts = b.apply(replace(op, window=Window.of(len(lengths))), residues, kernel)
    counts = replace(window, strides=(1,) * len(lengths)).result_lengths(lengths, kernel.shape[:-2])
    dense = TensorType(data.dtype, (batch, *counts, result.shape[-1]))
    whole = b.op("BatchToSpaceND", dense, parts, spacing, b.integers([(0, extra) for extra in extras]))
    return b.slice(whole, [0] * result.rank, result.shape, (1, *window.strides, 1))


def _transposed(b: GraphDefLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node:
    """TensorFlow has it as the gradient of a conv from the result to the data."""
    window, size, count = op.window, static_shape(kernel.shape[:-2]), data.rank - 2
    if op.groups > 1 or set(window.strides) != {1}:
        return convs.without_input_dilation(b, op, data, kernel)
    if set(window.dilations) != {1}:
        return convs.without_dilation(b, op, data, kernel)
    forward = convs.forward_window(window, size)
    padding = _padding(b, forward, _lengths(op, result), size, _lengths(op, data.type))
    if padding is None:
        whole = b.apply(replace(op, window=replace(window, pads=tuple((n - 1, n - 1) for n in size))), data, kernel)
        return convs.pad_and_crop(
            b, whole, convs.on_spatial_axes(op.layout, [(-low, -high) for low, high in forward.pads])
        )
    kernel = b.transpose(b.reverse(kernel, range(count)), (*range(count), count + 1, count))
    name = "Conv2DBackpropInput" if count == 2 else "Conv3DBackpropInputV2"
    attributes = _attributes(op.layout, padding, strides=window.input_dilations)
    return b.op(name, result, b.integers(result.shape), kernel, data, T=data.dtype, **attributes)


def pool(b: GraphDefLowering, op: ops.Pool, result: TensorType, x: Node) -> Node | None:
    window, count = op.window, x.rank - 2
    if count > 3 or (count == 3 and x.dtype != np.float32) or x.dtype == np.uint64:
        return None
    if count < 2:
        return convs.with_unit_axis(b, op, x)
    if padding := _padding(b, window, _lengths(op, x.type), op.size, _lengths(op, result)):
        name = ("MaxPool" if op.kind == "max" else "AvgPool") + ("3D" if count == 3 else "")
        return b.op(name, result, x, **_attributes(op.layout, padding, ksize=op.size, strides=window.strides))
    return convs.without_pool_pads(b, op, x)


def resize(b: GraphDefLowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    if op.layout != "NHWC":
        order = reorder(op.layout, "NHWC")
        return b.transpose(b.apply(replace(op, layout="NHWC"), b.transpose(x, order)), inverse(order))
    if x.dtype != np.float32:
        return None
    flags = {"align_corners": op.coordinates == "align_corners", "half_pixel_centers": op.coordinates == "half_pixel"}
    return b.op(_RESIZES[op.method], result, x, b.integers(op.sizes), **flags)


def blocks(b: GraphDefLowering, op: ops.DepthToSpace | ops.SpaceToDepth, result: TensorType, x: Node) -> Node | None:
    is_native = op.block > 1 and op.layout == "NHWC"
    return b.op(type(op).__name__, result, x, block_size=op.block) if is_native else None


def _lengths(op: ops.Conv | ops.Pool, image: TensorType) -> Sequence[Dim]:
    return in_standard_order(image.shape, op.layout)[2:]


def _padding(
    b: GraphDefLowering, window: Window, lengths: Sequence[Dim], size: Sequence[Dim], counts: Sequence[Dim]
) -> str | None:
    taps = static_shape(tuple(size))
    word = convs.same_or_valid(window, lengths, taps, counts)
    is_short = len(taps) == 3 and any(k < stride for k, stride in zip(taps, window.strides, strict=True))
    return None if word == "SAME" and is_short and b.works_around("pad_before_short_3d_window") else word


def _attributes(layout: str, padding: str, **spatial: Sequence[int]) -> dict[str, Attribute]:
    order = inverse(layout_axes(layout))
    lists: dict[str, Attribute] = {name: [*permute((1, 1, *values), order)] for name, values in spatial.items()}
    return {"padding": padding, "data_format": layout, **lists}
