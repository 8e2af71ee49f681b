"""The rule of each IR op, and the loop that applies them to a graph."""

from dataclasses import replace
from typing import Any, Self

from tf2ir.export.onnx_format import (
    convs,
    elementwise,
    fake_quantization,
    loops,
    movement,
    pools,
    qdq,
    reductions,
    resizes,
    rnn,
    selections,
    sizes,
)
from tf2ir.export.onnx_format.checks import after, check_guards
from tf2ir.export.onnx_format.idioms import Idioms
from tf2ir.export.onnx_format.lowering import OnnxLowering, Rule
from tf2ir.export.onnx_format.precision import Precision
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.ir.window import data_layout, reorder

RULES: dict[type[ops.Op], Rule] = {
    ops.Dims: sizes.dims,
    ops.Iota: sizes.iota,
    ops.Elementwise: elementwise.elementwise,
    ops.Cast: elementwise.cast,
    ops.FakeQuantize: fake_quantization.fake_quantize,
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
    ops.Gather: selections.gather,
    ops.Conv: convs.conv,
    ops.Pool: pools.pool,
    ops.Resize: resizes.resize,
    ops.DepthToSpace: movement.blocks,
    ops.SpaceToDepth: movement.blocks,
    ops.Quantize: qdq.quantize,
    ops.Dequantize: qdq.dequantize,
    ops.Requantize: qdq.requantize,
    ops.Quantized: qdq.quantized,
    ops.Scan: loops.scan,
    ops.While: loops.while_,
    ops.If: loops.if_,
    ops.Recurrent: rnn.recurrent,
    ops.Fft: reductions.fft,
    ops.BindSize: sizes.bind_size,
    ops.NonZero: selections.non_zero,
    ops.NonMaxSuppression: selections.non_max_suppression,
    ops.TopK: selections.top_k,
    ops.Scatter: selections.scatter,
    ops.Cumulate: selections.cumulate,
}


class _GraphLowering(OnnxLowering):
    """Looks at each node's neighbours before it takes the node's own rule."""

    def __init__(self, graph: Graph, opset: int, fake_quant_as_qdq: bool, outer: Self | None = None) -> None:
        super().__init__(RULES, opset, fake_quant_as_qdq, outer)
        self._graph, self._idioms = graph, Idioms(self, graph)
        self._precision: Precision = outer._precision if outer else Precision(graph)

    def inside(self, body: Graph) -> Self:
        return self.enclosing(type(self)(body, self.opset, self.qdq, self))

    def natively(self, node: Node) -> Node | None:
        moved = self._channels_first(node, node.op) if isinstance(node.op, (ops.Conv, ops.Pool)) else None
        return moved or super().natively(node)

    def _channels_first(self, node: Node, op: ops.Conv | ops.Pool) -> Node | None:
        """The graph is channels first, but a decomposition need not be."""
        first = data_layout(node.rank - 2, channels_first=True)
        layouts: dict[str, Any] = {"layout": first}
        if isinstance(op, ops.Conv):
            layouts |= {"kernel_layout": f"OI{first[2:]}", "result_layout": first}
        old = [getattr(op, name) for name in layouts]
        if old == list(layouts.values()):
            return None
        operands = map(self.transpose, node.operands, map(reorder, old, layouts.values()))
        return self.transpose(self.apply(replace(op, **layouts), *operands), reorder(first, old[-1]))

    def lower_node(self, node: Node, operands: tuple[Node, ...]) -> Node:
        if not operands:
            return self._by_rule(node, operands)
        return (
            self._precision.detour(self, self._graph, node, operands)
            or qdq.on_unsigned(self, node.op, operands)
            or self._idioms.match(node)
            or self._by_rule(node, operands)
        )

    def _by_rule(self, node: Node, operands: tuple[Node, ...]) -> Node:
        """As `apply`, without working out a type that is known."""
        if isinstance(node.op, ops.Result) or any(
            x.type is not y.type and x.type != y.type for x, y in zip(operands, node.operands, strict=True)
        ):
            return self.apply(node.op, *operands)
        same = Node(node.op, operands, node.type, self.origin)
        return self.natively(same) or self.decomposed(same)


def lower(graph: Graph, opset: int, fake_quant_as_qdq: bool) -> Graph:
    """A channels-first graph as one of ONNX ops, which checks its guards itself."""
    b = _GraphLowering(graph, opset, fake_quant_as_qdq)
    # The inputs come first, since any node may read a size from any of them.
    outputs = b.lower(graph, {node: b.apply(node.op) for node in graph.inputs.values()})
    if verdict := check_guards(b, graph.guards):
        outputs = {name: x if name in graph.inputs else after(b, verdict, x) for name, x in outputs.items()}
    return remove_dead_nodes(b.finish(outputs))
