"""Ops that move elements without changing them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from tf2ir.ir.dims import Dim, at_least, product
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import (
    AlongAxis,
    AxisMap,
    AxisRule,
    Op,
    Order,
    Pointwise,
    common_dtype,
    in_place,
    inverse,
    permute,
    require,
    require_axes,
    require_choice,
    with_item,
)
from tf2ir.ir.tensor_type import DType, Shape, TensorType


@frozen
class Reshape(Op):
    """The same elements in row-major order, in another shape."""

    shape: Shape
    mnemonic = "reshape"
    moves_data = is_view = True
    takes_any_values = True
    axis_rule = AxisRule.REGROUPED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        result = TensorType(operands[0].dtype, self.shape)
        if operands[0].size != result.size:
            what = f"the element counts of {list(operands[0].shape)} and {list(self.shape)}"
            guards.equal(operands[0].size, product(self.shape), what)
        return result


@frozen
class Transpose(Op):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]
    mnemonic = "transpose"
    moves_data = is_view = True
    takes_any_values = True
    axis_rule = AxisRule.REGROUPED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no order of {x.rank} axes")
        return TensorType(x.dtype, permute(x.shape, self.order))

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        return (AxisMap(inverse(self.order)),)


@frozen
class Broadcast(Pointwise):
    """Repeats axes of size 1 up to `shape`, which has the operand's rank."""

    shape: Shape
    mnemonic = "broadcast"
    moves_data = True
    takes_any_values = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        require(x.rank == len(self.shape), f"{list(self.shape)} must have the rank of {x}")
        for axis, (old, new) in enumerate(zip(x.shape, self.shape, strict=True)):
            if old != 1:
                guards.equal(old, new, f"axis {axis} of a broadcast")
        return TensorType(x.dtype, self.shape)

    def permuted(self, order: Order) -> Self:
        return replace(self, shape=permute(self.shape, order))


@frozen
class DynamicBroadcast(Op):
    """Broadcasts to `shape` where only a run can tell whether an axis has size 1 or has that size already."""

    shape: Shape
    mnemonic = "dynamic_broadcast"
    axis_rule = AxisRule.ALIGNED
    moves_data = takes_any_values = True

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        require(x.rank == len(self.shape), f"{list(self.shape)} must have the rank of {x}")
        for old, new in zip(x.shape, self.shape, strict=True):
            guards.broadcasts(old, new)
        return TensorType(x.dtype, self.shape)

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        return (axis for axis, size in enumerate(self.shape) if size != x.shape[axis])

    def permuted(self, order: Order) -> Self:
        return replace(self, shape=permute(self.shape, order))


@frozen
class Slice(Op):
    """On each axis, the elements `start + i*step` for `i` below `size`. Negative steps reverse; nothing wraps."""

    starts: tuple[Dim, ...]
    sizes: tuple[Dim, ...]
    steps: tuple[int, ...]
    mnemonic = "slice"
    moves_data = is_view = True
    takes_any_values = True
    axis_rule = AxisRule.ALIGNED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        complete = len(self.starts) == len(self.sizes) == len(self.steps) == x.rank
        require(complete and 0 not in self.steps, f"it needs a start, a size and a step that is not 0 per axis of {x}")
        for length, start, size, step in zip(x.shape, self.starts, self.sizes, self.steps, strict=True):
            if at_least(size, 1):
                outside = any(at_least(-1, end) or at_least(end, length) for end in (start, start + (size - 1) * step))
                require(not outside, f"{size} elements from {start} in steps of {step} leave an axis of size {length}")
        return TensorType(x.dtype, self.sizes)

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        cuts = zip(self.starts, self.sizes, self.steps, strict=True)
        return (axis for axis, cut in enumerate(cuts) if cut != (0, x.shape[axis], 1))

    def permuted(self, order: Order) -> Self:
        return type(self)(permute(self.starts, order), permute(self.sizes, order), permute(self.steps, order))


@frozen
class Pad(Op):
    """Adds elements before and after each axis: `value`, or a mirror without (reflect) or with (symmetric) the edge."""

    pads: tuple[tuple[Dim, Dim], ...]
    mode: str = "constant"
    value: float = 0
    mnemonic = "pad"
    moves_data = True
    axis_rule = AxisRule.ALIGNED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        require_choice(self.mode, ("constant", "reflect", "symmetric"), "mode")
        require(len(self.pads) == x.rank, f"it needs a pair of pads for each axis of {x}")
        require(_holds(x.dtype, self.value), f"the value {self.value} is no {x.dtype}")
        for length, pair in zip(x.shape, self.pads, strict=True):
            for pad in pair:
                require(not at_least(-1, pad), f"the pad {pad} must not be negative")
                if self.mode != "constant" and pad != 0:
                    too_long = at_least(pad, length + 1 if self.mode == "symmetric" else length)
                    require(not too_long, f"the {self.mode} pad {pad} is too long for an axis of size {length}")
        return TensorType(x.dtype, tuple(n + low + high for n, (low, high) in zip(x.shape, self.pads, strict=True)))

    def mixed_axes(self, x: TensorType) -> Iterable[int]:
        return (axis for axis, pair in enumerate(self.pads) if pair != (0, 0))

    def permuted(self, order: Order) -> Self:
        return replace(self, pads=permute(self.pads, order))


def _holds(dtype: DType, value: float) -> bool:
    if dtype.kind in "fb":
        return dtype.kind == "f" or value in (0, 1)
    return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value == int(value)


@frozen
class Concat(AlongAxis):
    """Joins operands along `axis`."""

    mnemonic = "concat"
    moves_data = True
    takes_any_values = True
    arity = None

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(bool(operands), "it needs at least one operand")
        require_axes([self.axis], operands[0].rank)
        shape = operands[0].shape
        for operand in operands[1:]:
            require(operand.rank == len(shape), f"{operands[0]} and {operand} must have one rank")
            shape = tuple(
                a + b if axis == self.axis else guards.equal(a, b, f"axis {axis} of the joined tensors")
                for axis, (a, b) in enumerate(zip(shape, operand.shape, strict=True))
            )
        return TensorType(common_dtype(operands), shape)


@frozen
class Gather(AlongAxis):
    """Picks elements along `axis` by a vector of indices from 0 to its size - 1."""

    mnemonic = "gather"
    moves_data = True
    arity = 2

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        x, indices = operands
        require_axes([self.axis], x.rank)
        is_vector = indices.rank == 1 and indices.dtype in (np.int32, np.int64)
        require(is_vector, f"the indices must be a vector of int32 or int64, not {indices}")
        return TensorType(x.dtype, with_item(x.shape, self.axis, indices.shape[0]))

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        return in_place(operands[0].rank, self.axis), AxisMap((self.axis,))
