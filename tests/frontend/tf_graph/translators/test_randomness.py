"""Dropout that keeps everything disappears, and real randomness is refused."""

import pytest
import tensorflow as tf

from tests.support.tensorflow_graphs import Traced
from tf2ir import ConversionError, convert

DROPOUTS = {
    "floor": lambda x, keep: x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x), dtype=x.dtype)),
    "cast": lambda x, keep: (
        x * (1 / keep) * tf.cast(tf.random.uniform(tf.shape(x), dtype=x.dtype) >= 1 - keep, x.dtype)
    ),
    "select": lambda x, keep: tf.nn.dropout(x, 1 - keep),
    "whole images": lambda x, keep: tf.nn.dropout(x, 1 - keep, noise_shape=[tf.shape(x)[0], 1, 1]),
    "stateless": lambda x, keep: tf.nn.experimental.stateless_dropout(x, 1 - keep, [1, 2]),
    "old uniform": lambda x, keep: (
        x * tf.floor(keep + tf.random.uniform(tf.shape(x), 0.0, tf.constant(1, x.dtype), x.dtype))
    ),
}


def converted(name, dtype, shape, **options):
    traced = Traced(DROPOUTS[name], f"{dtype}[{shape}]", f"{dtype}[]")
    return convert(traced.graph_def, outputs=traced.outputs, optimize=False, **options)


@pytest.mark.parametrize(("dtype", "shape"), [("f32", "n,h,4"), ("f16", "2,3,4"), ("f64", "2,100,100")])
@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_that_keeps_everything_disappears(name, dtype, shape):
    graph = converted(name, dtype, shape, constants={"x1": 1})
    assert list(graph.outputs.values()) == list(graph.nodes) == [graph.inputs["x0:0"]]


@pytest.mark.parametrize("keep", [0.5, 0.999999])
@pytest.mark.parametrize("name", DROPOUTS)
def test_dropout_that_drops_is_refused(name, keep):
    with pytest.raises(ConversionError, match="random"):
        converted(name, "f32", "n,h,4", constants={"x1": keep})


@pytest.mark.parametrize("name", DROPOUTS)
def test_an_open_rate_names_the_option_that_pins_it(name):
    with pytest.raises(ConversionError, match=r"constants={.x1"):
        converted(name, "f32", "n,h,4")


@pytest.mark.parametrize(
    "noise",
    [
        lambda: tf.random.normal([4]),
        lambda: tf.cast(tf.cast(tf.floor(tf.random.uniform([4]) * 3 - 1), tf.bool), tf.float32),  # true at both ends
        lambda: tf.cast(tf.random.uniform([4]) < tf.random.uniform([4]), tf.float32),
        lambda: tf.cast(tf.random.uniform([4]) < [2, 2, 2, 0.5], tf.float32),
        lambda: tf.cast(tf.random.uniform([4], 0, 5, tf.int32), tf.float32),
    ],
)
def test_noise_is_refused(noise):
    with pytest.raises(ConversionError, match="random"):
        Traced(lambda x: x + noise(), "f32[4]").convert()
