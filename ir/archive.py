"""The `.tfir` file: a header, the printed graph, its weights, and a checksum. docs/tfir.md has the format."""

import math
import mmap
import os
import struct
import zlib
from collections.abc import Hashable, Iterator
from typing import BinaryIO

import numpy as np

from tf2ir.ir.errors import ConversionError
from tf2ir.ir.graph import Graph
from tf2ir.ir.ops.base import require
from tf2ir.ir.parser import parse
from tf2ir.ir.pieces import Piece, byte_count, in_order, write_blocks
from tf2ir.ir.printer import statements
from tf2ir.ir.shared_weights import ArrayKeys
from tf2ir.ir.tensor_type import Array, TensorType, static_shape

MAGIC = b"TFIR\r\n\x1a\n"
VERSION = 2
_HEADER = struct.Struct("<8sIQ")  # magic, version, bytes of text
_CHECKSUM = struct.Struct("<I")
_MAY_MAP = os.name != "nt"  # Windows lets nobody replace a file that is mapped
_ALIGNMENT = 64
_CHUNK = 1 << 20


def write_archive(graph: Graph, file: BinaryIO) -> None:
    pieces = list(_pieces(graph))
    write_blocks(file, _with_checksum(in_order(pieces)), byte_count(pieces))


def _with_checksum(blocks: Iterator[memoryview]) -> Iterator[memoryview]:
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
        yield block
    yield memoryview(_CHECKSUM.pack(checksum))


def _pieces(graph: Graph) -> Iterator[Piece]:
    arrays: list[Array] = []
    starts: dict[Hashable, int] = {}
    key_of, offset = ArrayKeys(), 0

    def store(array: Array) -> str:
        nonlocal offset
        if (key := key_of(array)) not in starts:
            arrays.append(array)
            starts[key], offset = offset, _aligned(offset + array.nbytes)
        return f"data={starts[key]}"

    text = "".join(f"{line}\n" for line in statements(graph, store)).encode()
    head = _HEADER.pack(MAGIC, VERSION, len(text)) + text
    yield head.ljust(_aligned(len(head)), b"\0")
    for array in arrays:
        yield array
        yield bytes(-array.nbytes % _ALIGNMENT)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


def read_archive(path: str | os.PathLike[str]) -> Graph:
    """The graph in a `.tfir` file. Its weights are views of the mapped file."""
    try:
        with open(path, "rb") as file:
            text_length = _check(file, str(path))
            file.seek(0)
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if _MAY_MAP else file.read()
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror}; check the path") from None
    text_end = _HEADER.size + text_length
    weights = memoryview(mapped)[_aligned(text_end) : -_CHECKSUM.size]

    def fetch(offset: int, declared: TensorType) -> Array:
        shape = static_shape(declared.shape)
        end = offset + math.prod(shape) * declared.dtype.itemsize
        require(0 <= offset <= end <= len(weights), f"the weights of {declared} at {offset} lie outside the file")
        return np.frombuffer(weights[offset:end], declared.dtype).reshape(shape)

    return parse(mapped[_HEADER.size : text_end].decode(errors="replace"), str(path), fetch)


def _check(file: BinaryIO, path: str) -> int:
    """Check the header and the checksum, and return the length of the text."""
    header = file.read(_HEADER.size)
    if not header.startswith(MAGIC):
        cause = "is not a .tfir file" if header else "is empty"
        if header.startswith(b"version https://git"):
            cause = "is a Git LFS pointer, and `git lfs pull` fetches the real file"
        raise ConversionError(f"{path} {cause}; `tf2ir convert MODEL -o NAME.tfir` writes one")
    damaged = ConversionError(f"{path} is damaged or cut short: its checksum is wrong; copy or convert it again")
    remaining = os.fstat(file.fileno()).st_size - _HEADER.size - _CHECKSUM.size
    if remaining < 0:
        raise damaged
    _, version, text_length = _HEADER.unpack(header)
    if version > VERSION:
        raise ConversionError(f"{path} has format version {version}, newer than this tf2ir's {VERSION}; upgrade tf2ir")
    checksum = zlib.crc32(header)
    # Reading, unlike touching the map, leaves the weights out of this process's memory.
    for start in range(0, remaining, _CHUNK):
        checksum = zlib.crc32(file.read(min(_CHUNK, remaining - start)), checksum)
    if file.read() != _CHECKSUM.pack(checksum) or text_length > remaining:
        raise damaged
    return int(text_length)
