"""NumPy's syntax on nodes, so that one formula serves both as a kernel and as its spelling in core ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tf2ir.ir.builder import Builder
from tf2ir.ir.dims import Dim
from tf2ir.ir.graph import Node
from tf2ir.ir.tensor_type import DType, Shape

_FUNCTIONS: dict[Any, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.true_divide: "div",
    np.remainder: "mod",
    np.negative: "neg",
    np.absolute: "abs",
    np.floor: "floor",
    np.rint: "round",
    np.sqrt: "sqrt",
    np.minimum: "min",
    np.maximum: "max",
    np.clip: "clip",
    np.where: "select",
    np.equal: "equal",
    np.less: "less",
    np.less_equal: "less_equal",
    np.greater: "greater",
    np.greater_equal: "greater_equal",
}
_POWERS_OF_TWO = 1 << np.arange(63, dtype=np.int64)


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """A node that acts as an array: operators, `np.where`, `np.clip`, reductions and a few methods build IR ops.

    Nothing is promoted: an array or a number takes the dtype of the node beside it.
    """

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder, self.node = builder, node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    def astype(self, dtype: npt.DTypeLike) -> Traced:
        return Traced(self.builder, self.builder.cast(self.node, dtype))

    def reshape(self, shape: Sequence[Dim]) -> Traced:
        return Traced(self.builder, self.builder.reshape(self.node, shape))

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return self.__array_function__(function, (), operands, options) if method == "__call__" else NotImplemented

    def __array_function__(self, function: Any, types: object, operands: Sequence[Any], options: dict[str, Any]) -> Any:
        b = self.builder
        if function in (np.sum, np.max, np.min):
            axes = np.atleast_1d(operands[1]).tolist()
            return Traced(b, b.reduce(function.__name__, self.node, axes, options.get("keepdims", False)))
        if function in (np.left_shift, np.right_shift):
            x, power = operands[0], take(_POWERS_OF_TWO, operands[1])
            if not isinstance(power, Traced) and np.all(power == 1):
                return x
            return x * power if function is np.left_shift else x // power
        if function is np.floor_divide:
            return (operands[0] - operands[0] % operands[1]) / operands[1]
        if function not in _FUNCTIONS or options:
            return NotImplemented
        values = operands[function is np.where :]
        dtype = next((x.dtype for x in values if isinstance(x, Traced)), np.dtype(np.int64))
        rank = max(len(x.shape) for x in operands if isinstance(x, Traced))
        nodes = [x.node if isinstance(x, Traced) else b.constant(np.array(x, dtype, ndmin=rank)) for x in values]
        if function is np.where:
            nodes.insert(0, operands[0].node if isinstance(operands[0], Traced) else b.constant(operands[0]))
        return Traced(b, b.elementwise(_FUNCTIONS[function], *nodes))


def as_array(b: Builder, node: Node) -> Any:
    """Untyped, since NumPy's annotations know only arrays."""
    return Traced(b, node)


def take(x: Any, indices: Any, axis: int = 0) -> Any:
    """As `np.take`, which would not notice traced indices."""
    b = next((operand.builder for operand in (x, indices) if isinstance(operand, Traced)), None)
    if b is None:
        return np.take(x, indices, axis)
    table, places = (operand.node if isinstance(operand, Traced) else b.constant(operand) for operand in (x, indices))
    return Traced(b, b.gather(table, places, axis))


def traced(b: Builder, formula: Callable[..., Any], *operands: object) -> Node:
    """The node that a formula of arrays gives, where the nodes among its operands stand for arrays."""
    result: Traced = formula(*(Traced(b, x) if isinstance(x, Node) else x for x in operands))
    return result.node
