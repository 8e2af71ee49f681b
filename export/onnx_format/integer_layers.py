"""An integer conv or dot with its bias and its `requantize`, as one float layer in QDQ form."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf2ir.export.onnx_format.convs import conv
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.movement import same_axis
from tf2ir.export.onnx_format.qdq import dequantize_linear, dequantized_weights, on_unsigned, quantize_result
from tf2ir.export.onnx_format.reductions import gemm, varies_only_along
from tf2ir.ir import Node, Origin, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DTYPES, Array
from tf2ir.passes.constants import collapsed

_MOVES = ("transpose", "reshape")
_FLOAT = DTYPES["f32"]


class _Sums(NamedTuple):
    """The layout pass may have put `moves` after the layer. The vectors have an element for each channel, or one."""

    layer: Node
    moves: list[Node]
    factor: Array
    bias: Array | None


def integer_layer(b: OnnxLowering, op: ops.Requantize, result: TensorType, *operands: Node) -> Node | None:
    sums = _find_sums(b.source) if op.dtype.itemsize <= 2 and not op.input_zero_point else None
    if sums is None or (data := _uncentred(b, sums.layer.operands[0])) is None:
        return None
    layer, (x, zero) = sums.layer, data
    if (weights := _weights(b, layer, sums.factor)) is None:
        return None
    b.origin = Origin(layer.origin.nodes)
    result, bias = TensorType(_FLOAT, layer.shape), None
    if sums.bias is not None:
        channels = layer.shape[_channel_axis(layer)]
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


def _channel_axis(layer: Node) -> int:
    return 1 if isinstance(layer.op, ops.Conv) else layer.rank - 1


def _find_sums(node: Node) -> _Sums | None:
    path = [node]
    while (x := path[-1].operands[0]).kind in _MOVES or (x.kind == "add" and x.operands[1].constant is not None):
        path.append(x)
    if x.kind not in ("conv", "dot") or 0 in x.operands[0].shape or not isinstance(x.shape[_channel_axis(x)], int):
        return None
    axis: int | None = _channel_axis(x)
    vectors: list[Array] = []
    for step in reversed(path):
        if step.kind in _MOVES:
            axis = None if axis is None else _axis_after(step, axis)
            continue
        given = step.operands[1]
        per_channel = range(0) if axis is None else range(axis, axis + 1)
        if given.constant is None or step.shape != step.operands[0].shape or not varies_only_along(given, per_channel):
            return None
        vectors.append(given.constant.ravel())
    *biases, factor = vectors
    moves = [step for step in reversed(path) if step.kind in _MOVES]
    return _Sums(x, moves, collapsed(factor), sum(biases[1:], biases[0]) if biases else None)


def _axis_after(move: Node, axis: int) -> int | None:
    if isinstance(move.op, ops.Transpose):
        return move.op.order.index(axis)
    return same_axis(move.operands[0].shape, axis, move.shape)


def _uncentred(b: OnnxLowering, node: Node) -> tuple[Node, int] | None:
    """The narrow integers from which a layer's operand was made, lowered, and the zero point that was taken off."""
    moves, zero, is_cast = [], 0, False
    while not is_cast:
        if node.kind in _MOVES:
            moves.append(node.op)
        elif node.kind == "sub" and not zero and (taken := node.operands[1].constant) is not None and taken.size == 1:
            zero = taken.item()
        elif node.kind == "cast" and node.operands[0].dtype.kind in "iu":
            is_cast = True
        else:
            break
        wide, node = node.dtype, node.operands[0]
    if node.dtype.itemsize > 2 or (zero and not (is_cast and node.dtype.itemsize < wide.itemsize)):
        return None
    x = b.lowered[node]
    for op in reversed(moves):
        x = _moved(b, op, x)
    return x, zero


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
