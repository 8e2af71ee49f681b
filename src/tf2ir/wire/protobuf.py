"""Protobuf's wire format, written by hand so that a weight stays an array until it reaches the file."""

import struct
from functools import lru_cache

from tf2ir.ir.pieces import Piece, byte_count

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_MESSAGE_BYTES = 2**31 - 1024  # protobuf's readers stop just short of 2 GB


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
