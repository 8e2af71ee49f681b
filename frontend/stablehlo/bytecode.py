"""Turns StableHLO's bytecode into Python data, with the MLIR bindings of jaxlib."""

import importlib.util
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import DTYPES, Array, DType

_ELEMENTS = {
    **DTYPES,
    **{f"u{name}": DTYPES[f"u{name[1:]}"] for name in ("i8", "i16", "i32", "i64")},
    "i1": DTYPES["bool"],
    **dict.fromkeys(["bf16", "complex<f32>"], DTYPES["f32"]),
    "complex<f64>": DTYPES["f64"],
}


class Declared(NamedTuple):
    """A type as the module states it. None is a dynamic dimension."""

    element: str
    shape: tuple[int | None, ...] = ()

    @property
    def dtype(self) -> DType:
        """The IR's dtype: float32 for bfloat16, and a pair of floats for a complex number."""
        if self.element not in _ELEMENTS:
            raise ConversionError(f"values of the type {self.element} are not supported")
        return _ELEMENTS[self.element]

    @property
    def is_float(self) -> bool:
        return self.element in ("bf16", "f16", "f32", "f64")

    @property
    def is_complex(self) -> bool:
        return self.element.startswith("complex")


class Statement(NamedTuple):
    """An op without its dialect's prefix. Values are numbers, and equal attributes are one object."""

    name: str
    operands: list[int]
    results: dict[int, Declared]
    attributes: Mapping[str, Any]
    regions: list["Block"]


class Block(NamedTuple):
    arguments: dict[int, Declared]
    statements: list[Statement]
    returned: list[int]


def read_functions(bytecode: bytes) -> dict[str, Block]:
    """Read the functions in a child process, since MLIR aborts on some damaged modules."""
    if importlib.util.find_spec("jaxlib") is None:
        raise ConversionError("reading its StableHLO needs jaxlib; install it with pip install 'tf2ir[jax]'")
    command = [sys.executable, "-P", "-c", f"from {__name__} import answer; answer()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    child = subprocess.run(command, input=bytecode, capture_output=True, env=environment, check=False)
    if child.returncode:
        lines = child.stderr.decode(errors="replace").splitlines() or [f"status {child.returncode}"]
        cause = next((line.partition("error: ")[2] for line in lines if " error: " in line), lines[-1])
        raise ConversionError(f"jaxlib cannot read its StableHLO, which is damaged or newer: {cause[:200]!a}")
    functions: dict[str, Block] = pickle.loads(child.stdout)
    return functions


def answer() -> None:
    """Run the child's side of `read_functions`."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import sdy, stablehlo

    with ir.Context() as context:
        sdy.register_dialect(context)
        module, reader = stablehlo.deserialize_portable_artifact(context, sys.stdin.buffer.read()), _Reader(ir)
        found = [op for op in module.body.operations if op.operation.name == "func.func" and op.regions[0].blocks]
        functions = {op.attributes["sym_name"].value: reader.block(op.regions[0].blocks[0]) for op in found}
    pickle.dump(functions, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)


class _Reader:
    def __init__(self, ir: Any) -> None:
        self._ir = ir
        self._numbers: dict[Any, int] = {}
        self._types: dict[Any, Declared] = {}
        self._attributes: dict[Any, Mapping[str, Any]] = {}

    def block(self, block: Any) -> Block:
        arguments = self._defined(block.arguments)
        *statements, last = [self._statement(op.operation) for op in block.operations]
        return Block(arguments, statements, last.operands)

    def _statement(self, op: Any) -> Statement:
        results = self._defined(op.results)
        if op.name == "stablehlo.constant" and (declared := next(iter(results.values()))).is_complex:
            value = _complex_array(op.get_asm(use_local_scope=True), declared)  # the bindings give no such attribute
            return Statement("constant", [], results, {"value": value}, [])
        named = tuple((item.name, item.attr) for item in map(op.attributes.__getitem__, range(len(op.attributes))))
        if named not in self._attributes:
            self._attributes[named] = self._mapping(named)
        regions = [self.block(region.blocks[0]) for region in op.regions]
        operands = [self._numbers[value] for value in op.operands]
        name = op.name.removeprefix("stablehlo.").removeprefix("func.")
        return Statement(name, operands, results, self._attributes[named], regions)

    def _defined(self, values: Any) -> dict[int, Declared]:
        return {self._numbers.setdefault(value, len(self._numbers)): self._type(value.type) for value in values}

    def _type(self, type_: Any) -> Declared:
        if type_ not in self._types:
            is_tensor = isinstance(type_, self._ir.RankedTensorType)
            shape = tuple(None if size < 0 else size for size in type_.shape) if is_tensor else ()
            self._types[type_] = Declared(str(type_.element_type if is_tensor else type_), shape)
        return self._types[type_]

    def _mapping(self, named: Any) -> dict[str, Any]:
        """The fields of dimension numbers and of a composite's attributes stand beside the op's own."""
        mapping: dict[str, Any] = {}
        for name, attribute in named:
            value = self._value(attribute)
            mapping = {**value, **mapping} if isinstance(value, dict) else {**mapping, name: value}
        return mapping

    def _value(self, attribute: Any) -> Any:
        ir = self._ir
        if isinstance(attribute, ir.DenseElementsAttr):
            return self._array(attribute)
        if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
            return list(attribute)
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
            return attribute.value
        if isinstance(attribute, ir.ArrayAttr):
            return [self._value(item) for item in attribute]
        if isinstance(attribute, ir.DictAttr):
            return self._mapping((item.name, item.attr) for item in attribute)
        return _parsed(str(attribute))

    def _array(self, attribute: Any) -> Array | None:
        declared = self._type(attribute.type)
        if declared.element not in _ELEMENTS:
            return None
        if attribute.is_splat:  # as a scalar
            return np.array(attribute.get_splat_value().value).astype(declared.dtype)
        shape = tuple(size or 0 for size in declared.shape)
        if declared.element == "bf16":
            return np.array([attribute[index] for index in range(len(attribute))], np.float32).reshape(shape)
        return np.array(attribute, declared.dtype).reshape(shape)


def _complex_array(text: str, declared: Declared) -> Array:
    """Parse pairs of floats. MLIR prints a long constant as its bytes, and a float that is not finite as its bits."""
    dtype, elements = declared.dtype, text.partition("dense<")[2].partition(">")[0]
    if elements.startswith('"'):
        parts = np.frombuffer(bytes.fromhex(elements[3:-1]), dtype)
    else:
        words, bits = re.findall(r"[^\[\](), ]+", elements), f"u{dtype.itemsize}"
        parts = np.array([np.array(int(x, 16), bits).view(dtype) if "x" in x else float(x) for x in words], dtype)
    return parts if parts.size == 2 else parts.reshape([*(size or 0 for size in declared.shape), 2])


def _parsed(text: str) -> Any:
    """Parse one of StableHLO's own attributes from its text. The fields that it leaves out are 0 or empty."""
    if conv := re.fullmatch(r"#stablehlo\.conv<\[(.*)\]x\[(.*)\]->\[(.*)\]>", text):
        return [axes.split(", ") for axes in conv.groups()]
    if re.match(r"#stablehlo\.(dot|gather|scatter)<", text):
        fields = re.findall(r"(\w+) = (\[.*?\]|-?\d+)", text)
        numbers = {name: [int(number) for number in re.findall(r"-?\d+", value)] for name, value in fields}
        return {name: value[0] if name == "index_vector_dim" else value for name, value in numbers.items()}
    choice = re.fullmatch(r"#stablehlo[<.]\w+[ <](\w+)>", text)
    return choice[1] if choice else text
