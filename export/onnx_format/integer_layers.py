"""An integer conv or dot with its bias and its `requantize`, as one float layer in QDQ form."""

from dataclasses import replace

import numpy as np

from tf2ir.export.integer_layers import channel_axis, find_sums, uncentred
from tf2ir.export.onnx_format.convs import conv
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.qdq import dequantize_linear, dequantized_weights, on_unsigned, quantize_result
from tf2ir.export.onnx_format.reductions import gemm
from tf2ir.ir import Node, Origin, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DTYPES, Array

_FLOAT = DTYPES["f32"]


def integer_layer(b: OnnxLowering, op: ops.Requantize, result: TensorType, *operands: Node) -> Node | None:
    sums = find_sums(b.source) if op.dtype.itemsize <= 2 and not op.input_zero_point else None
    if sums is None or (data := _uncentred(b, sums.layer.operands[0])) is None:
        return None
    layer, (x, zero) = sums.layer, data
    if (weights := _weights(b, layer, sums.factor)) is None:
        return None
    b.origin = Origin(layer.origin.nodes)
    result, bias = TensorType(_FLOAT, layer.shape), None
    if sums.bias is not None:
        channels = layer.shape[channel_axis(layer)]
        assert isinstance(channels, int)
        integers = np.broadcast_to(sums.bias, [channels])
        bias = dequantized_weights(b, integers, np.float32(op.input_scale) * sums.factor.astype(_FLOAT), np.zeros(1))
    if isinstance(layer.op, ops.Conv):
        float_op = replace(layer.op, dtype=None)
        y = conv(b, float_op, result, dequantize_linear(b, x, op.input_scale, zero), weights, bias)
    elif weights.rank == 2:
        rows = dequantize_linear(
            b, _moved(b, ops.Reshape((product(x.shape[:-1]), x.shape[-1])), x), op.input_scale, zero
        )
        y = gemm(b, TensorType(_FLOAT, (rows.shape[0], weights.shape[1])), rows, weights, bias)
    else:
        y = b.dot(dequantize_linear(b, x, op.input_scale, zero), weights)
        y = y if bias is None else b.add(y, bias)
    y = _moved(b, ops.Reshape(layer.shape), quantize_result(b, op, y))
    for move in sums.moves:
        y = _moved(b, move.op, y)
    return y


def _moved(b: OnnxLowering, op: ops.Op, x: Node) -> Node:
    if op == ops.Reshape(x.shape):
        return x
    return on_unsigned(b, op, x.type, x) or b.apply(op, x)


def _uncentred(b: OnnxLowering, node: Node) -> tuple[Node, int] | None:
    """The narrow integers from which a layer's operand was made, lowered, and the zero point that was taken off."""
    if (found := uncentred(node)) is None:
        return None
    x = b.lowered[found.integers]
    for op in found.moves:
        x = _moved(b, op, x)
    return x, found.zero_point


def _weights(b: OnnxLowering, layer: Node, factor: Array) -> Node | None:
    right = layer.operands[1]
    if right.constant is None:
        found = _uncentred(b, right) if factor.size == 1 and layer.kind == "dot" else None
        return found and dequantize_linear(b, found[0], factor.item(), found[1])
    low, high = int(right.constant.min()), int(right.constant.max())
    ones = (1,) * right.rank
    scales = factor.reshape(with_item(ones, 0 if layer.kind == "conv" else right.rank - 1, factor.size))
    is_int8 = low >= -128 and high <= 127
    if is_int8 and not b.works_around("unsigned_weights"):
        return dequantized_weights(b, right.constant.astype(np.int8), scales, np.full(ones, 0))
    zero = 128 if is_int8 else max(-low, 0)
    if high + zero > 255:
        return None
    return dequantized_weights(b, (right.constant + zero).astype(np.uint8), scales, np.full(ones, zero))
