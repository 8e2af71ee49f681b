"""Subgraphs as a flatbuffer. The weights follow its tables, and are streamed from where they lie."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tf2ir.export.tflite.subgraphs import Operator, Subgraph, Tensor
from tf2ir.export.tflite.versions import version_of
from tf2ir.ir import Dim
from tf2ir.ir.pieces import Piece
from tf2ir.ir.shared_weights import MIN_SHARED_BYTES, ArrayKeys
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tflite_schema import BUILTIN_OPS, DTYPES, ENUMS, IDENTIFIER, OPTIONS, VERSION

ALIGNMENT = 16
MAX_FLATBUFFER_BYTES = 2**31 - 1
_SIGNATURE = "serving_default"
_LAST_OLD_CODE = 127
_PREPEND = {"?": "Bool", "b": "Int8", "B": "Uint8", "i": "Int32", "I": "Uint32", "Q": "Uint64", "f": "Float32"}
_OFFSET, _OUTSIDE = "offset", "outside"

Fields = Mapping[int, tuple[str, Any]]
"""For each slot, a code of `struct` and a number, or the offset of something that is written already."""


def encode(main: Subgraph, keys: Sequence[str], size_of: Callable[[Dim], int]) -> list[Piece]:
    """The file. `keys` name the inputs and then the outputs, and `size_of` gives the sizes that it is loaded with."""
    weights = _Weights(main)
    tables = _Encoder(weights, size_of).model(main, keys) if weights.size < MAX_FLATBUFFER_BYTES else b""
    if not tables or len(tables) + weights.size > MAX_FLATBUFFER_BYTES:
        # Buffers then hold positions in the file, which depend on the length of the tables.
        length = len(_Encoder(weights, size_of, ALIGNMENT).model(main, keys))
        tables = _Encoder(weights, size_of, length).model(main, keys)
    return [tables, *weights.pieces]


class _Weights:
    """The part of the file after the tables. Each array is a vector: its length, then its aligned bytes."""

    def __init__(self, main: Subgraph) -> None:
        self.pieces: list[Piece] = []
        self.spans: list[tuple[int, int]] = []
        self.buffers: dict[Tensor, int] = {}
        self.size = 0
        numbers: dict[object, int] = {}
        key_of = ArrayKeys()
        for tensor in (tensor for subgraph in main.with_called() for tensor in subgraph.tensors()):
            if (data := tensor.data) is not None and data.size:
                # Small buffers are not shared, since a quantizer gives each bias a scale of its own.
                key = key_of(data) if data.nbytes >= MIN_SHARED_BYTES else tensor
                self.buffers[tensor] = numbers.get(key) or numbers.setdefault(key, self._add(data))
        self.pieces.append(bytes(ALIGNMENT))  # XNNPACK's kernels read a little past the end of a weight.
        self.size += ALIGNMENT

    def _add(self, data: Array) -> int:
        head = bytes(-(self.size + 4) % ALIGNMENT) + (data.nbytes % 2**32).to_bytes(4, "little")
        self.pieces += head, data.reshape(data.shape or 1)
        self.spans.append((self.size + len(head), data.nbytes))
        self.size += len(head) + data.nbytes
        return len(self.spans)


class _Encoder:
    """With `weights_at`, the position of the weights in the file, they are no part of the flatbuffer."""

    def __init__(self, weights: _Weights, size_of: Callable[[Dim], int], weights_at: int = 0) -> None:
        self._b = flatbuffers.Builder()
        self._weights, self._size_of, self._weights_at = weights, size_of, weights_at
        self._codes: dict[tuple[str, int], int] = {}
        self._subgraphs: dict[Subgraph, int] = {}

    def model(self, main: Subgraph, keys: Sequence[str]) -> bytes:
        self._subgraphs = {subgraph: index for index, subgraph in enumerate(main.with_called())}
        buffers = [self._table({}), *(self._buffer(*span) for span in self._weights.spans)]
        subgraphs = list(map(self._subgraph, self._subgraphs))
        codes = [self._code(*code) for code in self._codes]
        fields = {
            0: ("I", VERSION),
            1: self._tables(codes),
            2: self._tables(subgraphs),
            3: self._text("tf2ir"),
            4: self._tables(buffers),
            7: self._tables([self._signature(main, keys)]),
        }
        root = self._table(fields)
        self._b.Prep(ALIGNMENT, 0)  # The builder then pads its output to a multiple of this.
        self._b.Finish(root, IDENTIFIER)
        return bytes(self._b.Output())

    def _buffer(self, start: int, size: int) -> int:
        if self._weights_at:
            return self._table({1: ("Q", self._weights_at + start), 2: ("Q", size)})
        return self._table({0: (_OUTSIDE, start - 4)})

    def _code(self, name: str, version: int) -> int:
        number = BUILTIN_OPS.index(name)
        return self._table({0: ("b", min(number, _LAST_OLD_CODE)), 2: ("i", version), 3: ("i", number)})

    def _signature(self, main: Subgraph, keys: Sequence[str]) -> int:
        indices = {tensor: index for index, tensor in enumerate(main.tensors())}
        ports = [
            self._table({0: self._text(key), 1: ("I", indices[tensor])})
            for key, tensor in zip(keys, (*main.inputs, *main.outputs), strict=True)
        ]
        count = len(main.inputs)
        return self._table({0: self._tables(ports[:count]), 1: self._tables(ports[count:]), 2: self._text(_SIGNATURE)})

    def _subgraph(self, subgraph: Subgraph) -> int:
        tensors, number = subgraph.tensors(), self._subgraphs[subgraph]
        indices: dict[Tensor | None, int] = {None: -1} | {tensor: index for index, tensor in enumerate(tensors)}

        def listed(some: Sequence[Tensor | None]) -> tuple[str, int]:
            return self._vector([indices[tensor] for tensor in some])

        operators = [self._operator(op, listed(op.inputs), listed(op.outputs)) for op in subgraph.operators]
        fields = {
            0: self._tables(list(map(self._tensor, tensors))),
            1: listed(subgraph.inputs),
            2: listed(subgraph.outputs),
            3: self._tables(operators),
            4: self._text(f"{subgraph.role}_{number}" if number else subgraph.role),
        }
        return self._table(fields)

    def _tensor(self, tensor: Tensor) -> int:
        fields = {
            0: self._vector(list(map(self._size_of, tensor.shape))),
            1: ("b", DTYPES.index(tensor.dtype)),
            2: ("I", self._weights.buffers.get(tensor, 0)),
            3: self._text(tensor.name),
            8: ("?", True),  # It has a rank, so an empty shape is a scalar's.
        }
        if qparams := tensor.qparams:
            zero_points = np.broadcast_to(qparams.zero_points, qparams.scales.shape)
            parts = {
                2: self._vector(qparams.scales, "<f4"),
                3: self._vector(zero_points, "<i8"),
                6: ("i", qparams.axis),
            }
            fields[4] = _OFFSET, self._table(parts)
        if tensor.is_variable:
            fields[5] = "?", True
        if not all(isinstance(size, int) for size in tensor.shape):
            fields[7] = self._vector([size if isinstance(size, int) else -1 for size in tensor.shape])
        return self._table(fields)

    def _operator(self, op: Operator, inputs: tuple[str, int], outputs: tuple[str, int]) -> int:
        code = self._codes.setdefault((op.name, version_of(op)), len(self._codes))
        fields = {0: ("I", code), 1: inputs, 2: outputs}
        if op.name in OPTIONS and op.name != "RESHAPE":  # Its shape is an input.
            kind, known = OPTIONS[op.name]
            slots = {field.name: (slot, field.code) for slot, field in enumerate(known)}
            options = {slots[name][0]: (slots[name][1], self._number(name, x)) for name, x in op.options.items()}
            fields |= {3: ("B", kind), 4: (_OFFSET, self._table(options))}
        return self._table(fields)

    def _number(self, name: str, option: Any) -> Any:
        return ENUMS[name].index(option) if name in ENUMS else self._subgraphs.get(option, option)

    def _table(self, fields: Fields) -> int:
        b = self._b
        b.StartObject(max(fields, default=-1) + 1)
        for slot, (code, value) in fields.items():
            if code == _OFFSET:
                b.PrependUOffsetTRelative(value)
            elif code == _OUTSIDE:  # The builder counts from the end of its bytes, and the value from there onwards.
                b.Prep(4, 0)
                b.PrependUint32(b.Offset() + 4 + value)
            else:
                getattr(b, f"Prepend{_PREPEND[code]}")(value)
            b.Slot(slot)
        return int(b.EndObject())

    def _tables(self, offsets: Sequence[int]) -> tuple[str, int]:
        self._b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._b.PrependUOffsetTRelative(offset)
        return _OFFSET, self._b.EndVector()

    def _vector(self, values: Sequence[int] | Array, dtype: str = "<i4") -> tuple[str, int]:
        return _OFFSET, self._b.CreateNumpyVector(np.array(values, dtype))

    def _text(self, text: str) -> tuple[str, int]:
        return _OFFSET, self._b.CreateString(text, errors="replace")
