"""Records to bytes, in protobuf's wire format with the field numbers of onnx.proto.

The `onnx` package takes longer to import than most models take to convert, and its messages would hold a second
copy of every weight. Here a weight stays an array until it is written.
"""

import struct
from collections.abc import Iterable
from typing import IO, TypeAlias

import numpy as np

from tf2ir.export.onnx_format.records import (
    ELEMENT_TYPES,
    IR_VERSIONS,
    Attribute,
    Initializer,
    ModelRecord,
    NodeRecord,
)
from tf2ir.ir import Symbolic, TensorType
from tf2ir.ir.dims import name_of
from tf2ir.ir.tensor_type import Array, static_shape

Piece: TypeAlias = bytes | Array

_COPIED_BYTES = 1 << 20  # the most that is copied at once, to put a view in row-major order
_INLINE_BYTES = 1024  # shape inference reads small tensors, and cannot follow them to another file
_PAGE_BYTES = 4096  # external tensors start on a page, so that a runtime can map them


def encode(model: ModelRecord, data_file: str | None = None) -> tuple[list[Piece], list[Piece]]:
    """The pieces of the model's file, and of the file named `data_file` that takes the weights if it is given."""
    graph: list[Piece] = [*(_text(1, _node(node)) for node in model.nodes), _text(2, "main")]
    data: list[Piece] = []
    offset = 0
    for initializer in model.initializers:
        array = initializer.array
        if data_file is None or array.nbytes <= _INLINE_BYTES:
            graph += _nested(5, [_tensor_header(initializer), *_nested(9, [array])])
            continue
        gap = -offset % _PAGE_BYTES
        place = {"location": data_file, "offset": str(offset + gap), "length": str(array.nbytes)}
        entries = b"".join(_text(13, _text(1, key) + _text(2, value)) for key, value in place.items())
        graph.append(_text(5, _tensor_header(initializer) + entries + _integer(14, 1)))
        data += [bytes(gap), array]
        offset += gap + array.nbytes
    graph += [_text(11, _value_info(*item)) for item in model.inputs.items()]
    graph += [_text(12, _value_info(*item)) for item in model.outputs.items()]
    header = _integer(1, IR_VERSIONS[model.opset]) + _text(2, "tf2ir")
    return [header, *_nested(7, graph), _text(8, _text(1, "") + _integer(2, model.opset))], data


def byte_count(pieces: Iterable[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def write_pieces(file: IO[bytes], pieces: Iterable[Piece]) -> None:
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
        elif piece.size:
            _write_array(file, piece)


def _write_array(file: IO[bytes], array: Array) -> None:
    if array.nbytes <= _COPIED_BYTES:
        # Gathered in its own memory order first, a transposed kernel is reordered within the cache: twice as fast.
        gathered = array if array.flags.c_contiguous else array.copy("K")
        file.write(np.ascontiguousarray(gathered, array.dtype.newbyteorder("<")).data)
    elif len(array) == 1:
        _write_array(file, array[0])
    else:
        for half in np.array_split(array, 2):
            _write_array(file, half)


def _node(node: NodeRecord) -> bytes:
    inputs = b"".join(_text(1, name) for name in node.inputs)
    attributes = b"".join(_text(5, _text(1, name) + _attribute(value)) for name, value in node.attributes.items())
    return inputs + _text(2, node.output) + _text(3, node.name) + _text(4, node.op_type) + attributes


def _attribute(value: Attribute) -> bytes:
    """The value's field, then the field that says which one that is."""
    if isinstance(value, float):
        return _varint(2 << 3 | 5) + struct.pack("<f", value) + _integer(20, 1)
    if isinstance(value, str):
        return _text(4, value) + _integer(20, 3)
    if isinstance(value, tuple):
        return b"".join(_integer(8, item) for item in value) + _integer(20, 7)
    return _integer(3, value) + _integer(20, 2)


def _tensor_header(initializer: Initializer) -> bytes:
    dims = b"".join(_integer(1, dim) for dim in static_shape(initializer.type.shape))
    return dims + _integer(2, ELEMENT_TYPES[initializer.type.dtype]) + _text(8, initializer.name)


def _value_info(name: str, tensor: TensorType) -> bytes:
    dims = (_integer(1, dim) if isinstance(dim, int) else _text(2, _dim_name(dim)) for dim in tensor.shape)
    shape = b"".join(_text(1, dim) for dim in dims)
    return _text(1, name) + _text(2, _text(1, _integer(1, ELEMENT_TYPES[tensor.dtype]) + _text(2, shape)))


def _dim_name(dim: Symbolic) -> str:
    return name_of(dim) or str(dim)


def _nested(field: int, pieces: list[Piece]) -> list[Piece]:
    return [_varint(field << 3 | 2) + _varint(byte_count(pieces)), *pieces]


def _text(field: int, value: str | bytes) -> bytes:
    content = value.encode() if isinstance(value, str) else value
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _integer(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(int(value) % 2**64)


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 127:
        digits.append(value & 127 | 128)
        value >>= 7
    digits.append(value)
    return bytes(digits)
