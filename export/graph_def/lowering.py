"""A builder that turns each IR op into TensorFlow's ops as it is applied."""

from collections.abc import Mapping, Sequence
from typing import Self

from tf2ir.export.graph_def.tensorflow_ops import STRING, Attribute, OtherType, TensorFlowOp, data_type
from tf2ir.export.size_operands import INT32, Captured, SizeOperands
from tf2ir.ir import Graph, Node, Origin, TensorType, TupleType, symbol
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.ir.tensor_type import DTYPES
from tf2ir.passes.decompose import Target

NO_VALUE = TensorType(DTYPES["bool"], ())


class GraphDefLowering(SizeOperands):
    def __init__(self, target: Target, outer: Self | None = None) -> None:
        super().__init__(target, outer)
        self.shared_weights: Mapping[Node, Node] = outer.shared_weights if outer else {}
        self._checks: list[Node] = []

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

    def length(self, x: Node, axis: int) -> Node:
        shape = self.shared(("shape", x), lambda: self.op("Shape", TensorType(INT32, (x.rank,)), x))
        cut = (self.integers([number]) for number in (axis, axis + 1, 1))
        return self.op("StridedSlice", TensorType(INT32, ()), shape, *cut, Index=INT32, shrink_axis_mask=1)

    def floor_div(self, left: Node, right: Node) -> Node:
        return self.op("FloorDiv", left.type, left, right)

    def stacked(self, result: TensorType, rows: Sequence[Node]) -> Node:
        return self.op("Pack", result, *rows, N=len(rows))

    def check(self, holds: Node, need: str) -> None:
        text = self.opaque("Const", STRING, dtype=STRING, value=f"the model needs {need}")
        self._checks.append(self.op("Assert", NO_VALUE, holds, text, T=[STRING]))

    def checked(self, graph: Graph, outputs: Mapping[str, Node]) -> Graph:
        """The finished graph, whose outputs wait for the guards of `graph` and for those that lowering added."""
        self.check_guards(graph)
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
