"""Quantized TFLite models come back as they were, and FakeQuant models become int8 ones."""

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import build
from tests.export.tflite.models import fake_quantized, trained_with_fake_quant, two_layers
from tests.export.tflite.running import FLOAT32, INT8, Lite
from tests.frontend.tflite.files import File, Spec, assert_close
from tests.frontend.tflite.random_layers import LAYERS, random_layer
from tests.support.effort import rounds
from tests.support.graphs import random_feeds
from tf2ir.ir import ops

SAME_OP = """
    CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL MUL PRELU LEAKY_RELU LOGISTIC TANH HARD_SWISH
    GELU ELU EXP LOG RSQRT SQRT ABS LOG_SOFTMAX MEAN SUM AVERAGE_POOL_2D MAX_POOL_2D RESIZE_BILINEAR DEQUANTIZE
""".split()  # noqa: SIM905
EQUIVALENTS = {"DEPTHWISE_CONV_2D": "CONV_2D", "TRANSPOSE_CONV": "CONV_2D", "BATCH_MATMUL": "FULLY_CONNECTED"}
"""For one channel, for a stride of 1, and for float data."""


@pytest.mark.parametrize("seed", range(rounds(len(LAYERS))))
def test_a_random_layer_gives_the_same_integers(seed, tmp_path):
    source, name = random_layer(seed), LAYERS[seed % len(LAYERS)][0]
    file = Lite(tf2ir.convert(source.save(tmp_path), fresh_state=True))
    assert_close(file.runner("BUILTIN_REF")(**source.feeds), source.on_litert(), 1e-5)
    if name in SAME_OP:
        assert {name, EQUIVALENTS.get(name)} & set(file.ops)
        assert "CAST" not in file.ops


@pytest.mark.parametrize("name", ["SQUARED_DIFFERENCE", "LESS", "EQUAL"])
def test_an_op_on_two_scales_comes_back(name, tmp_path):
    source, integers = File(), np.arange(-128, 128, dtype=np.int8)
    x, y = (
        source.input(integers[:, None], Spec(np.int8, 0.02, 9)),
        source.input(integers[None], Spec(np.int8, 0.04, -3)),
    )
    source.op(name, [x, y], Spec(np.int8, 0.2, -128) if name == "SQUARED_DIFFERENCE" else Spec(bool))
    file = Lite(tf2ir.convert(source.save(tmp_path)))
    assert file.ops == [name]
    assert_close(file.runner("BUILTIN_REF")(**source.feeds), source.on_litert())


def described(tensor):
    return tensor.name, tensor.type, np.float32(tensor.quantization.scale).item(), *tensor.quantization.zeroPoint


def test_a_model_keeps_its_ops_and_parameters_and_can_be_cut(tmp_path):
    source = two_layers()
    path, tensors = source.save(tmp_path), {tensor.name: tensor for tensor in source.graph.tensors}
    whole, head = (Lite(tf2ir.convert(path, **cut)) for cut in ({}, {"inputs": ["features"]}))
    assert whole.ops == ["PAD", "CONV_2D", "SOFTMAX"]
    assert_close(whole.runner("BUILTIN_REF")(**source.feeds), source.on_litert())
    for index, name in zip((*whole.main.inputs, *whole.main.outputs), ("image", "scores"), strict=True):
        assert described(whole.main.tensors[index]) == (name.encode(), *described(tensors[name])[1:])
    features = Lite(tf2ir.convert(path, outputs=["features"])).runner("BUILTIN_REF")(**source.feeds)
    assert_close(head.runner("BUILTIN_REF")(**features), source.on_litert())


def test_integers_that_two_ops_read_at_other_scales_are_labelled_twice():
    def make(b, x):
        scaled = [
            b.apply(ops.Dequantize(), x, b.constant([s], np.float32), b.constant([3], np.int8)) for s in (1, 0.25)
        ]
        return b.add(*scaled)

    assert Lite(build(make, (np.int8, [6]))).check().ops == ["DEQUANTIZE", "RESHAPE", "DEQUANTIZE", "ADD"]


@pytest.mark.parametrize("lowest_weight", [-1, -0.4])
def test_with_qdq_a_fake_quant_model_is_an_int8_one(lowest_weight):
    graph = build(lambda b, x: trained_with_fake_quant(b, x, lowest_weight), [8, 6, 6, 2])
    file, feeds = Lite(graph, qdq=True), random_feeds(graph)
    inner = ["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MAX_POOL_2D", "MEAN", "RESHAPE", "FULLY_CONNECTED"]
    assert file.ops == ["QUANTIZE", *inner, "DEQUANTIZE"]
    assert [tensor.type for tensor in file.main.tensors].count(FLOAT32) == 2
    assert file.main.tensors[file.main.operators[1].inputs[1]].type == INT8
    wanted = tf2ir.run(graph, feeds)["y0"]
    assert len(np.unique(wanted)) > 10
    for kernels in ("BUILTIN_REF", "BUILTIN"):
        assert np.abs(file.runner(kernels)(**feeds)["y0"] - wanted).max() < 2.1 * 2 / 255


def test_without_qdq_it_stays_a_float_one():
    file = Lite(build(lambda b, x: fake_quantized(b, x, -1.3, 2), [200])).check(tolerance=0)
    assert "QUANTIZE" not in file.ops
