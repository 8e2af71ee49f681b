"""Decodes a constant tensor: plain, packed in fewer than 8 bits, bfloat16, or sparse."""

import math

import numpy as np

from tf2ir.frontend.tflite.file.flatbuffer import Table, damaged
from tf2ir.frontend.tflite.file.model import LiteTensor
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import DTYPE_NAMES, MAX_RANK, Array, DType

MAX_ELEMENTS_PER_FILE_BYTE = 1024
"""How far a sparse tensor may grow."""

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_HELD_AS = {
    **{dtype.name: dtype for dtype in DTYPE_NAMES},
    "int4": np.dtype(np.int8),
    "int2": np.dtype(np.int8),
    "uint4": np.dtype(np.uint8),
}
_INDEX_CODES = {1: "i", 2: "H", 3: "B"}


def dtype_of(tensor: LiteTensor) -> DType:
    """The IR's dtype that holds the tensor's values. bfloat16 is only stored, never computed in."""
    if tensor.unreadable:
        raise ConversionError(f"the tensor {tensor.name!r} has {tensor.unreadable}, which is not supported")
    if tensor.dtype == "bfloat16" and tensor.data.size:
        return np.dtype(np.float32)
    if tensor.dtype not in _HELD_AS or (tensor.dtype in _PACKED_BITS and not tensor.data.size):
        raise ConversionError(f"the tensor {tensor.name!r} has the dtype {tensor.dtype}, which is not supported")
    return _HELD_AS[tensor.dtype]


def array_of(tensor: LiteTensor) -> Array:
    """A view of the file where that can be."""
    dtype, data, shape = dtype_of(tensor), tensor.data, tensor.shape
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) >= 2**56:
        raise damaged(f"the constant {tensor.name!r} has the shape {list(shape[: MAX_RANK + 1])}")
    places = None if tensor.sparsity is None else _stored_places(tensor, tensor.sparsity)
    count = math.prod(shape) if places is None else len(places)
    bits = _PACKED_BITS.get(tensor.dtype, 16 if tensor.dtype == "bfloat16" else 8 * dtype.itemsize)
    size = -(-count * bits // 8)
    if data.size < size:
        raise damaged(f"the constant {tensor.name!r} needs {size} bytes, but has {data.size}")
    if bits < 8:  # the first value is in the lowest bits
        elements = (
            (data[:size, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).view(dtype) >> 8 - bits
        ).ravel()[:count]
    elif tensor.dtype == "bfloat16":
        elements = (data[:size].view(np.uint16).astype(np.uint32) << 16).view(dtype)
    else:
        elements = data[:size] != 0 if dtype.kind == "b" else np.require(data[:size].view(dtype), requirements="A")
    if places is None:
        return np.reshape(elements, shape)
    dense = np.zeros(math.prod(shape), dtype)
    dense[places] = elements
    return dense.reshape(shape)


def _stored_places(tensor: LiteTensor, sparsity: Table) -> Array:
    """Where each stored value goes. The axes, and those within a block, are walked in an order, each dense or CSR."""
    order, blocked, levels, shape = sparsity.integers(0), sparsity.integers(1), sparsity.tables(2), tensor.shape
    rank = len(shape)

    def check(condition: object) -> None:
        if not condition:
            raise damaged(f"the sparse layout of {tensor.name!r} does not fit its shape {list(shape)}")

    check(0 < math.prod(shape) <= MAX_ELEMENTS_PER_FILE_BYTE * len(sparsity.file.data))
    check(sorted(order) == list(range(rank + len(blocked))) and len(levels) == len(order))
    check(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked))
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = levels[order.index(inner)].number(1, "i")
        check(block > 0 and shape[axis] % block == 0)
        sizes.append(block)
        steps.append(steps[axis])
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.number(0, "b") == 0:
            check(len(places) * sizes[axis] <= 8 * len(sparsity.file.data))
            places = (places[:, None] + np.arange(sizes[axis]) * steps[axis]).ravel()
            continue
        segments, indices = _indices(level, 2), _indices(level, 4)
        check(len(segments) == len(places) + 1 and segments[0] == 0 and segments[-1] == len(indices))
        check(np.all(np.diff(segments) >= 0) and np.all((indices >= 0) & (indices < sizes[axis])))
        places = np.repeat(places, np.diff(segments)) + indices * steps[axis]
    return places


def _indices(level: Table, slot: int) -> Array:
    code, holder = _INDEX_CODES.get(level.number(slot, "B")), level.table(slot + 1)
    if code is None or holder is None:
        raise damaged("a sparse axis lacks its indices")
    return holder.view(0, code).astype(np.int64)
