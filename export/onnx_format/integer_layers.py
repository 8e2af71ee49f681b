"""Integer convs and dots as float ones: in QDQ form with their bias and their `requantize`, or else exactly."""

from dataclasses import replace
from functools import reduce

import numpy as np

from tf2ir.export.integer_layers import channel_axis, find_sums, uncentred
from tf2ir.export.onnx_format.convs import conv
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.qdq import dequantize_linear, dequantized_weights, on_unsigned, quantize_result
from tf2ir.export.onnx_format.ranges import Range
from tf2ir.export.onnx_format.reductions import gemm
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, Origin, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DTYPES, Array
from tf2ir.passes.decompose.exact_sums import EXACT_UP_TO, as_floats, float_op, largest_sum

_FLOAT = DTYPES["f32"]
_PART_COUNTS = (1, 2, 4, 8, 16)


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
        y = conv(b, replace(layer.op, dtype=None), result, dequantize_linear(b, x, op.input_scale, zero), weights, bias)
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


def sums_in_floats(b: OnnxLowering, op: ops.Conv | ops.Dot, result: TensorType, *operands: Node) -> Node | None:
    """An integer layer in float32, in as many parts of its depth as keep each sum exact."""
    data, weights = b.source.operands
    if result.dtype not in (np.int32, np.int64) or data.dtype.kind == "f" or weights.constant is None:
        return None
    data_axis, axis = (op.layout.index("C"), op.kernel_layout.index("I")) if isinstance(op, ops.Conv) else (-1, -2)
    depth = weights.constant.shape[axis]
    most = depth if data.shape[data_axis] == depth else 1  # The channels of a grouped conv stay whole.
    for count in (count for count in _PART_COUNTS if count <= most):
        parts = np.array_split(weights.constant, count, axis)
        bounds = [int(largest_sum(op, data, part)) for part in parts]
        if max(bounds) < EXACT_UP_TO[_FLOAT]:
            break
    else:
        return None
    elements, start, sums = as_floats(b, data, _FLOAT, b.lowered.__getitem__), 0, []
    for part, bound in zip(parts, bounds, strict=True):
        some = b.slice_axis(elements, data_axis, start, part.shape[axis]) if count > 1 else elements
        floats = b.apply(float_op(op), some, b.widened_in_the_file(b.constant(part), _FLOAT))
        sums.append(b.cast(floats, result.dtype))
        b.facts.ranges.known[sums[-1]] = Range(-bound, bound)
        start += part.shape[axis]
    return reduce(b.add, sums)


def sums_as_they_were(b: OnnxLowering, op: ops.Cast, result: TensorType, x: Node) -> Node | None:
    """The floats in which an integer layer was computed, where its sums become floats again."""
    is_layer = b.source.operands[0].kind in ("conv", "dot") and x.dtype.kind == "i"
    return x.operands[0] if is_layer and op_name(x) == "Cast" and x.operands[0].dtype == op.dtype == _FLOAT else None
