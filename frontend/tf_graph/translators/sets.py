"""Set operations on the last axis, and counts of the values in sparse and ragged tensors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf2ir.frontend.building import scatters
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import as_term, one_dim
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.sparse_tensors import (
    Runs,
    Sparse,
    checked_positions,
    dense_entries,
    highest,
    ragged_entries,
    with_length,
)
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term

_INPUT_COUNTS = {"Dense": 1, "Ragged": 2, "Sparse": 3}


def _entries(b: FoldingBuilder, kind: str, inputs: Sequence[Node]) -> Sparse:
    require(len(inputs) == _INPUT_COUNTS[kind], "it has the wrong count of inputs")
    if kind == "Ragged":
        return ragged_entries(b, inputs[1], inputs[0])
    return dense_entries(b, *inputs) if kind == "Dense" else Sparse.of(b, *inputs).in_bounds()


def _by_value(x: Sparse, tags: Node) -> Sparse:
    """Make each entry's value its index on the last axis, and give it a tag as its value instead."""
    require(x.values.dtype.kind in "iu" and x.values.dtype != np.uint64, f"it cannot take {x.values.dtype}")
    return replace(x, columns=[*x.columns[:-1], Term(x.b, x.values).astype(np.int64)], values=tags)


def _distinct(x: Sparse, *combinations: str) -> Sparse:
    """Sort the entries, and merge those of one index into the sum of the `combinations` of their values."""
    x = x.sorted()
    runs = Runs.of(x.b, x.columns, x.count)
    first, *others = (Term(x.b, runs.reduced(combine, x.values)) for combine in combinations)
    return replace(x.picked(runs.starts), values=sum(others, first).node)


@translates("DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
def set_operation(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> Sequence[Node]:
    node.ignore("validate_indices")
    kinds = node.op.removesuffix("SetOperation").split("To")
    cut = _INPUT_COUNTS[kinds[0]]
    x, y = _entries(b, kinds[0], inputs[:cut]), _entries(b, kinds[1], inputs[cut:])
    require(len(x.sizes) == len(y.sizes) >= 2, "the sets must have one rank of 2 or more")
    for own, other in zip(x.sizes[:-1], y.sizes, strict=False):
        b.guards.equal(b.size(own.node), b.size(other.node), "the count of sets")
    first, second = (_by_value(z, b.filled(tag, np.int64, [z.count])) for tag, z in enumerate((x, y), 1))
    members = _distinct(first.followed_by(second), "min", "max")
    tags = Term(b, members.values)  # The lowest and the highest tag add up to 2, 3 or 4.
    wanted = {"a-b": tags == 2, "intersection": tags == 3, "b-a": tags == 4}
    if (operation := node.choice("set_operation", [*wanted, "union"])) != "union":
        members = members.where(wanted[operation])
    *sets, values = members.columns
    offsets = Runs.of(b, sets, members.count).offsets
    sizes = [*x.sizes[:-1], highest(b, offsets + 1)]
    return Sparse(b, [*sets, offsets], values.astype(x.values.dtype).node, sizes).results


@translates("SetSize")
def set_size(b: FoldingBuilder, node: TensorFlowNode, indices: Node, values: Node, shape: Node) -> Node:
    node.ignore("validate_indices")
    x = _entries(b, "Sparse", [indices, values, shape])
    members = _distinct(_by_value(x, b.filled(1, np.int32, [x.count])), "max")
    sets = replace(members, columns=members.columns[:-1], sizes=x.sizes[:-1])
    return scatters.scatter_nd(b, b.filled(0, np.int32, sets.shape), sets.indices, sets.values, "add")


def _weighted(b: FoldingBuilder, node: TensorFlowNode, kind: str, inputs: Sequence[Node], weights: Node) -> Sparse:
    """List the values to count by their rows and themselves, with their weights. None may be negative."""
    x = _entries(b, kind, inputs)
    require(len(x.sizes) in (1, 2), f"it counts in a vector or a matrix, not at rank {len(x.sizes)}")
    if node.flag("binary_output", False) or weights.type.size == 0:
        weights = b.filled(1, weights.dtype, [x.count])
    x = _by_value(x, with_length(b, b.reshape(weights, [weights.type.size]), x.count))
    return x.picked(checked_positions(b, x.count, x.columns[-1] >= 0, "the values must not be negative"))


@translates("RaggedBincount", "SparseBincount")
def count_bins(b: FoldingBuilder, node: TensorFlowNode, first: Node, second: Node, *others: Node) -> Node:
    *inputs, size, weights = first, second, *others
    x, bins = _weighted(b, node, node.op.removesuffix("Bincount"), inputs, weights), one_dim(b, size, "the size")
    x = replace(x, sizes=[*x.sizes[:-1], as_term(b, bins)]).where(x.columns[-1] < b.dims(bins))
    combine = "max" if node.flag("binary_output", False) else "add"
    return scatters.scatter_nd(b, b.filled(0, weights.dtype, x.shape), x.indices, x.values, combine)


@translates("DenseCountSparseOutput", "RaggedCountSparseOutput", "SparseCountSparseOutput")
def count_sparsely(b: FoldingBuilder, node: TensorFlowNode, first: Node, *others: Node) -> Sequence[Node]:
    node.ignore("output_type")
    *inputs, weights = first, *others
    x = _weighted(b, node, node.op.removesuffix("CountSparseOutput"), inputs, weights)
    least, most = node.integer("minlength", -1), node.integer("maxlength", -1)
    if most >= 0:
        x, bins = x.where(x.columns[-1] < most), as_term(b, most)
    else:
        bins = (highest(b, x.columns[-1]) + 1).apply("max", least)
    counted = _distinct(x, "max" if node.flag("binary_output", False) else "add")
    return replace(counted, sizes=[*x.sizes[:-1], bins]).results
