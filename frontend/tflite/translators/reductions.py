"""Ops that work along whole axes."""

import math

import numpy as np

from tf2ir.frontend.building import formulas, selecting, slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import int_list, limit_pieces, one_int, where
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import Node, dims, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static
from tf2ir.ir.terms import Values, traced
from tf2ir.passes.quantization import QuantParams, centred, in_fixed_point, requantize
from tf2ir.runtime.reference import fixed_point as fixed


def _axes(b: FoldingBuilder, x: Node, axes: Node) -> tuple[int, ...]:
    listed = int_list(b, b.reshape(axes, [axes.type.size]), "the axes")
    return tuple(sorted({axis_in(x.rank, axis) for axis in listed})) if x.rank else ()


@translates("REDUCE_MAX", "REDUCE_MIN", integers="moved")
@translates("REDUCE_ANY", "REDUCE_ALL")
def reduce(b: FoldingBuilder, node: LiteNode, x: Node, axes: Node) -> Node:
    return b.reduce(node.op.removeprefix("REDUCE_").lower(), x, _axes(b, x, axes), node["keep_dims"])


@translates("REDUCE_PROD", integers="handled")
def product(b: FoldingBuilder, node: LiteNode, x: Node, axes_operand: Node) -> Node:
    """In a quantized product, each factor in turn brings its share of the change of scale."""
    axes = _axes(b, x, axes_operand)
    y = b.reduce("prod", x, axes, node["keep_dims"])
    if not node.is_quantized:
        return y
    source, result, whole = node.qparams(), node.result, QuantParams.of(np.dtype(np.int32), 1)
    count = math.prod(static(x.shape[axis], "the count of factors") for axis in axes)
    limit_pieces(count, "the count of factors")
    require(count > 0, "a quantized product needs a factor")
    rows = b.reshape(b.transpose(x, [*axes, *(axis for axis in range(x.rank) if axis not in axes)]), (count, *y.shape))
    total, *factors = slices.unpack(b, centred(b, rows, source, np.int64), 0, count)
    share = source.scale / result.scale ** (1 / count)
    for factor in factors:
        total = b.cast(requantize(b, b.mul(total, factor), whole, whole, share, "short"), np.int64)
    return requantize(b, total, QuantParams.of(whole.dtype, result.scale), result, share, "short")


@translates("MEAN", "SUM", integers="handled")
def mean_or_sum(b: FoldingBuilder, node: LiteNode, x: Node, axes_operand: Node) -> Node:
    axes, keep_dims = _axes(b, x, axes_operand), node["keep_dims"]
    if not node.is_quantized:
        return formulas.mean(b, x, axes, keep_dims) if node.op == "MEAN" else b.reduce("sum", x, axes, keep_dims)
    operand = x if axes else b.with_rank(x, x.rank + 1)
    y = in_fixed_point(b, ops.Reduce(node.op.lower(), axes or (0,)), node.result, (operand, node.qparams()))
    count = dims.product(x.shape[axis] for axis in axes)
    if not dims.at_least(count, 1):  # LiteRT fills the result of an empty reduction with 0, not with the zero point.
        y = where(b, "greater", b.dims(count), 0, y, b.constant(0, y.dtype))
    return b.reshape(y, [1 if i in axes else size for i, size in enumerate(x.shape) if keep_dims or i not in axes])


@translates("ARG_MAX", "ARG_MIN", integers="moved")
def index_of_extreme(b: FoldingBuilder, node: LiteNode, x: Node, axis: Node) -> Node:
    x = b.cast(x, np.int32) if x.dtype == bool else node.without_nan(b, x, lowest=node.op == "ARG_MAX")
    kind = node.op.replace("_", "").lower()
    return b.cast(b.reduce(kind, x, [one_int(b, axis, "the axis")], keep_dims=False), node.dtype())


@translates("CUMSUM")
def cumsum(b: FoldingBuilder, node: LiteNode, x: Node, axis: Node) -> Node:
    along = axis_in(x.rank, one_int(b, axis, "the axis"))
    return selecting.running_total(b, x, "sum", along, bool(node["exclusive"]), bool(node["reverse"]))


@translates("SOFTMAX", "LOG_SOFTMAX", integers="handled")
def softmax(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    is_log = node.op == "LOG_SOFTMAX"
    beta = 1 if is_log else node["beta"]
    if not node.is_quantized:
        if beta != 1:  # LiteRT subtracts the maximum first, so that `beta` does not round away small differences.
            x = b.sub(x, b.reduce("max", x, [-1]))
        return b.softmax(b.mul(x, beta), log=is_log)
    # The kernels fix the scale and zero point of their results, whatever the file says.
    source, dtype, limits = node.qparams(), node.result.dtype, np.iinfo(node.result.dtype)
    if is_log:
        node.require_dtype(x, "int8", "uint8")
        result = QuantParams.of(dtype, 1 / 16, limits.max)
    else:
        result = (
            QuantParams.of(dtype, 2.0**-15)
            if x.dtype == np.int16
            else QuantParams.of(dtype, 2.0**-limits.bits, limits.min)
        )
    sharpened = QuantParams.of(x.dtype, source.scale * beta, source.zero_point)
    return in_fixed_point(b, ops.Softmax(axis_in(x.rank, -1), is_log), result, (x, sharpened))


@translates("L2_NORMALIZATION", integers="handled")
def l2_normalization(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    if not node.is_quantized:
        return b.div(x, b.elementwise("max", b.elementwise("sqrt", b.reduce("sum", b.mul(x, x), [-1])), 1e-6))
    node.require_dtype(x, "int8", "uint8")
    zero_point, lowest = node.qparams().zero_point, np.iinfo(x.dtype).min

    def in_128ths(integers: Values) -> Values:
        steps = integers.astype(np.int64) - zero_point
        multiplier, exponent = fixed.inverse_root(np.sum(steps * steps, -1, keepdims=True))
        if lowest:
            unit = fixed.rescale(steps, multiplier, exponent + 7)
        else:
            unit = fixed.rescale(steps * 128, multiplier, exponent)
        return (fixed.saturated(unit, 8) + (lowest + 128)).astype(x.dtype)

    return traced(b, in_128ths, x)


@translates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return formulas.local_response_norm(b, x, node["radius"], node["bias"], node["alpha"], node["beta"])
