"""Ops that move or resample elements. The tables of a resize fold to constants at known sizes."""

from dataclasses import replace

import numpy as np

from tf2ir.ir import Builder, Dim, Node, TensorType, ops
from tf2ir.ir.ops.base import inverse
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.table import decomposes, on_terms
from tf2ir.runtime.reference import movement, resize

on_terms("depth_to_space", composite=True, exact_in_half=True)(movement.depth_to_space)
on_terms("space_to_depth", composite=True, exact_in_half=True)(movement.space_to_depth)


@decomposes("pad", exact_in_half=True)
def _mirror_pad(b: Builder, op: ops.Pad, x: Node) -> Node | None:
    if op.mode == "constant":
        return None
    edge = 1 if op.mode == "reflect" else 0
    for axis, (low, high) in enumerate(op.pads):
        before = [b.slice_axis(x, axis, low - 1 + edge, low, -1)] if low != 0 else []
        after = [b.slice_axis(x, axis, x.shape[axis] - 1 - edge, high, -1)] if high != 0 else []
        x = b.concat([*before, x, *after], axis)
    return x


@decomposes("dynamic_broadcast", exact_in_half=True)
def _dynamic_broadcast(b: Builder, op: ops.DynamicBroadcast, x: Node) -> Node:
    """Gather with indices that stop at the end of the axis."""
    for axis, (old, new) in enumerate(zip(x.shape, op.shape, strict=True)):
        if old not in (1, new):
            x = b.gather(x, b.elementwise("min", b.positions(new), b.dims(old - 1)), axis)
    return b.broadcast(x, op.shape)


def scatter_along_first_axis(
    b: Builder, op: ops.Scatter, result: TensorType, x: Node, indices: Node, updates: Node
) -> Node | None:
    """The rule for a back end that scatters only rows."""
    if op.axis == 0:
        return None
    order = (op.axis, *(axis for axis in range(x.rank) if axis != op.axis))
    rows = b.apply(replace(op, axis=0), b.transpose(x, order), indices, b.transpose(updates, order))
    return b.transpose(rows, inverse(order))


@decomposes("resize")
def _resize(b: Builder, op: ops.Resize, x: Node) -> Node:
    for axis, size in resize.axes_in_turn(op):
        x = resized_along(b, op, x, axis, size)
    return x


def resized_along(b: Builder, op: ops.Resize, x: Node, axis: int, size: Dim) -> Node:
    if (length := x.shape[axis]) == size:
        return x
    b.guards.at_least(length, 1, "a resized image must not be empty")
    position, last = Term(b, source_positions(b, op, length, size)), b.dims([length - 1])
    resized: Node = resize.resize_axis(op, Term(b, x), axis, position, last, x.dtype).node
    return resized


def source_positions(b: Builder, op: ops.Resize, length: Dim, size: Dim) -> Node:
    """Where each of `size` result elements lies in a source axis of some length, as a float32 vector."""
    old, new = resize.scale_terms(op, *(Term(b, b.cast(b.dims([n]), np.float32)) for n in (length, size)))
    position: Term = resize.positions(op, Term(b, b.positions(size, dtype=np.float32)), old, new)
    return position.node
