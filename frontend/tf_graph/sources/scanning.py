"""Just enough of protobuf's wire format to parse a file without its weights passing through the parser."""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple, TypeAlias

from google.protobuf.message import DecodeError

from tf2ir.wire.protobuf import DELIMITED, FIXED32, FIXED64, VARINT, text_field
from tf2ir.wire.tensorflow_schema import Proto, message_class

Bytes: TypeAlias = bytes | mmap

_FIXED_WIDTHS = {FIXED64: 8, FIXED32: 4}
_WIRE_TYPES = {VARINT, DELIMITED, *_FIXED_WIDTHS}
_SMALL = 8192  # a field below this many bytes is cheaper to copy than to look into
_FEW_CONSTANTS = 1 << 22  # A smaller SavedModel is mostly nodes, since its variables have files of their own.

# The ways from a file down to the contents of its constants.
_WAYS_TO_WEIGHTS = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {2: "GraphDef"},
    "GraphDef": {1: "NodeDef", 2: "FunctionLibrary"},
    "FunctionLibrary": {1: "FunctionDef"},
    "FunctionDef": {3: "NodeDef"},
    "NodeDef": {5: "AttrEntry"},
    "AttrEntry": {2: "AttrValue"},
    "AttrValue": {8: "TensorProto"},
    "TensorProto": {4: "content"},
}
_NODE_OP = 2


class Field(NamedTuple):
    """A field of a message, with the offsets of its tag, of its payload and of its end."""

    number: int
    wire_type: int
    tag: int
    start: int
    end: int


def read_varint(data: Bytes, position: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    value = shift = 0
    for byte in data[position : position + 10]:
        position += 1
        if byte < 0x80:
            return value | byte << shift, position
        value |= (byte & 0x7F) << shift
        shift += 7
    raise DecodeError("a number is cut short")


def fields(data: Bytes, position: int, end: int, smallest: int = 0) -> Iterator[Field]:
    """The fields of the message between two offsets, but for those of fewer than `smallest` bytes."""
    while position < end:
        tag = position
        key, start = (byte, tag + 1) if (byte := data[tag]) < 0x80 else read_varint(data, tag)
        number, wire_type = key >> 3, key & 7
        if not number or wire_type not in _WIRE_TYPES:
            raise DecodeError(f"no protobuf field starts at byte {tag:,}")
        if wire_type == DELIMITED:
            length, start = read_varint(data, start)
            position = start + length
        else:
            position = read_varint(data, start)[1] if wire_type == VARINT else start + _FIXED_WIDTHS[wire_type]
        if position > end:
            raise DecodeError(f"the field at byte {tag:,} is cut short: {position - end:,} bytes are missing")
        if position - start >= smallest:
            yield Field(number, wire_type, tag, start, position)


def parse_without_weights(data: Bytes, kind: str) -> tuple[Proto, list[tuple[int, int]]]:
    """A message in which each large Const has a `span` of `data` in place of its `tensor_content`, and those spans."""
    if kind == "SavedModel" and len(data) < _FEW_CONSTANTS:
        return message_class(kind).FromString(data[:]), []
    spans: list[tuple[int, int]] = []
    return message_class(kind).FromString(_without_weights(data, 0, len(data), kind, spans)), spans


def _without_weights(data: Bytes, start: int, end: int, kind: str, spans: list[tuple[int, int]]) -> bytes:
    if kind == "NodeDef" and not any(
        field.number == _NODE_OP and data[field.start : field.end] == b"Const" for field in fields(data, start, end)
    ):
        return data[start:end]
    pieces, copied, ways = [], start, _WAYS_TO_WEIGHTS[kind]
    for field in fields(data, start, end, _SMALL):
        if field.number not in ways:
            continue
        pieces.append(data[copied : field.tag])
        copied = field.end
        if ways[field.number] == "content":
            spans.append((field.start, field.end - field.start))
            span = {"start": field.start, "length": field.end - field.start}
            pieces.append(message_class("TensorProto")(span=span).SerializeToString())
        else:
            inner = _without_weights(data, field.start, field.end, ways[field.number], spans)
            pieces.append(text_field(field.number, inner))
    return b"".join([*pieces, data[copied:end]])
