"""Rules for ops that move elements, and for empty tensors, on which compilers fail."""

from collections.abc import Sequence

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import Iterations
from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DType, TupleType
from tf2ir.runtime.reference.arithmetic import extreme


def neutral(kind: str, dtype: DType) -> float:
    """The result of a reduction over no elements."""
    if kind in ("max", "min"):
        return extreme(dtype, lowest=kind == "max")
    return np.nan if kind == "mean" else int(kind in ("prod", "all"))


def skip_empty(b: Builder, op: ops.Op, node: Node) -> Node | None:
    """An op with an empty result or an empty operand computes nothing: it fills its result with one value."""
    is_fill = isinstance(op, ops.Broadcast) and node.operands[0].type.size == 1
    if (
        is_fill
        or isinstance(op, ops.Input | ops.Constant | Iterations | ops.Result)
        or op.binds
        or isinstance(node.type, TupleType)
    ):
        return None
    if node.type.size == 0:
        return b.broadcast(b.constant(0, node.dtype), node.shape)
    if isinstance(op, ops.Concat | ops.Scatter) or all(x.type.size != 0 for x in node.operands):
        return None
    value = op.value if isinstance(op, ops.Pad) else neutral(getattr(op, "kind", "sum"), node.dtype)
    return b.broadcast(b.constant(value, node.dtype), node.shape)


def drop_empty_parts(b: Builder, op: ops.Concat, node: Node) -> Node | None:
    """Also gives the parts the same sizes in name, where only a guard says that they agree."""
    parts = [
        b.broadcast(x, with_item(node.shape, op.axis, x.shape[op.axis])) for x in node.operands if x.type.size != 0
    ]
    return None if len(parts) > 1 and tuple(parts) == node.operands else b.concat(parts, op.axis)


def compact_constant(b: Builder, op: ops.Constant, node: Node) -> Node | None:
    """A constant that is a broadcast view is written at the size that it has in memory."""
    elements = op.value[(*(slice(None if stride else 1) for stride in op.value.strides), ...)]
    return b.broadcast(b.constant(elements), node.shape) if elements.size < op.value.size else None


def check_constant_indices(b: Builder, op: ops.Gather, node: Node) -> None:
    """Compiled code clamps an index, so those that are known now are checked now."""
    x, indices = node.operands
    if indices.constant is not None:
        length = x.shape[op.axis]
        needed = int(indices.constant.max()) + 1
        b.guards.at_least(length, needed, f"the size of an axis that is read at index {needed - 1}")
        b.guards.at_least(int(indices.constant.min()), 0, "an index")


def reverse_apart(b: Builder, op: ops.Slice, node: Node) -> Node | None:
    """Leave only slices with positive steps, and reversals of whole axes."""
    (x,) = node.operands
    if min(op.steps, default=1) > 0 or (node.shape == x.shape and op == _reversal(x, op.steps)):
        return None
    starts = [at + (size - 1) * min(step, 0) for at, size, step in zip(op.starts, op.sizes, op.steps, strict=True)]
    forward = b.slice(x, starts, op.sizes, [abs(step) for step in op.steps])
    return b.reverse(forward, [axis for axis, step in enumerate(op.steps) if step < 0])


def _reversal(x: Node, steps: Sequence[int]) -> ops.Slice:
    starts = tuple(length - 1 if step < 0 else 0 for length, step in zip(x.shape, steps, strict=True))
    return ops.Slice(starts, x.shape, tuple(-1 if step < 0 else 1 for step in steps))
