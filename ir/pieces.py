"""Streams a file that is made of bytes and arrays, so that no weight is copied whole."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, TypeAlias

import numpy as np

from tf2ir.ir.tensor_type import Array

Piece: TypeAlias = bytes | Array
"""A run of bytes in a file. An array stands for its elements, in row-major order and little-endian."""

_COPIED_BYTES = 1 << 21  # the most that is copied at once, to put a view in row-major order
_CACHED_BYTES, _TILE_ROWS = 1 << 16, 128
_BATCH_BYTES, _WORTH_A_THREAD = 1 << 19, 1 << 24


def byte_count(pieces: Iterable[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def write_pieces(file: IO[bytes], pieces: Sequence[Piece]) -> None:
    out_of_order = (x for x in pieces if not isinstance(x, bytes) and not x.flags.c_contiguous)
    write_blocks(file, in_order(pieces), byte_count(out_of_order))


def in_order(pieces: Iterable[Piece]) -> Iterator[memoryview]:
    """The bytes that the pieces stand for, in blocks that are small enough to stay in the cache."""
    return chain.from_iterable(map(_in_order, pieces))


def write_blocks(file: IO[bytes], blocks: Iterator[memoryview], work: int) -> None:
    """If making the blocks takes `work` on many bytes, another thread writes one batch while this makes the next."""
    if work < _WORTH_A_THREAD:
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
        yield np.ascontiguousarray(_in_tiles(piece) if is_turned else piece, piece.dtype.newbyteorder("<")).data


def _in_tiles(array: Array) -> Array:
    """Put a transposed kernel in order, up to five times as fast as one copy does.

    Each tile goes through a buffer whose rows are read at one stride, within the first cache. A stride that is a power
    of two would use few of its sets.
    """
    result = np.empty(array.shape, array.dtype)
    step = max(_TILE_ROWS // array[0, 0].size, 1)
    rows = np.empty((step, *array.shape[2:], len(array) | 16), array.dtype)
    buffer = rows[..., : len(array)].transpose(-1, *range(array.ndim - 1))
    for start in range(0, array.shape[1], step):
        tile = buffer[:, : array.shape[1] - start]
        tile[...] = array[:, start : start + step]
        result[:, start : start + step] = tile
    return result
