"""Counts the parameters and multiply-adds of a converted graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.dims import Dim, substitute, symbol
from tf2ir.ir.graph import kind_of
from tf2ir.ir.ops.quantized import unquantized
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.passes.constants import is_weight


@dataclass(frozen=True)
class LayerCost:
    """A conv, a matrix product or a recurrent layer. Its parameters are its kernels and bias, batch norm folded in."""

    name: str
    op: str
    type: str
    parameters: int
    multiply_adds: int | None


def layer_costs(graph: Graph, sizes: Mapping[str, int] | None, iterations: Dim = 1) -> dict[Node, LayerCost]:
    """Bodies included. Multiply-adds are counted at `sizes`, where those settle a layer's sizes and its iterations."""
    costs: dict[Node, LayerCost] = {}
    for node in graph.nodes:
        for body in node.op.bodies:
            costs |= layer_costs(
                body, sizes, iterations * (node.op.length if isinstance(node.op, ops.Scan) else symbol("?"))
            )
        if isinstance(node.op, ops.Conv | ops.Dot | ops.Recurrent | ops.Attention):
            work = None if sizes is None else substitute(iterations * _multiply_adds(node), sizes)
            count = work if isinstance(work, int) else None
            costs[node] = LayerCost(node.origin.name, summary(node), str(node.type), _parameters(graph, node), count)
    return costs


def _parameters(graph: Graph, layer: Node) -> int:
    if isinstance(layer.op, ops.Recurrent):
        named = layer.op.named(layer.operands)
        operands = [x for x in layer.operands if x not in (named.hidden, named.memory)]
    else:
        user = graph.sole_user(layer)
        operands = [*layer.operands, *(user.operands if user and user.kind == "add" else ())]
    stored = ((x.operands[0] if x.operands else x).constant for x in operands if is_weight(x))
    return sum(array.size for array in stored if array is not None)


def _multiply_adds(layer: Node) -> Dim:
    data, kernel = layer.operands[0].shape, layer.operands[1].shape
    if isinstance(op := layer.op, ops.Recurrent):
        return math.prod(data[:2]) * (math.prod(kernel) + math.prod(layer.operands[2].shape))
    if isinstance(op, ops.Attention):
        return math.prod(layer.shape[:-1]) * kernel[-1] * (data[-1] + layer.shape[-1])
    if not isinstance(op, ops.Conv):
        return math.prod(layer.shape) * data[-1]
    if max(op.window.input_dilations, default=1) > 1:  # The zeros that a transposed conv inserts cost nothing.
        positions = math.prod(n for n, letter in zip(data, op.layout, strict=True) if letter != "C") // op.batch_groups
    else:
        positions = math.prod(n for n, letter in zip(layer.shape, op.result_layout, strict=True) if letter != "C")
    return positions * math.prod(kernel)


def summary(node: Node) -> str:
    """The op in a few words, such as "depthwise conv 3x3 /2"."""
    is_quantized = isinstance(node.op, ops.Quantized)
    match op := unquantized(node.op):
        case ops.Conv(window=window, groups=groups):
            _, channels, *taps = in_standard_order(node.operands[1].shape, op.kernel_layout, "OI")
            kind = "" if groups == 1 else "depthwise" if channels == 1 else "grouped"
            words = [_step("transposed x", window.input_dilations), kind, "conv", "x".join(map(str, taps))]
            words += [_step("/", window.strides), _step("dilated ", window.dilations)]
        case ops.Pool(kind, size, window):
            words = [kind, "pool", "x".join(map(str, size)), _step("/", window.strides)]
        case ops.Recurrent(cell, reverse=reverse):
            words = ["backward" if reverse else "", cell]
        case ops.Resize(method):
            words = [method, "resize"]
        case ops.Reduce(function):
            words = ["reduce", function]
        case ops.Transpose(order):
            words = ["transpose", str(list(order))]
        case ops.Result(index):
            words = ["result", str(index)]
        case _:
            words = [kind_of(op)]
    return " ".join(filter(None, ["quantized" * is_quantized, *words]))


def _step(prefix: str, values: tuple[int, ...]) -> str:
    if set(values) <= {1}:
        return ""
    return prefix + ",".join(map(str, values[:1] if len(set(values)) == 1 else values))
