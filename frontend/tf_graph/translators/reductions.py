"""Reductions, running totals and the largest cells."""

import numpy as np

from tf2ir.frontend.building import formulas
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import axis_in, int_list, limit_pieces, one_int, pad_axis, require_float
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static
from tf2ir.runtime.plain.arithmetic import extreme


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
def l2_loss(b: FoldingBuilder, x: Node) -> Node:
    require_float(x)
    return b.reduce("sum", b.mul(b.mul(x, x), 0.5), range(x.rank), keep_dims=False)


@translates("ArgMax", "ArgMin")
def index_of_extreme(b: FoldingBuilder, node: TensorFlowNode, x: Node, axis: Node) -> Node:
    x = b.cast(x, np.int32) if x.dtype == bool else x
    index = b.reduce(node.op.lower(), x, [one_int(b, axis, "the axis")], keep_dims=False)
    return b.cast(index, node.dtype("output_type", np.dtype(np.int64)))


@translates("Cumprod", "Cumsum")
def running_total(b: FoldingBuilder, node: TensorFlowNode, x: Node, axis_operand: Node) -> Node:
    """Each step doubles the run of cells that a total covers."""
    axis = axis_in(x.rank, one_int(b, axis_operand, "the axis"))
    length, is_reversed = static(x.shape[axis], "the length of the axis"), node.flag("reverse", False)
    function, neutral = ("add", 0) if node.op == "Cumsum" else ("mul", 1)

    def shifted(value: Node, distance: int) -> Node:
        pads: tuple[Dim, Dim] = (0, distance) if is_reversed else (distance, 0)
        return b.slice_axis(pad_axis(b, value, axis, pads, neutral), axis, pads[1], length)

    total = shifted(b.widened(x), int(node.flag("exclusive", False)))
    for step in range(max(length - 1, 0).bit_length()):
        total = b.elementwise(function, total, shifted(total, 1 << step))
    return b.cast(total, x.dtype)


@translates("TopKV2")
def top_k(b: FoldingBuilder, node: TensorFlowNode, x: Node, k: Node) -> tuple[Node, Node]:
    """Takes the largest cell that is left, k times."""
    node.ignore("sorted")
    count = limit_pieces(one_int(b, k, "k"), "k")
    require(count >= 1 and x.rank >= 1 and x.dtype != bool, f"it cannot take {count} cells of {x.type}")
    b.guards.at_least(x.shape[-1], count, "the last axis must hold k cells")
    positions = b.positions(x.shape[-1], -1, x.rank)
    lowest = extreme(x.dtype, lowest=True)
    is_left, values, indices = b.constant(True), [], []
    for _ in range(count):
        values.append(b.reduce("max", b.elementwise("select", is_left, x, lowest), [-1]))
        is_candidate = b.elementwise("and", is_left, b.elementwise("equal", x, values[-1]))
        indices.append(b.reduce("argmax", b.cast(is_candidate, np.int32), [-1]))
        is_left = b.elementwise("and", is_left, b.elementwise("not_equal", positions, indices[-1]))
    return b.concat(values, -1), b.cast(b.concat(indices, -1), node.dtype("index_type", np.dtype(np.int32)))
