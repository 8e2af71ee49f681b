"""Rules for the ops that compute along whole axes."""

import numpy as np

from tf2ir.export.integer_layers import varies_only_along
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.ir import Dim, Node, TensorType, ops
from tf2ir.ir.dims import at_least, product
from tf2ir.ir.ops.base import inverse
from tf2ir.ir.tensor_type import static_shape
from tf2ir.passes.decompose.driver import computed_in
from tf2ir.runtime.reference import evaluate

_LONGEST_SUM = 1 << 16
_OP_TYPES = {
    "sum": "ReduceSum",
    "prod": "ReduceProd",
    "mean": "ReduceMean",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "any": "ReduceMax",
    "all": "ReduceMin",
    "argmax": "ArgMax",
    "argmin": "ArgMin",
}


def reduce(b: OnnxLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node | None:
    op_type = _OP_TYPES[op.kind]
    if 0 in x.shape:
        return b.full(result, evaluate(ops.Reduce(op.kind, (0,)), [np.empty(0, x.dtype)])[0])
    if not b.runs(op_type, x.dtype) and x.dtype == bool:
        return b.elementwise("greater", b.reduce("max" if op.kind == "any" else "min", b.cast(x, np.int32), op.axes), 0)
    if x.dtype == np.uint64 and not b.runs(op_type, x.dtype):
        return _in_signed_order(b, op, x)
    if op.kind.startswith("arg"):
        return b.native(op_type, result, x, axis=op.axes[0])
    if x.dtype.kind == "i" and (wide := b.working_dtype(op_type, x.dtype)) is not None and wide != x.dtype:
        return computed_in(wide, b, op, result, x)
    if op.kind == "mean" and _are_spatial(op.axes, x) and b.runs("GlobalAveragePool", x.dtype):
        return b.native("GlobalAveragePool", result, x)
    if op.kind == "mean" and not all(at_least(x.shape[axis], 1) for axis in op.axes):
        return None  # ONNX leaves the mean of nothing undefined
    is_long = len(op.axes) > 1 and not _is_short(product(x.shape[axis] for axis in op.axes))
    if op.kind in ("sum", "mean") and is_long and b.works_around("sum_axis_by_axis"):
        return b.cast(_axis_by_axis(b, op, b.widened(x)), x.dtype)
    return b.along_axes(op_type, result, x, op.axes)


def _is_short(elements: Dim) -> bool:
    return isinstance(elements, int) and elements <= _LONGEST_SUM


def _axis_by_axis(b: OnnxLowering, op: ops.Reduce, x: Node) -> Node:
    """The last axis goes first, since ONNX Runtime adds neighbouring elements ten times as fast."""
    for axis in reversed(op.axes):
        x = b.reduce(op.kind, x, [axis])
    return x


def _are_spatial(axes: tuple[int, ...], x: Node) -> bool:
    return axes == tuple(range(2, x.rank)) and isinstance(x.shape[1], int)


def _in_signed_order(b: OnnxLowering, op: ops.Reduce, x: Node) -> Node:
    """Adding 2**63, which wraps, turns the order of uint64 into that of int64 and back."""
    found = b.apply(op, b.cast(b.add(x, 2**63), np.int64))
    return found if op.kind.startswith("arg") else b.add(b.cast(found, np.uint64), 2**63)


def softmax(b: OnnxLowering, op: ops.Softmax, result: TensorType, x: Node) -> Node:
    if b.opset < 13 and any(dim != 1 for dim in x.shape[op.axis + 1 :]):  # it takes all the axes from `axis` on
        order = (*range(op.axis), *range(op.axis + 1, x.rank), op.axis)
        return b.transpose(b.softmax(b.transpose(x, order), -1, op.log), inverse(order))
    return b.native("LogSoftmax" if op.log else "Softmax", result, x, axis=op.axis)


def fft(b: OnnxLowering, op: ops.Fft, result: TensorType, x: Node) -> Node | None:
    if not b.runs("DFT", x.dtype):
        return None
    length = x.shape[-2]
    is_exact = (isinstance(length, int) and length.bit_count() == 1) or not b.works_around("dft_in_float64")
    if op.inverse and x.dtype == np.float64 and not is_exact:
        swapped = b.apply(ops.Fft(), b.reverse(x, [-1]))
        return b.div(b.reverse(swapped, [-1]), b.cast(b.dims(length), x.dtype))
    wide = x if is_exact else b.cast(x, np.float64)
    rows = b.with_rank(wide, max(x.rank, 3))
    axis = {"axis": rows.rank - 2} if b.opset < 20 else {}  # from then on, that is the default
    return b.cast(b.reshape(b.native("DFT", rows.type, rows, inverse=int(op.inverse), **axis), x.shape), x.dtype)


def dot(b: OnnxLowering, op: ops.Dot, result: TensorType, left: Node, right: Node) -> Node:
    if left.shape[-1] == 0:
        return b.full(result, 0)
    if right.rank == 2 and right in b.facts.quantized_weights and b.works_around("transposed_quantized_weights"):
        rows = b.reshape(left, (product(left.shape[:-1]), left.shape[-1]))
        return b.reshape(gemm(b, TensorType(result.dtype, (rows.shape[0], right.shape[1])), rows, right), result.shape)
    return b.native("MatMul", result, left, b.widened_in_the_file(right, right.dtype))


def gemm(b: OnnxLowering, result: TensorType, left: Node, right: Node, bias: Node | None = None) -> Node:
    if right in b.facts.quantized_weights and b.works_around("transposed_quantized_weights"):
        return b.native("Gemm", result, left, b.transpose(right, (1, 0)), bias, transB=1)
    return b.native("Gemm", result, left, right, bias)


def normalize(b: OnnxLowering, op: ops.Norm, result: TensorType, x: Node) -> Node | None:
    return native_normalize(b, op, x)


def native_normalize(
    b: OnnxLowering, op: ops.Norm, x: Node, scale: Node | None = None, offset: Node | None = None
) -> Node | None:
    """`normalize(x) * scale + offset` as one op, where one fits. `scale` and `offset` have the rank of `x`."""
    first = op.axes[0]
    choices: list[tuple[str, range, dict[str, int]]] = []
    is_centred = isinstance(op, ops.Normalize)
    if offset and not is_centred:
        return None
    if _are_spatial(op.axes, x) and is_centred:
        choices.append(("InstanceNormalization", range(1, 2), {}))
    if op.axes == tuple(range(first, x.rank)) and all(isinstance(dim, int) for dim in x.shape[first:]):
        choices.append(
            ("LayerNormalization" if is_centred else "RMSNormalization", range(first, x.rank), {"axis": first})
        )
    for op_type, axes, attributes in choices:
        if b.runs(op_type, x.dtype) and all(varies_only_along(part, axes) for part in (scale, offset) if part):
            shape = x.shape[axes.start : axes.stop]
            weights = [
                along(b, part, x, axes) if part else b.constant(np.full(static_shape(shape), neutral, x.dtype))
                for part, neutral in ([(scale, 1), (offset, 0)] if is_centred else [(scale, 1)])
            ]
            return b.native(op_type, x.type, x, *weights, epsilon=float(op.epsilon), **attributes)
    return None


def along(b: OnnxLowering, weights: Node, x: Node, axes: range) -> Node:
    """Weights that vary only along `axes`, with those axes alone and the sizes that `x` has there."""
    span = slice(axes.start, axes.stop)
    return b.broadcast(b.reshape(weights, weights.shape[span]), x.shape[span])
