"""A checkpoint's values: PREFIX.index and its shards, PREFIX.data-00000-of-00002 and so on."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from tf2ir.frontend.tf_graph.sources.old_checkpoints import OldCheckpoint, old_checkpoint_files, region_of
from tf2ir.frontend.tf_graph.sources.scanning import read_varint
from tf2ir.frontend.tf_graph.sources.sorted_table import masked_checksum, read_table
from tf2ir.frontend.tf_graph.sources.stored import MAX_BYTES_AHEAD, Span, StoredFile, any_case, read_head
from tf2ir.frontend.tf_graph.sources.tensors import Array, decode_layout, finished_tensor, view_bytes, weight_dtype
from tf2ir.ir.errors import ConversionError
from tf2ir.wire.tensorflow_schema import Proto, message_class

_OBJECT_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"


class Bundle:
    """Needs its files only when a value is asked for, so that a model without them can still be looked at."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix.absolute()
        self._index = f"{prefix.name}.index"
        self._shards: dict[int, StoredFile] = {}
        self._values: dict[bytes, Array] = {}

    def read(self, key: bytes) -> Array:
        """The tensor stored under a key, with its checksum checked."""
        if self._old:
            return self._old.read(key)
        if key not in self._values:
            with self._blaming_the_index():
                entry = self._entry(key)
                self._values[key] = self._join_slices(key, entry) if entry.slices else self._read_entry(entry)
        return self._values[key]

    def read_object(self, node_id: int) -> Array:
        """The value of the variable with this index in a TensorFlow 2 object graph."""
        return self.read(self._key_of(node_id))

    def read_objects_ahead(self, node_ids: Iterable[int]) -> None:
        spans: dict[StoredFile, set[Span]] = {}
        try:
            for node_id in node_ids:
                entry = self._entry(self._key_of(node_id))
                spans.setdefault(self._shard(entry), set()).add((entry.offset, entry.size))
        except (ConversionError, DecodeError, OSError):
            self._shards.clear()  # Damage matters only to a variable that is needed, and reading that starts afresh.
            return
        for shard, wanted in spans.items():
            shard.read_ahead(wanted, MAX_BYTES_AHEAD // len(spans))

    def _key_of(self, node_id: int) -> bytes:
        objects = self._objects
        for attribute in objects[node_id].attributes if 0 <= node_id < len(objects) else ():
            if attribute.name == "VARIABLE_VALUE":
                return bytes(attribute.checkpoint_key.encode())
        raise ConversionError(f"{self._index} has no value for it; the variables belong to another model")

    @contextmanager
    def _blaming_the_index(self) -> Iterator[None]:
        try:
            yield
        except DecodeError as error:
            raise ConversionError(f"{self._index} is cut short or damaged: {error}") from None

    @cached_property
    def _old(self) -> OldCheckpoint | None:
        has_index = any_case(self._prefix.with_name(self._index)).is_file()
        files = [] if has_index else old_checkpoint_files(self._prefix)
        return OldCheckpoint(files) if files else None

    @cached_property
    def _table(self) -> dict[bytes, bytes]:
        return read_table(self._existing(self._index).read_bytes())

    @cached_property
    def _objects(self) -> Proto:
        with self._blaming_the_index():
            entry = self._entry(_OBJECT_GRAPH)
            # A string is its length, a checksum of that, and its bytes. The entry's checksum takes a 4-byte length.
            data = self._shard(entry).read(entry.offset, entry.size).tobytes()
            length, start = read_varint(data[:9] + b"\0", 0)
            self._check(entry, (length & 0xFFFFFFFF).to_bytes(4, "little") + data[start:])
            return message_class("TrackableObjectGraph").FromString(data[start + 4 :]).nodes

    def _entry(self, key: bytes) -> Proto:
        if key not in self._table:
            name = key.decode(errors="replace")
            raise ConversionError(f"{self._index} has no entry {name!r}; the variables belong to another model")
        return message_class("BundleEntry").FromString(self._table[key])

    def _read_entry(self, entry: Proto) -> Array:
        dtype, shape, _ = decode_layout(entry.dtype, entry.shape)
        data = self._shard(entry).read(entry.offset, entry.size)
        self._check(entry, data)
        return view_bytes(data, dtype, shape)

    def _check(self, entry: Proto, data: bytes | Array) -> None:
        if masked_checksum(data) != entry.crc32c:
            raise ConversionError(f"{self._shard_name(entry)} is damaged: a tensor fails its checksum; copy it again")

    def _join_slices(self, key: bytes, entry: Proto) -> Array:
        """A partitioned variable, or one larger than a shard, is stored as slices under keys of their own."""
        dtype, shape, _ = decode_layout(entry.dtype, entry.shape)
        parts = [(part.extent, self._entry(_slice_key(key, part.extent))) for part in entry.slices]
        if sum(part.size for _, part in parts) != math.prod(shape) * dtype.itemsize:
            raise DecodeError("the slices of a variable do not cover it")
        whole = np.zeros(shape, weight_dtype(entry.dtype))
        for extents, part in parts:
            region = region_of(extents)
            value = self._read_entry(part)
            if len(region) != whole.ndim or whole[region].shape != value.shape:
                raise DecodeError("a slice does not fit its variable")
            whole[region] = value
        return finished_tensor(whole)

    def _shard_name(self, entry: Proto) -> str:
        header = message_class("BundleHeader").FromString(self._table.get(b"", b""))
        if header.endianness:
            raise ConversionError(f"{self._index} is big-endian; save the model again on a little-endian machine")
        return f"{self._prefix.name}.data-{entry.shard_id:05}-of-{header.num_shards:05}"

    def _shard(self, entry: Proto) -> StoredFile:
        if entry.shard_id not in self._shards:
            self._shards[entry.shard_id] = StoredFile(self._existing(self._shard_name(entry)))
        return self._shards[entry.shard_id]

    def _existing(self, name: str) -> Path:
        path = any_case(self._prefix.with_name(name))
        if not path.is_file():
            raise ConversionError(f"{path} is missing; copy the model with its .index file and all its .data shards")
        if path.stat().st_size:  # a shard of empty tensors is empty
            read_head(path)
        return path


def _slice_key(name: bytes, extents: Proto) -> bytes:
    """The name, rank, starts and lengths in TensorFlow's order-preserving code. A whole axis has length -1."""
    rank = bytes([1, len(extents) & 0xFF]) if extents else b"\0"
    bounds = [_ordered(extent.start) + (_ordered(extent.length) if extent.length else b"\x7f") for extent in extents]
    return b"".join([b"\0", name, b"\0\1", rank, *bounds])


def _ordered(number: int) -> bytes:
    """A number in as few bytes as hold it, after as many one bits as there are bytes, and a zero bit."""
    if number < 0:
        raise DecodeError("a slice has a negative bound")
    width = number.bit_length() // 7 + 1
    return (((1 << width) - 1) << 7 * width | number).to_bytes(width, "big")
