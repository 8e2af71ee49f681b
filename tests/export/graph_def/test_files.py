"""What the file looks like: its names, and the ops that layers become."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.export.graph_def.running import Written
from tests.export.mlir.cases import Cases
from tests.support.tensorflow_graphs import Traced, weights
from tf2ir.passes import move_boundary


def channels_first(x):
    x = tf.nn.conv2d(x, weights(3, 3, 2, 4), 2, "SAME", "NCHW", name="first")
    x = tf.nn.relu6(tf.nn.bias_add(x, weights(4), "NCHW"))
    x = tf.nn.depthwise_conv2d(x, weights(2, 2, 4, 2), [1] * 4, "VALID", "NCHW", name="second")
    return tf.nn.conv2d_transpose(x, weights(3, 3, 3, 8), [1, 3, 6, 6], 2, "SAME", "NCHW", name="third")


def test_a_channels_first_model_becomes_one_that_the_cpu_and_tflite_run(tmp_path):
    graph = move_boundary(
        Traced(channels_first, "f32[1,2,8,8]").convert(), inputs_as_nhwc=["x0:0"], outputs_as_nhwc=["y0:0"]
    )
    written, feeds = Written(graph, tmp_path), {"x0:0": weights(1, 8, 8, 2)}
    written.check(feeds)
    assert {
        name: (node.op, node.attr["padding"].s) for name, node in written.nodes.items() if "padding" in node.attr
    } == {
        "first": ("Conv2D", b"SAME"),
        "second": ("DepthwiseConv2dNative", b"VALID"),
        "third": ("Conv2DBackpropInput", b"SAME"),
    }
    assert {"Transpose", "Pad", "AddV2"}.isdisjoint(written.summary.op_counts)
    converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(written.path), ["x0"], ["y0"])
    assert converter.convert()[4:8] == b"TFL3"


def test_ends_keep_their_names_and_ports_where_tensorflow_allows(tmp_path):
    b = Cases()
    first, second, odd = (b.input(name, "float32", [2]) for name in ("next:0", "next:2", "a b;c"))
    outputs = {"split:1": b.add(first, odd), "y": b.mul(second, 2), "y:0": first, "next:2": second, "_z": b.constant(1)}
    written = Written(b.finish(outputs), tmp_path)
    assert list(written.summary.inputs) == ["next:0", "next:2", "a_b_c:0"]
    assert list(written.summary.outputs) == ["split:1", "y:0", "y_:0", "next:2", "x_z:0"]
    written.check({name: np.float32([k, -3]) for k, name in enumerate(written.graph.inputs)})
    with pytest.raises(tf2ir.ConversionError, match="would both be the node 'next'"):
        Written(b.finish({"next": odd}), tmp_path)


def test_it_is_written_without_tensorflow(tmp_path):
    tf2ir.save(Traced(channels_first, "f32[1,2,8,8]").convert(), tmp_path / "m.tfir")
    script = "import sys, tf2ir; tf2ir.save(tf2ir.load('m.tfir'), 'm.pb'); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert b"Conv2DBackpropInput" in (tmp_path / "m.pb").read_bytes()


@pytest.mark.parametrize(("layout", "is_inlined"), [("NCHW", True), ("NHWC", False)])
def test_channels_first_convs_in_a_loop_are_brought_where_onednn_finds_them(tmp_path, layout, is_inlined):
    def repeated(x):
        return tf.while_loop(
            lambda k, y: k < 3, lambda k, y: (k + 1, tf.nn.conv2d(y, weights(2, 2, 2, 2), 1, "SAME")), (0, x)
        )[1]

    written = Written(Traced(repeated, "f32[1,4,4,2]").convert(), tmp_path, layout)
    (loop,) = (node for node in written.nodes.values() if node.op == "While")
    assert loop.attr["_lower_using_switch_merge"].b == is_inlined
