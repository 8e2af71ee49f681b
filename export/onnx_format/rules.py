"""The rule of each IR op, and the loop that applies them to a graph."""

from tf2ir.export.onnx_format import convs, elementwise, movement, pools, quantization, reductions, resizes, sizes
from tf2ir.export.onnx_format.idioms import Idioms
from tf2ir.export.onnx_format.lowering import Lowering, Rule
from tf2ir.export.onnx_format.precision import Precision
from tf2ir.ir import ConversionError, Graph, Node, Origin, ops
from tf2ir.ir.rewriting import remove_dead_nodes

RULES: dict[type[ops.Op], Rule] = {
    ops.Input: Lowering.add_input,
    ops.Constant: Lowering.add_constant,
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


def lower(graph: Graph, opset: int, qdq: bool) -> Graph:
    """A channels-first graph as one of ONNX ops, which checks its guards itself."""
    b = Lowering(RULES, opset, qdq)
    # The inputs come first, since any node may read a size from any of them.
    lowered = {node: b.apply(node.op) for node in graph.inputs.values()}
    precision, idioms = Precision(b, graph), Idioms(b, graph, lowered)
    for node in graph.nodes:
        if node not in lowered:
            b.origin = Origin(node.origin.nodes)
            try:
                operands = [lowered[operand] for operand in node.operands]
                lowered[node] = precision.detour(node, operands) or idioms.match(node) or b.apply(node.op, *operands)
            except ConversionError as error:
                raise ConversionError(f"{node.label} cannot be written as ONNX: {error}") from None
            b.mark(lowered[node], node.origin.tensor, node.origin.order)
    b.origin = Origin()
    outputs: dict[str, Node] = {name: lowered[node] for name, node in graph.outputs.items()}
    if verdict := sizes.check_guards(b, graph.guards):
        outputs = {name: x if name in b.inputs else sizes.after(b, verdict, x) for name, x in outputs.items()}
    return remove_dead_nodes(b.finish(outputs))
