"""The rule of each IR op, and the loop that applies them to a graph."""

from tf2ir.export.onnx_format import convs, elementwise, movement, pools, quantization, reductions, resizes, sizes
from tf2ir.export.onnx_format.idioms import Idioms
from tf2ir.export.onnx_format.lowering import OnnxLowering, Rule
from tf2ir.export.onnx_format.precision import Precision
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.rewriting import remove_dead_nodes

RULES: dict[type[ops.Op], Rule] = {
    ops.Dims: sizes.dims,
    ops.Iota: sizes.iota,
    ops.Elementwise: elementwise.elementwise,
    ops.Cast: elementwise.cast,
    ops.FakeQuantize: quantization.fake_quantize,
    ops.Reduce: reductions.reduce,
    ops.Normalize: reductions.normalize,
    ops.Softmax: reductions.softmax,
    ops.Dot: reductions.dot,
    ops.Reshape: movement.reshape,
    ops.Transpose: movement.transpose,
    ops.Broadcast: movement.broadcast,
    ops.Slice: movement.slice_,
    ops.Pad: movement.pad,
    ops.Concat: movement.concat,
    ops.Gather: movement.gather,
    ops.Conv: convs.conv,
    ops.Pool: pools.pool,
    ops.Resize: resizes.resize,
    ops.DepthToSpace: movement.blocks,
    ops.SpaceToDepth: movement.blocks,
}


class _GraphLowering(OnnxLowering):
    """Looks at each node's neighbours before it takes the node's own rule."""

    def __init__(self, graph: Graph, opset: int, qdq: bool) -> None:
        super().__init__(RULES, opset, qdq)
        self._precision, self._idioms = Precision(self, graph), Idioms(self, graph)

    def lower_node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        return self._precision.detour(node, operands) or self._idioms.match(node) or self.apply(node.op, *operands)


def lower(graph: Graph, opset: int, qdq: bool) -> Graph:
    """A channels-first graph as one of ONNX ops, which checks its guards itself."""
    b = _GraphLowering(graph, opset, qdq)
    # The inputs come first, since any node may read a size from any of them.
    outputs = b.lower(graph, {node: b.apply(node.op) for node in graph.inputs.values()})
    if verdict := sizes.check_guards(b, graph.guards):
        outputs = {name: x if name in graph.inputs else sizes.after(b, verdict, x) for name, x in outputs.items()}
    return remove_dead_nodes(b.finish(outputs))
