"""The inputs that are tried, and comparisons that could not have failed."""

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.verification import networks
from tests.verification.networks import frozen, numbers, three_convs
from tf2ir.ir.errors import UsageError


def shapes(report):
    return [run.inputs["x:0"] for run in report.runs]


def test_open_sizes_are_tried_twice():
    first, second = shapes(tf2ir.verify(frozen(three_convs, [None, None, None, 3])))
    assert (first[0], second[0]) == (1, 2)
    assert first[1] != first[2]
    assert first[1] % 2 != second[1] % 2
    assert first[2] % 2 != second[2] % 2


def test_the_sizes_meet_the_models_conditions():
    def skip(x):
        return x + tf.nn.depth_to_space(tf.tile(tf.nn.avg_pool2d(x, 7, 7, "VALID"), [1, 1, 1, 49]), 7)

    report = tf2ir.verify(frozen(skip, [1, None, None, 3]))
    assert report.ok
    assert len(set(shapes(report))) == 2
    assert all(height % 7 == width % 7 == 0 for _, height, width, _ in shapes(report))


def test_a_feed_fixes_the_sizes():
    report = tf2ir.verify(frozen(three_convs, [None, None, None, 3]), {"x": numbers(2, 7, 5, 3)})
    assert (report.ok, shapes(report)) == (True, [(2, 7, 5, 3)])


def test_another_range_is_tried_where_the_first_gives_nan():
    report = tf2ir.verify(frozen(tf.sqrt))
    assert (report.ok, report.warnings) == (True, [])


def assert_unproven(report, warning):
    assert (report.ok, report.first_fault) == (False, None)
    assert any(warning in text for text in report.warnings), report.warnings
    assert str(report).splitlines()[-1].startswith("UNPROVEN")


@pytest.mark.parametrize(
    ("function", "warning"),
    [
        (lambda x: tf.sqrt(-1 - x * x), "NaN or infinite throughout"),
        (lambda x: x[:, :0], "is empty"),
        (lambda x: tf.nn.softmax(three_convs(x) * 1e-12), "'y:0' does not depend on the input"),
        (lambda x: tf.nn.relu(three_convs(x) - 1e9), "'y:0' does not depend on the input"),
    ],
    ids=["nan", "empty", "faint", "dead"],
)
def test_outputs_that_show_nothing_are_not_ok(function, warning):
    assert_unproven(tf2ir.verify(frozen(function)), warning)


def with_dead_branch(x):
    branch = tf.nn.conv2d(tf.nn.relu(x - 1000), numbers(1, 1, 3, 4), 1, "SAME")
    branch = tf.nn.conv2d(branch, numbers(2, 3, 4, 5), 1, "SAME", name="middle") + numbers(5)
    return x + branch[..., :3]


def test_layers_behind_a_dead_relu_are_fed_noise():
    report = tf2ir.verify(frozen(with_dead_branch))
    assert (report.ok, report.warnings) == (True, [])
    assert "also fed noise" in str(report)


@pytest.mark.parametrize("stage", networks.STAGES)
def test_a_fault_behind_a_dead_relu_is_found(monkeypatch, stage):
    networks.STAGES[stage](monkeypatch, networks.flipped_kernel)
    report = tf2ir.verify(frozen(with_dead_branch))
    assert report.runs[0].outputs[0].error < 1e-6
    assert networks.blame(report) == ("middle", stage)


def test_a_feed_of_zeros_is_not_ok():
    assert_unproven(tf2ir.verify(frozen(three_convs), {"x": np.zeros((1, 9, 10, 3), "f4")}), "'first' got only zeros")


def test_a_class_that_all_noise_shares_is_only_a_warning():
    report = tf2ir.verify(frozen(lambda x: tf.argmax(tf.reduce_mean(three_convs(x), [1, 2]) + np.float32([0, 1e5]), 1)))
    assert report.ok
    assert ["does not depend on the input" in text for text in report.warnings] == [True]


def test_a_model_whose_inputs_are_all_pinned_is_ok():
    report = tf2ir.verify(frozen(three_convs), constants={"x": numbers(1, 9, 10, 3)})
    assert report.ok
    assert report.runs[0].outputs[0].shape == (1, 5, 5, 2)


@pytest.mark.parametrize("tolerance", [-1, np.nan, np.inf, "0.1"])
def test_a_tolerance_that_cannot_judge_is_refused(tolerance):
    with pytest.raises(UsageError, match="tolerance"):
        tf2ir.verify(frozen(tf.tanh), tolerance=tolerance)


@pytest.mark.parametrize("feeds", [{"image": 0}, {"x": np.zeros((1, 2))}, [np.zeros((1, 9, 10, 3))]])
def test_feeds_that_do_not_fit_are_refused(feeds):
    with pytest.raises(tf2ir.ConversionError, match="x:0"):
        tf2ir.verify(frozen(tf.tanh), feeds)
