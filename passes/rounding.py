"""Where floating-point arithmetic may be reordered or approximated. An op that is not listed here forbids it.

There are two known reasons why a change in the last bits does no harm: nothing after it can amplify it, or those
bits are already unspecified, since they come from a long sum that each back end takes in another order.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import IntEnum
from functools import lru_cache

import numpy as np

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.frozen import cached_property
from tf2ir.ir.ops.control import Control, Loop
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array

LARGEST_GAIN = 2.0**12
"""A larger factor makes a smooth curve as good as discontinuous, and adding a larger constant is a way to round."""
LARGEST_CANCELLED = 256
"""Adding and removing a term that is this many times what remains is a way to round, which algebra would undo."""

_LEAST_EPSILON = LARGEST_GAIN**-2
_SAMPLED_WEIGHTS = 512
_LONGEST_SEARCH = 32

_SUMS = {"add", "sub", "conv", "dot", "recurrent"}
_UNBOUNDED = {"add", "sub", "mul", "div", "neg", "abs", "relu", "leaky_relu", "silu", "gelu", "gelu_tanh", "hard_swish"}
_KEEPS_LAST_BITS = (
    (ops.DATA_MOVERS - {"concat"}) | _UNBOUNDED | {"pool", "resize", "normalize", "rms_normalize", "reduce"}
)
_SMOOTH = _KEEPS_LAST_BITS | {
    *("conv", "dot", "concat", "softmax", "max", "min", "clip", "select", "pow", "cast", "elu", "softplus"),
    *("exp", "expm1", "sin", "cos", "tanh", "sigmoid", "hard_sigmoid", "erf", "erfc"),
    *("recurrent", "attention", "scatter", "cumulate", "fft", "sqrt", "rsqrt"),
}


class Sensitivity(IntEnum):
    """What can become of a small error in a value."""

    NONE = 0
    """Only smooth ops lie between it and the outputs."""
    MIXED = 1
    """A discontinuity or a singularity follows, but only after a trained layer, a norm or a mean has mixed it."""
    FULL = 2
    """It may reach a discontinuity, a singularity or an unknown op unchanged."""


class Rounding:
    """The analysis of a graph and of the bodies in it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def sensitivity(self, node: Node) -> Sensitivity:
        return self._sensitivities.get(node, Sensitivity.NONE)

    def needs_precision(self, node: Node, if_unknown: Sensitivity) -> bool:
        """Whether a function's small results must keep their digits. So must a tail that reaches an output."""
        if node.dtype == np.float16:  # The usual forms are right to its last digit.
            return False
        shows_tail = node.kind in ("sigmoid", "silu", "gelu", "gelu_tanh") and node in self._shown
        return shows_tail or self._sensitivities.get(node, if_unknown) == Sensitivity.FULL

    @cached_property
    def _shown(self) -> Collection[Node]:
        """The values that reach an output with no larger one added, so that all their digits show."""
        return closure(self._graph.outputs.values(), lambda node: () if node.kind in _SUMS else node.operands)

    def may_reassociate(self, node: Node, source: Node) -> bool:
        """Whether the node may be computed from `source` by a formula that is equal but for its rounding."""
        return node.dtype != np.float16 and (
            has_unspecified_rounding(source) or self.sensitivity(node) == Sensitivity.NONE
        )

    def may_add_noise(self, layer: Node) -> bool:
        """Whether a kernel may let the rounding errors of one element of a conv's result reach its neighbours."""
        sensitivity = self.sensitivity(layer)
        return sensitivity == Sensitivity.NONE or (sensitivity == Sensitivity.MIXED and is_trained(layer))

    @cached_property
    def _sensitivities(self) -> dict[Node, Sensitivity]:
        found: dict[Node, Sensitivity] = defaultdict(lambda: Sensitivity.NONE)
        _spread(self._graph, found)
        return found


def _raise_to(nodes: Iterable[Node], sensitivity: Sensitivity, found: dict[Node, Sensitivity]) -> None:
    if sensitivity != Sensitivity.NONE:
        for node in nodes:
            found[node] = max(found[node], sensitivity)


def _spread(graph: Graph, found: dict[Node, Sensitivity]) -> None:
    """Work back from the outputs."""
    for node in reversed(graph.nodes):
        if isinstance(node.op, Control):
            _spread_through(node, node.op, found)
        elif node.operands:
            _raise_to(node.operands, _before(node, found[node]), found)


def _spread_through(node: Node, op: Control, found: dict[Node, Sensitivity]) -> None:
    """A body's outputs are as sensitive as the op's results, and as what the next iteration does with them."""
    count = op.carried_count if isinstance(op, Loop) else 0
    for body in op.bodies:
        inputs, seen = list(body.inputs.values()), None
        carried = [x for x in inputs[:count] if x.dtype.kind == "f"]
        while seen != (sensitivity := max(found[x] for x in (node, *carried))):
            _raise_to([*body.outputs.values(), *carried], seen := sensitivity, found)
            _spread(body, found)
        for operand, inside in zip(reversed(node.operands), reversed(inputs), strict=False):
            _raise_to([operand], found[inside], found)


def _before(node: Node, after: Sensitivity) -> Sensitivity:
    """The sensitivity of a node's operands, given that of its result."""
    if node.kind == "result":
        return after if node.dtype.kind == "f" else Sensitivity.NONE  # what makes an integer is discontinuous itself
    if not _is_smooth(node):
        return Sensitivity.FULL
    if isinstance(node.op, ops.Norm) and node.op.epsilon < _LEAST_EPSILON:
        return Sensitivity.MIXED
    return Sensitivity.MIXED if after == Sensitivity.FULL and _mixes(node) else after


def _is_smooth(node: Node) -> bool:
    """Whether the op is known to give a small change for a small change of its float operands."""
    kind = node.kind
    if kind not in _SMOOTH or (node.operands[0] if kind == "recurrent" else node).dtype not in (np.float32, np.float64):
        return False
    if kind in ("sqrt", "rsqrt") or (kind == "div" and node.operands[1].kind == "sqrt"):
        return _is_raised_variance((node.operands[1] if kind == "div" else node).operands[0])
    if kind in ("div", "pow"):
        second = node.operands[1].constant
        return second is not None and bool(np.all(second >= 1 if kind == "pow" else abs(second) >= 1 / LARGEST_GAIN))
    if kind in ("add", "sub", "mul"):
        constants = (x.constant for x in node.operands if x.constant is not None)
        return all(np.abs(constant).max(initial=0) <= LARGEST_GAIN for constant in constants)
    return True


def _is_raised_variance(node: Node) -> bool:
    """Whether a value is a mean of squares, or else not negative, plus an epsilon that keeps its root from zero."""
    if node.kind != "add" or (epsilon := node.operands[1].constant) is None or np.any(epsilon < _LEAST_EPSILON):
        return False
    x = node.operands[0]
    x = x.operands[0] if x.kind == "reduce" else x
    is_square = x.kind == "mul" and x.operands[0] is x.operands[1]
    return is_square or x.kind == "relu" or (x.kind == "max" and np.all(x.operands[1].constant == 0).item())


def _mixes(node: Node) -> bool:
    match node.op:
        case ops.Norm():
            return True
        case ops.Reduce("mean", axes):
            return len(axes) > 1
        case ops.Conv() as op:
            return node.operands[1].shape[op.kernel_layout.index("I")] != 1 and is_trained(node)
    return is_trained(node)


def is_moderate(factor: float) -> bool:
    """Whether a few such factors in a row leave ordinary values far from overflow and underflow."""
    return bool(1 / LARGEST_GAIN <= abs(factor) <= LARGEST_GAIN)


def is_trained(layer: Node) -> bool:
    """Whether a conv, dense or recurrent layer sums products that round, so that the sum's order shows.

    Weights that a person chose do not pass: they are few, or lie on a coarse binary grid, and their sums can be exact.
    """
    if not isinstance(layer.op, ops.Conv | ops.Dot | ops.Recurrent) or (weights := layer.operands[1].constant) is None:
        return False
    outputs = weights.shape[layer.op.kernel_layout.index("O") if isinstance(layer.op, ops.Conv) else -1]
    return weights.size >= 3 * outputs and _looks_trained(weights, 8 if weights.size >= 8 * outputs else 16)


def _looks_trained(weights: Array, distinct: int) -> bool:
    if weights.dtype.kind != "f" or not weights.size:
        return False
    sample = np.abs(weights[_scattered(weights.shape)], dtype=np.float64)
    largest = float(sample.max())
    if not math.isfinite(largest) or not any(len(set(part.tolist())) >= distinct for part in (sample[:32], sample)):
        return False
    in_units = np.ldexp(sample, 12 - math.frexp(largest)[1])
    return bool((in_units != np.floor(in_units)).any())


@lru_cache(256)
def _scattered(shape: tuple[int, ...]) -> tuple[Array, ...]:
    size = math.prod(shape)
    return np.unravel_index(np.arange(min(size, _SAMPLED_WEIGHTS)) * 1_000_003 % size, shape)


def has_unspecified_rounding(node: Node) -> bool:
    """Whether a value comes from a trained layer through smooth ops, so that its last bits depend on a sum's order."""
    nearby = [node]
    for value in nearby:
        if is_trained(value):
            return True
        if len(nearby) < _LONGEST_SEARCH and value.kind in _KEEPS_LAST_BITS and _is_smooth(value):
            nearby += [operand for operand in value.operands if operand.operands]
    return False


def holds_embeddings(node: Node) -> bool:
    """Whether each row of a value is, or has had added, a row of a trained table. Its sum then depends on the order."""
    nearby = [node]
    for value in nearby:
        if (table := value.constant) is not None and table.size and _looks_trained(table[(-1,) * (table.ndim - 1)], 16):
            return True
        picks_rows = isinstance(value.op, ops.Gather) and value.op.axis < value.rank - 1
        is_passed = picks_rows or value.kind in ("add", "mul", "reshape", "broadcast", "slice")
        if len(nearby) < _LONGEST_SEARCH and is_passed and _is_smooth(value):
            nearby += [x for x in value.operands if x.dtype == node.dtype and x.shape[-1:] == node.shape[-1:]]
    return False
