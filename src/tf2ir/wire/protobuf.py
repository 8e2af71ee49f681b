"""Protobuf's wire format, written by hand so that a weight stays an array until it reaches the file."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import IO, TypeAlias

import numpy as np

from tf2ir.ir.tensor_type import Array

Piece: TypeAlias = bytes | Array
"""A stretch of a message. An array stands for its cells, in row-major order and little-endian."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_MESSAGE_BYTES = 2**31 - 1
_COPIED_BYTES = 1 << 21  # the most that is copied at once, to put a view in row-major order
_CACHED_BYTES = 1 << 17
_WORTH_A_THREAD = 1 << 24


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


def write_pieces(file: IO[bytes], pieces: Sequence[Piece]) -> None:
    """In a large file, another thread writes one batch while this one puts the next in order."""
    if byte_count(pieces) < _WORTH_A_THREAD:
        for batch in _batches(pieces):
            file.writelines(batch)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "tf2ir") as writer:
        written = writer.submit(file.writelines, ())
        for batch in _batches(pieces):
            written.result()
            written = writer.submit(file.writelines, batch)
        written.result()


def _batches(pieces: Iterable[Piece]) -> Iterator[list[memoryview]]:
    batch: list[memoryview] = []
    size = 0
    for piece in pieces:
        for block in [memoryview(piece)] if isinstance(piece, bytes) else _in_order(piece):
            batch.append(block)
            if (size := size + block.nbytes) >= _COPIED_BYTES:
                yield batch
                batch, size = [], 0
    yield batch


def _in_order(array: Array) -> Iterator[memoryview]:
    if array.nbytes > _COPIED_BYTES:
        for part in np.array_split(array, 2) if len(array) > 1 else array:
            yield from _in_order(part)
    elif array.size:
        is_transposed = array.nbytes > _CACHED_BYTES and array.strides[0] < max(array.strides)
        gathered = _first_axis_innermost(array) if is_transposed else array
        yield np.ascontiguousarray(gathered, array.dtype.newbyteorder("<")).data


def _first_axis_innermost(array: Array) -> Array:
    """A copy from which a transposed kernel is put in order three times as fast.

    Each row of the result is then read at one stride, within the cache. A power of two would use few of its sets.
    """
    rows = np.empty((*array.shape[1:], len(array) | 16), array.dtype)
    copy = np.moveaxis(rows[..., : len(array)], -1, 0)
    copy[...] = array
    return copy
