"""Ops that sort, search or choose by value."""

import math

import numpy as np

from tf2ir.frontend.building import scatters, selecting
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.gather import gather_nd
from tf2ir.frontend.building.operands import expanded, int_list, one_dim, require_rank, scalar, squeezed
from tf2ir.frontend.building.selecting import true_indices
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import inverse, require
from tf2ir.ir.terms import Term

_INT32 = np.dtype(np.int32)

translates("Where")(lambda b, node, x: selecting.true_elements(b, x))


@translates("TopKV2")
def top_k(b: FoldingBuilder, node: TensorFlowNode, x: Node, k: Node) -> tuple[Node, Node]:
    node.ignore("sorted")  # unsorted allows any order
    values, indices = selecting.top_k(b, x, k)
    return values, b.cast(indices, node.dtype("index_type", _INT32))


@translates("TopK")
def top_k_by_attribute(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> tuple[Node, Node]:
    return top_k(b, node, x, b.dims(node.integer("k")))


@translates("NthElement")
def nth_element(b: FoldingBuilder, node: TensorFlowNode, x: Node, n: Node) -> Node:
    require(x.rank >= 1, "the input needs an axis")
    rank = one_dim(b, n, "n")
    count = rank + 1 if node.flag("reverse", False) else x.shape[-1] - rank
    b.guards.at_least(count, 1, "the last axis must hold element n")
    return squeezed(b, b.slice_axis(selecting.top_k(b, x, count)[0], -1, count - 1, 1), [-1])


@translates("InTopKV2")
def is_in_top_k(b: FoldingBuilder, node: TensorFlowNode, scores: Node, targets: Node, k: Node) -> Node:
    require_rank(scores, 2, "the predictions")
    require_rank(targets, 1, "the targets")
    score = Term(b, scores)
    is_target = Term(b, expanded(b, targets, 1)).apply("equal", b.positions(scores.shape[1], dtype=targets.dtype))
    ahead = (score > is_target.choose(score, 0).reduce("sum", 1)).astype(np.int64).reduce("sum", 1)
    is_sound = is_target.reduce("any", 1) & (abs(score) < math.inf).reduce("all", 1)
    return squeezed(b, (is_sound & (ahead < scalar(b, k, np.int64))).node, [1])


@translates("InTopK")
def is_in_top_k_by_attribute(b: FoldingBuilder, node: TensorFlowNode, scores: Node, targets: Node) -> Node:
    return is_in_top_k(b, node, scores, targets, b.dims(node.integer("k")))


@translates("Unique", "UniqueWithCounts")
def unique(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> list[Node]:
    values, *numbers = selecting.unique(b, x)
    numbers = numbers if "Counts" in node.op else numbers[:1]
    return [values, *(b.cast(y, node.dtype("out_idx", _INT32)) for y in numbers)]


@translates("UniqueV2", "UniqueWithCountsV2")
def unique_along(b: FoldingBuilder, node: TensorFlowNode, x: Node, axes: Node) -> list[Node]:
    (axis, *others), order = int_list(b, axes, "the axis") or [0], list(range(x.rank))
    require(not others, "it takes one axis at most")
    order.insert(0, order.pop(axis_in(x.rank, axis)))
    values, *numbers = unique(b, node, b.transpose(x, order))
    return [b.transpose(values, inverse(order)), *numbers]


@translates("ListDiff")
def list_difference(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> tuple[Node, Node]:
    require(x.rank == y.rank == 1, f"it takes two vectors, not {x.type} and {y.type}")
    if x.constant is not None and y.constant is not None:
        is_kept = b.constant(~np.isin(x.constant, y.constant))
    else:
        is_kept = b.reduce("all", b.elementwise("not_equal", expanded(b, x, 1), y), [1], keep_dims=False)
    kept = true_indices(b, is_kept)
    return b.gather(x, kept, 0), b.cast(kept, node.dtype("out_idx", _INT32))


@translates("LowerBound", "UpperBound")
def search_sorted(b: FoldingBuilder, node: TensorFlowNode, rows: Node, values: Node) -> Node:
    require(rows.rank == values.rank == 2, f"it takes two matrices, not {rows.type} and {values.type}")
    b.guards.equal(rows.shape[0], values.shape[0], "the counts of rows")
    return b.cast(selecting.search_sorted(b, rows, values, node.op == "UpperBound"), node.dtype("out_type", _INT32))


@translates("Bucketize")
def bucketize(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return selecting.bucketize(b, x, node.numbers("boundaries"))


@translates("UnravelIndex")
def unravel(b: FoldingBuilder, node: TensorFlowNode, indices: Node, shape: Node) -> Node:
    require(shape.rank == 1 and indices.rank <= 1, f"it cannot unravel {indices.type} by {shape.type}")
    sizes = b.reshape(shape, (*shape.shape, *[1] * indices.rank))
    strides = selecting.running_total(b, sizes, "prod", 0, exclusive=True, reverse=True)
    return b.elementwise("mod", b.div(indices, strides), sizes)


@translates("CTCGreedyDecoder")
def decode_greedily(b: FoldingBuilder, node: TensorFlowNode, logits: Node, lengths: Node) -> tuple[Node, ...]:
    """Give the indices, values and shape of the labels, and each sequence's negated sum of its best logits."""
    require_rank(logits, 3, "the logits")
    require_rank(lengths, 1, "sequence_length")
    (steps, count, classes), blank = logits.shape, node.integer("blank_index", -1)
    rows = Term(b, b.transpose(logits, (1, 0, 2)))
    best, label = (rows.reduce(kind, 2).reshape((count, steps)) for kind in ("max", "argmax"))
    is_live = Term(b, b.cast(expanded(b, lengths, 1), np.int64)) > b.positions(steps)
    is_kept = is_live & label.apply("not_equal", b.dims(blank + classes if blank < 0 else blank))
    if node.flag("merge_repeated", False):
        is_kept &= label.apply("not_equal", b.slice_axis(b.pad_axis(label.node, 1, (1, 0), -1), 1, 0, steps))
    kept, total = b.non_zero(is_kept.node), selecting.running_total(b, is_kept.astype(np.int64).node, "sum", 1)
    columns = b.sub(gather_nd(b, total, kept), 1)
    indices = b.concat([b.slice_axis(kept, 1, 0, 1), expanded(b, columns, 1)], 1)
    shape = b.dims([count, scatters.count_of_ids(b, columns)])
    return indices, gather_nd(b, label.node, kept), shape, (-is_live.choose(best, 0).reduce("sum", 1)).node
