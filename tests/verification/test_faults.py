"""Planted faults are blamed on their layer and their stage, and rounding is not."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.verification import networks
from tests.verification.networks import STAGES, alter, blame, frozen, numbers, three_convs
from tf2ir.export.onnx_format import convs as onnx_convs
from tf2ir.ir import Symbolic, ops
from tf2ir.runtime.fast.planner import layers
from tf2ir.verification import backends
from tf2ir.verification.comparison import relative_error


@pytest.mark.parametrize(
    ("options", "layout"), [({}, "NCHW"), ({"layout": "NHWC"}, "NHWC"), ({"optimize": False}, "NHWC")], ids=str
)
def test_a_right_conversion_passes_on_every_layer(options, layout):
    report = tf2ir.verify(frozen(three_convs), **options)
    assert {node.op.layout for node in report.graph.nodes if node.kind == "conv"} == {layout}
    assert (report.ok, bool(report), report.first_fault, report.warnings) == (True, True, None, [])
    assert [layer.name for layer in report.layers if layer.op == "Conv2D"] == ["first", "middle", "last"]
    assert all(max(x.error, x.own_error, x.onnx_error) < 1e-5 and x.status == "ok" for x in report.layers)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("fault", [networks.flipped_kernel, networks.swapped_pads, networks.lost_dilation])
def test_a_fault_is_blamed_on_its_layer_and_stage(monkeypatch, fault, stage):
    STAGES[stage](monkeypatch, fault)
    report = tf2ir.verify(frozen(three_convs))
    assert blame(report) == ("middle", stage)
    assert (report.first_fault.op, report.first_fault.attributes["dilations"]) == ("Conv2D", "[1, 1, 2, 1]")
    statuses = {layer.name: layer.status for layer in report.layers if layer.op == "Conv2D"}
    assert statuses == {"first": "ok", "middle": "fault", "last": "ok" if stage == "onnx" else "drift"}


def test_a_fault_in_an_op_that_is_folded_away_is_blamed_on_that_op(monkeypatch):
    alter(monkeypatch, "Mul", lambda b, x: b.mul(x, 1.01))
    model = frozen(lambda x: tf.multiply(tf.nn.conv2d(x, numbers(3, 3, 3, 4), 1, "SAME"), numbers(4), "scale"))
    assert blame(tf2ir.verify(model)) == ("scale", "translation")


def test_a_wrong_shape_is_a_fault(monkeypatch):
    alter(monkeypatch, "Relu", lambda b, x: b.slice_axis(x, 1, 0, 4))
    report = tf2ir.verify(frozen(lambda x: tf.tanh(tf.nn.relu(x, "relu"))))
    assert blame(report) == ("relu", "translation")
    assert report.first_fault.own_error == np.inf


def test_a_fault_that_the_outputs_hide_is_found(monkeypatch):
    alter(monkeypatch, "Tanh", lambda b, x: b.add(x, 1))
    report = tf2ir.verify(frozen(lambda x: tf.nn.softmax(tf.tanh(x, "tanh"))))
    assert report.runs[0].outputs[0].error < 1e-5
    assert blame(report) == ("tanh", "translation")


def lose_the_fused_activation(monkeypatch):
    def conv(step, sink, op, x, kernel):
        is_wrong = networks.is_middle(op, kernel) and len(sink.links) > 1
        return sound(step, replace(sink, links=sink.links[:1]) if is_wrong else sink, op, x, kernel)

    sound = layers.KERNELS[ops.Conv]
    monkeypatch.setitem(layers.KERNELS, ops.Conv, conv)


def test_a_fault_that_shows_only_when_layers_are_fused(monkeypatch):
    lose_the_fused_activation(monkeypatch)
    assert blame(tf2ir.verify(frozen(three_convs))) == ("Relu_1", "runtime")


def test_a_fault_that_only_the_file_with_open_sizes_has(monkeypatch):
    def forward(builder, op, result, data, kernel, bias):
        if networks.is_middle(op, kernel) and isinstance(data.shape[2], Symbolic):
            kernel = builder.reverse(kernel, [2])
        return sound(builder, op, result, data, kernel, bias)

    sound = onnx_convs._forward
    monkeypatch.setattr(onnx_convs, "_forward", forward)
    assert blame(tf2ir.verify(frozen(three_convs, [1, None, None, 3]))) == ("middle", "onnx")


def test_a_file_that_onnx_runtime_refuses_is_a_fault(monkeypatch):
    def forward(builder, op, result, data, kernel, bias):
        return builder.native("Conv", result, data, kernel, bias, group=7)

    monkeypatch.setattr(onnx_convs, "_forward", forward)
    report = tf2ir.verify(frozen(three_convs))
    assert blame(report)[1] == "onnx"
    assert "ONNX Runtime cannot run the file" in report.first_fault.detail


def test_a_fault_at_the_second_size_alone(monkeypatch):
    """The pads of an even length are wrong for an odd one."""
    alter(monkeypatch, "Conv2D", lambda b, x: b.conv(*x.operands, replace(x.op.window, pads=((0, 2), (0, 2)))))
    model = frozen(lambda x: tf.nn.conv2d(x, numbers(3, 3, 3, 4), 2, "SAME", name="conv"), [None, None, None, 3])
    report = tf2ir.verify(model)
    assert [run.outputs[0].error < 1e-5 for run in report.runs] == [True, False]
    assert blame(report) == ("conv", "translation")


def chaotic(x):
    x = tf.nn.conv2d(x, numbers(3, 3, 3, 4), 1, "SAME", name="conv")
    for _ in range(16):
        x = tf.sin(x * 3)
    return x


def test_amplified_rounding_is_drift():
    report = tf2ir.verify(frozen(chaotic))
    assert report.runs[0].outputs[0].error > report.tolerance
    assert report.ok
    assert {layer.status for layer in report.layers} == {"ok", "drift"}
    assert "the model amplifies rounding" in str(report)


def test_a_small_fault_that_is_amplified_is_no_drift(monkeypatch):
    alter(monkeypatch, "Conv2D", lambda b, x: b.mul(x, 1.0001))
    assert blame(tf2ir.verify(frozen(chaotic)))[0] == "conv"


@pytest.mark.parametrize(("op", "reduce"), [("Mean", tf.reduce_mean), ("Sum", tf.reduce_sum)])
def test_terms_that_cancel_leave_rounding_and_no_fault(monkeypatch, op, reduce):
    def centred_twice(x):
        x = x - tf.nn.avg_pool2d(x, [40, 50], 1, "VALID")
        return x - reduce(x, [1, 2], keepdims=True, name="zero") / 2000

    model = frozen(centred_twice, [1, 40, 50, 3])
    assert tf2ir.verify(model).ok
    alter(monkeypatch, op, lambda b, x: b.reduce(op.lower(), b.slice_axis(x.operands[0], 1, 1, 39), [1, 2]))
    assert blame(tf2ir.verify(model)) == ("zero", "translation")


def test_a_probability_near_zero_is_held_to_its_own_digits(monkeypatch):
    model = frozen(lambda x: tf.sigmoid(x * 2 - 16, "probability"))
    assert tf2ir.verify(model).ok
    alter(monkeypatch, "Sigmoid", lambda b, x: b.elementwise("sigmoid", b.add(x.operands[0], 0.01)))
    assert blame(tf2ir.verify(model)) == ("probability", "translation")


def test_the_tolerance_decides(monkeypatch):
    alter(monkeypatch, "Tanh", lambda b, x: b.mul(x, 1.001))
    assert [tf2ir.verify(frozen(tf.tanh), tolerance=share).ok for share in (9e-4, 11e-4)] == [False, True]


def quantised(x):
    for depth in range(6):
        kernel = tf.quantization.fake_quant_with_min_max_args(numbers(3, 3, x.shape[-1], 8 + depth) / 4, -0.25, 0.25)
        x = tf.nn.conv2d(x, kernel, 1, "SAME", name=f"conv_{depth}")
        x = tf.quantization.fake_quant_with_min_max_args(x, -2, 2, name=f"quantiser_{depth}")
    return x


def round_otherwise(monkeypatch):
    """An error as small as rounding, and the same on every machine."""
    alter(monkeypatch, "Conv2D", lambda b, x: b.mul(x, 1.00001))


def test_a_quantised_network_is_judged_layer_by_layer(monkeypatch):
    round_otherwise(monkeypatch)
    report = tf2ir.verify(frozen(quantised, [1, 48, 48, 3]))
    assert report.runs[0].outputs[0].error > report.tolerance
    assert report.ok
    assert "the model amplifies rounding" in str(report)


@pytest.mark.parametrize(("op", "name"), [("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxArgs"), ("Conv2D", "conv_0")])
def test_a_fault_smaller_than_a_step_in_a_quantised_network(monkeypatch, op, name):
    alter(monkeypatch, op, lambda b, x: b.mul(x, 1.002))
    report = tf2ir.verify(frozen(quantised))
    assert blame(report) == (name, "translation")
    assert report.first_fault.own_error == pytest.approx(0.002, rel=0.01)


def test_a_fault_of_fusion_is_found_after_a_quantised_network_has_drifted(monkeypatch):
    def with_head(x):
        x = tf.nn.bias_add(tf.nn.conv2d(quantised(x), numbers(1, 1, 13, 5), 1, "SAME"), numbers(5))
        return tf.quantization.fake_quant_with_min_max_args(tf.nn.relu(x), -8, 8, name="head")

    round_otherwise(monkeypatch)
    lose_the_fused_activation(monkeypatch)
    assert blame(tf2ir.verify(frozen(with_head, [1, 48, 48, 3]))) == ("head", "runtime")


def test_a_quantiser_may_be_one_step_off_only_on_a_border():
    want, got = np.float32([1, 4]), np.float32([2, 4])
    assert relative_error(got, want, unrounded=np.float32([1.49, 4])) == 0
    assert relative_error(got, want, unrounded=np.float32([1.2, 4])) == 0.25
    assert relative_error(np.float32([3, 4]), want, unrounded=np.float32([1.49, 4])) == 0.5


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([1.0, np.nan], [1.0, 2.0], np.inf),
        ([1.0, 2.0], [1.0, np.nan], np.inf),
        ([1.0, -np.inf], [1.0, np.inf], np.inf),
        ([1.0, np.inf], [2.0, np.inf], 0.5),
        ([1, 2], [1.0, 2.0], np.inf),
        ([[1.0, 2.0]], [1.0, 2.0], np.inf),
        ([1, 2, 3, 9], [1, 2, 3, 4], 0.25),
    ],
)
def test_errors_of_types_and_of_elements_that_are_no_numbers(got, want, error):
    assert relative_error(np.array(got), np.array(want)) == error


def test_the_mlir_that_is_asked_for_is_run(monkeypatch):
    def write(graph, path, options):
        written = sound(graph, path, options)
        if path.suffix == ".mlir":
            path.write_text(path.read_text().replace("stablehlo.tanh", "stablehlo.sine"))
        return written

    model, sound = frozen(lambda x: tf.exp(tf.tanh(x, "tanh"))), backends.write
    monkeypatch.setattr(backends, "write", write)
    report = tf2ir.verify(model, dialect="stablehlo")
    assert blame(report) == ("tanh", "mlir")
    assert [(layer.onnx_error < 1e-5, layer.mlir_error < 1e-5) for layer in report.layers] == [
        (True, False),
        (True, True),
    ]
    assert "on IREE" in str(report).splitlines()[1]
