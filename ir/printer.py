"""Prints a graph as text that `parser` reads back: one statement a line, in Python's syntax."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import DTYPE_NAMES, Array, TensorType, TupleType
from tf2ir.ir.window import Window

if TYPE_CHECKING:
    from tf2ir.ir.graph import Graph, Node, Origin

_MOST_INLINE_ELEMENTS = 16


def to_text(graph: Graph, weights: bool = True) -> str:
    """The graph as text. Large constants follow it in base64, unless `weights` is off."""
    arrays: list[Array] = []

    def format_array(array: Array) -> str:
        if array.size <= _MOST_INLINE_ELEMENTS:
            elements = [str(element) for element in array.flat]
            if array.dtype.kind != "f" or np.array_equal(np.array(elements, float).astype(array.dtype), array.ravel()):
                return f"[{', '.join(elements)}]"
        arrays.append(array)
        return f"data={len(arrays) - 1}"

    lines = list(statements(graph, format_array))
    if weights:
        lines += (f"data({i}, '{base64.b64encode(array.tobytes()).decode()}')" for i, array in enumerate(arrays))
    return "\n".join([*lines, ""])


def statements(graph: Graph, format_constant: Callable[[Array], str]) -> Iterator[str]:
    """Yield the graph's lines. A body stands between `begin` and `end` before its node, and names its values afresh."""
    names = {node: f"v{position}" for position, node in enumerate(graph.nodes)}
    for guard in graph.guards:
        yield f"guard({guard}, {guard.reason!r})"
    for node in graph.nodes:
        for name, body in vars(node.op).items():
            if any(body is each for each in node.op.bodies):
                yield f"begin({name})"
                yield from (f"    {line}" for line in statements(body, format_constant))
                yield f"end({name})"
        arguments = [*(names[operand] for operand in node.operands), *_arguments(node, format_constant)]
        yield f"{names[node]}: {_type(node.type)} = {node.kind}({', '.join(arguments)}){_origin(node.origin)}"
    for name, node in graph.outputs.items():
        yield f"output({name!r}, {names[node]})"


def attributes(op: ops.Op) -> dict[str, str]:
    """The printed attributes of an op that has operands, without those that have their default."""
    if isinstance(op, ops.Elementwise):
        return {}
    found: dict[str, str] = {}
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        if isinstance(value, Window):
            default = vars(Window.of(len(value.strides)))
            found.update({name: _value(part) for name, part in vars(value).items() if part != default[name]})
        elif op.bodies and value in op.bodies:
            continue
        elif field.default is dataclasses.MISSING or _value(value) != _value(field.default):
            found[field.name] = _value(value)
    return found


def _arguments(node: Node, format_constant: Callable[[Array], str]) -> list[str]:
    match node.op:
        case ops.Input(name):
            return [repr(name)]
        case ops.Constant(value):
            return [format_constant(value)]
        case ops.Dims(values):
            return [_value(values)]
    return [f"{name}={value}" for name, value in attributes(node.op).items()]


def _type(declared: TensorType) -> str:
    if isinstance(declared, TupleType):
        return f"[{', '.join(map(_type, declared.items))}]"
    return repr(declared) if declared.rank else DTYPE_NAMES[declared.dtype]


def _value(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, ops.Op):
        kind = value.function if isinstance(value, ops.Elementwise) else value.mnemonic
        return f"{kind}({', '.join(f'{name}={text}' for name, text in attributes(value).items())})"
    if isinstance(value, np.dtype):
        return DTYPE_NAMES[value]
    return repr(value.item() if isinstance(value, np.generic) else value)


def _origin(origin: Origin) -> str:
    arguments = [repr(name) for name in origin.nodes]
    arguments += [
        f"{name}={_value(part)}" for name in ("tensor", "order") if (part := getattr(origin, name)) is not None
    ]
    return f" @ origin({', '.join(arguments)})" if arguments else ""
