"""A conv whose kernel is used once, so that no plan pays: its windows are gathered tile by tile, and multiplied."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tf2ir.ir import ops
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.ir.window import Window, data_layout, kernel_layout, reorder
from tf2ir.passes.decompose.exact_sums import exact_float
from tf2ir.runtime.fast.execution.memory import view_as
from tf2ir.runtime.fast.execution.step import TILE_ELEMENTS, extent, regions
from tf2ir.runtime.fast.kernels.windows import real_elements
from tf2ir.runtime.reference import windows
from tf2ir.runtime.reference.arithmetic import widened

MIN_TILE_PIXELS = 256
MAX_GATHERED_CHANNELS = 32
"""With more channels in a group, a product for each tap is large enough, and needs no gathering."""

MAX_DEPTHWISE_ELEMENTS = 1 << 14
"""A gathered element that only one output reads saves nothing but the calls for each tap."""


def conv(op: ops.Conv, data: Array, kernel: Array) -> Array:
    """Takes all that the reference kernel takes."""
    dtype = data.dtype if op.dtype is None else op.dtype
    if not data.size or not kernel.size:
        return windows.conv(op, data, kernel)
    if dtype.kind != "f":
        depth = kernel.size // kernel.shape[op.kernel_layout.index("O")]
        if (exact := exact_float(depth * _magnitude(data) * _magnitude(kernel))) is None:
            return windows.conv(op, data, kernel)
        sums = conv(replace(op, dtype=exact), data, kernel)
        return sums.astype(np.int64).astype(dtype, copy=False)  # Only integers wrap.
    if not _suits(op, data, kernel):
        return windows.conv(op, data, kernel)
    first = data_layout(data.ndim - 2, channels_first=True)
    data = widened(data.astype(dtype, copy=False)).transpose(reorder(op.layout, first))
    kernel = widened(kernel.astype(dtype, copy=False))
    kernel = kernel.transpose(reorder(op.kernel_layout, kernel_layout(data.ndim - 2, channels_first=True)))
    return _gathered(op, data, kernel).astype(dtype, copy=False).transpose(reorder(first, op.result_layout))


def _magnitude(x: Array) -> int:
    return max(int(x.max()), -int(x.min()))


def _suits(op: ops.Conv, data: Array, kernel: Array) -> bool:
    """Padding is stored and multiplied here, so it must be modest, and the kernel finite."""
    if op.batch_groups > 1 or max(op.window.input_dilations, default=2) > 1:
        return False
    outputs, inputs = (kernel.shape[op.kernel_layout.index(axis)] for axis in "OI")
    if op.layout[-1] == "C" and (op.groups > 1 or inputs > MAX_GATHERED_CHANNELS):
        return False
    if inputs == 1 and outputs == op.groups and data.size > MAX_DEPTHWISE_ELEMENTS:
        return False
    lengths = static_shape(in_standard_order(data.shape, op.layout)[2:])
    pads = [max(static_shape(pair)) for pair in op.window.pads]
    return max(pads) <= 0 or (all(map(operator.le, pads, lengths)) and bool(np.isfinite(kernel).all()))


def _gathered(op: ops.Conv, data: Array, kernel: Array) -> Array:
    """The axes are channels first. Windows are gathered in the order of the data's memory, so in long runs."""
    rank, groups, (outputs, _, *taps) = data.ndim - 2, op.groups, kernel.shape
    counts = static_shape(op.window.result_lengths(data.shape[2:], taps))
    is_last, depth = op.layout[-1] == "C", kernel.size // outputs
    weights: Array
    if is_last:
        result = np.moveaxis(np.empty((len(data), *counts, outputs), data.dtype), -1, 1)
        weights = np.moveaxis(kernel, 1, -1).reshape(outputs, depth).T
    else:
        result = np.empty((len(data), outputs, *counts), data.dtype)
        weights = kernel.reshape(groups, -1, depth)
    if not result.size:
        return result
    view: Any = _windows(data, op.window, taps, counts)
    for items, *place in regions((len(data), *counts), max(TILE_ELEMENTS // (depth * groups), MIN_TILE_PIXELS), 1):
        tile, out = view[items, ..., *place], result[items, :, *place]
        if is_last:
            rows = tile.transpose(0, *range(rank + 2, 2 * rank + 2), *range(2, rank + 2), 1).reshape(-1, depth)
            np.matmul(np.ascontiguousarray(rows), weights, out=view_as(np.moveaxis(out, 1, -1), -1, outputs))
        else:
            columns = np.ascontiguousarray(tile).reshape(len(tile), groups, depth, -1)
            np.matmul(weights, columns, out=view_as(out, len(tile), groups, outputs // groups, -1))
    return result


def _windows(data: Array, window: Window, taps: list[int], counts: tuple[int, ...]) -> Array:
    """The view [batch, channel, *taps, *windows]."""
    if any(map(any, window.pads)):  # A negative pad crops.
        pads = zip(map(static_shape, window.pads), data.shape[2:], strict=True)
        region = (*(slice(0, n) for n in data.shape[:2]), *(slice(-low, n + high) for (low, high), n in pads))
        source, position = real_elements(data, region)
        data = np.zeros_like(data, shape=extent(region))
        data[position] = source
    steps = (*window.dilations, *window.strides)
    strides = (stride * step for stride, step in zip(data.strides[2:] * 2, steps, strict=True))
    return as_strided(data, (*data.shape[:2], *taps, *counts), (*data.strides[:2], *strides))
