"""Ops on ragged tensors. TensorFlow builds most of their methods from these and from dense ops."""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building import scatters
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.gather import as_indices
from tf2ir.frontend.building.operands import as_term, require_rank, scalar
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.sparse import with_empty_rows_filled
from tf2ir.frontend.tf_graph.translators.sparse_tensors import (
    Runs,
    Sparse,
    checked_positions,
    dense_entries,
    highest,
    integers,
    row_bounds,
    rows_and_offsets,
    splits_of,
    with_length,
)
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term, take


def _entries(b: FoldingBuilder, kinds: Sequence[str], partitions: Sequence[Node], count: Dim) -> Sparse:
    """Find the index of each of `count` values on the outer and the ragged axes, and the bounding shape of those."""
    require(len(kinds) == len(partitions) > 0, "it needs a row partition for each of its row_partition_types")
    levels = list(zip(kinds, partitions, strict=True))
    first = scalar(b, levels.pop(0)[1], np.int64) if kinds[0] == "FIRST_DIM_SIZE" else None
    is_sound = all(kind in ("ROW_SPLITS", "VALUE_ROWIDS") and x.rank == 1 for kind, x in levels)
    require(is_sound and (first is not None or kinds[0] == "ROW_SPLITS"), f"the row partitions {kinds} do not fit")
    counts = [*(x.shape[0] - 1 if kind == "ROW_SPLITS" else None for kind, x in levels[1:]), count]
    outer = levels[0][1].shape[0] - 1 if first is None else b.size(first)
    columns, sizes = [Term(b, b.positions(outer))], [as_term(b, outer)]
    for (kind, partition), children in zip(levels, counts, strict=False):
        if kind == "ROW_SPLITS":
            lengths = Term(b, with_length(b, row_bounds(b, partition)[1].node, columns[0].shape[0]))
            rows, offsets = rows_and_offsets(b, lengths, children)
        else:
            rows = Term(b, b.cast(as_indices(b, partition), np.int64))
            offsets = Runs.of(b, [rows], rows.shape[0]).offsets
        columns = [*(take(column, rows) for column in columns), offsets]
        sizes.append(highest(b, offsets + 1))
    return Sparse(b, [Term(b, with_length(b, x.node, count)) for x in columns], b.positions(count), sizes)


@translates("RaggedTensorToTensor")
def to_dense(b: FoldingBuilder, node: TensorFlowNode, shape: Node, values: Node, default: Node, *rows: Node) -> Node:
    """A size of -1, or a scalar for the shape, stands for the bounding size. Any other pads or truncates."""
    node.ignore("num_row_partition_tensors")
    require(values.rank > default.rank, f"the default {default.type} does not fit the values {values.type}")
    x, inner = _entries(b, node.texts("row_partition_types"), rows, values.shape[0]), values.shape[1:]
    sizes = [*x.sizes, *(as_term(b, size) for size in inner)]
    if shape.rank:
        asked = integers(b, shape, "the shape", len(sizes))
        sizes = [(size < 0).choose(bounding, size) for size, bounding in zip(asked, sizes, strict=True)]
    dense = [b.size(size.node) for size in sizes]
    outer = dense[: len(x.sizes)]
    for size, own in zip(dense[len(outer) :], inner, strict=True):
        b.guards.equal(size, own, "the size of an axis that is not ragged")
    flat, spare = as_term(b, 0), b.dims(product(outer))
    for column, size in zip(x.columns, outer, strict=True):
        flat = flat * b.dims(size) + column
    for column, size in zip(x.columns, outer, strict=True):  # A last row takes what is cut off.
        flat = (column < b.dims(size)).choose(flat, spare)
    table = b.broadcast(default, (product(outer) + 1, *inner))
    table = scatters.scatter_rows(b, table, flat.node, values, "replace")
    return b.reshape(b.slice_axis(table, 0, 0, product(outer)), (*outer, *inner))


@translates("RaggedTensorToSparse")
def to_sparse(b: FoldingBuilder, node: TensorFlowNode, first: Node, *others: Node) -> Sequence[Node]:
    node.ignore("RAGGED_RANK")
    *splits, values = first, *others
    require(values.rank > 0, "the values need an axis")
    outer, inner = _entries(b, ["ROW_SPLITS"] * len(splits), splits, values.shape[0]), dense_entries(b, values)
    columns = [*(take(column, inner.columns[0]) for column in outer.columns), *inner.columns[1:]]
    return Sparse(b, columns, inner.values, [*outer.sizes, *inner.sizes[1:]]).results


@translates("RaggedRange")
def ranges(b: FoldingBuilder, node: TensorFlowNode, starts: Node, limits: Node, deltas: Node) -> Sequence[Node]:
    require(max(starts.rank, limits.rank, deltas.rank) <= 1, "it takes scalars and vectors")
    count = next((x.shape[0] for x in (starts, limits, deltas) if x.rank), 1)
    start, limit, delta = (
        Term(b, with_length(b, x, count) if x.rank else b.broadcast(x, [count])) for x in (starts, limits, deltas)
    )
    if starts.dtype.kind == "f":
        lengths = ((limit - start) / delta).apply("ceil").astype(np.int64)
    else:
        step = (delta == 0).choose(1, delta).astype(np.int64)
        lengths = -((start.astype(np.int64) - limit.astype(np.int64)) // step)
    is_moving = Term(b, deltas) != 0
    lengths = take(lengths.apply("max", 0), checked_positions(b, count, is_moving, "delta must not be 0"))
    rows, offsets = rows_and_offsets(b, lengths)
    values = take(start, rows) + offsets.astype(starts.dtype) * take(delta, rows)
    return b.cast(splits_of(b, lengths), node.dtype("Tsplits", np.dtype(np.int64))), values.node


@translates("RaggedGather")
def gather(b: FoldingBuilder, node: TensorFlowNode, first: Node, second: Node, *others: Node) -> list[Node]:
    node.ignore("PARAMS_RAGGED_RANK", "OUTPUT_RAGGED_RANK")
    *nested, values, indices = first, second, *others
    results = [
        b.mul(b.positions(product(indices.shape[:axis]) + 1), b.dims(indices.shape[axis]))
        for axis in range(1, indices.rank)
    ]
    picked = b.reshape(as_indices(b, indices), [indices.type.size])
    for splits in nested:
        starts, lengths = (take(x, picked) for x in row_bounds(b, splits))
        rows, offsets = rows_and_offsets(b, lengths)
        picked = (take(starts, rows) + offsets).node
        results.append(splits_of(b, lengths))
    return [*(b.cast(splits, first.dtype) for splits in results), b.gather(values, picked, 0)]


@translates("RaggedFillEmptyRows")
def fill_empty_rows(
    b: FoldingBuilder, node: TensorFlowNode, rows: Node, values: Node, count: Node, default: Node
) -> Sequence[Node]:
    require_rank(rows, 1, "value_rowids")
    x = Sparse.of(b, b.reshape(rows, (*rows.shape, 1)), values, b.reshape(count, [1]))
    filled, is_empty, moved = with_empty_rows_filled(x, default)
    return filled.columns[0].node, filled.values, is_empty, moved
