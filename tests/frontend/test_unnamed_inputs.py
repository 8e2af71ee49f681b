"""TensorSpecs without names, for each kind of source, and a TFLite model's bytes."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2ir

SPECS = [tf.TensorSpec([2, 3]), tf.TensorSpec([1, 3])]
FIRST, SECOND = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([[5, 0, -1]])


def function():
    return tf.function(lambda b, a: b - a)


def concrete():
    return function().get_concrete_function(*[tf.TensorSpec([None, 3])] * 2)


def functional():
    b, a = keras.Input((3,), name="b"), keras.Input((3,), name="a")
    return keras.Model([b, a], b - a)


class Subclassed(keras.Model):
    def call(self, pair):
        return pair[0] - pair[1]


def tflite():
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete()]).convert()


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (function, "b:0 a:0"),
        (concrete, "b:0 a:0"),
        (lambda: concrete().graph.as_graph_def(), "b:0 a:0"),
        (functional, "b a"),
        (Subclassed, "input_0 input_1"),
        (tflite, "b a"),
    ],
)
def test_they_stand_for_the_inputs_in_order(make, names):
    graph = tf2ir.convert(make(), SPECS)
    assert {name: x.shape for name, x in graph.inputs.items()} == dict(
        zip(names.split(), [(2, 3), (1, 3)], strict=True)
    )
    (got,) = tf2ir.run(graph, dict(zip(names.split(), (FIRST, SECOND), strict=True))).values()
    np.testing.assert_array_equal(got, FIRST - SECOND)


def test_verify_takes_them_and_bytes():
    report = tf2ir.verify(bytearray(tflite()), inputs=SPECS)
    assert report.ok and report.runs[0].inputs == {"b": (2, 3), "a": (1, 3)}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (SPECS[0], r"1 TensorSpecs for the model's inputs \['b:0', 'a:0'\]"),
        (["b:0", SPECS[1]], "mixes names"),
        ([SPECS[0], tf.TensorSpec([1, 3], name="b:0")], "not in the order"),
    ],
)
def test_those_that_fit_no_input_are_refused(inputs, message):
    with pytest.raises(tf2ir.ConversionError, match=message):
        tf2ir.convert(concrete(), inputs)


@pytest.mark.parametrize(
    ("data", "message"), [(b"\0" * 64, "it is not a model"), (b"\x1c\0\0\0TFL3", "the TFLite model: ")]
)
def test_other_bytes_are_refused(data, message):
    with pytest.raises(tf2ir.ConversionError, match=message):
        tf2ir.convert(data)
