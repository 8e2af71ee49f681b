"""What GraphDefs and TFLite files share: sizes are int32 scalars and vectors that ops compute, and guards are ops."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.export.target_ops import TargetLowering
from tf2ir.ir import Dim, Graph, Node, Origin, Symbolic, TensorType, ops
from tf2ir.ir.dims import name_of
from tf2ir.ir.tensor_type import DTYPES, DType, Shape, static_shape
from tf2ir.passes.decompose import Target

INT32, INT64 = DTYPES["i32"], DTYPES["i64"]

Captured: TypeAlias = str | Node
"""The name of a size, or a constant of the source graph."""


class SizeOperands(TargetLowering, ABC):
    def __init__(self, target: Target, outer: Self | None = None) -> None:
        super().__init__(target, outer)
        self.captured: dict[Captured, Node] = {}
        """In a body: an input for each size that only its caller knows, and for each weight that they share."""
        self._formulas = {
            dtype: SizeFormulas(partial(self.constant, dtype=dtype), partial(self._named, dtype), self._combine)
            for dtype in (INT32, INT64)
        }

    @abstractmethod
    def length(self, x: Node, axis: int) -> Node:
        """The size of an axis, as an int32 scalar."""

    @abstractmethod
    def floor_div(self, left: Node, right: Node) -> Node: ...

    @abstractmethod
    def stacked(self, result: TensorType, rows: Sequence[Node]) -> Node: ...

    @abstractmethod
    def check(self, holds: Node, need: str) -> None:
        """Make the file fail unless a condition holds."""

    def integers(self, values: Dim | Sequence[Dim] | Sequence[Sequence[Dim]], dtype: DType = INT32) -> Node:
        """Sizes as an operand."""
        elements = np.array(values, object)
        if all(isinstance(element, int) for element in elements.flat):
            return self.constant(elements.astype(dtype))
        if not elements.ndim:
            return self._formulas[dtype](elements.item())

        def packed() -> Node:
            rows = [self.integers(row, dtype) for row in elements.tolist()]
            return self.stacked(TensorType(dtype, elements.shape), rows)

        return self.shared((dtype, elements.shape, *elements.flat), packed)

    def new_shape(self, shape: Shape) -> Node:
        """A reshape's operand. It is a constant where -1 can stand for the only dynamic dimension."""
        is_implied = sum(isinstance(size, Symbolic) for size in shape) == 1 and 0 not in shape
        return self.integers([-1 if is_implied and isinstance(size, Symbolic) else size for size in shape])

    def check_shared_sizes(self, x: Node) -> None:
        """Compare the sizes that an input has by name with those of the inputs before it."""
        for axis, size in enumerate(x.shape):
            if (name := name_of(size)) is not None and self.size_sources[name][0] != (x, axis):
                agrees = self.elementwise("equal", self.integers(size), self._length(x, axis))
                self.check(agrees, f"the same {name} in all its inputs")

    def check_guards(self, graph: Graph) -> None:
        """Check the guards of `graph`, and those that lowering added."""
        self.origin = Origin(("guards",))
        for guard in graph.guards:
            self.guards.add(guard)
        for guard in self.guards.all():
            sides = (self.integers(side, INT64) for side in (guard.left, guard.right))
            holds = self.elementwise("equal" if guard.relation == "==" else "greater_equal", *sides)
            self.check(holds, f"{guard.text} ({guard.reason})" if guard.reason else guard.text)

    def _named(self, dtype: DType, name: str) -> Node:
        if name not in self.size_sources:
            self.captured[name] = self.input(name, INT32, ())
            self.locate(name, self.captured[name], None)
        x, axis = self.size_sources[name][0]
        return self.cast(x if axis is None else self._length(x, axis), dtype)

    def _length(self, x: Node, axis: int) -> Node:
        return self.shared((x, axis), lambda: self.length(x, axis))

    def _combine(self, function: str, left: Node, right: Node) -> Node:
        return self.floor_div(left, right) if function.endswith("div") else self.elementwise(function, left, right)


def empty(b: SizeOperands, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    is_empty = result.is_static and result.is_empty
    return b.constant(np.empty(static_shape(result.shape), result.dtype)) if is_empty else None


def dims(b: SizeOperands, op: ops.Dims, result: TensorType) -> Node:
    elements = np.array(op.values, object).reshape(result.shape)  # type: ignore[arg-type]
    return b.cast(b.integers(elements.tolist(), INT32 if result.dtype == INT32 else INT64), result.dtype)


def bind_size(b: SizeOperands, op: ops.BindSize, result: TensorType, x: Node) -> Node:
    b.locate(op.name, x, None)
    b.check(b.elementwise("greater_equal", x, 0), "a size that is not negative")
    return x


def without_leading_ones(b: SizeOperands, operands: Sequence[Node], is_weight: Sequence[bool]) -> list[Node]:
    """Constants in the form that TensorFlow's own graphs have, and that its converters and delegates look for."""
    if all(is_weight):
        return list(operands)
    return [
        b.reshape(x, x.shape[next((axis for axis, size in enumerate(x.shape) if size != 1), x.rank) :]) if weight else x
        for x, weight in zip(operands, is_weight, strict=True)
    ]
