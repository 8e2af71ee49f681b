"""Outside its blocks of channels, ONNX Runtime resizes one element at a time, and it gathers columns so too."""

from functools import partial

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.resizes import as_one_op, picked_along
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.decompose.movement import resized_along
from tf2ir.passes.elementwise_chains import elementwise_chain, with_steps
from tf2ir.passes.layout.choices import typical
from tf2ir.runtime.reference.resize import resize_taps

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
    if found := as_one_op(b, op, result, x):
        return found
    if x.rank != 4 or x.dtype != np.float32 or x.shape[3] == op.sizes[1] or typical(product(op.sizes)) < _FEWEST_PIXELS:
        return None
    along = partial(picked_along if op.method == "nearest" else resized_along, b, op)
    rows_first = op.method != "linear"
    (batch, channels, height, width), (rows, columns) = x.shape, op.sizes
    image, steps = (None, []) if op.method == "cubic" else _channels_last(b, x)
    height = rows if rows_first else height
    if image:
        image = along(image, 1, rows) if rows_first else image
        matrix = b.reshape(image, (batch * height, width * channels))
    else:
        matrix = b.reshape(along(x, 2, rows) if rows_first else x, (batch * channels * height, width))
    matrix = with_steps(b, b.reshape(b.transpose(matrix, (1, 0)), (width, channels * batch * height)), steps)
    swaps = image is not None and batch != 1
    planes = (channels, batch) if swaps else (batch, channels)
    x = along(b.reshape(b.transpose(along(matrix, 0, columns), (1, 0)), (*planes, height, columns)), 2, rows)
    return b.transpose(x, (1, 0, 2, 3)) if swaps else x


def _channels_last(b: OnnxLowering, x: Node) -> tuple[Node | None, list[Node]]:
    """The image of which `x` is the transpose, if there is one, and the steps that scale it."""
    if isinstance(b.source.op, ops.Resize) and b.lowered[b.source.operands[0]] is x:
        start, steps = elementwise_chain(b.graph, b.source.operands[0])
        if start.op == ops.Transpose((0, 3, 1, 2)) and all(step.kind in _SCALING for step in steps):
            return b.lowered[start.operands[0]], steps
    return None, []


def _matrix(op: ops.Resize, length: int, size: int) -> Array:
    elements, weights = resize_taps(op, length, size)
    matrix = np.zeros((size, length), np.float32)
    np.add.at(matrix, (np.arange(size)[:, None], elements), weights)
    return matrix
