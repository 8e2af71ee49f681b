"""`convert` scales a file's weights where they lie, which nothing else may see."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import tf2ir

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 512)).astype(np.float32)
W = RANDOM.normal(size=(512, 512)).astype(np.float32)
SCALE = RANDOM.uniform(2, 3, 512).astype(np.float32)


@tf.function
def scaled_layer(x):
    return x @ W * SCALE


def halves(x, w):
    left, right = tf.split(w, 2, 1)
    return [x @ left * SCALE[:256], x @ right * SCALE[256:], x @ w]


MODELS = {
    "alone": lambda x, w: [x @ w * SCALE],
    "two layers": lambda x, w: [x @ w * SCALE, -x @ w * SCALE[::-1]],
    "two small layers": lambda x, w: [x[:, k : k + 64] @ W[:64, :64] * SCALE[k : k + 64] for k in (0, 1)],
    "an output too": lambda x, w: [x @ w * SCALE, w],
    "a transposed view": lambda x, w: [x @ w * SCALE, x @ tf.transpose(w)],
    "a reshaped view": lambda x, w: [x @ w * SCALE, x[:, :256] @ tf.reshape(w, (256, 1024))],
    "halves": halves,
    "a function that is called twice": lambda x, w: [scaled_layer(x), scaled_layer(-x)],
    "in a loop too": lambda x, w: [
        x @ w * SCALE,
        tf.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, tf.tanh(y @ w / 32)), (0, x))[1],
    ],
    "weights that would overflow": lambda x, w: [x * 1e-30 @ (W * np.float32(4e37)) * SCALE],
}


def saved(build, path):
    """The names of the outputs, and TensorFlow's values."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, X.shape, "x")
        outputs = [tf.identity(y) for y in build(x, tf.constant(W))]
        path.write_bytes(graph.as_graph_def().SerializeToString())
        return dict(zip([y.name for y in outputs], session.run(outputs, {x: X}), strict=True))


def assert_gives(graph, expected):
    for name, value in tf2ir.run(graph, {"x:0": X}, reference=True).items():
        np.testing.assert_allclose(value, expected[name], atol=1e-5 * np.abs(expected[name]).max())


@pytest.mark.parametrize("name", MODELS)
def test_other_readers_of_the_weights_keep_their_values(name, tmp_path):
    expected = saved(MODELS[name], tmp_path / "model.pb")
    assert_gives(tf2ir.convert(tmp_path / "model.pb", outputs=expected), expected)


def test_a_pass_leaves_the_callers_graph_as_it_was(tmp_path):
    expected = saved(MODELS["alone"], tmp_path / "model.pb")
    faithful = tf2ir.convert(tmp_path / "model.pb", optimize=False)
    assert_gives(tf2ir.passes.optimize(faithful), expected)
    assert_gives(faithful, expected)


def test_a_pinned_array_stays_as_it_was(tmp_path):
    expected = saved(MODELS["alone"], tmp_path / "model.pb")
    pinned = W.copy()
    assert_gives(tf2ir.convert(tmp_path / "model.pb", constants={"Const": pinned}), expected)
    np.testing.assert_array_equal(pinned, W)


def test_scaled_weights_are_held_once(tmp_path):
    saved(MODELS["alone"], tmp_path / "model.pb")
    tf2ir.convert(tmp_path / "model.pb")
    tracemalloc.start()
    graph = tf2ir.convert(tmp_path / "model.pb")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [node.kind for node in graph.nodes if node.operands] == ["dot"]
    assert peak < 1.3 * W.nbytes
