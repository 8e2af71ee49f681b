"""Ops that compute along whole axes."""

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.dims import at_least, product
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.decompose.table import decomposes


@decomposes("normalize", composite=True)
def _normalize(b: Builder, op: ops.Normalize, x: Node) -> Node:
    centred = b.sub(x, b.reduce("mean", x, op.axes))
    variance = b.reduce("mean", b.mul(centred, centred), op.axes)
    return b.div(centred, b.elementwise("sqrt", b.add(variance, op.epsilon)))


@decomposes("softmax", composite=True)
def _softmax(b: Builder, op: ops.Softmax, x: Node) -> Node:
    shifted = b.sub(x, b.reduce("max", x, [op.axis]))
    powers = b.elementwise("exp", shifted)
    total = b.reduce("sum", powers, [op.axis])
    return b.sub(shifted, b.elementwise("log", total)) if op.log else b.div(powers, total)


@decomposes("reduce")
def _reduce(b: Builder, op: ops.Reduce, x: Node) -> Node | None:
    count = product(x.shape[axis] for axis in op.axes)
    if op.kind == "mean":
        return b.div(b.reduce("sum", x, op.axes), b.cast(b.dims(count), x.dtype))
    if op.kind not in ("argmax", "argmin"):
        return None
    b.guards.at_least(count, 1, f"the axis of an {op.kind} must not be empty")
    wins = b.elementwise("equal", x, b.reduce(op.kind.removeprefix("arg"), x, op.axes))
    if x.dtype.kind == "f":
        wins = b.elementwise("or", wins, b.elementwise("not_equal", x, x))
    places = b.positions(count, op.axes[0], x.rank)
    return b.reduce("min", b.elementwise("select", wins, places, b.dims(count)), op.axes)


def narrowed_reduction(b: Builder, op: ops.Reduce, x: Node, wide: Node, dtype: DType) -> Node:
    """Cast back a reduction of `x` that was computed in a wider dtype.

    The maximum or minimum of no elements is a limit of that wider dtype, which would wrap to 0 or -1 in a signed one.
    """
    if op.kind in ("max", "min") and dtype.kind == "i" and not all(at_least(x.shape[axis], 1) for axis in op.axes):
        wide = b.elementwise(op.kind, wide, np.iinfo(dtype).min if op.kind == "max" else np.iinfo(dtype).max)
    return b.cast(wide, dtype)
