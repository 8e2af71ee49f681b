"""Constant folding."""

import numpy as np

from tf2ir.ir import Builder, Graph, Node, ops, rewrite
from tf2ir.ir.rewriting import inside_bodies, remove_dead_nodes
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.constants import folded_value

_QUANTIZED = (ops.FakeQuantize, ops.Dequantize)
_KEEPS_WEIGHTS = (*_QUANTIZED, ops.Broadcast)

MAX_COPIED_BYTES = 2**31
"""The caller still holds the graph that a pass was given, so a pass that rewrites weights holds them twice."""


@inside_bodies
def fold_constants(graph: Graph, quantized: bool = False) -> Graph:
    """Evaluate the ops whose operands are all constant, but grow no small constant into a large one.

    A `fake_quantize` or `dequantize` of constants stays whole, for an exporter to find, unless `quantized` is set.
    """

    if not any(map(_may_fold, graph.nodes)):
        return remove_dead_nodes(graph)

    def fold(builder: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if isinstance(node.op, _QUANTIZED) and not quantized:
            return None
        return _fold(builder, node.op, operands)

    return rewrite(graph, fold, lambda node: not isinstance(node.op, ops.Constant))


def _may_fold(node: Node) -> bool:
    """Whether the node may fold with its present operands. Its users may fold after it."""
    if isinstance(node.op, ops.Result):
        return _may_fold(node.operands[0])
    return all(map(is_weight, node.operands)) if node.operands else isinstance(node.op, (ops.Dims, ops.Iota))


def is_weight(node: Node) -> bool:
    """Whether a node is a constant, or a quantized or broadcast one, whose axes can be moved at no cost."""
    if isinstance(node.op, _KEEPS_WEIGHTS):
        return all(operand.constant is not None for operand in node.operands)
    return isinstance(node.op, ops.Constant)


def can_copy_weights(graph: Graph) -> bool:
    return sum(node.constant.nbytes for node in graph.nodes if node.constant is not None) <= MAX_COPIED_BYTES


def apply_folded(builder: Builder, op: ops.Op, *operands: Node) -> Node:
    """Apply an op, at compile time where its operands allow."""
    return _fold(builder, op, operands) or builder.apply(op, *operands)


def _fold(builder: Builder, op: ops.Op, operands: tuple[Node, ...]) -> Node | None:
    value = folded_value(op, operands)
    if value is not None:
        return builder.constant(value)
    if not (op.is_view or isinstance(op, ops.Gather)) or not is_weight(weight := operands[0]):
        return None
    if isinstance(weight.op, ops.Broadcast) and isinstance(op, ops.Transpose):
        return builder.apply(weight.op.permuted(op.order), apply_folded(builder, op, weight.operands[0]))
    if isinstance(weight.op, _QUANTIZED):
        return _move_quantized(builder, op, weight, operands[1:])
    return None


def _move_quantized(builder: Builder, op: ops.Op, weight: Node, others: tuple[Node, ...]) -> Node | None:
    """Move the elements before they are quantized, so that the quantized weight feeds its layer directly."""
    moved = folded_value(op, (weight.operands[0], *others)) if weight.operands[0].shape == weight.shape else None
    if moved is None:
        return None
    shape = static_shape(weight.shape)
    indices = [other.constant for other in others if other.constant is not None]
    parameters = [np.broadcast_to(x.constant, shape) for x in weight.operands[1:] if x.constant is not None]
    moved_parameters = [builder.constant(collapsed(evaluate(op, [x, *indices]))) for x in parameters]
    return builder.apply(weight.op, builder.constant(moved), *moved_parameters)


def collapsed(array: Array, first_axis: int = 0) -> Array:
    """Return the smallest array that broadcasts to this one. The axes before `first_axis` stay whole."""
    for axis in range(first_axis, array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if np.all(array == first):
            array = first
    return array.copy()
