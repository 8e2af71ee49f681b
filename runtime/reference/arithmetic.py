"""Kernels that compute on elements or along whole axes. Half precision is computed in float32 and rounded once."""

import math
from typing import Any

import numpy as np

from tf2ir.ir import ConversionError, ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.reference import formulas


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


FUNCTIONS = formulas.FUNCTIONS | {"div": _div, "mod": _mod, "pow": _pow}


def elementwise(op: ops.Elementwise, *operands: Array) -> Array:
    result = np.asarray(FUNCTIONS[op.function](*map(widened, operands)))
    return result if result.dtype == bool else result.astype(operands[-1].dtype, copy=False)


def fake_quantize(op: ops.FakeQuantize, x: Array, low: Array, high: Array) -> Array:
    """As in TensorFlow, a range of one value gives NaN unless that value is 0."""
    return np.where((low == high) & (low != 0), np.float32(np.nan), formulas.fake_quantize(op, x, low, high))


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
    # NumPy sums a strided axis one element after the other, which loses digits in float32.
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    return getattr(np, op.kind)(x, op.axes, wide, keepdims=True).astype(x.dtype)


def _mean(x: Array, axes: tuple[int, ...]) -> Any:
    return np.sum(x, axes, np.float64, keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def normalize(op: ops.Norm, x: Array) -> Any:
    centred = x - _mean(x, op.axes) if isinstance(op, ops.Normalize) else widened(x)
    return (centred / np.sqrt(_mean(np.square(centred), op.axes) + op.epsilon)).astype(x.dtype)


def softmax(op: ops.Softmax, x: Array) -> Any:
    shifted = widened(x) - np.max(x, op.axis, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    total = np.sum(powers, op.axis, keepdims=True)
    return (shifted - np.log(total) if op.log else powers / total).astype(x.dtype, copy=False)


def dot(op: ops.Dot, a: Array, b: Array) -> Any:
    return np.matmul(widened(a), widened(b)).astype(a.dtype, copy=False)
