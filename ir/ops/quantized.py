"""Quantized arithmetic. Given a scale and a zero point, `q` stands for `(q - zero_point) * scale`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.arithmetic import Elementwise, Reduce, Softmax
from tf2ir.ir.ops.base import (
    AxisMap,
    AxisRule,
    Op,
    Order,
    Pointwise,
    broadcast_shapes,
    common_dtype,
    require,
    require_choice,
)
from tf2ir.ir.ops.spatial import Pool, Resize
from tf2ir.ir.tensor_type import DType, TensorType

_FLOAT32 = np.dtype(np.float32)

ROUNDINGS = ("twice", "short", "float64")

QUANTIZED_FUNCTIONS = (
    *("add", "sub", "mul", "leaky_relu", "hard_swish", "sigmoid", "tanh"),
    *("elu", "gelu", "gelu_tanh", "exp", "log", "sqrt", "rsqrt", "abs"),
)


@frozen
class Quantize(Pointwise):
    """`x / scale` in float32, rounded with `ties` away from zero or to even, plus `zero_point`.

    The three operands broadcast. The result saturates in the dtype of the zero point.
    """

    ties: str = "away"
    mnemonic = "quantize"
    takes_any_values = True
    arity = 3

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_choice(self.ties, ("away", "even"), "rule for ties")
        require(common_dtype(operands[:2]) == _FLOAT32, f"the data and the scale must be float32, not {operands[0]}")
        dtype = common_dtype(operands[2:], "iu")
        require(dtype.itemsize <= 2, f"the zero point must have 8 or 16 bits, not {dtype}")
        return TensorType(dtype, broadcast_shapes([operand.shape for operand in operands], guards))


@frozen
class Dequantize(Pointwise):
    """`(x - zero_point) * scale` in float32, for the operands `x, scale, zero_point`, which broadcast."""

    mnemonic = "dequantize"
    takes_any_values = True
    arity = 3

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        common_dtype(operands[::2], "iu")
        require(operands[1].dtype == _FLOAT32, f"the scale must be float32, not {operands[1].dtype}")
        return TensorType(_FLOAT32, broadcast_shapes([operand.shape for operand in operands], guards))


@frozen
class Requantizing(Op):
    """An op whose result has a `dtype`, a `scale` and a `zero_point`, and is clamped from `low` to `high`."""

    dtype: DType
    scale: float
    zero_point: int
    low: int
    high: int

    def require_parameters(self, scales: Sequence[float], zero_points: Sequence[int]) -> None:
        require(self.dtype.kind in "iu" and self.dtype.itemsize <= 4, f"{self.dtype} is no quantized dtype")
        limits = np.iinfo(self.dtype)
        is_inside = limits.min <= self.low <= self.high <= limits.max
        require(is_inside, f"the limits {self.low} and {self.high} must be in order, and within {self.dtype}")
        for scale in (*scales, self.scale):
            require(0 < scale < math.inf, f"the scale {scale} must be positive")
        for zero_point in (*zero_points, self.zero_point):
            require(abs(zero_point) < 2**16, f"the zero point {zero_point} is too large")


@frozen
class Requantize(Requantizing, Pointwise):
    """Multiplies `x - input_zero_point` by `input_scale * factor / scale`, rounds, and adds the zero point.

    The operands are `x` and the float64 `factor`, which broadcasts: after a conv, the scales of its weights.
    The ratio is formed in float64. `rounding` says how it is applied:

    - `twice`: a 31-bit multiplier with ties up, then a shift with ties away from zero;
    - `short`: a 15-bit multiplier and one shift, with ties up;
    - `float64`: a float64 product, with ties away from zero.
    """

    input_scale: float
    input_zero_point: int = 0
    rounding: str = "twice"
    mnemonic = "requantize"
    arity = 2

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        x, factor = operands
        require_choice(self.rounding, ROUNDINGS, "rounding")
        self.require_parameters([self.input_scale], [self.input_zero_point])
        common_dtype([x], "iu")
        require(factor.dtype == np.float64, f"the factor must be float64, not {factor.dtype}")
        return TensorType(self.dtype, broadcast_shapes([x.shape, factor.shape], guards))


@frozen
class Quantized(Requantizing):
    """The float `op` on quantized operands of 8 or 16 bits, in the fixed point of LiteRT's reference kernel for it.

    `op` is one of `QUANTIZED_FUNCTIONS`, a softmax, a mean or a sum, a mean pool or a linear resize. The last two
    keep their operand's quantization parameters.
    """

    op: Op
    input_scales: tuple[float, ...]
    input_zero_points: tuple[int, ...]
    mnemonic = "quantized"
    arity = None

    @property
    def axis_rule(self) -> AxisRule:  # type: ignore[override]
        return self.op.axis_rule

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(_has_fixed_point(self.op), f"{self.op} has no fixed-point form")
        counts = {len(self.input_scales), len(self.input_zero_points), self.op.arity or len(operands)}
        require(bool(operands) and counts == {len(operands)}, "it needs a scale and a zero point for each operand")
        self.require_parameters(self.input_scales, self.input_zero_points)
        for dtype in (self.dtype, *(operand.dtype for operand in operands)):
            require(dtype in (np.int8, np.uint8, np.int16), f"the dtypes must be int8, uint8 or int16, not {dtype}")
        return TensorType(self.dtype, self.op.infer([TensorType(_FLOAT32, x.shape) for x in operands], guards).shape)

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        return self.op.axis_maps(operands)

    def permuted(self, order: Order) -> Self:
        return replace(self, op=self.op.permuted(order))


def _has_fixed_point(op: Op) -> bool:
    match op:
        case Elementwise(function):
            return function in QUANTIZED_FUNCTIONS
        case Softmax() | Reduce("mean" | "sum") | Pool("mean") | Resize("linear"):
            return True
    return False


def unquantized(op: Op) -> Op:
    """The float op inside a `quantized`, or else the op itself."""
    return op.op if isinstance(op, Quantized) else op
