"""Reductions, running totals and losses."""

import numpy as np

from tf2ir.frontend.building import formulas, gather, selecting
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, int_list, one_int, require_float, require_rank
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require


@translates("All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum")
def reduce(b: FoldingBuilder, node: TensorFlowNode, x: Node, reduction_indices: Node) -> Node:
    axes = {axis_in(x.rank, axis) for axis in int_list(b, reduction_indices, "the axes")}
    keep_dims = node.flag("keep_dims", False)
    if node.op == "EuclideanNorm":
        wide = b.widened(x)
        return b.cast(b.elementwise("sqrt", b.reduce("sum", b.mul(wide, wide), axes, keep_dims)), x.dtype)
    if node.op == "Mean":
        return formulas.mean(b, x, axes, keep_dims)
    return b.reduce(node.op.lower(), x, axes, keep_dims)


@translates("L2Loss")
def l2_loss(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_float(x)
    return b.reduce("sum", b.mul(b.mul(x, x), 0.5), range(x.rank), keep_dims=False)


@translates("ArgMax", "ArgMin")
def index_of_extreme(b: FoldingBuilder, node: TensorFlowNode, x: Node, axis: Node) -> Node:
    x = b.cast(x, np.int32) if x.dtype == bool else x
    index = b.reduce(node.op.lower(), x, [one_int(b, axis, "the axis")], keep_dims=False)
    return b.cast(index, node.dtype("output_type", np.dtype(np.int64)))


@translates("Cumprod", "Cumsum")
def running_total(b: FoldingBuilder, node: TensorFlowNode, x: Node, axis: Node) -> Node:
    flags = node.flag("exclusive", False), node.flag("reverse", False)
    return selecting.running_total(b, x, node.op.removeprefix("Cum"), one_int(b, axis, "the axis"), *flags)


@translates("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: FoldingBuilder, node: TensorFlowNode, logits: Node, labels: Node) -> tuple[Node, Node]:
    """The loss, and its gradient."""
    require(max(logits.rank, labels.rank) == 2, f"it takes matrices, not {logits.type} and {labels.type}")
    losses = b.mul(b.elementwise("neg", b.softmax(logits, log=True)), labels)
    return b.reduce("sum", losses, [1], keep_dims=False), b.sub(b.softmax(logits), labels)


@translates("SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy_by_class(b: FoldingBuilder, node: TensorFlowNode, logits: Node, labels: Node) -> tuple[Node, Node]:
    require_rank(logits, 2, "the logits")
    require_rank(labels, 1, "the labels")
    loss = b.elementwise("neg", gather.gather(b, b.softmax(logits, log=True), labels, 1, batch_dims=1))
    is_label = b.elementwise("equal", expanded(b, labels, 1), b.positions(logits.shape[1], dtype=labels.dtype))
    return loss, b.sub(b.softmax(logits), b.cast(is_label, logits.dtype))
