"""Elementwise functions that simpler ones define. Each runs on arrays as a kernel, and on terms as a decomposition."""

import math
from collections.abc import Callable

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array
from tf2ir.ir.terms import NUMPY_FUNCTIONS, Term, Values
from tf2ir.runtime.reference.special import erf, erfc

_F = np.float32

SIGMOID_IS_ONE = 40
"""From here on a sigmoid rounds to 1 in every dtype, and its odds would soon overflow."""


def call(function: str, x: Values) -> Values:
    """Apply an IR function by its name. On a term it stays one op, which a back end may have."""
    return x.apply(function) if isinstance(x, Term) else FUNCTIONS[function](x)


def _sigmoid(x: Values) -> Values:
    """TensorFlow's form. `1 / (1 + exp(-x))` would reach only every second number below 1, which a logarithm shows.

    The exponential overflows about where TensorFlow flushes a subnormal result to 0.
    """
    odds = 1 / np.exp(-np.minimum(x, SIGMOID_IS_ONE))
    return odds / (odds + 1)


def _gelu_tanh(x: Values) -> Values:
    """It is written with a sigmoid, since `1 + tanh` would cancel in the negative tail."""
    return x * call("sigmoid", (x + x * x * x * 0.044715) * (2 * math.sqrt(2 / math.pi)))


def _softplus(x: Values) -> Values:
    decay = np.exp(-abs(x))
    return np.maximum(x, 0) + np.log1p(decay)


def _where_positive(x: Values, otherwise: Values) -> Values:
    return np.where(x > 0, x, otherwise)


FORMULAS: dict[str, Callable[..., Values]] = {
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "leaky_relu": lambda x, slope: _where_positive(x, x * slope),
    "elu": lambda x: _where_positive(x, np.expm1(x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * call("sigmoid", x),
    "softplus": _softplus,
    "gelu": lambda x: x * 0.5 * call("erfc", x * -math.sqrt(0.5)),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": lambda x: np.minimum(np.maximum(x + 3, 0), 6) / 6,
    "hard_swish": lambda x: x * call("hard_sigmoid", x),
}

FUNCTIONS: dict[str, Callable[..., Values]] = {**NUMPY_FUNCTIONS, **FORMULAS, "erf": erf, "erfc": erfc}
"""Each elementwise function on arrays. The kernel has its own division, remainder and power, for integers."""


def _nudged_range(op: ops.FakeQuantize, low: Values, high: Values) -> tuple[Values, ...]:
    """The scale and the zero point, rounded to float32 as TensorFlow does, then a width and a scale to divide by.

    An empty range gives zeros: its scale is 0, and a stand-in width keeps the quotients finite.
    """
    first, last = map(_F, op.integer_range)
    width = high - low
    safe_width = np.where(width == 0, _F(1), width)
    scale, safe_scale = width / (last - first), safe_width / (last - first)
    exact_zero = np.minimum(np.maximum(first - low / safe_scale, first), last)
    whole = np.floor(exact_zero)
    return scale, whole + (exact_zero - whole >= 0.5).astype(_F), safe_width, safe_scale


def quantization_parameters(op: ops.FakeQuantize, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """The scale, its inverse and the zero point of a `fake_quantize`."""
    with np.errstate(all="ignore"):
        scale, zero_point, _, _ = _nudged_range(op, low, high)
        return scale, _F(op.integer_range[1] - op.integer_range[0]) / (high - low), zero_point


def fake_quantize(op: ops.FakeQuantize, x: Values, low: Values, high: Values) -> Values:
    first, last = map(_F, op.integer_range)
    scale, zero_point, safe_width, safe_scale = _nudged_range(op, low, high)
    bottom, top = (first - zero_point) * scale, (last - zero_point) * scale
    shifted = np.clip(x, bottom, np.maximum(top, bottom)) - bottom
    scaled = shifted * ((last - first) / safe_width) if op.by_inverse else shifted / safe_scale
    return np.floor(scaled - (zero_point - first) + _F(0.5)) * scale
