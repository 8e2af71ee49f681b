"""Decodes a constant tensor: dense, packed in fewer than 8 bits, bfloat16, or sparse."""

import math
from itertools import pairwise

import numpy as np

from tf2ir.frontend.tflite.file.flatbuffer import Table, damaged
from tf2ir.frontend.tflite.file.model import LiteTensor
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import DTYPE_NAMES, MAX_RANK, Array, DType

MAX_ELEMENTS_PER_FILE_BYTE = 1024
"""This limits the dense size of a sparse tensor."""

_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_IR_DTYPES = {
    **{dtype.name: dtype for dtype in DTYPE_NAMES},
    "int4": np.dtype(np.int8),
    "int2": np.dtype(np.int8),
    "uint4": np.dtype(np.uint8),
}
_INDEX_CODES = {1: "i", 2: "H", 3: "B"}


def dtype_of(tensor: LiteTensor) -> DType:
    """Find the IR's dtype for a tensor's values. bfloat16 is only stored, never computed in."""
    if tensor.unreadable:
        raise ConversionError(f"the tensor {tensor.name!r} has {tensor.unreadable}, which is not supported")
    if tensor.dtype == "bfloat16" and tensor.data.size:
        return np.dtype(np.float32)
    if tensor.dtype not in _IR_DTYPES or (tensor.dtype in _PACKED_BITS and not tensor.data.size):
        raise ConversionError(f"the tensor {tensor.name!r} has the dtype {tensor.dtype}, which is not supported")
    return _IR_DTYPES[tensor.dtype]


def array_of(tensor: LiteTensor) -> Array:
    """Decode a constant, as a view of the file where that is possible."""
    dtype, data, shape = dtype_of(tensor), tensor.data, tensor.shape
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) >= 2**56:
        raise damaged(f"the constant {tensor.name!r} has the shape {list(shape[: MAX_RANK + 1])}")
    flat = None if tensor.sparsity is None else _flat_indices(tensor, tensor.sparsity)
    count = math.prod(shape) if flat is None else len(flat)
    bits = _PACKED_BITS.get(tensor.dtype, 16 if tensor.dtype == "bfloat16" else 8 * dtype.itemsize)
    size = -(-count * bits // 8)
    if data.size < size:
        raise damaged(f"the constant {tensor.name!r} needs {size} bytes, but has {data.size}")
    if bits < 8:  # the first value is in the lowest bits
        shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        elements = ((data[:size, None] << shifts).view(dtype) >> (8 - bits)).ravel()[:count]
    elif tensor.dtype == "bfloat16":
        elements = (data[:size].view(np.uint16).astype(np.uint32) << 16).view(dtype)
    else:
        elements = data[:size] != 0 if dtype.kind == "b" else np.require(data[:size].view(dtype), requirements="A")
    if flat is None:
        return np.reshape(elements, shape)
    dense = np.zeros(math.prod(shape), dtype)
    dense[flat] = elements
    return dense.reshape(shape)


def strings_of(tensor: LiteTensor) -> list[bytes]:
    """Decode strings, which are stored as their count, the offsets of their bounds, and then their bytes."""
    data, count = tensor.data.tobytes(), math.prod(tensor.shape)
    if not count:
        return []
    header = np.frombuffer(data[: 4 * min(max(count, 0) + 2, len(data) // 4)], "<i4").tolist()
    bounds = [4 * len(header), *header[1:], len(data)]
    is_shape = len(tensor.shape) <= MAX_RANK and min(tensor.shape, default=0) >= 0
    if not is_shape or len(header) != count + 2 or header[0] != count or bounds != sorted(bounds):
        raise damaged(f"the strings of {tensor.name!r} do not fit its shape {list(tensor.shape[: MAX_RANK + 1])}")
    return [data[start:stop] for start, stop in pairwise(header[1:])]


def _flat_indices(tensor: LiteTensor, sparsity: Table) -> Array:
    """Find the index of each stored value. The axes, and those of a block, come in some order, each dense or CSR."""
    order, blocked, dimensions, shape = sparsity.integers(0), sparsity.integers(1), sparsity.tables(2), tensor.shape
    rank = len(shape)

    def check(condition: object) -> None:
        if not condition:
            raise damaged(f"the sparse layout of {tensor.name!r} does not fit its shape {list(shape)}")

    check(0 < math.prod(shape) <= MAX_ELEMENTS_PER_FILE_BYTE * len(sparsity.file.data))
    check(sorted(order) == list(range(rank + len(blocked))) and len(dimensions) == len(order))
    check(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked))
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = dimensions[order.index(inner)].number(1, "i")
        check(block > 0 and shape[axis] % block == 0)
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // block, strides[axis] * block
    flat = np.zeros(1, np.int64)
    for axis, dimension in zip(order, dimensions, strict=True):
        if dimension.number(0, "b") == 0:
            check(len(flat) * sizes[axis] <= 8 * len(sparsity.file.data))
            flat = (flat[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
            continue
        segments, indices = _indices(dimension, 2), _indices(dimension, 4)
        check(len(segments) == len(flat) + 1 and segments[0] == 0 and segments[-1] == len(indices))
        check(np.all(np.diff(segments) >= 0) and np.all((indices >= 0) & (indices < sizes[axis])))
        flat = np.repeat(flat, np.diff(segments)) + indices * strides[axis]
    return flat


def _indices(dimension: Table, slot: int) -> Array:
    code, holder = _INDEX_CODES.get(dimension.number(slot, "B")), dimension.table(slot + 1)
    if code is None or holder is None:
        raise damaged("a sparse axis lacks its indices")
    return holder.view(0, code).astype(np.int64)
