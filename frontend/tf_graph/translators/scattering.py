"""Scatters, segments and counts."""

import numpy as np

from tf2ir.frontend.building import gather, scatters
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.gather import as_indices
from tf2ir.frontend.building.operands import dim_list, limit_pieces, one_dim, require_rank
from tf2ir.frontend.building.selecting import true_indices
from tf2ir.frontend.building.slices import unpack
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.slicing import strided_slice
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term

_COMBINATIONS = {"Update": "replace", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}
_KINDS = ("Sum", "Prod", "Max", "Min")
_SPARSE_KINDS = ("Sum", "Mean", "SqrtN")


@translates(*(f"TensorScatter{name}" for name in _COMBINATIONS), "ScatterNdNonAliasingAdd")
def scatter_onto(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node, updates: Node) -> Node:
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    combine = _COMBINATIONS.get(node.op.removeprefix("TensorScatter"), "add")
    return scatters.scatter_nd(b, x, indices, b.elementwise("neg", updates) if "Sub" in node.op else updates, combine)


@translates("ScatterNd")
def scatter(b: FoldingBuilder, node: TensorFlowNode, indices: Node, updates: Node, shape: Node) -> Node:
    return scatter_onto(b, node, b.filled(0, updates.dtype, dim_list(b, shape, "the shape")), indices, updates)


@translates("SparseToDense")
def to_dense(b: FoldingBuilder, node: TensorFlowNode, indices: Node, shape: Node, values: Node, default: Node) -> Node:
    node.ignore("validate_indices")
    return scatters.sparse_to_dense(b, indices, shape, values, default)


@translates("TensorStridedSliceUpdate")
def update_strided(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, begin: Node, end: Node, strides: Node, value: Node
) -> Node:
    """Slices the numbers of the elements, to see where the values go."""
    targets = strided_slice(b, node, b.reshape(b.positions(x.type.size), x.shape), begin, end, strides)
    flat = b.reshape(x, [x.type.size])
    return b.reshape(scatters.scatter_rows(b, flat, targets, b.broadcast(value, targets.shape), "replace"), x.shape)


@translates("XlaDynamicUpdateSlice")
def update_slice(b: FoldingBuilder, node: TensorFlowNode, x: Node, update: Node, starts: Node) -> Node:
    return scatters.dynamic_update_slice(b, x, update, unpack(b, starts, 0, x.rank))


@translates(*(f"Segment{kind}" for kind in (*_KINDS, "Mean")))
def sorted_segments(b: FoldingBuilder, node: TensorFlowNode, x: Node, ids: Node) -> Node:
    return scatters.segment_reduce(b, node.op.removeprefix("Segment").lower(), x, ids)


@translates(*(name for kind in _KINDS for name in (f"UnsortedSegment{kind}", f"Segment{kind}V2")))
def unsorted_segments(b: FoldingBuilder, node: TensorFlowNode, x: Node, ids: Node, count: Node) -> Node:
    return scatters.segment_reduce(b, node.op.partition("Segment")[2].removesuffix("V2").lower(), x, ids, count)


@translates(*(f"SparseSegment{kind}{suffix}" for kind in _SPARSE_KINDS for suffix in ("", "WithNumSegments")))
def picked_segments(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node, ids: Node, *count: Node) -> Node:
    node.ignore("sparse_gradient")
    require(len(count) == node.op.endswith("Segments"), f"it cannot take {3 + len(count)} inputs")
    kind = node.op.removeprefix("SparseSegment").removesuffix("WithNumSegments").lower()
    return scatters.segment_reduce(b, kind, gather.gather(b, x, indices, 0), ids, *count)


@translates("Bincount", "DenseBincount")
def count_bins(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node, weights: Node) -> Node:
    bins, is_binary = one_dim(b, size, "the size"), node.flag("binary_output", False)
    by_row = node.op == "DenseBincount" and x.rank == 2
    rows = x.shape[0] if by_row else 1
    # Each row gets a last bin for the values that are too high. A negative one must fail in any row.
    value = Term(b, b.cast(as_indices(b, x), np.int64))
    target = value.apply("min", b.dims(bins))
    if by_row:
        target = (value < 0).choose(value, target + b.mul(b.positions(rows, 0, 2), b.dims(bins + 1)))
    if is_binary or weights.type.size == 0:
        weights = b.filled(1, weights.dtype, x.shape)
    zeros = b.filled(0, weights.dtype, [rows * (bins + 1)])
    counts = scatters.scatter_rows(b, zeros, target.node, weights, "max" if is_binary else "add")
    return b.slice_axis(b.reshape(counts, (rows, bins + 1) if by_row else (bins + 1,)), -1, 0, bins)


@translates("HistogramFixedWidth")
def histogram(b: FoldingBuilder, node: TensorFlowNode, x: Node, limits: Node, size: Node) -> Node:
    bins, dtype = one_dim(b, size, "nbins"), node.dtype("dtype", np.dtype(np.int32))
    (low, high), count = Term(b, limits).columns(2, "value_range"), Term.of_size(b, bins, np.float64)
    step = high.astype(np.float64) / count - low.astype(np.float64) / count
    offset = Term(b, b.reshape(x, [x.type.size])).apply("max", low).astype(np.float64) - low.astype(np.float64)
    target = (offset / step).apply("min", count - 1).astype(np.int64).node
    return scatters.scatter_rows(b, b.filled(0, dtype, [bins]), target, b.filled(1, dtype, target.shape), "add")


@translates("DynamicPartition")
def partition(b: FoldingBuilder, node: TensorFlowNode, x: Node, ids: Node) -> list[Node]:
    count, length = limit_pieces(node.integer("num_partitions"), "num_partitions"), ids.type.size
    rows = b.reshape(x, (length, *x.shape[ids.rank :]))
    checked = gather.gather(b, b.positions(max(count, 0)), b.reshape(ids, [length]), 0)  # fails on an id out of range
    return [b.gather(rows, true_indices(b, b.elementwise("equal", checked, each)), 0) for each in range(count)]


@translates("DynamicStitch", "ParallelDynamicStitch")
def stitch(b: FoldingBuilder, node: TensorFlowNode, first: Node, second: Node, *others: Node) -> Node:
    inputs = [first, second, *others]
    require(len(inputs) % 2 == 0, "it needs as many tensors of data as of indices")
    pairs = list(zip(inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :], strict=True))
    indices = b.concat([b.reshape(targets, [targets.type.size]) for targets, _ in pairs], 0)
    rows = b.concat([b.reshape(x, (targets.type.size, *x.shape[targets.rank :])) for targets, x in pairs], 0)
    if indices.constant is not None:  # A gather keeps the sizes known that the gradient of a reduction stitches.
        targets, last = np.unique(indices.constant[::-1], return_index=True)
        if np.array_equal(targets, np.arange(len(targets))):
            return b.gather(rows, b.constant(indices.constant.size - 1 - last), 0)
    zeros = b.filled(0, rows.dtype, (scatters.count_of_ids(b, indices), *rows.shape[1:]))
    return scatters.scatter_rows(b, zeros, indices, rows, "replace")


@translates("InvertPermutation")
def invert_permutation(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_rank(x, 1, "the permutation")
    if x.constant is not None:
        require(np.array_equal(np.sort(x.constant), np.arange(x.constant.size)), f"{x.constant} is no permutation")
    return scatters.scatter_rows(b, x, x, b.positions(x.shape[0], dtype=x.dtype), "replace")
