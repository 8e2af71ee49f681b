"""Kernels that compute on elements or along whole axes. Half precision is computed in float32 and rounded once."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tf2ir.ir import ConversionError, ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.reference.special import erf, erfc


def widened(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def extreme(dtype: DType, lowest: bool) -> float:
    """The value that never wins a maximum (`lowest`) or a minimum."""
    if dtype.kind == "f":
        return -math.inf if lowest else math.inf
    return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max


def _require_divisor(dividend: Array, divisor: Array) -> None:
    if divisor.dtype.kind != "f" and dividend.size and not np.all(divisor):
        raise ConversionError("integer division by zero")


def _div(a: Array, b: Array) -> Any:
    _require_divisor(a, b)
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _mod(a: Array, b: Array) -> Any:
    _require_divisor(a, b)
    return np.mod(a, b)


def _pow(base: Array, exponent: Array) -> Any:
    if base.dtype.kind == "i" and np.any(exponent < 0):
        raise ConversionError("an integer cannot be raised to a negative power")
    return np.power(base, exponent)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu_tanh(x: Array) -> Any:
    """As a sigmoid, since `1 + tanh` would cancel in the negative tail."""
    return x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _hard_sigmoid(x: Array) -> Any:
    return np.clip(x + 3, 0, 6) / 6


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "relu": lambda x: np.maximum(x, 0),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "erf": erf,
    "erfc": erfc,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: 0.5 * x * erfc(x * -math.sqrt(0.5)),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x: x * _hard_sigmoid(x),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _div,
    "mod": _mod,
    "pow": _pow,
    "max": np.maximum,
    "min": np.minimum,
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "select": np.where,
}


def elementwise(op: ops.Elementwise, *operands: Array) -> Array:
    result = np.asarray(FUNCTIONS[op.function](*map(widened, operands)))
    return result if result.dtype == bool else result.astype(operands[-1].dtype, copy=False)


def quantization_grid(op: ops.FakeQuantize, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The step, its inverse and the integer that stands for zero, each rounded to float32 as TensorFlow does."""
    first, last = op.levels
    with np.errstate(all="ignore"):
        step, inverse_step = (high - low) / np.float32(last - first), np.float32(last - first) / (high - low)
        zero_point = np.floor(np.clip(first - low / step, first, last).astype(np.float64) + 0.5)
    return step, inverse_step, zero_point.astype(np.float32)


def fake_quantize(op: ops.FakeQuantize, x: Array, low: Array, high: Array) -> Array:
    step, inverse_step, zero_point = quantization_grid(op, low, high)
    bottom, top = ((level - zero_point) * step for level in op.levels)
    shifted = np.maximum(np.minimum(x, top), bottom) - bottom
    scaled = shifted * inverse_step if op.by_inverse else shifted / step
    steps = np.floor(scaled - (zero_point - op.levels[0]) + np.float32(0.5))
    return np.where((low == 0) & (high == 0), np.float32(0), steps * step)


def reduce(op: ops.Reduce, x: Array) -> Any:
    match op.kind:
        case "argmax" | "argmin":
            return getattr(np, op.kind)(x, op.axes[0], keepdims=True).astype(np.int64)
        case "any" | "all":
            return getattr(np, op.kind)(x, op.axes, keepdims=True)
        case "max" | "min":
            return getattr(np, op.kind)(x, op.axes, keepdims=True, initial=extreme(x.dtype, lowest=op.kind == "max"))
        case "mean":
            return _mean(x, op.axes).astype(x.dtype)
    # NumPy sums a strided axis one cell after the other, which loses digits in float32.
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return getattr(np, op.kind)(x, op.axes, wide, keepdims=True).astype(x.dtype)


def _mean(x: Array, axes: tuple[int, ...]) -> Any:
    return np.sum(x, axes, np.float64, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def normalize(op: ops.Normalize, x: Array) -> Any:
    centred = x - _mean(x, op.axes)
    return (centred / np.sqrt(_mean(np.square(centred), op.axes) + op.epsilon)).astype(x.dtype)


def softmax(op: ops.Softmax, x: Array) -> Any:
    shifted = widened(x) - np.max(x, op.axis, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    total = np.sum(powers, op.axis, keepdims=True)
    return (shifted - np.log(total) if op.log else powers / total).astype(x.dtype, copy=False)


def dot(op: ops.Dot, a: Array, b: Array) -> Any:
    return np.matmul(widened(a), widened(b)).astype(a.dtype, copy=False)
