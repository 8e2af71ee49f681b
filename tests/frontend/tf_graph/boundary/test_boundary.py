import numpy as np
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.models import (
    BIAS,
    IMAGE,
    KERNEL,
    assert_computes,
    frozen_layer,
    image_input,
    layer,
    node_text,
    numbers,
    refusal,
    session,
    text_graph,
    v1,
)
from tests.support.graphs import import_model
from tf2ir.ir.errors import UsageError

CONV = tf.nn.conv2d(IMAGE, KERNEL, 1, "SAME").numpy()
RESULT = layer(IMAGE, KERNEL, 0.5)


def shapes(graph):
    return {name: str(list(node.shape)) for name, node in graph.inputs.items()}


def test_the_ends_are_inferred_past_savers_summaries_and_asserts():
    with session(control_flow_v2=False) as opened:
        x, _ = image_input(), v1.placeholder(tf.float32, [1], "unused")
        with tf.control_dependencies([tf.debugging.assert_less(x, v1.placeholder(tf.float32, [], "bound"))]):
            features = layer(x, v1.Variable(KERNEL))
        v1.summary.histogram("features", features)
        tf.split(features, 2, axis=3, name="halves")
        tf.negative(x, "negated")
        v1.train.Saver()
        opened.run(v1.global_variables_initializer())
        graph = import_model(opened)
    result = layer(IMAGE)
    assert_computes(
        graph, {"x:0": IMAGE}, {"halves:0": result[..., :2], "halves:1": result[..., 2:], "negated:0": -IMAGE}
    )


def test_the_callers_names_and_order_are_kept():
    with tf.Graph().as_default() as graph:
        a, b, _ = (v1.placeholder(tf.float32, [4], name) for name in "abc")
        tf.subtract(a, b, "y")
    feeds = {"c:0": BIAS, "b": BIAS, "a:0": 3 * BIAS}
    imported = import_model(graph, list(feeds), ["y", "b:0", "y:0"])
    assert_computes(imported, feeds, {"y": 2 * BIAS, "b:0": BIAS, "y:0": 2 * BIAS})
    assert "node 'b' (Placeholder): the outputs need it too" in refusal(graph, inputs=["a"])


def test_a_cut_takes_its_shape_from_the_part_before_it_or_from_the_caller():
    graph = import_model(frozen_layer(), inputs=["conv"])
    assert shapes(graph) == {"conv": "[batch, 6, 5, 4]"}
    assert_computes(graph, {"conv": CONV}, {"y:0": RESULT})
    assert shapes(import_model(frozen_layer(), inputs={"conv": [1, 9, 9, 4]})) == {"conv": "[1, 9, 9, 4]"}


def test_a_cut_at_one_result_of_a_node():
    with tf.Graph().as_default() as graph:
        tf.subtract(*tf.split(v1.placeholder(tf.float32, [4], "x"), 2, name="halves"), "y")
    feeds = {"x": BIAS, "halves:1": numbers(2)}
    assert_computes(import_model(graph, list(feeds)), feeds, {"y:0": BIAS[:2] - numbers(2)})


def test_unknown_sizes_get_names_that_no_two_inputs_share():
    with tf.Graph().as_default() as graph:
        for name, shape in [("a", [None, None, None, 3]), ("b", [None, 3, None, None]), ("c", None)]:
            tf.negative(v1.placeholder(tf.float32, shape, name))
    assert shapes(import_model(graph, {"a": None, "b": None, "c": ["width", -1, np.int64(2)]})) == {
        "a": "[batch, height, a_width, 3]",
        "b": "[b_batch, 3, b_height, b_width]",
        "c": "[width, length, 2]",
    }
    assert "input 'c:0': the model does not give its rank" in refusal(graph)


def test_a_given_shape_is_held_against_the_models():
    assert "[1,7,5,3] contradicts the model's [-1,6,5,3]" in refusal(frozen_layer(), inputs={"x": [1, 7, 5, 3]})
    assert "contradicts" in refusal(frozen_layer(), inputs={"x": [6, 5, 3]})
    larger = numbers(1, 9, 8, 3)
    graph = import_model(frozen_layer(), {"x": [1, "h", None, 3]})
    assert_computes(graph, {"x": larger}, {"y:0": layer(larger, KERNEL, 0.5)})


def test_an_empty_shape_is_unknown_in_old_files_only():
    with tf.Graph().as_default() as graph:
        tf.negative(v1.placeholder(tf.float32, [], "x"))
    graph_def = graph.as_graph_def()
    assert shapes(import_model(graph_def)) == {"x:0": "[]"}
    graph_def.versions.producer = 21
    assert shapes(import_model(graph_def, {"x": [3]})) == {"x": "[3]"}


def test_pinned_values_take_the_tensors_dtype_and_are_copied():
    with tf.Graph().as_default() as graph:
        count = v1.placeholder(tf.int32, [], "count")
        tf.add(
            v1.placeholder(tf.float32, [4], "x") * tf.cast(count, tf.float32), v1.placeholder(tf.float32, [4], "b"), "y"
        )
    bias = BIAS.copy()
    imported = import_model(graph, constants={"count": 2.0, "b:0": bias})
    bias[:] = 0
    assert_computes(imported, {"x:0": BIAS}, {"y:0": 3 * BIAS})
    assert_computes(import_model(graph, constants={"Cast": 3, "b": True}), {"x:0": BIAS}, {"y:0": 3 * BIAS + 1})
    assert "constant 'count': the tensor is int32, which cannot hold 0.5" in refusal(graph, constants={"count": 0.5})
    assert "cannot hold" in refusal(graph, constants={"count": 2**40})
    assert "cannot hold" in refusal(graph, constants={"b": 1e300})
    assert "shape [2], and the tensor [4]" in refusal(graph, constants={"b": [1, 2]})


def test_defaults_are_followed_unless_told():
    with tf.Graph().as_default() as graph:
        tf.add(v1.placeholder(tf.float32, [4], "x"), v1.placeholder_with_default(BIAS, [4], "b"), "y")
    for options in ({}, {"use_default": ["b"]}):
        assert_computes(import_model(graph, **options), {"x:0": BIAS}, {"y:0": 2 * BIAS})
    for options in ({"ignore_default": ["b"]}, {"inputs": ["x:0"], "ignore_default": "b"}, {"inputs": ["x:0", "b:0"]}):
        assert_computes(import_model(graph, **options), {"x:0": BIAS, "b:0": 2 * BIAS}, {"y:0": 3 * BIAS})
    assert "'x' is a Placeholder" in refusal(graph, use_default=["x"])


def test_a_default_through_which_the_data_comes_is_an_input():
    for make_default in (
        lambda: IMAGE * 0,
        lambda: v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(IMAGE)).get_next(),
    ):
        with tf.Graph().as_default() as graph:
            x = v1.placeholder_with_default(make_default(), [None, 6, 5, 3], "x")
            layer(x, KERNEL, v1.placeholder_with_default(0.5, None), name="y")
        assert_computes(import_model(graph), {"x:0": IMAGE}, {"y:0": RESULT})
    assert "IteratorGetNext" in refusal(graph, use_default="x")


def test_a_wrong_name_gets_the_near_ones():
    for options in ({"outputs": ["cnv:0"]}, {"inputs": ["Conv"]}, {"constants": {"conv1": 0}}):
        assert "did you mean 'conv'" in refusal(frozen_layer(), **options)
    assert "no result 1" in refusal(frozen_layer(), outputs=["conv:1"])
    assert "no signature 'a'" in refusal(frozen_layer(), signature="a")
    assert "tag=" in refusal(frozen_layer(), tag="train")


@pytest.mark.parametrize(
    "options",
    [
        {"inputs": ["x", "x:0"]},
        {"outputs": ["y", "y"]},
        {"outputs": [3]},
        {"inputs": {"x": 3}},
        {"inputs": {"x": [1.5, 6, 5, 3]}},
        {"inputs": {"x": [-2, 6, 5, 3]}},
        {"constants": ["x"]},
        {"constants": {"x": "one"}},
        {"constants": {"x": [[1], []]}},
        {"inputs": ["x"], "constants": {"x": IMAGE}},
    ],
    ids=lambda options: str(options)[:40],
)
def test_a_wrong_call(options):
    with pytest.raises(UsageError):
        import_model(frozen_layer(), **options)


def test_every_node_knows_where_it_came_from():
    graph = import_model(frozen_layer())
    assert all(node.origin.nodes for node in graph.nodes)
    held = {node.origin.tensor: node.kind for node in graph.nodes}
    assert {"x:0": "input", "conv/filter:0": "constant", "conv:0": "conv", "add:0": "add"}.items() <= held.items()


def test_a_stated_dtype_types_a_cut_and_must_fit_a_placeholder():
    source = text_graph(node_text("odd", "Unknown", "x"), node_text("y", "Neg", "odd"))
    graph = import_model(source, {"odd": tf.TensorSpec([2], tf.int32)}, "y")
    assert_computes(graph, {"odd": np.int32([1, -2])}, {"y": np.int32([-1, 2])})
    assert "int32 contradicts the model's float32" in refusal(source, inputs={"x": tf.TensorSpec([2], tf.int32)})


def test_inputs_of_a_signature_that_are_not_listed_follow_if_they_are_needed():
    specs = [tf.TensorSpec([None], name=name) for name in "abc"]
    graph = import_model(tf.function(lambda a, b, c: a - c, input_signature=specs), {"c:0": [4]})
    assert_computes(graph, {"c:0": BIAS, "a:0": 3 * BIAS}, {"Identity:0": 2 * BIAS})
