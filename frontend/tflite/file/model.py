"""A TFLite model's subgraphs, tensors and operators, with every index checked and every name made unique."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tf2ir.frontend.tflite.file.flatbuffer import Flatbuffer, Table, damaged
from tf2ir.frontend.tflite.file.options import named, read_options
from tf2ir.ir import ConversionError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tflite_schema import BUILTIN_OPS, DTYPES, IDENTIFIER, SECOND_UNION, VERSION

T = TypeVar("T")

_HYBRID_OPS = {op for op in BUILTIN_OPS if op.endswith(("LSTM", "RNN", "SVDF", "CONNECTED", "CONV_2D", "G_LOOKUP"))}


@dataclass(eq=False, slots=True)
class LiteTensor:
    """`shape` has 1 where `shape_signature` has None. `data` is empty unless the tensor is a constant."""

    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    shape_signature: tuple[int | None, ...]
    data: Array
    is_variable: bool
    scales: Array
    zero_points: Array
    quantized_axis: int
    sparsity: Table | None
    unreadable: str
    """Names the feature of the tensor that tf2ir cannot read, if any."""


@dataclass(eq=False, slots=True)
class Operator:
    """An operator has the name of its first output. An input is None where it is left out."""

    name: str
    op: str
    inputs: list[LiteTensor | None]
    outputs: list[LiteTensor]
    intermediates: list[LiteTensor]
    options: dict[str, Any]
    has_unknown_options: bool
    custom_options: bytes | None
    """A builtin op has None."""

    @property
    def sources(self) -> list[LiteTensor]:
        return [tensor for tensor in self.inputs if tensor]

    @property
    def subgraphs(self) -> list[int]:
        named = [index for name, index in self.options.items() if name.endswith("_subgraph")]
        return [*named, *self.options.get("branches", ())]


@dataclass(eq=False)
class LiteSubgraph:
    index: int
    tensors: list[LiteTensor]
    inputs: list[LiteTensor]
    outputs: list[LiteTensor]
    operators: list[Operator]


@frozen
class LiteSignature:
    subgraph: LiteSubgraph
    inputs: dict[str, LiteTensor]
    outputs: dict[str, LiteTensor]


class LiteModel:
    def __init__(self, data: bytes) -> None:
        if data[4:8] != IDENTIFIER:
            is_pointer = data.startswith(b"version https://git-lfs")
            cause = "it is a Git LFS pointer" if is_pointer else "it lacks the mark TFL3"
            raise ConversionError(f"this is no TFLite model: {cause if data else 'it is empty'}; fetch it again")
        self.data = data
        self._file = Flatbuffer(data)
        root = self._file.root()
        if (version := root.number(0, "I")) != VERSION:
            raise ConversionError(f"its schema has the version {version}, and only 3 is known; export it again")
        self._codes = [_op_code(table) for table in root.tables(1)]
        self._buffers = [self._bytes(table, 0, 1) for table in root.tables(4)]
        self.subgraphs = [self._subgraph(index, table) for index, table in enumerate(root.tables(2))]
        _at(self.subgraphs, 0, "subgraph")
        for subgraph in self.subgraphs:
            for index in (index for operator in subgraph.operators for index in operator.subgraphs):
                _at(self.subgraphs, index, "subgraph")
        self.signatures = {table.text(2): self._signature(table) for table in root.tables(7)}

    def reachable(self, operators: Iterable[Operator]) -> list[Operator]:
        """List the operators, and those of the subgraphs that they call at any depth."""
        found, seen = list(operators), set()
        for operator in found:
            for index in operator.subgraphs:
                if index not in seen:
                    seen.add(index)
                    found += self.subgraphs[index].operators
        return found

    def _bytes(self, table: Table, slot: int, offset_slot: int) -> Array:
        """Read a buffer or custom options, which follow the flatbuffer in a model past 2 GB."""
        offset = table.number(offset_slot, "Q")
        return (
            self._file.array("B", offset, table.number(offset_slot + 1, "Q")) if offset > 1 else table.view(slot, "B")
        )

    def _subgraph(self, index: int, table: Table) -> LiteSubgraph:
        tensors = [self._tensor(position, entry) for position, entry in enumerate(table.tables(0))]
        inputs, outputs = ([_at(tensors, i, "tensor") for i in table.integers(slot) if i != -1] for slot in (1, 2))
        taken: set[str] = set()
        for tensor in dict.fromkeys([*inputs, *outputs, *tensors]):  # Inputs and outputs keep their names first.
            tensor.name = tensor.name or f"tensor_{tensor.index}"
            while tensor.name in taken:
                tensor.name += f"_{tensor.index}"
            taken.add(tensor.name)
        operators = [self._operator(position, entry, tensors) for position, entry in enumerate(table.tables(3))]
        return LiteSubgraph(index, tensors, inputs, outputs, operators)

    def _tensor(self, index: int, table: Table) -> LiteTensor:
        shape, qparams, buffer = table.integers(0), table.table(4), table.number(2, "I")
        shape_signature = tuple(None if size < 0 else size for size in table.integers(7) or shape)
        nothing = self._file.array("B", 0, 0)
        unreadable = "a buffer in another file" if table.number(10, "I") else ""
        if qparams and qparams.number(4, "B"):
            unreadable = "blockwise or custom quantization"
        return LiteTensor(
            index,
            table.text(3),
            named(DTYPES, table.number(1, "b"), "a dtype"),
            shape,
            shape_signature,
            _at(self._buffers, buffer, "buffer") if buffer else nothing,
            bool(table.number(5, "?")),
            qparams.vector(2, "f") if qparams else nothing,
            qparams.vector(3, "q") if qparams else nothing,
            qparams.number(6, "i") if qparams else 0,
            table.table(6),
            unreadable,
        )

    def _operator(self, position: int, table: Table, tensors: list[LiteTensor]) -> Operator:
        op, is_custom = _at(self._codes, table.number(0, "I"), "op code")
        inputs = [None if index == -1 else _at(tensors, index, "tensor") for index in table.integers(1)]
        outputs, intermediates = ([_at(tensors, index, "tensor") for index in table.integers(slot)] for slot in (2, 8))
        name = outputs[0].name if outputs else f"{op}_{position}"
        if is_custom:
            custom = self._bytes(table, 5, 9)
            self._file.pay(custom.size)
            return Operator(name, op, inputs, outputs, intermediates, {}, False, custom.tobytes())
        if op in _HYBRID_OPS and outputs and outputs[0].dtype == "float32":
            for tensor in inputs:
                if tensor and tensor.dtype == "uint8" and tensor.data.size:  # from before the schema had int8
                    tensor.dtype, tensor.zero_points = "int8", tensor.zero_points * 0
        second = table.number(11, "B")
        kind, slot = (SECOND_UNION + second, 12) if second else (table.number(3, "B"), 4)
        return Operator(name, op, inputs, outputs, intermediates, *read_options(op, kind, table.table(slot)), None)

    def _signature(self, table: Table) -> LiteSignature:
        subgraph = _at(self.subgraphs, table.number(4, "I"), "subgraph")
        inputs, outputs = (
            {port.text(0): _at(subgraph.tensors, port.number(1, "I"), "tensor") for port in table.tables(slot)}
            for slot in (0, 1)
        )
        return LiteSignature(subgraph, inputs, outputs)


def _op_code(table: Table) -> tuple[str, bool]:
    """Read an op's name, and whether it is custom. Old files set only the first number, which stops at 127."""
    op = named(BUILTIN_OPS, max(table.number(0, "b"), table.number(3, "i")), "an op")
    return (table.text(1), True) if op == "CUSTOM" else (op, False)


def _at(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise damaged(f"it refers to {what} {index} of {len(items)}")
    return items[index]
