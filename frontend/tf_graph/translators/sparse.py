"""Ops that rearrange sparse tensors or compute on them."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf2ir.frontend.building import gather, scatters
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import (
    as_term,
    element_list,
    expanded,
    int_list,
    limit_pieces,
    one_int,
)
from tf2ir.frontend.building.selecting import true_indices
from tf2ir.frontend.tf_graph.translators.matrices import mat_mul, transposed_matrices
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.sparse_tensors import (
    Runs,
    Sparse,
    checked_positions,
    counts_of,
    every,
    integers,
    previous,
    sorting_order,
)
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.terms import Term, take

translates("SparseReorder")(lambda b, node, i, values, shape: Sparse.of(b, i, values, shape).sorted().results[:2])


def _product(b: FoldingBuilder, factors: Sequence[Term]) -> Term:
    return functools.reduce(operator.mul, factors, as_term(b, 1))


@translates("SparseReshape")
def reshape(b: FoldingBuilder, node: TensorFlowNode, indices: Node, shape: Node, new_shape: Node) -> Sequence[Node]:
    x = Sparse.of(b, indices, b.filled(0, np.int64, indices.shape[:1]), shape)
    asked, total = integers(b, new_shape, "the new shape"), _product(b, x.sizes)
    if element_list(b, shape, "the dense shape") == element_list(b, new_shape, "the new shape"):
        return indices, shape
    rest = total / _product(b, [size.apply("max", 1) for size in asked])
    sizes = [(size == -1).choose(rest, size) for size in asked]
    flat = Term(b, x.values)
    for column, size in zip(x.columns, x.sizes, strict=True):
        flat = flat * size + column
    flat = take(flat, checked_positions(b, x.count, _product(b, sizes) == total, "the two shapes differ in size"))
    columns = []
    for axis in range(len(sizes)):
        stride = _product(b, sizes[axis + 1 :]).apply("max", 1)
        columns.append(flat / stride)
        flat = flat - columns[-1] * stride
    return replace(x, columns=columns, sizes=sizes).results[::2]


def with_empty_rows_filled(x: Sparse, default: Node) -> tuple[Sparse, Node, Node]:
    """Give the entries with one more in each empty row, which rows those are, and where each old entry went."""
    b = x.b
    require(bool(x.columns), "a scalar has no rows")
    is_empty = (counts_of(b, x.columns[0].node, b.size(x.sizes[0].node)) == 0).node
    rows = true_indices(b, is_empty)
    columns = [Term(b, rows), *[Term(b, b.filled(0, np.int64, rows.shape))] * (len(x.columns) - 1)]
    both = x.followed_by(replace(x, columns=columns, values=b.broadcast(b.reshape(default, ()), rows.shape)))
    order = sorting_order(b, both.columns[:1], both.count)
    moved = scatters.scatter_rows(b, order, order, b.positions(both.count), "replace")
    return both.picked(order), is_empty, b.slice_axis(moved, 0, 0, x.count)


@translates("SparseFillEmptyRows")
def fill_empty_rows(
    b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node, default: Node
) -> Sequence[Node]:
    filled, is_empty, moved = with_empty_rows_filled(Sparse.of(b, indices, values, shape), default)
    return filled.indices, filled.values, is_empty, moved


def _window(x: Sparse, starts: Sequence[Term], sizes: Sequence[Term]) -> Sparse:
    columns = [column - start for column, start in zip(x.columns, starts, strict=True)]
    is_inside = every(x.b, [(column >= 0) & (column < size) for column, size in zip(columns, sizes, strict=True)])
    return replace(x, columns=columns, sizes=sizes).where(is_inside)


@translates("SparseSlice")
def slice_(
    b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node, start: Node, size: Node
) -> Sequence[Node]:
    x = Sparse.of(b, indices, values, shape)
    starts, asked = (integers(b, vector, "the slice's bounds", len(x.sizes)) for vector in (start, size))
    rooms = [(length - first).apply("max", 0) for length, first in zip(x.sizes, starts, strict=True)]
    sizes = [(count < room).choose(count, room) for count, room in zip(asked, rooms, strict=True)]
    return replace(_window(x, starts, asked), sizes=sizes).results


@translates("SparseSplit")
def split(b: FoldingBuilder, node: TensorFlowNode, along: Node, indices: Node, values: Node, shape: Node) -> list[Node]:
    """Where the axis does not divide, the first pieces are one longer."""
    x, count = Sparse.of(b, indices, values, shape).in_bounds(), limit_pieces(node.integer("num_split"), "num_split")
    axis, zeros = axis_in(len(x.sizes), one_int(b, along, "the axis")), [as_term(b, 0)] * len(x.sizes)
    require(count > 0, "num_split must be positive")
    share, rest, pieces = x.sizes[axis] / count, x.sizes[axis] % count, []
    for piece in range(count):
        start, size = share * piece + rest.apply("min", piece), share + (rest > piece).astype(np.int64)
        pieces.append(_window(x, with_item(zeros, axis, start), with_item(x.sizes, axis, size)).results)
    return [result for kind in zip(*pieces, strict=True) for result in kind]


def _with_sizes_of(x: Sparse, sizes: Sequence[Term]) -> Sparse:
    require(len(x.sizes) == len(sizes), "its operands must have one rank")
    are_equal = every(x.b, [own == size for own, size in zip(x.sizes, sizes, strict=True)])
    return x.picked(checked_positions(x.b, x.count, are_equal, "the dense shapes of its operands differ"))


@translates("SparseConcat")
def concat(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> Sequence[Node]:
    count = len(inputs) // 3
    require(count > 0 and len(inputs) == 3 * count, "it needs indices, values and a shape for each operand")
    first, *others = (Sparse.of(b, *inputs[index::count]) for index in range(count))
    axis = axis_in(len(first.sizes), node.integer("concat_dim"))
    length, moved = first.sizes[axis], []
    for x in others:
        require(len(x.sizes) == len(first.sizes), "its operands must have one rank")
        x = _with_sizes_of(x, with_item(first.sizes, axis, x.sizes[axis]))
        moved.append(replace(x, columns=with_item(x.columns, axis, x.columns[axis] + length)))
        length = length + x.sizes[axis]
    return replace(first.followed_by(*moved).sorted(), sizes=with_item(first.sizes, axis, length)).results


def _numbered(x: Sparse) -> Sparse:
    """Add a column that tells repeated indices apart. The entries must be in order, since TensorFlow merges them."""
    b, is_in_order = x.b, Term(x.b, x.b.constant(True))
    for column in reversed(x.columns):
        before = previous(b, column)
        is_in_order = (column > before) | ((column == before) & is_in_order)
    x = x.picked(checked_positions(b, x.count, is_in_order, "the indices are out of order; use tf.sparse.reorder"))
    return replace(x, columns=[*x.columns, Runs.of(b, x.columns, x.count).offsets])


@translates("SparseAdd", "SparseSparseMaximum", "SparseSparseMinimum")
def merge(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> Sequence[Node]:
    require(len(inputs) == (7 if node.op == "SparseAdd" else 6), f"it cannot take {len(inputs)} inputs")
    first = Sparse.of(b, *inputs[:3])
    both = _numbered(first).followed_by(_numbered(_with_sizes_of(Sparse.of(b, *inputs[3:6]), first.sizes))).sorted()
    runs = Runs.of(b, both.columns, both.count)
    is_single = counts_of(b, runs.ids, runs.starts.shape[0]) == 1
    merged = replace(both, columns=both.columns[:-1]).picked(runs.starts)
    if node.op == "SparseAdd":
        sums = Term(b, runs.reduced("add", both.values))
        return replace(merged, values=sums.node).where(is_single | (abs(sums) >= b.reshape(inputs[6], ()))).results
    kind = "max" if "Max" in node.op else "min"
    extremes = Term(b, runs.reduced(kind, both.values))
    return merged.indices, is_single.choose(extremes.apply(kind, 0), extremes).node


@translates("SparseTensorDenseAdd")
def add_to_dense(b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node, y: Node) -> Node:
    x = _with_sizes_of(Sparse.of(b, indices, values, shape), [as_term(b, size) for size in y.shape])
    return scatters.scatter_nd(b, y, x.indices, x.values, "add")


@translates("SparseDenseCwiseAdd", "SparseDenseCwiseDiv", "SparseDenseCwiseMul")
def with_dense(b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node, y: Node) -> Node:
    """The dense operand broadcasts to the sparse one."""
    x = Sparse.of(b, indices, values, shape).in_bounds()
    require(y.rank <= len(x.sizes), f"{y.type} does not broadcast to a tensor of rank {len(x.sizes)}")
    y = b.with_rank(y, len(x.sizes))
    lengths = [as_term(b, size) for size in y.shape]
    x = _with_sizes_of(x, [(own == 1).choose(size, own) for own, size in zip(lengths, x.sizes, strict=True)])
    columns = [column.apply("min", length - 1) for column, length in zip(x.columns, lengths, strict=True)]
    picked = gather.gather_nd(b, y, replace(x, columns=columns).indices)
    return b.elementwise(node.op[-3:].lower(), x.values, picked)


@translates("SparseTensorDenseMatMul")
def times_dense(b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node, y: Node) -> Node:
    x, order = Sparse.of(b, indices, values, shape), -1 if node.flag("adjoint_a", False) else 1
    require(len(x.sizes) == y.rank == 2, "both operands must be matrices")
    (rows, columns), (height, width) = x.columns[::order], x.shape[::order]
    y = transposed_matrices(b, y, node.flag("adjoint_b", False))
    b.guards.equal(width, y.shape[0], "the sizes that are summed over")
    products = b.mul(b.widened(b.gather(y, columns.node, 0)), expanded(b, b.widened(x.values), 1))
    sums = scatters.scatter_rows(b, b.filled(0, products.dtype, (height, y.shape[1])), rows.node, products, "add")
    return b.cast(sums, y.dtype)


@translates("SparseMatMul")
def mostly_zeros(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    """Its operands are dense, and the attributes only choose a kernel."""
    node.ignore("a_is_sparse", "b_is_sparse")
    return mat_mul(b, node, x, y)


@translates("SparseReduceMax", "SparseReduceMaxSparse", "SparseReduceSum", "SparseReduceSumSparse")
def reduce(
    b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node, axes: Node
) -> Node | Sequence[Node]:
    """A maximum is taken over the entries alone, and is 0 where there is none."""
    x, combine = Sparse.of(b, indices, b.widened(values), shape), "max" if "Max" in node.op else "add"
    reduced = {axis_in(len(x.sizes), axis) for axis in int_list(b, axes, "the axes")}
    zeros, keep_dims = Term(b, b.filled(0, np.int64, [x.count])), node.flag("keep_dims", False)
    kept = [axis for axis in range(len(x.sizes)) if keep_dims or axis not in reduced]
    columns = [zeros if axis in reduced else x.columns[axis] for axis in kept]
    x = Sparse(b, columns, x.values, [as_term(b, 1) if axis in reduced else x.sizes[axis] for axis in kept])
    if node.op.endswith("Sparse"):
        x = x.sorted()
        runs = Runs.of(b, x.columns, x.count)
        return replace(x.picked(runs.starts), values=b.cast(runs.reduced(combine, x.values), values.dtype)).results
    dense = b.filled(0, x.values.dtype, x.shape)
    if combine == "max":
        dense = scatters.scatter_nd(b, dense, x.indices, x.values, "replace")
    return b.cast(scatters.scatter_nd(b, dense, x.indices, x.values, combine), values.dtype)


@translates("SparseSoftmax")
def softmax(b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node) -> Node:
    """The results are in the order of the sorted indices."""
    x = Sparse.of(b, indices, b.widened(values), shape).sorted()
    rows = Runs.of(b, x.columns[:-1], x.count)
    powers = (Term(b, x.values) - b.gather(rows.reduced("max", x.values), rows.ids, 0)).apply("exp")
    return (powers / b.gather(rows.reduced("add", powers.node), rows.ids, 0)).astype(values.dtype).node
