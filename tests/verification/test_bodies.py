"""Loops, branches, state, and sizes that the data decides."""

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import both_forms, session
from tests.verification import networks
from tests.verification.networks import alter, blame, frozen, numbers, v1
from tf2ir.frontend.tf_graph.boundary import exposed_state


def step(x):
    x = tf.nn.conv2d(tf.sin(x), numbers(3, 3, 3, 4), 1, "SAME", name="first")
    x = tf.nn.conv2d(tf.tanh(x), numbers(2, 3, 4, 5), 1, "SAME", name="middle")
    return tf.tanh(x)[..., :3] / 8


def looped(control_flow_v2):
    with session(control_flow_v2) as opened:
        x = v1.placeholder(tf.float32, [1, 6, 5, 3], "x")
        _, y = tf.while_loop(lambda k, _: k < 3, lambda k, y: (k + 1, step(y) + x), [0, tf.zeros_like(x)])
        tf.identity(tf.exp(y), "y")
    return opened.graph.as_graph_def()


@both_forms
def test_a_loop_is_one_layer(control_flow_v2):
    report = tf2ir.verify(looped(control_flow_v2), outputs=["y"])
    assert (report.ok, report.warnings) == (True, [])
    assert ("StatelessWhile" if control_flow_v2 else "LoopCond") in [layer.op for layer in report.layers]


@pytest.mark.parametrize(("stage", "control_flow_v2"), [("translation", False), *((x, True) for x in networks.STAGES)])
def test_a_fault_inside_a_loop_is_named_though_the_first_iteration_has_only_zeros(monkeypatch, stage, control_flow_v2):
    networks.STAGES[stage](monkeypatch, networks.flipped_kernel)
    report = tf2ir.verify(looped(control_flow_v2), outputs=["y"])
    assert blame(report) == ("while/body/middle" if control_flow_v2 else "while/middle", stage)
    assert "it lies inside 'while" in report.first_fault.detail


def test_a_loop_in_a_function_reads_its_variables(monkeypatch):
    kernel = tf.Variable(numbers(3, 3))
    inner = tf.function(lambda x: tf.scan(lambda total, row: tf.tanh(total @ kernel) * tf.cos(row), x), autograph=False)
    function = tf.function(lambda x: -inner(x), [tf.TensorSpec([None, 2, 3])], autograph=False)
    report = tf2ir.verify(function)
    assert (report.ok, report.warnings) == (True, [])
    alter(monkeypatch, "Cos", lambda b, x: b.mul(x, 1.01))
    assert tf2ir.verify(function).first_fault.op == "Cos"


@both_forms
def test_both_branches_of_a_flag_are_run(monkeypatch, control_flow_v2):
    with session(control_flow_v2) as opened:
        x, flag = v1.placeholder(tf.float32, [4], "x"), v1.placeholder(tf.bool, [], "flag")
        tf.identity(tf.cond(flag, lambda: tf.sin(x), lambda: tf.cos(x)), "y")
    report = tf2ir.verify(opened.graph, inputs=["x", "flag"])
    assert (report.ok, report.warnings, len(report.runs)) == (True, [], 2)
    alter(monkeypatch, "Cos", lambda b, x: b.mul(x, 1.01))
    assert tf2ir.verify(opened.graph, inputs=["x", "flag"]).first_fault.op == "Cos"
    (warning,) = tf2ir.verify(opened.graph, {"flag": True}, inputs=["x", "flag"]).warnings
    assert warning.startswith("a branch of 'cond")
    assert "never ran" in warning


def detector(x):
    maps = tf.nn.conv2d(x, numbers(3, 3, 3, 5), 1, "SAME", name="head")
    rows = tf.reshape(maps, [-1, 5])
    rows = tf.boolean_mask(rows, rows[:, 4] > 0)
    boxes = tf.sigmoid(rows[:, :4])
    kept = tf.gather(boxes, tf.image.non_max_suppression(boxes, rows[:, 4], 20, 0.3), name="kept")
    crops = tf.image.crop_and_resize(maps, kept, tf.zeros_like(kept[:, 0], tf.int32), [3, 3])
    return tf.nn.conv2d(crops, numbers(3, 3, 5, 2), 1, "VALID", name="masks")


def test_layers_after_a_size_that_the_data_decides_are_compared():
    report = tf2ir.verify(frozen(detector))
    assert (report.ok, report.warnings) == (True, [])
    assert {"head", "kept", "masks"} <= {layer.name for layer in report.layers}


def test_a_wrong_count_is_blamed_on_the_op_that_finds_it(monkeypatch):
    alter(monkeypatch, "Where", lambda b, x: b.slice_axis(x, 0, 1, x.shape[0] - 1))
    report = tf2ir.verify(frozen(detector))
    assert (report.first_fault.op, report.first_fault.stage) == ("Where", "translation")


def test_each_branch_of_an_index_is_run():
    def choose(x, index):
        return tf.switch_case(index, [lambda: tf.sin(x), lambda: tf.cos(x), lambda: tf.tanh(x)])

    report = tf2ir.verify(tf.function(choose, [tf.TensorSpec([4]), tf.TensorSpec([], tf.int32)], autograph=False))
    assert (report.ok, report.warnings) == (True, [])


def test_exposed_state_is_compared_with_tensorflows_own_updates(monkeypatch):
    total = tf.Variable(numbers(4))

    @tf.function(input_signature=[tf.TensorSpec([4])], autograph=False)
    def accumulate(x):
        y = tf.tanh(total * x)
        total.assign_add(x)
        return y

    report = tf2ir.verify(accumulate, expose_state=True)
    assert (report.ok, report.warnings, len(report.runs[0].outputs)) == (True, [], 2)
    np.testing.assert_array_equal(total, numbers(4))
    monkeypatch.setitem(exposed_state._NEW_VALUES, "AssignAddVariableOp", "Sub")
    assert blame(tf2ir.verify(accumulate, expose_state=True))[1] == "reading"
