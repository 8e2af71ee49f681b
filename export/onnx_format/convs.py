"""Convs and pools, on channels-first data with an OIHW kernel."""

from collections.abc import Sequence

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Attribute
from tf2ir.ir import Dim, Node, TensorType, Window, ops, same_pads
from tf2ir.ir.dims import at_least, product
from tf2ir.ir.tensor_type import Shape, static_shape
from tf2ir.ir.window import data_layout
from tf2ir.passes.decompose.convs import (
    by_bytes,
    in_layout,
    pad_and_crop,
    stacked_windows,
    sums_bytes_exactly,
    without_batch_groups,
    without_input_dilation,
)
from tf2ir.runtime.reference.arithmetic import extreme


def channels_first(b: OnnxLowering, op: ops.Conv | ops.Pool, result: TensorType, *operands: Node) -> Node | None:
    """The graph is channels first, but a decomposition need not be."""
    first = data_layout(result.rank - 2, channels_first=True)
    return in_layout(b, op, first, f"OI{first[2:]}", *operands)


def conv(b: OnnxLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node, bias: Node | None = None) -> Node:
    """`bias` is a vector, with an element for each channel of the result."""
    if result.dtype in (np.int32, np.int64) and data.rank > 2 and sums_bytes_exactly(op, data, kernel):
        return _add_bias(b, by_bytes(b, op, data, b.widened_in_the_file(kernel, np.dtype(np.float32))), bias)
    data, kernel = b.cast(data, result.dtype), b.cast(kernel, result.dtype)
    if 0 in data.shape:
        return _add_bias(b, b.full(result, 0), bias)
    if op.batch_groups > 1:
        return _add_bias(b, without_batch_groups(b, op, data, kernel), bias)
    if data.rank == 2 or not b.runs("Conv", result.dtype):
        return _add_bias(b, _as_matmul(b, op, result, data, kernel), bias)
    rule = _forward if set(op.window.input_dilations) == {1} else _transposed
    return rule(b, op, result, data, kernel, bias)


def _add_bias(b: OnnxLowering, x: Node, bias: Node | None) -> Node:
    return x if bias is None else b.add(x, b.reshape(bias, bias.shape + (1,) * (x.rank - 2)))


def _forward(b: OnnxLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node, bias: Node | None) -> Node:
    window, size = op.window, static_shape(kernel.shape[2:])
    padding = native_padding(b, window, data.shape[2:], size)
    if padding is None:
        data = pad_and_crop(b, data, [(0, 0) if are_static_pads(pair) else pair for pair in window.pads])
        padding = pads_attribute([pair if are_static_pads(pair) else (0, 0) for pair in window.pads])
    attributes = {"kernel_shape": size, "strides": window.strides, "dilations": window.dilations, **padding}
    return b.native("Conv", result, data, kernel, bias, group=op.groups, **attributes)


def _transposed(b: OnnxLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node, bias: Node | None) -> Node:
    """ConvTranspose is the conv with pads of `reach`, less its own `pads`, plus an `output_padding` below the spacing.

    What those cannot say is padded or cropped afterwards, and a stride picks from the result.
    """
    window, size = op.window, static_shape(kernel.shape[2:])
    crops: list[tuple[Dim, Dim]] = []
    rest: list[tuple[Dim, Dim]] = []
    extras, lengths = [], []
    for length, taps, spacing, dilation, (low, high) in zip(
        data.shape[2:], size, window.input_dilations, window.dilations, window.pads, strict=True
    ):
        reach = (taps - 1) * dilation
        extra = min(max(high - reach, 0), spacing - 1) if isinstance(high, int) else spacing - 1
        crop = (reach - low, reach + extra - high)
        crops.append(crop if are_static_pads(crop) else (0, 0))
        rest.append((0, 0) if are_static_pads(crop) else (-crop[0], -crop[1]))
        extras.append(extra)
        lengths.append((length - 1) * spacing + 1 + reach + extra - crops[-1][0] - crops[-1][1])
    only_crops = all(at_least(0, pad) for pair in rest for pad in pair)
    scattered = b.native(
        "ConvTranspose",
        TensorType(result.dtype, (*result.shape[:2], *lengths)),
        data,
        _scatter_kernel(b, kernel, op.groups),
        bias if only_crops else None,
        group=op.groups,
        kernel_shape=size,
        strides=window.input_dilations,
        dilations=window.dilations,
        output_padding=tuple(extras),
        **pads_attribute(crops),
    )
    dense = pad_and_crop(b, scattered, rest)
    strided = b.slice(dense, [0] * result.rank, result.shape, (1, 1, *window.strides))
    return _add_bias(b, strided, None if only_crops else bias)


def _scatter_kernel(b: OnnxLowering, kernel: Node, groups: int) -> Node:
    """The kernel as ConvTranspose takes it: flipped, with inputs and outputs swapped within each group."""
    outputs, inputs, *size = kernel.shape
    flipped = b.reverse(kernel, range(2, kernel.rank))
    if groups == 1:
        return b.transpose(flipped, (1, 0, *range(2, kernel.rank)))
    grouped = b.reshape(flipped, (groups, outputs // groups, inputs, *size))
    swapped = b.transpose(grouped, (0, 2, 1, *range(3, grouped.rank)))
    return b.regrouped(swapped, (groups * inputs, outputs // groups, *size))


def _as_matmul(b: OnnxLowering, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node:
    """For the dtypes that Conv lacks: the kernel times the stacked windows."""
    if set(op.window.input_dilations) - {1}:
        return without_input_dilation(b, op, data, kernel)
    columns = stacked_windows(b, op, data, static_shape(kernel.shape[2:]))
    rows = b.regrouped(kernel, (1, op.groups, kernel.shape[0] // op.groups, product(kernel.shape[1:])))
    return b.reshape(b.dot(rows, columns), result.shape)


def pool(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node) -> Node | None:
    require_a_window(b, op, x.shape)
    if len(op.size) > 3 or 0 in x.shape or not b.runs(_op_type(op), x.dtype):
        return None
    if (padding := native_padding(b, op.window, x.shape[2:], op.size)) is not None:
        return native_pool(b, op, result, x, **padding)
    if op.kind == "max":
        return _pool_padded(b, op, result, x, extreme(x.dtype, lowest=True))
    return b.cast(_mean_of_real_elements(b, op, result, b.widened(x)), x.dtype)


def require_a_window(b: OnnxLowering, op: ops.Pool, shape: Shape) -> None:
    """Make the file fail where no window fits. ONNX Runtime refuses a length of 0 itself."""
    for length, size, (low, high) in zip(shape[2:], op.size, op.window.pads, strict=True):
        if not at_least(low + high, size - 1) and b.works_around("check_pool_window"):
            b.require_size(length + low + high, size)


def _op_type(op: ops.Pool) -> str:
    return "MaxPool" if op.kind == "max" else "AveragePool"


def native_pool(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node, **padding: Attribute) -> Node:
    return b.native(_op_type(op), result, x, kernel_shape=op.size, strides=op.window.strides, **padding)


def _mean_of_real_elements(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node) -> Node:
    """The pooled data, over the pooled mask of its real elements."""
    mask = b.broadcast(b.constant(np.ones((), x.dtype)), (1, 1, *x.shape[2:]))
    total = _pool_padded(b, op, TensorType(x.dtype, result.shape), x, 0)
    return b.div(total, _pool_padded(b, op, TensorType(x.dtype, (1, 1, *result.shape[2:])), mask, 0))


def _pool_padded(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node, value: float) -> Node:
    """The max of each window with `value` for padding; or else a fixed multiple of its sum."""
    return native_pool(b, op, result, pad_and_crop(b, x, op.window.pads, value))


def are_static_pads(pads: Sequence[Dim]) -> bool:
    return all(isinstance(pad, int) and pad >= 0 for pad in pads)


def pads_attribute(pads: Sequence[tuple[Dim, Dim]]) -> dict[str, Attribute]:
    lows, highs = zip(*pads, strict=True)
    return {"pads": static_shape(lows + highs)}


def native_padding(
    b: OnnxLowering, window: Window, lengths: Sequence[Dim], size: Sequence[int]
) -> dict[str, Attribute] | None:
    """The attribute that pads as the window does, if there is one."""
    if all(map(are_static_pads, window.pads)):
        return pads_attribute(window.pads)
    is_trusted = not b.works_around("explicit_pads")
    axes = zip(lengths, size, window.strides, window.dilations, window.pads, strict=True)
    if all(pads == same_pads(n, k, s, d) and (is_trusted or (d == 1 and k >= s)) for n, k, s, d, pads in axes):
        return {"auto_pad": "SAME_UPPER"}
    return None
