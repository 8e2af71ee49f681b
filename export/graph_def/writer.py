"""From a graph in any layout to a GraphDef file."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from tf2ir.export import size_operands
from tf2ir.export.files import Written, replacing
from tf2ir.export.graph_def import arithmetic, control, movement, spatial
from tf2ir.export.graph_def.encoding import Encoder
from tf2ir.export.graph_def.lowering import GraphDefLowering
from tf2ir.export.graph_def.tensorflow_ops import NodeNames, node_and_port
from tf2ir.export.graph_def.workarounds import TENSORFLOW
from tf2ir.export.target_ops import is_small_or_a_view, op_name
from tf2ir.ir import ConversionError, Graph, Node, Origin, ops
from tf2ir.ir.custom_op import inline_custom_ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.pieces import byte_count, write_pieces
from tf2ir.ir.rewriting import all_nodes, remove_dead_nodes
from tf2ir.ir.shared_weights import shared_weights
from tf2ir.passes import normalize_layout
from tf2ir.passes.decompose import Rule, Stage, Target
from tf2ir.passes.decompose.driver import in_working_dtype
from tf2ir.wire.protobuf import MAX_MESSAGE_BYTES

_WIDENED = (ops.Elementwise, ops.Reduce, ops.Softmax, ops.Dot, ops.Cumulate, ops.TopK, ops.Pool)
RULES = [
    Rule(ops.Op, size_operands.empty, Stage.PREPARE),
    Rule(_WIDENED, in_working_dtype),
    Rule(ops.Elementwise, arithmetic.elementwise),
    Rule(ops.Cast, arithmetic.cast),
    Rule(ops.Bitcast, lambda b, op, result, x: b.op("Bitcast", result, x, type=op.dtype)),
    Rule(ops.FakeQuantize, arithmetic.fake_quantize),
    Rule(ops.Reduce, arithmetic.reduce),
    Rule(ops.Softmax, arithmetic.softmax),
    Rule(ops.Dot, arithmetic.dot),
    Rule(ops.Cumulate, arithmetic.cumulate),
    Rule(ops.Dims, size_operands.dims),
    Rule(ops.Iota, movement.iota),
    Rule(ops.Reshape, movement.reshape),
    Rule(ops.Transpose, movement.transpose),
    Rule(ops.Broadcast, movement.broadcast),
    Rule(ops.DynamicBroadcast, movement.dynamic_broadcast),
    Rule(ops.Slice, movement.slice_),
    Rule(ops.Pad, movement.pad),
    Rule(ops.Concat, movement.concat),
    Rule(ops.Gather, movement.gather),
    Rule(ops.Scatter, movement.scatter),
    Rule(ops.BindSize, size_operands.bind_size),
    Rule(ops.NonZero, movement.non_zero),
    Rule(ops.TopK, movement.top_k),
    Rule(ops.NonMaxSuppression, movement.suppression),
    Rule(ops.Conv, spatial.conv),
    Rule(ops.Pool, spatial.pool),
    Rule(ops.Resize, spatial.resize),
    Rule((ops.DepthToSpace, ops.SpaceToDepth), spatial.blocks),
    Rule(ops.If, control.branch),
    Rule(ops.While, control.while_loop),
    Rule(ops.Scan, control.scan),
]
TARGET = Target(
    "TensorFlow",
    rules=RULES,
    workarounds=TENSORFLOW.workarounds,
    folds=lambda b, node: is_small_or_a_view(b, node) and not isinstance(node.op, ops.FakeQuantize),
    working_dtype=arithmetic.working_dtype,
    builder=GraphDefLowering,
)


def write_graph_def(graph: Graph, path: Path, layout: str = "NHWC", without: Collection[str] = ()) -> Written:
    """Write a frozen GraphDef whose convs and pools have this layout. Inputs and outputs stay as the graph has them."""
    graph = inline_custom_ops(graph)
    for node in all_nodes(graph):
        if node.kind == "requantize":
            remedy = Remedy("convert it to floats with ", Option("dequantize", True))
            raise ConversionError(f"{node.label} is integer arithmetic, which TensorFlow's ops lack", remedy=remedy)
    boundary = _Boundary(normalize_layout(graph, layout, cost=TARGET.layout_cost), TARGET.without(without))
    pieces = Encoder().graph_def(boundary.graph, boundary.named)
    if (size := byte_count(pieces)) > MAX_MESSAGE_BYTES:
        raise ConversionError(f"the model takes {size:,} bytes, and a GraphDef holds at most 2 GB; write it as ONNX")
    with replacing(path) as file:
        write_pieces(file, pieces)
    inputs = {boundary.inputs[name]: node.type for name, node in graph.inputs.items()}
    outputs = {boundary.outputs[name]: node.type for name, node in graph.outputs.items()}
    written = Written.of(graph, [path], filter(None, map(op_name, boundary.graph.nodes)))
    return written._replace(inputs=inputs, outputs=outputs)


class _Boundary:
    """Lowers a graph between named inputs and outputs. A name such as `split:1` needs an IdentityN."""

    def __init__(self, source: Graph, target: Target) -> None:
        self._b, self._names = GraphDefLowering(target), NodeNames()
        self.named: dict[Node, str] = {}
        self.inputs: dict[str, str] = {}
        self.outputs: dict[str, str] = {}
        self._b.shared_weights = shared_weights(source)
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
                b.locate_dimensions(x)
                b.check_shared_sizes(x)
                given[source.inputs[ports[port]]] = x
        return given

    def _add_outputs(self, source: Graph, lowered: Graph) -> list[Node]:
        added: list[Node] = []
        natural, fed = self._names.heirs(lowered.nodes), {node_and_port(name): name for name in self.inputs}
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
