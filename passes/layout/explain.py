"""Says why each transpose stays."""

from tf2ir.ir import Graph, Node, TupleType, ops
from tf2ir.passes.constants import is_weight
from tf2ir.passes.layout.choices import LayoutChoices
from tf2ir.passes.layout.roles import own_order, spatial_layouts
from tf2ir.passes.simplification import long_axes

Cause = tuple[int, str]
"""How far away a node with a fixed axis order is, and what it asks for."""


def explain_transposes(graph: Graph) -> dict[Node, str]:
    """For each transpose of a normalized graph, name the nearest nodes on either side whose axis order is fixed."""
    variants = LayoutChoices(graph, channels_first=True).variants
    fixed = {
        node for node, ways in variants.items() if len(ways) == 1 and node.op.axis_rule is not ops.AxisRule.ALIGNED
    }

    def past(node: Node, cause: Cause) -> Cause:
        # An order does not carry through another transpose, nor through a tensor with one long axis.
        has_order = not isinstance(node.type, TupleType) and len(long_axes(node.shape, own_order(node))) > 1
        carries = has_order and not isinstance(node.op, ops.Transpose)
        return cause[0] + (1 if carries else len(graph.nodes)), cause[1]

    writers: dict[Node, Cause] = {}
    for node in graph.nodes:
        causes = [past(x, writers[x]) for x in node.operands if not is_weight(x)]
        writers[node] = (0, _gives(node)) if node in fixed or not causes else min(causes)
    readers: dict[Node, Cause] = {node: (0, f"output {name!r} is {node.type}") for name, node in graph.outputs.items()}
    for node in reversed(graph.nodes):
        if node not in readers:
            continue
        for index, operand in enumerate(node.operands):
            cause = (1, _needs(node, index)) if node in fixed else past(node, readers[node])
            readers[operand] = min(readers.get(operand, cause), cause)
    transposes = (node for node in graph.nodes if isinstance(node.op, ops.Transpose) and node in readers)
    return {node: f"{writers[node][1]}, but {readers[node][1]}" for node in transposes}


def _gives(node: Node) -> str:
    if isinstance(node.op, ops.Input):
        return f"input {node.op.name!r} is {node.type}"
    layouts = spatial_layouts(node.op)
    return f"{node.label} gives {layouts[1] if layouts else node.type}"


def _needs(node: Node, index: int) -> str:
    operand = node.operands[index]
    if isinstance(node.op, ops.Conv) and index:
        return f"{node.label} needs its kernel as {node.op.kernel_layout}"
    if isinstance(node.op, ops.Reshape):
        return f"{node.label} regroups {list(operand.shape)} as {list(node.shape)}, in that order"
    layouts = spatial_layouts(node.op)
    return f"{node.label} needs {layouts[0] if layouts else operand.type}"
