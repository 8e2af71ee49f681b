"""Images with planar rows: their axes are [batch, row, pixel, channel], but each row holds one channel after another.

Only the strides differ, so every kernel is right on either order. A band of rows is still one run of memory.
"""

from collections.abc import Sequence

from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.fast.execution.memory import aligned_copy, broadcast_view, distinct, reshaped
from tf2ir.runtime.fast.execution.schedule import Lane


def memory_order(x: Array, is_planar: bool) -> Array:
    return x.swapaxes(-1, -2) if is_planar else x


def stored_shape(shape: Sequence[int], is_planar: bool) -> Sequence[int]:
    return (*shape[:-2], shape[-1], shape[-2]) if is_planar else shape


def scratch(lane: Lane, shape: Sequence[int], dtype: DType, is_planar: bool) -> Array:
    return memory_order(lane.scratch(stored_shape(shape, is_planar), dtype), is_planar)


def has_order(x: Array, is_planar: bool) -> bool:
    ordered = memory_order(x, is_planar)
    return ordered.shape[-1] == 1 or ordered.strides[-1] == x.itemsize


def in_order(lane: Lane, x: Array, is_planar: bool) -> Array:
    """The array, or else a copy in that order."""
    return x if has_order(x, is_planar) or not x.size else lane.copy(x, scratch(lane, x.shape, x.dtype, is_planar))


def merged(x: Array) -> Array | None:
    """The view [batch, row, (channel, pixel)], if the rows are planar and have no gaps."""
    rows = reshaped(x.swapaxes(-1, -2), (*x.shape[:-2], -1))
    return rows if rows is not None and (rows.strides[-1] == x.itemsize or rows.shape[-1] == 1) else None


def merged_operand(lane: Lane, x: Array) -> Array:
    """The same for an array that is only read. One in another order is copied, and a broadcast row only once."""
    if (rows := merged(x) if x.ndim else x) is not None:
        return rows
    source = distinct(x.swapaxes(-1, -2))
    shape = (*source.shape[:-2], x.shape[-1], x.shape[-2])
    if x.flags.writeable:
        copy = lane.copy(source, lane.scratch(shape, x.dtype))
    else:
        copy = aligned_copy(broadcast_view(source, shape))
    return broadcast_view(copy.reshape(*shape[:-2], -1), (*x.shape[:-2], shape[-2] * shape[-1]))
