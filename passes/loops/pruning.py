"""Drops what a loop or a branch need not take, carry or give."""

from collections.abc import Iterable

from tf2ir.ir import Graph, Node, TupleType, ops
from tf2ir.ir.ops.control import Control
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import Rewriter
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
