"""The source decides which sizes are tried, and a conversion that rejects them is at fault."""

import pytest
import tensorflow as tf

import tf2ir
from tests.verification.networks import alter, blame, frozen, numbers


def guarded(monkeypatch, require):
    """Plant a condition that the source does not have."""

    def change(builder, x):
        require(builder.guards, *x.shape)
        return x

    alter(monkeypatch, "Tanh", change)
    return frozen(lambda x: tf.exp(tf.tanh(x, "tanh")), [None, None])


@pytest.mark.parametrize(
    "require",
    [
        lambda guards, batch, length: guards.equal(batch, length, "planted"),
        lambda guards, batch, length: guards.equal(batch, 1, "planted"),
        lambda guards, batch, length: guards.equal(length % 2, 0, "planted"),
        lambda guards, batch, length: guards.at_least(length, 4, "planted"),
        lambda guards, batch, length: guards.at_least(50, length, "planted"),
        lambda guards, batch, length: guards.equal(batch * batch, 2, "planted"),
    ],
    ids=["equal", "one", "even", "long", "short", "never"],
)
def test_a_guard_that_the_source_lacks_is_a_fault(monkeypatch, require):
    report = tf2ir.verify(guarded(monkeypatch, require))
    assert blame(report)[1] == "translation"
    assert "the source accepts x:0" in report.first_fault.detail
    assert "planted" in str(report)


def test_a_feed_that_only_the_source_accepts_is_a_fault(monkeypatch):
    model = guarded(monkeypatch, lambda guards, batch, length: guards.at_least(length, 10, "planted"))
    assert tf2ir.verify(model, {"x": numbers(2, 10)}).ok
    assert "the source accepts x:0 [2, 7]" in tf2ir.verify(model, {"x": numbers(2, 7)}).first_fault.detail


def test_a_feed_that_both_reject_is_an_error():
    with pytest.raises(tf2ir.ConversionError, match="condition"):
        tf2ir.verify(frozen(lambda x: tf.matmul(x, x), [None, None]), {"x": numbers(2, 7)})


def test_sizes_that_the_source_needs_equal_are_no_fault():
    report = tf2ir.verify(frozen(lambda x: tf.matmul(x, x), [None, None]))
    assert report.ok
    assert [len(set(run.inputs["x:0"])) for run in report.runs] == [1, 1]


def test_a_short_table_of_positions_gets_short_unequal_sizes():
    """No guard states this limit, since it is the gather that fails."""
    model = frozen(lambda x: x + tf.gather(numbers(12), tf.range(tf.shape(x)[1])), [None, None])
    report = tf2ir.verify(model)
    shapes = {run.inputs["x:0"] for run in report.runs}
    assert (report.ok, len(shapes)) == (True, 2)
    assert all(batch != length for batch, length in shapes)
