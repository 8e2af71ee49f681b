"""The quantization parameters of a tensor, and the IR ops that quantize, dequantize and requantize."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from tf2ir.frontend.tflite.file.model import LiteTensor
from tf2ir.frontend.tflite.file.weights import dtype_of
from tf2ir.ir import Builder, ConversionError, Node, ops
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.ir.terms import as_array
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.fixed_point import round_away
from tf2ir.runtime.reference.quantized import quantize_dynamically

_QUANTIZED_DTYPES = {"int2", "int4", "uint4", "int8", "uint8", "int16"}
_IN_FLOATS = Remedy("convert it to a float model with ", Option("dequantize", True))


def inexact(what: str) -> ConversionError:
    return ConversionError(f"{what} is not matched to LiteRT's integer arithmetic", remedy=_IN_FLOATS)


@dataclass(frozen=True, eq=False)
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


def qparams_of(tensor: LiteTensor, any_width: bool = False) -> QuantParams | None:
    """Read a tensor's parameters, if it is quantized. Only a bias is wider than 16 bits, and only its op can tell."""
    scales, zero_points = tensor.scales, tensor.zero_points
    is_integer = tensor.dtype in _QUANTIZED_DTYPES or (any_width and tensor.dtype in ("int32", "int64"))
    if not is_integer or not scales.any():
        return None
    dtype, zero_points = dtype_of(tensor), zero_points if zero_points.size else np.zeros(1, np.int64)
    limits, axis = np.iinfo(dtype), tensor.quantized_axis if len(tensor.shape) > 1 else 0
    where = f"of the tensor {tensor.name!r}"
    require(bool(scales.min() >= 0 and scales.max() < np.inf), f"each scale {where} must be a positive number")
    is_inside = limits.min <= zero_points.min() and zero_points.max() <= limits.max
    require(bool(is_inside), f"each zero point {where} must be within {dtype}")
    fits = scales.size == 1 or (axis >= 0 and tensor.shape[axis : axis + 1] == (scales.size,))
    require(fits and zero_points.size in (1, scales.size), f"the {scales.size} scales {where} do not fit its shape")
    return QuantParams(dtype, scales, zero_points, int(limits.min), int(limits.max), axis)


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


def hybrid_product(
    b: Builder, x: Node, axes: Sequence[int], asymmetric: bool, scales: Array, sums: Callable[[Node], Node]
) -> Node:
    """Compute a dynamic-range layer, whose float data is rounded to 8 bits at run time to meet int8 weights.

    The elements along `axes` share a scale. `sums` multiplies the integers, and `scales` are those of the weights.
    """
    steps, scale = quantize_dynamically(as_array(b, x), axes, asymmetric)
    return b.mul(b.cast(sums(steps.node), np.float32), (scale * scales).node)
