"""Finds the two halves of a bidirectional layer, and the masks that stand for sequence lengths."""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.movement import same_axis
from tf2ir.export.onnx_format.reductions import varies_only_along
from tf2ir.export.onnx_format.rnn import Direction, is_native, native_layers
from tf2ir.ir import Graph, Node, Origin, ops

_MOST_NODES_AHEAD = 64


def layer_in_context(b: OnnxLowering, graph: Graph, node: Node) -> Node | None:
    """The results of a recurrent node of `graph`. Those of its other half, if it has one, go to `b.lowered`."""
    layer = _lowered_direction(b, node)
    if not is_native(b, layer):
        return None
    is_prefix = layer.op.masked and _is_prefix(node.operands[-1])
    for other in graph.users[node.operands[0]]:
        if other not in b.lowered and _are_halves(node, other) and _lower_operands(b, graph, other, node):
            halves = [other, node] if layer.op.reverse else [node, other]
            packs = native_layers(b, [_lowered_direction(b, half) for half in halves], is_prefix)
            b.lowered |= zip(halves, packs, strict=True)
            return b.lowered[node]
    return native_layers(b, [layer], is_prefix)[0]


def _lowered_direction(b: OnnxLowering, node: Node) -> Direction:
    assert isinstance(node.op, ops.Recurrent)
    return Direction(node.op, node.op.named([b.lowered[operand] for operand in node.operands]))


def _are_halves(node: Node, other: Node) -> bool:
    a, z = node.op, other.op
    if not (isinstance(a, ops.Recurrent) and isinstance(z, ops.Recurrent)) or a.reverse == z.reverse:
        return False
    are_alike = (a.cell, a.reset_after, a.peepholes, a.masked) == (z.cell, z.reset_after, z.peepholes, z.masked)
    shared = [0, -1] if a.masked else [0]
    return are_alike and node.type == other.type and all(node.operands[i] is other.operands[i] for i in shared)


def _lower_operands(b: OnnxLowering, graph: Graph, later: Node, current: Node) -> bool:
    """Lower what a later node reads ahead of its turn, if that is little and needs nothing of the current one."""
    order: list[Node] = []
    pending = [x for x in later.operands if x not in b.lowered]
    while pending:
        node = pending[-1]
        binders = [graph.binders[name] for name in node.op.named_sizes() if name in graph.binders]
        needed = [x for x in (*node.operands, *binders) if x not in b.lowered and x not in order]
        if node is current or isinstance(node.op, ops.Recurrent) or len(order) + len(pending) > _MOST_NODES_AHEAD:
            return False
        if needed:
            pending += needed
        elif pending.pop() not in order:
            order.append(node)
    origin = b.origin
    for node in order:
        b.origin = Origin(node.origin.nodes)
        b.lowered[node] = b.lower_node(node, tuple(b.lowered[x] for x in node.operands))
    b.origin = origin
    return True


def _is_prefix(mask: Node) -> bool:
    """Whether a mask of [steps, batch] compares the number of each step with a length."""
    axis: int | None = 0
    is_live = True
    while axis is not None and mask.kind in ("not", "transpose", "reshape", "broadcast"):
        (source,) = mask.operands
        if isinstance(mask.op, ops.Transpose):
            axis = mask.op.order[axis]
        elif isinstance(mask.op, ops.Reshape):
            axis = same_axis(mask.shape, axis, source.shape)
        mask, is_live = source, is_live != (mask.kind == "not")
    if axis is None or mask.kind not in ("less", "less_equal", "greater", "greater_equal"):
        return False
    steps, lengths = mask.operands if mask.kind.startswith("less") == is_live else mask.operands[::-1]
    if lengths.shape[axis] != 1 or not varies_only_along(steps, range(axis, axis + 1)):
        return False
    while steps.kind == "reshape" or (steps.kind == "cast" and steps.dtype.itemsize >= 4):
        steps = steps.operands[0]
    rises = steps.constant is not None and np.array_equal(steps.constant.ravel(), np.arange(steps.constant.size))
    return rises or isinstance(steps.op, ops.Iota)
