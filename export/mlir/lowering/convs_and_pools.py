"""Rules for convs and pools. The first puts the batch in front, and the channels last or next to it."""

from dataclasses import replace

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import SumPool
from tf2ir.ir import Builder, Dim, Node, TensorType, ops
from tf2ir.ir.dims import at_least, ceil_div, maximum
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.window import data_layout, layout_axes
from tf2ir.passes.decompose.convs import in_layout, with_unit_axis, without_batch_groups


def in_usual_layout(b: Builder, op: ops.Conv | ops.Pool, result: TensorType, data: Node, *kernel: Node) -> Node | None:
    """The layout pass has seen to this, but for the ops that decompositions make."""
    layout = data_layout(data.rank - 2, is_channels_first(op))
    return in_layout(b, op, layout, getattr(op, "kernel_layout", ""), data, *kernel)


def is_channels_first(op: ops.Conv | ops.Pool) -> bool:
    return op.layout.startswith("NC")


def spatial_axes(op: ops.Conv | ops.Pool) -> tuple[int, ...]:
    return layout_axes(op.layout)[2:]


def kernel_sizes(op: ops.Conv, kernel: Node) -> tuple[Dim, ...]:
    """The outputs, the inputs of one group, and the taps."""
    return in_standard_order(kernel.shape, op.kernel_layout, "OI")


def add_spatial_axis(b: Builder, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    """A conv over no spatial axis becomes one over a single element."""
    return None if op.window.strides else with_unit_axis(b, op, data, kernel)


def batch_groups_to_feature_groups(
    b: Builder, op: ops.Conv, result: TensorType, data: Node, kernel: Node
) -> Node | None:
    return None if op.batch_groups == 1 else without_batch_groups(b, op, data, kernel)


def accumulator_dtype(b: Builder, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    """Half precision sums in float32. Operands stay narrow only where the dialects widen them as the IR does."""
    if result.dtype == np.float16:
        return b.cast(b.apply(replace(op, dtype=np.dtype(np.float32)), data, kernel), np.float16)
    if data.dtype != result.dtype and (data.dtype.kind == "u" or data.dtype.kind != result.dtype.kind):
        return b.apply(op, b.cast(data, result.dtype), b.cast(kernel, result.dtype))
    return None


def mean_pool(b: Builder, op: ops.Pool, result: TensorType, x: Node) -> Node | None:
    """The sum of each window, over the number of its elements that are not padding."""
    if op.kind != "mean":
        return None
    count = b.constant(1, np.int64)
    for axis, size, stride, (low, high) in zip(
        spatial_axes(op), op.size, op.window.strides, op.window.pads, strict=True
    ):
        if low == high == 0:
            count = b.mul(count, size)
        else:
            start = b.sub(b.mul(b.positions(result.shape[axis], axis, x.rank), stride), b.dims(low))
            stop = b.elementwise("min", b.add(start, size), b.dims(x.shape[axis]))
            count = b.mul(count, b.sub(stop, b.elementwise("max", start, 0)))
    return b.div(b.apply(SumPool("sum", op.size, op.window, op.layout), x), b.cast(count, x.dtype))


def crop_first(b: Builder, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    """Negative pads become a slice of the data. XLA on the CPU computes some convs that have them wrongly."""
    whole, pads = data, []
    for axis, spacing, pair in zip(spatial_axes(op), op.window.input_dilations, op.window.pads, strict=True):
        first, last = (ceil_div(maximum(-pad, 0), spacing) for pad in pair)
        length = data.shape[axis] - first - last
        if at_least(0, length):
            return b.filled(0, result.dtype, result.shape)
        if spacing > 1:
            b.guards.at_least(length, 1, "the data of a transposed conv must not be empty")
        data = b.slice_axis(data, axis, first, length)
        pads.append((maximum(pair[0] + first * spacing, 0), maximum(pair[1] + last * spacing, 0)))
    if data is whole:
        return None
    return b.broadcast(b.apply(replace(op, window=replace(op.window, pads=tuple(pads))), data, kernel), result.shape)
