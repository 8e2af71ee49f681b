"""Turns a model that was trained with FakeQuant into an int8 one. The ranges are the model's; nothing is calibrated."""

import math
from dataclasses import replace

import numpy as np

from tf2ir.export.integer_layers import channel_axis, varies_only_along
from tf2ir.export.tflite.quantized import INT8, fixed_result
from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.ops.quantized import QUANTIZED_FUNCTIONS
from tf2ir.ir.tensor_type import Array, static
from tf2ir.passes import quantization
from tf2ir.passes.constants import collapsed, fold_constants
from tf2ir.passes.decompose import Lowering, Rule, Stage, Target, lower
from tf2ir.passes.quantization import QuantParams
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.formulas import quantization_parameters

Integers = tuple[Node, QuantParams]
_LARGEST_WEIGHT, _LARGEST_BIAS = 127, 2**30


def to_int8(graph: Graph) -> Graph:
    """Each FakeQuant of activations becomes int8, and so do the ops between two of them."""
    rules = [
        Rule(ops.FakeQuantize, _fake_quantize, Stage.IDIOM),
        Rule((*sorted(ops.DATA_MOVERS), "pool", "resize", "reduce", "relu", "clip"), _keep_integers, Stage.IDIOM),
    ]
    return fold_constants(lower(graph, Target("int8", has=lambda node: True, rules=rules)))


def _integers(x: Node) -> Integers | None:
    """What a new node dequantizes, if it is an int8 activation."""
    if x.kind != "dequantize" or x.operands[0].dtype != INT8 or x.operands[0].constant is not None:
        return None
    integers, scale, zero_point = x.operands
    if scale.scalar is None or zero_point.scalar is None:
        return None
    return integers, QuantParams.of(INT8, scale.scalar, int(zero_point.scalar))


def _keep_integers(b: Lowering, op: ops.Op, result: TensorType, x: Node, *others: Node) -> Node | None:
    """An op that picks or averages elements stays in the quantization parameters of its operand."""
    if (found := _integers(x)) is None:
        return None
    integers, qparams = found
    match op:
        case ops.Pool("mean") | ops.Resize("linear") | ops.Reduce("mean"):
            y = quantization.in_fixed_point(b, op, qparams, found)
        case ops.Pad(_, mode, value) if mode != "constant" or value == 0:
            y = b.apply(replace(op, value=qparams.zero_point), integers)
        case ops.Elementwise() if limits := _limits(b.source):
            narrowed = qparams.between(*limits)
            y = b.elementwise("clip", integers, narrowed.low, narrowed.high)
        case ops.Concat() if all((part := _integers(z)) and part[1].matches(qparams) for z in others):
            y = b.apply(op, integers, *(z.operands[0] for z in others))
        case ops.Pool() | ops.Resize("nearest") | ops.Reduce("max" | "min"):
            y = b.apply(op, integers)
        case _ if op.moves_data and not isinstance(op, ops.Pad | ops.Concat):
            y = b.apply(op, integers, *others)
        case _:
            return None
    return quantization.dequantize(b, y, qparams)


def _limits(node: Node) -> tuple[float, float] | None:
    if node.kind == "clip" and None not in (bounds := [x.scalar for x in node.operands[1:]]):
        return bounds[0] or 0, bounds[1] or 0
    return (0, math.inf) if node.kind == "relu" else None


def _fake_quantize(b: Lowering, op: ops.FakeQuantize, result: TensorType, x: Node, *bounds: Node) -> Node | None:
    low, high = (bound.splat for bound in bounds)
    if x.constant is not None or op.bits > 8 or low is None or high is None or not low < high or x.type != result:
        return None
    scale, _, zero_point = quantization_parameters(op, np.array(low, np.float32), np.array(high, np.float32))
    first, last = (limit - 128 for limit in op.integer_range)
    whole = QuantParams.of(INT8, float(scale), int(zero_point) - 128)
    wanted, source = replace(whole, low=first, high=last), b.source.operands[0]
    while limits := _limits(source):
        wanted, source = wanted.between(*limits), source.operands[0]
    y = _layer(b, source, wanted) or _function(b, source, wanted) or _in_parameters(b, b.lowered[source], wanted)
    return quantization.dequantize(b, y, whole)


def _in_parameters(b: Lowering, x: Node, wanted: QuantParams) -> Node:
    found = _integers(x)
    if found and not found[1].matches(wanted):
        return quantization.requantize(b, *found, wanted)
    y = found[0] if found else quantization.quantize(b, x, wanted)
    return b.elementwise("clip", y, wanted.low, wanted.high)


def _function(b: Lowering, node: Node, wanted: QuantParams) -> Node | None:
    """An op without weights, if its operands are integers."""
    operands = [_integers(b.lowered[x]) for x in node.operands]
    if not operands or not all(operands):
        return None
    if isinstance(node.op, ops.Concat):
        return b.apply(node.op, *(_in_parameters(b, b.lowered[x], wanted) for x in node.operands))
    is_mean = isinstance(node.op, ops.Reduce) and node.op.kind == "mean"
    if node.kind not in (*QUANTIZED_FUNCTIONS, "softmax") and not is_mean:
        return None
    own = fixed_result(node.op, INT8)
    y = quantization.in_fixed_point(b, node.op, own or wanted, *filter(None, operands))
    return _in_parameters(b, quantization.dequantize(b, y, own), wanted) if own else y


def _layer(b: Lowering, node: Node, wanted: QuantParams) -> Node | None:
    """A conv or a dense layer of integers and fake-quantized weights, with its bias or its batch norm."""
    steps, shape = [], node.shape
    while node.kind in ("add", "mul", "reshape") and (node.kind == "reshape" or node.operands[1].constant is not None):
        steps.append(node)
        node = node.operands[0]
    if node.kind not in ("conv", "dot") or (data := _integers(b.lowered[node.operands[0]])) is None:
        return None
    kernel = node.operands[1]
    if kernel.kind != "fake_quantize" or any(x.constant is None for x in kernel.operands):
        return None
    is_conv = isinstance(node.op, ops.Conv)
    if channel_axis(node) != node.rank - 1 or kernel.rank != (4 if is_conv else 2):
        return None
    channels = static(kernel.shape[-1])
    gain, bias = np.ones(channels), np.zeros(channels)
    for step in reversed(steps):
        given = step.operands[-1]
        if step.shape[-1:] != node.shape[-1:]:
            return None
        if step.kind != "reshape":
            if not varies_only_along(given, range(step.rank - 1, step.rank)):
                return None
            vector = np.ravel(np.asarray(given.constant))
            gain, bias = (gain, bias + vector) if step.kind == "add" else (gain * vector, bias * vector)
    weights, scales = _symmetric(kernel, gain, np.abs(bias) / (data[1].scale * _LARGEST_BIAS))
    narrow = np.int16 if is_conv else np.int32
    op = replace(node.op, dtype=np.dtype(np.int32)) if isinstance(node.op, ops.Conv) else node.op
    sums = b.apply(op, quantization.centred(b, *data, narrow), b.constant(weights, narrow))
    sums = b.add(
        sums, b.constant(np.rint(bias / (data[1].scale * scales)).reshape((1,) * (sums.rank - 1) + (-1,)), np.int32)
    )
    source = QuantParams.of(sums.dtype, data[1].scale)
    return b.reshape(quantization.requantize(b, sums, source, wanted, scales, "twice" if is_conv else "float64"), shape)


def _symmetric(kernel: Node, gain: Array, least_scales: Array) -> tuple[Array, Array]:
    """Weights times a gain as int8 without a zero point, and a scale for each output channel, which is the last axis.

    A channel keeps the model's steps if they fit. Otherwise it is rounded again, since TFLite has no other way.
    """
    assert isinstance(kernel.op, ops.FakeQuantize)
    weights, *bounds = (np.asarray(x.constant) for x in kernel.operands)
    real, inputs = evaluate(kernel.op, [weights, *bounds]) * gain, tuple(range(kernel.rank - 1))
    steps = collapsed(quantization_parameters(kernel.op, *bounds)[0]).min(inputs) * np.abs(gain)
    peak = np.abs(real).max(inputs)
    scales = np.maximum(np.where(peak < steps * (_LARGEST_WEIGHT + 0.5), steps, peak / _LARGEST_WEIGHT), least_scales)
    scales = np.where(scales > 0, scales, 1).astype(np.float32)
    return np.rint(real / scales), scales.astype(np.float64)
