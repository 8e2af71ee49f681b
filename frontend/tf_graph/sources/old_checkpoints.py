"""The checkpoints of TensorFlow up to 0.11, and of `SaverDef.V1`: sorted tables that hold the tensors themselves."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.sources.scanning import fields
from tf2ir.frontend.tf_graph.sources.sorted_table import read_table
from tf2ir.frontend.tf_graph.sources.tensors import Array, decode_layout, decode_tensor, finished_tensor, weight_dtype
from tf2ir.ir.errors import ConversionError
from tf2ir.wire.tensorflow_schema import Proto, message_class


def old_checkpoint_files(prefix: Path) -> list[Path]:
    """The one file, or its shards PREFIX-00000-of-00002 and so on."""
    if prefix.is_file():
        return [prefix]
    return sorted(path for path in prefix.parent.glob("*-?????-of-?????") if path.name[:-15] == prefix.name)


def region_of(extents: Proto) -> tuple[slice, ...]:
    """An extent without a length is a whole axis."""
    return tuple(slice(e.start, e.start + e.length if e.length else None) for e in extents)


class OldCheckpoint:
    def __init__(self, files: list[Path]) -> None:
        self._files = files

    def read(self, key: bytes) -> Array:
        try:
            return self._joined(key)
        except DecodeError as error:
            raise ConversionError(f"the V1 checkpoint {self._files[0].name} is cut short or damaged: {error}") from None

    def _joined(self, key: bytes) -> Array:
        if key not in self._entries:
            name = key.decode(errors="replace")
            raise ConversionError(f"{self._files[0].name} has no entry {name!r}; the variables belong to another model")
        whole, parts = self._entries[key]
        dtype, shape = weight_dtype(whole.dtype), decode_layout(whole.dtype, whole.tensor_shape)[1]
        if math.prod(shape) > sum(len(data) for _, data in parts):
            raise DecodeError("a variable has fewer values than elements")
        value, filled = np.zeros(shape, dtype), 0
        for stated, data in parts:
            extents = message_class("Slice").FromString(stated).extent
            if len(extents) != len(shape):
                raise DecodeError("a slice does not fit its variable")
            region: Any = (*region_of(extents), ...)  # a view, of a scalar too
            elements = value[region]
            tensor = message_class("TensorProto").FromString(data)
            tensor.dtype = whole.dtype
            tensor.ClearField("tensor_shape")
            tensor.tensor_shape.dim.add(size=elements.size)
            elements[...] = decode_tensor(tensor, room=0).reshape(elements.shape)
            filled += elements.size
        if filled != value.size:
            raise DecodeError("the slices of a variable do not cover it")
        return finished_tensor(value)

    @cached_property
    def _entries(self) -> dict[bytes, tuple[Proto, list[tuple[bytes, bytes]]]]:
        """For each name, a tensor with its dtype and shape, and the extents and values of each slice."""
        entries: dict[bytes, tuple[Proto, list[tuple[bytes, bytes]]]] = {}
        for path in self._files:
            table = read_table(path.read_bytes())
            index = _field(table.pop(b"", b""), 1)
            for item in (index[f.start : f.end] for f in fields(index, 0, len(index)) if f.number == 1):
                whole = message_class("TensorProto")(dtype=int.from_bytes(_field(item, 3)[:1]))
                whole.tensor_shape.ParseFromString(_field(item, 2))
                entries.setdefault(_field(item, 1), (whole, []))
            for item in (_field(value, 2) for value in table.values()):
                if _field(item, 1) in entries:
                    entries[_field(item, 1)][1].append((_field(item, 2), _field(item, 3)))
        return entries


def _field(message: bytes, number: int) -> bytes:
    return next((message[f.start : f.end] for f in fields(message, 0, len(message)) if f.number == number), b"")
