"""Bitcasts between floats and integers, and the one that Keras puts before `argmax`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.support.graphs import count
from tests.support.tensorflow_graphs import Traced, assert_all_give, onnx_runner, runners, weights
from tf2ir.ir.tensor_type import DTYPES


def some_bits(integer, floating):
    """Every exponent, with both signs and with significands at the edges and between them."""
    limits, rng = np.finfo(floating), np.random.default_rng(0)
    significands = [0, 1, (1 << limits.nmant) - 1, *rng.integers(0, 1 << limits.nmant, 3)]
    bits = (np.arange(1 << (limits.nexp + 1), dtype=np.int64)[:, None] << limits.nmant) + np.array(significands)
    return bits.astype(integer).ravel()


@pytest.mark.parametrize("width", [16, 32, 64])
def test_every_kind_of_float_keeps_its_bits(width):
    integer, floating = DTYPES[f"i{width}"], DTYPES[f"f{width}"]
    traced = Traced(lambda x, k: [tf.bitcast(x, integer), tf.bitcast(k, floating)], f"f{width}[n]", f"i{width}[n]")
    graph, bits = traced.convert(optimize=False), some_bits(integer, floating)
    values = bits.view(floating)
    is_number = ~np.isnan(values)
    for way, run in (runners(graph) | {"opset 26": onnx_runner(graph, opset=26)}).items():
        got_bits, got_values = run({"x0:0": values, "x1:0": bits}).values()
        exact = is_number if way == "onnx" else ...
        np.testing.assert_array_equal(got_bits[exact], bits[exact], err_msg=way)
        np.testing.assert_array_equal(got_values.view(integer)[exact], bits[exact], err_msg=way)
        assert np.isnan(got_values[~is_number]).all() and np.isnan(got_bits.view(floating)[~is_number]).all()


OTHER_WIDTHS = {
    "to bytes and back": lambda x: [y := tf.bitcast(x, tf.uint8), tf.bitcast(tf.bitcast(y, tf.uint32), tf.float32)],
    "two floats as a double": lambda x: tf.bitcast(tf.bitcast(x, tf.float64), tf.uint64),
    "from bfloat16": lambda x: tf.bitcast(tf.cast(x, tf.bfloat16), tf.uint16),
    "two bfloat16 as a float": lambda x: tf.bitcast(tf.bitcast(tf.cast(x, tf.bfloat16), tf.float32), tf.int32),
    "to bfloat16": lambda x: tf.cast(tf.bitcast(tf.cast(x * 100 + 16000, tf.int16), tf.bfloat16), tf.float32),
}


@pytest.mark.parametrize("name", OTHER_WIDTHS)
def test_a_float_is_read_in_other_widths(name):
    traced = Traced(OTHER_WIDTHS[name], "f32[n,2]")
    feeds = traced.feeds({"n": 9})
    assert_all_give(runners(traced.convert(optimize=False)), feeds, traced.tensorflow(feeds))


@pytest.mark.parametrize("precision", [None, "float16", "float32"])
def test_the_bits_of_a_result_are_those_of_the_models_own_dtype(precision):
    traced = Traced(lambda x, k: [tf.bitcast(x * 3, tf.int16), tf.bitcast(k + 15000, tf.float16)], "f16[n]", "i16[n]")
    feeds = traced.feeds({"n": 50})
    assert_all_give(runners(traced.convert(precision=precision)), feeds, traced.tensorflow(feeds))


SCORES = {
    "an input": (lambda x: x, False),
    "negated": (lambda x: -tf.abs(x), False),
    "scaled by zero": (lambda x: tf.abs(x) * np.float32([0, -0.0, 0, -1]), False),
    "a sum of inputs": (lambda x: x + x[::-1], False),
    "a dense layer": (lambda x: (x @ weights(4, 5) + weights(5))[:, 1:] / 0.7, True),
    "a product of zeros": (lambda x: x[:, :1] @ np.float32([[-1, 1, -2, 0]]), True),
    "a bias of zeros": (lambda x: x + np.zeros(4, np.float32), True),
    "probabilities": (tf.nn.softmax, True),
}


@pytest.mark.parametrize("name", SCORES)
def test_the_argmax_of_keras_is_plain_where_no_zero_is_negative(name):
    scores, is_plain = SCORES[name]
    traced = Traced(lambda x: [keras.ops.argmax(scores(x), -1), keras.ops.argmin(scores(x), -1)], "f32[n,4]")
    feeds = {"x0:0": np.float32([[-0.0, 0, -1, 0], [0, -0.0, 1, 2], [3, -2, 3, 0.5], [-0.0] * 4, [-0.0, -0.0, 0, 0]])}
    graph = traced.convert(optimize=False)
    assert_all_give(runners(graph), feeds, traced.tensorflow(feeds))
    assert count(graph, "bitcast") == 0
    assert (count(tf2ir.passes.optimize(graph), "select") == 0) == is_plain
