"""ONNX as a target: the rule of each IR op, and the workarounds of the engines that are to run the file."""

from dataclasses import replace

from tf2ir.export.onnx_format import (
    attention,
    convs,
    elementwise,
    fusable,
    idioms,
    loops,
    movement,
    qdq,
    reductions,
    resizes,
    rnn,
    selection,
    sizes,
    tuning,
)
from tf2ir.export.onnx_format.integer_layers import integer_layer, sums_as_they_were, sums_in_floats
from tf2ir.export.onnx_format.lowering import OnnxLowering, OnnxTarget
from tf2ir.export.onnx_format.records import IR_VERSIONS
from tf2ir.export.onnx_format.refusals import with_refusals
from tf2ir.export.onnx_format.rnn import layer_in_context
from tf2ir.export.onnx_format.sizes import after, check_guards
from tf2ir.export.onnx_format.workarounds import workarounds_of
from tf2ir.export.onnx_format.workarounds.tensorrt_integers import as_output
from tf2ir.export.target_ops import VIEWS, is_small_or_a_view, op_name
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.errors import Option, Remedy, UsageError
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.passes.decompose import Rule, Stage
from tf2ir.passes.decompose.activations import gelu_by_erf
from tf2ir.passes.decompose.driver import decomposed

DEFAULT_OPSET = 18

RULES = [
    Rule(qdq.KEEP_ORDER, qdq.on_unsigned, Stage.IDIOM),
    Rule(ops.Recurrent, layer_in_context, Stage.IDIOM),
    Rule(ops.Requantize, integer_layer, Stage.IDIOM),
    Rule((ops.Conv, ops.Dot), sums_in_floats, Stage.IDIOM),
    Rule(ops.FakeQuantize, qdq.without_activation, Stage.IDIOM),
    Rule(ops.Cast, sums_as_they_were, Stage.IDIOM),
    Rule(("add", "sub", "mul", "div", "max", "min"), idioms.implicit_broadcast, Stage.IDIOM),
    Rule(ops.Pool, idioms.padded_pool, Stage.IDIOM),
    Rule(ops.Concat, idioms.flat_concat, Stage.IDIOM),
    Rule(ops.Reshape, idioms.upsampling, Stage.IDIOM),
    Rule(("add", "mul"), idioms.scale_or_bias, Stage.IDIOM),
    Rule((ops.Conv, ops.Pool), convs.channels_first, Stage.PREPARE),
    Rule(ops.Op, lambda b, op, result, *operands: b.full(result, 0) if result.is_empty else None, Stage.PREPARE),
    Rule(VIEWS, qdq.move_before_quantizing, Stage.PREPARE),
    Rule(("gelu", "gelu_tanh"), decomposed, Stage.PRECISE),
    Rule(ops.Dims, sizes.dims),
    Rule(ops.Iota, sizes.iota),
    Rule(ops.Elementwise, elementwise.elementwise),
    Rule("gelu", gelu_by_erf),
    Rule("gelu_tanh", fusable.gelu_by_tanh),
    Rule(ops.Cast, elementwise.cast),
    Rule(ops.Bitcast, elementwise.bitcast),
    Rule(ops.FakeQuantize, qdq.fake_quantize),
    Rule(ops.Reduce, reductions.reduce),
    Rule((ops.Normalize, ops.RmsNormalize), reductions.normalize),
    Rule((ops.Normalize, ops.RmsNormalize), fusable.norm_by_powers),
    Rule(ops.Attention, attention.attention),
    Rule(("Add", "Sub", "Mul", "Div", "Pow"), fusable.scalars_and_vectors),
    Rule(ops.Reshape, fusable.padding_mask),
    Rule(ops.Softmax, reductions.softmax),
    Rule(ops.Dot, reductions.dot),
    Rule(ops.Reshape, movement.reshape),
    Rule(ops.Transpose, movement.transpose),
    Rule(ops.Broadcast, movement.broadcast),
    Rule(ops.DynamicBroadcast, movement.dynamic_broadcast),
    Rule(ops.Slice, movement.slice_),
    Rule(ops.Pad, movement.pad),
    Rule(ops.Concat, movement.concat),
    Rule(ops.Gather, movement.gather),
    Rule(ops.Conv, convs.conv),
    Rule(ops.Pool, convs.pool),
    Rule(ops.Resize, resizes.resize),
    Rule((ops.DepthToSpace, ops.SpaceToDepth), movement.blocks),
    Rule(ops.Quantize, qdq.quantize),
    Rule(ops.Dequantize, qdq.dequantize),
    Rule(ops.Requantize, qdq.requantize),
    Rule(ops.Quantized, qdq.quantized),
    Rule(ops.Scan, loops.scan),
    Rule(ops.While, loops.while_),
    Rule(ops.If, loops.if_),
    Rule(ops.Recurrent, rnn.recurrent),
    Rule(ops.Fft, reductions.fft),
    Rule(ops.BindSize, sizes.bind_size),
    Rule(ops.NonZero, movement.non_zero),
    Rule(ops.NonMaxSuppression, selection.non_max_suppression),
    Rule(ops.TopK, selection.top_k),
    Rule(ops.Scatter, movement.scatter),
    Rule(ops.Cumulate, movement.cumulate),
]


def onnx_target(opset: int = DEFAULT_OPSET, qdq: bool = False, target: str | None = None) -> OnnxTarget:
    """The target of this name, or else the portable one."""
    if not isinstance(opset, int) or opset not in IR_VERSIONS:
        oldest, newest = min(IR_VERSIONS), max(IR_VERSIONS)
        nearest = min(max(opset, oldest), newest) if isinstance(opset, int) else DEFAULT_OPSET
        remedy = Remedy("use ", Option("opset", nearest))
        raise UsageError(f"opset {opset!r} cannot be written, only {oldest} to {newest}", remedy=remedy)
    workarounds = workarounds_of(target)
    plain = OnnxTarget(
        "ONNX", rules=RULES, workarounds=workarounds, layout="NCHW", folds=_folds, builder=_Model, opset=opset, qdq=qdq
    )
    is_tuned = target in tuning.TUNED_TARGETS
    return replace(plain, rules=[*tuning.RULES, *RULES], prepare=tuning.tune) if is_tuned else plain


def _folds(b: OnnxLowering, node: Node) -> bool:
    """Quantized weights stay integers in the file."""
    if isinstance(node.op, ops.FakeQuantize):
        return not b.target.qdq
    if isinstance(node.op, ops.Dequantize):
        return node.type.size == 1
    is_moved_first = isinstance(node.op, VIEWS) and node.operands[0] in b.facts.quantized_weights
    return is_small_or_a_view(b, node) and not is_moved_first


class _Model(OnnxLowering):
    def whole(self, graph: Graph) -> Graph:
        """The file checks its guards itself. The inputs come first, since any node may read a size from any."""
        inputs = {node: self.apply(node.op) for node in graph.inputs.values()}
        for x in inputs.values():
            self.locate_dimensions(x)
        outputs = {name: self._as_output(x) for name, x in self.lower(graph, inputs).items()}
        if verdict := check_guards(self, graph.guards):
            outputs = {name: x if name in graph.inputs else after(self, verdict, x) for name, x in outputs.items()}
        if self.works_around("narrow_integers"):
            outputs = {name: x if name in graph.inputs else as_output(self, x) for name, x in outputs.items()}
        lowered = remove_dead_nodes(self.finish(outputs))
        refused = with_refusals(self, lowered)
        lowered = lowered if refused == lowered.outputs else remove_dead_nodes(self.finish(refused))
        return fusable.masks_first(lowered)

    def _as_output(self, x: Node) -> Node:
        if x.constant is not None and not x.constant.size and self.works_around("expand_to_empty"):
            return self.native("Expand", x.type, self.constant(0, x.dtype), self.dims(x.shape))
        is_loop_result = isinstance(x.op, ops.Result) and op_name(x.operands[0]) == "Loop"
        return self.copied(x) if is_loop_result and self.works_around("copy_loop_operands") else x
