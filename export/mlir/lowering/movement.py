"""Rules for ops that move elements, and for empty tensors, on which compilers fail."""

from collections.abc import Sequence

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import Iterations, Pick
from tf2ir.ir import Builder, Dim, Node, Symbolic, TensorType, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DType, TupleType
from tf2ir.runtime.reference.arithmetic import extreme


def neutral(kind: str, dtype: DType) -> float:
    """The result of a reduction over no elements."""
    if kind in ("max", "min"):
        return extreme(dtype, lowest=kind == "max")
    return np.nan if kind == "mean" else int(kind in ("prod", "all"))


def skip_empty(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """An op with an empty result or an empty operand computes nothing: it fills its result with one value."""
    is_fill = isinstance(op, ops.Broadcast) and operands[0].type.size == 1
    if is_fill or isinstance(op, Iterations) or op.binds or isinstance(result, TupleType):
        return None
    if result.size == 0:
        return b.filled(0, result.dtype, result.shape)
    if isinstance(op, ops.Scatter):
        return operands[0] if operands[1].shape == (0,) else None
    if isinstance(op, ops.Concat) or all(x.type.size != 0 for x in operands):
        return None
    value = op.value if isinstance(op, ops.Pad) else neutral(getattr(op, "kind", "sum"), result.dtype)
    return b.filled(value, result.dtype, result.shape)


def drop_empty_parts(b: Builder, op: ops.Concat, result: TensorType, *operands: Node) -> Node | None:
    """Also gives the parts the same sizes in name, where only a guard says that they agree."""
    parts = [b.broadcast(x, with_item(result.shape, op.axis, x.shape[op.axis])) for x in operands if x.type.size != 0]
    return None if len(parts) > 1 and tuple(parts) == operands else b.concat(parts, op.axis)


def compact_constant(b: Builder, op: ops.Constant, result: TensorType) -> Node | None:
    """A constant that is a broadcast view is written at the size that it has in memory."""
    elements = op.value[(*(slice(None if stride else 1) for stride in op.value.strides), ...)]
    return b.broadcast(b.constant(elements), result.shape) if elements.size < op.value.size else None


def check_constant_indices(b: Builder, op: ops.Gather, result: TensorType, x: Node, indices: Node) -> None:
    """Compiled code clamps an index, so those that are known now are checked now."""
    if indices.constant is not None:
        length = x.shape[op.axis]
        needed = int(indices.constant.max()) + 1
        b.guards.at_least(length, needed, f"the size of an axis that is read at index {needed - 1}")
        b.guards.at_least(int(indices.constant.min()), 0, "an index")


def reverse_apart(b: Builder, op: ops.Slice, result: TensorType, x: Node) -> Node | None:
    """Leave only slices with positive steps, and reversals of whole axes."""
    if min(op.steps, default=1) > 0 or (result.shape == x.shape and op == _reversal(x, op.steps)):
        return None
    starts = [at + (size - 1) * min(step, 0) for at, size, step in zip(op.starts, op.sizes, op.steps, strict=True)]
    forward = b.slice(x, starts, op.sizes, [abs(step) for step in op.steps])
    return b.reverse(forward, [axis for axis, step in enumerate(op.steps) if step < 0])


def _reversal(x: Node, steps: Sequence[int]) -> ops.Slice:
    starts = tuple(length - 1 if step < 0 else 0 for length, step in zip(x.shape, steps, strict=True))
    return ops.Slice(starts, x.shape, tuple(-1 if step < 0 else 1 for step in steps))


def gather_as_pick(b: Builder, op: ops.Gather, result: TensorType, x: Node, indices: Node) -> Node:
    """A pick takes only axes of known size whole, so it also gets a place on each unknown one."""
    axes = tuple(axis for axis, dim in enumerate(x.shape) if axis == op.axis or isinstance(dim, Symbolic))
    whole_axes = tuple(axis for axis in range(x.rank) if axis not in axes)
    if len(axes) == 1:
        return b.apply(Pick(axes, whole_axes), x, indices)
    shape, rank = (*(result.shape[axis] for axis in axes), 1), len(axes) + 1
    places = [
        b.reshape(indices, with_item((1,) * rank, i, shape[i]))
        if axis == op.axis
        else b.positions(shape[i], i, rank, indices.dtype)
        for i, axis in enumerate(axes)
    ]
    return b.apply(Pick(axes, whole_axes), x, b.concat([b.broadcast(place, shape) for place in places], -1))


def inserted_axes(old: Sequence[Dim], new: Sequence[Dim]) -> list[int] | None:
    """Where each old axis stands in `new`, if `new` only has more axes of size 1."""
    kept: list[int] = []
    for axis, dim in enumerate(new):
        if len(kept) < len(old) and dim == old[len(kept)]:
            kept.append(axis)
        elif dim != 1:
            return None
    return kept if len(kept) == len(old) else None
