"""Rules for convs and pools. The first puts the batch in front, and the channels last or next to it."""

from dataclasses import replace

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import SumPool
from tf2ir.ir import Builder, Dim, Node, Window, ops
from tf2ir.ir.dims import at_least, ceil_div, maximum
from tf2ir.ir.ops.base import permute
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.window import data_layout, layout_axes, reorder
from tf2ir.passes.decompose.convs import with_unit_axis, without_batch_groups


def in_usual_layout(b: Builder, op: ops.Conv | ops.Pool, node: Node) -> Node | None:
    """The layout pass has seen to this, but for the ops that decompositions make."""
    (data, *kernel), count = node.operands, node.rank - 2
    layout, old = data_layout(count, is_channels_first(op)), getattr(op, "result_layout", op.layout)
    if op.layout == old == layout:
        return None
    moved = replace(op, layout=layout, result_layout=layout) if isinstance(op, ops.Conv) else replace(op, layout=layout)
    return b.transpose(b.apply(moved, b.transpose(data, reorder(op.layout, layout)), *kernel), reorder(layout, old))


def is_channels_first(op: ops.Conv | ops.Pool) -> bool:
    return op.layout.startswith("NC")


def spatial_axes(op: ops.Conv | ops.Pool) -> tuple[int, ...]:
    return layout_axes(op.layout)[2:]


def kernel_sizes(op: ops.Conv, kernel: Node) -> tuple[Dim, ...]:
    """The outputs, the inputs of one group, and the taps."""
    return in_standard_order(kernel.shape, op.kernel_layout, "OI")


def add_spatial_axis(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """A conv over no spatial axis becomes one over a single element."""
    return None if op.window.strides else with_unit_axis(b, op, *node.operands)


def batch_groups_to_feature_groups(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    return None if op.batch_groups == 1 else without_batch_groups(b, op, *node.operands)


def accumulator_dtype(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """Half precision sums in float32. Operands stay narrow only where the dialects widen them as the IR does."""
    data, kernel = node.operands
    if node.dtype == np.float16:
        return b.cast(b.apply(replace(op, dtype=np.dtype(np.float32)), data, kernel), np.float16)
    if data.dtype != node.dtype and (data.dtype.kind == "u" or data.dtype.kind != node.dtype.kind):
        return b.apply(op, b.cast(data, node.dtype), b.cast(kernel, node.dtype))
    return None


def mean_pool(b: Builder, op: ops.Pool, node: Node) -> Node | None:
    """The sum of each window, over the number of its elements that are not padding."""
    if op.kind != "mean":
        return None
    (x,) = node.operands
    count = b.constant(1, np.int64)
    for axis, size, stride, (low, high) in zip(
        spatial_axes(op), op.size, op.window.strides, op.window.pads, strict=True
    ):
        if low == high == 0:
            count = b.mul(count, size)
        else:
            start = b.sub(b.mul(b.positions(node.shape[axis], axis, x.rank), stride), b.dims(low))
            stop = b.elementwise("min", b.add(start, size), b.dims(x.shape[axis]))
            count = b.mul(count, b.sub(stop, b.elementwise("max", start, 0)))
    return b.div(b.apply(SumPool("sum", op.size, op.window, op.layout), x), b.cast(count, x.dtype))


def fit_single_windows(b: Builder, op: ops.Conv | ops.Pool, node: Node) -> Node | None:
    """An axis with one window loses the elements after it. IREE takes them for more taps, and reads past the kernel."""
    data, *kernel = node.operands
    window, axes, pads = op.window, spatial_axes(op), list(op.window.pads)
    taps = op.size if isinstance(op, ops.Pool) else kernel_sizes(op, kernel[0])[2:]
    # At stride 1, each element after the first window begins one more.
    counts = replace(window, strides=(1,) * len(pads)).result_lengths(permute(data.shape, axes), taps)
    for axis, count, (low, high) in zip(axes, counts, window.pads, strict=True):
        if node.shape[axis] == 1 and isinstance(count, int):
            high -= count - 1
            if isinstance(op, ops.Pool):  # which takes no negative pad
                data, high = b.slice_axis(data, axis, 0, data.shape[axis] - maximum(-high, 0)), maximum(high, 0)
            pads[axes.index(axis)] = low, high
    if data is node.operands[0] and tuple(pads) == window.pads:
        return None
    return b.apply(replace(op, window=replace(window, pads=tuple(pads))), data, *kernel)


def crop_first(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """Negative pads become a slice of the data. XLA on the CPU computes some convs that have them wrongly."""
    data, kernel = node.operands
    pads = []
    for axis, spacing, pair in zip(spatial_axes(op), op.window.input_dilations, op.window.pads, strict=True):
        first, last = (ceil_div(maximum(-pad, 0), spacing) for pad in pair)
        length = data.shape[axis] - first - last
        if at_least(0, length):
            return b.broadcast(b.constant(0, node.dtype), node.shape)
        if spacing > 1:
            b.guards.at_least(length, 1, "the data of a transposed conv must not be empty")
        data = b.slice_axis(data, axis, first, length)
        pads.append((maximum(pair[0] + first * spacing, 0), maximum(pair[1] + last * spacing, 0)))
    if data is node.operands[0]:
        return None
    return b.broadcast(b.apply(replace(op, window=replace(op.window, pads=tuple(pads))), data, kernel), node.shape)


def slice_for_one_element(b: Builder, op: ops.Conv | ops.Pool, node: Node) -> Node | None:
    """A strided window of one element is a slice. IREE fuses it with its producer, which then skips the rest."""
    (data, *kernel), window = node.operands, op.window
    elements = op.size if isinstance(op, ops.Pool) else kernel_sizes(op, kernel[0])[1:]
    if {*elements, *window.input_dilations} != {1} or set(window.pads) != {(0, 0)} or set(window.strides) == {1}:
        return None
    for axis, stride in zip(spatial_axes(op), window.strides, strict=True):
        data = b.slice_axis(data, axis, 0, node.shape[axis], stride)
    return b.apply(replace(op, window=Window.of(len(window.strides))), data, *kernel) if kernel else data
