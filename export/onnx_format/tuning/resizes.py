"""Outside its blocks of channels, ONNX Runtime's linear `Resize` computes one element at a time."""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference.resize import resize_taps

_LONGEST_SIDE, _LEAST_GROWTH, _FEWEST_PIXELS = 65, 4, 4096


def by_products(b: OnnxLowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    """A product for each axis of a small quantized image. In floats, its zeros would spread an infinity."""
    if op.method != "linear" or not isinstance(b.source.op, ops.Quantized) or op_name(x) != "DequantizeLinear":
        return None
    match x.shape[2:], op.sizes:
        case (int(height), int(width)), (int(rows), int(columns)) if rows * columns >= _FEWEST_PIXELS:
            if max(height, width) <= _LONGEST_SIDE and rows >= _LEAST_GROWTH * height:
                wide = b.dot(x, b.constant(_matrix(op, width, columns).T))
                return b.dot(b.constant(_matrix(op, height, rows)), wide)
    return None


def _matrix(op: ops.Resize, length: int, size: int) -> Array:
    elements, weights = resize_taps(op, length, size)
    matrix = np.zeros((size, length), np.float32)
    np.add.at(matrix, (np.arange(size)[:, None], elements), weights)
    return matrix
