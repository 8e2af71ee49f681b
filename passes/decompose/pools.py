"""A pool as one strided slice for each element of its window."""

from functools import reduce

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.guards import Guards
from tf2ir.ir.window import layout_axes
from tf2ir.passes.decompose.convs import on_spatial_axes
from tf2ir.passes.decompose.table import decomposes
from tf2ir.runtime.reference.arithmetic import extreme


@decomposes("pool")
def _pool(b: Builder, op: ops.Pool, x: Node) -> Node:
    if op.kind == "max":
        return _combined(b, op, x, "max", extreme(x.dtype, lowest=True))
    plane = [n if letter not in "NC" else 1 for letter, n in zip(op.layout, x.shape, strict=True)]
    real_elements = b.broadcast(b.constant(np.ones((), x.dtype)), plane)
    return b.div(_combined(b, op, x, "add", 0), _combined(b, op, real_elements, "add", 0))


def _combined(b: Builder, op: ops.Pool, x: Node, function: str, neutral: float) -> Node:
    shape, axes = op.infer([x.type], Guards()).shape, layout_axes(op.layout)[2:]
    x = b.pad(x, on_spatial_axes(op.layout, op.window.pads), value=neutral)
    for axis, size, stride in zip(axes, op.size, op.window.strides, strict=True):
        taps = (b.slice_axis(x, axis, tap, shape[axis], stride) for tap in range(size))
        x = reduce(lambda total, tap: b.elementwise(function, total, tap), taps)
    return x
