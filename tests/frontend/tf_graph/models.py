"""Small models, and checks of an imported graph against TensorFlow."""

from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from tests.support.graphs import import_model
from tf2ir import ir
from tf2ir.runtime.reference import interpret

v1 = tf.compat.v1
both_forms = pytest.mark.parametrize("control_flow_v2", [False, True], ids=["Switch", "If"])


def numbers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


IMAGE = numbers(2, 6, 5, 3)
KERNEL = numbers(3, 2, 3, 4)
BIAS = numbers(4)


def layer(x, kernel=KERNEL, bias=BIAS, name=None):
    return tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME", name="conv") + bias, name=name)


def image_input(name="x"):
    return v1.placeholder(tf.float32, [None, 6, 5, 3], name)


@contextmanager
def session(control_flow_v2=True):
    """A session on a new default graph. Without control flow 2, tf.cond builds Switch and Merge."""
    (v1.enable_control_flow_v2 if control_flow_v2 else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default(), v1.Session() as opened:
            yield opened
    finally:
        v1.enable_control_flow_v2()


def frozen_layer(kernel=KERNEL):
    with tf.Graph().as_default() as graph:
        layer(image_input(), kernel, 0.5, name="y")
    return graph.as_graph_def()


def graph_from_text(text):
    return text_format.Parse(text, v1.GraphDef())


def node_text(name, op, *inputs, **attributes):
    listed = " ".join(f"input: '{source}'" for source in inputs)
    stated = " ".join(f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attributes.items())
    return f"{{ name: '{name}' op: '{op}' {listed} {stated} }}"


def text_graph(*nodes, library=""):
    """A GraphDef with a float input `x` of shape [2], and these nodes."""
    x = node_text("x", "Placeholder", dtype="type: DT_FLOAT", shape="shape { dim { size: 2 } }")
    return graph_from_text(" ".join(f"node {node}" for node in (x, *nodes)) + f" library {{ {library} }}")


def function_text(name, *nodes, result):
    signature = f"signature {{ name: '{name}' input_arg {{ name: 'a' }} output_arg {{ name: 'r' }} }}"
    body = " ".join(f"node_def {node}" for node in nodes)
    return f"function {{ {signature} {body} ret {{ key: 'r' value: '{result}' }} }}"


def call(name, function, argument):
    return node_text(name, "PartitionedCall", argument, f=f"func {{ name: '{function}' }}")


def assert_computes(graph, feeds, expected):
    """The graph has exactly these inputs and outputs, in this order, and gives these values."""
    ir.verify(graph)
    assert (list(graph.inputs), list(graph.outputs)) == (list(feeds), list(expected))
    results = interpret(graph, feeds)
    for name, value in expected.items():
        value = np.asarray(value)
        assert (results[name].dtype, results[name].shape) == (value.dtype, value.shape)
        np.testing.assert_allclose(results[name], value, rtol=1e-4, atol=1e-5)


def refusal(source, **options):
    """The message with which a model is refused."""
    with pytest.raises(ir.ConversionError) as caught:
        import_model(source, **options)
    return str(caught.value)
