"""Ops without operands."""

import math
from collections.abc import Sequence
from functools import lru_cache

from tf2ir.ir.dims import Dim, Symbolic
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import AxisRule, Op, require, require_dtype
from tf2ir.ir.tensor_type import Array, DType, TensorType, static_shape


class _Leaf(Op):
    axis_rule = AxisRule.FIXED
    arity = 0


@frozen
class Input(_Leaf):
    """A value that the caller feeds."""

    name: str
    type: TensorType
    mnemonic = "input"

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return self.type


@frozen(eq=False)
class Constant(_Leaf):
    """A read-only array. It may be a view in any memory order, of a mapped file too."""

    value: Array
    mnemonic = "constant"
    takes_any_values = True

    def __post_init__(self) -> None:
        view = self.value.view()
        view.setflags(write=False)
        object.__setattr__(self, "value", view)

    def __reduce__(self) -> tuple[type["Constant"], tuple[Array]]:
        """Pickle would give back an array that can be written, which the NumPy runtime takes for no constant."""
        return Constant, (self.value,)

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return _array_type(self.value.dtype, self.value.shape)

    def symbolic_dims(self) -> list[Symbolic]:
        return []


_array_type = lru_cache(1024)(TensorType)


@frozen
class Dims(_Leaf):
    """Sizes as data: an integer tensor of static shape that holds `values` in row-major order."""

    values: tuple[Dim, ...]
    type: TensorType
    mnemonic = "dims"
    takes_any_values = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_dtype(self.type.dtype.kind == "i", "sizes are signed integers", self.type.dtype)
        fits = math.prod(static_shape(self.type.shape)) == len(self.values)
        require(fits, f"{len(self.values)} values do not fill {self.type}")
        return self.type


@frozen
class Iota(_Leaf):
    """The vector 0, 1, ..., length - 1."""

    length: Dim
    dtype: DType
    mnemonic = "iota"
    takes_any_values = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(self.dtype.kind != "b", "the dtype must be numeric")
        return TensorType(self.dtype, (self.length,))
