"""Sparse and ragged tensors as the few dense ones that they are made of, and the steps that their ops share."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.gather import as_indices
from tf2ir.frontend.building.operands import as_term, element_list, require_rank
from tf2ir.frontend.building.selecting import running_total, top_k, true_indices
from tf2ir.frontend.building.slices import pack, unpack
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term, take


@frozen(eq=False)
class Sparse:
    """A list of entries. `columns` holds their indices on each axis, and `sizes` the dense shape, as int64 scalars."""

    b: FoldingBuilder
    columns: Sequence[Term]
    values: Node
    sizes: Sequence[Term]

    @staticmethod
    def of(b: FoldingBuilder, indices: Node, values: Node, shape: Node) -> "Sparse":
        require_rank(indices, 2, "the indices")
        require_rank(values, 1, "the values")
        sizes = integers(b, shape, "the dense shape")
        b.guards.equal(indices.shape[1], len(sizes), "the length of an index, and the rank")
        indices = b.reshape(b.cast(as_indices(b, indices), np.int64), (indices.shape[0], len(sizes)))
        columns = [Term(b, column) for column in unpack(b, indices, 1, len(sizes))]
        return Sparse(b, columns, with_length(b, values, indices.shape[0]), sizes)

    @property
    def count(self) -> Dim:
        return self.values.shape[0]

    @property
    def shape(self) -> list[Dim]:
        return [self.b.size(size.node) for size in self.sizes]

    @property
    def indices(self) -> Node:
        if not self.columns:
            return self.b.filled(0, np.int64, (self.count, 0))
        return pack(self.b, [column.node for column in self.columns], 1)

    @property
    def results(self) -> tuple[Node, Node, Node]:
        """The indices, the values and the dense shape."""
        sizes = [size.node for size in self.sizes]
        return self.indices, self.values, pack(self.b, sizes, 0) if sizes else self.b.dims([])

    def picked(self, order: Node) -> "Sparse":
        columns = [take(column, order) for column in self.columns]
        return replace(self, columns=columns, values=self.b.gather(self.values, order, 0))

    def where(self, is_kept: Term) -> "Sparse":
        return self.picked(true_indices(self.b, is_kept.node))

    def sorted(self) -> "Sparse":
        return self.picked(sorting_order(self.b, self.columns, self.count))

    def in_bounds(self) -> "Sparse":
        """Make the model fail where an index lies outside the dense shape."""
        pairs = list(zip(self.columns, self.sizes, strict=True))
        is_inside = every(self.b, [(column >= 0) & (column < size) for column, size in pairs])
        return self.picked(checked_positions(self.b, self.count, is_inside, "an index lies outside the dense shape"))

    def followed_by(self, *others: "Sparse") -> "Sparse":
        b, parts = self.b, (self, *others)
        require(all(len(x.columns) == len(self.columns) for x in others), "its operands must have one rank")
        columns = zip(*(x.columns for x in parts), strict=True)
        joined = [Term(b, b.concat([column.node for column in each], 0)) for each in columns]
        return replace(self, columns=joined, values=b.concat([x.values for x in parts], 0))


def integers(b: FoldingBuilder, vector: Node, what: str, length: int | None = None) -> list[Term]:
    """Split a short vector into int64 scalars. Those that are known stay so."""
    return [as_term(b, element) for element in element_list(b, vector, what, length)]


def with_length(b: FoldingBuilder, x: Node, length: Dim) -> Node:
    """Give the first axis a size that it must equal, so that it does not broadcast."""
    require(x.rank > 0, "a scalar has no entries")
    b.guards.equal(x.shape[0], length, "the count of entries")
    return b.reshape(x, (length, *x.shape[1:]))


def every(b: FoldingBuilder, conditions: Sequence[Term]) -> Term:
    return functools.reduce(operator.and_, conditions) if conditions else Term(b, b.constant(True))


def checked_positions(b: FoldingBuilder, count: Dim, is_sound: Term, problem: str) -> Node:
    """Give 0, 1, ..., but -1 where `is_sound` is false, so that a gather fails there."""
    if (known := is_sound.node.constant) is not None:
        require(bool(known.all()), problem)
        return b.positions(count)
    return is_sound.choose(b.positions(count), -1).node


def sorting_order(b: FoldingBuilder, columns: Sequence[Term], count: Dim) -> Node:
    """Sort rows stably by one column after another. Their flat indices could overflow."""
    order = None
    for column in reversed(columns):
        step = top_k(b, (-1 - (column if order is None else take(column, order))).node, count)[1]
        order = step if order is None else b.gather(order, step, 0)
    return order or b.positions(count)


def previous(b: FoldingBuilder, x: Term) -> Term:
    """Shift a vector by one. Its first element stays."""
    return Term(b, b.gather(x.node, b.elementwise("max", b.sub(b.positions(x.shape[0]), 1), 0), 0))


@frozen(eq=False)
class Runs:
    """The runs of equal rows in a table: the run that each row is in, and the first row of each run."""

    b: FoldingBuilder
    ids: Node
    starts: Node

    @staticmethod
    def of(b: FoldingBuilder, columns: Sequence[Term], count: Dim) -> "Runs":
        is_first = ~every(b, [Term(b, b.positions(count)) > 0, *(x == previous(b, x) for x in columns)])
        ids = b.sub(running_total(b, is_first.astype(np.int64).node, "sum", 0), 1)
        return Runs(b, ids, true_indices(b, is_first.node))

    @property
    def offsets(self) -> Term:
        """How far each row is from the start of its run."""
        return Term(self.b, self.b.positions(self.ids.shape[0])) - self.b.gather(self.starts, self.ids, 0)

    def reduced(self, combine: str, values: Node) -> Node:
        """Combine the values of each run by "add", "max" or "min"."""
        b = self.b
        first = b.filled(0, values.dtype, self.starts.shape) if combine == "add" else b.gather(values, self.starts, 0)
        return b.apply(ops.Scatter(0, combine), first, self.ids, values)


def counts_of(b: FoldingBuilder, ids: Node, length: Dim) -> Term:
    """Count how often each number below `length` occurs. Any other number fails."""
    zeros, ones = b.filled(0, np.int64, [length]), b.filled(1, np.int64, ids.shape)
    return Term(b, b.apply(ops.Scatter(0, "add"), zeros, ids, ones))


def splits_of(b: FoldingBuilder, lengths: Term) -> Node:
    return running_total(b, b.pad_axis(lengths.node, 0, (1, 0)), "sum", 0)


def row_bounds(b: FoldingBuilder, splits: Node) -> tuple[Term, Term]:
    """Give the start and the length of each row of a ragged tensor."""
    require_rank(splits, 1, "the row splits")
    b.guards.at_least(splits.shape[0], 1, "the row splits must not be empty")
    splits, count = b.cast(as_indices(b, splits), np.int64), splits.shape[0] - 1
    starts, stops = (Term(b, b.slice_axis(splits, 0, start, count)) for start in (0, 1))
    return starts, take(stops - starts, checked_positions(b, count, stops >= starts, "the row splits must be sorted"))


def rows_and_offsets(b: FoldingBuilder, lengths: Term, count: Dim | None = None) -> tuple[Term, Term]:
    """Give the row of each value of a ragged tensor, and its index there. The `lengths` must add up to `count`."""
    splits, length = splits_of(b, lengths), lengths.shape[0]
    count = b.size(b.slice_axis(splits, 0, length, 1)) if count is None else count
    stops = counts_of(b, b.slice_axis(splits, 0, 1, length), count + 1)
    rows = running_total(b, b.slice_axis(stops.node, 0, 0, count), "sum", 0)
    return Term(b, rows), Term(b, b.positions(count)) - b.gather(b.slice_axis(splits, 0, 0, length), rows, 0)


def dense_entries(b: FoldingBuilder, x: Node) -> Sparse:
    """List every element of a dense tensor as an entry."""
    flat = [x.type.size]
    grids = (b.broadcast(b.positions(size, axis, x.rank), x.shape) for axis, size in enumerate(x.shape))
    columns = [Term(b, b.reshape(grid, flat)) for grid in grids]
    return Sparse(b, columns, b.reshape(x, flat), [as_term(b, size) for size in x.shape])


def ragged_entries(b: FoldingBuilder, values: Node, splits: Node) -> Sparse:
    """List the values of a ragged matrix as entries."""
    require_rank(values, 1, "the values")
    lengths = row_bounds(b, splits)[1]
    sizes = [as_term(b, lengths.shape[0]), highest(b, lengths)]
    return Sparse(b, rows_and_offsets(b, lengths, values.shape[0]), values, sizes)


def highest(b: FoldingBuilder, x: Term) -> Term:
    """Give the largest element of a vector, or 0 if that is larger or there is none."""
    return Term(b, b.reduce("max", b.pad_axis(x.node, 0, (1, 0)), [0], keep_dims=False))
