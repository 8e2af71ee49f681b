"""Quantization parameters, and shorthands for the IR ops that quantize, dequantize and requantize."""

from dataclasses import replace

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Builder, ConversionError, Node, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.fixed_point import round_away

_IN_FLOATS = Remedy("convert it to a float model with ", Option("dequantize", True))


def inexact(what: str) -> ConversionError:
    return ConversionError(f"{what} is not matched to LiteRT's integer arithmetic", remedy=_IN_FLOATS)


@frozen(eq=False)
class QuantParams:
    """One scale and zero point, or one for each index of `axis`. A result is clamped to `low` and `high`."""

    dtype: DType
    scales: Array
    zero_points: Array
    low: int
    high: int
    axis: int = 0

    @staticmethod
    def of(dtype: DType, scale: float, zero_point: int = 0) -> "QuantParams":
        limits = np.iinfo(dtype)
        return QuantParams(dtype, np.array([scale]), np.array([zero_point]), int(limits.min), int(limits.max))

    @property
    def scale(self) -> float:
        if self.scales.size > 1:
            raise inexact("a scale for each channel of this tensor")
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    def matches(self, other: "QuantParams") -> bool:
        return (self.dtype, self.scale, self.zero_point) == (other.dtype, other.scale, other.zero_point)

    def between(self, low: float, high: float) -> "QuantParams":
        """Narrow the limits to two real numbers."""
        with np.errstate(all="ignore"):
            integers = round_away(np.array([low, high], np.float32) / np.float32(self.scale)) + self.zero_point
        first, last = np.clip(integers, self.low, self.high)
        return replace(self, low=int(first), high=int(last))

    def arrays(self, rank: int) -> tuple[Array, Array]:
        """Give the scales and the zero points, shaped to broadcast."""
        shape = (1,) * rank
        if self.scales.size > 1:
            require(self.axis < rank, f"the quantized axis {self.axis} is outside a tensor of rank {rank}")
            shape = with_item(shape, self.axis, self.scales.size)
        zero_points = np.broadcast_to(self.zero_points, self.scales.shape).reshape(shape)
        return self.scales.reshape(shape).astype(np.float32), zero_points.astype(self.dtype)

    def operands(self, b: Builder, x: Node) -> list[Node]:
        return [b.constant(array) for array in self.arrays(x.rank)]

    def real(self, integers: Array) -> Array:
        return evaluate(ops.Dequantize(), [integers, *self.arrays(integers.ndim)])


def quantize(b: Builder, x: Node, qparams: QuantParams) -> Node:
    return b.apply(ops.Quantize(), x, *qparams.operands(b, x))


def dequantize(b: Builder, x: Node, qparams: QuantParams) -> Node:
    return b.apply(ops.Dequantize(), x, *qparams.operands(b, x))


def centred(b: Builder, x: Node, qparams: QuantParams, dtype: npt.DTypeLike) -> Node:
    """Subtract the zero points, in a dtype that is wide enough for the difference."""
    wide = b.cast(x, dtype)
    return b.sub(wide, b.cast(qparams.operands(b, x)[1], dtype)) if qparams.zero_points.any() else wide


def requantize(
    b: Builder, x: Node, source: QuantParams, result: QuantParams, factor: Array | float = 1, rounding: str = "twice"
) -> Node:
    """Rescale integers. `factor` has one value, or one for each index of the last axis."""
    op = ops.Requantize(*_result_fields(result), source.scale, source.zero_point, rounding)
    factors = np.array(factor, np.float64, ndmin=x.rank)
    _check_scales(op, [np.zeros((1,) * x.rank, x.dtype), factors])
    return b.apply(op, x, b.constant(factors))


def in_fixed_point(b: Builder, op: ops.Op, result: QuantParams, *operands: tuple[Node, QuantParams]) -> Node:
    """Apply a float op to quantized operands, in LiteRT's integer arithmetic."""
    scales, zero_points = zip(*((qparams.scale, qparams.zero_point) for _, qparams in operands), strict=True)
    quantized, rank = ops.Quantized(*_result_fields(result), op, scales, zero_points), max(x.rank for x, _ in operands)
    node = b.apply(quantized, *(b.with_rank(x, rank) for x, _ in operands))
    if isinstance(op, ops.Elementwise) and len(operands) == 1:
        _check_scales(quantized, [np.zeros(1, x.dtype) for x, _ in operands])
    return node


def _result_fields(qparams: QuantParams) -> tuple[DType, float, int, int, int]:
    return qparams.dtype, qparams.scale, qparams.zero_point, qparams.low, qparams.high


def _check_scales(op: ops.Op, elements: list[Array]) -> None:
    """Refuse now the scales that the kernel would refuse."""
    try:
        evaluate(op, elements)
    except ConversionError as error:
        error.remedy = _IN_FLOATS
        raise
