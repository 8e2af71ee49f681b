"""Softmax and reductions. Along any axis but the last, ONNX Runtime reads their elements one by one, a stride apart.

`python -m benchmarks.layout_costs` measures what that costs.
"""

from functools import partial, reduce

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Builder, Graph, Node, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.arithmetic import COMBINERS
from tf2ir.ir.ops.base import inverse, permute
from tf2ir.ir.rewriting import inside_bodies
from tf2ir.ir.tensor_type import Shape, static
from tf2ir.passes.decompose.driver import decomposed
from tf2ir.passes.layout import normalize_layout
from tf2ir.passes.layout.choices import LayoutChoices, tokens_last, typical
from tf2ir.passes.rules import Rule, apply_rules

_FEWEST_ELEMENTS = 1 << 13
"""Of one item of the batch. With fewer, the nodes that a faster form adds take about as long as it saves."""
_MOST_PLANES = 8
"""An axis up to this length is fastest as its slices, since a row has a fixed cost too."""
_FEWEST_STRIDED = {"softmax": _MOST_PLANES + 1, "argmax": 17, "argmin": 17, "max": 17, "min": 17}
"""The length from which an axis is slower with a stride than as the last."""
_STRIDE_COSTS = {"softmax": 14, "argmax": 2, "argmin": 2, "max": 2, "min": 2}
"""What the stride then costs, in transposes."""


def _kind(op: ops.Op) -> str:
    return op.kind if isinstance(op, ops.Reduce) else op.mnemonic


def _axis(op: ops.Op, x: TensorType) -> int | None:
    """The one axis of a softmax or a reduction of large float32 data, if its length is known."""
    axes = op.axes if isinstance(op, ops.Reduce) else (op.axis,) if isinstance(op, ops.Softmax) else ()
    if len(axes) != 1 or axes[0] == 0 or x.dtype != np.float32 or not isinstance(x.shape[axes[0]], int):
        return None
    return axes[0] if typical(product(x.shape[1:])) >= _FEWEST_ELEMENTS else None


def _is_strided(shape: Shape, axis: int) -> bool:
    return shape[axis] != 1 and typical(product(shape[axis + 1 :])) >= 16


def _stride_cost(op: ops.Op, x: TensorType) -> int:
    axis, kind = _axis(op, x), _kind(op)
    if axis is None or kind not in _STRIDE_COSTS or not _is_strided(x.shape, axis):
        return 0
    return _STRIDE_COSTS[kind] if static(x.shape[axis]) >= _FEWEST_STRIDED[kind] else 0


def layout_cost(plan: LayoutChoices, node: Node) -> tuple[int, int]:
    if not isinstance(node.op, ops.Softmax | ops.Reduce):
        return tokens_last(plan, node)
    (x,) = node.operands
    last, first = (
        _stride_cost(op, TensorType(x.dtype, permute(x.shape, order))) for op, (order,), _ in plan.variants[node]
    )
    return last, first


@inside_bodies
def with_slow_axes_last(graph: Graph) -> Graph:
    """Put each op that a stride slows between transposes, and have the layout pass remove those that do not pay."""
    moved = apply_rules(graph, Rule((ops.Softmax, ops.Reduce), _between_transposes))
    return graph if moved is graph else normalize_layout(moved, "NCHW", cost=layout_cost)


def _between_transposes(b: Builder, op: ops.Op, result: TensorType, x: Node) -> Node | None:
    if not _stride_cost(op, x.type):
        return None
    slow = _axis(op, x.type)
    order = tuple(sorted(range(x.rank), key=lambda axis: axis == slow))
    return b.transpose(b.apply(op.permuted(order), b.transpose(x, order)), inverse(order))


def on_rows(b: OnnxLowering, op: ops.Op, result: TensorType, x: Node) -> Node | None:
    """ONNX Runtime would move a `Transpose` past the op, and so bring the stride back. A reshape stops that."""
    if op_name(x) != "Transpose" or _kind(op) not in _STRIDE_COSTS or x.rank < 3 or _axis(op, x.type) != x.rank - 1:
        return None
    rows = b.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
    return b.reshape(
        b.softmax(rows, 1, op.log) if isinstance(op, ops.Softmax) else b.reduce(_kind(op), rows, [1]), result.shape
    )


def _has_few_planes(op: ops.Op, x: Node) -> bool:
    axis = _axis(op, x.type)
    return axis is not None and _is_strided(x.shape, axis) and static(x.shape[axis]) <= _MOST_PLANES


def softmax_of_planes(b: OnnxLowering, op: ops.Softmax, result: TensorType, x: Node) -> Node | None:
    return decomposed(b, op, result, x) if _has_few_planes(op, x) else None


def reduce_planes(b: OnnxLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node | None:
    if op.kind not in ("sum", "max", "min") or not _has_few_planes(op, x):
        return None
    planes = (b.slice_axis(x, op.axes[0], place, 1) for place in range(static(x.shape[op.axes[0]])))
    return reduce(partial(b.elementwise, COMBINERS[op.kind]), planes)


def sum_by_product(b: OnnxLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node | None:
    """A row of ones times the data, which adds whole rows at a time."""
    if op.kind not in ("sum", "mean") or (axis := _axis(op, x.type)) is None or not _is_strided(x.shape, axis):
        return None
    length = static(x.shape[axis])
    rows = b.reshape(x, (*x.shape[: axis + 1], product(x.shape[axis + 1 :])))
    total = b.reshape(b.dot(b.constant(np.ones((1, length), x.dtype)), rows), result.shape)
    return b.div(total, length) if op.kind == "mean" else total
