import re
import shlex

import tensorflow as tf

from tests.frontend.tf_graph.models import (
    IMAGE,
    KERNEL,
    assert_computes,
    both_forms,
    image_input,
    layer,
    refusal,
    session,
    v1,
)
from tf2ir.frontend import import_model
from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph.importer import Translation
from tf2ir.frontend.tf_graph.sources import load_model
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.survey import plain_graph, survey


def advised(message):
    """The options that an error tells the user to add."""
    words = shlex.split(re.search(r"To convert the part \w+ them, add (.*)", message)[1])
    return {flag.lstrip("-"): names.split(",") for flag, names in zip(words[::2], words[1::2], strict=True)}


def test_all_unsupported_ops_come_in_one_error_with_a_cut_that_works():
    with session() as opened:
        decoded = tf.raw_ops.DecodeRaw(bytes=v1.placeholder(tf.string, [None], "file"), out_type=tf.float32, name="raw")
        features = layer(tf.reshape(decoded, [-1, 6, 5, 3]), name="features")
        shuffled = tf.raw_ops.RandomShuffle(value=features)
        tf.raw_ops.RandomShuffle(value=-shuffled)
        tf.raw_ops.MatrixInverse(input=features[:, :, :4])
    message = refusal(opened.graph)
    assert re.findall(r"(\w+) x(\d)", message) == [("RandomShuffle", "2"), ("DecodeRaw", "1"), ("MatrixInverse", "1")]
    cut = advised(message)
    assert cut == {"inputs": ["raw:0"], "outputs": ["features:0", "strided_slice:0"]}
    graph = import_model(opened.graph, {"raw:0": [2, 90]}, cut["outputs"])
    expected = {"features:0": layer(IMAGE), "strided_slice:0": layer(IMAGE)[:, :, :4]}
    assert_computes(graph, {"raw:0": IMAGE.reshape(2, 90)}, expected)


@both_forms
def test_a_loop_is_refused_with_the_tensors_before_it(control_flow_v2):
    with session(control_flow_v2) as opened:
        x = image_input()
        start, step = layer(x, name="start"), tf.nn.conv2d(x, -KERNEL, 1, "SAME", name="step")
        _, total = tf.while_loop(lambda i, _: i < tf.shape(x)[0], lambda i, y: (i + 1, y + step), [0, start])
        tf.identity(total, "y")
    message = refusal(opened.graph, outputs="y")
    assert "Loops are not converted" in message
    assert {"start:0", "step:0"} <= set(advised(message)["outputs"]) <= {"start:0", "step:0", "x:0"}


def test_a_detector_is_cut_before_its_results_are_taken_apart():
    with session() as opened:
        x = image_input()
        boxes = tf.reshape(layer(x), [-1, 4], "boxes")
        scores = tf.sigmoid(tf.reshape(tf.nn.conv2d(x, KERNEL, 1, "SAME"), [-1, 4]), "scores")
        corners = tf.stack([corner * 2 for corner in tf.unstack(boxes, axis=1)], axis=1)
        for column in tf.unstack(scores, axis=1):
            tf.gather(corners, tf.image.non_max_suppression(corners, column, 3))
    message = refusal(opened.graph)
    assert "Detection post-processing" in message
    assert advised(message) == {"outputs": ["boxes:0", "scores:0"]}


def translation(source, **options):
    return Translation(load_model(source), Options.of(**options))


def test_a_survey_describes_a_model_that_cannot_be_converted():
    with session() as opened:
        features = layer(v1.placeholder(tf.float32, None, "x"), name="features")
        dropped = tf.nn.dropout(features, v1.placeholder(tf.float32, None, "rate"))
        tf.raw_ops.MatrixInverse(input=dropped, name="y")
    found = survey(translation(opened.graph))
    assert (list(found.inputs), list(found.outputs)) == (["x:0", "rate:0"], ["y:0"])
    assert [node.name for node in found.unsupported] == ["y"]
    assert "Conv2D" in [node.op for node in found.nodes]
    assert (found.constants, found.cut_outputs) == ({Tensor("rate"): "0"}, [Tensor.parse(dropped.name)])


def test_the_plain_graph_has_the_names_of_the_origins():
    kernel = tf.Variable(KERNEL)
    inner = tf.function(lambda x: layer(x, kernel))
    translated = translation(tf.function(lambda x: inner(x), [tf.TensorSpec(IMAGE.shape)]))
    graph, plain = translated.finish(), plain_graph(translated)
    assert [node.op for node in plain.nodes] == ["Conv2D", "AddV2", "Relu"]
    conv = plain.nodes[0]
    assert conv.inputs[0] == plain.inputs["x:0"]
    assert (plain.constants[conv.inputs[1]] == KERNEL).all()
    assert str(plain.outputs["Identity:0"]) == graph.outputs["Identity:0"].origin.tensor
