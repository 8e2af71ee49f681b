"""Names the nodes and tensors of a lowered graph, which makes them records."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tf2ir.export.onnx_format.natives import Enclosing, Native, Regrouped, op_type_of
from tf2ir.export.onnx_format.records import GraphRecord, Initializer, NodeRecord
from tf2ir.ir import ConversionError, Graph, Node, TensorType, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.tensor_type import TupleType

_RNN_OPS = ("LSTM", "GRU", "RNN")
_LAYERS = {
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "MaxPool", "AveragePool", "Resize"),
    *("Loop", "If", "TopK", "NonMaxSuppression", *_RNN_OPS),
}


class _Names:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name


def to_records(graph: Graph, output_types: Mapping[str, TensorType]) -> GraphRecord:
    _check_boundary(graph)
    return _Recorder(graph).main(output_types)


class _Recorder:
    """A name is used once in the whole model, since a subgraph sees the names around it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._node_names, self._tensor_names = _Names(), _Names([*graph.inputs, *graph.outputs])
        self._named = _name_nodes(_all_nodes(graph), self._node_names)
        self._tensors = {node: name for name, node in graph.inputs.items()}

    def main(self, output_types: Mapping[str, TensorType]) -> GraphRecord:
        return self._record("main", self._graph, self._graph.outputs, output_types)

    def _subgraph(self, name: str, graph: Graph) -> GraphRecord:
        fresh = self._tensor_names.fresh
        self._tensors |= {node: fresh(f"{name}/{key}") for key, node in graph.inputs.items()}
        outputs = {fresh(f"{name}/{key}"): node for key, node in graph.outputs.items()}
        return self._record(name, graph, outputs, {key: node.type for key, node in outputs.items()})

    def _record(
        self, name: str, graph: Graph, outputs: Mapping[str, Node], types: Mapping[str, TensorType]
    ) -> GraphRecord:
        tensors, initializers = self._tensors, []
        for key, node in outputs.items():  # what the graphs around this one hold has its name already
            if isinstance(node.op, Native | ops.Result):
                tensors.setdefault(node, key)
        picked: dict[tuple[Node, int], str] = {}
        for node in graph.nodes:
            if node not in tensors and not isinstance(node.type, TupleType):
                tensors[node] = self._tensor_names.fresh(_tensor_name(node, self._named))
            if isinstance(node.op, ops.Constant | Regrouped):
                initializers.append(Initializer(tensors[node], node.type, node.op.value))
            elif isinstance(node.op, ops.Result):
                picked[node.operands[0], node.op.index] = tensors[node]
        nodes = [self._node(node, node.op, picked) for node in graph.nodes if isinstance(node.op, Native)]
        for key, node in outputs.items():
            if tensors[node] != key:
                nodes.append(NodeRecord(self._node_names.fresh(key), "Identity", (tensors[node],), (key,), {}, {}))
        return GraphRecord(name, {tensors[x]: x.type for x in graph.inputs.values()}, types, nodes, initializers)

    def _node(self, node: Node, op: Native, picked: Mapping[tuple[Node, int], str]) -> NodeRecord:
        name, inputs, subgraphs = self._named[node], [self._tensors[operand] for operand in node.operands], {}
        if isinstance(op, Enclosing):
            del inputs[len(inputs) - op.captured :]
            subgraphs = {key: self._subgraph(f"{name}/{key}", graph) for key, graph in op.subgraphs.items()}
        for place in op.absent:
            if place < len(inputs) or op.op_type == "Loop":
                inputs.insert(place, "")
        if not isinstance(node.type, TupleType):
            return NodeRecord(name, op.op_type, tuple(inputs), (self._tensors[node],), op.attributes, subgraphs)
        outputs = (
            picked.get((node, index)) or ("" if op.op_type in _RNN_OPS else self._tensor_names.fresh(f"{name}/unused"))
            for index in range(len(node.type.items))
        )
        return NodeRecord(name, op.op_type, tuple(inputs), tuple(outputs), op.attributes, subgraphs)


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        if isinstance(node.op, Enclosing):
            for subgraph in node.op.subgraphs.values():
                yield from _all_nodes(subgraph)
        yield node


def _check_boundary(graph: Graph) -> None:
    if "" in graph.inputs or "" in graph.outputs:
        raise ConversionError("ONNX has no empty name for an input or an output; give it a name")
    for name, node in graph.outputs.items():
        if graph.inputs.get(name, node) is not node:
            raise ConversionError(
                f"an input and an output that differ are both named {name!r}, which ONNX does not allow",
                remedy=Remedy("rename one with ", Option("rename_inputs"), " or ", Option("rename_outputs")),
            )


def _name_nodes(nodes: Iterable[Node], names: _Names) -> dict[Node, str]:
    """A TensorFlow node's name goes to the layer that came of it, or else to the last op. The rest go under it."""
    natives = {node: node.op.op_type for node in nodes if isinstance(node.op, Native)}
    heirs: dict[str, Node] = {}
    for node in natives:
        name = node.origin.name
        if name and not (name in heirs and op_type_of(heirs[name]) in _LAYERS):
            heirs[name] = node
    named = {node: names.fresh(name) for name, node in heirs.items()}
    for node, op_type in natives.items():
        if node not in named:
            named[node] = names.fresh(f"{node.origin.name}/{op_type}" if node.origin.name else op_type)
    return named


def _tensor_name(node: Node, named: Mapping[Node, str]) -> str:
    """A name such as `conv:0` is used only for what that tensor holds in TensorFlow, in the same order."""
    if node.origin.tensor and node.origin.order is None:
        return node.origin.tensor
    if isinstance(node.op, ops.Result):
        return f"{named[node.operands[0]]}/result_{node.op.index}"
    return named.get(node) or (f"{node.origin.name}/constant" if node.origin.name else "constant")
