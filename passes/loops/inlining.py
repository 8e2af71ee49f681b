"""Inlines a body that is known to run exactly once."""

from tf2ir.ir import Builder, Dim, Graph, Node, Origin, ops
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.ops.control import Control
from tf2ir.ir.rewriting import all_nodes, op_at, remove_dead_nodes
from tf2ir.passes.loops.signature import Ports


def inline_single_runs(graph: Graph) -> Graph:
    if not any(map(_body_that_runs_once, graph.nodes)):
        return graph
    names = [name for node in all_nodes(graph) for name in (*node.op.binds, *(x[2] for x in node.op.local_sizes))]
    if len(names) != len(set(names)):  # bodies side by side may share a name, which one scope cannot
        return graph
    b = Builder()
    try:
        return remove_dead_nodes(b.finish(dict(zip(graph.outputs, _copy(b, graph, {}, {}), strict=True))))
    except InvalidGraphError:  # the sizes are wrong for the body, which a run reports
        return graph


def _body_that_runs_once(node: Node) -> Graph | None:
    if isinstance(node.op, ops.If) and (condition := node.operands[0].constant) is not None:
        return node.op.then_body if condition else node.op.else_body
    return node.op.body if isinstance(node.op, ops.Scan) and node.op.length == 1 else None


def _copy(b: Builder, graph: Graph, rebuilt: dict[Node, Node], sizes: dict[str, Dim]) -> list[Node]:
    """Copy the graph, and return its outputs. `sizes` gains a formula for each name whose binder goes."""
    for node in graph.nodes:
        if node in rebuilt:
            continue
        operands, b.origin = [rebuilt[x] for x in node.operands], node.origin
        if isinstance(node.op, Control) and (body := _body_that_runs_once(node)):
            rebuilt[node] = b.pack(_inlined(b, Ports.of(node.op, operands), body, sizes))
        else:
            rebuilt[node] = b.apply(op_at(node.op, sizes), *operands)
    for guard in graph.guards:
        b.guards.add_at(guard, sizes)
    return [rebuilt[node] for node in graph.outputs.values()]


def _inlined(b: Builder, ports: Ports, body: Graph, sizes: dict[str, Dim]) -> list[Node]:
    op, b.origin = ports.op, Origin(b.origin.nodes)
    given = [b.reshape(x, x.shape[1:]) if role == "scanned" else x for role, x, _ in ports.inlets.values()]
    sizes |= {name: given[index].shape[axis] for index, axis, name in op.local_sizes}
    results = _copy(b, body, dict(zip(body.inputs.values(), given, strict=True)), sizes)
    if isinstance(op, ops.Scan):
        b.origin = Origin(b.origin.nodes)
        results[op.carried :] = [b.reshape(x, (1, *x.shape)) for x in results[op.carried :]]
    sizes |= {name: results[index].shape[axis] for index, axis, name in op.sizes}
    return results
