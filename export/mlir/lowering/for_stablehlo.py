"""Rules that only StableHLO needs: for what it lacks, and for valid text that IREE miscompiles or cannot compile."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf2ir.export.mlir.lowering.arithmetic import dot_as_matmul
from tf2ir.export.mlir.lowering.convs_and_pools import kernel_sizes
from tf2ir.export.mlir.lowering.extra_ops import Pick, Primitive, WithRow
from tf2ir.export.mlir.lowering.movement import neutral
from tf2ir.ir import Builder, Dim, Node, Symbolic, Window, ops
from tf2ir.ir.dims import maximum, product
from tf2ir.ir.errors import UnknownSizeError
from tf2ir.ir.ops.base import with_item
from tf2ir.passes.decompose.convs import on_spatial_axes


def require_known_window(b: Builder, op: ops.Conv | ops.Pool, node: Node) -> None:
    for dim in (*node.operands[0].shape[1:], *op.symbolic_dims()):
        if isinstance(dim, Symbolic):
            raise UnknownSizeError(
                f"in StableHLO only the batch of its data {node.operands[0].type} may be unknown, not {dim}, "
                "though the dialect linalg takes that"
            )


def require_known_iterations(b: Builder, op: ops.Scan, node: Node) -> None:
    """IREE fails on the ops around a recurrent layer whose length is read from a tensor."""
    if isinstance(op.length, Symbolic) and any(isinstance(x.op, WithRow) for x in op.body.outputs.values()):
        raise UnknownSizeError("in StableHLO the trip count must be known, though the dialect linalg takes it")


def pad_before_pool(b: Builder, op: ops.Pool, node: Node) -> Node | None:
    """With an unknown batch, IREE compiles only a `reduce_window` that has no padding."""
    if node.type.is_static or set(op.window.pads) == {(0, 0)}:
        return None
    padded = b.pad(node.operands[0], on_spatial_axes(op.layout, op.window.pads), value=neutral(op.kind, node.dtype))
    return b.apply(replace(op, window=Window.of(len(op.size), op.window.strides)), padded)


def unknown_pad_as_gather(b: Builder, op: ops.Pad, node: Node) -> Node | None:
    """IREE needs the amounts of a pad to be known. One element of padding is added, which the others then read."""
    axes = [axis for axis, pair in enumerate(op.pads) if any(isinstance(pad, Symbolic) for pad in pair)]
    if not axes:
        return None
    (x,) = node.operands
    padded = b.pad(x, [(0, 1) if axis in axes else pair for axis, pair in enumerate(op.pads)], value=op.value)
    for axis in axes:
        places, end = b.sub(b.positions(node.shape[axis]), b.dims(op.pads[axis][0])), b.dims(x.shape[axis])
        places = b.elementwise("select", b.elementwise("less", places, 0), end, b.elementwise("min", places, end))
        padded = b.gather(padded, places, axis)
    return padded


def unknown_dot_as_matmul(b: Builder, op: ops.Dot, node: Node) -> Node | None:
    """IREE would do the same to a `dot_general`, but with a `dynamic_reshape` that it cannot compile."""
    return None if all(x.type.is_static for x in node.operands) else dot_as_matmul(b, op, node)


def gather_as_pick(b: Builder, op: ops.Gather, node: Node) -> Node:
    """A pick takes only axes of known size whole, so it also gets a place on each unknown one."""
    x, indices = node.operands
    axes = tuple(axis for axis, dim in enumerate(x.shape) if axis == op.axis or isinstance(dim, Symbolic))
    whole_axes = tuple(axis for axis in range(x.rank) if axis not in axes)
    if len(axes) == 1:
        return b.apply(Pick(axes, whole_axes), x, indices)
    shape, rank = (*(node.shape[axis] for axis in axes), 1), len(axes) + 1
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


def unknown_reshape_as_pick(b: Builder, op: ops.Reshape, node: Node) -> Node | None:
    """IREE cannot compile `stablehlo.dynamic_reshape`, so each element is picked by its place in row-major order."""
    (x,) = node.operands
    if (x.type.is_static and node.type.is_static) or inserted_axes(x.shape, node.shape) is not None:
        return None
    old, new = list(x.shape), list(node.shape)
    while len(old) > 1 and new and old[-1] == new[-1] and isinstance(old[-1], int):
        del old[-1], new[-1]
    rank = len(new) + (len(old) > 1)
    element = b.constant(0, np.int64)
    for axis, length in enumerate(new):
        element = b.add(element, b.mul(b.positions(length, axis, rank), b.dims(product(new[axis + 1 :]))))
    if len(old) > 1:
        strides = b.dims([maximum(product(old[axis + 1 :]), 1) for axis in range(len(old))])
        element = b.apply(
            Primitive("mod"), b.div(element, strides), b.with_rank(b.dims([maximum(n, 1) for n in old]), rank)
        )
    return b.apply(Pick(tuple(range(len(old))), tuple(range(len(new), node.rank))), x, element)


def widen_depthwise(b: Builder, op: ops.Conv, node: Node) -> Node | None:
    """IREE reads a depthwise kernel's bytes as if they had the result's dtype."""
    data, kernel = node.operands
    if data.dtype == node.dtype or kernel_sizes(op, kernel)[:2] != (op.groups, 1):
        return None
    return b.apply(op, b.cast(data, node.dtype), b.cast(kernel, node.dtype))


def reverse_as_signed(b: Builder, op: ops.Slice, node: Node) -> Node | None:
    """IREE cannot reverse an unsigned tensor."""
    if node.dtype.kind != "u" or min(op.steps, default=1) > 0:
        return None
    return b.cast(b.apply(op, b.cast(node.operands[0], f"i{node.dtype.itemsize}")), node.dtype)
