"""Reads the text that `printer` writes. Types that an op can infer, and origins, may be left out."""

import ast
import base64
import contextlib
import dataclasses
import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, get_type_hints

import numpy as np

from tf2ir.ir import literals, ops
from tf2ir.ir.builder import Builder
from tf2ir.ir.custom_op import CUSTOM_OPS
from tf2ir.ir.errors import ConversionError, InvalidGraphError, near_names
from tf2ir.ir.graph import Graph, Node, Origin
from tf2ir.ir.guards import Guard
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.ops.base import require
from tf2ir.ir.ops.control import MAX_NESTING
from tf2ir.ir.tensor_type import Array, Shape, TensorType, static_shape
from tf2ir.ir.verifier import verify
from tf2ir.ir.window import Window

Fetch = Callable[[int, TensorType], Array]
"""Gives the array of `constant(data=key)`."""

_BUILT_IN = {op.mnemonic: op for op in ops.ALL_OPS if op is not ops.Elementwise}
_OPS = ChainMap[str, Any](_BUILT_IN, CUSTOM_OPS)
_WINDOW = get_type_hints(Window)
_STRING_OR_KEYWORD = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|\b(and|or|not|if|while)(?=\s*\()""")


def parse(text: str, source: str = "<text>", fetch: Fetch | None = None) -> Graph:
    """The verified graph that the text describes. Errors name `source` and the line."""
    parser = _Parser(fetch)
    lines = sorted(enumerate(text.split("\n"), 1), key=lambda line: not line[1].lstrip().startswith("data("))
    for number, line in lines:
        with _blame(f"{source}, line {number}"):
            for statement in _statements(line):
                parser.read(statement)
    with _blame(source):
        require(not parser.enclosing, "a body has no `end`")
        graph = parser.scope.finish()
        verify(graph)
    return graph


def _statements(line: str) -> list[ast.stmt]:
    """Five ops are named as Python's keywords, so they are parsed with an underscore after them."""
    if re.search(r"=\s*(and|or|not|if|while)\s*\(", line):
        line = _STRING_OR_KEYWORD.sub(lambda found: f"{found[1]}_" if found[1] else found[0], line)
    return ast.parse(line.strip()).body


@contextlib.contextmanager
def _blame(location: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise InvalidGraphError(f"{location}: this is not IR text: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InvalidGraphError(f"{location}: the statement nests too deeply") from None
    except (ConversionError, ValueError, ArithmeticError) as error:
        raise InvalidGraphError(f"{location}: {error}") from None


@dataclasses.dataclass
class _Scope:
    """The graph or the body that is being read, and the bodies that wait for its next node."""

    name: str = ""
    builder: Builder = dataclasses.field(default_factory=Builder)
    values: dict[str, Node] = dataclasses.field(default_factory=dict)
    outputs: dict[str, Node] = dataclasses.field(default_factory=dict)
    bodies: dict[str, Graph] = dataclasses.field(default_factory=dict)

    def finish(self) -> Graph:
        require(not self.bodies, "a body stands before no node")
        return self.builder.finish(self.outputs)


class _Parser:
    def __init__(self, fetch: Fetch | None) -> None:
        self.scope = _Scope()
        self.enclosing: list[_Scope] = []
        self._data: dict[int, bytes] = {}
        self._fetch = fetch or self._fetch_from_text

    def read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                self._define(name, literals.tensor_type(annotation), value)
            case ast.Assign([ast.Name(name)], value):
                self._define(name, None, value)
            case ast.Expr(ast.Call(ast.Name("output"), [key, value], [])):
                require(literals.string(key) not in self.scope.outputs, f"the output {ast.unparse(key)} is given twice")
                self.scope.outputs[literals.string(key)] = self._operand(value)
            case ast.Expr(ast.Call(ast.Name("begin"), [ast.Name(name)], [])):
                require(len(self.enclosing) < MAX_NESTING, f"bodies are nested past the limit of {MAX_NESTING}")
                self.enclosing.append(self.scope)
                self.scope = _Scope(name)
            case ast.Expr(ast.Call(ast.Name("end"), [ast.Name(name)], [])):
                require(name == self.scope.name, f"no body named {name} has begun")
                body, self.scope = self.scope.finish(), self.enclosing.pop()
                self.scope.bodies[name] = body
            case ast.Expr(ast.Call(ast.Name("data"), [key, value], [])):
                self._data[literals.integer(key)] = base64.b64decode(literals.string(value), validate=True)
            case ast.Expr(ast.Call(ast.Name("guard"), [ast.Compare(a, [ast.Eq() | ast.GtE() as op], [b]), *why], [])):
                reason = " ".join(map(literals.string, why))
                left, right = literals.dim(a), literals.dim(b)
                self.scope.builder.guards.add(Guard(left, "==" if isinstance(op, ast.Eq) else ">=", right, reason))
            case _:
                raise literals.expected("`name = op(...)`, `output('name', value)` or `guard(a == b)`", statement)

    def _define(self, name: str, declared: TensorType | None, call: ast.expr) -> None:
        require(name not in self.scope.values, f"{name} is defined twice")
        self.scope.builder.origin = Origin()
        match call:
            case ast.BinOp(call, ast.MatMult(), ast.Call(ast.Name("origin"), names, keywords)):
                held = _attributes(keywords, {"tensor": str, "order": tuple[int, ...]}, "origin")
                self.scope.builder.origin = Origin(tuple(map(literals.string, names)), **held)
        match call:
            case ast.Call(ast.Name("input" | "constant" | "dims" as kind), arguments, keywords):
                if declared is None:
                    raise InvalidGraphError(f"{kind} needs a type, as in `{name}: f32[1, 3] = {kind}(...)`")
                node = self.scope.builder.apply(self._leaf(kind, declared, call, arguments, keywords))
            case ast.Call(ast.Name(kind), arguments, keywords):
                bodies, self.scope.bodies = self.scope.bodies, {}
                node = self.scope.builder.apply(
                    _op(kind.removesuffix("_"), keywords, bodies), *map(self._operand, arguments)
                )
            case _:
                raise literals.expected("an op, as in `relu(v0)`", call)
        require(declared in (None, node.type), f"{name} is declared {declared}, but its op gives {node.type}")
        self.scope.values[name] = node

    def _operand(self, tree: ast.expr) -> Node:
        if not isinstance(tree, ast.Name) or tree.id not in self.scope.values:
            raise literals.expected("a value that an earlier line defines", tree)
        return self.scope.values[tree.id]

    def _leaf(
        self, kind: str, declared: TensorType, call: ast.expr, arguments: list[ast.expr], keywords: list[ast.keyword]
    ) -> ops.Op:
        match kind, arguments, keywords:
            case "input", [name], []:
                return ops.Input(literals.string(name), declared)
            case "dims", [values], []:
                return ops.Dims(literals.read(Shape, values), declared)
            case "constant", [], [ast.keyword("data", key)]:
                return ops.Constant(self._fetch(literals.integer(key), declared))
            case "constant", [values], []:
                return ops.Constant(_array(literals.read(tuple[float, ...], values), declared))
        raise literals.expected("`input('name')`, `dims([...])`, `constant([...])` or `constant(data=N)`", call)

    def _fetch_from_text(self, key: int, declared: TensorType) -> Array:
        require(key in self._data, f"there is no line `data({key}, ...)`; print the graph with its weights")
        shape = static_shape(declared.shape)
        fits = len(self._data[key]) == math.prod(shape) * declared.dtype.itemsize
        require(fits, f"the {len(self._data[key])} bytes of data {key} do not fill {declared}")
        return np.frombuffer(self._data[key], declared.dtype).reshape(shape)


def _array(elements: tuple[float, ...], declared: TensorType) -> Array:
    shape = static_shape(declared.shape)
    require(len(elements) == math.prod(shape), f"{len(elements)} values do not fill {declared}")
    with np.errstate(over="raise"):
        array = np.array(elements, declared.dtype)
    require(declared.dtype.kind == "f" or array.tolist() == list(elements), f"the values are not all {declared.dtype}")
    return array.reshape(shape)


def _op(kind: str, keywords: list[ast.keyword], bodies: Mapping[str, Graph]) -> ops.Op:
    annotations = _annotations(_OPS[kind]) if kind in _OPS else {}
    wanted = [name for name, annotation in annotations.items() if annotation is Graph]
    require(bodies.keys() <= set(wanted), f"{kind} has no body named {', '.join(bodies.keys() - wanted)}")
    if kind in FUNCTIONS:
        _attributes(keywords, {}, kind)
        return ops.Elementwise(kind)
    if kind not in _OPS:
        advice = "if a later release wrote it, upgrade tf2ir; if it is your own, define it first"
        raise InvalidGraphError(f"there is no op {kind!r} ({advice}){near_names(kind, [*_OPS, *FUNCTIONS])}")
    fields = {field.name: field for field in dataclasses.fields(_OPS[kind])}
    if has_window := annotations.get("window") is Window:
        del fields["window"]
    given = _attributes(
        keywords,
        {name: annotations[name] for name in fields if name not in wanted} | (_WINDOW if has_window else {}),
        kind,
    )
    given |= bodies
    missing = [name for name, field in fields.items() if field.default is dataclasses.MISSING and name not in given]
    require(not missing, f"{kind} needs {', '.join(missing)}")
    if has_window:
        parts = {name: given.pop(name, None) for name in _WINDOW}
        given["window"] = Window.of(len(given["layout"]) - 2, **parts)
    op: ops.Op = _OPS[kind](**given)
    return op


@cache
def _annotations(op: type[ops.Op]) -> dict[str, Any]:
    return get_type_hints(op, localns={"Graph": Graph})


def _attributes(keywords: list[ast.keyword], allowed: Mapping[str, Any], owner: str) -> dict[str, Any]:
    found = {}
    for keyword in keywords:
        if keyword.arg is None or keyword.arg not in allowed:
            raise InvalidGraphError(f"{owner} has no attribute {keyword.arg}; it has {', '.join(allowed) or 'none'}")
        require(keyword.arg not in found, f"{keyword.arg} is given twice")
        match keyword.value:
            case ast.Call(ast.Name(kind), [], inner) if allowed[keyword.arg] is ops.Op:
                found[keyword.arg] = _op(kind, inner, {})
            case value:
                found[keyword.arg] = literals.read(allowed[keyword.arg], value)
    return found
