"""Rules for convs, pools and resizes, which TFLite has only channels last."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf2ir.export.size_operands import INT32, INT64
from tf2ir.export.tflite.lowering import FLOAT, QUANTIZED, LiteLowering
from tf2ir.ir import Node, TensorType, Window, ops
from tf2ir.ir.dims import at_least, product
from tf2ir.ir.ops.base import inverse
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.tensor_type import static_shape
from tf2ir.ir.window import data_layout, kernel_layout, layout_axes, reorder
from tf2ir.passes.decompose import convs
from tf2ir.passes.quantization import QuantParams


class Layer(NamedTuple):
    """What a conv with integer weights has beside its data and its kernel."""

    labelled: Callable[[Node, int], Node] = lambda kernel, axis: kernel
    """Gives the kernel its quantization parameters, once its output channels are on that axis."""
    bias: Node | None = None
    result: QuantParams | None = None
    zero_point: int = 0
    prefers_depthwise: bool = False
    """A conv of one input channel could be either op."""


def conv(b: LiteLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    count = data.rank - 2
    if 0 in data.shape:
        return b.filled(0, result.dtype, result.shape)
    if result.dtype in (INT32, INT64) and convs.sums_bytes_exactly(op, data, kernel):
        return convs.by_bytes(b, op, data, b.cast(kernel, FLOAT))
    if op.dtype is not None:
        return b.apply(replace(op, dtype=None), b.cast(data, op.dtype), b.cast(kernel, op.dtype))
    if op.batch_groups > 1:
        return convs.without_batch_groups(b, op, data, kernel)
    if result.dtype != FLOAT or count > 3:
        return _as_matmul(b, op, result, data, kernel)
    if count < 2:
        return convs.with_unit_axis(b, op, data, kernel)
    if moved := convs.in_layout(b, op, data_layout(count, channels_first=False), op.kernel_layout, data, kernel):
        return moved
    if count == 3 and op.groups > 1:
        return convs.without_groups(b, op, data, kernel)
    if _is_transposed(op) and (op.groups > 1 or set(op.window.strides) != {1}):
        return convs.without_input_dilation(b, op, data, kernel)
    if _is_transposed(op) and set(op.window.dilations) != {1}:
        return convs.without_dilation(b, op, data, kernel)
    return native_conv(b, op, result, data, kernel, Layer())


def _as_matmul(b: LiteLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node:
    count = data.rank - 2
    if moved := convs.in_layout(b, op, data_layout(count, True), kernel_layout(count, True), data, kernel):
        return moved
    if _is_transposed(op):
        return convs.without_input_dilation(b, op, data, kernel)
    rows = b.reshape(kernel, (1, op.groups, kernel.shape[0] // op.groups, product(kernel.shape[1:])))
    return b.reshape(b.dot(rows, convs.stacked_windows(b, op, data, static_shape(kernel.shape[2:]))), result.shape)


def _is_transposed(op: ops.Conv) -> bool:
    return not set(op.window.input_dilations) <= {1}


def _kernel_size(op: ops.Conv, kernel: Node) -> tuple[int, ...]:
    return static_shape(in_standard_order(kernel.shape, op.kernel_layout, "OI")[2:])


def takes_integers(op: ops.Conv, kernel: Node) -> bool:
    """Whether `native_conv` can write the conv as one op, with at most a pad before it or a crop after it."""
    if op.batch_groups > 1 or not op.layout == op.result_layout == "NHWC":
        return False
    window = op.window
    if not _is_transposed(op):
        return True
    is_cropped = all(at_least(low, 0) for low, _ in convs.forward_window(window, _kernel_size(op, kernel)).pads)
    return is_cropped and op.groups == 1 and {*window.strides, *window.dilations} == {1}


def native_conv(b: LiteLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node, layer: Layer) -> Node:
    if _is_transposed(op):
        return _transposed(b, op, result, data, kernel, layer)
    window, inputs = op.window, kernel.shape[op.kernel_layout.index("I")]
    padding = convs.same_or_valid(window, data.shape[1:-1], _kernel_size(op, kernel), result.shape[1:-1])
    if padding is None:
        data = convs.pad_and_crop(b, data, convs.on_spatial_axes(op.layout, window.pads), layer.zero_point)
    options = {"padding": padding or "VALID", **_each("stride", window.strides), **_each("dilation", window.dilations)}
    name, order = ("CONV_2D", "OHWI") if data.rank == 4 else ("CONV_3D", "DHWIO")
    if name == "CONV_2D" and inputs == 1 and (op.groups > 1 or layer.prefers_depthwise):
        name, order = "DEPTHWISE_CONV_2D", "IHWO"
        options["depth_multiplier"] = result.shape[-1] // op.groups
    weights = layer.labelled(b.transpose(kernel, reorder(op.kernel_layout, order)), order.index("O"))
    return _labelled(b, b.op(name, result, data, weights, layer.bias, **options), layer)


def _transposed(b: LiteLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node, layer: Layer) -> Node:
    """TFLite has it as the gradient of a conv from the result to the data. Other pads are cut from a larger result."""
    size, lengths, (batch, *counts, channels) = _kernel_size(op, kernel), data.shape[1:-1], result.shape
    forward = convs.forward_window(op.window, size)
    padding, crops = convs.same_or_valid(forward, counts, size, lengths), []
    if padding is None:  # VALID allows `stride - 1` more elements, which hold the bias alone.
        axes = zip(forward.pads, forward.strides, strict=True)
        extras = [0 if at_least(high, 0) else stride - 1 for (_, high), stride in axes]
        crops = [(-low, -high - extra) for (low, high), extra in zip(forward.pads, extras, strict=True)]
        counts = [count - low - high for count, (low, high) in zip(counts, crops, strict=True)]
    name, order = ("TRANSPOSE_CONV", "OHWI") if data.rank == 4 else ("CONV_3D_TRANSPOSE", "DHWOI")
    flipped = b.reverse(kernel, layout_axes(op.kernel_layout, "OI")[2:])
    weights = layer.labelled(b.transpose(flipped, reorder(op.kernel_layout, order)), order.index("O"))
    whole = TensorType(result.dtype, (batch, *counts, channels))
    inputs = b.integers(whole.shape), weights, data, layer.bias
    y = _labelled(b, b.op(name, whole, *inputs, padding=padding or "VALID", **_each("stride", forward.strides)), layer)
    return convs.pad_and_crop(b, y, [*crops, (0, 0)])


def _labelled(b: LiteLowering, y: Node, layer: Layer) -> Node:
    return b.labelled(y, layer.result) if layer.result else y


def _each(option: str, values: Sequence[int]) -> dict[str, object]:
    return {f"{option}_{axis}": value for axis, value in zip("dhw"[-len(values) :], values, strict=True)}


def pool(b: LiteLowering, op: ops.Pool, result: TensorType, x: Node) -> Node | None:
    if x.rank > 4 or x.dtype not in (FLOAT, *QUANTIZED):
        return None
    if x.rank < 4:
        return convs.with_unit_axis(b, op, x)
    return convs.in_layout(b, op, "NHWC", "", x) or native_pool(b, op, result, x) or convs.without_pool_pads(b, op, x)


def native_pool(b: LiteLowering, op: ops.Pool, result: TensorType, x: Node) -> Node | None:
    window: Window = op.window
    if op.layout != "NHWC" or not (padding := convs.same_or_valid(window, x.shape[1:3], op.size, result.shape[1:3])):
        return None
    options = _each("stride", window.strides) | _each("filter", op.size)
    return b.moving("MAX_POOL_2D" if op.kind == "max" else "AVERAGE_POOL_2D", result, x, padding=padding, **options)


def resize(b: LiteLowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    if op.method == "cubic" or x.dtype == np.int64:
        return None
    if op.layout != "NHWC":
        order = reorder(op.layout, "NHWC")
        return b.transpose(b.apply(replace(op, layout="NHWC"), b.transpose(x, order)), inverse(order))
    name = "RESIZE_BILINEAR" if op.method == "linear" else "RESIZE_NEAREST_NEIGHBOR"
    flags = {"align_corners": op.coordinates == "align_corners", "half_pixel_centers": op.coordinates == "half_pixel"}
    return b.moving(name, result, x, b.integers(op.sizes), **flags)
