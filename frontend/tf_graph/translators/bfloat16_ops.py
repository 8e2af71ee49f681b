"""Ops on bfloat16, which round where TensorFlow's own CPU kernels do.

Most kernels compute in float32 and round their result once. Those in the tables here round their steps too.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building import bfloat16
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.half_precision import rounds_to_bfloat16
from tf2ir.frontend.building.operands import where
from tf2ir.frontend.tf_graph.translators.activations import SELU_ALPHA, SELU_SCALE
from tf2ir.frontend.tf_graph.translators.arithmetic import require_equal_sizes
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN
from tf2ir.frontend.translator_table import Outputs, as_list
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require

_TRUNCATING = {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"}
_GIVE_FLOAT32 = {"CropAndResize", "ResizeArea", "ResizeBicubic", "ResizeBilinear", "ScaleAndTranslate", "SparseMatMul"}
_GIVE_FLOAT32 |= {"Bitcast"}
_GIVE_FLOAT32_STATISTICS = {"FusedBatchNormV2", "FusedBatchNormV3", "_FusedBatchNormEx"}
_RESULT_ATTRIBUTES = ("Tout", "dtype", "T", "Tidx")
"""The first of these that an op has gives the dtype of its float results."""
_SOFTPLUS_THRESHOLD = 2.84375
"""Beyond `-log(epsilon) - 2`, the kernel takes the function's asymptotes."""


class _Steps:
    """Calls an elementwise function, and rounds its result."""

    def __init__(self, b: FoldingBuilder, node: TensorFlowNode) -> None:
        self.b, self.node = b, node

    def __call__(self, function: str, *operands: Node | float) -> Node:
        return bfloat16.rounded(self.b, self.b.elementwise(function, *operands))

    def number(self, value: float) -> Node:
        return bfloat16.rounded(self.b, self.b.constant(value, np.float32))


def _sigmoid(step: _Steps, x: Node) -> Node:
    power = step("exp", x)
    return where(step.b, "equal", power, math.inf, 1, step("div", power, step("add", power, 1)))


def _elu(step: _Steps, x: Node) -> Node:
    return where(step.b, "less", x, 0, step("sub", step("exp", x), 1), x)


def _selu(step: _Steps, x: Node) -> Node:
    factor = where(step.b, "less", x, 0, step.number(SELU_SCALE * SELU_ALPHA), step.number(SELU_SCALE))
    return step("mul", _elu(step, x), factor)


def _softplus(step: _Steps, x: Node) -> Node:
    power = step("exp", x)
    below = where(step.b, "less", x, -_SOFTPLUS_THRESHOLD, power, step("log1p", power))
    return where(step.b, "greater", x, _SOFTPLUS_THRESHOLD, x, below)


def _softmax(step: _Steps, x: Node) -> Node:
    shifted = step("sub", x, step.b.reduce("max", x, [-1]))
    powers = step("exp", shifted)
    total = bfloat16.rounded(step.b, step.b.reduce("sum", powers, [-1]))
    if step.node.op == "LogSoftmax":
        return step("sub", shifted, step("log", total))
    return step("mul", powers, step("div", 1, total))


def _truncate_div(step: _Steps, x: Node, y: Node) -> Node:
    quotient = step("div", x, y)
    return where(step.b, "less", quotient, 0, *(step.b.elementwise(side, quotient) for side in ("ceil", "floor")))


def _times_logarithm(step: _Steps, x: Node, y: Node) -> Node:
    return where(step.b, "equal", x, 0, 0, step("mul", x, step(step.node.op[1:-1], y)))


def _add_all(step: _Steps, *addends: Node) -> Node:
    """The kernel sums up to nine at once, and then adds the others in groups of eight."""
    require_equal_sizes(step.b, addends)
    add, first = functools.partial(step, "add"), (len(addends) - 2) % 8 + 2
    groups = [addends[:first], *(addends[start : start + 8] for start in range(first, len(addends), 8))]
    return functools.reduce(add, [functools.reduce(add, group) for group in groups])


def _range(step: _Steps, *scalars: Node) -> Node:
    b = step.b
    start, limit, delta = (b.reshape(x, ()) for x in scalars)
    require(delta.constant is None or bool(delta.constant != 0), "delta must not be 0")
    count = b.cast(b.elementwise("ceil", step("div", step("sub", limit, start), delta)), np.int64)
    positions = bfloat16.rounded(b, b.positions(b.size(b.elementwise("max", count, 0)), dtype=np.float32))
    return step("add", step("mul", positions, delta), start)


_UNARY: dict[str, Callable[[_Steps, Node], Node]] = {
    "Sigmoid": _sigmoid,
    "Elu": _elu,
    "Selu": _selu,
    "Softplus": _softplus,
    "Softsign": lambda step, x: step("div", x, step("add", step.b.elementwise("abs", x), 1)),
    "LeakyRelu": lambda step, x: step("leaky_relu", x, step.number(step.node.number("alpha", 0.2))),
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
}
_BINARY: dict[str, Callable[[_Steps, Node, Node], Node]] = {
    "FloorDiv": lambda step, x, y: step.b.elementwise("floor", step("div", x, y)),
    "TruncateDiv": _truncate_div,
    "SquaredDifference": lambda step, x, y: step("mul", *[step("sub", x, y)] * 2),
    "Xlogy": _times_logarithm,
    "Xlog1py": _times_logarithm,
}


def translate_bfloat16(b: FoldingBuilder, node: TensorFlowNode, inputs: Sequence[Node]) -> Outputs:
    attribute = next((name for name in _RESULT_ATTRIBUTES if name in node), "")
    if attribute not in node.bfloat16_attributes or node.op in _GIVE_FLOAT32 or not rounds_to_bfloat16():
        return as_list(BUILT_IN[node.op](b, node, inputs))
    if len(inputs) == 1 and node.op in _UNARY:
        return _UNARY[node.op](_Steps(b, node), *inputs)
    if len(inputs) == 2 and node.op in _BINARY:
        return _BINARY[node.op](_Steps(b, node), *inputs)
    if len(inputs) == 3 and node.op == "Range":
        return _range(_Steps(b, node), *inputs)
    if inputs and node.op == "AddN":
        return _add_all(_Steps(b, node), *inputs)
    results = as_list(BUILT_IN[node.op](b, node, inputs))
    if node.op in _TRUNCATING:
        return bfloat16.rounded(b, results[0], toward_zero=True)
    count = 1 if node.op in _GIVE_FLOAT32_STATISTICS else len(results)
    return [
        bfloat16.rounded_result(b, x, inputs) if port < count and x.dtype == np.float32 else x
        for port, x in enumerate(results)
    ]
