"""Detours around ONNX Runtime's shortcuts, for the values in which their error could grow large."""

import math
from collections.abc import Callable, Sequence

from tf2ir.export.onnx_format.lowering import Lowering, op_type_of
from tf2ir.ir import Builder, Graph, Node
from tf2ir.passes.composites import COMPOSITES
from tf2ir.passes.rounding import Exposure, Rounding, is_blurred


def _sigmoid(b: Builder, x: Node) -> Node:
    return b.div(1, b.add(b.elementwise("exp", b.elementwise("neg", x)), 1))


def _tanh(b: Builder, x: Node) -> Node:
    return b.elementwise("clip", b.elementwise("tanh", x), -1, 1)


_EXACT_FORMS: dict[str, Callable[..., Node]] = {
    "sigmoid": _sigmoid,
    "silu": lambda b, x: b.mul(x, _sigmoid(b, x)),
    "gelu": lambda b, x: b.mul(b.mul(x, 0.5), b.elementwise("erfc", b.mul(x, -math.sqrt(0.5)))),
    "tanh": _tanh,
    **{function: COMPOSITES[function] for function in ("elu", "hard_sigmoid", "hard_swish")},
}
"""The functions that ONNX Runtime gets right only to a rounding of 1: small results lose their digits, and tanh can
pass 1."""


class Precision:
    def __init__(self, b: Lowering, graph: Graph) -> None:
        self._b, self._graph, self._rounding = b, graph, Rounding(graph)

    def detour(self, node: Node, operands: Sequence[Node]) -> Node | None:
        """The node's value from its lowered operands, unless the plain way to write it will do."""
        b = self._b
        if node.kind in _EXACT_FORMS and self._rounding.exposure(node) == Exposure.FULL:
            return b.in_single_precision(_EXACT_FORMS[node.kind], node.type, *operands)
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
