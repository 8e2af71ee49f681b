import re

import pytest
import tensorflow as tf

from tests.frontend.tf_graph.models import (
    IMAGE,
    KERNEL,
    assert_computes,
    image_input,
    layer,
    refusal,
    session,
    v1,
)
from tests.support.graphs import import_model
from tf2ir.ir import ConversionError
from tf2ir.ir.errors import Option


def advised(source, **options):
    """The options that an error tells the user to add."""
    with pytest.raises(ConversionError) as caught:
        import_model(source, **options)
    return {part.name: part.value for part in caught.value.remedy.parts if isinstance(part, Option)}


def test_all_unsupported_ops_come_in_one_error_with_a_cut_that_works():
    with session() as opened:
        decoded = tf.raw_ops.DecodeRaw(bytes=v1.placeholder(tf.string, [None], "file"), out_type=tf.float32, name="raw")
        features = layer(tf.reshape(decoded, [-1, 6, 5, 3]), name="features")
        shuffled = tf.raw_ops.RandomShuffle(value=features)
        tf.raw_ops.RandomShuffle(value=-shuffled)
        tf.raw_ops.StringToNumber(string_tensor=tf.raw_ops.AsString(input=features[:, :, :4]))
    message = refusal(opened.graph)
    counts = [("RandomShuffle", "2"), ("DecodeRaw", "1"), ("AsString", "1"), ("StringToNumber", "1")]
    assert re.findall(r"(\w+) x(\d)", message) == counts
    cut = advised(opened.graph)
    assert cut == {"inputs": {"raw:0": [None, None]}, "outputs": ["features:0", "strided_slice:0"]}
    graph = import_model(opened.graph, **cut)
    expected = {"features:0": layer(IMAGE), "strided_slice:0": layer(IMAGE)[:, :, :4]}
    assert_computes(graph, {"raw:0": IMAGE.reshape(2, -1)}, expected)


def test_post_processing_is_cut_off_before_the_results_are_taken_apart():
    with session() as opened:
        x = image_input()
        boxes = tf.reshape(layer(x), [-1, 4], "boxes")
        scores = tf.sigmoid(tf.reshape(tf.nn.conv2d(x, KERNEL, 1, "SAME"), [-1, 4]), "scores")
        corners = tf.stack([corner * 2 for corner in tf.unstack(boxes, axis=1)], axis=1)
        for column in tf.unstack(scores, axis=1):
            tf.raw_ops.PyFunc(input=[corners, column], token="suppress", Tout=[tf.float32])
    assert advised(opened.graph) == {"outputs": ["boxes:0", "scores:0"]}


def test_a_cut_comes_with_all_else_that_the_model_needs():
    with session() as opened:
        features = layer(v1.placeholder(tf.float32, None, "x"), name="features")
        tf.as_string(tf.identity(tf.nn.dropout(features, v1.placeholder(tf.float32, None, "rate")), "dropped"))
    assert "constants={'rate': 0}, inputs=" in refusal(opened.graph)
    options = advised(opened.graph)
    assert options == {"constants": {"rate": 0}, "inputs": {"x:0": [None, None, None, 3]}, "outputs": ["dropped:0"]}
    assert_computes(import_model(opened.graph, **options), {"x:0": IMAGE}, {"dropped:0": layer(IMAGE)})


def test_a_setting_without_a_rank_gets_the_lowest_that_fits():
    with session() as opened:
        floor, limits = (v1.placeholder(tf.float32, None, name) for name in ("floor", "limits"))
        tf.maximum(layer(image_input()), floor + limits[1], name="y")
    graph = import_model(opened.graph)
    assert {name: node.rank for name, node in graph.inputs.items()} == {"floor:0": 0, "limits:0": 1, "x:0": 4}
    feeds = {"floor:0": 0.25, "limits:0": [9, 0.25], "x:0": IMAGE}
    assert_computes(graph, feeds, {"y:0": tf.maximum(layer(IMAGE), 0.5)})


def test_no_cut_is_advised_that_leaves_nothing():
    with session() as opened:
        tf.identity(tf.random.shuffle(image_input()), "y")
    assert refusal(opened.graph).endswith("use tf2ir.register_op")


def test_a_flag_that_would_not_be_enough_is_not_advised():
    with session() as opened:
        dropped = tf.nn.dropout(image_input(), v1.placeholder(tf.float32, [], "rate"))
        layer(dropped, v1.Variable(KERNEL, name="kernel"), name="y")
    message = refusal(opened.graph.as_graph_def(), outputs=["y"])
    assert "for inference, add" not in message
    assert "no stored value" in message
