"""Python's operators and NumPy's functions on nodes, so that a formula reads as one and also runs on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from tf2ir.ir.builder import Builder, Operand
from tf2ir.ir.dims import Dim
from tf2ir.ir.frozen import frozen
from tf2ir.ir.graph import Node
from tf2ir.ir.tensor_type import Array, DType, Shape

_SAME_NAME = "abs sign floor ceil sqrt exp expm1 log log1p sin cos tanh add mod clip"
_COMPARISONS = "equal not_equal less less_equal greater greater_equal"

NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name) for name in f"{_SAME_NAME} {_COMPARISONS}".split()
}
"""The elementwise functions that NumPy has too. `Term.apply` reaches the others."""
NUMPY_FUNCTIONS |= {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power, "neg": np.negative}
NUMPY_FUNCTIONS |= {"round": np.rint, "max": np.maximum, "min": np.minimum, "select": np.where}
NUMPY_FUNCTIONS |= {"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2}
NUMPY_FUNCTIONS |= {"not": np.logical_not, "and": np.logical_and, "or": np.logical_or}
NUMPY_FUNCTIONS |= {"bit_and": np.bitwise_and, "bit_or": np.bitwise_or, "bit_xor": np.bitwise_xor}

_NAMES = {function: name for name, function in NUMPY_FUNCTIONS.items()}
_ON_BOOLS = {"bit_and": "and", "bit_or": "or", "bit_xor": "not_equal"}
_POWERS_OF_TWO = 1 << np.arange(63, dtype=np.int64)


def _operator(function: Callable[..., Any]) -> Callable[[Term, Value], Term]:
    return lambda term, other: term.__array_function__(function, (), (term, other), {})


def _reflected(function: Callable[..., Any]) -> Callable[[Term, Value], Term]:
    return lambda term, other: term.__array_function__(function, (), (other, term), {})


@frozen(eq=False)
class Term:
    """A node that acts as an array. Each operator builds one op, in the order written, so it rounds as written.

    Nothing is promoted: an array or a number takes the dtype of the node beside it, and `/` on integers truncates.
    """

    b: Builder
    node: Node

    @staticmethod
    def of_size(b: Builder, size: Dim, dtype: npt.DTypeLike) -> Term:
        return Term(b, b.cast(b.dims(size), dtype))

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def apply(self, function: str, *others: Term | Operand) -> Term:
        """Any of the elementwise functions, with this term as its first operand."""
        operands = (x.node if isinstance(x, Term) else x for x in others)
        return Term(self.b, self.b.elementwise(function, self.node, *operands))

    def choose(self, then: Term | Operand, otherwise: Term | Operand) -> Term:
        """`np.where` with this term as the condition. At least one of the two values must be more than a number."""
        return self.apply("select", then, otherwise)

    def astype(self, dtype: npt.DTypeLike) -> Term:
        return Term(self.b, self.b.cast(self.node, dtype))

    def reshape(self, shape: Sequence[Dim]) -> Term:
        return Term(self.b, self.b.reshape(self.node, shape))

    def transpose(self, order: Sequence[int]) -> Term:
        return Term(self.b, self.b.transpose(self.node, order))

    def reduce(self, kind: str, *axes: int) -> Term:
        """Reduce over axes, which stay with size 1."""
        return Term(self.b, self.b.reduce(kind, self.node, axes))

    def columns(self, count: int, what: str) -> list[Term]:
        """Split the last axis into `count` slices of size 1. `what` names the tensor if it has another size."""
        self.b.guards.equal(self.shape[-1] if self.shape else 1, count, f"the last axis of {what}")
        return [Term(self.b, self.b.slice_axis(self.node, -1, index, 1)) for index in range(count)]

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until its graph runs; use np.where")

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __invert__(self) -> Term:
        return self.apply("not")

    __add__, __radd__ = _operator(np.add), _reflected(np.add)
    __sub__, __rsub__ = _operator(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _operator(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _operator(np.divide), _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _reflected(np.floor_divide)
    __lshift__, __rlshift__ = _operator(np.left_shift), _reflected(np.left_shift)
    __rshift__, __rrshift__ = _operator(np.right_shift), _reflected(np.right_shift)
    __mod__, __rmod__ = _operator(np.mod), _reflected(np.mod)
    __pow__, __matmul__ = _operator(np.power), _operator(np.matmul)
    __and__, __or__, __xor__ = _operator(np.bitwise_and), _operator(np.bitwise_or), _operator(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return self.__array_function__(function, (), operands, options) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: object, operands: Sequence[Any], options: dict[str, Any]) -> Any:
        b = self.b
        if function in _NAMES and not options:
            name = _NAMES[function]
            return _elementwise(b, _ON_BOOLS.get(name, name) if self.dtype == bool else name, operands)
        if function in (np.sum, np.max, np.min):
            axes = np.atleast_1d(operands[1]).tolist()
            return Term(b, b.reduce(function.__name__, self.node, axes, options.get("keepdims", False)))
        if function in (np.left_shift, np.right_shift):
            x, power = operands[0], take(_POWERS_OF_TWO, operands[1])
            if isinstance(x, Term) and not isinstance(power, Term) and np.all(power == 1):
                return x
            return x * power if function is np.left_shift else x // power
        if function is np.floor_divide:
            return (operands[0] - operands[0] % operands[1]) / operands[1]
        if function is np.matmul:
            return Term(b, b.dot(*(_node(b, x) for x in operands)))
        return NotImplemented


Value: TypeAlias = Term | Node | Array | float

Values: TypeAlias = Any
"""An array, a `Term` or a number, in a formula that runs on each. NumPy's annotations know only arrays."""


def _node(b: Builder, x: Value) -> Node:
    return x.node if isinstance(x, Term) else x if isinstance(x, Node) else b.constant(x)


def _elementwise(b: Builder, function: str, operands: Sequence[Value]) -> Term:
    given = [x.node if isinstance(x, Term) else x for x in operands]
    conditions, values = (given[:1], given[1:]) if function == "select" else ([], given)
    typed = [x.dtype for x in values if isinstance(x, Node)]
    dtype = typed[0] if typed else np.result_type(*(x for x in values if not isinstance(x, Node)))
    rank = max(x.rank for x in given if isinstance(x, Node))
    nodes = [x if isinstance(x, Node) else b.constant(np.array(x, dtype, ndmin=rank)) for x in values]
    return Term(b, b.elementwise(function, *(_node(b, x) for x in conditions), *nodes))


def as_array(b: Builder, node: Node) -> Any:
    """A term that the type checker lets NumPy's functions take."""
    return Term(b, node)


def take(x: Values, indices: Values, axis: int = 0) -> Values:
    """Pick elements as `np.take` does, which would not notice indices that are a term."""
    b = next((operand.b for operand in (x, indices) if isinstance(operand, Term)), None)
    return np.take(x, indices, axis) if b is None else Term(b, b.gather(_node(b, x), _node(b, indices), axis))


def slice_axis(x: Values, axis: int, start: Dim, size: Dim) -> Values:
    """Take `size` elements along one axis of an array or a term."""
    if isinstance(x, Term):
        return Term(x.b, x.b.slice_axis(x.node, axis, start, size))
    return x[(*[slice(None)] * axis, slice(start, start + size))]


def traced(b: Builder, formula: Callable[..., Any], *operands: object) -> Node:
    """Run a formula of arrays, with terms for the nodes among its operands, and give its result's node."""
    result: Term = formula(*(Term(b, x) if isinstance(x, Node) else x for x in operands))
    return result.node
