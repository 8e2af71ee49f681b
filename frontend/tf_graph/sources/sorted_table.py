"""The sorted table, in LevelDB's format, that indexes a checkpoint."""

from collections.abc import Iterator
from pathlib import Path

import google_crc32c
from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.sources.scanning import read_varint
from tf2ir.frontend.tf_graph.sources.tensors import Array

MAX_KEY_BYTES = 256 << 20
_FOOTER = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


def masked_checksum(data: bytes | Array) -> int:
    """CRC-32C in the form in which TensorFlow stores it."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def is_table(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - len(_MAGIC), 0))
        return file.read() == _MAGIC


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Every key and value of a table. Raises DecodeError."""
    if len(data) < _FOOTER or not data.endswith(_MAGIC):
        raise DecodeError("it does not end as an index does")
    footer = data[-_FOOTER:]
    _, _, position = _read_handle(footer, 0)  # of the meta block, which is unused
    offset, size, _ = _read_handle(footer, position)
    table, reached, key_bytes = {}, 0, 0
    for _, handle in _read_block(data, offset, size):
        offset, size, _ = _read_handle(handle, 0)
        if offset < reached:
            raise DecodeError("its blocks overlap")
        reached = offset + size
        for key, value in _read_block(data, offset, size):
            key_bytes += len(key)
            if key_bytes > MAX_KEY_BYTES:
                raise DecodeError(f"its names pass the limit of {MAX_KEY_BYTES >> 20} MiB")
            table[key] = value
    return table


def _read_handle(data: bytes, position: int) -> tuple[int, int, int]:
    offset, position = read_varint(data, position)
    return offset, *read_varint(data, position)


def _read_block(data: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """A block is its entries, their restart points, the count of those, a compression byte and a checksum."""
    end = offset + size
    if size < 4 or end + 5 > len(data):
        raise DecodeError("a block lies outside the file")
    if masked_checksum(data[offset : end + 1]) != int.from_bytes(data[end + 1 : end + 5], "little"):
        raise DecodeError("a block fails its checksum")
    block = _inflate(data[offset:end]) if data[end] else data[offset:end]
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    key, position = b"", 0
    while position < end:
        shared, position = read_varint(block, position)
        added, position = read_varint(block, position)
        length, position = read_varint(block, position)
        value = position + added
        if shared > len(key) or value + length > end:
            raise DecodeError("an entry lies outside its block")
        key, position = key[:shared] + block[position:value], value + length
        yield key, block[value:position]


def _inflate(data: bytes) -> bytes:
    """Undo Snappy, which Google's own builds apply: literals, and copies of earlier bytes."""
    size, position = read_varint(data, 0)
    result = bytearray()
    while position < len(data):
        upper, kind = divmod(data[position], 4)
        width = (max(upper - 59, 0), 1, 2, 4)[kind]
        number = int.from_bytes(data[position + 1 : position + 1 + width], "little")
        position += 1 + width
        if kind == 0:
            length = (number if width else upper) + 1
            result += data[position : position + length]
            position += length
            continue
        length, distance = (upper % 8 + 4, upper // 8 * 256 + number) if kind == 1 else (upper + 1, number)
        if not 0 < distance <= len(result):
            raise DecodeError("a compressed block copies from outside itself")
        start = len(result) - distance
        result += (result[start : start + length] * (length // distance + 1))[:length]
    if len(result) != size:
        raise DecodeError("a compressed block has the wrong length")
    return bytes(result)
