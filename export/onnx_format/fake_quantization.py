"""Fake quantization: decomposed exactly, or as QuantizeLinear and DequantizeLinear where that is asked for."""

import numpy as np

from tf2ir.export.onnx_format.dtypes import LAST_OPSET_WITH_QDQ
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.ir import ConversionError, Node, TensorType, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.constants import collapsed
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.arithmetic import quantization_grid


def fake_quantize(
    b: OnnxLowering, op: ops.FakeQuantize, result: TensorType, x: Node, low: Node, high: Node
) -> Node | None:
    if not b.qdq or low.constant is None or high.constant is None:
        return None
    bounds = collapsed(np.stack(np.broadcast_arrays(low.constant, high.constant)), first_axis=1)
    has_qdq = op.bits == 8 and x.shape == result.shape and sum(n > 1 for n in bounds.shape[1:]) <= 1
    has_qdq = has_qdq and bool(np.all((bounds[0] < bounds[1]) | ~bounds.any(0)))
    if x.constant is None:
        return _qdq(b, op, x, *bounds) if has_qdq else None
    # QuantizeLinear breaks ties otherwise, so weights are rounded first.
    arrays = [x.constant, *bounds]
    weights = b.constant(evaluate(op, arrays))
    if has_qdq:
        weights = _qdq(b, op, weights, *bounds)
    b.facts.quantized_weights[weights] = op, arrays
    return weights


def _qdq(b: OnnxLowering, op: ops.FakeQuantize, x: Node, low: Array, high: Array) -> Node:
    if b.opset > LAST_OPSET_WITH_QDQ:
        remedy = Remedy("use ", Option("opset", LAST_OPSET_WITH_QDQ))
        raise ConversionError(f"ONNX Runtime has no QuantizeLinear in opset {b.opset}", remedy=remedy)
    step, _, zero_point = quantization_grid(op, low, high)
    is_empty = step == 0
    zero_point = np.where(is_empty, np.float32(0), zero_point)
    if x.constant is None and (op.narrow_range or is_empty.any()):  # uint8 saturates only at 0 and 255
        x = b.elementwise("clip", x, *(b.constant((level - zero_point) * step) for level in op.levels))
    axis = {"axis": step.shape.index(step.size)} if step.size > 1 else {}
    if axis and b.opset < 13:
        remedy = Remedy("use ", Option("opset", 13))
        raise ConversionError(f"QuantizeLinear has no parameters for each channel in opset {b.opset}", remedy=remedy)
    if axis and x.constant is None and not isinstance(x.op, ops.Input):
        x = b.fenced(x)  # ONNX Runtime would fuse the layer before into a kernel that has one scale
    parameters = (
        b.constant(np.where(is_empty, 1, step).squeeze(), np.float32),
        b.constant(zero_point.squeeze(), np.uint8),
    )
    integers = b.native("QuantizeLinear", TensorType(np.dtype(np.uint8), x.shape), x, *parameters, **axis)
    return b.native("DequantizeLinear", x.type, integers, *parameters, **axis)
