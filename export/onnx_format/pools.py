"""Pools, on channels-first data."""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.padding import native_padding
from tf2ir.export.onnx_format.records import Attribute
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.tensor_type import Shape
from tf2ir.passes.decompose.convs import pad_and_crop
from tf2ir.runtime.reference.arithmetic import extreme


def pool(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node) -> Node | None:
    require_a_window(b, op, x.shape)
    if len(op.size) > 3 or 0 in x.shape or not b.runs(_op_type(op), x.dtype):
        return None
    if (padding := native_padding(op.window, x.shape[2:], op.size)) is not None:
        return native_pool(b, op, result, x, **padding)
    if op.kind == "max":
        return _pool_padded(b, op, result, x, extreme(x.dtype, lowest=True))
    return b.cast(_mean_of_real_elements(b, op, result, b.widened(x)), x.dtype)


def require_a_window(b: OnnxLowering, op: ops.Pool, shape: Shape) -> None:
    """Where no window fits, ONNX Runtime makes one up. It refuses a length of 0 itself."""
    for length, size, (low, high) in zip(shape[2:], op.size, op.window.pads, strict=True):
        if not at_least(low + high, size - 1):
            b.require_size(length + low + high, size)


def _op_type(op: ops.Pool) -> str:
    return "MaxPool" if op.kind == "max" else "AveragePool"


def native_pool(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node, **padding: Attribute) -> Node:
    return b.native(_op_type(op), result, x, kernel_shape=op.size, strides=op.window.strides, **padding)


def _mean_of_real_elements(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node) -> Node:
    """The pooled data, over the pooled mask of its real elements."""
    mask = b.broadcast(b.constant(np.ones((), x.dtype)), (1, 1, *x.shape[2:]))
    total = _pool_padded(b, op, TensorType(x.dtype, result.shape), x, 0)
    return b.div(total, _pool_padded(b, op, TensorType(x.dtype, (1, 1, *result.shape[2:])), mask, 0))


def _pool_padded(b: OnnxLowering, op: ops.Pool, result: TensorType, x: Node, value: float) -> Node:
    """The max of each window with `value` for padding; or else a fixed multiple of its sum."""
    return native_pool(b, op, result, pad_and_crop(b, x, op.window.pads, value))
