"""Streams a file that is made of bytes and arrays, so that no weight is copied whole."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, TypeAlias

import numpy as np

from tf2ir.ir.tensor_type import Array

Piece: TypeAlias = bytes | Array
"""A run of bytes in a file. An array stands for its elements, in row-major order and little-endian."""

_COPIED_BYTES = 1 << 21  # the most that is copied at once, to put a view in row-major order
_CACHED_BYTES = 1 << 17
_BATCH_BYTES, _WORTH_A_THREAD = 1 << 19, 1 << 24


def byte_count(pieces: Iterable[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def write_pieces(file: IO[bytes], pieces: Sequence[Piece]) -> None:
    write_blocks(file, in_order(pieces), byte_count(pieces))


def in_order(pieces: Iterable[Piece]) -> Iterator[memoryview]:
    """The bytes that the pieces stand for, in blocks that are small enough to stay in the cache."""
    return chain.from_iterable(map(_in_order, pieces))


def write_blocks(file: IO[bytes], blocks: Iterator[memoryview], size: int) -> None:
    """If there are many bytes, another thread writes one batch while this one makes the next."""
    if size < _WORTH_A_THREAD:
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
