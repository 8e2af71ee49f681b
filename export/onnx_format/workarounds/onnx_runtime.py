"""Workarounds for valid ONNX that ONNX Runtime's CPU provider gets wrong or cannot run.

A fence is a `Max` with one input, which its optimizer neither drops nor fuses across. A rule that names ONNX ops sees
each of them as it is written.
"""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering, is_fence
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.passes.decompose import Engine, Stage
from tf2ir.passes.decompose.driver import decomposed
from tf2ir.passes.rounding import Sensitivity, has_unspecified_rounding

ONNX_RUNTIME = Engine("ONNX Runtime", "1.32")

switch, rule = ONNX_RUNTIME.switch, ONNX_RUNTIME.rule
switch(
    "missing_float64_kernels",
    "Convs, mean pools, norms, resizes, recurrent layers and some functions decomposed in float64",
    "Has no such kernels",
    f64="""Conv ConvTranspose AveragePool GlobalAveragePool BatchNormalization InstanceNormalization LayerNormalization
        Resize LSTM GRU RNN Atan Asin Acos Erf Elu Softplus Gelu HardSigmoid HardSwish LeakyRelu PRelu""",
)
switch("max_for_float64_relu", "`Max` in place of a float64 `Relu`", "Cannot load it before a `Clip`", f64="Relu")
switch(
    "round_half_by_casts",
    "float16 ops in float32 between casts, where their rounding decides or the model has no layer",
    "Does not round between float16 ops",
)
switch("no_qdq_in_opset_28", "Arithmetic in place of QDQ in opset 28", "Has no such kernels")
switch("explicit_pads", "`Pad` in place of `auto_pad`", "Fails with dilation, or a window shorter than its stride")
switch("check_pool_window", "A check that a pool's window fits its data", "Makes up a window where none fits")
switch("sum_axis_by_axis", "A sum or mean for each axis of a large image", "Keeps one running sum, which loses digits")
switch("dft_in_float64", "`DFT` in float64, at a length that is no power of two", "Loses half the digits of float32")
switch("reshape_after_loop", "`Reshape` after a `Loop`", "Gives 0 for the dynamic dimensions of a stack with no items")
switch("pad_empty_batch", "`Pad` to at least one row before `LSTM` or `GRU`", "Aborts the process on an empty batch")
switch("lengths_for_no_steps", "`sequence_lens` for a sequence that may be empty", "Aborts, or leaves the state unset")
switch("first_state_for_no_steps", "`Where` after a recurrent layer", "Gives zeros as the state where no step runs")
switch("unsigned_activations", "int8 activations as uint8, 128 higher", "Fuses only uint8 on x86")
switch("unsigned_weights", "int8 weights as uint8, 128 higher", "Saturates their sums on processors without VNNI")
switch(
    "signed_weights_where_exact",
    "an `If` that gives 8-bit weights as int8, where a product of constants does not saturate",
    "Takes twice as long with uint8 weights on processors with VNNI",
)
switch("transposed_quantized_weights", "`Gemm` with `transB` on quantized weights", "Rounds the data to 8 bits too")
switch("fence_quantized_mean", "A fence before a quantized mean", "Fuses it into a kernel that refuses distant scales")
switch("mask_for_each_query", "`Expand` of a padding mask before `Attention`", "Refuses a mask with one row")
switch("raise_lowest_bias", "`Where` on the mask of `Attention`", "Takes the lowest float for minus infinity")
switch(
    "inferable_shapes",
    "`Expand` and `Reshape` where two inputs' dimensions broadcast, and `Slice` after the checks of sizes",
    "Gives up on a bare `Expand` in the shape inference of `quant_pre_process`",
)
switch(
    "gather_behind_transpose",
    "`Gather` for a cubic resize after a `Transpose`, or a linear one after an unusual `Transpose`",
    "Moves the `Resize` across it, and then cannot run it",
)

_APPROXIMATED = ("sigmoid", "silu", "elu", "hard_sigmoid", "hard_swish")
_OUTPUT_CHANNELS = {("Conv", 1, 0), ("Gemm", 1, 0), ("ConvTranspose", 1, 1)}
_MOVES = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "MaxPool")


@rule(_APPROXIMATED, "Sigmoid, silu, elu and their kin decomposed, where small results matter", Stage.PRECISE)
def precise_activations(b: OnnxLowering, op: ops.Op, result: TensorType, x: Node) -> Node:
    """Gets them right only to about 1e-7, so that small results lose their digits."""
    return decomposed(b, op, result, x)


@rule("tanh", "`Clip` after a `Tanh` before a discontinuity or a singularity", Stage.PRECISE)
def clip_tanh(b: OnnxLowering, op: ops.Op, result: TensorType, x: Node) -> Node:
    """Lets it pass 1, or stay below 1 where TensorFlow's has reached it."""
    y = b.native("Tanh", x.type, x)
    if x.dtype == np.float32:  # What lies beyond 8, where TensorFlow's is 1, carries the result into the clip.
        y = b.sub(y, b.sub(b.elementwise("clip", x, -8, 8), x))
    return b.elementwise("clip", y, -1, 1)


@rule(("add", "sub", "mul", "div"), "`Sum` or `Neg` beside a float64 constant that is nearly 0 or 1")
def keep_nearly_neutral(b: OnnxLowering, op: ops.Elementwise, result: TensorType, x: Node, y: Node) -> Node | None:
    """Drops an op whose constant would change nothing in float32."""
    neutral = 1 if op.function in ("mul", "div") else 0
    values = (float(value) for value in (x.scalar, y.scalar) if value is not None)
    if result.dtype != np.float64 or not any(abs(v) < 2 and v != neutral == np.float32(v) for v in values):
        return None
    if neutral:
        return b.elementwise(
            "neg", b.apply(op, *(z if z.constant is None else b.elementwise("neg", z) for z in (x, y)))
        )
    return b.native("Sum", result, x, y if op.function == "add" else b.elementwise("neg", y))


@rule(ops.Reduce, "`CumSum` and `Mul` for the sum and the product of integers")
def exact_integer_reductions(b: OnnxLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node | None:
    """Takes them through float64, which neither holds them all nor wraps."""
    is_count = op_name(x) == "Cast" and x.operands[0].dtype == bool and x.dtype in (np.int32, np.int64)
    if op.kind not in ("sum", "prod") or x.dtype.kind == "f" or 0 in x.shape or (is_count and op.kind == "sum"):
        return None
    for axis in op.axes:
        x = _integer_sum(b, x, axis) if op.kind == "sum" else _integer_product(b, x, axis)
    return x


def _integer_sum(b: OnnxLowering, x: Node, axis: int) -> Node:
    x = _with_one_more(b, x, axis, 0)
    return b.slice_axis(b.native("CumSum", x.type, x, b.dims(axis)), axis, x.shape[axis] - 1, 1)


def _integer_product(b: OnnxLowering, x: Node, axis: int) -> Node:
    """Multiply neighbours until one element is left. An unknown length takes as many rounds as the longest could."""
    length = x.shape[axis]
    for _ in range((length - 1).bit_length() if isinstance(length, int) else 40):
        x = _with_one_more(b, x, axis, 1)
        pairs = x.shape[axis] // 2
        x = b.mul(b.slice_axis(x, axis, 0, pairs, 2), b.slice_axis(x, axis, 1, pairs, 2))
    return b.slice_axis(_with_one_more(b, x, axis, 1), axis, 0, 1)


def _with_one_more(b: OnnxLowering, x: Node, axis: int, value: int) -> Node:
    return b.pad(x, with_item([(0, 0)] * x.rank, axis, (0, 1)), value=value)


@rule(("mul", "div"), "A fence between a layer and a constant factor, before a discontinuity", Stage.IDIOM)
def fence_factor(b: OnnxLowering, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Folds the factor into the layer, which rounds otherwise."""
    if result.dtype.kind != "f" or all(x.constant is None for x in operands):
        return None
    are_layers = [op_name(_skipping(("Transpose",), x)) in ("Conv", "MatMul") for x in operands]
    feeds_a_dot = any(user.kind == "dot" for user in b.graph.users[b.source])
    if (
        not (feeds_a_dot or any(are_layers))
        or b.rounding.sensitivity(b.source) != Sensitivity.FULL
        or has_unspecified_rounding(b.source)
    ):
        return None
    y = b.apply(op, *(b.fenced(x) if is_layer else x for x, is_layer in zip(operands, are_layers, strict=True)))
    return b.fenced(y) if feeds_a_dot else y


@rule("add", "`Reshape` between a residual `Add` and its layer norm", Stage.IDIOM)
def keep_layer_norm_apart(b: OnnxLowering, op: ops.Op, result: TensorType, x: Node, y: Node) -> Node | None:
    """Fuses the two into a kernel that is slower, and loses the digits of data whose mean is large."""
    user, width = b.graph.sole_user(b.source), result.shape[-1:]
    if not (user and isinstance(user.op, ops.Normalize) and result.rank == 3 and x.shape == y.shape):
        return None
    if user.op.axes != (2,) or not isinstance(width[0], int) or result.dtype == np.float64:
        return None
    # It fuses only where it can tell the length, which it cannot after a reshape to computed sizes, as of embeddings.
    given = [node.shape[1] for node in b.graph.inputs.values() if node.rank == 3]
    if not isinstance(result.shape[1], int) and result.shape[1] not in given:
        return None
    return b.native("Reshape", result, b.add(x, y), b.dims([0, 0, *width]))


@rule(("MaxPool", "AveragePool"), "A fence between `Pad` and a pool", version="1.26")
def fence_pad(b: OnnxLowering, op: Native, result: TensorType, x: Node) -> Node | None:
    """Merges the zeros into the pool's own pads, which never win and are not counted."""
    pad = _skipping(("Cast", "Transpose"), x)
    adds_zeros = (
        isinstance(pad.op, Native) and pad.op.name == "Pad" and len(pad.operands) == 2 and not pad.op.attributes
    )
    return b.written(op, b.fenced(x)) if adds_zeros else None


@rule(("Conv", "ConvTranspose", "Gemm"), "A fence between `DequantizeLinear` and a layer with float weights")
def fence_float_weights(b: OnnxLowering, op: Native, result: TensorType, x: Node, *weights: Node) -> Node | None:
    """Rounds those weights to 8 bits."""
    is_mixed = op_name(_skipping(_MOVES, x)) == "DequantizeLinear" != op_name(weights[0])
    return b.written(op, b.fenced(x), *weights) if is_mixed else None


@rule("Mul", "A fence between an integer `1 / x` and a product")
def fence_reciprocal(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Makes `y / x` of `(1 / x) * y`."""
    for place, x in enumerate(operands):
        if op_name(x) == "Div" and x.dtype.kind != "f" and np.all(x.operands[0].constant == 1):
            return b.written(op, *with_item(operands, place, b.fenced(x)))
    return None


@rule(Native, "A fence after a `DequantizeLinear` with a scale for each channel")
def fence_channel_scales(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Fuses it into integer kernels, which take such scales only for a bias or the output channels of weights."""
    for place, x in enumerate(operands):
        if isinstance(x.op, Native) and x.op.name == "DequantizeLinear" and "axis" in x.op.attributes:
            is_bias = place == 2 and x.operands[0].dtype == np.int32
            if op.name != "Max" and not is_bias and (op.name, place, x.op.attributes["axis"]) not in _OUTPUT_CHANNELS:
                return b.written(op, *with_item(operands, place, b.fenced(x)))
    return None


@rule("QuantizeLinear", "A fence before a `QuantizeLinear` with a scale for each channel")
def fence_layer_before_scales(b: OnnxLowering, op: Native, result: TensorType, x: Node, *rest: Node) -> Node | None:
    """Fuses the layer before it into a kernel that has one scale."""
    is_needed = "axis" in op.attributes and x.operands and not is_fence(x)
    return b.written(op, b.fenced(x), *rest) if is_needed else None


def _skipping(op_types: tuple[str, ...], x: Node) -> Node:
    while op_name(x) in op_types:
        x = x.operands[0]
    return x
