"""Rules that give integer arithmetic back to the quantized ops that compute it.

Each applies only where LiteRT's reference kernel gives the same integers. Otherwise the op is decomposed, exactly.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tf2ir.export.integer_layers import Sums, Uncentred, channel_axis, find_sums, uncentred
from tf2ir.export.size_operands import INT32, INT64
from tf2ir.export.tflite import arithmetic, spatial
from tf2ir.export.tflite.lowering import QUANTIZED, LiteLowering, are_float32
from tf2ir.ir import Node, Origin, TensorType, ops
from tf2ir.ir.graph import kind_of
from tf2ir.ir.ops.quantized import Requantizing
from tf2ir.ir.tensor_type import Array, DType, static
from tf2ir.passes.constants import collapsed
from tf2ir.passes.quantization import QuantParams

INT8, UINT8, INT16 = QUANTIZED
_SIGNED = (INT8, INT16)
_FUNCTIONS = {
    **dict.fromkeys(("add", "sub", "mul", "sigmoid", "tanh", "gelu", "gelu_tanh"), QUANTIZED),
    **dict.fromkeys(("abs", "exp", "log", "rsqrt", "sqrt"), _SIGNED),
    "hard_swish": (INT8, UINT8),
    "elu": (INT8,),
}
"""The dtypes for which LiteRT has each function."""


def fixed_result(op: ops.Op, dtype: DType) -> QuantParams | None:
    """The only quantization parameters that the result of an op may have, if it has no choice."""
    limits = np.iinfo(dtype)
    if isinstance(op, ops.Softmax) and op.log:
        return QuantParams.of(dtype, 1 / 16, limits.max)
    if kind_of(op) not in ("softmax", "sigmoid", "tanh"):
        return None
    if dtype == INT16:
        return QuantParams.of(dtype, 2.0**-15)
    return None if kind_of(op) == "tanh" else QuantParams.of(dtype, 1 / 256, limits.min)


def can_hold(dtype: DType, scale: float, zero_point: int) -> bool:
    """Whether the kernels take a tensor with these parameters."""
    if dtype not in QUANTIZED or not are_float32(scale):
        return False
    return not zero_point if dtype == INT16 else bool(np.iinfo(dtype).min <= zero_point <= np.iinfo(dtype).max)


def _result_of(op: Requantizing) -> QuantParams:
    return QuantParams.of(op.dtype, op.scale, op.zero_point)


def limited(b: LiteLowering, op: Requantizing, y: Node) -> Node:
    return b.elementwise("clip", b.labelled(y, _result_of(op)), op.low, op.high)


def quantize(b: LiteLowering, op: ops.Quantize, result: TensorType, x: Node, scale: Node, zero: Node) -> Node | None:
    if op.ties != "away" or not scale.scalar or zero.scalar is None or result.dtype not in QUANTIZED:
        return None
    return b.labelled(b.op("QUANTIZE", result, x), QuantParams.of(result.dtype, scale.scalar, int(zero.scalar)))


def dequantize(
    b: LiteLowering, op: ops.Dequantize, result: TensorType, x: Node, scale: Node, zero: Node
) -> Node | None:
    if scale.constant is None or zero.constant is None or x.shape != result.shape or x.dtype not in QUANTIZED:
        return None
    scales, zeros = np.broadcast_arrays(collapsed(scale.constant), collapsed(zero.constant))
    axes = [axis for axis, size in enumerate(scales.shape) if size > 1]
    if len(axes) > (x.constant is not None and x.dtype != INT16) or not scales.min() > 0:
        return None
    qparams = replace(QuantParams.of(x.dtype, 1), scales=scales.ravel(), zero_points=zeros.ravel(), axis=sum(axes))
    return b.op("DEQUANTIZE", result, b.labelled(x, qparams))


def requantize(b: LiteLowering, op: ops.Requantize, result: TensorType, x: Node, factor: Node) -> Node | None:
    source, target = (x.dtype, op.input_scale, op.input_zero_point), (op.dtype, op.scale, op.zero_point)
    if op.rounding != "twice" or factor.scalar != 1 or not (can_hold(*source) and can_hold(*target)):
        return None
    if {x.dtype, op.dtype} == {UINT8, INT16}:
        return None
    return limited(b, op, b.op("QUANTIZE", result, b.labelled(x, QuantParams.of(*source))))


def quantized(b: LiteLowering, op: ops.Quantized, result: TensorType, *operands: Node) -> Node | None:
    inner, x = op.op, operands[0]
    sources = list(zip((y.dtype for y in operands), op.input_scales, op.input_zero_points, strict=True))
    fixed = fixed_result(inner, op.dtype)
    if not can_hold(op.dtype, op.scale, op.zero_point) or (fixed and not fixed.matches(_result_of(op))):
        return None
    if isinstance(inner, ops.Softmax):
        y = _softmax(b, op, inner, result, x)
        return y and limited(b, op, y)
    is_leaky = inner == ops.Elementwise("leaky_relu") and operands[1].scalar in (-1, 0, 1) and not sources[1][2]
    if not all(can_hold(*source) and (is_leaky or source[0] == op.dtype) for source in sources) or x.dtype != op.dtype:
        return None
    x, *others = (b.labelled(y, QuantParams.of(*source)) for y, source in zip(operands, sources, strict=True))
    keeps_parameters = b.qparams[x].matches(_result_of(op))
    match inner:
        case ops.Elementwise("leaky_relu") if is_leaky:
            y = b.op("LEAKY_RELU", result, x, alpha=op.input_scales[1] * (operands[1].scalar or 0))
        case ops.Elementwise("leaky_relu") if x.shape == result.shape:
            y = b.op("PRELU", result, x, *others)
        case ops.Elementwise(function) if op.dtype in _FUNCTIONS.get(function, ()):
            options = {"add": {"pot_scale": False}, "sub": {"pot_scale": False}, "gelu_tanh": {"approximate": True}}
            y = b.op(arithmetic.FUNCTIONS[function][0], result, x, *others, **options.get(function, {}))
        case ops.Reduce(kind, axes):
            y = b.op(kind.upper(), result, x, b.integers(axes), keep_dims=True)
        case ops.Pool() if keeps_parameters:
            y = spatial.native_pool(b, inner, result, x)
        case ops.Resize() if keeps_parameters:
            y = spatial.resize(b, inner, result, x) if inner.layout == "NHWC" else None
        case _:
            y = None
    return y and limited(b, op, y)


def _softmax(b: LiteLowering, op: ops.Quantized, inner: ops.Softmax, result: TensorType, x: Node) -> Node | None:
    """The op's scale is that of its operand times `beta`. Only differences count, so any zero point will do."""
    known = b.qparams.get(x)
    if known is None or inner.log or not are_float32(op.input_scales[0] / known.scale):
        known = QuantParams.of(x.dtype, op.input_scales[0], op.input_zero_points[0])
    has_kernel = x.dtype == op.dtype or (not inner.log and x.dtype.itemsize < op.dtype.itemsize)
    if inner.axis != x.rank - 1 or not has_kernel or not can_hold(x.dtype, known.scale, known.zero_point):
        return None
    if inner.log:
        return None if x.dtype == INT16 else b.op("LOG_SOFTMAX", result, b.labelled(x, known))
    return b.op("SOFTMAX", result, b.labelled(x, known), beta=op.input_scales[0] / known.scale)


def integer_layer(b: LiteLowering, op: ops.Requantize, result: TensorType, *operands: Node) -> Node | None:
    """An integer conv or dot, with its bias and this `requantize`, as one op."""
    if op.input_zero_point or (sums := find_sums(b.source)) is None or not are_float32(sums.factor):
        return None
    layer, data = sums.layer, uncentred(sums.layer.operands[0])
    if data is None or data.integers.dtype != op.dtype or not _has_kernel(op, sums):
        return None
    source = op.dtype, op.input_scale, data.zero_point
    if not (can_hold(*source) and can_hold(op.dtype, op.scale, op.zero_point)):
        return None
    is_matmul = layer.kind == "dot" and op.rounding != "float64"
    if (found := _weights(b, op, sums, is_matmul)) is None:
        return None
    weights, labelled = found
    b.origin = Origin(b.origin.nodes + layer.origin.nodes)
    x, whole = b.labelled(lowered(b, data), QuantParams.of(*source)), TensorType(op.dtype, layer.shape)
    if is_matmul:
        y = b.op("BATCH_MATMUL", whole, x, labelled(weights, 0))
    elif isinstance(layer.op, ops.Conv):
        parts = spatial.Layer(labelled, _bias(b, op, sums), _result_of(op), data.zero_point)
        y = spatial.native_conv(b, layer.op, whole, x, weights, parts)
    else:
        y = arithmetic.fully_connected(b, whole, x, labelled(b.transpose(weights, (1, 0)), 0), _bias(b, op, sums))
    y = limited(b, op, y)
    for move in sums.moves:
        y = b.apply(move.op, y)
    return y


def _has_kernel(op: ops.Requantize, sums: Sums) -> bool:
    """Each op sums in its own dtype, and has its own way to round."""
    layer, right = sums.layer, sums.layer.operands[1]
    is_wide = layer.dtype == INT64
    if layer.dtype != (INT64 if op.dtype == INT16 and is_wide else INT32):
        return False
    if op.dtype == UINT8 and sums.factor.size > 1:
        return False
    rounds_in_integers = op.rounding == ("short" if is_wide else "twice")
    if isinstance(layer.op, ops.Conv):
        return rounds_in_integers and right.constant is not None and spatial.takes_integers(layer.op, right)
    if op.rounding == "float64":
        return right.rank == 2
    is_plain = sums.bias is None and sums.factor.size == 1 and layer.rank <= arithmetic.MOST_MATMUL_AXES
    return rounds_in_integers and is_plain and op.dtype == (INT16 if is_wide else INT8)


def lowered(b: LiteLowering, operand: Uncentred) -> Node:
    x = b.lowered[operand.integers]
    for op in operand.moves:
        x = b.apply(op, x)
    return x


def _weights(
    b: LiteLowering, op: ops.Requantize, sums: Sums, is_matmul: bool
) -> tuple[Node, Callable[[Node, int], Node]] | None:
    """The stored integers, and the function that labels them. The IR has them less their zero point."""
    right, dtype = sums.layer.operands[1], op.dtype if is_matmul or op.dtype == UINT8 else INT8
    if right.constant is None:
        if (found := uncentred(right)) is None or found.integers.dtype != dtype or sums.factor.size > 1:
            return None
        integers, zero_point = lowered(b, found), found.zero_point
    else:
        limits, low, high = np.iinfo(dtype), int(right.constant.min()), int(right.constant.max())
        zero_point = min(max(128 if dtype == UINT8 else 0, limits.min - low), limits.max - high)
        if low + zero_point < limits.min:
            return None
        integers = b.constant((right.constant.astype(INT32) + zero_point).astype(dtype))
    subtracts = dtype == UINT8 or (sums.layer.kind == "dot" and sums.factor.size == 1 and dtype == INT8)
    if zero_point and not subtracts:
        return None
    return integers, lambda x, axis: b.labelled(x, per_channel(dtype, sums.factor, axis, zero_point))


def per_channel(dtype: DType, scales: Array, axis: int, zero_point: int = 0) -> QuantParams:
    return replace(QuantParams.of(dtype, 1, zero_point), scales=scales, axis=axis if scales.size > 1 else 0)


def _bias(b: LiteLowering, op: ops.Requantize, sums: Sums) -> Node:
    """It has the dtype and the scales of the sums."""
    layer = sums.layer
    integers = np.broadcast_to(0 if sums.bias is None else sums.bias, static(layer.shape[channel_axis(layer)]))
    return b.labelled(b.constant(integers, layer.dtype), per_channel(layer.dtype, op.input_scale * sums.factor, 0))


def integer_dot(b: LiteLowering, op: ops.Dot, result: TensorType, left: Node, right: Node) -> Node | None:
    """BATCH_MATMUL can give the int32 sums of int8 operands, as the gates of an integer LSTM need them."""
    weights, data = right.constant, uncentred(b.source.operands[0]) if result.dtype == INT32 else None
    if data is None or weights is None or data.integers.dtype != INT8 or left.rank > arithmetic.MOST_MATMUL_AXES:
        return None
    if not weights.size or not np.array_equal(narrow := weights.astype(INT8), weights):
        return None
    x = lowered(b, data)
    known = b.qparams.get(x) or QuantParams.of(INT8, 1)
    sums = b.op("BATCH_MATMUL", result, b.labelled(x, known), b.labelled(b.constant(narrow), QuantParams.of(INT8, 1)))
    if known.zero_point == data.zero_point:
        return sums
    return b.add(sums, b.constant((known.zero_point - data.zero_point) * weights.sum(-2, INT32, keepdims=True)))
