"""Matches a graph's nodes with the source's tensors, and cuts the graph there."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tf2ir.frontend.reader import Attempt, SourceTensor
from tf2ir.ir import Builder, Graph, Node, ops
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array, TupleType

_BATCH_BYTES = 128 << 20
_BATCH_LAYERS = 500


@dataclass(frozen=True, eq=False)
class Match:
    """A layer: the `steps` since the matches before it, of which the last holds `tensor`, transposed by `order`.

    `source` is of the source's node that does its main work. If `tensor` is a quantiser's result, `unrounded` is
    that op's input.
    """

    steps: tuple[Node, ...]
    tensor: str
    order: tuple[int, ...] | None
    source: SourceTensor
    unrounded: str | None

    @property
    def node(self) -> Node:
        return self.steps[-1]

    def view(self, array: Array) -> Array:
        """One of the source's arrays in the node's axis order."""
        return array.transpose(self.order) if self.order and len(self.order) == array.ndim else array


def first_name(attempt: Attempt, tensor: str) -> str:
    """The tensor that this one is a copy of."""
    while attempt.tensors[tensor].role == "copy":
        tensor = attempt.tensors[tensor].sources[0]
    return tensor


def varying_nodes(graph: Graph) -> Collection[Node]:
    """The nodes that the inputs' values reach, or a size that the data decides."""
    sized = (node for node in graph.nodes if graph.binders and node.op.named_sizes())
    return closure([*graph.inputs.values(), *sized], graph.users.__getitem__)


def find_matches(graph: Graph, attempt: Attempt, available: Container[str]) -> list[Match]:
    """In the graph's order: each output, each value computed from the inputs, and each quantised weight."""
    computed = {name: x for name, x in attempt.tensors.items() if x.role not in ("input", "pinned", "weight", "copy")}
    by_node = {tensor.node: tensor for tensor in computed.values()}
    varying = varying_nodes(graph)
    tensor_of: dict[Node, tuple[str, tuple[int, ...] | None]] = {}
    for node in graph.nodes:
        tensor = node.origin.tensor or ""
        is_named = tensor in computed and tensor in available and not isinstance(node.type, TupleType)
        if is_named and (node in varying or computed[tensor].role == "quantiser"):
            tensor_of[node] = tensor, node.origin.order
    tensor_of |= {node: (first_name(attempt, attempt.outputs[name]), None) for name, node in graph.outputs.items()}
    position, claimed = {node: index for index, node in enumerate(graph.nodes)}, {*tensor_of, *graph.inputs.values()}
    matches = []
    for node in graph.nodes:
        if node in tensor_of and tensor_of[node][0] in computed and not isinstance(node.op, ops.Input):
            steps = sorted(closure([node], lambda step: set(step.operands) - claimed), key=position.__getitem__)
            claimed.update(steps)
            tensor, order = tensor_of[node]
            heavy = (
                x.origin.name
                for x in steps
                if isinstance(x.op, ops.Conv | ops.Dot | ops.Pool | ops.Resize) or isinstance(x.type, TupleType)
            )
            source = next((by_node[name] for name in heavy if name in by_node), last := computed[tensor])
            matches.append(
                Match(tuple(steps), tensor, order, source, last.sources[0] if last.role == "quantiser" else None)
            )
    return matches


def in_batches(matches: Sequence[Match], values: Mapping[str, Array]) -> Iterator[list[Match]]:
    """Runs of layers whose values fit in memory together, several times over."""
    batch: list[Match] = []
    room = _BATCH_BYTES
    for match in matches:
        if batch and (room < values[match.tensor].nbytes or len(batch) == _BATCH_LAYERS):
            yield batch
            batch, room = [], _BATCH_BYTES
        batch.append(match)
        room -= values[match.tensor].nbytes
    if batch:
        yield batch


def subgraph(graph: Graph, targets: Iterable[Node], known: Container[Node]) -> dict[Node, None]:
    """The nodes that compute `targets` from the known ones. A size that the data decides is always found anew."""

    def needs(node: Node) -> Iterator[Node]:
        yield from (operand for operand in node.operands if operand not in known)
        if graph.binders:
            yield from (graph.binders[x] for x in node.op.named_sizes() if x in graph.binders)

    return closure(targets, needs)


def cut(
    graph: Graph, targets: Sequence[Node], known: Mapping[Node, Array], weights: Collection[Node]
) -> tuple[Graph, dict[str, Array]]:
    """The graph that computes `targets` with each `known` operand read from its array, and the feeds for it.

    The graph's inputs have known sizes. Known `weights` stay constant, as kernels treat those differently.
    """
    builder = Builder()
    feeds: dict[str, Array] = {}
    read: dict[Node, Node] = {}
    rebuilt: dict[Node, Node] = {}
    for node in filter(subgraph(graph, targets, known).__contains__, graph.nodes):
        for operand in node.operands:
            if operand in known and operand not in read:
                builder.origin, array = operand.origin, known[operand]
                if operand in weights:
                    read[operand] = builder.constant(array)
                else:
                    feeds[name := f"input_{len(feeds)}"] = array
                    read[operand] = builder.input(name, array.dtype, array.shape)
        builder.origin = node.origin
        rebuilt[node] = builder.apply(node.op, *(read.get(x) or rebuilt[x] for x in node.operands))
    return builder.finish({f"layer_{index}": rebuilt[node] for index, node in enumerate(targets)}), feeds
