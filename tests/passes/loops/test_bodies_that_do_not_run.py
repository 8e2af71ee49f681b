"""Nothing in a loop without iterations, or in a branch that is not taken, may fail. TensorFlow is the oracle."""

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.export.graph_def.running import Written
from tests.support.tensorflow_graphs import Traced, assert_all_give, runners, weights

# Each takes a row of three floats, an empty vector of floats, and the integers [0, -1].
FAILING = {
    "first element of nothing": lambda row, empty, numbers: row / empty[0],
    "argmax of nothing": lambda row, empty, numbers: row + tf.cast(tf.argmax(empty), tf.float32),
    "sizes that do not broadcast": lambda row, empty, numbers: row + empty,
    "reshape": lambda row, empty, numbers: row + tf.reshape(empty, [3]),
    "product": lambda row, empty, numbers: row + (empty[None] @ weights(2, 3))[0],
    "negative size": lambda row, empty, numbers: row + tf.reduce_sum(tf.fill([tf.size(empty) - 1], row[0])),
    "division by zero": lambda row, empty, numbers: tf.cast(tf.cast(row, tf.int32) // numbers[0], tf.float32),
    "negative power": lambda row, empty, numbers: tf.cast(tf.cast(row, tf.int32) ** numbers[1], tf.float32),
    "index": lambda row, empty, numbers: row + tf.gather(weights(2), numbers[1]),
    "constant index": lambda row, empty, numbers: row + tf.gather(weights(2), [5]),
    "constant division": lambda row, empty, numbers: row + tf.cast(tf.constant(1) // tf.constant(0), tf.float32),
}


def mapped(step, rows):
    return tf.map_fn(step, rows)


def repeated(step, rows):
    start = tf.reduce_sum(rows, 0)
    return tf.while_loop(lambda x: x[0] > 1, lambda x: [tf.reshape(step(x), [3])], [start])


def branch(step, rows):
    start = tf.reduce_sum(rows, 0)
    return tf.cond(start[0] > 1, lambda: step(start), lambda: start)


@pytest.mark.parametrize("around", [mapped, repeated, branch])
@pytest.mark.parametrize("name", FAILING)
def test_an_op_that_would_fail_stays_in_its_body(name, around, tmp_path):
    traced = Traced(
        lambda rows, *rest: around(lambda row: FAILING[name](row, *rest), rows), "f32[t,3]", "f32[n]", "i32[2]"
    )
    feeds = {"x0:0": np.zeros((0, 3), np.float32), "x1:0": np.zeros(0, np.float32), "x2:0": np.int32([0, -1])}
    imported = traced.convert(optimize=False)
    # ONNX Runtime refuses a constant divisor of 0 when it loads the file, wherever that stands.
    ways = runners(imported, onnx=name != "constant division")
    ways |= {"graph_def": Written(tf2ir.passes.optimize(imported), tmp_path).run}
    assert_all_give(ways, feeds, traced.tensorflow(feeds))


@pytest.mark.parametrize("name", ["constant index", "constant division"])
def test_a_constant_that_fails_is_reported_where_it_runs(name):
    with pytest.raises(tf2ir.ConversionError, match=r"outside an axis|division by zero"):
        Traced(lambda row: FAILING[name](row, None, None), "f32[3]").convert()
    graph = Traced(lambda rows: branch(lambda row: FAILING[name](row, None, None), rows), "f32[t,3]").convert()
    with pytest.raises(tf2ir.ConversionError, match=r"outside an axis|division by zero"):
        tf2ir.run(graph, {"x0:0": np.ones((2, 3), np.float32)})
