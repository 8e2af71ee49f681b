"""Says why each transpose stays."""

from tf2ir.ir import Graph, Node, ops
from tf2ir.passes.constants import is_weight
from tf2ir.passes.identities import long_axes
from tf2ir.passes.layout.plan import Plan
from tf2ir.passes.layout.roles import spatial_layouts


def explain_transposes(graph: Graph) -> dict[Node, str]:
    """For each transpose of a normalised graph, the nearest nodes on either side whose axis order is fixed."""
    plan = Plan(graph, channels_first=True)

    def is_fixed(node: Node) -> bool:
        return len(plan.placements.get(node, ())) == 1 and node.op.axis_rule is not ops.AxisRule.ALIGNED

    writers: dict[Node, tuple[int, str]] = {}
    for node in graph.nodes:
        sources = [x for x in node.operands if not is_weight(x)]
        if is_fixed(node) or not sources:
            writers[node] = 0, _describe(node, "gives", 1)
        else:
            # A tensor with one long axis is the same in any order, so it forces nothing.
            nearest = min(sources, key=lambda x: (len(long_axes(x.shape, tuple(range(x.rank)))) < 2, writers[x][0]))
            writers[node] = writers[nearest][0] + 1, writers[nearest][1]
    readers = {node: (0, f"output {name!r} is {node.type}") for name, node in graph.outputs.items()}
    for node in reversed(graph.nodes):
        if node in readers:
            for index, operand in enumerate(node.operands):
                distance, reason = (0, _describe(node, "needs", 0, index)) if is_fixed(node) else readers[node]
                readers[operand] = min(readers.get(operand, (len(graph.nodes), "")), (distance + 1, reason))
    transposes = (node for node in graph.nodes if isinstance(node.op, ops.Transpose) and node in readers)
    return {node: f"{writers[node][1]}, but {readers[node][1]}" for node in transposes}


def _describe(node: Node, verb: str, side: int, operand: int = 0) -> str:
    if isinstance(node.op, ops.Input):
        return f"input {node.op.name!r} is {node.type}"
    if isinstance(node.op, ops.Conv) and operand:
        return f"{node.label} needs its kernel as {node.op.kernel_layout}"
    if layouts := spatial_layouts(node.op):
        return f"{node.label} {verb} {layouts[side]}"
    if isinstance(node.op, ops.Reshape):
        return f"{node.label} regroups {list(node.operands[0].shape)} as {list(node.shape)}, in that order"
    return f"{node.label} {verb} {(node if side else node.operands[operand]).type}"
