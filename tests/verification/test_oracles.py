"""Ops that TensorFlow's CPU kernels get wrong or cannot run."""

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.support.tensorflow_graphs import op
from tests.verification.networks import alter, blame, frozen, numbers
from tf2ir.frontend.tf_graph.translators import registry

ONES = [1, 1, 1, 1]


def conv(name, *inputs, strides=ONES, **attributes):
    return op(name, *inputs, strides=strides, padding="SAME", **attributes)


def dilated_transposed_depthwise(x):
    return conv("DepthwiseConv2dNativeBackpropInput", x.shape, numbers(3, 2, 4, 1), x, dilations=[1, 2, 2, 1])


def fused_grouped(x):
    operands = x, numbers(3, 2, 2, 6), [numbers(6)], []
    return conv("_FusedConv2D", *operands, num_args=1, fused_ops=["BiasAdd", "Relu"])


CASES = {
    "ignored dilation": (dilated_transposed_depthwise, "ignores its dilations, so it ran under XLA in float64"),
    "shifted 3-D windows": (
        lambda x: conv("Conv3D", x[:, None], numbers(1, 1, 1, 4, 2), strides=[1, 1, 3, 3, 1]),
        "shifts its windows",
    ),
    "grouped 3-D": (lambda x: conv("Conv3D", x[:, None], numbers(1, 3, 2, 2, 4), strides=[1] * 5), "under XLA"),
    "grouped transposed": (lambda x: conv("Conv2DBackpropInput", [1, 6, 9, 6], numbers(3, 2, 3, 4), x), "under XLA"),
    "dilated transposed": (
        lambda x: conv("Conv2DBackpropInput", [1, 6, 9, 3], numbers(3, 2, 3, 4), x, dilations=[1, 2, 3, 1]),
        "cannot run it, so it ran under XLA in float64",
    ),
    "channels first": (
        lambda x: conv("Conv2D", x, numbers(3, 2, 6, 2), strides=[1, 1, 2, 1], data_format="NCHW"),
        "channels last, between transposes",
    ),
    "channels first pool": (
        lambda x: conv("MaxPool", x, ksize=[1, 1, 3, 2], strides=[1, 1, 2, 1], data_format="NCHW"),
        "channels last, between transposes",
    ),
    "fused and grouped": (fused_grouped, "as the ops that it fuses"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_sound_way_is_taken_and_named(monkeypatch, case):
    function, note = CASES[case]
    model = frozen(lambda x: tf.tanh(function(tf.sin(x))), [1, 6, 9, 4])
    report = tf2ir.verify(model)
    assert (report.ok, report.warnings) == (True, [])
    assert [note in text for text in report.notes] == [True]
    (name,) = (node.op for node in model.node if node.name == "op")
    alter(monkeypatch, name, lambda b, x: b.mul(x, 1.01))
    assert blame(tf2ir.verify(model)) == ("op", "translation")


def test_a_conversion_that_shares_tensorflows_mistake_fails(monkeypatch):
    def undilated(builder, conv):
        return builder.conv(*conv.operands, tf2ir.ir.Window.of(2, pads=[(1, 1), (1, 0)]), "NHWC", "HWOI", 4)

    alter(monkeypatch, "DepthwiseConv2dNativeBackpropInput", undilated)
    model, x = frozen(dilated_transposed_depthwise, [1, 6, 9, 4]), numbers(1, 6, 9, 4)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(model, name="")
        mistaken = session.run("y:0", {"x:0": x})
    np.testing.assert_allclose(tf2ir.run(tf2ir.convert(model), {"x": x})["y:0"], mistaken, atol=1e-5)
    assert blame(tf2ir.verify(model)) == ("op", "translation")


def test_a_grouped_conv_is_kept_from_the_fusion_that_refuses_it():
    def grouped(x):
        return tf.nn.relu(tf.nn.bias_add(conv("Conv2D", x, numbers(3, 2, 2, 6)), numbers(6)))

    report = tf2ir.verify(frozen(grouped, [1, 6, 9, 4]))
    assert (report.ok, report.warnings, report.notes) == (True, [], [])


def test_half_precision_is_summed_wide(monkeypatch):
    """Summed in float16, 4096 terms below 1 stop growing at 2048."""

    def long_sum(x):
        kernel = np.ones((64, 64, 1, 1), np.float16)
        return op("DepthwiseConv2dNative", x, kernel, strides=ONES, padding="VALID")

    model, feeds = frozen(long_sum, [1, 64, 65, 1], tf.float16), {"x": np.full((1, 64, 65, 1), 0.75, np.float16)}
    report = tf2ir.verify(model, feeds)
    assert report.ok
    assert "sums in float16, so it ran under XLA in float64" in str(report)
    alter(monkeypatch, "DepthwiseConv2dNative", lambda b, x: b.mul(x, 1.02))
    assert blame(tf2ir.verify(model, feeds)) == ("op", "translation")


def test_complex_values_are_compared_as_pairs():
    report = tf2ir.verify(frozen(lambda x: tf.abs(tf.signal.fft(tf.complex(x, -x * x), "spectrum") + 2j), [3, 8]))
    assert (report.ok, report.warnings) == (True, [])
    assert {layer.name: layer.shape for layer in report.layers}["spectrum"] == (3, 8, 2)


def test_an_op_that_tensorflow_lacks_is_refused(monkeypatch):
    model = frozen(lambda x: tf.tanh(x, "mine"))
    model.node[1].op = "MyOp"
    monkeypatch.setitem(registry._REGISTERED, "MyOp", lambda b, node, inputs: b.add(inputs[0], 1))
    with pytest.raises(tf2ir.ConversionError, match=r"'mine'.*TensorFlow cannot run it.*MyOp"):
        tf2ir.verify(model)
