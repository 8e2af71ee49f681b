"""Drops what a loop or a branch need not take, carry or give, and inlines a body that runs exactly once."""

from collections.abc import Iterable

from tf2ir.ir import Builder, Dim, Graph, Node, Origin, TupleType, ops
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.ops.control import Control
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import Rewriter, all_nodes, op_at, remove_dead_nodes
from tf2ir.passes.loops.signature import Ports
from tf2ir.passes.rules import Rule, apply_rules


def prune(graph: Graph) -> Graph:
    if not graph.depth:
        return graph
    named = [node.op.named_sizes() for node in graph.nodes] if graph.binders else []
    sizes = set[str]().union(*named, *(guard.names for guard in graph.guards))

    def drop_ports(b: Rewriter, op: Control, _: TupleType, *operands: Node) -> Node | None:
        ports = Ports.of(op, operands)
        before = dict(ports.inlets), dict(ports.outlets)
        _settle_unchanged(ports)
        _merge_operands(ports)
        wanted = {user.op.index for user in graph.users[b.source] if isinstance(user.op, ops.Result)}
        wanted |= {index for index, _, name in op.sizes if name in sizes}
        wanted |= {index for index, _, _ in op.local_sizes} | ({0} if isinstance(op, ops.While) else set())
        _keep_needed(ports, wanted)
        return None if before == (ports.inlets, ports.outlets) else ports.rebuild(b, len(before[1]))

    return apply_rules(graph, Rule((ops.Scan, ops.While, ops.If), drop_ports))


def _settle_unchanged(ports: Ports) -> None:
    """A value that is carried as it is, or that each branch hands back, is its operand."""
    fixed = {index for index, _, _ in ports.op.sizes} | ({0} if isinstance(ports.op, ops.While) else set())
    for index, inlet in ports.carried().items():
        if ports.outlets[index] == inlet.inner and index not in fixed:
            ports.inlets[index], ports.results[index] = inlet._replace(role="invariant"), inlet.operand
            del ports.outlets[index]
    if isinstance(ports.op, ops.If):
        operands = {inlet.inner: inlet.operand for inlet in ports.inlets.values()}
        for index in [index for index, inner in ports.outlets.items() if inner in operands and index not in fixed]:
            ports.results[index] = operands[ports.outlets.pop(index)]


def _merge_operands(ports: Ports) -> None:
    """A constant goes inside, and an operand that is given twice is given once."""
    first: dict[tuple[str, Node], tuple[Node, ...]] = {}
    for index, (role, operand, inner) in list(ports.inlets.items()):
        if role == "invariant" and operand.constant is not None:
            ports.replaced |= dict.fromkeys(inner, operand)
        elif role != "carried" and (earlier := first.setdefault((role, operand), inner)) is not inner:
            ports.replaced |= dict(zip(inner, earlier, strict=True))
        else:
            continue
        del ports.inlets[index]


def _keep_needed(ports: Ports, wanted: set[int]) -> None:
    next_values = {inlet.inner[0]: ports.outlets[index] for index, inlet in ports.carried().items()}
    needed: set[Node] = set()
    for side, body in enumerate(ports.op.bodies):

        def sources(node: Node, body: Graph = body) -> Iterable[Node]:
            if node in ports.replaced:
                return [ports.replaced[node]]
            names = node.op.named_sizes() & body.binders.keys() if body.binders else ()
            return [*node.operands, *next_values.get(node, ()), *map(body.binders.__getitem__, names)]

        seeds = [ports.outlets[index][side] for index in wanted if index in ports.outlets]
        needed.update(closure(seeds, sources))
    wanted = wanted | {index for index, inlet in ports.carried().items() if inlet.inner[0] in needed}
    ports.outlets = {index: inner for index, inner in ports.outlets.items() if index in wanted}
    ports.inlets = {
        index: inlet
        for index, inlet in ports.inlets.items()
        if (index in wanted if inlet.role == "carried" else not needed.isdisjoint(inlet.inner))
    }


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
