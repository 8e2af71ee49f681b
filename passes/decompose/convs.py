"""Decomposes each feature of a conv into a conv without it, and a pool into slices. They serve any layout."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from tf2ir.ir import Builder, Dim, Node, Window, ops, same_pads
from tf2ir.ir.dims import ceil_div, maximum, product
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.window import layout_axes, reorder, spatial_letters
from tf2ir.passes.decompose.table import decomposes
from tf2ir.runtime.reference.arithmetic import extreme

Pads = Sequence[tuple[Dim, Dim]]


def without_groups(b: Builder, op: ops.Conv, data: Node, kernel: Node) -> Node:
    """Each group gets a conv of its own."""

    def share(x: Node, axis: int, group: int) -> Node:
        size = x.shape[axis] // op.groups
        return b.slice_axis(x, axis, group * size, size)

    single, inputs, outputs = replace(op, groups=1), op.layout.index("C"), op.kernel_layout.index("O")
    parts = [b.apply(single, share(data, inputs, k), share(kernel, outputs, k)) for k in range(op.groups)]
    return b.concat(parts, op.result_layout.index("C"))


def without_batch_groups(b: Builder, op: ops.Conv, data: Node, kernel: Node) -> Node:
    """Each group of the batch becomes a group of channels."""
    axis, count = op.layout.index("N"), op.batch_groups
    size = data.shape[axis] // count
    data = b.concat([b.slice_axis(data, axis, k * size, size) for k in range(count)], op.layout.index("C"))
    return b.apply(replace(op, groups=count, batch_groups=1), data, kernel)


def without_dilation(b: Builder, op: ops.Conv, data: Node, kernel: Node) -> Node:
    """The kernel gets zeros between its taps."""
    for axis, dilation in zip(layout_axes(op.kernel_layout, "OI")[2:], op.window.dilations, strict=True):
        kernel = spaced(b, kernel, axis, dilation)
    return b.apply(replace(op, window=replace(op.window, dilations=(1,) * (data.rank - 2))), data, kernel)


def without_input_dilation(b: Builder, op: ops.Conv, data: Node, kernel: Node) -> Node:
    """The data gets zeros between its elements."""
    for axis, spacing in zip(layout_axes(op.layout)[2:], op.window.input_dilations, strict=True):
        data = spaced(b, data, axis, spacing)
    return b.apply(replace(op, window=replace(op.window, input_dilations=(1,) * (data.rank - 2))), data, kernel)


def without_pads(b: Builder, op: ops.Conv, data: Node, kernel: Node) -> Node:
    """The data is padded beforehand. The conv must have no input dilation."""
    data = pad_and_crop(b, data, on_spatial_axes(op.layout, op.window.pads))
    return b.apply(replace(op, window=replace(op.window, pads=((0, 0),) * (data.rank - 2))), data, kernel)


def without_pool_pads(b: Builder, op: ops.Pool, x: Node) -> Node:
    """The data is padded beforehand. A mean is then divided by the share of real elements in its window."""
    pads = on_spatial_axes(op.layout, op.window.pads)
    unpadded = replace(op, window=Window.of(x.rank - 2, op.window.strides))
    if op.kind == "max":
        return b.apply(unpadded, b.pad(x, pads, value=extreme(x.dtype, lowest=True)))
    ones = b.filled(1, x.dtype, [1 if letter in "NC" else n for letter, n in zip(op.layout, x.shape, strict=True)])
    return b.div(*(b.apply(unpadded, b.pad(elements, pads)) for elements in (x, ones)))


def same_or_valid(window: Window, lengths: Sequence[Dim], size: Sequence[int], counts: Sequence[Dim]) -> str | None:
    """TensorFlow's word for a padding with the same windows: they start at the same element, and there are `counts`."""
    lows = [low for low, _ in window.pads]
    if set(lows) == {0} and replace(window, pads=((0, 0),) * len(lows)).result_lengths(lengths, size) == tuple(counts):
        return "VALID"
    axes = list(zip(lengths, size, window.strides, window.dilations, strict=True))
    is_same = lows == [same_pads(*axis)[0] for axis in axes] and list(counts) == [ceil_div(n, s) for n, _, s, _ in axes]
    return "SAME" if is_same else None


def forward_window(window: Window, size: Sequence[int]) -> Window:
    """The window of the conv whose gradient is a transposed conv, which has no strides and no dilation."""
    crops = [(taps - 1 - low, taps - 1 - high) for taps, (low, high) in zip(size, window.pads, strict=True)]
    return Window.of(len(size), window.input_dilations, crops)


def stacked_windows(b: Builder, op: ops.Conv, data: Node, size: Sequence[int]) -> Node:
    """A matrix for each image and group of channels-first data, in which each window is a column."""
    batch, channels, *lengths = data.shape
    counts, padded = op.window.result_lengths(lengths, size), pad_and_crop(b, data, op.window.pads)
    stackable = b.reshape(padded, (batch, channels, 1, *padded.shape[2:]))
    starts = ([0, 0, 0, *map(mul, tap, op.window.dilations)] for tap in np.ndindex(*size))
    shape, steps = (batch, channels, 1, *counts), (1, 1, 1, *op.window.strides)
    windows = b.concat([b.slice(stackable, start, shape, steps) for start in starts], 2)
    return b.reshape(windows, (batch, op.groups, channels // op.groups * product(size), product(counts)))


def sums_bytes_exactly(op: ops.Conv, data: Node, kernel: Node) -> bool:
    """Whether integer data has at most two bytes, and float32 holds each sum of the kernel times one of them."""
    if data.dtype.itemsize > 2 or kernel.constant is None:
        return False
    summed = layout_axes(op.kernel_layout, "OI")[1:]
    return bool(np.abs(kernel.constant, dtype=np.int32).sum(summed).max() * 255 < 2**24)


def by_bytes(b: Builder, op: ops.Conv, data: Node, float_kernel: Node) -> Node:
    """An integer conv as a float conv for each byte, which is many times faster than any way in integers."""
    elements = b.cast(data, np.float32)

    def sums(x: Node) -> Node:
        return b.cast(b.apply(replace(op, dtype=None), x, float_kernel), op.dtype or data.dtype)

    if data.dtype.itemsize == 1:
        return sums(elements)
    high = b.elementwise("floor", b.mul(elements, 1 / 256))
    return b.add(b.mul(sums(high), 256), sums(b.sub(elements, b.mul(high, 256))))


def with_unit_axis(b: Builder, op: ops.Conv | ops.Pool, data: Node, *kernel: Node) -> Node:
    """The same conv or pool with one more spatial axis, of size 1, in front of the others."""
    old, letters = op.window, spatial_letters(data.rank - 1)
    window = Window((1, *old.strides), ((0, 0), *old.pads), (1, *old.dilations), (1, *old.input_dilations))

    def widened(layout: str) -> str:
        index = layout.index(letters[1]) if letters[1:] else 1
        return layout[:index] + letters[0] + layout[index:]

    def lifted(x: Node, layout: str) -> Node:
        sizes = dict(zip(layout, x.shape, strict=True))
        return b.reshape(x, [sizes.get(letter, 1) for letter in widened(layout)])

    if isinstance(op, ops.Pool):
        layout = widened(op.layout)
        result = b.apply(ops.Pool(op.kind, (1, *op.size), window, layout), lifted(data, op.layout))
    else:
        layout, layouts = widened(op.result_layout), (widened(op.layout), widened(op.kernel_layout))
        conv = ops.Conv(window, *layouts, layout, op.groups, op.batch_groups, op.dtype)
        result = b.apply(conv, lifted(data, op.layout), lifted(kernel[0], op.kernel_layout))
    return b.reshape(result, [n for letter, n in zip(layout, result.shape, strict=True) if letter != letters[0]])


def on_spatial_axes(layout: str, pads: Pads) -> list[tuple[Dim, Dim]]:
    """Extend a window's pads with zeros for the batch and the channels."""
    by_axis = dict(zip(layout_axes(layout)[2:], pads, strict=True))
    return [by_axis.get(axis, (0, 0)) for axis in range(len(layout))]


def pad_and_crop(b: Builder, x: Node, pads: Pads, value: float = 0) -> Node:
    """Pad the last axes of `x`. A pad that is negative, or turns out so at run time, crops."""
    pads = [(0, 0)] * (x.rank - len(pads)) + list(pads)
    sizes = [length + low + high for length, (low, high) in zip(x.shape, pads, strict=True)]
    padded = b.pad(x, [(maximum(low, 0), maximum(high, 0)) for low, high in pads], value=value)
    return b.slice(padded, [maximum(-low, 0) for low, _ in pads], sizes)


def spaced(b: Builder, x: Node, axis: int, spacing: int) -> Node:
    """The elements of an axis, `spacing` apart with zeros between them."""
    shape, length = x.shape, x.shape[axis]
    if spacing == 1 or length in (0, 1):
        return x
    elements = b.reshape(x, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    merged = b.reshape(b.pad_axis(elements, axis + 1, (0, spacing - 1)), with_item(shape, axis, length * spacing))
    return b.slice_axis(merged, axis, 0, (length - 1) * spacing + 1)


def in_layout(b: Builder, op: ops.Conv | ops.Pool, layout: str, kernel_layout: str, *operands: Node) -> Node | None:
    """The op in these layouts, between transposes. None if it has them."""
    new: dict[str, Any] = {"layout": layout}
    if isinstance(op, ops.Conv):
        new |= {"kernel_layout": kernel_layout, "result_layout": layout}
    old = [getattr(op, name) for name in new]
    if old == list(new.values()):
        return None
    moved = map(b.transpose, operands, map(reorder, old, new.values()))
    return b.transpose(b.apply(replace(op, **new), *moved), reorder(layout, old[-1]))


@decomposes("pool")
def _pool(b: Builder, op: ops.Pool, x: Node) -> Node:
    if op.kind == "max":
        return _combined(b, op, x, "max", extreme(x.dtype, lowest=True))
    plane = [n if letter not in "NC" else 1 for letter, n in zip(op.layout, x.shape, strict=True)]
    real_elements = b.filled(1, x.dtype, plane)
    return b.div(_combined(b, op, x, "add", 0), _combined(b, op, real_elements, "add", 0))


def _combined(b: Builder, op: ops.Pool, x: Node, function: str, neutral: float) -> Node:
    shape, axes = op.infer([x.type], Guards()).shape, layout_axes(op.layout)[2:]
    x = b.pad(x, on_spatial_axes(op.layout, op.window.pads), value=neutral)
    for axis, size, stride in zip(axes, op.size, op.window.strides, strict=True):
        taps = (b.slice_axis(x, axis, tap, shape[axis], stride) for tap in range(size))
        x = reduce(lambda total, tap: b.elementwise(function, total, tap), taps)
    return x
