"""Rewrites a graph until each op is one that a dialect writes directly.

A rule takes a node that is not in the graph yet, and returns what replaces it, or None. The nodes that it makes pass
through the rules in turn.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tf2ir.export.mlir.lowering import arithmetic, fences, movement, resize, windows
from tf2ir.export.mlir.lowering.extra_ops import Primitive
from tf2ir.export.mlir.sizes import guard_extents, solve_equalities
from tf2ir.ir import Builder, ConversionError, Graph, Guard, Node, ops
from tf2ir.ir.builder import infer_type
from tf2ir.passes import expand_composites, fold_constants, normalize_layout, remove_dead_nodes
from tf2ir.runtime.plain.constants import folded_value

Rule: TypeAlias = Callable[[Builder, Any, Node], Node | None]
"""`rule(builder, node.op, node)`."""
Rules: TypeAlias = Mapping[type[ops.Op], Sequence[Rule]]

SHARED_RULES: Rules = {
    ops.Constant: [movement.compact_constant],
    ops.Elementwise: [arithmetic.widen_half, arithmetic.spell_function, arithmetic.broadcast_operands],
    Primitive: [arithmetic.broadcast_operands],
    ops.Cast: [arithmetic.spell_cast],
    ops.Reduce: [arithmetic.widen_half, arithmetic.spell_reduction],
    ops.Dot: [arithmetic.widen_half, arithmetic.broadcast_batches],
    ops.Pad: [movement.mirror_pad],
    ops.Concat: [movement.drop_empty_parts],
    ops.Gather: [movement.check_constant_indices],
    ops.Conv: [
        windows.add_spatial_axis,
        windows.fit_single_windows,
        windows.crop_first,
        windows.batch_groups_to_feature_groups,
        windows.accumulator_dtype,
    ],
    ops.Pool: [arithmetic.widen_half, windows.fit_single_windows, windows.mean_pool],
    ops.Resize: [arithmetic.widen_half, resize.resize],
}


def lower(graph: Graph, dialect_rules: Rules) -> Graph:
    """The graph, channels last, in the ops that neither the shared rules nor the dialect's replace."""
    graph = fold_constants(solve_equalities(graph), quantized=True)
    graph = expand_composites(normalize_layout(graph, "NHWC"))
    b = _Lowering(graph.guards, dialect_rules)
    lowered: dict[Node, Node] = {}
    for node in graph.nodes:
        b.origin = node.origin
        try:
            lowered[node] = b.apply(node.op, *map(lowered.__getitem__, node.operands))
        except ConversionError as error:
            raise type(error)(f"{node.label}: {error.args[0]}") from None
    return remove_dead_nodes(b.finish({name: lowered[node] for name, node in graph.outputs.items()}))


class _Lowering(Builder):
    def __init__(self, guards: Sequence[Guard], dialect_rules: Rules) -> None:
        super().__init__(guards)
        self._dialect_rules = dialect_rules

    def apply(self, op: ops.Op, *operands: Node) -> Node:
        node = Node(op, operands, infer_type(op, [operand.type for operand in operands], self.guards), self.origin)
        guard_extents(self, node)
        if _worth_folding(node) and (value := folded_value(op, operands)) is not None:
            return self.constant(value)
        for rule in (
            movement.skip_empty,
            *SHARED_RULES.get(type(op), ()),
            *self._dialect_rules.get(type(op), ()),
            fences.fence_moves,
        ):
            if (result := rule(self, op, node)) is not None:
                return result
        return self.adopt(node)


def _worth_folding(node: Node) -> bool:
    """Folding is for the tables of sizes that rules make. It must not widen weights or spell out a broadcast."""
    if isinstance(node.op, ops.Cast):
        return node.operands[0].dtype.itemsize >= 4 or node.type.size == 1
    return type(node.op) in ops.ALL_OPS and not isinstance(node.op, ops.Constant | ops.Broadcast)
