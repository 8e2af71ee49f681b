"""Rules for tensors of more axes than LiteRT's kernels and delegates take. Each op works on a view with fewer."""

from dataclasses import replace

from tf2ir.ir import Builder, Node, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import AlongAxis, with_item

MOST_AXES = 5
_MOST_TRANSPOSED_AXES = 6


def _around(b: Builder, x: Node, axis: int) -> Node:
    """The axis, between one for all before it and one for all after it."""
    return b.reshape(x, (product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])))


def elementwise(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    if result.rank <= _MOST_TRANSPOSED_AXES:
        return None
    whole = [x if x.type.size == 1 else b.broadcast(x, result.shape) for x in operands]
    return b.reshape(b.apply(op, *(b.reshape(x, [x.type.size]) for x in whole)), result.shape)


def along_one_axis(b: Builder, op: AlongAxis, result: TensorType, *operands: Node) -> Node | None:
    if result.rank <= MOST_AXES:
        return None
    views = [_around(b, x, op.axis) if x.rank == result.rank else x for x in operands]
    return b.reshape(b.apply(replace(op, axis=1), *views), result.shape)


def axis_by_axis(b: Builder, op: ops.Op, result: TensorType, x: Node) -> Node | None:
    if x.rank <= MOST_AXES:
        return None
    for axis, size in enumerate(result.shape):
        y = view = _around(b, x, axis)
        match op:
            case ops.Pad(pads, mode, value):
                y = b.pad(view, [(0, 0), pads[axis], (0, 0)], mode, value)
            case ops.Slice(starts, _, steps):
                y = b.slice_axis(view, 1, starts[axis], size, steps[axis])
            case ops.Reduce(kind, axes) if axis in axes:
                y = b.reduce(kind, view, [1])
            case ops.Broadcast():
                y = b.broadcast(view, with_item(view.shape, 1, size))
        x = b.reshape(y, with_item(x.shape, axis, size))
    return x


def transpose(b: Builder, op: ops.Transpose, result: TensorType, x: Node) -> Node | None:
    """Bring each axis in turn to its place, past the axes that still stand there."""
    if x.rank <= _MOST_TRANSPOSED_AXES:
        return None
    shape, order = x.shape, list(range(x.rank))
    for place, axis in enumerate(op.order):
        now = order.index(axis)
        parts = order[:place], order[place:now], [axis], order[now + 1 :]
        x = b.transpose(b.reshape(x, [product(shape[k] for k in part) for part in parts]), (0, 2, 1, 3))
        order.insert(place, order.pop(now))
    return b.reshape(x, result.shape)
