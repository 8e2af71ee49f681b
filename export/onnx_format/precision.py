"""Detours around ONNX Runtime's shortcuts, for the values in which their error could grow large."""

from collections.abc import Sequence

from tf2ir.export.onnx_format.elementwise import APPROXIMATED
from tf2ir.export.onnx_format.lowering import OnnxLowering, op_type_of
from tf2ir.ir import Graph, Node
from tf2ir.passes.rounding import Exposure, Rounding, is_blurred


class Precision:
    def __init__(self, b: OnnxLowering, graph: Graph) -> None:
        self._b, self._graph, self._rounding = b, graph, Rounding(graph)

    def detour(self, node: Node, operands: Sequence[Node]) -> Node | None:
        """The node's value from its lowered operands, unless the plain way to write it will do."""
        b = self._b
        if node.kind in APPROXIMATED and self._rounding.exposure(node) == Exposure.FULL:
            b.is_exact = True
            result = b.apply(node.op, *operands)
            b.is_exact = False
            return result
        if node.kind not in ("mul", "div") or all(x.constant is None for x in operands):
            return None
        # ONNX Runtime would fold the constant into the layer before or after.
        feeds_a_dot = any(user.kind == "dot" for user in self._graph.users[node])
        if not (feeds_a_dot or any(map(_is_a_layer, operands))) or not self._must_round_as_written(node):
            return None
        result = b.apply(node.op, *(b.fenced(x) if _is_a_layer(x) else x for x in operands))
        return b.fenced(result) if feeds_a_dot else result

    def _must_round_as_written(self, node: Node) -> bool:
        return node.dtype.kind == "f" and self._rounding.exposure(node) == Exposure.FULL and not is_blurred(node)


def _is_a_layer(x: Node) -> bool:
    while op_type_of(x) == "Transpose":
        x = x.operands[0]
    return op_type_of(x) in ("Conv", "MatMul")
