"""Rules for convs and pools. They are channels last by now."""

from dataclasses import replace

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import SumPool
from tf2ir.ir import Builder, Node, Window, ops
from tf2ir.ir.dims import at_least, ceil_div, maximum
from tf2ir.ir.window import data_layout, kernel_layout


def add_spatial_axis(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """A conv over no spatial axis becomes one over a single cell."""
    return None if op.window.strides else with_unit_axis(b, op, node)


def with_unit_axis(b: Builder, op: ops.Conv, node: Node) -> Node:
    """The same conv with one more spatial axis, of size 1."""
    data, kernel = node.operands
    old, count = op.window, node.rank - 1
    window = Window((1, *old.strides), ((0, 0), *old.pads), (1, *old.dilations), (1, *old.input_dilations))
    layout = data_layout(count, channels_first=False)
    op = replace(op, window=window, layout=layout, kernel_layout=kernel_layout(count, False), result_layout=layout)
    image = b.reshape(data, (data.shape[0], 1, *data.shape[1:]))
    return b.reshape(b.apply(op, image, b.with_rank(kernel, count + 2)), node.shape)


def batch_groups_to_feature_groups(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    if op.batch_groups == 1:
        return None
    data, kernel = node.operands
    groups, batch, (*lengths, channels) = op.batch_groups, node.shape[0], data.shape[1:]
    parts = b.reshape(data, (groups, batch, *lengths, channels))
    beside_channels = b.transpose(parts, (*range(1, data.rank), 0, data.rank))
    grouped = b.reshape(beside_channels, (batch, *lengths, groups * channels))
    return b.apply(replace(op, groups=groups, batch_groups=1), grouped, kernel)


def accumulator_dtype(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """Half precision sums in float32. Operands stay narrow only where the dialects widen them as the IR does."""
    data, kernel = node.operands
    if node.dtype == np.float16:
        return b.cast(b.apply(replace(op, dtype=np.dtype(np.float32)), data, kernel), np.float16)
    if data.dtype != node.dtype and (data.dtype.kind == "u" or data.dtype.kind != node.dtype.kind):
        return b.apply(op, b.cast(data, node.dtype), b.cast(kernel, node.dtype))
    return None


def mean_pool(b: Builder, op: ops.Pool, node: Node) -> Node | None:
    """The sum of each window, over the number of its cells that are not padding."""
    if op.kind != "mean":
        return None
    (x,) = node.operands
    count = b.constant(1, np.int64)
    for axis, (size, stride, (low, high)) in enumerate(zip(op.size, op.window.strides, op.window.pads, strict=True), 1):
        if low == high == 0:
            count = b.mul(count, size)
        else:
            start = b.sub(b.mul(b.positions(node.shape[axis], axis, x.rank), stride), b.dims(low))
            stop = b.elementwise("min", b.add(start, size), b.dims(x.shape[axis]))
            count = b.mul(count, b.sub(stop, b.elementwise("max", start, 0)))
    return b.div(b.apply(SumPool("sum", op.size, op.window, op.layout), x), b.cast(count, x.dtype))


def fit_single_windows(b: Builder, op: ops.Conv | ops.Pool, node: Node) -> Node | None:
    """An axis with one window loses the cells after it. IREE takes them for more taps, and reads past the kernel."""
    data, *kernel = node.operands
    window, pads = op.window, list(op.window.pads)
    taps = op.size if isinstance(op, ops.Pool) else kernel[0].shape[:-2]
    # At stride 1, each cell after the first window begins one more.
    counts = replace(window, strides=(1,) * len(pads)).result_lengths(data.shape[1:-1], taps)
    for axis, (count, (low, high)) in enumerate(zip(counts, window.pads, strict=True), 1):
        if node.shape[axis] == 1 and isinstance(count, int):
            high -= count - 1
            if isinstance(op, ops.Pool):  # which takes no negative pad
                data, high = b.slice_axis(data, axis, 0, data.shape[axis] - maximum(-high, 0)), maximum(high, 0)
            pads[axis - 1] = low, high
    if data is node.operands[0] and tuple(pads) == window.pads:
        return None
    return b.apply(replace(op, window=replace(window, pads=tuple(pads))), data, *kernel)


def crop_first(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """Negative pads become a slice of the data. XLA on the CPU computes some convs that have them wrongly."""
    data, kernel = node.operands
    pads = []
    for axis, (spacing, pair) in enumerate(zip(op.window.input_dilations, op.window.pads, strict=True), 1):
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
