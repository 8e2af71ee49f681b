"""Models that the installed Keras saves, 2 or 3, against what it computes."""

from functools import reduce

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tf2ir
from tests.frontend.keras import random_models
from tests.frontend.keras.random_layers import IS_KERAS_3
from tests.frontend.keras.support import assert_gives, refusal
from tests.support.effort import rounds

pytestmark = pytest.mark.filterwarnings("ignore")
keras_3 = pytest.mark.skipif(not IS_KERAS_3, reason="only Keras 3 has this")
RANDOM = np.random.default_rng(0)
SEQUENCES = np.random.default_rng(1).normal(size=(2, 3, 4)).astype("float32")
IDS = np.int32([[1, 0, 4], [2, 2, 0]])


def chain(feed, *steps, batch_size=None):
    x = keras.Input(feed.shape[1:], batch_size, dtype=feed.dtype.name, name="x")
    return with_random_weights(keras.Model(x, reduce(lambda value, step: step(value), steps, x)))


def with_random_weights(model):
    random = np.random.default_rng(2)
    model.set_weights([random.uniform(0.3 if "var" in w.name else -1, 1, w.shape) for w in model.weights])
    return model


def saved(model, folder, suffix=".keras"):
    model.save(str(path := folder / f"model{suffix}"))
    return path


@pytest.mark.parametrize("seed", range(rounds(8)))
def test_a_random_model_with_masks(seed, tmp_path):
    random_models.check(seed, tmp_path)


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 2e-2), ("mixed_bfloat16", 0), ("float64", 1e-12)])
def test_a_policy(policy, tolerance, tmp_path):
    steps = [layers.Dense(4, "sigmoid", dtype=policy), layers.LSTM(3, return_sequences=True, dtype=policy)]
    model = chain(SEQUENCES, *steps, layers.Dense(2, dtype=policy), layers.Softmax(dtype=policy))
    want = np.asarray(model(SEQUENCES))
    want = want.astype("float32") if policy == "mixed_bfloat16" else want
    assert_gives(tf2ir.convert(saved(model, tmp_path)), [SEQUENCES], [want], tolerance)


@keras_3
@pytest.mark.parametrize("mode", ["int8", "int4", "int4 by channel", "ternary"])
def test_quantised_layers(mode, tmp_path):
    steps = [layers.Embedding(5, 7), layers.Dense(5, "tanh"), layers.EinsumDense("abc,cde->abde", (3, 2, 3), None, "e")]
    model = chain(IDS, *steps)
    by_channel = {"config": keras.quantizers.Int4QuantizationConfig(block_size=None)} if " " in mode else {}
    model.quantize(mode.split()[0], **by_channel)
    assert_gives(tf2ir.convert(saved(model, tmp_path)), [IDS], [model(IDS)])


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_stateful_layers(suffix, tmp_path):
    both_ways = layers.Bidirectional(layers.GRU(2, stateful=True, return_sequences=True), name="gru")
    model = chain(SEQUENCES, both_ways, layers.LSTM(3, stateful=True, name="lstm"), batch_size=2)
    path = saved(model, tmp_path, suffix)
    first, second = model(SEQUENCES), model(SEQUENCES)
    assert "each call updates the state 'gru/state_0'" in refusal(path)
    assert_gives(tf2ir.convert(path, fresh_state=True), [SEQUENCES], [first])
    graph = tf2ir.convert(path, expose_state=True)
    names = ["gru/state_0", "gru/state_1", "lstm/state_0", "lstm/state_1"]
    assert list(graph.inputs) == ["x", *names]
    results = tf2ir.run(
        graph, {"x": SEQUENCES} | {name: RANDOM.random(graph.inputs[name].shape, "f") for name in names}
    )
    states = [
        x for layer in (both_ways.forward_layer, both_ways.backward_layer, model.layers[-1]) for x in layer.states
    ]
    for name, variable in zip(names, states, strict=True):
        variable.assign(results[f"{name}_next"])
    results = tf2ir.run(graph, {"x": SEQUENCES} | {name: results[f"{name}_next"] for name in names})
    np.testing.assert_allclose(results["lstm"], model(SEQUENCES), atol=1e-5)
    assert not np.allclose(first, second)
    assert tf2ir.verify(path, expose_state=True).ok


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_layer_that_nested_models_share(suffix, tmp_path):
    shared = layers.Dense(4, name="shared")
    inner = chain(SEQUENCES, shared, layers.Dense(4, name="own"))
    b, a = keras.Input((3, 4), name="b"), keras.Input((3, 4), name="a")
    outputs = {"z": layers.Dense(4)(shared(inner(a))), "y": inner(b)}
    model = with_random_weights(keras.Model({"b": b, "a": a}, outputs))
    want = model({"a": SEQUENCES, "b": -SEQUENCES})
    graph = tf2ir.convert(path := saved(model, tmp_path, suffix))
    assert (list(graph.inputs), list(graph.outputs)) == (["a", "b"], ["y", "z"])
    assert_gives(graph, [SEQUENCES, -SEQUENCES], [want["y"], want["z"]])
    assert "runs several times" in refusal(path, outputs=["own"])


@pytest.mark.parametrize(
    ("feed", "make"),
    [
        (IDS, lambda: layers.CategoryEncoding(5, "count")),
        (IDS, lambda: layers.CategoryEncoding(5, "multi_hot")),
        (IDS[:, :1], lambda: layers.CategoryEncoding(5, "one_hot")),
        (SEQUENCES.round(), lambda: layers.Discretization([-1.0, 0.0, 0.5])),
        (SEQUENCES[:, 0], lambda: layers.Discretization([-1.0, 0.0], output_mode="multi_hot")),
        (np.uint8(SEQUENCES[..., None] * 9 + 99), lambda: layers.Resizing(5, 3)),
        (SEQUENCES, lambda: lambda x: layers.BatchNormalization()(x, training=True)),
        (SEQUENCES, lambda: lambda x: layers.Add()([x, tf.constant(SEQUENCES[:1])])),
        (SEQUENCES, lambda: lambda x: layers.MultiHeadAttention(2, 2)(x, x, attention_mask=tf.eye(3)[None] < 1)),
        pytest.param(SEQUENCES[..., None], lambda: layers.AutoContrast((-1, 2)), marks=keras_3),
        pytest.param(SEQUENCES, lambda: layers.Pipeline([layers.Rescaling(2.0), layers.Dense(2)]), marks=keras_3),
        pytest.param(
            IDS, lambda: lambda x: (y := layers.ReversibleEmbedding(5, 2, False))(y(x), reverse=True), marks=keras_3
        ),
    ],
)
def test_rarer_layers(feed, make, tmp_path):
    model = chain(feed, make())
    assert_gives(tf2ir.convert(saved(model, tmp_path)), [feed], [model(feed, training=False)])


def test_a_random_layer_that_is_called_for_training_is_refused(tmp_path):
    model = chain(SEQUENCES, lambda x: layers.Dropout(0.5)(x, training=True))
    assert "training=True, so it is random" in refusal(saved(model, tmp_path))


def test_recurrent_layers_are_native_in_onnx(tmp_path):
    model = chain(
        IDS, layers.Embedding(5, 2), layers.Bidirectional(layers.LSTM(2, return_sequences=True)), layers.GRU(2)
    )
    kinds = [node.op_type for node in tf2ir.to_onnx(tf2ir.convert(saved(model, tmp_path))).graph.node]
    assert [kind for kind in kinds if kind in ("LSTM", "GRU", "Loop", "Scan")] == ["LSTM", "GRU"]


def test_the_batch_of_a_first_call_does_not_bind(tmp_path):
    model = chain(SEQUENCES, layers.Dense(2), batch_size=32)
    assert_gives(tf2ir.convert(saved(model, tmp_path), {"x": [2, 3, 4]}), [SEQUENCES], [model.layers[1](SEQUENCES)])


@pytest.mark.skipif(IS_KERAS_3, reason="only Keras 2 has these")
def test_cudnn_layers(tmp_path):
    """They run only on a GPU, but Keras loads their weights into the plain layers."""
    old = tf.compat.v1.keras.layers
    model = chain(SEQUENCES, old.CuDNNLSTM(3, return_sequences=True), old.CuDNNGRU(2))
    plain = chain(SEQUENCES, layers.LSTM(3, return_sequences=True), layers.GRU(2))
    plain.load_weights(path := saved(model, tmp_path, ".h5"))
    assert_gives(tf2ir.convert(path), [SEQUENCES], [plain(SEQUENCES)])
