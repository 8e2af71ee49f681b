"""Protobuf's wire format, written by hand so that a weight stays an array until it reaches the file."""

import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import IO, TypeAlias

import numpy as np

from tf2ir.ir.tensor_type import Array

Piece: TypeAlias = bytes | Array
"""A stretch of a message. An array stands for its cells, in row-major order and little-endian."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_MESSAGE_BYTES = 2**31 - 1
_COPIED_BYTES = 1 << 20  # the most that is copied at once, to put a view in row-major order


@lru_cache(1024)
def varint(value: int) -> bytes:
    digits = bytearray()
    while value > 127:
        digits.append(value & 127 | 128)
        value >>= 7
    digits.append(value)
    return bytes(digits)


def integer_field(number: int, value: int) -> bytes:
    return varint(number << 3 | VARINT) + varint(int(value) % 2**64)


def float_field(number: int, value: float) -> bytes:
    return varint(number << 3 | FIXED32) + struct.pack("<f", value)


def text_field(number: int, value: str | bytes) -> bytes:
    """A string, bytes, or a message that is already encoded."""
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | DELIMITED) + varint(len(content)) + content


def nested_field(number: int, pieces: list[Piece]) -> list[Piece]:
    return [varint(number << 3 | DELIMITED) + varint(byte_count(pieces)), *pieces]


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
