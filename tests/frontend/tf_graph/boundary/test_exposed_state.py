"""With `expose_state`, stepping the converted graph gives what calling the model again and again does."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import numbers, refusal, session, v1


def assert_steps_alike(graph, call, shape, start=0):
    """The state follows the model's one input and one output, in the same order on both sides."""
    (data, *names), state = graph.inputs, [np.full(x.shape, start, x.dtype) for x in [*graph.inputs.values()][1:]]
    assert [*graph.outputs][1:] == [f"{name}_next" for name in names]
    for step in range(3):
        x = numbers(*shape, seed=step)
        y, *state = tf2ir.run(graph, {data: x, **dict(zip(names, state, strict=True))}).values()
        np.testing.assert_allclose(y, call(x), rtol=1e-5, atol=1e-6)


def test_a_stateful_lstm(tmp_path):
    model = keras.Sequential([keras.Input(batch_shape=(2, 3, 2)), keras.layers.LSTM(4, stateful=True)])
    model.export(tmp_path, verbose=False)
    assert "expose_state=True" in refusal(tmp_path)
    graphs = [tf2ir.convert(source, expose_state=True) for source in (tmp_path, model)]
    for graph in graphs:
        model.layers[0].reset_state()
        assert len(graph.inputs) == 3
        assert_steps_alike(graph, model, (2, 3, 2))


def test_each_read_sees_the_updates_before_it():
    total, last, calls = (tf.Variable(tf.ones([2])) for _ in range(3))
    add = tf.function(lambda x: total.assign_add(x * last))

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def step(x):
        before = total + 0
        add(x)
        total.assign_sub(before / 2)
        last.assign(x)
        calls.assign_add([1, 1])
        return before * 10 + total

    graph = tf2ir.convert(step, expose_state=True)
    assert len(graph.inputs) == 3
    assert_steps_alike(graph, step, (2,), start=1)


@pytest.mark.parametrize("use_resource", [False, True])
def test_the_variables_of_tensorflow_1(use_resource):
    with session(control_flow_v2=False) as opened:
        x, state = v1.placeholder(tf.float32, [2], "x"), v1.Variable(tf.zeros([2]), name="h", use_resource=use_resource)
        new = tf.tanh(x + state)
        with tf.control_dependencies([v1.assign(state, new)]):
            y = tf.identity(new * 2, "y")
        unordered = tf.add(v1.assign_add(state, x), state * 2, "unordered")
        opened.run(v1.global_variables_initializer())
        graph = tf2ir.convert(opened, outputs="y", expose_state=True)
        assert list(graph.inputs) == ["x:0", "h"]
        assert_steps_alike(graph, lambda value: opened.run(y, {x: value}), (2,))
        assert "comes first" in refusal(opened, outputs=unordered.name, expose_state=True)


def test_an_update_in_a_loop_or_in_one_branch_is_refused():
    state = tf.Variable(0.0)
    looped = lambda x: tf.while_loop(lambda y: y < 9, lambda y: [y + state.assign_add(1)], [x])  # noqa: E731
    branched = lambda x: tf.cond(x > 0, lambda: state.assign(x) + 0, lambda: x) + state  # noqa: E731
    for function, reason in [(looped, "inside a loop"), (branched, "only one branch")]:
        traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([]))
        assert "earlier calls" in refusal(traced)
        assert reason in refusal(traced, expose_state=True)
        assert reason in refusal(traced, fresh_state=True)


def test_fresh_state_gives_the_first_call_every_time():
    model = keras.Sequential([keras.Input(batch_shape=(2, 2)), keras.layers.Reshape((2, 1))])
    model.add(keras.layers.SimpleRNN(2, stateful=True))
    model(numbers(2, 2, seed=1))  # the stored state is not zero
    total, table = tf.Variable(numbers(2, 2)), tf.Variable(numbers(2, 2, seed=2))

    @tf.function(input_signature=[tf.TensorSpec([2, 2])], autograph=False)
    def step(x):
        before = total * table
        total.assign_add(x)
        table.scatter_nd_update([[0]], x[:1])
        return before - total

    x = numbers(2, 2, seed=3)
    for source in (model, step):
        assert "fresh_state=True" in refusal(source)
        graph = tf2ir.convert(source, fresh_state=True)
        results = [y for _ in range(2) for y in tf2ir.run(graph, dict.fromkeys(graph.inputs, x)).values()]
        report = tf2ir.verify(source, fresh_state=True)
        assert report.ok, report
        assert not report.warnings
        np.testing.assert_allclose(results, [source(x)] * 2, rtol=1e-5, atol=1e-6)
    assert "cannot both" in refusal(step, fresh_state=True, expose_state=True)
