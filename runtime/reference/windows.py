"""Conv and pool, one kernel tap at a time.

A tap meets real data at evenly spaced result elements, so each is one operation on strided views. No padding is
stored, and no inserted zero is multiplied.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tf2ir.ir import Window, ops
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.ir.window import data_layout, kernel_layout, reorder
from tf2ir.runtime.reference.arithmetic import extreme, widened
from tf2ir.runtime.reference.movement import python_slice

Region = tuple[slice, ...]


def taps(
    window: Window, lengths: Sequence[int], kernel: Sequence[int]
) -> Iterator[tuple[tuple[int, ...], Region, Region]]:
    """Each tap that meets data, with the result elements at which it does and the data elements that it reads there."""
    counts = static_shape(window.result_lengths(lengths, kernel))
    axes = [
        list(_axis_taps(window, axis, *sizes)) for axis, sizes in enumerate(zip(lengths, kernel, counts, strict=True))
    ]
    for choice in itertools.product(*axes):
        yield tuple(tap[0] for tap in choice), tuple(tap[1] for tap in choice), tuple(tap[2] for tap in choice)


def _axis_taps(window: Window, axis: int, length: int, size: int, count: int) -> Iterator[tuple[int, slice, slice]]:
    stride, spacing = window.strides[axis], window.input_dilations[axis]
    common = math.gcd(stride, spacing)
    period = spacing // common
    for tap in range(size):
        offset = tap * window.dilations[axis] - static(window.pads[axis][0])
        if offset % common:
            continue
        # Result element j reads position j*stride + offset, which holds data where it is a multiple of the spacing.
        residue = -offset // common * pow(stride // common, -1, period)
        earliest = max(0, -(offset // stride))
        first = earliest + (residue - earliest) % period
        last = min(count - 1, ((length - 1) * spacing - offset) // stride)
        if first <= last:
            elements, source = (last - first) // period + 1, (first * stride + offset) // spacing
            yield tap, python_slice(first, elements, period), python_slice(source, elements, stride // common)


def conv(op: ops.Conv, data: Array, kernel: Array) -> Array:
    dtype = data.dtype if op.dtype is None else op.dtype
    rank, groups = data.ndim - 2, op.groups * op.batch_groups
    channels_last = data_layout(rank, channels_first=False)
    data = widened(data.astype(dtype, copy=False)).transpose(reorder(op.layout, channels_last))
    kernel = widened(kernel.astype(dtype, copy=False)).transpose(reorder(op.kernel_layout, kernel_layout(rank, False)))
    *size, inputs, outputs = kernel.shape
    batch, lengths = len(data) // op.batch_groups, data.shape[1:-1]
    if op.batch_groups > 1:
        data = np.moveaxis(data.reshape(groups, batch, *lengths, inputs), 0, -2)
    data = np.ascontiguousarray(data).reshape(batch, *lengths, groups, inputs)
    kernel = kernel.reshape(*size, inputs, groups, outputs // groups)
    counts = static_shape(op.window.result_lengths(lengths, size))
    result = np.zeros((batch, *counts, groups, outputs // groups), data.dtype)
    for tap, written, read in taps(op.window, lengths, size):
        result[:, *written] += _mix_channels(data[:, *read], kernel[tap])
    result = result.reshape(batch, *counts, outputs).astype(dtype, copy=False)
    return result.transpose(reorder(channels_last, op.result_layout))


def _mix_channels(elements: Array, weights: Array) -> Array:
    """[..., group, in] times [in, group, out] gives [..., group, out]."""
    inputs, groups, outputs = weights.shape
    if inputs == 1:
        return np.asarray(elements * weights[0])
    rows = elements.reshape(math.prod(elements.shape[:-2]), groups, inputs).swapaxes(0, 1)
    mixed: Array = rows @ np.ascontiguousarray(weights.swapaxes(0, 1))
    return mixed.swapaxes(0, 1).reshape(*elements.shape[:-1], outputs)


def pool(op: ops.Pool, x: Array) -> Array:
    channels_last = data_layout(x.ndim - 2, channels_first=False)
    data = widened(x).transpose(reorder(op.layout, channels_last))
    counts = static_shape(op.window.result_lengths(data.shape[1:-1], op.size))
    combine, start = (np.maximum, extreme(data.dtype, lowest=True)) if op.kind == "max" else (np.add, 0)
    result = np.full((len(data), *counts, data.shape[-1]), start, data.dtype)
    real_elements = np.zeros((*counts, 1), np.int32)
    for _, written, read in taps(op.window, data.shape[1:-1], op.size):
        combine(result[:, *written], data[:, *read], out=result[:, *written])
        real_elements[written] += 1
    if op.kind == "mean":
        result /= real_elements.astype(result.dtype)
    return result.astype(x.dtype, copy=False).transpose(reorder(channels_last, op.layout))
