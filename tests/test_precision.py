"""`precision`, from a Keras model to a file and to the report of `verify`."""

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tf2ir
from tf2ir.cli.main import main

IMAGE = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)


def network(policy):
    """The weights do not depend on the policy."""
    x = y = keras.Input((8, 8, 3), name="x")
    for activation in ("relu", "relu", "sigmoid", "softplus"):
        y = keras.layers.Conv2D(8, 3, padding="same", activation=activation, dtype=policy)(y)
    model = keras.Model(x, keras.layers.Activation("linear", dtype="float32")(y))
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(size=weights.shape) / 2.5 for weights in model.get_weights()])
    return model


def on_onnx(model):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {model.graph.input[0].name: IMAGE})[0]


def casts(model):
    return sum(node.op_type == "Cast" for node in model.graph.node)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("is_file", [False, True])
def test_float32_gives_the_model_of_a_float32_policy(policy, is_file, tmp_path):
    source = network(policy)
    if is_file:
        source.save(source := tmp_path / "model.keras")
    model = tf2ir.to_onnx(tf2ir.convert(source, precision="float32"))
    np.testing.assert_allclose(on_onnx(model), network("float32")(IMAGE), rtol=1e-4, atol=1e-5)
    assert casts(model) == 0 and len(model.graph.node) <= 10


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_float32_lifts_the_recurrent_layers_and_the_attention_of_a_file(policy, tmp_path):
    def sequence_model(policy):
        x = keras.Input((8, 3))
        y = keras.layers.LSTM(4, return_sequences=True, dtype=policy)(x)
        y = keras.layers.GRU(4, return_sequences=True, dtype=policy)(y)
        y = keras.layers.LayerNormalization(dtype=policy)(keras.layers.MultiHeadAttention(2, 3, dtype=policy)(y, y))
        return keras.Model(x, keras.layers.Activation("linear", dtype="float32")(y))

    mixed, plain = sequence_model(policy), sequence_model("float32")
    mixed.set_weights(plain.get_weights())
    mixed.save(tmp_path / "model.keras")
    graph = tf2ir.convert(tmp_path / "model.keras", precision="float32")
    (got,) = tf2ir.run(graph, dict.fromkeys(graph.inputs, IMAGE[0])).values()
    np.testing.assert_allclose(got, plain(IMAGE[0]), atol=2e-5)
    assert [node.kind for node in graph.nodes].count("recurrent") == 2


def test_float32_leaves_a_pinned_bfloat16_value_unrounded():
    specs = [tf.TensorSpec([1], tf.bfloat16, name) for name in "xy"]
    function = tf.function(lambda x, y: tf.cast(x * y, tf.float32)).get_concrete_function(*specs)
    graph = tf2ir.convert(function, constants={"y": [1.001]}, precision="float32")
    assert [*tf2ir.run(graph, {"x": np.float32([1.001])}).values()] == [np.float32(1.001) ** 2]


@pytest.mark.parametrize(
    ("policy", "precision"), [("mixed_float16", None), ("float32", "float16"), ("mixed_bfloat16", "float16")]
)
def test_a_float16_file_has_casts_only_at_its_inputs_and_outputs(policy, precision):
    model = tf2ir.to_onnx(tf2ir.convert(network(policy), precision=precision))
    want = network("float32")(IMAGE).numpy()
    assert casts(model) == 2 and {tensor.data_type for tensor in model.graph.initializer} == {onnx.TensorProto.FLOAT16}
    np.testing.assert_allclose(on_onnx(model), want, atol=0.01 * want.max())


def test_verify_says_how_far_the_outputs_move_and_fails_an_overflow():
    model = network("float32")
    report = tf2ir.verify(model, {"x": IMAGE}, precision="float16")
    ((name, errors),) = report.precision_errors.items()
    want = model(IMAGE).numpy()
    moved = np.abs(tf2ir.run(report.graph, {"x": IMAGE})[name] - want).max() / want.max()
    assert report.ok and errors["NumPy"] == pytest.approx(moved, rel=0.05) and 1e-5 < errors["ONNX Runtime"] < 0.01
    assert f"float16 moves {name!r} by {errors['NumPy']:.2g} on NumPy" in str(report)
    report = tf2ir.verify(model, {"x": IMAGE * 1e5}, 1.0, precision="float16")
    assert not report.ok and report.first_fault.stage == "precision" and "not finite in float16" in str(report)


def test_the_flag_applies_to_an_archive_and_says_when_it_changes_nothing(tmp_path, capsys):
    b = tf2ir.ir.Builder()
    tf2ir.save(b.finish({"y": b.mul(b.input("x", np.float32, [2]), 2)}), path := tmp_path / "model.tfir")
    assert main(["convert", str(path), "-o", str(tmp_path / "model.onnx"), "--precision", "float16"]) == 0
    assert "nothing is computed in float16" in capsys.readouterr().out


def test_convert_verifies_a_float16_file_before_it_writes_it(tmp_path, capsys):
    network("float32").save(path := tmp_path / "model.keras")
    assert main(["convert", str(path), "-o", str(tmp_path / "model.onnx"), "--precision", "float16", "--verify"]) == 0
    assert "float16 moves" in capsys.readouterr().out and casts(onnx.load(tmp_path / "model.onnx")) == 2


def test_another_precision_is_refused():
    with pytest.raises(tf2ir.ConversionError, match="precision must be 'float16', 'float32' or None, not 'int8'"):
        tf2ir.convert("model.pb", precision="int8")
