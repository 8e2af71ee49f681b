"""From a graph in any layout to a GraphDef file."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tf2ir.export.files import replacing
from tf2ir.export.graph_def import arithmetic, control, movement, spatial
from tf2ir.export.graph_def.encoding import Encoder
from tf2ir.export.graph_def.lowering import GraphDefLowering, Rule
from tf2ir.export.graph_def.naming import NodeNames, heirs, node_and_port
from tf2ir.export.graph_def.tensorflow_ops import op_name
from tf2ir.ir import ConversionError, Graph, Node, Origin, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.rewriting import all_nodes, remove_dead_nodes
from tf2ir.passes import normalize_layout
from tf2ir.wire.protobuf import MAX_MESSAGE_BYTES, byte_count, write_pieces

RULES: Mapping[type[ops.Op], Rule] = {
    ops.Elementwise: arithmetic.elementwise,
    ops.Cast: arithmetic.cast,
    ops.FakeQuantize: arithmetic.fake_quantize,
    ops.Reduce: arithmetic.reduce,
    ops.Softmax: arithmetic.softmax,
    ops.Dot: arithmetic.dot,
    ops.Cumulate: arithmetic.cumulate,
    ops.Dims: movement.dims,
    ops.Iota: movement.iota,
    ops.Reshape: movement.reshape,
    ops.Transpose: movement.transpose,
    ops.Broadcast: movement.broadcast,
    ops.Slice: movement.slice_,
    ops.Pad: movement.pad,
    ops.Concat: movement.concat,
    ops.Gather: movement.gather,
    ops.Scatter: movement.scatter,
    ops.BindSize: movement.bind_size,
    ops.NonZero: movement.non_zero,
    ops.TopK: movement.top_k,
    ops.NonMaxSuppression: movement.suppression,
    ops.Conv: spatial.conv,
    ops.Pool: spatial.pool,
    ops.Resize: spatial.resize,
    ops.DepthToSpace: spatial.blocks,
    ops.SpaceToDepth: spatial.blocks,
    ops.If: control.branch,
    ops.While: control.while_loop,
    ops.Scan: control.scan,
}


@dataclass(frozen=True)
class GraphDefSummary:
    """The file's tensor for each input and output of the graph, and each op's count from the commonest."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    op_counts: Mapping[str, int]


def write_graph_def(graph: Graph, path: str | os.PathLike[str], layout: str = "NHWC") -> GraphDefSummary:
    """Write a frozen GraphDef whose convs and pools have this layout. Inputs and outputs stay as the graph has them."""
    for node in all_nodes(graph):
        if node.kind == "requantize":
            remedy = Remedy("convert it to floats with ", Option("dequantize", True))
            raise ConversionError(f"{node.label} is integer arithmetic, which TensorFlow's ops lack", remedy=remedy)
    boundary = _Boundary(normalize_layout(graph, layout))
    pieces = Encoder().graph_def(boundary.graph, boundary.named)
    if (size := byte_count(pieces)) > MAX_MESSAGE_BYTES:
        raise ConversionError(f"the model takes {size:,} bytes, and a GraphDef holds at most 2 GB; write it as ONNX")
    with replacing(path) as file:
        write_pieces(file, pieces)
    counts = Counter(filter(None, map(op_name, boundary.graph.nodes)))
    return GraphDefSummary(boundary.inputs, boundary.outputs, dict(counts.most_common()))


class _Boundary:
    """Lowers a graph between named boundary. A name such as `split:1` needs a node with that result: an IdentityN."""

    def __init__(self, source: Graph) -> None:
        self._b, self._names = GraphDefLowering(RULES), NodeNames()
        self.named: dict[Node, str] = {}
        self.inputs: dict[str, str] = {}
        self.outputs: dict[str, str] = {}
        given = self._add_inputs(source)
        lowered = self._b.checked(source, self._b.lower(source, given))
        live = [*lowered.outputs.values(), *self._add_outputs(source, lowered)]
        self.graph = remove_dead_nodes(self._b.finish({str(index): node for index, node in enumerate(live)}))
        self._names.give(self.graph, self.named)

    def _add_inputs(self, source: Graph) -> dict[Node, Node]:
        b, given = self._b, {}
        for stem, ports in _by_node(source.inputs).items():
            title, fed = self._names.fresh(stem), {}
            for port, name in ports.items():
                fed[port] = b.input(name, source.inputs[name].dtype, source.inputs[name].shape)
                self.named[fed[port]] = title if ports.keys() == {0} else self._names.fresh(f"{stem}_{port}")
                self.inputs[name] = f"{title}:{port}"
            for port, x in (fed if ports.keys() == {0} else self._bundle(title, fed)).items():
                b.measure(x, must_agree=True)
                given[source.inputs[ports[port]]] = x
        return given

    def _add_outputs(self, source: Graph, lowered: Graph) -> list[Node]:
        added: list[Node] = []
        natural, fed = heirs(lowered.nodes), {node_and_port(name): name for name in self.inputs}
        stems = {stem for stem, _ in fed}
        for stem, ports in _by_node(source.outputs).items():
            if stem in stems:
                for port, name in ports.items():
                    same = fed.get((stem, port))
                    if same is None or source.inputs[same] is not source.outputs[name]:
                        remedy = Remedy("rename one with ", Option("rename_inputs"), " or ", Option("rename_outputs"))
                        raise ConversionError(f"an input and an output would both be the node {stem!r}", remedy=remedy)
                    self.outputs[name] = self.inputs[same]
                continue
            title, values = self._names.fresh(stem), {port: lowered.outputs[name] for port, name in ports.items()}
            self.outputs.update((name, f"{title}:{port}") for port, name in ports.items())
            if ports.keys() != {0}:
                added += self._bundle(title, values).values()
                continue
            x = values[0]
            if x in self.named or op_name(x) is None or (x.origin.name and natural.get(stem) is not x):
                added.append(x := self._b.op("Identity", x.type, x))
            self.named[x] = title
        return added

    def _bundle(self, title: str, values: Mapping[int, Node]) -> dict[int, Node]:
        self._b.origin = Origin()
        row = [values.get(port, values[max(values)]) for port in range(max(values) + 1)]
        results = self._b.several("IdentityN", [x.type for x in row], *row, T=[x.dtype for x in row])
        self.named[results[0].operands[0]] = title
        return {port: results[port] for port in values}


def _by_node(tensors: Iterable[str]) -> dict[str, dict[int, str]]:
    found: dict[str, dict[int, str]] = {}
    for name in tensors:
        stem, port = node_and_port(name)
        while port in found.get(stem, ()):  # both `y` and `y:0`
            stem += "_"
        found.setdefault(stem, {})[port] = name
    return found
