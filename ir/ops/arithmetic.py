"""Ops that compute on elements or along whole axes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from tf2ir.ir.dims import Symbolic
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import (
    AlongAxis,
    AxisMap,
    AxisRule,
    Op,
    Order,
    Pointwise,
    broadcast_shapes,
    common_dtype,
    in_place,
    require,
    require_axes,
    require_choice,
)
from tf2ir.ir.tensor_type import DType, TensorType


class Signature(NamedTuple):
    arity: int
    kinds: str  # These are the letters of NumPy's `dtype.kind`.
    gives_bool: bool = False


def _signatures(names: str, signature: Signature) -> dict[str, Signature]:
    return dict.fromkeys(names.split(), signature)


FUNCTIONS: dict[str, Signature] = {
    **_signatures("abs neg sign relu", Signature(1, "fiu")),
    **_signatures("floor ceil round sqrt rsqrt exp expm1 log log1p sin cos tanh sigmoid erf erfc", Signature(1, "f")),
    **_signatures("elu softplus silu gelu gelu_tanh hard_sigmoid hard_swish", Signature(1, "f")),
    **_signatures("add sub mul div mod pow max min", Signature(2, "fiu")),
    **_signatures("asin acos atan", Signature(1, "f")),
    **_signatures("leaky_relu atan2", Signature(2, "f")),
    **_signatures("bit_and bit_or bit_xor", Signature(2, "iu")),
    **_signatures("equal not_equal", Signature(2, "fiub", gives_bool=True)),
    **_signatures("less less_equal greater greater_equal", Signature(2, "fiu", gives_bool=True)),
    "not": Signature(1, "b"),
    **_signatures("and or", Signature(2, "b")),
    "clip": Signature(3, "fiu"),
    "select": Signature(3, "fiub"),
}

_COMMUTATIVE = {"add", "mul", "max", "min", "equal", "not_equal", "and", "or", "bit_and", "bit_or", "bit_xor"}

COMBINERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}
"""For a kind of reduction, the elementwise function that combines two values."""

REDUCTIONS: dict[str, str] = {
    **dict.fromkeys(("sum", "prod", "max", "min", "argmax", "argmin"), "fiu"),
    "mean": "f",
    "any": "b",
    "all": "b",
}


@frozen
class Elementwise(Pointwise):
    """One of `FUNCTIONS`, element by element, on operands of one rank whose axes of size 1 broadcast.

    Integer `div` rounds toward zero, `mod` takes the divisor's sign, and `round` takes ties to even.
    `clip(x, low, high)` is `min(max(x, low), high)`; `leaky_relu(x, slope)` is `x if x > 0 else slope * x`;
    `hard_sigmoid` is `clip(x + 3, 0, 6) / 6`; `select(condition, a, b)` takes `a` where the condition holds.
    """

    function: str
    mnemonic = "elementwise"
    takes_any_values = True
    arity = None

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_choice(self.function, FUNCTIONS, "function")
        arity, kinds, gives_bool = FUNCTIONS[self.function]
        if len(operands) != arity:
            raise InvalidGraphError(f"it takes {arity} operands, not {len(operands)}")
        values = operands
        if self.function == "select":
            common_dtype(operands[:1], "b")
            values = operands[1:]
        dtype = common_dtype(values, kinds)
        shape = broadcast_shapes([operand.shape for operand in operands], guards)
        if gives_bool or shape != values[0].shape:
            return TensorType(np.dtype(bool) if gives_bool else dtype, shape)
        return values[0]

    @property
    def is_commutative(self) -> bool:
        return self.function in _COMMUTATIVE

    def symbolic_dims(self) -> list[Symbolic]:
        return []


@frozen
class Cast(Pointwise):
    """Changes the dtype. A float becomes an integer by rounding toward zero, and integers wrap."""

    dtype: DType
    mnemonic = "cast"
    takes_any_values = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return TensorType(self.dtype, operands[0].shape)


@frozen
class Bitcast(Op):
    """Reads the bits of a float as a signed integer of the same width, or the other way round."""

    dtype: DType
    mnemonic = "bitcast"
    axis_rule = AxisRule.ALIGNED
    takes_any_values = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        fits = {x.dtype.kind, self.dtype.kind} == {"f", "i"} and x.dtype.itemsize == self.dtype.itemsize
        require(fits, f"{x.dtype} and {self.dtype} must be a float and a signed integer of one width")
        return TensorType(self.dtype, x.shape)

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        return ()


@frozen
class FakeQuantize(Pointwise):
    """Quantizes and dequantizes `x` over a range from `low` to `high`, nudged to hold zero. The operands broadcast.

    `by_inverse` multiplies by the scale's inverse where the default divides by the scale. The two differ next to
    ties, and TensorFlow's ops use both.
    """

    bits: int = 8
    narrow_range: bool = False
    by_inverse: bool = False
    mnemonic = "fake_quantize"
    arity = 3

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(2 <= self.bits <= 16, f"bits must be from 2 to 16, not {self.bits}")
        require(common_dtype(operands) == np.float32, f"the dtype must be float32, not {operands[0].dtype}")
        return TensorType(operands[0].dtype, broadcast_shapes([operand.shape for operand in operands], guards))

    @property
    def integer_range(self) -> tuple[int, int]:
        """The lowest and the highest quantized integer."""
        return int(self.narrow_range), 2**self.bits - 1


@frozen
class Reduce(Op):
    """One of `REDUCTIONS` over `axes`, which stay with size 1. `argmax` and `argmin` give the first int64 index."""

    kind: str
    axes: tuple[int, ...]
    mnemonic = "reduce"
    takes_any_values = True
    axis_rule = AxisRule.ALIGNED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_choice(self.kind, list(REDUCTIONS), "kind")
        require_axes(self.axes, operands[0].rank)
        require(bool(self.axes), "it needs at least one axis")
        dtype, shape = common_dtype(operands, REDUCTIONS[self.kind]), operands[0].shape
        if self.kind.startswith("arg"):
            require(len(self.axes) == 1 and shape[self.axes[0]] != 0, f"{self.kind} takes one axis, not empty")
            dtype = np.dtype(np.int64)
        return TensorType(dtype, tuple(1 if axis in self.axes else dim for axis, dim in enumerate(shape)))

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        return self.axes

    def permuted(self, order: Order) -> Self:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))


@frozen
class Norm(Op):
    """An op that divides by the root of a mean square over `axes`, plus `epsilon`."""

    axes: tuple[int, ...]
    epsilon: float
    axis_rule = AxisRule.ALIGNED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_axes(self.axes, operands[0].rank)
        require(bool(self.axes), "it needs at least one axis")
        common_dtype(operands, "f")
        return operands[0]

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        return self.axes

    def permuted(self, order: Order) -> Self:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))


@frozen
class Normalize(Norm):
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`: the core of layer, instance and group norm."""

    mnemonic = "normalize"


@frozen
class RmsNormalize(Norm):
    """`x / sqrt(mean(x * x) + epsilon)` over `axes`."""

    mnemonic = "rms_normalize"


@frozen
class Softmax(AlongAxis):
    """Softmax along `axis`, or its logarithm."""

    log: bool = False
    mnemonic = "softmax"
    takes_any_values = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_axes([self.axis], operands[0].rank)
        common_dtype(operands, "f")
        return operands[0]


@frozen
class Dot(Op):
    """`[..., m, k]` times `[k, n]`, or times `[..., k, n]` of the same rank with leading axes that broadcast."""

    mnemonic = "dot"
    takes_any_values = True
    axis_rule = AxisRule.FIXED
    arity = 2

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        left, right = operands
        fits = left.rank >= 2 and right.rank in (2, left.rank)
        require(fits, f"it takes rank 2 or more, times rank 2 or the same rank, not {left} and {right}")
        guards.equal(left.shape[-1], right.shape[-2], "the inner sizes")
        batch = left.shape[:-2] if right.rank == 2 else broadcast_shapes([left.shape[:-2], right.shape[:-2]], guards)
        return TensorType(common_dtype(operands, "fiu"), (*batch, left.shape[-2], right.shape[-1]))

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        last, batch = operands[0].rank - 1, operands[1].rank - 2
        return in_place(last + 1, last), AxisMap((*range(batch), None, last), frozenset([batch]))
