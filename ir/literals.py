"""Reads the values in IR text from Python's syntax trees. Nothing is evaluated."""

import ast
import operator
from collections.abc import Callable
from typing import Any, get_args, get_origin

from tf2ir.ir.dims import Dim, maximum, symbol
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.tensor_type import DTYPES, DType, TensorType, TupleType

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def expected(what: str, found: ast.AST) -> InvalidGraphError:
    return InvalidGraphError(f"expected {what}, not `{ast.unparse(found)[:60]}`")


def number(tree: ast.expr) -> float:
    match tree:
        case ast.Constant(float(value)):
            return value
        case ast.Constant(int(whole)) if whole < 2**64:
            return whole
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -number(operand)
    raise expected("a number", tree)


def _plain_integer(tree: ast.expr) -> int | None:
    """Most of a text's numbers are these, and `match` takes several times as long to find them."""
    return tree.value if type(tree) is ast.Constant and type(tree.value) is int and tree.value < 2**63 else None


def integer(tree: ast.expr) -> int:
    if (plain := _plain_integer(tree)) is not None:
        return plain
    value = number(tree)
    if type(value) is not int or abs(value) >= 2**63:
        raise expected("an integer", tree)
    return value


def boolean(tree: ast.expr) -> bool:
    match tree:
        case ast.Constant(bool(value)):
            return value
    raise expected("True or False", tree)


def string(tree: ast.expr) -> str:
    match tree:
        case ast.Constant(str(value)):
            return value
    raise expected("a quoted string", tree)


def dim(tree: ast.expr) -> Dim:
    if (plain := _plain_integer(tree)) is not None:
        return plain
    match tree:
        case ast.Name(name) | ast.Constant(str(name)):
            return symbol(name)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            result: Dim = _OPERATORS[type(op)](dim(left), dim(right))
            return result
        case ast.UnaryOp(ast.USub(), operand):
            return -dim(operand)
        case ast.Call(ast.Name("max"), [_, *_] as operands, []):
            return maximum(*map(dim, operands))
    return integer(tree)


def dtype(tree: ast.expr) -> DType:
    match tree:
        case ast.Name(name) if name in DTYPES:
            return DTYPES[name]
    raise expected(f"a dtype ({', '.join(DTYPES)})", tree)


def tensor_type(tree: ast.expr) -> TensorType:
    match tree:
        case ast.List(items):
            return TupleType(map(tensor_type, items))
        case ast.Subscript(element, ast.Tuple(sizes)):
            return TensorType(dtype(element), tuple(map(dim, sizes)))
        case ast.Subscript(element, size):
            return TensorType(dtype(element), (dim(size),))
    return TensorType(dtype(tree), ())


_READERS: dict[Any, Callable[[ast.expr], Any]] = {
    int: integer,
    float: number,
    bool: boolean,
    str: string,
    Dim: dim,
    DType: dtype,
}


def read(annotation: Any, tree: ast.expr) -> Any:
    """The value of an attribute that is annotated so. None is only ever a default, so it is never written."""
    if annotation in _READERS:
        return _READERS[annotation](tree)
    items = get_args(annotation)
    if not items:
        raise expected("an op", tree)
    if get_origin(annotation) is not tuple:
        return read(items[0], tree)
    if not isinstance(tree, ast.List | ast.Tuple):
        raise expected("a list", tree)
    if items[-1] is ...:
        items = items[:1] * len(tree.elts)
    if len(items) != len(tree.elts):
        raise expected(f"a list of {len(items)}", tree)
    return tuple(map(read, items, tree.elts))
