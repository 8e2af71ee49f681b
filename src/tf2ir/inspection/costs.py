"""Counts the parameters and multiply-adds of a converted graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tf2ir.frontend.suggestions.usual_sizes import shape_at
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.passes.constants import is_weight


@dataclass(frozen=True)
class LayerCost:
    """A conv or a matrix product. Its parameters are its kernel and its bias, with any batch norm folded in."""

    name: str
    op: str
    type: str
    parameters: int
    multiply_adds: int | None


def layer_costs(graph: Graph, sizes: Mapping[str, int] | None) -> dict[Node, LayerCost]:
    """Multiply-adds are counted at `sizes`, and not at all without them."""
    return {
        node: LayerCost(
            node.origin.name,
            summary(node),
            str(node.type),
            _parameters(graph, node),
            None if sizes is None else _multiply_adds(node, sizes),
        )
        for node in graph.nodes
        if isinstance(node.op, ops.Conv | ops.Dot)
    }


def _parameters(graph: Graph, layer: Node) -> int:
    user = graph.sole_user(layer)
    operands = (*layer.operands, *(user.operands if user and user.kind == "add" else ()))
    stored = ((x.operands[0] if x.operands else x).constant for x in operands if is_weight(x))
    return sum(array.size for array in stored if array is not None)


def _multiply_adds(layer: Node, sizes: Mapping[str, int]) -> int:
    data, kernel, result = (shape_at(node, sizes) for node in (*layer.operands, layer))
    if not isinstance(op := layer.op, ops.Conv):
        return math.prod(result) * data[-1]
    if max(op.window.input_dilations, default=1) > 1:  # the zeros between the cells of a transposed conv cost nothing
        cells, channels = math.prod(data) // op.batch_groups, data[op.layout.index("C")]
    else:
        cells, channels = math.prod(result), result[op.result_layout.index("C")]
    return cells // max(channels, 1) * math.prod(kernel)


def summary(node: Node) -> str:
    """The op in a few words, such as "depthwise conv 3x3 /2"."""
    match op := node.op:
        case ops.Conv(window=window, groups=groups):
            _, channels, *taps = in_standard_order(node.operands[1].shape, op.kernel_layout, "OI")
            kind = "" if groups == 1 else "depthwise" if channels == 1 else "grouped"
            words = [_step("transposed x", window.input_dilations), kind, "conv", "x".join(map(str, taps))]
            words += [_step("/", window.strides), _step("dilated ", window.dilations)]
        case ops.Pool(kind, size, window):
            words = [kind, "pool", "x".join(map(str, size)), _step("/", window.strides)]
        case ops.Resize(method):
            words = [method, "resize"]
        case ops.Reduce(function):
            words = ["reduce", function]
        case ops.Transpose(order):
            words = ["transpose", str(list(order))]
        case _:
            words = [node.kind]
    return " ".join(filter(None, words))


def _step(prefix: str, values: tuple[int, ...]) -> str:
    if set(values) <= {1}:
        return ""
    return prefix + ",".join(map(str, values[:1] if len(set(values)) == 1 else values))
