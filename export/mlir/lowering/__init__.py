"""Rewrites a graph until each op is one that a dialect writes directly.

A rule takes a node that is not in the graph yet, and returns what replaces it, or None. The nodes that it makes pass
through the rules in turn.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from tf2ir.export.mlir.lowering import arithmetic, control, convs_and_pools, fences, movement
from tf2ir.export.mlir.lowering.extra_ops import Primitive
from tf2ir.export.mlir.sizes import guard_extents, solve_equalities
from tf2ir.ir import Graph, Guard, Node, ops
from tf2ir.passes import fold_constants, normalize_layout, remove_dead_nodes
from tf2ir.passes.decompose import Lowering
from tf2ir.runtime.reference.constants import folded_value

Rule: TypeAlias = Callable[[Lowering, Any, Node], Node | None]
"""`rule(builder, node.op, node)`."""
Rules: TypeAlias = Mapping[type[ops.Op], Sequence[Rule]]

SHARED_RULES: Rules = {
    ops.Constant: [movement.compact_constant],
    ops.Elementwise: [
        arithmetic.widen_half,
        arithmetic.redefine_function,
        arithmetic.sine_of_magnitude,
        arithmetic.broadcast_operands,
    ],
    Primitive: [arithmetic.broadcast_operands],
    ops.Cast: [arithmetic.defined_cast],
    ops.Reduce: [arithmetic.widen_half, arithmetic.sum_in_stages],
    ops.Dot: [arithmetic.widen_half, arithmetic.broadcast_batches],
    ops.Concat: [movement.drop_empty_parts],
    ops.Gather: [movement.check_constant_indices],
    ops.Conv: [
        convs_and_pools.add_spatial_axis,
        convs_and_pools.in_usual_layout,
        convs_and_pools.fit_single_windows,
        convs_and_pools.crop_first,
        convs_and_pools.batch_groups_to_feature_groups,
        convs_and_pools.accumulator_dtype,
        convs_and_pools.slice_for_one_element,
    ],
    ops.Pool: [
        convs_and_pools.in_usual_layout,
        convs_and_pools.slice_for_one_element,
        arithmetic.widen_half,
        convs_and_pools.fit_single_windows,
        convs_and_pools.mean_pool,
    ],
    ops.Scatter: [control.scatter_rows],
    ops.Scan: [control.carry_stacks, control.require_known_results],
    ops.While: [control.require_known_results],
    ops.If: [control.require_known_results],
    ops.BindSize: [control.bind_int64],
}


def lower(
    graph: Graph, has: Callable[[Node], bool], rules: Rules, layout: str = "NHWC", kernel_layout: str | None = None
) -> Graph:
    """The graph in the ops that a dialect `has`, and that neither its rules nor the shared ones replace."""
    graph = normalize_layout(fold_constants(solve_equalities(graph), quantized=True), layout, kernel_layout)
    b = _ToDialect(graph.guards, has, rules)
    return remove_dead_nodes(b.finish(b.lower(graph)))


class _ToDialect(Lowering):
    target = "MLIR"
    approximated = ("gelu", "sin")

    def __init__(self, guards: Iterable[Guard], has: Callable[[Node], bool], rules: Rules) -> None:
        super().__init__(guards)
        self._has, self._rules = has, rules

    def body(self) -> Self:
        inner = self.enclosing(type(self)((), self._has, self._rules))
        inner.rounding = self.rounding
        return inner

    def natively(self, node: Node) -> Node | None:
        op = node.op
        guard_extents(self, node)
        if _worth_folding(node) and (value := folded_value(op, node.operands)) is not None:
            return self.constant(value)
        if (filled := movement.skip_empty(self, op, node)) or not self._has(node):
            return filled or arithmetic.cheap_gelu(self, node)
        rules = (*SHARED_RULES.get(type(op), ()), *self._rules.get(type(op), ()), fences.fence_moves)
        return next(filter(None, (rule(self, op, node) for rule in rules)), None) or self.kept(node)


def _worth_folding(node: Node) -> bool:
    """Folding is for the tables of sizes that rules make. It must not widen weights or expand a broadcast."""
    if isinstance(node.op, ops.Cast):
        return node.operands[0].dtype.itemsize >= 4 or node.type.size == 1
    return not isinstance(node.op, ops.Constant | ops.Broadcast)
