"""The memory of a plan: buffers that are reused once their values are dead, and views of them."""

import bisect
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from operator import mul

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tf2ir.ir.tensor_type import Array, DType

CACHE_LINE = 64
HUGE_PAGE = 2 << 20
SLAB_BYTES = 16 << 20

_CAN_FORBID_COPIES = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


@cache
def physical_memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def require_memory(count: int) -> None:
    """The system would promise the memory, and end the process when it is touched."""
    if count > physical_memory():
        raise MemoryError(f"its buffers need {count / 2**30:,.1f} GiB or more")


@cache
def keep_freed_memory() -> None:
    """Have glibc keep the memory of large temporaries, which would otherwise be faulted in anew in each call.

    Once it has freed a block of some size, it serves smaller ones from its heap, and keeps twice that size there.
    """
    np.empty(SLAB_BYTES // 2, np.uint8)


def new_array(shape: Sequence[int], dtype: DType) -> Array:
    require_memory(math.prod(shape) * dtype.itemsize)
    return np.empty(shape, dtype)


def aligned_bytes(count: int) -> Array:
    """Memory that starts on a cache line or, if there is much of it, on a huge page."""
    alignment = HUGE_PAGE if count >= HUGE_PAGE else CACHE_LINE
    memory = np.empty(count + alignment, np.uint8)
    start = -memory.ctypes.data % alignment
    return memory[start : start + count]


def aligned_copy(array: Array, shape: Sequence[int] | None = None) -> Array:
    """A read-only copy in row-major order, broadcast to `shape` if that is given."""
    shape = array.shape if shape is None else shape
    copy = typed(aligned_bytes(math.prod(shape) * array.itemsize), shape, array.dtype)
    copy[...] = array
    copy.setflags(write=False)
    return copy


def bytes_for(shape: Sequence[int], dtype: DType) -> int:
    """The size of an array, in whole cache lines."""
    return (math.prod(shape) * dtype.itemsize // CACHE_LINE + 1) * CACHE_LINE


def typed(memory: Array, shape: Sequence[int], dtype: DType) -> Array:
    return np.ndarray(shape, dtype, memory.data)


def reshaped(array: Array, shape: Sequence[int]) -> Array | None:
    """A view in another shape, if the strides allow one: no new axis may run across a gap in the old ones."""
    if array.flags.c_contiguous:
        return array.reshape(shape)
    if _CAN_FORBID_COPIES:
        try:
            return array.reshape(shape, copy=False)
        except ValueError:
            return None
    known = abs(math.prod(shape))
    cuts = set(accumulate((array.size // known if n < 0 else n for n in shape), mul))
    axes = [(n, stride) for n, stride in zip(array.shape, array.strides, strict=True) if n != 1]
    for elements, (outer, inner) in zip(accumulate((n for n, _ in axes), mul), pairwise(axes), strict=False):
        if outer[1] != inner[0] * inner[1] and elements not in cuts:
            return None
    return array.reshape(shape)


def view_as(array: Array, *shape: int) -> Array:
    """A view in a shape that the strides are known to allow. A copy would never be filled again."""
    view = reshaped(array, shape)
    assert view is not None
    return view


def span_of(array: Array) -> tuple[int, int]:
    """The first address of an array's elements, and the one past the last."""
    low = high = array.ctypes.data
    if array.flags.c_contiguous and array.size:
        return low, low + array.nbytes
    for n, stride in zip(array.shape, array.strides, strict=True):
        low, high = low + min(stride, 0) * (n - 1), high + max(stride, 0) * (n - 1)
    return (low, high + array.itemsize) if array.size else (0, 0)


def broadcast_view(array: Array, shape: tuple[int, ...]) -> Array:
    """As `numpy.broadcast_to`, but still writeable: in a plan, only constants are read-only."""
    if array.shape == shape:
        return array
    array = array if array.ndim else array[None]
    return strided(array, shape, [0 if n == 1 else step for n, step in zip(array.shape, array.strides, strict=True)])


def strided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """As `as_strided`, which takes four times as long as a view of a buffer."""
    if array.flags.c_contiguous and array.size and min(strides, default=0) >= 0:
        return np.ndarray(shape, array.dtype, array, 0, strides)
    return as_strided(array, shape, strides)


def distinct(array: Array) -> Array:
    """What a broadcast array was made from."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


@dataclass(eq=False)
class Block:
    """A part of a slab, and the number of values that live in it."""

    slab: int
    start: int
    size: int
    holders: int = 0


class Arena:
    """Hands out blocks of a few large slabs. Raises MemoryError before they pass the machine's memory."""

    def __init__(self, most: int) -> None:
        self.size, self._slab_bytes = 0, min(most, SLAB_BYTES)
        self._slabs: list[Array] = []
        self._holes: list[tuple[int, int, int]] = []  # slab, start and size, sorted

    def allocate(self, shape: Sequence[int], dtype: DType) -> tuple[Array, Block]:
        size = bytes_for(shape, dtype)
        fitting = [hole for hole in self._holes if hole[2] >= size] or [self._add_slab(max(size, self._slab_bytes))]
        slab, start, room = best = min(fitting, key=lambda hole: hole[2])
        index = self._holes.index(best)
        self._holes[index : index + 1] = [(slab, start + size, room - size)] if room > size else []
        return typed(self._slabs[slab][start:], shape, dtype), Block(slab, start, size)

    def free(self, block: Block) -> None:
        start, end = block.start, block.start + block.size
        index = bisect.bisect(self._holes, (block.slab, start, 0))
        if index < len(self._holes) and self._holes[index][:2] == (block.slab, end):
            end += self._holes.pop(index)[2]
        if index and self._holes[index - 1][0] == block.slab and sum(self._holes[index - 1][1:]) == start:
            index -= 1
            start = self._holes.pop(index)[1]
        self._holes.insert(index, (block.slab, start, end - start))

    def _add_slab(self, size: int) -> tuple[int, int, int]:
        self.size += size
        require_memory(self.size)
        self._slabs.append(aligned_bytes(size))
        self._holes.append((len(self._slabs) - 1, 0, size))
        return self._holes[-1]
