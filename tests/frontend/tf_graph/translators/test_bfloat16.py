"""bfloat16 ops round where TensorFlow's CPU kernels do."""

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.export.graph_def.running import Written
from tests.support.tensorflow_graphs import Traced, op, runners, weights


def constant(*shape):
    return tf.cast(weights(*shape), tf.bfloat16)


def in_bfloat16(function, *inputs):
    def wrapped(*xs):
        results = tf.nest.flatten(function(*(tf.cast(x, tf.bfloat16) for x in xs)))
        return [tf.cast(result, tf.float32) for result in results]

    return Traced(wrapped, *inputs)


def assert_equals_tensorflow(traced, feeds, folder):
    imported, wanted = traced.convert(optimize=False), traced.tensorflow(feeds)
    ways = runners(imported) | {"graph_def": Written(tf2ir.passes.optimize(imported), folder).run}
    for way, run in ways.items():
        for (name, got), want in zip(run(feeds).items(), wanted, strict=True):
            np.testing.assert_array_equal(got, want, f"{name} as {way}", strict=True)


def batch_norm(x, y):
    return tf.compat.v1.nn.fused_batch_norm(x, *[weights(8)] * 3, abs(weights(8)), is_training=False)


def loop(x, y):
    return tf.while_loop(lambda i, z: i < 3, lambda i, z: (i + 1, z * y + x), (0, x))[1]


CASES = {
    "arithmetic": lambda x, y: [x * y + x, x / y, x * 3.3 > y, x % y, x // y, op("TruncateDiv", x, y)],
    "functions": lambda x, y: [tf.tanh(x), tf.exp(x), tf.math.rsqrt(abs(x)), tf.math.xlogy(x, abs(y))],
    "activations": lambda x, y: [op(name, x) for name in ("Elu", "Selu", "Softplus", "Softsign", "LeakyRelu")],
    "sigmoid": lambda x, y: [tf.sigmoid(x), tf.sigmoid(abs(x) * 100), tf.nn.silu(x)],
    "softmax": lambda x, y: [tf.nn.softmax(x[..., :2]), tf.nn.log_softmax(x[..., :2])],
    "sums": lambda x, y: [tf.reduce_sum(x, 3), tf.reduce_mean(x, [1, 2]), tf.math.squared_difference(x, y)],
    "many addends": lambda x, y: [tf.add_n([x, y, x]), tf.add_n([x, y] * 5 + [x])],
    "products": lambda x, y: [x[0, 0] @ constant(8, 5), tf.matmul(x, y, transpose_b=True)],
    "conv": lambda x, y: tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, constant(3, 3, 8, 4), 1, "SAME"), constant(4))),
    "batch norm": batch_norm,
    "resize gives float32": lambda x, y: op("ResizeBilinear", x, [8, 8]),
    "range": lambda x, y: op("Range", *(tf.constant(value, tf.bfloat16) for value in (0.7, 100, 0.3))),
    "loop": loop,
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_tensorflows(name, tmp_path):
    traced = in_bfloat16(CASES[name], "f32[n,4,4,8]", "f32[n,4,4,8]")
    assert_equals_tensorflow(traced, traced.feeds(), tmp_path)


def test_ties_and_the_ends_of_the_range(tmp_path):
    bits = (np.arange(0x0100, 0x7F80, 3, dtype=np.uint32)[:, None] << 16) + np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001])
    values = np.float32([*bits.view(np.float32).flat, np.finfo(np.float32).max, np.inf, np.nan, 0])
    traced = in_bfloat16(lambda x: [x, x[:, None] @ tf.constant([[1.0078125]], tf.bfloat16)], "f32[n]")
    assert_equals_tensorflow(traced, {"x0:0": np.concatenate([values, -values])}, tmp_path)
    assert np.signbit(tf2ir.run(traced.convert(), {"x0:0": np.float32([-0.0])})["y0:0"]).all()


def test_ops_that_only_pick_values_add_no_rounding():
    def picking(x):
        return tf.reduce_max(tf.nn.relu6(tf.concat([x, -x], 0))[1:], 0)

    rounding, both = (in_bfloat16(function, "f32[4,8]").convert() for function in (tf.identity, picking))
    assert [node.kind for node in both.nodes].count("div") == [node.kind for node in rounding.nodes].count("div") == 1


def test_inputs_and_pinned_values_are_rounded():
    with tf.Graph().as_default() as graph:
        x, y = (tf.compat.v1.placeholder(tf.bfloat16, [2], name) for name in "xy")
        tf.equal(x, y, name="same")
    converted = tf2ir.convert(graph.as_graph_def(), outputs=["same"], constants={"y": np.float32([1.001, 1.01])})
    (same,) = tf2ir.run(converted, {"x": np.float32([1.002, 1.0])}).values()
    assert same.tolist() == [True, False]


def test_a_dropout_that_keeps_everything_still_goes():
    traced = in_bfloat16(lambda x: tf.where(tf.random.uniform([4], dtype=tf.bfloat16) >= 0, x, 0 * x), "f32[4]")
    feeds = traced.feeds()
    np.testing.assert_array_equal(tf2ir.run(traced.convert(), feeds)["y0:0"], *traced.tensorflow(feeds))
