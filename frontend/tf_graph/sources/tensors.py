"""TensorFlow's dtypes, shapes and tensors, as NumPy's."""

import math
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.sources.scanning import read_varint
from tf2ir.ir.errors import ConversionError
from tf2ir.ir.tensor_type import Array as Array
from tf2ir.wire.tensorflow_schema import DATA_TYPES, REFERENCE_OFFSET, Proto, message_class

DeclaredShape: TypeAlias = tuple[int | None, ...] | None
"""None stands for an unknown size, or for an unknown rank."""

MAX_RANK = 32
MAX_REPEATED_BYTES = 1 << 30
"""How far constants that are stored as a short list, whose last value repeats, may grow."""

_MOST_REPEATED_STRINGS = 1 << 20
_BFLOAT16 = np.dtype("V2")
_RENAMED = {"FLOAT": "float32", "DOUBLE": "float64", "HALF": "float16"}
# The field that lists a tensor's values. A quantized type is read as its integers.
_VALUE_FIELDS = {
    "float16": "half_val",
    _BFLOAT16.name: "half_val",
    "float32": "float_val",
    "float64": "double_val",
    "bool": "bool_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    **dict.fromkeys(["int8", "int16", "int32", "uint8", "uint16"], "int_val"),
}


@lru_cache(256)
def dtype_name(code: int) -> str:
    """What TensorFlow's Python API calls a DataType: float32, quint8, string."""
    base = code - REFERENCE_OFFSET if code > REFERENCE_OFFSET else code
    if not 0 <= base < len(DATA_TYPES):
        return f"number {code}"
    return _RENAMED.get(DATA_TYPES[base], DATA_TYPES[base].lower())


@lru_cache(256)
def decode_dtype(code: int) -> np.dtype[Any]:
    """The NumPy dtype that holds a DataType. NumPy has no bfloat16, and float32 holds all its values."""
    name = dtype_name(code).removeprefix("q").replace("bfloat16", "float32")
    if name not in _VALUE_FIELDS:
        raise ConversionError(f"dtype {name} is not supported; use float16, float32, float64, an integer or bool")
    return np.dtype(name)


def weight_dtype(code: int) -> np.dtype[Any]:
    """A stored value may be complex too."""
    return np.dtype(dtype_name(code)) if dtype_name(code).startswith("complex") else decode_dtype(code)


def decode_shape(shape: Proto) -> DeclaredShape:
    """The sizes of a TensorShapeProto."""
    if shape.unknown_rank:
        return None
    if len(shape.dim) > MAX_RANK:
        raise ConversionError(f"a shape has {len(shape.dim)} axes, and the limit is {MAX_RANK}")
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def decode_layout(dtype_code: int, shape: Proto) -> tuple[np.dtype[Any], tuple[int, ...], int]:
    """The dtype, sizes and byte count of a tensor as it is stored."""
    return _layout(dtype_code, shape.SerializeToString())


@lru_cache(1024)  # a network's tensors have few distinct shapes
def _layout(dtype_code: int, shape: bytes) -> tuple[np.dtype[Any], tuple[int, ...], int]:
    dtype = _BFLOAT16 if dtype_name(dtype_code) == "bfloat16" else weight_dtype(dtype_code)
    declared = decode_shape(message_class("Shape").FromString(shape))
    sizes = tuple(size for size in declared or () if size is not None)
    if sizes != declared:
        raise ConversionError("a stored tensor has an unknown shape")
    if math.prod(filter(None, sizes)) >= 1 << 59:
        raise ConversionError(f"a stored tensor has the impossible shape {list(sizes)}")
    return dtype, sizes, math.prod(sizes) * dtype.itemsize


def view_bytes(data: Array, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    """Stored bytes as a read-only tensor, with no copy."""
    if data.nbytes != math.prod(shape) * dtype.itemsize:
        raise ConversionError(f"{data.nbytes} bytes do not make a {dtype} tensor of shape {list(shape)}")
    return finished_tensor((data != 0 if dtype.kind == "b" else data.view(dtype)).reshape(shape))


def finished_tensor(array: Array) -> Array:
    """Read-only, and with bfloat16 as the upper halves of float32."""
    if array.dtype == _BFLOAT16:
        array = np.asarray(array.view(np.uint16).astype(np.uint32) * np.uint32(1 << 16), np.uint32).view(np.float32)
    array.setflags(write=False)
    return array


def repeated_bytes(tensor: Proto) -> int:
    """The size of a tensor without `tensor_content`, beyond the values that it lists."""
    dtype, _, size = decode_layout(tensor.dtype, tensor.tensor_shape)
    return size - len(_listed(tensor, dtype)) * dtype.itemsize


@lru_cache(32)  # NumPy works out a dtype's name anew each time
def _value_field(dtype: np.dtype[Any]) -> str:
    return _VALUE_FIELDS[dtype.name]


def _listed(tensor: Proto, dtype: np.dtype[Any]) -> Any:
    if dtype.kind != "c":
        return getattr(tensor, _value_field(dtype))
    parts = (tensor.scomplex_val if dtype == np.complex64 else tensor.dcomplex_val)[:]
    return list(map(complex, parts[::2], parts[1::2]))


def decode_strings(tensor: Proto) -> Array:
    """Decode strings into an array of bytes. As `tensor_content`, they are their lengths and then themselves."""
    _, shape, _ = decode_layout(DATA_TYPES.index("UINT8"), tensor.tensor_shape)
    count, items, content = math.prod(shape), tensor.string_val[:], tensor.tensor_content
    if count > len(content) + len(items) + _MOST_REPEATED_STRINGS or len(items) > count:
        raise ConversionError(f"a tensor of shape {list(shape)} lists {len(items)} strings")
    if content:
        lengths, position = [], 0
        try:
            for _ in range(count):
                length, position = read_varint(content, position)
                lengths.append(length)
        except DecodeError:
            raise ConversionError("a tensor of strings is cut short") from None
        items = [content[start:stop] for start, stop in pairwise(accumulate(lengths, initial=position))]
    return np.array(items + (items[-1:] or [b""]) * (count - len(items)), object).reshape(shape)


def decode_tensor(tensor: Proto, room: int = MAX_REPEATED_BYTES) -> Array:
    """The read-only value of a TensorProto. `room` is how many bytes may be filled by repeating its last value."""
    dtype, shape, size = decode_layout(tensor.dtype, tensor.tensor_shape)
    if content := tensor.tensor_content:
        return view_bytes(np.frombuffer(content, np.uint8), dtype, shape)
    listed, count = _listed(tensor, dtype), math.prod(shape)
    if len(listed) > count:
        raise ConversionError(f"a tensor of shape {list(shape)} lists {len(listed)} values")
    if size - len(listed) * dtype.itemsize > room:
        raise ConversionError(
            f"a constant of shape {list(shape)} takes {size / 2**30:,.1f} GiB, but its values are not in the file; "
            f"the limit for all such constants together is {MAX_REPEATED_BYTES >> 30} GiB"
        )
    if dtype in (np.float16, _BFLOAT16):  # listed as bit patterns
        values = np.array(listed[:], np.int32).astype(np.uint16).view(dtype)
    else:  # narrow integers are listed as int32
        values = np.array(listed[:], np.int32 if dtype.itemsize < 4 else dtype).astype(dtype, copy=False)
    values = finished_tensor(values)
    if len(values) == count:
        return values.reshape(shape)
    array = np.full(shape, values[-1] if len(values) else 0, values.dtype)
    array.reshape(-1)[: len(values)] = values
    return finished_tensor(array)
