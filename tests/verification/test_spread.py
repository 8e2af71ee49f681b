"""An error past the tolerance passes only where the source's runtime differs from itself by as much."""

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tflite.files import File, Spec, options
from tests.verification.networks import alter, blame, frozen, numbers
from tests.verification.tflite_models import two_layers
from tf2ir.export.exporters import EXPORTERS
from tf2ir.frontend.tf_graph.translators import built_in_translators, registry
from tf2ir.runtime import fast


def test_amplified_rounding_past_the_sources_spread_is_a_fault(monkeypatch):
    """The planted error is a twentieth of the tolerance, and the subtraction amplifies it a thousand times."""
    model = frozen(lambda x: tf.add(x, 1000, "lifted") - 1000 * tf.sign(x + 5))
    assert tf2ir.verify(model).ok
    alter(monkeypatch, "AddV2", lambda b, x: b.mul(x, 1.00001))
    report = tf2ir.verify(model)
    assert not report.ok
    assert "the source differs from itself by" in report.first_fault.detail


def test_a_discontinuity_is_no_excuse_for_a_layer(monkeypatch):
    """One bit moves the floor of a whole number by 1, which is all that this fault does."""
    alter(monkeypatch, "Floor", lambda b, x: b.sub(x, 1))
    model = frozen(lambda x: tf.floor(x, "floor"), [40])
    assert blame(tf2ir.verify(model, {"x": np.arange(40, dtype=np.float32)})) == ("floor", "translation")


def test_a_long_sum_is_held_to_the_spread_of_litert(tmp_path, monkeypatch):
    """LiteRT's reference kernel adds the terms one by one, and loses a part of each."""
    file, feeds = File(), {"x": np.full((1, 1 << 17), 0.1, np.float32)}
    x = file.input(feeds["x"], name="x")
    result = file.tensor(Spec(np.float32), (1, 2), name="sum")
    file.op("FULLY_CONNECTED", [x, file.constant(np.ones((2, 1 << 17), "f")), None], result, options("FullyConnected"))
    report = tf2ir.verify(path := file.save(tmp_path), feeds)
    assert report.ok, report
    assert report.layers[0].own_error > report.tolerance
    assert report.runs[0].outputs[0].spread > report.tolerance
    sound = fast.run
    monkeypatch.setattr(fast, "run", lambda *arguments: {name: x * 1.01 for name, x in sound(*arguments).items()})
    assert blame(tf2ir.verify(path, feeds)) == ("sum", "runtime")


def test_a_dynamic_range_layer_may_round_its_input_either_way(tmp_path):
    """The tanh of each input lies on the border of two steps, so its last bit decides."""
    file, rng = File(), np.random.default_rng(0)
    halves = np.concatenate([np.full((64, 1), 127), rng.integers(0, 127, (64, 31)) + 0.5], 1)
    feeds = {"x": np.arctanh(halves / 256).astype(np.float32)}
    x = file.op("TANH", [file.input(feeds["x"], name="x")], file.tensor(Spec(np.float32), (64, 32), name="tanh"))
    weights = file.constant(rng.integers(-127, 127, (8, 32), np.int8), Spec(np.int8, 0.02))
    file.op("FULLY_CONNECTED", [x, weights, None], file.tensor(Spec(np.float32), (64, 8)), options("FullyConnected"))
    report = tf2ir.verify(file.save(tmp_path), feeds)
    (output,) = report.runs[0].outputs
    assert report.ok, report
    assert report.tolerance < max(output.error, output.onnx_error) <= 2 * output.spread


@pytest.mark.parametrize(("steps", "is_right"), [(0, True), (60, False)])
def test_the_outputs_of_a_qdq_file_are_judged(tmp_path, monkeypatch, steps, is_right):
    """Only the whole file is wrong, and no layer of it alone."""

    def run(path, feeds, outputs):
        results = sound.run(path, feeds, outputs)
        if outputs == ["second"]:
            results[0].flat[np.abs(results[0].astype(int)).argmin()] += steps
        return results

    sound = EXPORTERS[".onnx"]
    monkeypatch.setitem(EXPORTERS, ".onnx", sound._replace(run=run))
    report = tf2ir.verify(two_layers().save(tmp_path))
    assert report.ok == is_right
    assert is_right or blame(report) == ("second", "onnx")


def in_bfloat16(x):
    x = tf.matmul(tf.cast(x, tf.bfloat16), tf.cast(numbers(96, 200), tf.bfloat16), name="product")
    return tf.cast(tf.tanh(tf.sin(x) * 3 + 100 - 100), tf.float32)


def test_bfloat16_has_the_usual_tolerance(monkeypatch):
    report = tf2ir.verify(model := frozen(in_bfloat16, [300, 96]))
    assert (report.ok, report.warnings, report.tolerance) == (True, [], 2e-4)
    alter(monkeypatch, "Sin", lambda b, x: b.mul(x, 1.01))
    assert blame(tf2ir.verify(model)) == ("Sin", "translation")


def test_a_bfloat16_result_that_is_not_rounded_is_a_fault(monkeypatch):
    monkeypatch.setitem(
        registry._REGISTERED, "MatMul", built_in_translators()["MatMul"]
    )  # Only built-in translators are rounded.
    assert blame(tf2ir.verify(frozen(in_bfloat16, [300, 96]))) == ("product", "translation")


def test_kernels_that_keep_a_total_in_bfloat16_are_held_to_their_spread():
    def totals(x):
        x, kernel = tf.cast(x, tf.bfloat16), tf.cast(numbers(5, 5, 3, 2), tf.bfloat16)
        x = tf.nn.depthwise_conv2d(x, kernel, [1, 1, 1, 1], "SAME")
        return tf.cast(tf.nn.softmax(tf.cumsum(tf.nn.avg_pool2d(x, 4, 1, "SAME"), 1)), tf.float32)

    report = tf2ir.verify(frozen(totals))
    assert report.ok, str(report)
    assert max(layer.own_error for layer in report.layers) > report.tolerance


def test_a_loop_is_fed_bfloat16_as_bfloat16():
    def loop(x):
        x = tf.cast(x, tf.bfloat16)
        return tf.cast(tf.scan(lambda total, row: tf.tanh(total + row), x), tf.float32)

    report = tf2ir.verify(frozen(loop, [5, 3]))
    assert (report.ok, report.warnings) == (True, [])
