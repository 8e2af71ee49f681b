"""Elementwise functions as a few whole-array calls that allocate nothing. In each, `out` may be an operand."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.fast.execution.memory import aligned_copy, distinct, reshaped
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import largest_divisor
from tf2ir.runtime.reference import KERNELS
from tf2ir.runtime.reference.formulas import SIGMOID_IS_ONE, quantization_parameters

ROW_ELEMENTS = 6144
"""A constant is repeated to about this length, since NumPy pays for each row of a broadcast."""

# erf(x / sqrt(2)) is tanh(x * p(x * x)) within 6e-8: a minimax fit on [0, 5], highest power first.
_ERF_POLYNOMIAL = (
    *(1.7561713008e-09, -1.3226335791e-07, 3.9647446295e-06, -5.5306194766e-05),
    *(-3.2594973265e-05, 3.6333084572e-02, 7.9788494146e-01),
)

# The logit of the normal distribution is x * (a + s * (b + n1 / (s + d1 + n2 / (s + d2 + ...)))), where s is x * x. It
# is a minimax fit on [0, 13.2], past which gelu underflows. No polynomial of this cost keeps the tail's digits.
_LOGIT_A, _LOGIT_B = 1.595774987, 7.73611997e-3
_LOGIT_FRACTION = (
    (9.003634111, 286.3548960),
    (-17715.09745, 119.7450383),
    (-301.9505086, 20.38553511),
    (182.4338926, -0.1335254125),
)

_SELECT = ops.Elementwise("select")

_GELU_TANH_POLYNOMIAL = (0.044715 * math.sqrt(2 / math.pi), math.sqrt(2 / math.pi))


def apply(lane: Lane, op: ops.Op, operands: list[Array], out: Array) -> None:
    """Plan an elementwise op on operands that have the shape of `out`, or are constant scalars."""
    used = lane.scratch_used
    if isinstance(op, ops.FakeQuantize) and not any(bound.ndim for bound in operands[1:]) and operands[1] < operands[2]:
        _fake_quantize(lane, out, op, *operands)
    elif op == _SELECT and out.itemsize == 4 and out.size > ROW_ELEMENTS:
        _select(lane, out, *operands)
    elif isinstance(op, ops.Cast):
        lane.copy(operands[0], out)
    elif isinstance(op, ops.Elementwise) and _has_kernel(op.function, operands[-1].dtype):
        FUNCTIONS[op.function](lane, out, *operands)
    else:
        lane.call(evaluate_into, op, *operands, out=out)
    lane.scratch_used = used


def _has_kernel(function: str, dtype: DType) -> bool:
    if dtype in (np.float32, np.float64):
        return function in FUNCTIONS and (dtype == np.float32 or function not in _SINGLE_PRECISION)
    return function in _ANY_DTYPE


def evaluate_into(op: ops.Op, *operands: Array, out: Array) -> None:
    out[...] = KERNELS[type(op)](op, *operands)  # a plan runs with NumPy's warnings off already


@lru_cache(256)
def scalar(value: float, dtype: DType) -> Array:
    """NumPy would convert a Python number anew in every call."""
    return np.broadcast_to(np.array(value, dtype), ())


def binary(ufunc: np.ufunc, lane: Lane, out: Array, a: Array | float, b: Array | float) -> Array:
    operands = [x if isinstance(x, np.ndarray) else scalar(x, out.dtype) for x in (a, b)]
    # NumPy's maximum and minimum have no vector loop for a scalar.
    has_scalar_loop = ufunc not in (np.maximum, np.minimum)
    repeats = [
        not x.flags.writeable and not any(x.strides[:-1]) and bool(x.ndim or not has_scalar_loop) for x in operands
    ]
    if out.ndim < 2 or not any(repeats):
        return lane.call(ufunc, *operands, out=out)
    # Operands of one shape spare NumPy its iterator, which takes longer to start than a small layer to run.
    *rows, target = [*operands, out] if out.size <= ROW_ELEMENTS else _in_long_rows([*operands, out])
    shape = target.shape if target.size <= ROW_ELEMENTS else target.shape[-2:]
    for index, x in enumerate(operands):
        if repeats[index]:
            rows[index] = _repeated(x[(0,) * (x.ndim - 1)].tobytes(), x.dtype, shape)
    lane.call(ufunc, *rows, out=target)
    return out


@lru_cache(16)
def _repeated(row: bytes, dtype: DType, shape: tuple[int, ...]) -> Array:
    return aligned_copy(np.frombuffer(row, dtype), shape)


def _in_long_rows(arrays: list[Array]) -> list[Array]:
    """Views whose last two axes hold about `ROW_ELEMENTS` elements. The last axis stays, and so do scalars."""
    *leading, channels = arrays[-1].shape
    for kept in range(len(leading)):
        rows = math.prod(leading[kept:])
        run = largest_divisor(rows, ROW_ELEMENTS // channels)
        views = [reshaped(x, (*leading[:kept], rows // run, run, channels)) if x.ndim else x for x in arrays]
        if all(view is not None for view in views):
            break
    return [view for view in views if view is not None]


add, subtract, multiply, divide = (partial(binary, ufunc) for ufunc in (np.add, np.subtract, np.multiply, np.divide))
maximum, minimum = partial(binary, np.maximum), partial(binary, np.minimum)


def _unary(ufunc: np.ufunc, lane: Lane, out: Array, x: Array) -> Array:
    return lane.call(ufunc, x, out=out)


def _spare(lane: Lane, like: Array) -> Array:
    return lane.scratch(like.shape, like.dtype)


def _clip(lane: Lane, out: Array, x: Array, low: Array, high: Array) -> Array:
    if low.ndim or high.ndim:
        return minimum(lane, out, maximum(lane, _spare(lane, out), x, low), high)
    return lane.call(np.ndarray.clip, x, low, high, out=out)


def _select(lane: Lane, out: Array, condition: Array, a: Array, b: Array) -> None:
    """By the bits of the operands, since `where` branches for each element."""
    out, a, b = (x.view(np.int32) for x in (out, a, b))
    flags = lane.copy(distinct(condition), lane.scratch(distinct(condition).shape, out.dtype))
    difference = lane.call(np.bitwise_xor, a, b, out=_spare(lane, out))
    lane.call(np.bitwise_xor, lane.call(np.multiply, difference, flags, out=difference), b, out=out)


def _leaky_relu(lane: Lane, out: Array, x: Array, slope: Array) -> Array:
    t = _spare(lane, out)
    if not slope.flags.writeable and np.all((distinct(slope) <= 1) & (distinct(slope) != 0)):
        return maximum(lane, out, x, multiply(lane, t, x, slope))
    multiply(lane, t, minimum(lane, t, x, 0), slope)
    return add(lane, out, maximum(lane, out, x, 0), t)


def _elu(lane: Lane, out: Array, x: Array) -> Array:
    t = minimum(lane, _spare(lane, out), x, 0)
    return maximum(lane, out, x, lane.call(np.expm1, t, out=t))


def _rsqrt(lane: Lane, out: Array, x: Array) -> Array:
    return divide(lane, out, 1, lane.call(np.sqrt, x, out=out))


def _over_one_plus_exp(lane: Lane, out: Array, x: Array | float, exponent: Array) -> Array:
    """`x / (1 + exp(exponent))`, which overwrites the exponent. With AVX2, NumPy's exp is twice as fast as its tanh."""
    return divide(lane, out, x, add(lane, exponent, lane.call(np.exp, exponent, out=exponent), 1))


def _sigmoid(lane: Lane, out: Array, x: Array) -> Array:
    odds = minimum(lane, _spare(lane, out), x, SIGMOID_IS_ONE)
    divide(lane, odds, 1, lane.call(np.exp, multiply(lane, odds, odds, -1), out=odds))
    return divide(lane, out, odds, add(lane, out, odds, 1))


def _silu(lane: Lane, out: Array, x: Array) -> Array:
    return _over_one_plus_exp(lane, out, x, multiply(lane, _spare(lane, out), x, -1))


def _odd_polynomial(lane: Lane, x: Array, coefficients: Sequence[float]) -> Array:
    square, t = lane.call(np.square, x, out=_spare(lane, x)), _spare(lane, x)
    add(lane, t, multiply(lane, t, square, coefficients[0]), coefficients[1])
    for coefficient in coefficients[2:]:
        add(lane, t, multiply(lane, t, t, square), coefficient)
    return multiply(lane, t, t, x)


def _erf(lane: Lane, out: Array, x: Array) -> Array:
    scaled = [c * 2 ** (len(_ERF_POLYNOMIAL) - index - 0.5) for index, c in enumerate(_ERF_POLYNOMIAL)]
    return lane.call(np.tanh, _odd_polynomial(lane, x, scaled), out=out)


def _gelu(lane: Lane, out: Array, x: Array) -> Array:
    square, t = lane.call(np.square, x, out=_spare(lane, x)), _spare(lane, x)
    for depth, (numerator, offset) in enumerate(reversed(_LOGIT_FRACTION)):
        divide(lane, t, numerator, add(lane, t, add(lane, t, t, square) if depth else square, offset))
    multiply(lane, t, add(lane, t, t, _LOGIT_B), square)
    return _over_one_plus_exp(lane, out, x, multiply(lane, t, subtract(lane, t, -_LOGIT_A, t), x))


def _gelu_tanh(lane: Lane, out: Array, x: Array) -> Array:
    return _over_one_plus_exp(lane, out, x, _odd_polynomial(lane, x, [-2 * c for c in _GELU_TANH_POLYNOMIAL]))


def _hard_sigmoid(lane: Lane, out: Array, x: Array) -> Array:
    return divide(lane, out, _clip(lane, out, add(lane, out, x, 3), scalar(0, out.dtype), scalar(6, out.dtype)), 6)


def _fake_quantize(lane: Lane, out: Array, op: ops.FakeQuantize, x: Array, low: Array, high: Array) -> Array:
    """The reference kernel's steps in its order, so that no element lands on another level."""
    step, inverse_step, zero_point = map(np.asarray, quantization_parameters(op, low, high))
    bottom, top = (np.asarray((level - zero_point) * step) for level in op.integer_range)
    shifted = _clip(lane, out, x, bottom, top)
    if steps_below_zero := float(zero_point) - op.integer_range[0]:
        shifted = subtract(lane, out, shifted, bottom)
    scaled = multiply(lane, out, shifted, inverse_step) if op.by_inverse else divide(lane, out, shifted, step)
    if steps_below_zero:
        scaled = subtract(lane, out, scaled, steps_below_zero)
    lane.call(np.floor, add(lane, out, scaled, 0.5), out=out)
    return multiply(lane, out, out, step)


_UFUNCS = {"abs": np.abs, "neg": np.negative, "round": np.rint} | {
    name: getattr(np, name) for name in ("floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
}

_TESTS = {"and": np.logical_and, "or": np.logical_or} | {
    name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
}

FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: partial(_unary, ufunc) for name, ufunc in _UFUNCS.items()},
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "div": divide,
    "max": maximum,
    "min": minimum,
    **{name: partial(binary, ufunc) for name, ufunc in _TESTS.items()},
    "relu": lambda lane, out, x: maximum(lane, out, x, 0),
    "clip": _clip,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "rsqrt": _rsqrt,
    "sigmoid": _sigmoid,
    "silu": _silu,
    "erf": _erf,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda lane, out, x: multiply(lane, out, x, _hard_sigmoid(lane, _spare(lane, out), x)),
}

_SINGLE_PRECISION = {"erf", "gelu"}
_ANY_DTYPE = {"abs", "neg", "add", "sub", "mul", "max", "min", "relu", "clip", *_TESTS}
