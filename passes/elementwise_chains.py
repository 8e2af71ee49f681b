"""Runs of functions of one tensor, which work as well on its elements in any other shape or order."""

from functools import partial

import numpy as np

from tf2ir.ir import Builder, Graph, Node, ops, rewrite
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin

_LONGEST_CHAIN = 32


@inside_bodies
def cancel_reshapes(graph: Graph) -> Graph:
    """Drop a reshape and the reshape back, where only functions of single elements lie between them."""

    def rule(b: Rewriter, node: Node, _: tuple[Node, ...]) -> Node:
        start, steps = elementwise_chain(graph, node.operands[0])
        return with_steps(b, b.rebuilt[start.operands[0]], steps)

    return rewrite(graph, rule, partial(_reshapes_back, graph))


def _reshapes_back(graph: Graph, node: Node) -> bool:
    if not isinstance(node.op, ops.Reshape):
        return False
    start, _ = elementwise_chain(graph, node.operands[0])
    return isinstance(start.op, ops.Reshape) and start.operands[0].shape == node.shape


def elementwise_chain(graph: Graph, node: Node) -> tuple[Node, list[Node]]:
    """An earlier node, and the steps that give this one from it, with no other operands than single numbers."""
    steps: list[Node] = []
    while len(steps) < _LONGEST_CHAIN and isinstance(node.op, ops.Elementwise | ops.Cast) and graph.sole_user(node):
        data = [x for x in node.operands if x.splat is None]
        if len(data) != 1 or data[0].shape != node.shape:
            break
        steps.insert(0, node)
        node = data[0]
    return node, steps


def with_steps(b: Builder, value: Node, steps: list[Node]) -> Node:
    """Apply the steps of an `elementwise_chain` to a value of any shape."""
    origin, ones = b.origin, (1,) * value.rank
    for step in steps:
        b.origin = merged_origin([step])
        operands = (value if x.splat is None else b.constant(np.full(ones, x.splat, x.dtype)) for x in step.operands)
        value = b.apply(step.op, *operands)
    b.origin = origin
    return value
