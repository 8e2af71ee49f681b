"""Moves the reshapes and transposes of attention's scores onto its operands.

The scores' axis of keys passes through them whole, and the other axes are the rows. An operand is kept with axes that
broadcast to the rows first, and its own axes after them.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.dims import exact_quotient, product
from tf2ir.ir.ops.base import Order, inverse, without_item
from tf2ir.ir.tensor_type import Shape


class RowView(NamedTuple):
    """A transpose of the rows by `order`, or else a reshape."""

    source: Shape
    target: Shape
    order: Order | None = None

    @staticmethod
    def of(view: Node, key_axis: int, source_key_axis: int) -> "RowView":
        order = None
        if isinstance(view.op, ops.Transpose):
            order = tuple(
                axis - 1 if axis > source_key_axis else axis for axis in without_item(view.op.order, key_axis)
            )
        return RowView(without_item(view.operands[0].shape, source_key_axis), without_item(view.shape, key_axis), order)

    def inverse(self) -> "RowView":
        return RowView(self.target, self.source, self.order and inverse(self.order))

    def apply(self, b: Builder, x: Node) -> Node:
        """Apply the view to an operand. It grows only where a reshape merges axes that it has with some it lacks."""
        rank = len(self.source)
        if self.order is not None:
            return b.transpose(x, (*self.order, *range(rank, x.rank)))
        small: list[Dim] = []
        large: list[Dim] = []
        result: list[Dim] = []
        for axes, target in _blocks(self.source, self.target):
            source, own = self.source[axes], x.shape[axes]
            count = max((axis + 1 for axis, size in enumerate(own) if size != 1), default=0)
            # The operand needs the first axes of the target that hold its own, perhaps with some copies of each item.
            ends = range(len(target) + 1)
            copies = {end: exact_quotient(product(target[:end]), product(source[:count])) for end in ends}
            end, repeats = next(((end, n) for end, n in copies.items() if n is not None), (len(target), 1))
            small += [*own[:count], 1]
            large += [*source[:count], repeats]
            result += [*target[:end], *[1] * (len(target) - end)]
        if small != large:
            x, rank = b.broadcast(b.reshape(x, (*small, *x.shape[rank:])), (*large, *x.shape[rank:])), len(large)
        return b.reshape(x, (*result, *x.shape[rank:]))


def broadcast_own_axes(b: Builder, x: Node, sizes: Shape) -> Node:
    """Apply a dynamic broadcast to those of the first axes of `x` that are not known to have size 1."""
    shape = (*(1 if own == 1 else size for own, size in zip(x.shape, sizes, strict=False)), *x.shape[len(sizes) :])
    return x if shape == x.shape else b.apply(ops.DynamicBroadcast(shape), x)


def key_axis_before(view: Node, key_axis: int) -> int | None:
    """The axis of a reshape's or transpose's operand that becomes `key_axis`, unless that is split or merged."""
    if isinstance(view.op, ops.Transpose):
        return view.op.order[key_axis]
    source, wanted = view.operands[0].shape, (product(view.shape[:key_axis]), view.shape[key_axis])
    return next(
        (axis for axis in reversed(range(len(source))) if (product(source[:axis]), source[axis]) == wanted), None
    )


def _blocks(source: Shape, target: Shape) -> Iterator[tuple[slice, Shape]]:
    """Cut a reshape into the smallest runs of axes that it regroups. Give their axes before, and their sizes after."""
    start = done = 0
    for stop in range(1, len(source)):
        ends = (end for end in range(done, len(target)) if product(target[done:end]) == product(source[start:stop]))
        if (end := next(ends, None)) is not None:
            yield slice(start, stop), target[done:end]
            start, done = stop, end
    yield slice(start, len(source)), target[done:]
