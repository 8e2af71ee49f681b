"""Quantized ops in QDQ form: float ops between DequantizeLinear and QuantizeLinear, which runtimes fuse again.

ONNX Runtime fuses them for uint8 alone on x86, so for it an int8 activation is held as the uint8 that is 128 more.
Fake quantization takes this form only where that is asked for.
"""

import math
from dataclasses import replace

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.ir import ConversionError, Node, TensorType, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.graph import kind_of
from tf2ir.ir.ops.quantized import Requantizing
from tf2ir.ir.tensor_type import DTYPES, Array, DType, static_shape
from tf2ir.passes.bounds import bounds
from tf2ir.passes.constants import collapsed
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.formulas import quantization_parameters

_FLOAT, _SIGNED, _UNSIGNED = DTYPES["f32"], DTYPES["i8"], DTYPES["u8"]
_SHIFT = 128
_MOST_POOLED_GAIN = 256
_COARSE_IN_16_BITS = ("exp", "log", "rsqrt", "softmax", "resize")
"""TFLite's own results lie hundreds of steps from the true ones, so its arithmetic is decomposed."""
KEEP_ORDER = (*ops.DATA_MOVERS, "pool", "max", "min", "clip", "reduce", "resize")


def quantize(b: OnnxLowering, op: ops.Quantize, result: TensorType, x: Node, scale: Node, zero: Node) -> Node | None:
    if scale.constant is None or zero.constant is None or scale.constant.size * zero.constant.size != 1:
        return None
    return quantize_linear(b, x, result.dtype, scale.constant.item(), zero.constant.item())


def dequantize(
    b: OnnxLowering, op: ops.Dequantize, result: TensorType, x: Node, scale: Node, zero: Node
) -> Node | None:
    if scale.constant is None or zero.constant is None or x.shape != result.shape or x.dtype.itemsize > 2:
        return None
    scales, zeros = collapsed(scale.constant), collapsed(zero.constant)
    if x.constant is not None and x.constant.size > 1:
        return dequantized_weights(b, x.constant, scales, zeros)
    return dequantize_linear(b, x, scales.item(), zeros.item()) if scales.size * zeros.size == 1 else None


def requantize(b: OnnxLowering, op: ops.Requantize, result: TensorType, x: Node, factor: Node) -> Node | None:
    if factor.constant is None or factor.constant.size != 1 or max(x.dtype.itemsize, op.dtype.itemsize) > 1:
        return None
    return quantize_result(b, op, dequantize_linear(b, x, op.input_scale * factor.constant.item(), op.input_zero_point))


def quantized(b: OnnxLowering, op: ops.Quantized, result: TensorType, *operands: Node) -> Node | None:
    has_known_sizes = all(isinstance(size, int) for size in operands[0].shape[1:] + result.shape[1:])
    if op.dtype.itemsize > 1 and kind_of(op.op) in _COARSE_IN_16_BITS and has_known_sizes:
        return None
    reals = []
    for x, scale, zero in zip(operands, op.input_scales, op.input_zero_points, strict=True):
        is_slope = x.constant is not None and op.op == ops.Elementwise("leaky_relu")
        reals.append(
            _dequantized_by_arithmetic(b, x, scale, zero) if is_slope else dequantize_linear(b, x, scale, zero)
        )
    are_near = 1 / _MOST_POOLED_GAIN <= op.input_scales[0] / op.scale < _MOST_POOLED_GAIN
    if isinstance(op.op, ops.Reduce) and not are_near and b.works_around("fence_quantized_mean"):
        reals = [b.fenced(reals[0])]
    return quantize_result(b, op, b.apply(op.op, *reals))


def quantize_result(b: OnnxLowering, op: Requantizing, x: Node) -> Node:
    """The limits come last, since a Clip before QuantizeLinear would keep it from its layer."""
    y, limits = quantize_linear(b, x, op.dtype, op.scale, op.zero_point), np.iinfo(op.dtype)
    if (op.low, op.high) == (limits.min, limits.max):
        return y
    if y in b.facts.unsigned:
        return _signed(b, b.elementwise("clip", b.facts.unsigned[y], op.low + _SHIFT, op.high + _SHIFT))
    return b.elementwise("clip", y, op.low, op.high)


def quantize_linear(b: OnnxLowering, x: Node, dtype: DType, scale: float, zero: int) -> Node:
    if dtype == _SIGNED and _holds_unsigned(b):
        return _signed(b, quantize_linear(b, x, _UNSIGNED, scale, zero + _SHIFT))
    if _has_qdq(b, dtype, zero):
        return _linear(b, "QuantizeLinear", x, dtype, scale, zero)
    steps, limits = b.add(b.elementwise("round", b.div(x, scale)), zero), np.iinfo(dtype)
    return b.cast(b.elementwise("clip", steps, limits.min, limits.max), dtype)


def dequantize_linear(b: OnnxLowering, x: Node, scale: float, zero: int) -> Node:
    if x.dtype == _SIGNED and _holds_unsigned(b):
        x, zero = _unsigned(b, x), zero + _SHIFT
    if _has_qdq(b, x.dtype, zero):
        return _linear(b, "DequantizeLinear", x, x.dtype, scale, zero)
    return _dequantized_by_arithmetic(b, x, scale, zero)


def _dequantized_by_arithmetic(b: OnnxLowering, x: Node, scale: float, zero: int) -> Node:
    real = b.cast(x, _FLOAT)
    return b.mul(b.sub(real, zero) if zero else real, scale)


def dequantized_weights(b: OnnxLowering, integers: Array, scales: Array, zeros: Array) -> Node:
    """Constants that stay integers in the file. The three arrays have one rank."""
    scales, zeros = np.broadcast_arrays(scales.astype(_FLOAT), zeros.astype(integers.dtype))
    result, stored = TensorType(_FLOAT, integers.shape), b.constant(integers)
    axes = [axis for axis, size in enumerate(scales.shape) if size > 1]
    if len(axes) > (1 if b.opset >= 13 else 0) or not b.runs("DequantizeLinear", integers.dtype):
        real = b.widened_in_the_file(stored, _FLOAT)
        return b.mul(b.sub(real, b.constant(zeros, _FLOAT)) if zeros.any() else real, b.constant(scales))
    parameters = (b.constant(part.squeeze()) for part in ([scales] if integers.dtype == np.int32 else [scales, zeros]))
    real = b.native("DequantizeLinear", result, stored, *parameters, **({"axis": axes[0]} if axes else {}))
    b.facts.quantized_weights[real] = ops.Dequantize(), [integers, scales, zeros]
    return real


def move_before_quantizing(b: OnnxLowering, op: ops.Op, result: TensorType, weights: Node) -> Node | None:
    """Move weights before they are quantized, so that DequantizeLinear stands right before its reader."""
    if weights not in b.facts.quantized_weights:
        return None
    quantize, arrays = b.facts.quantized_weights[weights]
    return b.apply(
        quantize, *(b.apply(op, b.constant(np.broadcast_to(x, static_shape(weights.shape)))) for x in arrays)
    )


def on_unsigned(b: OnnxLowering, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """An op that only picks elements, on the uint8 values that stand for its operands."""
    if b.facts.unsigned.keys().isdisjoint(operands):
        return None
    if isinstance(op, ops.Reduce) and op.kind in ("sum", "prod"):
        return None
    if isinstance(op, ops.Resize) and op.method != "nearest":
        return None
    if isinstance(op, ops.Pad):
        op = replace(op, value=op.value + _SHIFT)
    return _signed(b, b.apply(op, *(_unsigned(b, x) if x.dtype == _SIGNED else x for x in operands)))


def _holds_unsigned(b: OnnxLowering) -> bool:
    return b.works_around("unsigned_activations") or b.works_around("one_quantized_dtype")


def _has_qdq(b: OnnxLowering, dtype: DType, zero: int) -> bool:
    return b.runs("DequantizeLinear", dtype) and np.iinfo(dtype).min <= zero <= np.iinfo(dtype).max


def _linear(b: OnnxLowering, op_type: str, x: Node, dtype: DType, scale: float, zero: int) -> Node:
    result = TensorType(dtype if op_type == "QuantizeLinear" else _FLOAT, x.shape)
    return b.native(op_type, result, x, b.constant(scale, _FLOAT), b.constant(zero, dtype))


def _signed(b: OnnxLowering, x: Node) -> Node:
    """The int8 value that a uint8 one stands for. It is written only if something needs it as it is."""
    if x.dtype != _UNSIGNED:
        return x
    signed = _shifted(b, x, _SIGNED)
    b.facts.unsigned[signed] = x
    return signed


def _unsigned(b: OnnxLowering, x: Node) -> Node:
    return b.facts.unsigned.get(x) or _shifted(b, x, _UNSIGNED)


def _shifted(b: OnnxLowering, x: Node, dtype: DType) -> Node:
    if x.constant is not None:
        return b.constant((x.constant.view(_UNSIGNED) ^ np.uint8(_SHIFT)).view(dtype))
    shift = _SHIFT if dtype == _UNSIGNED else -_SHIFT
    if not _has_qdq(b, dtype, shift):
        return b.cast(b.add(b.cast(x, np.int32), shift), dtype)
    return _linear(b, "QuantizeLinear", b.cast(x, _FLOAT), dtype, 1, shift)


def without_activation(b: OnnxLowering, op: ops.FakeQuantize, result: TensorType, *operands: Node) -> Node | None:
    """Fake quantization clamps its data, so a wider clamp before it can go, and its own is then fused to the layer."""
    x, low, high = b.source.operands
    if x.kind not in ("relu", "clip") or low.constant is None or high.constant is None or b.target.qdq:
        return None
    step, _, zero_point = quantization_parameters(op, low.constant, high.constant)
    (least, most), ends = bounds(x), np.array([(level - zero_point) * step for level in op.integer_range])
    is_needless = math.isfinite(least) and np.all((least <= ends) & (ends <= most))
    return (
        b.apply(op, b.lowered[x.operands[0]], *operands[1:]) if is_needless and x.shape == x.operands[0].shape else None
    )


def fake_quantize(
    b: OnnxLowering, op: ops.FakeQuantize, result: TensorType, x: Node, low: Node, high: Node
) -> Node | None:
    if not b.target.qdq or low.constant is None or high.constant is None:
        return None
    ranges = collapsed(np.stack(np.broadcast_arrays(low.constant, high.constant)), first_axis=1)
    has_qdq = op.bits == 8 and x.shape == result.shape and sum(n > 1 for n in ranges.shape[1:]) <= 1
    has_qdq = has_qdq and bool(np.all((ranges[0] < ranges[1]) | ~ranges.any(0)))
    if x.constant is None:
        return _qdq(b, op, x, *ranges) if has_qdq else None
    # QuantizeLinear breaks ties otherwise, so weights are rounded first.
    arrays = [x.constant, *ranges]
    weights = b.constant(evaluate(op, arrays))
    if has_qdq:
        weights = _qdq(b, op, weights, *ranges)
    b.facts.quantized_weights[weights] = op, arrays
    return weights


def _qdq(b: OnnxLowering, op: ops.FakeQuantize, x: Node, low: Array, high: Array) -> Node:
    if not b.runs("DequantizeLinear", np.dtype(np.uint8)):
        remedy = Remedy("use ", Option("opset", 27))
        raise ConversionError(f"ONNX Runtime has no QuantizeLinear in opset {b.opset}", remedy=remedy)
    step, _, zero_point = quantization_parameters(op, low, high)
    is_empty = step == 0
    zero_point = np.where(is_empty, np.float32(0), zero_point)
    if x.constant is None and (op.narrow_range or is_empty.any()):  # uint8 saturates only at 0 and 255
        x = b.elementwise("clip", x, *(b.constant((level - zero_point) * step) for level in op.integer_range))
    axis = {"axis": step.shape.index(step.size)} if step.size > 1 else {}
    if axis and b.opset < 13:
        remedy = Remedy("use ", Option("opset", 13))
        raise ConversionError(f"QuantizeLinear has no parameters for each channel in opset {b.opset}", remedy=remedy)
    parameters = (
        b.constant(np.where(is_empty, 1, step).squeeze(), np.float32),
        b.constant(zero_point.squeeze(), np.uint8),
    )
    integers = b.native("QuantizeLinear", TensorType(np.dtype(np.uint8), x.shape), x, *parameters, **axis)
    return b.native("DequantizeLinear", x.type, integers, *parameters, **axis)
