"""Names the nodes and tensors of a lowered graph, which makes them records."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tf2ir.export.onnx_format.lowering import Native, Regrouped, op_type_of
from tf2ir.export.onnx_format.records import Initializer, ModelRecord, NodeRecord
from tf2ir.ir import ConversionError, Graph, Node, TensorType, ops
from tf2ir.ir.errors import Option, Remedy

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "MaxPool", "AveragePool", "Resize")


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


def to_records(graph: Graph, output_types: Mapping[str, TensorType], opset: int) -> ModelRecord:
    _check_boundary(graph)
    node_names, tensor_names = _Names(), _Names([*graph.inputs, *graph.outputs])
    named = _name_nodes(graph, node_names)
    tensors = {node: name for name, node in graph.inputs.items()}
    for name, node in graph.outputs.items():
        if node in named:
            tensors.setdefault(node, name)
    nodes, initializers = [], []
    for node in graph.nodes:
        if node not in tensors:
            tensors[node] = tensor_names.fresh(_tensor_name(node, named))
        if isinstance(node.op, ops.Constant | Regrouped):
            initializers.append(Initializer(tensors[node], node.type, node.op.value))
        elif isinstance(node.op, Native):
            inputs = [tensors[operand] for operand in node.operands]
            for place in node.op.absent:
                if place < len(inputs):
                    inputs.insert(place, "")
            nodes.append(NodeRecord(named[node], node.op.op_type, tuple(inputs), tensors[node], node.op.attributes))
    for name, node in graph.outputs.items():
        if tensors[node] != name:
            nodes.append(NodeRecord(node_names.fresh(name), "Identity", (tensors[node],), name, {}))
    return ModelRecord(
        opset, {name: node.type for name, node in graph.inputs.items()}, output_types, nodes, initializers
    )


def _check_boundary(graph: Graph) -> None:
    if "" in graph.inputs or "" in graph.outputs:
        raise ConversionError("ONNX has no empty name for an input or an output; give it a name")
    for name, node in graph.outputs.items():
        if graph.inputs.get(name, node) is not node:
            raise ConversionError(
                f"an input and an output that differ are both named {name!r}, which ONNX does not allow",
                remedy=Remedy("rename one with ", Option("rename_inputs"), " or ", Option("rename_outputs")),
            )


def _name_nodes(graph: Graph, names: _Names) -> dict[Node, str]:
    """A TensorFlow node's name goes to the layer that came of it, or else to the last op. The rest go under it."""
    natives = {node: node.op.op_type for node in graph.nodes if isinstance(node.op, Native)}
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
    return named.get(node) or (f"{node.origin.name}/constant" if node.origin.name else "constant")
