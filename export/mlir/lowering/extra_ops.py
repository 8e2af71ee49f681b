"""Ops that the dialects have and the IR lacks. They exist only between lowering and writing."""

from collections.abc import Sequence
from dataclasses import replace

from tf2ir.ir import TensorType, ops
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import AxisRule


@frozen
class Primitive(ops.Elementwise):
    """A function as the dialects have it: `mod` takes the dividend's sign, and `pow` needs a base from 0 up."""


@frozen
class SumPool(ops.Pool):
    """The sum of each window."""

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return ops.Pool.infer(replace(self, kind="mean"), operands, guards)


@frozen
class Pick(ops.Op):
    """The last axis of the second operand holds a place on each of `axes`; the other axes are taken whole.

    In the result those other axes stand at `whole_axes`, and the leading axes of the places fill the rest. Places on
    one axis have no last axis of size 1, with which IREE fails on unknown sizes.
    """

    axes: tuple[int, ...]
    whole_axes: tuple[int, ...]
    mnemonic = "pick"
    axis_rule = AxisRule.FIXED
    arity = 2

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        x, places = operands
        shape = list(places.shape if len(self.axes) == 1 else places.shape[:-1])
        whole = [dim for axis, dim in enumerate(x.shape) if axis not in self.axes]
        for axis, dim in zip(self.whole_axes, whole, strict=True):
            shape.insert(axis, dim)
        return TensorType(x.dtype, tuple(shape))


@frozen
class Iterations(ops.Iota):
    """The numbers of a scan's iterations. They are its counter, so no tensor is written for them."""


@frozen
class Row(ops.Op):
    """`stack[iteration]`."""

    mnemonic = "row"
    axis_rule = AxisRule.FIXED
    arity = 2

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return TensorType(operands[0].dtype, operands[0].shape[1:])


@frozen
class WithRow(ops.Op):
    """`stack`, with `row` in the place of `stack[iteration]`."""

    mnemonic = "with_row"
    axis_rule = AxisRule.FIXED
    arity = 3

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        return operands[0]
