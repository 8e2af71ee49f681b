"""MLIR's syntax, and `@main`: its signature, its checks of sizes, and each node through a dialect's table."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tf2ir.export.mlir.lowering import Dialect
from tf2ir.export.mlir.lowering.extra_ops import Iterations
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import Graph, Guard, Node, Origin, Symbolic, TensorType, ops, symbol
from tf2ir.ir.dims import name_of
from tf2ir.ir.frozen import frozen
from tf2ir.ir.pieces import in_order
from tf2ir.ir.shared_weights import shared_weights
from tf2ir.ir.tensor_type import Array, DType, Shape

_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


def quoted(text: str) -> str:
    """A string literal in printable ASCII."""
    escaped = _NEEDS_ESCAPE.sub(lambda byte: b"\\%02X" % byte[0][0], text.encode(errors="backslashreplace"))
    return f'"{escaped.decode()}"'


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def assigned(names: Iterable[object], values: Iterable[object]) -> str:
    return listed(f"{name} = {value}" for name, value in zip(names, values, strict=True))


def location(origin: Origin) -> str:
    names = listed(map(quoted, origin.nodes))
    return names and (f" loc({names})" if len(origin.nodes) == 1 else f" loc(fused[{names}])")


def literal(value: float, dtype: DType) -> str:
    """One number, exactly. MLIR writes infinities and NaN as their bits."""
    element = np.asarray(value, dtype)
    if dtype.kind != "f":
        return json.dumps(element.item())
    if math.isfinite(element):
        return np.format_float_scientific(dtype.type(value), trim="0")
    return f"0x{element.view(f'u{dtype.itemsize}').item():X}"


def dense(array: Array) -> Iterator[str]:
    """A dense attribute's text, in pieces that stay small however large the array is."""
    if array.size <= 1:
        yield f"dense<{literal(array.item(), array.dtype) if array.size else ''}>"
    elif array.dtype == bool:
        # Versions of MLIR disagree on whether hex holds a bit or a byte for each bool.
        yield f"dense<{json.dumps(array.tolist())}>"
    else:
        yield 'dense<"0x'
        yield from (block.hex() for block in in_order([array]))
        yield '">'


@frozen
class Value:
    """A tensor in the function. It prints as its SSA name."""

    name: str
    type: TensorType

    def __str__(self) -> str:
        return self.name

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype


_INDEX_OPS = {"add": "addi", "mul": "muli", "max": "maxsi", "div": "divsi", "floordiv": "floordivsi"}


class Function:
    """The text of `@main` so far. Weights stay arrays until the text is read."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._pieces: list[str | Array] = []
        self._count = 0
        self._location = ""
        self._shared: dict[str, str] = {}
        self._weights: dict[Node, object] = {}
        """The constants that several bodies have. They are written once, at the top."""
        self.size_sources: dict[str, tuple[Value, int | None]] = {}
        """The tensor and the axis that give each size name its value. Without an axis, the tensor holds it."""
        self.index = SizeFormulas(
            lambda number: self.emit(f"arith.constant {number} : index"),
            lambda name: self._dim(*self.size_sources[name]),
            lambda function, a, b: self.emit(f"arith.{_INDEX_OPS[function]} {a}, {b} : index"),
        )
        """Gives a size as a value of type `index`."""

    def element(self, dtype: DType, signature: bool = False) -> str:
        if dtype.kind == "b":
            return "i1"
        unsigned = "i" if self.dialect.signless and not signature else "ui"
        return f"{unsigned if dtype.kind == 'u' else dtype.kind}{8 * dtype.itemsize}"

    def tensor(self, tensor: TensorType | Value, signature: bool = False) -> str:
        sizes = "".join("?x" if isinstance(dim, Symbolic) else f"{dim}x" for dim in tensor.shape)
        return f"tensor<{sizes}{self.element(tensor.dtype, signature)}>"

    def emit(self, *pieces: str | Array) -> str:
        """Append an op that has one result, and return the result's name."""
        name = self.fresh_name()
        self._pieces += [f"    {name} = ", *pieces, f"{self._location}\n"]
        return name

    @contextmanager
    def region(self, opening: str, closing: str, located: bool = False) -> Iterator[None]:
        """What is written inside stands between two lines, and is out of sight afterwards."""
        outer = self._shared.copy(), self.index.known.copy(), self.size_sources.copy(), self._location
        self.line(opening)
        yield
        self._shared, self.index.known, self.size_sources, self._location = outer
        self.line(closing + (self._location if located else ""))

    def leave(self, terminator: str, values: Sequence[Value], types: Sequence[TensorType]) -> None:
        self.line(f"{terminator} {listed(self.retyped_all(values, types))} : {listed(map(self.tensor, types))}")

    def line(self, text: str) -> None:
        self._pieces.append(f"    {text}\n")

    def fresh_name(self) -> str:
        self._count += 1
        return f"%{self._count - 1}"

    def fresh_values(self, types: Sequence[TensorType]) -> list[Value]:
        return [Value(self.fresh_name(), tensor) for tensor in types]

    def fresh_results(self, types: Sequence[TensorType]) -> tuple[str, list[Value]]:
        """What stands before an op that has several results, and those results."""
        name = self.fresh_name()
        return f"{name}:{len(types)}", [Value(f"{name}#{index}", tensor) for index, tensor in enumerate(types)]

    def retyped(self, x: Value, shape: Shape) -> Value:
        """`x` under an equal shape, in which other sizes may be the known ones."""
        result = TensorType(x.dtype, shape)
        old, new = self.tensor(x), self.tensor(result)
        return Value(x.name if old == new else self.emit(f"tensor.cast {x} : {old} to {new}"), result)

    def retyped_all(self, values: Sequence[Value], types: Sequence[TensorType]) -> list[Value]:
        return [self.retyped(x, tensor.shape) for x, tensor in zip(values, types, strict=False)]

    def extracted(self, x: Value) -> str:
        return self.emit(f"tensor.extract {x}[] : {self.tensor(x)}")

    def shared(self, text: str) -> str:
        """As `emit`, but an op with the same text is written only once."""
        if text not in self._shared:
            self._shared[text] = self.emit(text)
        return self._shared[text]

    def write(self, graph: Graph) -> Iterator[str]:
        """The module for a lowered graph. Every refusal comes before the first piece."""
        arguments = {node: Value(f"%arg{i}", node.type) for i, node in enumerate(graph.inputs.values())}
        inside = [self._bitcast(x, to_signature=False) for x in arguments.values()]
        self._measure(dict(zip(graph.inputs, inside, strict=True)))
        shared = shared_weights(graph)
        written = {x: self.dialect.writers[ops.Constant](self, x.op, x.type) for x in dict.fromkeys(shared.values())}
        self._weights = {node: written[first] for node, first in shared.items()}
        results = self._write_nodes(graph, inside)
        self._location = ""
        results = [self._bitcast(x, to_signature=True) for x in results]
        result_types = listed(self.tensor(result, signature=True) for result in results)
        inputs = listed(f"{arguments[node]}: {self._named(name, node)}" for name, node in graph.inputs.items())
        outputs = listed(self._named(name, node) for name, node in graph.outputs.items())
        pieces = [
            f"module {{\n  func.func @main({inputs}) -> ({outputs}) {{\n",
            *self._pieces,
            f"    return {listed(results)} : {result_types}\n  }}\n}}\n",
        ]
        return (chunk for piece in pieces for chunk in ([piece] if isinstance(piece, str) else dense(piece)))

    def body(self, body: Graph, operands: Sequence[Value]) -> list[Value]:
        """Write the body of a loop or a branch, inside a region."""
        return self._write_nodes(body, self.retyped_all(operands, [node.type for node in body.inputs.values()]))

    def _write_nodes(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        values: dict[Node, Any] = dict(zip(graph.inputs.values(), arguments, strict=True))
        waiting = self._check_guards(graph.guards)
        for node in graph.nodes:
            self._location, op = location(node.origin), node.op
            operands = [values[operand] for operand in node.operands if not isinstance(operand.op, Iterations)]
            if isinstance(op, ops.Result):
                values[node] = operands[0][op.index]
            elif isinstance(op, ops.BindSize):
                values[node], self.size_sources[op.name] = operands[0], (operands[0], None)
                self.check("sge", self.index(symbol(op.name)), self.index(0), "a size must not be negative")
                waiting = self._check_guards(waiting)
            elif node in self._weights:
                values[node] = self._weights[node]
            elif node not in values and not isinstance(op, Iterations):
                values[node] = self.dialect.writers[type(op)](self, op, node.type, *operands)
        return [values[node] for node in graph.outputs.values()]

    def _named(self, name: str, node: Node) -> str:
        return f"{self.tensor(node.type, signature=True)} {{tf2ir.name = {quoted(name)}}}"

    def _bitcast(self, x: Value, to_signature: bool) -> Value:
        old, new = self.tensor(x, not to_signature), self.tensor(x, to_signature)
        if old == new:
            return x
        if x.type.size != 1 or "bitcast_two" not in self.dialect.switches:
            return Value(self.emit(f"tensor.bitcast {x} : {old} to {new}"), x.type)
        old_pair, new_pair = (element.replace("<", "<2x") for element in (old, new))
        room = self.emit(f"tensor.empty() : {old_pair}")
        pair = self.emit(f"linalg.broadcast ins({x} : {old}) outs({room} : {old_pair}) dimensions = [0]")
        pair = self.emit(f"tensor.bitcast {pair} : {old_pair} to {new_pair}")
        zeros, ones = ([value] * (x.type.rank + 1) for value in (0, 1))
        return Value(self.emit(f"tensor.extract_slice {pair}{zeros} {ones} {ones} : {new_pair} to {new}"), x.type)

    def _dim(self, x: Value, axis: int | None) -> str:
        if axis is None:
            return self.emit(f"arith.index_cast {self.extracted(x)} : i64 to index")
        source = self.measurable(x)
        return self.emit(f"tensor.dim {source}, {self.index(axis)} : {self.tensor(source)}")

    def measurable(self, argument: Value) -> Value:
        """A tensor with an argument's shape."""
        if argument.dtype.kind != "u" or "measure_signed" not in self.dialect.switches:
            return argument
        signed = TensorType(np.dtype(f"i{argument.dtype.itemsize}"), argument.shape)
        types = f"({self.tensor(argument)}) -> {self.tensor(signed)}"
        return Value(self.shared(f"stablehlo.convert {argument} : {types}"), signed)

    def _measure(self, inputs: Mapping[str, Value]) -> None:
        for input_name, x in inputs.items():
            for axis, dim in enumerate(x.shape):
                name, here = name_of(dim), (x, axis)
                if name is not None and self.size_sources.setdefault(name, here) != here:
                    message = f"axis {axis} of {input_name} must have the size {dim}, as earlier axes of that name do"
                    self.check("eq", self._dim(*here), self.index(dim), message)

    def _check_guards(self, guards: Sequence[Guard]) -> list[Guard]:
        """Returns those that must wait for a size."""
        waiting = []
        for guard in guards:
            if guard.names <= self.size_sources.keys():
                predicate = "eq" if guard.relation == "==" else "sge"
                message = f"the sizes must satisfy {guard.text} ({guard.reason})"
                self.check(predicate, self.index(guard.left), self.index(guard.right), message)
            else:
                waiting.append(guard)
        return waiting

    def check(self, predicate: str, left: str, right: str, message: str) -> None:
        """Fail at run time unless two values of type `index` compare so."""
        holds = self.emit(f"arith.cmpi {predicate}, {left}, {right} : index")
        self.line(f"cf.assert {holds}, {quoted(message)}")
