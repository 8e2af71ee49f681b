"""Scatters, and reductions over segments."""

import math
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.gather import as_indices, as_rows
from tf2ir.frontend.building.operands import expanded, one_dim, scalar
from tf2ir.frontend.building.reshaping import fill
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.ops.arithmetic import COMBINERS
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term
from tf2ir.runtime.reference.arithmetic import extreme


def scatter_rows(b: FoldingBuilder, x: Node, indices: Node, updates: Node, combine: str) -> Node:
    """`x[indices]` combined with `updates`, for indices of any rank."""
    shape = (*indices.shape, *x.shape[1:])
    require(updates.rank == len(shape), f"the updates must have the shape {list(shape)}, not {list(updates.shape)}")
    for size, wanted in zip(updates.shape, shape, strict=True):
        b.guards.equal(size, wanted, "a size of the updates")
    if x.dtype == bool and combine != "replace":
        numbers = scatter_rows(b, b.cast(x, np.int32), indices, b.cast(updates, np.int32), combine)
        return b.cast(numbers, bool)
    count = indices.type.size
    indices, updates = b.reshape(as_indices(b, indices), [count]), b.reshape(updates, (count, *x.shape[1:]))
    return b.apply(ops.Scatter(0, combine), x, indices, updates)


def scatter_nd(b: FoldingBuilder, x: Node, indices: Node, updates: Node, combine: str) -> Node:
    rows, flat = as_rows(b, x, expanded(b, indices, 1) if indices.rank == 1 == updates.rank == x.rank else indices)
    return b.reshape(scatter_rows(b, rows, flat, updates, combine), x.shape)


def sparse_to_dense(b: FoldingBuilder, indices: Node, shape: Node, values: Node, default: Node) -> Node:
    require(indices.rank <= 2, f"the indices must have rank 2 or less, not {indices.type}")
    indices = indices if indices.rank == 2 else b.reshape(indices, (indices.type.size, 1))
    return scatter_nd(b, fill(b, shape, default), indices, b.broadcast(values, indices.shape[:1]), "replace")


def dynamic_update_slice(b: FoldingBuilder, x: Node, update: Node, starts: Sequence[Node]) -> Node:
    """`x` with `update` written at `starts`, which move as far as it takes for it to fit."""
    require(x.rank == update.rank == len(starts), f"it needs a start for each axis of {x.type} and {update.type}")
    axes = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]

    def window(axis: int) -> Node:
        room = b.dims(x.shape[axis] - update.shape[axis])
        b.guards.at_least(x.shape[axis], update.shape[axis], f"axis {axis} must hold the update")
        return b.add(b.elementwise("clip", scalar(b, starts[axis], np.int64), 0, room), b.positions(update.shape[axis]))

    steps, around = [], x
    for axis in axes:
        steps.append((axis, around, window(axis)))
        around = b.gather(around, steps[-1][2], axis)
    for axis, around, indices in reversed(steps):
        update = b.apply(ops.Scatter(axis), around, indices, update)
    return update


def count_of_ids(b: FoldingBuilder, ids: Node) -> Dim:
    """One more than the highest id, or 0 where there is none."""
    highest = b.reduce("max", b.pad_axis(b.reshape(b.cast(ids, np.int64), [ids.type.size]), 0, (1, 0), -1), [0])
    return b.size(b.add(highest, 1))


def segment_reduce(b: FoldingBuilder, kind: str, x: Node, ids: Node, count: Node | None = None) -> Node:
    """Reduce the rows that share an id.

    With a `count`, negative ids are dropped. Without, the ids decide it, and an empty segment's extreme is 0.
    `kind` is sum, prod, max, min, mean, or sqrtn: the sum over the root of the count.
    """
    require(ids.rank <= x.rank and x.dtype != bool, f"the ids {ids.type} do not fit {x.type}")
    ids = as_indices(b, ids)
    length = count_of_ids(b, ids) if count is None else one_dim(b, count, "num_segments")
    spare = int(count is not None)
    if spare:  # a first row takes what is dropped
        ids = b.add(b.elementwise("max", ids, -1), 1)

    def reduced(combine: str, start: float, elements: Node) -> Node:
        table = b.filled(start, elements.dtype, (length + spare, *elements.shape[ids.rank :]))
        return b.slice_axis(scatter_rows(b, table, ids, elements, combine), 0, spare, length)

    if kind in ("max", "min"):
        start = extreme(x.dtype, lowest=kind == "max")
        if spare:
            limit = float(np.finfo(x.dtype).max) if x.dtype.kind == "f" else math.inf
            return reduced(kind, min(max(start, -limit), limit), x)
    elif kind in COMBINERS:
        return b.cast(reduced(COMBINERS[kind], int(kind == "prod"), b.widened(x)), x.dtype)
    sizes = Term(b, reduced("add", 0, b.filled(1, np.int32, (*ids.shape, *[1] * (x.rank - ids.rank)))))
    if kind in ("max", "min"):
        return (sizes > 0).choose(reduced(kind, start, x), 0).node
    total = Term(b, reduced("add", 0, b.widened(x)))
    divisor = sizes.apply("max", 1).astype(total.node.dtype)
    return (total / (divisor if kind == "mean" else divisor.apply("sqrt"))).astype(x.dtype).node
