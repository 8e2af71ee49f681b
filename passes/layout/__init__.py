"""Layout normalisation, decided once for the whole graph as a minimum cut."""

from functools import partial

from tf2ir.ir import Graph, ops
from tf2ir.ir.errors import UsageError
from tf2ir.ir.rewriting import map_bodies
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.layout.choices import LayoutChoices, LayoutCost, elements, spatial_variant, unchanged
from tf2ir.passes.layout.edges import transpose_outside
from tf2ir.passes.layout.kernels import checked_kernel_layout, with_kernel_layout
from tf2ir.passes.layout.rebuild import rebuild
from tf2ir.passes.rules import Rule, apply_rules
from tf2ir.passes.simplification import simplify


def normalize_layout(
    graph: Graph, layout: str = "NCHW", kernel_layout: str | None = None, cost: LayoutCost | None = None
) -> Graph:
    """Give every conv, pool and resize the layout, NCHW or NHWC, with the fewest transposes around them.

    Kernels become OIHW or HWIO, or else `kernel_layout`, which is any order of those letters. With `cost`, what the
    other ops cost in each layout is weighed against the transposes. The values, inputs and outputs stay the same.
    """
    channels_first = is_channels_first(layout)
    if kernel_layout is not None:
        wanted = checked_kernel_layout(kernel_layout)
        return simplify(with_kernel_layout(normalize_layout(graph, layout, cost=cost), wanted))
    if (key := (normalize_layout, channels_first, cost)) in graph.settled:
        return graph
    if graph.depth:
        graph = map_bodies(graph, lambda body: normalize_layout(body, layout, cost=cost))
        outward = partial(transpose_outside, channels_first, partial(_normalize, op_cost=cost))
        graph = apply_rules(graph, Rule((ops.Scan, ops.While, ops.If), outward))
    graph = _normalize(graph, channels_first, cost)
    graph.settled.add(key)
    return graph


def _normalize(graph: Graph, channels_first: bool, op_cost: LayoutCost | None) -> Graph:
    """Normalize the layout of one graph, and leave its bodies as they are."""
    graph = simplify(fold_constants(graph))
    # One round is enough unless the model swaps axes in ways of its own. Going on while a round gains anything
    # makes a second run change nothing even then.
    while True:
        in_layout, cost = _is_in_layout(graph, channels_first), _cost(graph)
        if in_layout and not cost[0]:
            return graph
        plans = [LayoutChoices(graph, channels_first, op_cost, through_swaps=True)]
        if not all(roles.is_a_layout(value.shape) for value, roles in plans[0].roles.items()):
            plans.insert(0, LayoutChoices(graph, channels_first, op_cost))
            if plans[0].variants == plans[1].variants and not plans[0].flattened:
                del plans[1]
        best = min(map(_apply_plan, plans), key=_cost)
        if in_layout and _cost(best) >= cost:
            return graph
        if not cost[0]:
            return best
        graph = best


def _apply_plan(plan: LayoutChoices) -> Graph:
    variants = plan.cheapest()
    distinct = len(set(plan.views.values())) == len(plan.views)
    if distinct and all(variant == unchanged(node) for node, variant in variants.items()):
        return plan.graph
    return simplify(rebuild(plan, variants))


def _is_in_layout(graph: Graph, channels_first: bool) -> bool:
    spatial = (node for node in graph.nodes if node.op.axis_rule is ops.AxisRule.SPATIAL)
    return all(spatial_variant(node, channels_first).op == node.op for node in spatial)


def is_channels_first(layout: str) -> bool:
    if not isinstance(layout, str) or layout.upper() not in ("NCHW", "NHWC"):
        raise UsageError(f"the layout must be 'NCHW' or 'NHWC', for 1-D and 3-D convs too, not {layout!r}")
    return layout.upper() == "NCHW"


def _cost(graph: Graph) -> tuple[int, int]:
    transposes = [node for node in graph.nodes if isinstance(node.op, ops.Transpose)]
    return len(transposes), sum(map(elements, transposes))
