"""Where a value may be rounded otherwise than the model spells it. An op that is not listed here forbids it.

There are two known reasons why a change in the last bits does no harm: nothing after it can amplify it, or those
bits are already unspecified, since they come from a long sum that each back end takes in another order.
"""

from enum import IntEnum
from functools import cached_property

import numpy as np

from tf2ir.ir import Graph, Node, ops

LARGEST_GAIN = 2.0**12
"""A larger factor makes a step of a smooth curve, and adding a larger constant is a way to round."""

_SAMPLED_WEIGHTS = 512
_LONGEST_SEARCH = 32

_MOVES = {"reshape", "transpose", "broadcast", "slice", "pad", "gather", "depth_to_space", "space_to_depth"}
_UNBOUNDED = {"add", "sub", "mul", "div", "neg", "abs", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh", "hard_swish"}
_KEEPS_BLUR = _MOVES | _UNBOUNDED | {"pool", "resize", "normalize", "reduce"}
_SMOOTH = _KEEPS_BLUR | {
    *("conv", "dot", "concat", "softmax", "max", "min", "clip", "select", "pow", "cast", "elu", "softplus"),
    *("exp", "expm1", "sin", "cos", "tanh", "sigmoid", "hard_sigmoid", "erf", "erfc"),
}


class Exposure(IntEnum):
    """What can become of a small error in a value."""

    NONE = 0
    """Only smooth ops lie between it and the outputs."""
    MIXED = 1
    """A step or a pole follows, but only after a trained layer, a norm or a global pool has mixed it with others."""
    FULL = 2
    """It may reach a step, a pole or an unknown op as it is."""


class Rounding:
    """The analysis of one graph. The outputs of a loop's or a branch's body are exposed to whatever is outside."""

    def __init__(self, graph: Graph, is_body: bool = False) -> None:
        self._graph = graph
        self._at_outputs = Exposure.FULL if is_body else Exposure.NONE

    def exposure(self, node: Node) -> Exposure:
        return self._exposures.get(node, Exposure.NONE)

    def may_respell(self, node: Node, source: Node) -> bool:
        """Whether the node may be computed from `source` by a formula that is equal but for its rounding."""
        return node.dtype != np.float16 and (is_blurred(source) or self.exposure(node) == Exposure.NONE)

    def may_add_noise(self, layer: Node) -> bool:
        """Whether a kernel may let the rounding errors of one cell of a conv's result reach its neighbours."""
        exposure = self.exposure(layer)
        return exposure == Exposure.NONE or (exposure == Exposure.MIXED and is_trained(layer))

    @cached_property
    def _exposures(self) -> dict[Node, Exposure]:
        found = dict.fromkeys(self._graph.outputs.values(), self._at_outputs)
        for node in reversed(self._graph.nodes):
            if node.operands and (exposure := _before(node, found.get(node, Exposure.NONE))):
                for operand in node.operands:
                    found[operand] = max(exposure, found.get(operand, exposure))
        return found


def _before(node: Node, after: Exposure) -> Exposure:
    """The exposure of a node's operands, given that of its result."""
    if not _is_smooth(node):
        return Exposure.FULL
    if node.kind == "normalize" or (after == Exposure.FULL and _mixes(node)):
        return Exposure.MIXED
    return after


def _is_smooth(node: Node) -> bool:
    """Whether the op is known to give a small change for a small change of its float operands."""
    kind = node.kind
    if kind not in _SMOOTH or node.dtype not in (np.float32, np.float64):
        return False
    if kind in ("div", "pow"):
        second = node.operands[1].constant
        return second is not None and bool(np.all(second >= 1 if kind == "pow" else abs(second) >= 1 / LARGEST_GAIN))
    if kind in ("add", "sub", "mul"):
        constants = (x.constant for x in node.operands if x.constant is not None)
        return all(np.abs(constant).max(initial=0) <= LARGEST_GAIN for constant in constants)
    return True


def _mixes(node: Node) -> bool:
    match node.op:
        case ops.Reduce("mean", axes):
            return len(axes) > 1
        case ops.Conv() as op:
            return node.operands[1].shape[op.kernel_layout.index("I")] != 1 and is_trained(node)
    return is_trained(node)


def is_trained(layer: Node) -> bool:
    """Whether a conv or a dense layer sums products that round, so that its last bits depend on the sum's order.

    Weights that a person chose do not pass: they are few, or lie on a coarse binary grid, and their sums can be exact.
    """
    if not isinstance(layer.op, ops.Conv | ops.Dot) or (weights := layer.operands[1].constant) is None:
        return False
    outputs = weights.shape[layer.op.kernel_layout.index("O") if isinstance(layer.op, ops.Conv) else -1]
    if weights.dtype.kind != "f" or not weights.size or weights.size < 3 * outputs:
        return False
    scattered = np.arange(min(weights.size, _SAMPLED_WEIGHTS)) * 1_000_003 % weights.size
    sample = np.abs(weights[np.unravel_index(scattered, weights.shape)], dtype=np.float64)
    if not np.isfinite(sample).all() or len(set(sample.tolist())) < 6:
        return False
    return bool(np.any(np.ldexp(sample, 12 - np.frexp(sample.max())[1]) % 1))


def is_blurred(node: Node) -> bool:
    """Whether a value holds the result of a trained layer, which nothing since can have snapped to round numbers."""
    nearby = [node]
    for value in nearby:
        if is_trained(value):
            return True
        if len(nearby) < _LONGEST_SEARCH and value.kind in _KEEPS_BLUR and _is_smooth(value):
            nearby += [operand for operand in value.operands if operand.operands]
    return False
