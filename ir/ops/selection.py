"""Ops that select elements by their values or scatter them, and ops that bind data-dependent dimensions."""

from collections.abc import Sequence

from tf2ir.ir.dims import Dim, symbol
from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import (
    AlongAxis,
    AxisMap,
    AxisRule,
    Op,
    common_dtype,
    in_place,
    require,
    require_axes,
    require_choice,
)
from tf2ir.ir.ops.movement import Gather
from tf2ir.ir.tensor_type import DTYPES, TensorType, TupleType

_INDEX, _FLOAT = DTYPES["i64"], DTYPES["f32"]


@frozen
class _Binder(Op):
    name: str
    axis_rule = AxisRule.FIXED

    @property
    def bound_axes(self) -> tuple[tuple[int | None, int, str], ...]:
        return ((None, 0, self.name),)


@frozen
class BindSize(_Binder):
    """Gives the size `name` the value of an integer, which must not be negative. The result is that integer."""

    mnemonic = "bind_size"
    bound_axes = ()

    @property
    def binds(self) -> tuple[str, ...]:
        return (self.name,)

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require(operands[0].rank == 0, f"it takes one integer, not {operands[0]}")
        return TensorType(common_dtype(operands, "iu"), ())


@frozen
class NonZero(_Binder):
    """The index of each true element, one row each, in row-major order. Their count is the size `name`."""

    mnemonic = "non_zero"

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        common_dtype(operands, "b")
        require(operands[0].rank > 0, "the operand needs an axis")
        return TensorType(_INDEX, (symbol(self.name), operands[0].rank))


@frozen
class NonMaxSuppression(_Binder):
    """For each image and class, takes boxes by falling score, and drops those that overlap one that was taken.

    The operands are `boxes[images, n, 4]`, `scores[images, classes, n]`, the most to take for a class, the overlap
    above which a box is dropped, and the score that it must pass. Each of the `name` rows is (image, class, box).
    """

    mnemonic = "non_max_suppression"
    arity = 5

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        boxes, scores, *limits = operands
        fits = (boxes.rank, scores.rank, boxes.dtype, scores.dtype) == (3, 3, _FLOAT, _FLOAT)
        require(fits, f"the boxes and the scores must be float32 of rank 3, not {boxes} and {scores}")
        wanted = [TensorType(dtype, ()) for dtype in (_INDEX, _FLOAT, _FLOAT)]
        require(limits == wanted, f"the limit and the two thresholds must be {wanted}, not {limits}")
        guards.equal(boxes.shape[2], 4, "the count of a box's coordinates")
        guards.equal(boxes.shape[0], scores.shape[0], "the count of images in the boxes and the scores")
        guards.equal(boxes.shape[1], scores.shape[2], "the count of boxes and of scores")
        return TensorType(_INDEX, (symbol(self.name), 3))


@frozen
class TopK(Op):
    """The `k` largest elements along the last axis, falling, and their int64 indices.

    Equal elements keep their order.
    """

    k: Dim
    mnemonic = "top_k"
    axis_rule = AxisRule.FIXED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        require(x.rank > 0, "the operand needs an axis")
        guards.at_least(self.k, 0, "k")
        guards.at_least(x.shape[-1], self.k, "the last axis must hold k elements")
        shape = (*x.shape[:-1], self.k)
        return TupleType([TensorType(common_dtype(operands, "fiu"), shape), TensorType(_INDEX, shape)])


COMBINATIONS = ("replace", "add", "mul", "max", "min")


@frozen
class Scatter(AlongAxis):
    """`x`, with `updates` combined in turn into the elements that `gather(x, indices)` would read."""

    combine: str = "replace"
    mnemonic = "scatter"
    arity = 3

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        x, indices, updates = operands
        require_choice(self.combine, COMBINATIONS, "combination")
        common_dtype([x, updates], "fiub" if self.combine == "replace" else "fiu")
        wanted = Gather(self.axis).infer([x, indices], guards)
        require(updates.rank == x.rank, f"the updates must be {wanted}, not {updates}")
        for axis, (a, b) in enumerate(zip(updates.shape, wanted.shape, strict=True)):
            guards.equal(a, b, f"axis {axis} of the updates")
        return x

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        elements = in_place(operands[0].rank, self.axis)
        return elements, AxisMap((None,), frozenset([0])), elements


@frozen
class Cumulate(AlongAxis):
    """The running `sum`, `prod`, `max` or `min` along `axis`, each element included in its own."""

    kind: str
    mnemonic = "cumulate"

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_choice(self.kind, ("sum", "prod", "max", "min"), "kind")
        require_axes([self.axis], operands[0].rank)
        common_dtype(operands, "fiu")
        return operands[0]
