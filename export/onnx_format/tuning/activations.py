"""ONNX Runtime's `PRelu`, `Where` and `Softplus` work on one element at a time, and take up to 20 times as long."""

import math

import numpy as np

from tf2ir.export.integer_layers import varies_only_along
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.patterns import anything, op, scalar
from tf2ir.ir.rewriting import Rewriter
from tf2ir.ir.terms import Term
from tf2ir.passes.layout.choices import typical
from tf2ir.passes.rounding import Rounding

_FEWEST_ELEMENTS = 1024
"""Of one item of the batch. With fewer, the added nodes take about as long as they save."""
_MISH_GATE_IS_ONE, _PADE_REACH = 20, 0.375

X, BELOW, ABOVE = anything(), scalar(np.isfinite), scalar(np.isfinite)
_SELU = op("select", op("less", X, 0), op("expm1", X) * BELOW, X * ABOVE)


def _is_large(result: TensorType) -> bool:
    return result.dtype == np.float32 and typical(product(result.shape[1:])) >= _FEWEST_ELEMENTS


def prelu(b: Rewriter, _: ops.Op, result: TensorType, x: Node, slope: Node) -> Node | None:
    """One of the two terms is 0, so their sum is exact. A factor for each channel keeps an image in its blocks."""
    if slope.constant is None or slope.constant.size == 1 or x.shape != result.shape or not _is_large(result):
        return None
    if not np.isfinite(slope.constant).all():
        return None
    is_per_channel = varies_only_along(slope, range(1, 2))
    negated = b.mul(x, b.constant(np.full_like(slope.constant, -1))) if is_per_channel else b.elementwise("neg", x)
    return b.add(b.elementwise("relu", x), b.mul(b.elementwise("relu", negated), b.constant(-slope.constant)))


def selu(rounding: Rounding, b: Rewriter, _: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    found = _SELU.match(b.source)
    if not found or not _is_large(result) or not rounding.may_reassociate(b.source, found[X]):
        return None
    x = Term(b, b.rebuilt[found[X]])
    return (_expm1_below_zero(x) * found.number(BELOW) + x.apply("relu") * found.number(ABOVE)).node


def _expm1_below_zero(x: Term) -> Term:
    """`expm1(min(x, 0))`: a Padé approximant keeps the digits near zero, and `exp` adds what lies beyond its reach."""
    near = x.apply("clip", -_PADE_REACH, 0)
    square = near * near
    odd = near * (square + 60)
    beyond = ((x + _PADE_REACH).apply("min", 0).apply("exp") - 1) * math.exp(-_PADE_REACH)
    return odd / ((square * 12 + 120 - odd) * 0.5) + beyond


def mish_gate(rounding: Rounding, b: Rewriter, _: ops.Op, result: TensorType, softplus: Node) -> Node | None:
    """`tanh(softplus(x))` is `n / (n + 2)` for `n = exp(x) * (exp(x) + 2)`."""
    (source,) = b.source.operands
    if source.kind != "softplus" or not _is_large(result) or not rounding.may_reassociate(b.source, source.operands[0]):
        return None
    power = Term(b, softplus.operands[0]).apply("min", _MISH_GATE_IS_ONE).apply("exp")
    numerator = power * (power + 2)
    return (numerator / (numerator + 2)).node
