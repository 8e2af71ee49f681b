"""Outside its blocks of channels, ONNX Runtime resizes one element at a time, and it gathers columns so too."""

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.resizes import resize
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.decompose.movement import resized_along
from tf2ir.passes.elementwise_chains import elementwise_chain, with_steps
from tf2ir.passes.layout.choices import typical
from tf2ir.runtime.reference.resize import axes_in_turn, resize_taps

_LONGEST_SIDE, _LEAST_GROWTH, _FEWEST_PIXELS = 65, 4, 4096
_SCALING = ("cast", "add", "sub", "mul")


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


def columns_as_rows(b: OnnxLowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    """The decomposition, with the columns picked from a transposed matrix, where each is one run of memory."""
    if native := resize(b, op, result, x):
        return native
    if x.dtype != np.float32 or x.shape[-1] == op.sizes[-1] or typical(product(op.sizes)) < _FEWEST_PIXELS:
        return None
    for axis, size in axes_in_turn(op):
        if axis == x.rank - 1:
            columns = resized_along(b, op, _columns(b, x), 0, size)
            x = b.reshape(b.transpose(columns, (1, 0)), (*x.shape[:-1], size))
        else:
            x = resized_along(b, op, x, axis, size)
    return x


def _columns(b: OnnxLowering, x: Node) -> Node:
    """A matrix with a row for each column. One transpose gives it from a single image that came channels last."""
    shape = x.shape[-1], product(x.shape[:-1])
    if x.shape[0] == 1 and any(b.lowered.get(source) is x for source in b.source.operands[:1]):
        start, steps = elementwise_chain(b.graph, b.source.operands[0])
        if start.op == ops.Transpose((0, 3, 1, 2)) and all(step.kind in _SCALING for step in steps):
            rows = b.reshape(b.lowered[start.operands[0]], (x.shape[2], x.shape[3] * x.shape[1]))
            return with_steps(b, b.reshape(b.transpose(rows, (1, 0)), shape), steps)
    return b.transpose(b.reshape(x, shape[::-1]), (1, 0))


def _matrix(op: ops.Resize, length: int, size: int) -> Array:
    elements, weights = resize_taps(op, length, size)
    matrix = np.zeros((size, length), np.float32)
    np.add.at(matrix, (np.arange(size)[:, None], elements), weights)
    return matrix
