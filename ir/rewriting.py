"""The loop that passes share: rebuild a graph node by node, keeping its provenance true."""

from collections.abc import Callable, Iterable, Mapping

from tf2ir.ir.builder import Builder
from tf2ir.ir.dims import Dim, substitute
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.graph import Graph, Node, Origin
from tf2ir.ir.guards import Guard
from tf2ir.ir.ops import Input

MAX_MERGED_NAMES = 256


class Rewriter(Builder):
    """The builder that a rule gets. `rebuilt` maps each earlier node of the old graph to its new one."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.guards)
        self.rebuilt: dict[Node, Node] = {}


def rewrite(graph: Graph, rule: Callable[[Rewriter, Node, tuple[Node, ...]], Node | None]) -> Graph:
    """Rebuild a graph in order, then drop the nodes that no output needs.

    `rule(builder, node, operands)` gets a node of `graph` and its rebuilt operands. It returns a node that holds
    the same value, or None to keep the node.
    """
    builder = Rewriter(graph)
    rebuilt = builder.rebuilt
    for node in graph.nodes:
        operands = tuple(map(rebuilt.__getitem__, node.operands))
        builder.origin = node.origin if node.origin.tensor is None else Origin(node.origin.nodes)
        result = rule(builder, node, operands)
        if result is None:
            result = builder.adopt(node) if operands == node.operands else builder.apply(node.op, *operands)
        builder.mark(result, node.origin.tensor, node.origin.order)
        rebuilt[node] = result
    return remove_dead_nodes(builder.finish({name: rebuilt[node] for name, node in graph.outputs.items()}))


def merged_origin(nodes: Iterable[Node]) -> Origin:
    """The origin of a node that replaces `nodes`, the main one first."""
    names = dict.fromkeys(name for node in nodes for name in node.origin.nodes)
    return Origin(tuple(names)[:MAX_MERGED_NAMES])


def remove_dead_nodes(graph: Graph) -> Graph:
    """Remove the nodes that no output needs. Inputs and guards stay."""
    live = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.operands)
    nodes = tuple(node for node in graph.nodes if node in live or isinstance(node.op, Input))
    return graph if len(nodes) == len(graph.nodes) else Graph(nodes, graph.outputs, graph.guards)


def specialize(graph: Graph, sizes: Mapping[str, Dim]) -> Graph:
    """The graph for the given values of its size names, node for node. Refuses sizes that it cannot take."""
    if not sizes:
        return graph
    given = ", ".join(f"{name}={size}" for name, size in sizes.items())
    builder = Builder()
    for guard in graph.guards:
        left, right = substitute(guard.left, sizes), substitute(guard.right, sizes)
        try:
            builder.guards.add(Guard(left, guard.relation, right, guard.reason))
        except InvalidGraphError as error:
            raise InvalidGraphError(f"the sizes {given} break the model's condition {guard} ({error})") from None
    rebuilt: dict[Node, Node] = {}
    for node in graph.nodes:
        builder.origin = node.origin
        try:
            op = node.op.map_dims(lambda dim: substitute(dim, sizes))
            rebuilt[node] = result = builder.apply(op, *map(rebuilt.__getitem__, node.operands))
            if result.type.is_static and result.shape != tuple(substitute(dim, sizes) for dim in node.shape):
                raise InvalidGraphError(f"its operand {result.operands[0].type} is too small")
        except InvalidGraphError as error:
            raise InvalidGraphError(f"the sizes {given} do not fit {node.label}: {error}") from None
    return builder.finish({name: rebuilt[node] for name, node in graph.outputs.items()})
