"""A builder that turns each IR op into TensorFlow's ops as it is applied."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self, TypeAlias

import numpy as np

from tf2ir.export.graph_def.tensorflow_ops import STRING, Attribute, OtherType, TensorFlowOp, data_type
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.export.target_ops import TargetLowering
from tf2ir.ir import Dim, Graph, Node, Origin, TensorType, TupleType, symbol
from tf2ir.ir.dims import name_of
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.ir.tensor_type import DTYPES, DType
from tf2ir.passes.decompose import Target

INT32, INT64 = DTYPES["i32"], DTYPES["i64"]
NO_VALUE = TensorType(DTYPES["bool"], ())

Captured: TypeAlias = str | Node
"""The name of a size, or a constant of the source graph."""


class GraphDefLowering(TargetLowering):
    def __init__(self, target: Target, outer: Self | None = None) -> None:
        super().__init__(target, outer)
        self.captured: dict[Captured, Node] = {}
        """In a function: an input for each size that only its caller knows, and for each shared weight."""
        self.shared_weights: Mapping[Node, Node] = outer.shared_weights if outer else {}
        self._checks: list[Node] = []
        self._formulas = {
            dtype: SizeFormulas(partial(self.constant, dtype=dtype), partial(self._named, dtype), self._combine)
            for dtype in (INT32, INT64)
        }

    def lower_node(self, node: Node) -> None:
        if node in self.shared_weights:
            self.origin = node.origin.without_tensor
            self.lowered[node] = self.value_of(self.shared_weights[node])
        else:
            super().lower_node(node)

    def value_of(self, key: Captured) -> Node:
        """What to pass to a function that captures a size or a weight."""
        if isinstance(key, str):
            return self.integers(symbol(key))
        if not self.outer:
            return self.shared(key, lambda: self.apply(key.op))
        if key not in self.captured:
            self.captured[key] = self.input("", key.dtype, key.shape)
        return self.captured[key]

    def op(self, name: str, result: TensorType, *operands: Node, **attributes: Attribute | None) -> Node:
        """One op. `T` is the first operand's dtype, unless it is given; an attribute of None is left out."""
        attributes = {"T": data_type(operands[0]) if operands else None, **attributes}
        stated = {key: value for key, value in attributes.items() if value is not None}
        return self.placed(TensorFlowOp(name, result, stated), *operands)

    def opaque(self, name: str, kind: OtherType, *operands: Node, **attributes: Attribute) -> Node:
        """An op whose result is a scalar of a type that the IR lacks."""
        return self.placed(TensorFlowOp(name, NO_VALUE, attributes, other_type=kind), *operands)

    def integers(self, values: Dim | Sequence[Dim] | Sequence[Sequence[Dim]], dtype: DType = INT32) -> Node:
        """Sizes as an operand."""
        elements = np.array(values, object)
        if all(isinstance(element, int) for element in elements.flat):
            return self.constant(elements.astype(dtype))
        if not elements.ndim:
            return self._formulas[dtype](elements.item())

        def packed() -> Node:
            rows = [self.integers(row, dtype) for row in elements.tolist()]
            return self.op("Pack", TensorType(dtype, elements.shape), *rows, N=len(rows))

        return self.shared((dtype, elements.shape, *elements.flat), packed)

    def check_shared_sizes(self, x: Node) -> None:
        """Compare the sizes that an input has by name with those of the inputs before it."""
        for axis, size in enumerate(x.shape):
            if (name := name_of(size)) is not None and self.size_sources[name][0] != (x, axis):
                agrees = self.elementwise("equal", self.integers(size), self._length(x, axis))
                self.check(agrees, f"the same {name} in all its inputs")

    def _named(self, dtype: DType, name: str) -> Node:
        if name not in self.size_sources:
            self.captured[name] = self.input(name, INT32, ())
            self.locate(name, self.captured[name], None)
        x, axis = self.size_sources[name][0]
        return self.cast(x if axis is None else self._length(x, axis), dtype)

    def _length(self, x: Node, axis: int) -> Node:
        def element() -> Node:
            shape = self.shared(("shape", x), lambda: self.op("Shape", TensorType(INT32, (x.rank,)), x))
            cut = (self.integers([number]) for number in (axis, axis + 1, 1))
            return self.op("StridedSlice", TensorType(INT32, ()), shape, *cut, Index=INT32, shrink_axis_mask=1)

        return self.shared((x, axis), element)

    def _combine(self, function: str, left: Node, right: Node) -> Node:
        if function.endswith("div"):
            return self.op("FloorDiv", left.type, left, right)
        return self.elementwise(function, left, right)

    def check(self, holds: Node, need: str) -> None:
        """Make the graph fail unless a condition holds."""
        text = self.opaque("Const", STRING, dtype=STRING, value=f"the model needs {need}")
        self._checks.append(self.op("Assert", NO_VALUE, holds, text, T=[STRING]))

    def checked(self, graph: Graph, outputs: Mapping[str, Node]) -> Graph:
        """The finished graph, whose outputs wait for the guards of `graph` and for those that lowering added."""
        self.origin = Origin(("guards",))
        for guard in graph.guards:
            self.guards.add(guard)
        for guard in self.guards.all():
            sides = (self.integers(side, INT64) for side in (guard.left, guard.right))
            holds = self.elementwise("equal" if guard.relation == "==" else "greater_equal", *sides)
            self.check(holds, f"{guard.text} ({guard.reason})" if guard.reason else guard.text)
        if self._checks:
            done = self.placed(TensorFlowOp("NoOp", NO_VALUE, {}, len(self._checks)), *self._checks)
            self.origin = Origin()
            outputs = {name: self._after(done, x) for name, x in outputs.items()}
        return remove_dead_nodes(Graph(self.finish({}).nodes, outputs))

    def _after(self, first: Node, x: Node) -> Node:
        kind = data_type(x)
        other_type = kind if isinstance(kind, OtherType) else None
        return self.placed(TensorFlowOp("Identity", x.type, {"T": kind}, 1, other_type), x, first)

    def several(self, name: str, types: Sequence[TensorType], *operands: Node, **attributes: Attribute) -> list[Node]:
        """An op with several results."""
        return self.results(self.op(name, TupleType(types), *operands, **attributes))
