"""ONNX's ops as nodes of a lowered graph, and the named, plain records that they become. No weight is copied."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tf2ir.export.target_ops import Names, TargetOp, op_name
from tf2ir.ir import ConversionError, Graph, Node, TensorType, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.frozen import frozen
from tf2ir.ir.shared_weights import shared_weights
from tf2ir.ir.tensor_type import Array, TupleType

Attribute: TypeAlias = int | float | str | tuple[int, ...] | tuple[float, ...] | tuple[str, ...]

IR_VERSIONS = {
    opset: ir_version
    for ir_version, opsets in {
        6: (11,),
        7: (12, 13, 14),
        8: (15, 16, 17, 18),
        9: (19, 20),
        10: (21, 22),
        11: (23,),
        12: (24,),
        13: (25, 26, 27),
        14: (28,),
    }.items()
    for opset in opsets
}
"""The opsets that can be written, each with the lowest version of the file format that holds it."""

ELEMENT_TYPES = {
    np.dtype(name): number
    for name, number in {
        "float32": 1,
        "uint8": 2,
        "int8": 3,
        "uint16": 4,
        "int16": 5,
        "int32": 6,
        "int64": 7,
        "bool": 9,
        "float16": 10,
        "float64": 11,
        "uint32": 12,
        "uint64": 13,
    }.items()
}
"""ONNX's number for each dtype."""
_RNN_OPS = ("LSTM", "GRU", "RNN")
_DROPPED = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Slice")
_LAYERS = "Conv|ConvTranspose|MatMul|Gemm|MaxPool|AveragePool|Resize|Loop|If|TopK|NonMaxSuppression|LSTM|GRU|RNN"


@frozen(eq=False)
class Native(TargetOp):
    """An ONNX op. `absent` lists the places of the optional inputs that it goes without."""

    absent: tuple[int, ...]


@frozen(eq=False)
class Enclosing(Native):
    """Loop or If. Its subgraphs read the nodes around them directly: those are its last `captured` operands."""

    subgraphs: Mapping[str, Graph]
    captured: int


@frozen(eq=False)
class Regrouped(TargetOp):
    """A constant whose `value` is reshaped only as it is written, since reshaping a view would copy it."""

    value: Array


class NodeRecord(NamedTuple):
    name: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    subgraphs: Mapping[str, "GraphRecord"]


class Initializer(NamedTuple):
    """A tensor of `type` that holds the elements of `array` in row-major order."""

    name: str
    type: TensorType
    array: Array


class GraphRecord(NamedTuple):
    name: str
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    nodes: Sequence[NodeRecord]
    initializers: Sequence[Initializer]

    def all_nodes(self) -> Iterator[NodeRecord]:
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs.values():
                yield from subgraph.all_nodes()


def to_records(graph: Graph, output_types: Mapping[str, TensorType], workarounds: Container[str]) -> GraphRecord:
    _check_boundary(graph)
    return _Recorder(graph, workarounds).record("main", graph, graph.outputs, output_types)


class _Recorder:
    """A name is used once in the whole model, since a subgraph sees the names around it."""

    def __init__(self, graph: Graph, workarounds: Container[str]) -> None:
        self._workarounds, self._inputs = workarounds, set(graph.inputs.values())
        self._node_names, self._tensor_names = Names(layers=_LAYERS), Names([*graph.inputs, *graph.outputs])
        self._named = self._node_names.of_nodes([x for x in all_nodes(graph) if isinstance(x.op, Native)])
        self._tensors = {node: name for name, node in graph.inputs.items()}
        self._main, self._shared = graph, shared_weights(graph, _subgraphs, _weights)
        """A weight that several graphs read is an initializer of the main one."""
        for first in dict.fromkeys(self._shared.values()):
            self._tensors[first] = self._tensor_names.fresh(_tensor_name(first, self._named))
        self._tensors |= {node: self._tensors[first] for node, first in self._shared.items()}

    def _subgraph(self, name: str, graph: Graph) -> GraphRecord:
        fresh = self._tensor_names.fresh
        self._tensors |= {node: fresh(f"{name}/{key}") for key, node in graph.inputs.items()}
        outputs = {fresh(f"{name}/{key}"): node for key, node in graph.outputs.items()}
        return self.record(name, graph, outputs, {key: node.type for key, node in outputs.items()})

    def record(
        self, name: str, graph: Graph, outputs: Mapping[str, Node], types: Mapping[str, TensorType]
    ) -> GraphRecord:
        tensors = self._tensors
        for key, node in outputs.items():  # what the graphs around this one hold has its name already
            if isinstance(node.op, Native | ops.Result):
                tensors.setdefault(node, key)
        picked: dict[tuple[Node, int], str] = {}
        for node in graph.nodes:
            if node not in tensors and not isinstance(node.type, TupleType):
                tensors[node] = self._tensor_names.fresh(self._after_input(node, _tensor_name(node, self._named)))
            if isinstance(node.op, ops.Result):
                picked[node.operands[0], node.op.index] = tensors[node]
        own = [node for node in graph.nodes if node not in self._shared]
        if graph is self._main:
            own += dict.fromkeys(self._shared.values())
        initializers = [Initializer(tensors[node], node.type, array) for node, array in _weights(own)]
        nodes = [self._node(node, node.op, picked) for node in graph.nodes if isinstance(node.op, Native)]
        for key, node in outputs.items():
            if tensors[node] != key:
                nodes.append(NodeRecord(self._node_names.fresh(key), "Identity", (tensors[node],), (key,), {}, {}))
        nodes += [keeper for node in graph.nodes for keeper in self._keepers(node)]
        return GraphRecord(name, {tensors[x]: x.type for x in graph.inputs.values()}, types, nodes, initializers)

    def _after_input(self, node: Node, name: str) -> str:
        """Where OpenVINO drops an op on an input, the input goes by whichever of their names sorts first."""
        x = node
        while op_name(x) in _DROPPED and "name_after_inputs" in self._workarounds:
            x = x.operands[0]
        may_be_dropped = not node.origin.tensor or (node.dtype.kind == x.dtype.kind == "i" and node.shape == x.shape)
        is_first = x in self._inputs and may_be_dropped and name < self._tensors[x]
        return f"{self._tensors[x]}/{op_name(node)}" if is_first else name

    def _keepers(self, node: Node) -> Iterator[NodeRecord]:
        """Nodes that read the first values of a loop, unless it is sure to run."""
        if isinstance(op := node.op, Enclosing) and op.name == "Loop" and "keep_first_values" in self._workarounds:
            limits = node.operands[: 2 - len(op.absent)]
            for x in node.operands[len(limits) : len(node.operands) - op.captured]:
                if x.constant is None and not all(limit.scalar for limit in limits):
                    name = self._node_names.fresh(f"{self._named[node]}/keep")
                    yield NodeRecord(name, "Shape", (self._tensors[x],), (self._tensor_names.fresh(name),), {}, {})

    def _node(self, node: Node, op: Native, picked: Mapping[tuple[Node, int], str]) -> NodeRecord:
        name, inputs, subgraphs = self._named[node], [self._tensors[operand] for operand in node.operands], {}
        if isinstance(op, Enclosing):
            del inputs[len(inputs) - op.captured :]
            subgraphs = {key: self._subgraph(f"{name}/{key}", graph) for key, graph in op.subgraphs.items()}
        for place in op.absent:
            if place < len(inputs) or op.name == "Loop":
                inputs.insert(place, "")
        if not isinstance(node.type, TupleType):
            return NodeRecord(name, op.name, tuple(inputs), (self._tensors[node],), op.attributes, subgraphs)
        is_optional = op.name in _RNN_OPS and "name_cell_outputs" not in self._workarounds
        outputs = (
            picked.get((node, index)) or ("" if is_optional else self._tensor_names.fresh(f"{name}/unused"))
            for index in range(len(node.type.items))
        )
        return NodeRecord(name, op.name, tuple(inputs), tuple(outputs), op.attributes, subgraphs)


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        for subgraph in _subgraphs(node):
            yield from all_nodes(subgraph)
        yield node


def _subgraphs(node: Node) -> Iterable[Graph]:
    return node.op.subgraphs.values() if isinstance(node.op, Enclosing) else ()


def _weights(nodes: Iterable[Node]) -> Iterator[tuple[Node, Array]]:
    return ((node, node.op.value) for node in nodes if isinstance(node.op, ops.Constant | Regrouped))


def _check_boundary(graph: Graph) -> None:
    if "" in graph.inputs or "" in graph.outputs:
        raise ConversionError("ONNX has no empty name for an input or an output; give it a name")
    for name, node in graph.outputs.items():
        if graph.inputs.get(name, node) is not node:
            raise ConversionError(
                f"an input and an output that differ are both named {name!r}, which ONNX does not allow",
                remedy=Remedy("rename one with ", Option("rename_inputs"), " or ", Option("rename_outputs")),
            )


def _tensor_name(node: Node, named: Mapping[Node, str]) -> str:
    """A name such as `conv:0` is used only for what that tensor holds in TensorFlow, in the same order."""
    if node.origin.tensor and node.origin.order is None:
        return node.origin.tensor
    if isinstance(node.op, ops.Result):
        return f"{named[node.operands[0]]}/result_{node.op.index}"
    return named.get(node) or (f"{node.origin.name}/constant" if node.origin.name else "constant")
