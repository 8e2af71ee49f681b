"""Evaluates ops on tensors of sizes, which are NumPy object arrays.

An integer tensor's elements are dims. A float tensor's are `Ratio`s, for models that scale a size as a float and cast
it back. Whatever would not give TensorFlow's result for every size raises UnknownSizeError.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf2ir.ir import Dim, ops
from tf2ir.ir.dims import at_least, exact_quotient, maximum, minimum, product, terms_of
from tf2ir.ir.errors import UnknownSizeError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.arithmetic import COMBINERS
from tf2ir.ir.tensor_type import Array, DType, static
from tf2ir.runtime.reference import evaluate

_MAX_FRACTION_TERM = 4096
_FLOAT32_INTEGERS = 1 << 23
"""Up to here, float32 holds halves exactly, and a rounded quotient stays between the same two integers."""


@frozen
class Ratio:
    """The float nearest to `top / bottom`, as long as each of `peaks`, the numerators on the way, fits a mantissa."""

    top: Dim
    bottom: int = 1
    peaks: frozenset[Dim] = frozenset()

    @property
    def is_exact(self) -> bool:
        return self.bottom.bit_count() == 1


def elements_of(value: Array) -> Array:
    """A constant as a tensor of sizes."""
    return _map(_ratio_of, value) if value.dtype.kind == "f" else value.astype(object)


def evaluate_sizes(op: ops.Op, operands: Sequence[Array], dtypes: Sequence[DType], guards: Guards) -> Array:
    """The elements of an op's result, from those of its operands."""
    is_float = dtypes[-1].kind == "f"
    match op:
        case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Slice() | ops.Concat():
            return evaluate(op, operands)
        case ops.Pad() if not is_float:
            return evaluate(op, operands)
        case ops.Gather() if all(isinstance(index, int) for index in operands[1]):
            return evaluate(op, [operands[0], operands[1].astype(np.int64)])
        case ops.Cast(dtype) if dtype.kind in "if" and dtype.itemsize >= 4:
            return _map(lambda element: _cast(element, dtypes[0], dtype, guards), operands[0])
        case ops.Elementwise("select"):
            return np.where(operands[0].astype(bool), operands[1], operands[2])
        case ops.Elementwise(name) if name in (functions := _ON_RATIOS if is_float else _ON_DIMS):
            return _map(functions[name], *operands)
        case ops.Reduce(kind, axes) if COMBINERS.get(kind) in _ON_DIMS and operands[0].size and not is_float:
            result = operands[0]
            for axis in axes:
                result = np.frompyfunc(_ON_DIMS[COMBINERS[kind]], 2, 1).reduce(result, axis, keepdims=True)
            return result
    raise UnknownSizeError(f"{op.mnemonic} is outside the arithmetic of sizes")


def _map(function: Callable[..., Any], *operands: Array) -> Array:
    with np.errstate(invalid="ignore"):  # A proof compares infinite bounds, which can set the processor's flag.
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def _need(condition: bool) -> None:
    if not condition:
        raise UnknownSizeError("the result is not the same formula at every size")


def _quotient(a: Dim, b: Dim) -> Dim:
    """Rounds toward zero."""
    _need(b != 0)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    _need(at_least(b, 1))
    return maximum(a, 0) // b - maximum(-a, 0) // b


def _remainder(a: Dim, b: Dim) -> Dim:
    _need(b != 0)
    return a % b


def _power(base: Dim, exponent: Dim) -> Dim:
    _need(exponent in range(5))
    return product([base] * static(exponent))


def _greater_equal(a: Dim, b: Dim) -> bool:
    _need(at_least(a, b) or at_least(b, a + 1))
    return at_least(a, b)


def _equal(a: Dim, b: Dim) -> bool:
    _need(a == b or at_least(a, b + 1) or at_least(b, a + 1))
    return a == b


_ON_DIMS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "div": _quotient,
    "mod": _remainder,
    "pow": _power,
    "max": maximum,
    "min": minimum,
    "abs": lambda a: maximum(a, -a),
    "relu": lambda a: maximum(a, 0),
    "clip": lambda a, low, high: minimum(maximum(a, low), high),
    "equal": _equal,
    "not_equal": lambda a, b: not _equal(a, b),
    "greater_equal": _greater_equal,
    "greater": lambda a, b: _greater_equal(a, b + 1),
    "less": lambda a, b: _greater_equal(b, a + 1),
    "less_equal": lambda a, b: _greater_equal(b, a),
}


def _ratio_of(number: float) -> Ratio:
    _need(math.isfinite(number))
    top, bottom = float(number).as_integer_ratio()
    _need(max(abs(top), bottom) <= _MAX_FRACTION_TERM)
    return Ratio(top, bottom)


def _derived(top: Dim, bottom: int, *sources: Ratio) -> Ratio:
    _need(bottom <= _MAX_FRACTION_TERM and not (isinstance(top, int) and abs(top) > _FLOAT32_INTEGERS))
    return Ratio(top, bottom, frozenset({top}).union(*(source.peaks for source in sources)))


def _aligned(combine: Callable[[Dim, Dim], Dim]) -> Callable[[Ratio, Ratio], Ratio]:
    def on_ratios(a: Ratio, b: Ratio) -> Ratio:
        _need(a.is_exact and b.is_exact)
        bottom = max(a.bottom, b.bottom)
        return _derived(combine(a.top * (bottom // a.bottom), b.top * (bottom // b.bottom)), bottom, a, b)

    return on_ratios


def _times(a: Ratio, b: Ratio) -> Ratio:
    _need(a.is_exact and b.is_exact)
    return _derived(a.top * b.top, a.bottom * b.bottom, a, b)


def _over(a: Ratio, b: Ratio) -> Ratio:
    if not (a.is_exact and b.is_exact and isinstance(b.top, int) and b.top > 0):
        raise UnknownSizeError("the divisor is not a known positive number")
    return _derived(a.top * b.bottom, a.bottom * b.top, a, b)


def _round(a: Ratio) -> Ratio:
    """Ties go to the even neighbour."""
    half_up, past_tie = (2 * a.top + a.bottom) // (2 * a.bottom), 2 * a.top - a.bottom
    is_tie_above_even = past_tie // (4 * a.bottom) - (past_tie - 1) // (4 * a.bottom)
    return Ratio(half_up - is_tie_above_even if a.bottom % 2 == 0 else half_up, 1, a.peaks)


_ON_RATIOS: dict[str, Callable[..., Any]] = {
    **{name: _aligned(_ON_DIMS[name]) for name in ("add", "sub", "max", "min")},
    "mul": _times,
    "div": _over,
    "neg": lambda a: Ratio(-a.top, a.bottom, a.peaks),
    "floor": lambda a: Ratio(a.top // a.bottom, 1, a.peaks),
    "ceil": lambda a: Ratio(-(-a.top // a.bottom), 1, a.peaks),
    "round": _round,
}


def _cast(element: Any, source: DType, target: DType, guards: Guards) -> Dim | Ratio:
    if not isinstance(element, Ratio):
        return _derived(element, 1) if target.kind == "f" else element
    if target.kind == "f":
        _need(element.is_exact or target == source)
        if target.itemsize <= source.itemsize:
            return element
    _keep_exact(element, source, guards)
    top, bottom = element.top, element.bottom
    return Ratio(top, bottom, frozenset({top})) if target.kind == "f" else _quotient(top, bottom)


def _keep_exact(element: Ratio, dtype: DType, guards: Guards) -> None:
    # A product of sizes, such as a large image's count of pixels, passes the limit of float32 in ordinary use.
    is_linear = all(len(monomial) < 2 for peak in element.peaks for monomial, _ in terms_of(peak))
    _need(is_linear or dtype == np.float64)
    limit = 1 << np.finfo(dtype).nmant
    for peak in sorted(element.peaks, key=str):
        if not any(other != peak and at_least(other, peak) and at_least(peak, 0) for other in element.peaks):
            guards.at_least(limit, maximum(peak, -peak), "a size that is computed as a float stays exact")
