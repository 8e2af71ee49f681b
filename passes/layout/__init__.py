"""Layout normalisation, decided once for the whole graph as a minimum cut."""

from tf2ir.ir import Graph, ops
from tf2ir.ir.errors import UsageError
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.identities import simplify
from tf2ir.passes.layout.plan import Plan, cells
from tf2ir.passes.layout.rebuild import rebuild


def normalize_layout(graph: Graph, layout: str = "NCHW") -> Graph:
    """Give every conv, pool and resize the layout, NCHW or NHWC, with the fewest transposes around them.

    Kernels become OIHW or HWIO. The graph's values, inputs and outputs stay the same.
    """
    channels_first = is_channels_first(layout)
    graph = simplify(fold_constants(graph))
    # One round is enough unless two convs claim different axes of a value. Going on while a round gains anything
    # makes a second run change nothing even then.
    while True:
        plan = Plan(graph, channels_first)
        in_layout = all(ways[0].op == node.op for node, ways in plan.placements.items() if len(ways) == 1)
        if in_layout and not _cost(graph)[0]:
            return graph
        candidate = simplify(rebuild(plan, plan.cheapest()))
        if in_layout and _cost(candidate) >= _cost(graph):
            return graph
        graph = candidate


def is_channels_first(layout: str) -> bool:
    if not isinstance(layout, str) or layout.upper() not in ("NCHW", "NHWC"):
        raise UsageError(f"the layout must be 'NCHW' or 'NHWC', for 1-D and 3-D convs too, not {layout!r}")
    return layout.upper() == "NCHW"


def _cost(graph: Graph) -> tuple[int, int]:
    transposes = [node for node in graph.nodes if isinstance(node.op, ops.Transpose)]
    return len(transposes), sum(map(cells, transposes))
