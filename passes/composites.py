"""Spells the composite ops in simpler ones, for a back end that lacks them."""

import math
from collections.abc import Callable

import numpy as np

from tf2ir.ir import Builder, Graph, Node, ops, rewrite
from tf2ir.ir.window import reorder


def expand_composites(graph: Graph, keep: Callable[[Node], bool] = lambda node: False) -> Graph:
    """Replace each op in `COMPOSITES` that `keep` does not ask for. Follow it with `fold_constants`."""

    def expand(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if node.kind not in COMPOSITES or keep(node):
            return None
        if node.dtype == np.float16 and node.kind not in _EXACT_IN_HALF:
            operands = tuple(b.cast(operand, np.float32) for operand in operands)
        arguments = operands if isinstance(node.op, ops.Elementwise) else (node.op, *operands)
        return b.cast(COMPOSITES[node.kind](b, *arguments), node.dtype)

    return rewrite(graph, expand)


def _clip(b: Builder, x: Node, low: Node | float, high: Node | float) -> Node:
    return b.elementwise("min", b.elementwise("max", x, low), high)


def _where_positive(b: Builder, x: Node, otherwise: Node) -> Node:
    return b.elementwise("select", b.elementwise("greater", x, 0), x, otherwise)


def _softplus(b: Builder, x: Node) -> Node:
    decay = b.elementwise("exp", b.elementwise("neg", b.elementwise("abs", x)))
    return b.add(b.elementwise("max", x, 0), b.elementwise("log1p", decay))


def _gelu(b: Builder, x: Node) -> Node:
    return b.mul(b.mul(x, b.add(b.elementwise("erf", b.div(x, math.sqrt(2))), 1)), 0.5)


def _gelu_tanh(b: Builder, x: Node) -> Node:
    inner = b.mul(b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715)), math.sqrt(2 / math.pi))
    return b.mul(b.mul(x, b.add(b.elementwise("tanh", inner), 1)), 0.5)


def _hard_sigmoid(b: Builder, x: Node) -> Node:
    return b.div(_clip(b, b.add(x, 3), 0, 6), 6)


def _normalize(b: Builder, op: ops.Normalize, x: Node) -> Node:
    centred = b.sub(x, b.reduce("mean", x, op.axes))
    variance = b.reduce("mean", b.mul(centred, centred), op.axes)
    return b.div(centred, b.elementwise("sqrt", b.add(variance, op.epsilon)))


def _softmax(b: Builder, op: ops.Softmax, x: Node) -> Node:
    shifted = b.sub(x, b.reduce("max", x, [op.axis]))
    powers = b.elementwise("exp", shifted)
    total = b.reduce("sum", powers, [op.axis])
    return b.sub(shifted, b.elementwise("log", total)) if op.log else b.div(powers, total)


def _fake_quantize(b: Builder, op: ops.FakeQuantize, x: Node, low: Node, high: Node) -> Node:
    first, last = op.levels
    # An empty range gives zeros: its step is 0, and a stand-in width keeps the quotients finite.
    width = b.sub(high, low)
    safe_width = b.elementwise("select", b.elementwise("equal", width, 0), 1, width)
    step, safe_step = b.div(width, last - first), b.div(safe_width, last - first)
    exact_zero = _clip(b, b.sub(first, b.div(low, safe_step)), first, last)
    whole = b.elementwise("floor", exact_zero)
    zero_point = b.add(whole, b.cast(b.elementwise("greater_equal", b.sub(exact_zero, whole), 0.5), x.dtype))
    bottom, top = (b.mul(b.sub(level, zero_point), step) for level in op.levels)
    shifted = b.sub(b.elementwise("max", b.elementwise("min", x, top), bottom), bottom)
    scaled = b.mul(shifted, b.div(last - first, safe_width)) if op.by_inverse else b.div(shifted, safe_step)
    return b.mul(b.elementwise("floor", b.add(b.sub(scaled, b.sub(zero_point, first)), 0.5)), step)


def _depth_to_space(b: Builder, op: ops.DepthToSpace, x: Node) -> Node:
    image, block = b.transpose(x, reorder(op.layout, "NHWC")), op.block
    batch, height, width, depth = image.shape
    channels = depth // block**2
    blocks = b.transpose(b.reshape(image, (batch, height, width, block, block, channels)), (0, 1, 3, 2, 4, 5))
    return b.transpose(b.reshape(blocks, (batch, height * block, width * block, channels)), reorder("NHWC", op.layout))


def _space_to_depth(b: Builder, op: ops.SpaceToDepth, x: Node) -> Node:
    image, block = b.transpose(x, reorder(op.layout, "NHWC")), op.block
    batch, height, width, channels = image.shape
    rows, columns = height // block, width // block
    blocks = b.transpose(b.reshape(image, (batch, rows, block, columns, block, channels)), (0, 1, 3, 2, 4, 5))
    return b.transpose(b.reshape(blocks, (batch, rows, columns, channels * block**2)), reorder("NHWC", op.layout))


COMPOSITES: dict[str, Callable[..., Node]] = {
    "relu": lambda b, x: b.elementwise("max", x, 0),
    "clip": _clip,
    "leaky_relu": lambda b, x, slope: _where_positive(b, x, b.mul(x, slope)),
    "elu": lambda b, x: _where_positive(b, x, b.elementwise("expm1", x)),
    "softplus": _softplus,
    "silu": lambda b, x: b.mul(x, b.elementwise("sigmoid", x)),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda b, x: b.mul(x, _hard_sigmoid(b, x)),
    "normalize": _normalize,
    "softmax": _softmax,
    "fake_quantize": _fake_quantize,
    "depth_to_space": _depth_to_space,
    "space_to_depth": _space_to_depth,
}
"""By `Node.kind`. No spelling uses another composite."""

_EXACT_IN_HALF = {"relu", "clip", "leaky_relu", "depth_to_space", "space_to_depth"}
