"""Protobuf's wire format, written by hand so that a weight stays an array until it reaches the file."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import IO, TypeAlias

import numpy as np

from tf2ir.ir.tensor_type import Array

Piece: TypeAlias = bytes | Array
"""A run of bytes in a message. An array stands for its elements, in row-major order and little-endian."""

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_MESSAGE_BYTES = 2**31 - 1024  # protobuf's readers stop just short of 2 GB
_COPIED_BYTES = 1 << 21  # the most that is copied at once, to put a view in row-major order
_CACHED_BYTES = 1 << 17
_BATCH_BYTES, _WORTH_A_THREAD = 1 << 19, 1 << 24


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
    blocks = chain.from_iterable(map(_in_order, pieces))
    if byte_count(pieces) < _WORTH_A_THREAD:
        file.writelines(blocks)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1, "tf2ir") as writer:
        written = writer.submit(file.writelines, ())
        while batch := _next_batch(blocks):
            written.result()
            written = writer.submit(file.writelines, batch)
        written.result()


def _next_batch(blocks: Iterator[memoryview]) -> list[memoryview]:
    batch, size = [], 0
    while size < _BATCH_BYTES and (block := next(blocks, None)) is not None:
        batch.append(block)
        size += block.nbytes
    return batch


def _in_order(piece: Piece) -> Iterator[memoryview]:
    if isinstance(piece, bytes):
        yield memoryview(piece)
    elif piece.nbytes > _COPIED_BYTES:
        for part in np.array_split(piece, 2) if len(piece) > 1 else piece:
            yield from _in_order(part)
    elif piece.size:
        is_turned = piece.nbytes > _CACHED_BYTES and len(piece) >= 16 and piece.strides[0] < max(piece.strides)
        little_endian = piece.dtype.newbyteorder("<")
        yield np.ascontiguousarray(_first_axis_innermost(piece) if is_turned else piece, little_endian).data


def _first_axis_innermost(array: Array) -> Array:
    """A copy from which a transposed kernel is put in order up to three times as fast.

    Each row of the result is then read at one stride, within the cache. A power of two would use few of its sets.
    """
    rows = np.empty((*array.shape[1:], len(array) | 16), array.dtype)
    copy = np.moveaxis(rows[..., : len(array)], -1, 0)
    copy[...] = array
    return copy
