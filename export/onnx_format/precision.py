"""Detours around ONNX Runtime's shortcuts, for the values in which their error could grow large."""

from collections.abc import Sequence

from tf2ir.export.onnx_format.elementwise import APPROXIMATED
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.natives import op_type_of
from tf2ir.ir import Graph, Node
from tf2ir.ir.reachability import closure
from tf2ir.passes.rounding import Rounding, Sensitivity, has_unspecified_rounding

_SUMS = ("add", "sub", "conv", "dot", "recurrent")


class Precision:
    """For a graph and its bodies."""

    def __init__(self, graph: Graph) -> None:
        self._rounding = Rounding(graph)
        self._shown = closure(graph.outputs.values(), lambda node: () if node.kind in _SUMS else node.operands)
        """The values that reach an output with no larger one added, so that all their digits show."""

    def detour(self, b: OnnxLowering, graph: Graph, node: Node, operands: Sequence[Node]) -> Node | None:
        """The node's value from its lowered operands, unless the plain way to write it will do."""
        if node.kind in APPROXIMATED or (node.kind == "resize" and not has_unspecified_rounding(node)):
            is_probability = node.kind == "sigmoid" and node in self._shown
            b.exposure = Sensitivity.FULL if is_probability else self._rounding.exposure(node)
            result = b.apply(node.op, *operands)
            b.exposure = Sensitivity.NONE
            return result
        if node.kind not in ("mul", "div") or all(x.constant is None for x in operands):
            return None
        # ONNX Runtime would fold the constant into the layer before or after.
        feeds_a_dot = any(user.kind == "dot" for user in graph.users[node])
        if not (feeds_a_dot or any(map(_is_a_layer, operands))) or not self._must_round_as_written(node):
            return None
        result = b.apply(node.op, *(b.fenced(x) if _is_a_layer(x) else x for x in operands))
        return b.fenced(result) if feeds_a_dot else result

    def _must_round_as_written(self, node: Node) -> bool:
        return (
            node.dtype.kind == "f"
            and self._rounding.exposure(node) == Sensitivity.FULL
            and not has_unspecified_rounding(node)
        )


def _is_a_layer(x: Node) -> bool:
    while op_type_of(x) == "Transpose":
        x = x.operands[0]
    return op_type_of(x) in ("Conv", "MatMul")
