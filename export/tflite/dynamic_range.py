"""The rule that finds dynamic-range layers again: float data that is rounded to 8 bits, to meet int8 weights."""

from functools import lru_cache

import numpy as np

from tf2ir.export.integer_layers import channel_axis, varies_only_along
from tf2ir.export.size_operands import INT32
from tf2ir.export.tflite import arithmetic, spatial
from tf2ir.export.tflite.lowering import FLOAT, LiteLowering
from tf2ir.export.tflite.quantized import INT8, per_channel
from tf2ir.ir import Builder, Graph, Node, TensorType, ops, patterns
from tf2ir.ir.tensor_type import Array, static
from tf2ir.ir.terms import as_array
from tf2ir.passes import optimize
from tf2ir.passes.bounds import bounds
from tf2ir.runtime.reference.quantized import quantize_dynamically

_STEPS, _SCALE = patterns.anything(), patterns.anything()
_WEIGHTS, _FACTOR = (patterns.anything(lambda x: x.constant is not None) for _ in range(2))
_WIDENED = patterns.op("cast", _STEPS).where(lambda x: x.operands[0].dtype.kind != "f") | _STEPS
_SUMS = patterns.op(("conv", "dot"), _WIDENED, _WEIGHTS).where(lambda x: x.dtype == INT32)
_LAYER = patterns.op("cast", _SUMS) * (_SCALE * _FACTOR)


def dynamic_range_layer(b: LiteLowering, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    if result.dtype != FLOAT or not (found := _LAYER.match(b.source)):
        return None
    layer, factor, weights = found[_SUMS], found[_FACTOR], np.asarray(found[_WEIGHTS].constant)
    channels = channel_axis(layer)
    if not varies_only_along(factor, range(channels, channels + 1)) or np.abs(weights).max(initial=0) > 127:
        return None
    axes = tuple(range(1, layer.rank)) if layer.kind == "conv" else (channels,)
    for asymmetric in (False, True):
        if x := _quantized_data(found[_STEPS], found[_SCALE], axes, asymmetric):
            scales, integers = np.ravel(np.asarray(factor.constant)), b.constant(weights.astype(INT8))
            return _native(b, layer, result, b.lowered[x], integers, scales, asymmetric)
    return None


def _native(
    b: LiteLowering, layer: Node, result: TensorType, x: Node, weights: Node, scales: Array, asymmetric: bool
) -> Node | None:
    """A conv has no option for how it rounds its data. That follows from its kind and from its scales."""

    def labelled(integers: Node, axis: int) -> Node:
        return b.labelled(integers, per_channel(INT8, scales, axis))

    if not isinstance(op := layer.op, ops.Conv):
        if weights.rank > 2:
            return None
        return arithmetic.fully_connected(b, result, x, labelled(b.transpose(weights, (1, 0)), 0), None, asymmetric)
    is_transposed, is_depthwise = set(op.window.input_dilations) != {1}, weights.shape[op.kernel_layout.index("I")] == 1
    is_always_asymmetric = is_transposed or op.groups > 1 or scales.min() < scales.max()
    is_cropped = not is_transposed and any(isinstance(n, int) and n < 0 for pair in op.window.pads for n in pair)
    if not spatial.takes_integers(op, weights) or is_cropped:
        return None
    if asymmetric != is_always_asymmetric and not (asymmetric and is_depthwise):
        return None
    if asymmetric:
        scales = np.resize(scales, static(result.shape[-1]))
    parts = spatial.Layer(labelled, prefers_depthwise=asymmetric and not is_always_asymmetric)
    return spatial.native_conv(b, op, result, x, weights, parts)


def _quantized_data(steps: Node, scale: Node, axes: tuple[int, ...], asymmetric: bool) -> Node | None:
    """The value from which `quantize_dynamically` computes these two, if it does."""
    shape = tuple(1 if size == 1 else 2 for size in steps.shape)
    for is_signed in (True, False):
        for formula in _formulas(shape, axes, asymmetric, is_signed):
            pairs: dict[Node, Node] = {}
            if _fits(formula.outputs["steps"], steps, pairs) and _fits(formula.outputs["scale"], scale, pairs):
                x = pairs[formula.inputs["x"]]
                return x if is_signed or bounds(x)[0] >= 0 else None
    return None


@lru_cache
def _formulas(shape: tuple[int, ...], axes: tuple[int, ...], asymmetric: bool, is_signed: bool) -> tuple[Graph, Graph]:
    """The formula as the passes leave it, and as a reader builds it."""
    b = Builder()
    steps, scale = quantize_dynamically(as_array(b, b.input("x", FLOAT, shape)), axes, asymmetric, is_signed)
    graph = b.finish({"steps": steps.node, "scale": scale.node})
    return optimize(graph), graph


def _fits(part: Node, node: Node, pairs: dict[Node, Node]) -> bool:
    """Whether a node computes what a part of a formula does. `pairs` gathers the node for each part."""
    if part.constant is not None:
        return node.dtype == part.dtype and node.scalar == part.scalar
    is_alike = part not in pairs and (not part.operands or part.op == node.op)
    if is_alike and all(_fits(*pair, pairs) for pair in zip(part.operands, node.operands, strict=False)):
        pairs[part] = node
    return pairs.get(part) is node
