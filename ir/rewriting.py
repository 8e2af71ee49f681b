"""The loop that passes share: rebuild a graph node by node, keeping its provenance true."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from typing import Concatenate, ParamSpec, cast

from tf2ir.ir.builder import Builder
from tf2ir.ir.dims import Dim, listed, maximum, substitute, symbol
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.graph import Graph, Node, Origin
from tf2ir.ir.ops import BindSize, Broadcast, Constant, DynamicBroadcast, Elementwise, Input, Op
from tf2ir.ir.tensor_type import TensorType, TupleType

MAX_MERGED_NAMES = 256

P = ParamSpec("P")


class Rewriter(Builder):
    """The builder that a rule gets. `rebuilt` maps each earlier node of the old `graph` to its new one."""

    source: Node
    """The node of `graph` that is being rewritten."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.guards)
        self._rebuilt_from.append(graph)
        self.graph = graph
        self.rebuilt: dict[Node, Node] = {}


def rewrite(
    graph: Graph,
    rule: Callable[[Rewriter, Node, tuple[Node, ...]], Node | None],
    only: Callable[[Node], bool] | None = None,
) -> Graph:
    """Rebuild a graph in order, then drop the nodes that no output needs.

    `rule(builder, node, operands)` gets a node of `graph` and its rebuilt operands. It returns a node that holds
    the same value, or None to keep the node. With `only`, it gets just the nodes that pass that test.
    """
    if only and not any(map(only, graph.nodes)):
        return remove_dead_nodes(graph)
    builder, is_changed = Rewriter(graph), False
    rebuilt = builder.rebuilt
    for node in graph.nodes:
        operands = tuple(map(rebuilt.__getitem__, node.operands)) if is_changed else node.operands
        result = None
        if only is None or only(node):
            builder.source, builder.origin = node, node.origin.without_tensor
            result = rule(builder, node, operands)
        if result is None:
            result = builder.adopt(node) if operands == node.operands else builder.repeat(node, *operands)
        else:
            builder.mark(result, node.origin.tensor, node.origin.order)
            is_changed = True
        rebuilt[node] = result
    if is_changed or builder.guards.all() != graph.guards:
        graph = builder.finish({name: rebuilt[node] for name, node in graph.outputs.items()})
    return remove_dead_nodes(graph)


def map_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """The graph with `change` applied to the body of each of its own loops and branches."""

    def rule(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        bodies = tuple(map(change, node.op.bodies))
        return None if bodies == node.op.bodies else b.apply(node.op.with_bodies(bodies), *operands)

    return rewrite(graph, rule, lambda node: bool(node.op.bodies)) if graph.depth else graph


def inside_bodies(step: Callable[Concatenate[Graph, P], Graph]) -> Callable[Concatenate[Graph, P], Graph]:
    """Make a pass run on each body too. The bodies go last, so that an analysis made before still knows their nodes."""

    @wraps(step)
    def everywhere(graph: Graph, *args: P.args, **options: P.kwargs) -> Graph:
        is_remembered = not args and not options
        if is_remembered and step in graph.settled:
            return graph
        result = map_bodies(step(graph, *args, **options), lambda body: everywhere(body, *args, **options))
        if is_remembered and result is graph:
            graph.settled.add(step)
        return result

    return cast("Callable[Concatenate[Graph, P], Graph]", everywhere)


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, and those of its bodies."""
    for node in graph.nodes:
        for body in node.op.bodies:
            yield from all_nodes(body)
        yield node


def merged_origin(nodes: Iterable[Node]) -> Origin:
    """The origin of a node that replaces `nodes`, the main one first."""
    names = dict.fromkeys(name for node in nodes for name in node.origin.nodes)
    return Origin(tuple(names)[:MAX_MERGED_NAMES])


def remove_dead_nodes(graph: Graph) -> Graph:
    """Remove the nodes that no output needs. Inputs stay, and so do the guards on sizes that are still bound."""
    if remove_dead_nodes in graph.settled:
        return graph
    live, binders = set(graph.outputs.values()), graph.binders
    for node in reversed(graph.nodes):
        if node in live:
            live.update(node.operands)
            if binders:
                live.update(binders[name] for name in node.op.named_sizes() if name in binders)
    nodes = tuple(node for node in graph.nodes if node in live or isinstance(node.op, Input))
    if len(nodes) < len(graph.nodes):
        gone = {name for name, node in binders.items() if node not in live}
        graph = Graph(nodes, graph.outputs, tuple(g for g in graph.guards if not gone or gone.isdisjoint(g.names)))
    graph.settled.add(remove_dead_nodes)
    return graph


def specialize(graph: Graph, sizes: Mapping[str, Dim]) -> Graph:
    """The graph for the given values of its size names, node for node. Refuses sizes that it cannot take."""
    if not sizes:
        return graph
    builder = Builder()
    for guard in graph.guards:
        builder.guards.add_at(guard, sizes)
    rebuilt: dict[Node, Node] = {}
    for node in graph.nodes:
        operands = [rebuilt[x] for x in node.operands]
        if known := _plainly_specialized(node, operands):
            rebuilt[node] = builder.adopt(known)
            continue
        builder.origin = node.origin
        try:
            op = op_at(node.op, sizes)
            if isinstance(op, DynamicBroadcast) and all(map(_is_decided, operands[0].shape, op.shape)):
                op = Broadcast(op.shape)
            rebuilt[node] = builder.apply(op, *operands)
            require_shape(rebuilt[node].type, node, sizes)
        except InvalidGraphError as error:
            raise error.at(f"the sizes {listed(sizes)} do not fit {node.label}") from None
    return builder.finish({name: rebuilt[node] for name, node in graph.outputs.items()})


def _plainly_specialized(node: Node, operands: list[Node]) -> Node | None:
    """Most nodes are constants, or have the type of an operand. The graph's guards say all about their sizes."""
    if isinstance(node.op, Constant):
        return node
    if isinstance(node.op, Elementwise):
        for old, new in zip(node.operands, operands, strict=True):
            if old.type == node.type and new.type.is_static:
                return Node(node.op, tuple(operands), new.type, node.origin)
    return None


def _is_decided(size: Dim, broadcast_size: Dim) -> bool:
    return size in (1, broadcast_size)


def op_at(op: Op, sizes: Mapping[str, Dim]) -> Op:
    """The op, with its bodies, for the given values of size names."""
    op = op.map_dims(lambda dim: substitute(dim, sizes))
    return op.with_bodies([_specialized_body(body, sizes) for body in op.bodies])


def require_shape(found: TensorType, node: Node, sizes: Mapping[str, Dim]) -> None:
    """Refuse sizes at which a window is longer than its data, which the formula of its count did not foresee."""
    if isinstance(found, TupleType) or not found.is_static:
        return
    if found.shape != tuple(substitute(dim, sizes) for dim in node.shape):
        shape = [substitute(dim, sizes) for dim in node.operands[0].shape]
        raise InvalidGraphError(f"its operand {TensorType(node.operands[0].dtype, tuple(shape))} is too small")


def _specialized_body(body: Graph, sizes: Mapping[str, Dim]) -> Graph:
    """A body may not run at all, so one that cannot take the sizes becomes one that fails if it does."""
    try:
        return specialize(body, {name: size for name, size in sizes.items() if name in body.dynamic_dims})
    except InvalidGraphError as error:
        b = Builder()
        for node in body.inputs.values():
            b.apply(op_at(node.op, sizes))
        name = f"unfit{body.depth}"
        b.apply(BindSize(name), b.constant(0))
        b.guards.at_least(symbol(name), 1, error.cause)
        known = {**sizes, **dict.fromkeys(body.binders, 0)}
        outputs = {
            key: b.broadcast(b.cast(b.dims(symbol(name)), x.dtype), [maximum(substitute(n, known), 0) for n in x.shape])
            for key, x in body.outputs.items()
        }
        return b.finish(outputs)
