"""Chooses the nodes that compute in float16.

The layers do, and the ops that are listed as safe follow their operands. No data is at hand, so the activations of a
trained model are taken to be of ordinary size, and only what the graph itself does to that size is followed.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tf2ir.ir import Graph, Node, TupleType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.control import Loop
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import all_nodes
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.rounding import is_trained

_LARGEST, _LEAST_NORMAL = float(np.finfo(np.float16).max), float(np.finfo(np.float16).smallest_normal)
_ORDINARY = 2.0**10
"""A value that is scaled by more than this, up or down, leaves too little of float16's range."""
_UNBOUNDED = 2.0**16
"""The scale that is assumed of a square, an exponential, a size, and a sum of unknown length."""
_COARSE = 2.0**5
"""Adding this much in float16 is a way to round an ordinary value."""
_BOX_COORDINATES = 4

_LAYERS = (ops.Conv, ops.Dot, ops.Recurrent)
_ARITHMETIC = {"add", "sub", "mul", "div"}
_NORMS = {"normalize", "rms_normalize"}
_SQUASHING = {"sigmoid", "tanh", "hard_sigmoid", "erf"}
_BOUNDED = {*_NORMS, *_SQUASHING, "softmax", "sin", "cos", "atan", "atan2", "asin", "acos", "erfc", "sign"}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal"}
_FOLLOWERS = {
    *(*ops.DATA_MOVERS, *_ARITHMETIC, *_SQUASHING, "pool", "resize", "cast", "select", "max", "min", "clip"),
    *("abs", "neg", "relu", "leaky_relu", "elu", "softplus", "silu", "gelu", "gelu_tanh", "hard_swish"),
    *_COMPARISONS,
}
_NEED_ALL_DIGITS = {
    *("floor", "ceil", "round", "sign", "mod", "sin", "cos", "log", "equal", "not_equal", "fft"),
    *("top_k", "non_max_suppression", "quantize", "fake_quantize"),
}


class Value(NamedTuple):
    """What is known of a float value."""

    is_narrow: bool = False
    is_activation: bool = False
    """Whether it comes from a layer with float weights. The model's inputs may have any size."""
    is_delicate: bool = False
    """Whether it keeps its dtype until a layer reads it, as a count or a coordinate must."""
    scale: float = 1.0
    """By how much the graph has scaled it from an ordinary size."""

    @property
    def is_ordinary(self) -> bool:
        return 1 / _ORDINARY <= self.scale <= _ORDINARY


def merged(values: Sequence[Value]) -> Value:
    """What is known of a value that is not narrowed, and is made of these."""
    is_activation, is_delicate = any(x.is_activation for x in values), any(x.is_delicate for x in values)
    return Value(False, is_activation, is_delicate, max((x.scale for x in values), default=1.0))


def is_float(node: Node) -> bool:
    return not isinstance(node.type, TupleType) and node.dtype.kind == "f"


class Chooser:
    """Knows what becomes of each value of a graph and its bodies, and so decides on one node after another."""

    def __init__(self, graph: Graph) -> None:
        nodes = list(all_nodes(graph))
        sources = _sources(nodes)
        self._biases = {node.operands[0]: node for node in nodes if _is_bias(node)}
        layers = (node for node in nodes if isinstance(node.op, _LAYERS))
        self._before_a_layer = closure((x for node in layers for x in node.operands), sources.__getitem__)
        self._exact = _deciding(filter(_needs_all_digits, nodes), sources)

    def choose(self, node: Node, values: dict[Node, Value]) -> Value:
        """Decide on a node that has no bodies. `values` holds what is known of the earlier ones."""
        floats = [x for x in node.operands if is_float(x)]
        variables = [values[x] for x in floats if _weights(x) is None]
        if is_float(node) and node.dtype == np.float16:
            return Value(True, True)
        if isinstance(node.op, _LAYERS) and floats:
            return self._layer(node, floats, merged(variables))
        if not floats:
            is_count = node.kind == "iota" or (node.kind == "cast" and node.operands[0].dtype.itemsize > 1)
            is_size = node.kind == "cast" and node.operands[0].kind == "dims"
            return Value(is_delicate=is_count, scale=_UNBOUNDED if is_size else 1.0)
        if not variables and _is_lookup(node) and node not in self._exact and _holds_constants(node):
            return Value(True, True)
        known = merged(variables)
        result = known._replace(scale=_scale(node, known, values))
        if node.kind in _BOUNDED:
            result = result._replace(is_delicate=False)
        if not _follows(node) or node in self._exact or not _holds_constants(node):
            return result._replace(is_delicate=node.kind not in _BOUNDED)
        if known.is_delicate or not known.is_ordinary or not result.is_ordinary or not variables:
            return result
        return result._replace(is_narrow=self._is_worth_it(node, variables))

    def _layer(self, node: Node, floats: Sequence[Node], known: Value) -> Value:
        if any(map(_is_quantized, floats)):  # A cast would keep an engine from running it on integers.
            return Value()
        bias = self._biases.get(node)
        holds_weights = _holds_constants(node) and (bias is None or _holds_constants(bias))
        is_safe = holds_weights and known.is_ordinary and node not in self._exact
        gain = 1.0
        if (rows := _rows(node)) is not None and rows.size:
            gain = float(np.linalg.norm(rows)) / math.sqrt(rows.size / len(rows))
            # A scaling of the model's inputs may be folded into these weights, and then those inputs are huge.
            is_safe &= known.is_activation or _are_normal(np.abs(rows).max(axis=1) / 4)
        scale = known.scale * (gain if 0 < gain < math.inf else 1.0)
        if is_safe and scale <= _ORDINARY:
            return Value(True, True)
        if isinstance(node.op, ops.Recurrent) and node.op.activations[-1] == "tanh":
            scale = 1.0
        return Value(False, True, True, scale if known.is_activation else max(scale, 1.0))

    def _is_worth_it(self, node: Node, variables: Sequence[Value]) -> bool:
        """Whether to narrow an op that could be. Before the first layer and after the last, there is little to gain."""
        if _is_bias(node):
            return variables[0].is_narrow
        if node in self._before_a_layer:
            return any(x.is_activation for x in variables) and not _is_affine_of_norm(node)
        # What scales and shifts the last layer's result makes coordinates, or other quantities with units.
        decodes = node.kind in _ARITHMETIC and len(variables) == 1
        return all(x.is_narrow for x in variables) and not decodes and node.kind != "sigmoid"


def may_skip_rounding(graph: Graph) -> set[Node]:
    """The nodes whose float16 results an engine may hand on unrounded: those around layers that decide nothing."""
    nodes = list(all_nodes(graph))
    sources, users = _sources(nodes), defaultdict[Node, list[Node]](list)
    for node in nodes:
        for x in sources[node]:
            users[x].append(node)
    layers = [node for node in nodes if isinstance(node.op, (*_LAYERS, ops.Attention))]
    around = closure(layers, sources.__getitem__) | closure(layers, users.__getitem__)
    rounding = [
        node for node in nodes if _needs_all_digits(node) or node.kind in _COMPARISONS or rounds_by_adding(node)
    ]
    return around.keys() - {*_deciding(rounding, sources), *rounding}


def _deciding(targets: Iterable[Node], sources: Mapping[Node, list[Node]]) -> Collection[Node]:
    """The values whose last digits reach the targets. Those of a trained layer's result are noise anyway."""

    def decided_by(node: Node) -> list[Node]:
        return [x for x in sources[node] if is_float(x) and not is_trained(x.operands[0] if _is_bias(x) else x)]

    return closure((x for node in targets for x in decided_by(node)), decided_by)


def rounds_by_adding(node: Node) -> bool:
    if node.kind not in ("add", "sub") or node.dtype != np.float16:
        return False
    is_learned = _is_bias(node) and node.operands[1].splat is None
    return not is_learned and any(x.constant is not None and _peak(x.constant) >= _COARSE for x in node.operands)


def _sources(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """The values from which each is computed, into bodies and out of them."""
    sources: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        if isinstance(node.op, ops.Result) and (bodies := node.operands[0].op.bodies):
            sources[node] += (list(body.outputs.values())[node.op.index] for body in bodies)
        sources[node] += node.operands
        for body in node.op.bodies:
            inputs = list(body.inputs.values())
            carried = inputs[: node.op.carried_count] if isinstance(node.op, Loop) else []
            fed = zip(reversed(inputs), reversed(node.operands), strict=False)
            for inside, source in (*fed, *zip(carried, body.outputs.values(), strict=False)):
                sources[inside].append(source)
    return sources


def _needs_all_digits(node: Node) -> bool:
    if isinstance(node.op, ops.Reduce):
        return node.op.kind in ("argmax", "argmin")
    return node.kind in _NEED_ALL_DIGITS or (node.kind == "cast" and not is_float(node))


def _follows(node: Node) -> bool:
    """Whether the op gives about the same in float16, if its operands and its result fit."""
    match node.op:
        case ops.Reduce(kind):
            return kind not in ("sum", "prod")
        case ops.Scatter():
            return node.op.combine == "replace"
        case ops.Elementwise("div"):
            return _weights(node.operands[1]) is not None
        case ops.Elementwise("mul"):
            return node.operands[0] is not node.operands[1]
    return node.kind in _FOLLOWERS


def _scale(node: Node, known: Value, values: dict[Node, Value]) -> float:
    """Estimate the scale of an op's result."""
    kind, scale = node.kind, known.scale
    constants = [_peak(array) for x in node.operands if is_float(x) and (array := _weights(x)) is not None]
    if kind in _BOUNDED or kind in ("log", "log1p", "rsqrt"):
        return 1.0
    if kind == "mul" and any(x.kind == "rsqrt" for x in node.operands):  # As a rule it normalises.
        return 1.0
    if kind in ("exp", "expm1", "pow", "fft") or (kind == "mul" and node.operands[0] is node.operands[1]):
        return max(scale * scale, 1.0) * _UNBOUNDED
    if kind == "sqrt":
        return math.sqrt(scale)
    if kind == "cumulate" or (isinstance(node.op, ops.Reduce) and node.op.kind in ("sum", "prod")):
        x = node.operands[0]
        count = product(x.shape[axis] for axis in node.op.mixed_axes(x.type))
        return scale * (max(count, 1) if isinstance(count, int) else _UNBOUNDED)
    if kind == "div" and _weights(node.operands[1]) is None:
        divisor = values[node.operands[1]].scale
        return 1.0 if divisor > 1 else scale / max(divisor, 1 / _UNBOUNDED)
    if kind in ("mul", "div") and constants and constants[-1]:
        scale = scale * constants[-1] if kind == "mul" else scale / constants[-1]
        return scale if known.is_activation else max(scale, 1.0)
    if kind == "clip" and len(constants) == 2:
        return min(scale, max(*constants, 1.0))
    return max([scale, *constants])


def _weights(node: Node) -> Array | None:
    return (node.operands[0] if isinstance(node.op, ops.Broadcast) else node).constant


def _rows(layer: Node) -> Array | None:
    """A layer's weights, with a row for each input channel."""
    if (weights := layer.operands[1].constant) is None or not weights.size:
        return None
    axis = layer.op.kernel_layout.index("I") if isinstance(layer.op, ops.Conv) else -2
    return np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)


def _peak(array: Array) -> float:
    """The largest finite magnitude."""
    peak = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return peak if math.isfinite(peak) else _peak(array[np.isfinite(array)])


def _are_normal(array: Array) -> bool:
    return bool(np.all((array == 0) | ~(np.abs(array) < _LEAST_NORMAL)))


def _holds_constants(node: Node) -> bool:
    """Whether float16 holds an op's constants. Among weights, those that are tiny beside the others do not count."""
    arrays = [array for x in node.operands if is_float(x) and (array := _weights(x)) is not None]
    if isinstance(node.op, ops.Pad):
        arrays.append(np.asarray(node.op.value, np.float64))
    peaks = np.array([_peak(array) for array in arrays])
    is_precise = _is_bias(node) or all(map(_are_normal, arrays if node.kind == "div" else [peaks]))
    return is_precise and bool(np.all(peaks <= _LARGEST))


def _is_bias(node: Node) -> bool:
    if node.kind != "add" or not isinstance(node.operands[0].op, _LAYERS):
        return False
    return (bias := node.operands[1].constant) is not None and bias.size == max(bias.shape, default=1)


def _is_affine_of_norm(node: Node) -> bool:
    """Whether it is a norm's scale or offset, which engines run with the norm as one op."""
    while node.kind in ("add", "mul") and node.operands[1].constant is not None:
        node = node.operands[0]
    return node.kind in _NORMS


def _is_lookup(node: Node) -> bool:
    """Whether it takes rows of an embedding. A narrower table holds numbers or anchor boxes."""
    if node.kind not in ("gather", "slice") or (table := node.operands[0].constant) is None:
        return False
    return sum(size > _BOX_COORDINATES for size in table.shape) > 1


def _is_quantized(node: Node) -> bool:
    while node.op.moves_data:
        node = node.operands[0]
    return isinstance(node.op, ops.FakeQuantize | ops.Dequantize)
