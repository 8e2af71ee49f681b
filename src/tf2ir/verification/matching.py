"""Matches a graph's nodes with TensorFlow's tensors, and cuts the graph there."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tf2ir.frontend.tf_graph.evaluation.flat_graph import closure
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.survey import PlainGraph
from tf2ir.ir import Builder, Graph, Node, ops
from tf2ir.ir.tensor_type import Array

_BATCH_BYTES = 128 << 20
_BATCH_LAYERS = 500


@dataclass(frozen=True, eq=False)
class Match:
    """A layer: the `steps` since the matches before it, of which the last holds `tensor`, transposed by `order`.

    `source` is the TensorFlow node that does its main work. If `tensor` is a quantiser's result, `unrounded` is
    that op's input.
    """

    steps: tuple[Node, ...]
    tensor: Tensor
    order: tuple[int, ...] | None
    source: NodeDef
    unrounded: Tensor | None

    @property
    def node(self) -> Node:
        return self.steps[-1]

    def view(self, array: Array) -> Array:
        """One of TensorFlow's arrays in the node's axis order."""
        return array.transpose(self.order) if self.order and len(self.order) == array.ndim else array


def find_matches(graph: Graph, plain: PlainGraph) -> list[Match]:
    """In the graph's order: each output, each value computed from the inputs, and each quantised weight."""
    sources = {node.name: node for node in plain.nodes}
    varying = closure(graph.inputs.values(), graph.users.__getitem__)
    held: dict[Node, tuple[Tensor, tuple[int, ...] | None]] = {}
    for node in graph.nodes:
        tensor = Tensor.parse(node.origin.tensor or "")
        if tensor.node in sources and (node in varying or _quantises(sources[tensor.node])):
            held[node] = tensor, node.origin.order
    held |= {node: (plain.outputs[name], None) for name, node in graph.outputs.items()}
    place, claimed = {node: index for index, node in enumerate(graph.nodes)}, {*held, *graph.inputs.values()}
    matches = []
    for node in graph.nodes:
        if node in held and held[node][0].node in sources and not isinstance(node.op, ops.Input):
            steps = sorted(closure([node], lambda step: set(step.operands) - claimed), key=place.__getitem__)
            claimed.update(steps)
            tensor, order = held[node]
            heavy = (x.origin.name for x in steps if isinstance(x.op, ops.Conv | ops.Dot | ops.Pool | ops.Resize))
            source, last = next((name for name in heavy if name in sources), tensor.node), sources[tensor.node]
            unrounded = last.inputs[0] if _quantises(last) else None
            matches.append(Match(tuple(steps), tensor, order, sources[source], unrounded))
    return matches


def _quantises(node: NodeDef) -> bool:
    return node.op.startswith(("FakeQuant", "QuantizeAndDequantize"))


def in_batches(matches: Sequence[Match], values: Mapping[Tensor, Array]) -> Iterator[list[Match]]:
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


def cut(
    nodes: Sequence[Node], ends: Sequence[Node], known: Mapping[Node, Array], weights: Collection[Node]
) -> tuple[Graph, dict[str, Array]]:
    """The graph that computes `ends` with each `known` operand read from its array, and the feeds for it.

    `nodes` are in order and have static shapes. Known `weights` stay constant, as kernels treat those differently.
    """
    needed = closure(ends, lambda node: (operand for operand in node.operands if operand not in known))
    builder = Builder()
    feeds: dict[str, Array] = {}
    read: dict[Node, Node] = {}
    rebuilt: dict[Node, Node] = {}
    for node in filter(needed.__contains__, nodes):
        for operand in node.operands:
            if operand in known and operand not in read:
                builder.origin = operand.origin
                if operand in weights:
                    read[operand] = builder.constant(known[operand])
                else:
                    feeds[name := f"input_{len(feeds)}"] = known[operand]
                    read[operand] = builder.input(name, operand.dtype, operand.shape)
        builder.origin = node.origin
        rebuilt[node] = builder.apply(node.op, *(read.get(x) or rebuilt[x] for x in node.operands))
    return builder.finish({f"layer_{index}": rebuilt[node] for index, node in enumerate(ends)}), feeds
