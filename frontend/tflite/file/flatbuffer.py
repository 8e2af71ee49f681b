"""Reads FlatBuffers. Unlike the library's readers it checks every offset, and bounds the work by the file's size."""

import struct
from typing import Any

import numpy as np

from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array

_MOST_READS_PER_BYTE = 8
_FORMATS = {code: struct.Struct(f"<{code}") for code in "?bBHiIqQf"}


def damaged(what: str) -> ConversionError:
    return ConversionError(f"the file is cut short or damaged: {what}; fetch or export it again")


class Flatbuffer:
    """Tables may share their parts, so a small file could ask for endless work. Each read is paid from `allowance`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.allowance = _MOST_READS_PER_BYTE * len(data)

    def root(self) -> "Table":
        return Table(self, self.number("I", 0))

    def number(self, code: str, position: int) -> Any:
        format = _FORMATS[code]
        self.require_inside(position, format.size)
        return format.unpack_from(self.data, position)[0]

    def array(self, code: str, position: int, count: int) -> Array:
        self.require_inside(position, count * _FORMATS[code].size)
        return np.frombuffer(self.data, f"<{code}", count, position)

    def require_inside(self, position: int, size: int) -> None:
        if position < 0 or position + size > len(self.data):
            raise damaged(f"it has {len(self.data)} bytes, but refers to {size} at {position}")

    def pay(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise damaged("its tables refer to far more than it holds")


class Table:
    """Fields are found by their slot, and typed by the codes of `struct`."""

    def __init__(self, file: Flatbuffer, position: int) -> None:
        self.file, self._position = file, position
        start = position - file.number("i", position)
        size = file.number("H", start)
        file.pay(max(size, 4))
        file.require_inside(start, size)
        self._offsets = struct.unpack_from(f"<{size // 2}H", file.data, start)[2:]

    def has_slots_from(self, slot: int) -> bool:
        return any(self._offsets[slot:])

    def number(self, slot: int, code: str, default: float = 0) -> Any:
        position = self._field(slot)
        return self.file.number(code, position) if position else default

    def table(self, slot: int) -> "Table | None":
        return Table(self.file, position) if (position := self._target(slot)) else None

    def view(self, slot: int, code: str) -> Array:
        """Read a vector without charging the allowance, since nothing walks it yet."""
        position = self._target(slot)
        return self.file.array(code, position + 4, self.file.number("I", position) if position else 0)

    def vector(self, slot: int, code: str) -> Array:
        array = self.view(slot, code)
        self.file.pay(array.size)
        return array

    def integers(self, slot: int) -> tuple[int, ...]:
        return tuple(self.vector(slot, "i").tolist())

    def text(self, slot: int) -> str:
        return self.vector(slot, "B").tobytes().decode(errors="replace")

    def tables(self, slot: int) -> list["Table"]:
        first, offsets = self._target(slot) + 4, self.vector(slot, "I").tolist()
        return [Table(self.file, first + 4 * index + offset) for index, offset in enumerate(offsets)]

    def _field(self, slot: int) -> int:
        return self._position + self._offsets[slot] if slot < len(self._offsets) and self._offsets[slot] else 0

    def _target(self, slot: int) -> int:
        position = self._field(slot)
        return position and position + self.file.number("I", position)
