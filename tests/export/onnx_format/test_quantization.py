"""Fake quantization: exact unless QuantizeLinear and DequantizeLinear pairs are asked for."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import build, check, load, op_types, weights
from tests.support.graphs import random_feeds
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import ConversionError, Window, ops
from tf2ir.runtime.reference import interpret

RANGES = [(-1.3, 2.1), (0, 6), (0.5, 2), (-3, -1), ([-1, -0.2, 0, 0], [1, 2, 0.7, 0])]


def quantized(b, x, low, high, bits=8, narrow=False, by_inverse=False):
    ends = (b.with_rank(b.constant(end, np.float32), x.rank) for end in (low, high))
    return b.apply(ops.FakeQuantize(bits, narrow, by_inverse), x, *ends)


@pytest.mark.parametrize(("low", "high"), [*RANGES, (0, 0)])
@pytest.mark.parametrize(("bits", "narrow"), [(8, False), (8, True), (3, False), (16, True)])
@pytest.mark.parametrize("by_inverse", [False, True])
def test_the_default_is_exact_on_ties_too(low, high, bits, narrow, by_inverse):
    graph = build(lambda b, x: quantized(b, x, low, high, bits, narrow, by_inverse), ["n", 4])
    elements = np.sort(random_feeds(graph, n=2000)["x0"] * 2, 0)
    levels = interpret(graph, {"x0": elements})["y0"]
    feeds = {"x0": np.concatenate([elements, (levels[1:] + levels[:-1]) / 2])}
    model = to_onnx(graph)
    assert "QuantizeLinear" not in op_types(model)
    np.testing.assert_array_equal(load(model)(feeds)["y0"], interpret(graph, feeds)["y0"])


@pytest.mark.parametrize(("low", "high", "clips"), [(0, 5.9, 1), (0, 6, 1), (0, 6.5, 2), (-1, 3, 2)])
def test_a_wider_clamp_before_it_is_dropped(low, high, clips):
    graph = build(lambda b, x: quantized(b, b.elementwise("clip", b.mul(x, 4), 0, 6), low, high), [500, 4])
    assert op_types(check(graph, tolerance=0)).count("Clip") == clips


@pytest.mark.parametrize(("low", "high"), RANGES)
@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("opset", [13, 21, 27])
def test_pairs_on_activations(low, high, narrow, opset):
    graph = build(lambda b, x: quantized(b, b.mul(x, 3), low, high, narrow=narrow), [200, 4])
    assert op_types(check(graph, opset=opset, qdq=True))[-2:] == ["QuantizeLinear", "DequantizeLinear"]


@pytest.mark.parametrize("place", ["data", "kernel", "result"])
def test_a_grid_for_each_channel_runs_beside_other_pairs(place):
    def make(b, x):
        def on_grid(name, value):
            high = np.array([6, 7, 20, 9]) if name == place else np.array(8)
            high = high.reshape(-1, 1) if name == "kernel" else high  # on its input channels
            return quantized(b, value, -high, high)

        return on_grid("result", b.conv(on_grid("data", x), on_grid("kernel", weights(b, 1, 1, 4, 4))))

    model = check(build(make, [1, 6, 6, 4]), qdq=True, tolerance=0.03)
    assert op_types(model).count("QuantizeLinear") == 3


def test_an_opset_in_which_pairs_do_not_run_is_refused():
    with pytest.raises(ConversionError, match="use opset=27"):
        to_onnx(build(lambda b, x: quantized(b, x, 0, 6), [4]), 28, qdq=True)


def test_what_has_no_pair_stays_exact():
    def make(b, x, high):
        computed = b.apply(ops.FakeQuantize(), x, b.constant([[-9]], np.float32), high)
        return [quantized(b, x, -1, 1, bits=4), b.mul(x, quantized(b, weights(b, 4), -1, 1, bits=4)), computed]

    assert "QuantizeLinear" not in op_types(check(build(make, [50, 4], [1, 1]), qdq=True, tolerance=0))


LAYERS = {
    "Conv": lambda b, x, w: b.conv(x, w),
    "depthwise Conv": lambda b, x, w: b.conv(x, b.reshape(w, (3, 3, 1, 16)), groups=4),
    "ConvTranspose": lambda b, x, w: b.conv(x, b.reverse(w, [0, 1]), Window.of(2, None, [(2, 2)] * 2, None, (2, 2))),
    "batched Gemm": lambda b, x, w: b.dot(b.reshape(x, (2, 2, 36)), b.reshape(w, (36, 4))),
    "Gemm": lambda b, x, w: b.dot(b.reshape(x, (4, 36)), b.reshape(w, (36, 4))),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("ends", [(-2, 2.5), ([-1, -2, -3, -0.5], [3, 2, 1, 2])], ids=["whole", "per channel"])
@pytest.mark.parametrize("between_pairs", [False, True])
@pytest.mark.parametrize("bias", [0, 0.3])
def test_pairs_on_weights_feed_their_layer(layer, ends, between_pairs, bias):
    def make(b, x):
        kernel = quantized(b, weights(b, 3, 3, 4, 4), *ends, narrow=True)
        y = b.add(LAYERS[layer](b, quantized(b, x, -3, 3) if between_pairs else x, kernel), bias)
        return quantized(b, y, -20, 20) if between_pairs else y

    graph = build(make, [1, 6, 6, 4])
    # Between pairs the runtime may work in integers, and land on the next of the 255 steps.
    model = check(graph, qdq=True, tolerance=0.03 if between_pairs else 1e-5, by_largest=between_pairs)
    producers = {node.output[0]: node for node in model.graph.node}
    (node,) = (node for node in model.graph.node if node.op_type == layer.split()[-1])
    dequantize = producers[node.input[1]]
    assert (dequantize.op_type, producers[dequantize.input[0]].op_type) == ("DequantizeLinear", "QuantizeLinear")
    check(graph)
