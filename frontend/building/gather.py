"""Picks elements by index."""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, expanded, one_dim, squeezed
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import inverse, require, require_dtype
from tf2ir.ir.tensor_type import static
from tf2ir.ir.terms import Term


def gather(b: FoldingBuilder, x: Node, indices: Node, axis: int, batch_dims: int = 0) -> Node:
    axis, shared = axis_in(x.rank, axis), batch_dims + indices.rank if batch_dims < 0 else batch_dims
    require(0 <= shared <= min(axis, indices.rank), f"batch_dims {shared} does not fit axis {axis} and {indices.type}")
    if not shared:
        return b.gather(x, as_indices(b, indices), axis)
    batch = [along(b, b.positions(x.shape[i]), indices, i, "a batch axis") for i in range(shared)]
    front = b.transpose(x, [*range(shared), axis, *range(shared, axis), *range(axis + 1, x.rank)])
    picked = pick(b, front, [*batch, as_indices(b, indices)])
    # The axes of `x` between the batch and `axis` go back in front of the indices' own.
    own, between = range(shared, indices.rank), range(indices.rank, indices.rank + axis - shared)
    return b.transpose(picked, [*range(shared), *between, *own, *range(between.stop, picked.rank)])


def gather_nd(b: FoldingBuilder, x: Node, indices: Node) -> Node:
    rows, flat = as_rows(b, x, indices)
    return b.gather(rows, flat, 0)


def as_rows(b: FoldingBuilder, x: Node, indices: Node) -> tuple[Node, Node]:
    """`x` with the axes merged that the last axis of `indices` points into, and the row that each index means."""
    depth = static(indices.shape[axis_in(indices.rank, -1)], "the length of an index")
    require(depth <= x.rank, f"indices of length {depth} do not fit {x.type}")
    if not depth:
        return expanded(b, x, 0), b.filled(0, np.int64, indices.shape[:-1])
    indices = as_indices(b, indices)
    return _merged(b, x, [squeezed(b, b.slice_axis(indices, -1, axis, 1), [-1]) for axis in range(depth)])


def as_indices(b: FoldingBuilder, indices: Node) -> Node:
    require_dtype(indices.dtype.kind in "iu", "the indices must be integers", indices.dtype)
    return indices if indices.dtype == np.int32 else b.cast(indices, np.int64)


def pick(b: FoldingBuilder, x: Node, coordinates: Sequence[Node]) -> Node:
    """`x[coordinates]`, as one gather along its first axes merged."""
    return b.gather(*_merged(b, x, coordinates), 0)


def _merged(b: FoldingBuilder, x: Node, coordinates: Sequence[Node]) -> tuple[Node, Node]:
    if len(coordinates) == 1:
        return x, coordinates[0]
    count = product(x.shape[: len(coordinates)])
    flat, is_inside = Term(b, b.dims(0)), Term(b, b.constant(True))
    for coordinate, length in zip(coordinates, x.shape, strict=False):
        index = Term(b, coordinate).astype(np.int64)
        flat = flat * b.dims(length) + index
        is_inside &= (index >= 0) & (index < b.dims(length))
    # A coordinate outside its own axis must fail, not land in the next row.
    flat = is_inside.choose(flat, b.dims(count))
    return b.reshape(x, (count, *x.shape[len(coordinates) :])), flat.node


def one_hot(b: FoldingBuilder, indices: Node, depth: Node, on: Node, off: Node, axis: int) -> Node:
    axis, count = axis_in(indices.rank + 1, axis), one_dim(b, depth, "depth")
    indices = expanded(b, as_indices(b, indices), axis)
    classes = b.positions(count, axis, indices.rank, indices.dtype)
    return b.elementwise("select", b.elementwise("equal", indices, classes), b.reshape(on, ()), b.reshape(off, ()))


def reverse_sequence(b: FoldingBuilder, x: Node, lengths: Node, seq_axis: int, batch_axis: int) -> Node:
    """Reverse each sequence up to its length, and leave the rest of it."""
    axes = [axis_in(x.rank, seq_axis), axis_in(x.rank, batch_axis)]
    require(axes[0] != axes[1], "seq_dim and batch_dim must differ")
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    x = b.transpose(x, order)
    steps, batch, *rest = x.shape
    times, rows = b.positions(steps, 0, 2), b.positions(batch, 1, 2)
    lengths = along(b, b.cast(lengths, np.int64), rows, 1, "seq_lengths")
    sources = b.elementwise("select", b.elementwise("less", times, lengths), b.sub(b.sub(lengths, 1), times), times)
    picked = b.gather(b.reshape(x, (steps * batch, *rest)), b.add(b.mul(sources, b.dims(batch)), rows), 0)
    return b.transpose(picked, inverse(order))
