"""From a graph in any layout to a TFLite file."""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path

from tf2ir.export import size_operands
from tf2ir.export.files import Written, replacing
from tf2ir.export.tflite import (
    arithmetic,
    common_scale,
    control,
    dtypes,
    high_ranks,
    movement,
    quantized,
    selection,
    sequences,
    spatial,
)
from tf2ir.export.tflite.dynamic_range import dynamic_range_layer
from tf2ir.export.tflite.encoding import encode
from tf2ir.export.tflite.fake_quantization import to_int8
from tf2ir.export.tflite.fusion import fuse
from tf2ir.export.tflite.lowering import LiteLowering
from tf2ir.export.tflite.subgraphs import Subgraph, finished, with_own_tensors
from tf2ir.export.tflite.workarounds import LITERT
from tf2ir.ir import Dim, Graph, Node, Symbolic, TupleType, ops
from tf2ir.ir.custom_op import inline_custom_ops
from tf2ir.ir.dims import names_in, substitute
from tf2ir.ir.guards import Guard
from tf2ir.ir.pieces import write_pieces
from tf2ir.passes import normalize_layout
from tf2ir.passes.decompose import Rule, Stage, Target

_VIEWS = (ops.Reshape, ops.Transpose, ops.Slice)
_USUAL_SIZES = (1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 1024)

RULES = [
    Rule(ops.Requantize, quantized.integer_layer, Stage.IDIOM),
    Rule(ops.Requantize, common_scale.squared_difference, Stage.IDIOM),
    Rule(common_scale.COMPARISONS, common_scale.comparison, Stage.IDIOM),
    Rule(ops.Dot, quantized.integer_dot, Stage.IDIOM),
    Rule("mul", dynamic_range_layer, Stage.IDIOM),
    Rule(ops.Cast, dtypes.floor_div, Stage.IDIOM),
    Rule(ops.Op, size_operands.empty, Stage.PREPARE),
    Rule(ops.Op, dtypes.in_native_dtype, Stage.PREPARE),
    Rule(_VIEWS, movement.move_stored_weights, Stage.PREPARE),
    Rule(ops.Elementwise, high_ranks.elementwise, Stage.PREPARE),
    Rule((ops.Concat, ops.Gather, ops.Scatter, ops.Softmax, ops.Cumulate), high_ranks.along_one_axis, Stage.PREPARE),
    Rule((ops.Pad, ops.Slice, ops.Reduce, ops.Broadcast), high_ranks.axis_by_axis, Stage.PREPARE),
    Rule(ops.Transpose, high_ranks.transpose, Stage.PREPARE),
    Rule(ops.Cast, dtypes.cast),
    Rule(ops.Bitcast, dtypes.bitcast),
    Rule(ops.Elementwise, arithmetic.elementwise),
    Rule(("relu", "clip"), arithmetic.activation),
    Rule("hard_sigmoid", arithmetic.hard_sigmoid),
    Rule("leaky_relu", arithmetic.leaky_relu),
    Rule("atan2", arithmetic.atan2),
    Rule("div", arithmetic.int64_quotient),
    Rule(ops.Reduce, arithmetic.reduce),
    Rule(ops.Softmax, arithmetic.softmax),
    Rule(ops.Cumulate, arithmetic.cumulate),
    Rule(ops.Dot, arithmetic.dot),
    Rule(ops.Dims, size_operands.dims),
    Rule(ops.BindSize, size_operands.bind_size),
    Rule(ops.Iota, movement.iota),
    Rule(ops.Reshape, movement.reshape),
    Rule(ops.Transpose, movement.transpose),
    Rule((ops.Broadcast, ops.DynamicBroadcast), movement.broadcast),
    Rule(ops.Slice, movement.slice_),
    Rule(ops.Pad, movement.pad),
    Rule(ops.Concat, movement.concat),
    Rule(ops.Gather, movement.gather),
    Rule((ops.DepthToSpace, ops.SpaceToDepth), movement.blocks),
    Rule(ops.Conv, spatial.conv),
    Rule(ops.Pool, spatial.pool),
    Rule(ops.Resize, spatial.resize),
    Rule(ops.NonZero, selection.non_zero),
    Rule(ops.TopK, selection.top_k),
    Rule(ops.Scatter, selection.scatter),
    Rule(ops.NonMaxSuppression, selection.suppression),
    Rule(ops.Recurrent, sequences.lstm),
    Rule(ops.Fft, sequences.fft),
    Rule(ops.Quantize, quantized.quantize),
    Rule(ops.Dequantize, quantized.dequantize),
    Rule(ops.Requantize, quantized.requantize),
    Rule(ops.Quantized, quantized.quantized),
    Rule(ops.If, control.branch),
    Rule(ops.While, control.while_loop),
    Rule(ops.Scan, control.scan),
]


def _folds(b: LiteLowering, node: Node) -> bool:
    return not isinstance(node.type, TupleType) and node.type.is_static and not dtypes.keeps_stored_dtype(node)


TARGET = Target("TFLite", rules=RULES, workarounds=LITERT.workarounds, folds=_folds, builder=LiteLowering)


def write_tflite(graph: Graph, path: Path, qdq: bool = False, without: Collection[str] = ()) -> Written:
    """Write builtin ops only. With `qdq`, what lies between 8-bit FakeQuant ops becomes int8."""
    source = normalize_layout(inline_custom_ops(graph), "NHWC", cost=TARGET.layout_cost)
    main = _lowered(to_int8(source) if qdq else source, TARGET.without(without) if without else TARGET)
    subgraphs = list(main.with_called())
    for subgraph in subgraphs:
        fuse(subgraph)
    pieces = encode(main, [*graph.inputs, *graph.outputs], _first_sizes(source, main))
    with replacing(path) as file:
        write_pieces(file, pieces)
    return Written.of(graph, [path], (op.name for subgraph in subgraphs for op in subgraph.operators))


def _lowered(graph: Graph, target: Target) -> Subgraph:
    b, given = LiteLowering(target), {}
    for name, node in graph.inputs.items():
        given[node] = x = b.input(name, node.dtype, node.shape)
        b.locate_dimensions(x)
        b.check_shared_sizes(x)
    outputs = list(b.lower(graph, given).values())
    if b.works_around("copy_results_that_may_be_empty"):
        outputs = [b.copied_in_each_call(x) if _may_be_empty(graph, x) else x for x in outputs]
    outputs = with_own_tensors(b, outputs)
    b.check_guards(graph)
    return finished(b, "main", list(given.values()), outputs, [*graph.inputs, *graph.outputs])


def _may_be_empty(graph: Graph, x: Node) -> bool:
    """Whether a computed value can be empty though no input is."""
    return x.constant is None and any(size == 0 or names_in(size) - graph.dynamic_dims for size in x.shape)


def _first_sizes(graph: Graph, main: Subgraph) -> Callable[[Dim], int]:
    """The sizes at which LiteRT prepares the file, before a caller can set others: 1, or else small ones that fit."""
    names = sorted(graph.dynamic_dims)
    formulas = {size for tensor in main.tensors() for size in tensor.shape if isinstance(size, Symbolic)}
    needs = [*graph.guards, *(Guard(size, ">=", 1) for size in formulas)]
    needs = [guard for guard in needs if guard.names <= graph.dynamic_dims]

    def faults(sizes: dict[str, int]) -> int:
        excesses = ((guard.relation, substitute(guard.left - guard.right, sizes)) for guard in needs)
        return sum(n != 0 if relation == "==" else isinstance(n, int) and n < 0 for relation, n in excesses)

    sizes = dict.fromkeys(names, 1)
    if faults(sizes):
        sizes = min((dict.fromkeys(names, n) for n in _USUAL_SIZES), key=faults)
        for name in names:
            sizes = min(sizes | {name: 1}, sizes, key=faults)

    @cache
    def size_of(size: Dim) -> int:
        found = substitute(size, dict.fromkeys(names_in(size), 1) | sizes)
        return max(found, 0) if isinstance(found, int) else 1

    return size_of
