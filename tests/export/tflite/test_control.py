"""Loops, branches, LSTMs and suppression. Each file is run more than once, so that kept state would show."""

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import build, weights
from tests.export.tflite.running import Lite
from tests.support.control_graphs import finished
from tests.support.effort import rounds
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.ir import ops
from tf2ir.ir.scan import scan

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def lstm(shape=(5, 2, 3), results=(0, 1), start=0, activations=("sigmoid", "tanh", "tanh"), **attributes):
    def make(b, x):
        state = [b.filled(start, np.float32, (x.shape[1], 4))] * 2
        peepholes = [weights(b, 3, 4)] if attributes.get("peepholes") else []
        operands = b.mul(x, 0.5), weights(b, 3, 16), weights(b, 4, 16), weights(b, 16), *state, *peepholes
        layer = b.apply(ops.Recurrent("lstm", activations, **attributes), *operands)
        return [b.mul(b.apply(ops.Result(index), layer), 2) for index in results]

    return build(make, list(shape))


@pytest.mark.parametrize("details", [{}, {"reverse": True}, {"peepholes": True}, {"results": [1]}], ids=str)
def test_a_standard_lstm_is_the_fused_op_and_keeps_no_state(details, tmp_path):
    file = Lite(lstm(**details)).check()
    assert FUSED in file.ops
    assert "WHILE" not in file.ops
    (path := tmp_path / "model.tflite").write_bytes(file.content)
    feeds = random_feeds(file.graph)
    assert_same_outputs(tf2ir.run(tf2ir.convert(path), feeds), tf2ir.run(file.graph, feeds))


@pytest.mark.parametrize(
    "details",
    [{"results": [2]}, {"start": 1}, {"activations": ("sigmoid", "relu", "tanh")}, {"shape": ("t", "n", 3)}],
    ids=str,
)
def test_any_other_lstm_is_a_loop(details):
    file = Lite(lstm(**details))
    file.check(*(random_feeds(file.graph, t=t, n=n) for t, n in ((3, 2), (1, 1), (4, 3))))
    assert FUSED not in file.ops
    assert "WHILE" in file.ops


def test_a_loop_may_swap_repeat_or_replace_its_values():
    def make(b, x, y):
        def step(inner, first, second, third, fourth):
            total = inner.add(first, third)
            return [second, first, total, inner.constant([1, 2], np.float32), total]

        return scan(b, step, [x, y, x, y], length=3)

    Lite(build(make, [2], [2])).check()


def test_a_stack_of_items_whose_size_the_data_decides():
    graph = build(lambda b, x: scan(b, lambda inner, row: [inner.non_zero(row)], [], [x]), (bool, ["n", 4]))
    rows = np.array([[1, 0, 1, 0], [0, 0, 1, 1], [0, 1, 1, 0]], bool)
    Lite(graph).check({"x0": rows}, {"x0": rows[:1]}, {"x0": rows[:0]}, {"x0": rows & False})


def test_branches_of_other_sizes_that_know_the_sizes_around_them():
    def make(b, condition, x, y):
        sides = []
        for count in (1, 2):
            inner = b.body()
            row = inner.input("y", y.dtype, y.shape)
            sides.append(finished(inner, inner.concat([row] * count, 0), inner.filled(count, np.int32, x.shape)))
        return b.branch(condition, *sides, [y])

    file = Lite(build(make, (bool, []), ["n"], [2]))
    file.check(*(random_feeds(file.graph, n=n) | {"x0": np.array(n > 2)} for n in (3, 1, 4, 2)))


def suppression(images, classes):
    def make(b, *operands):
        return b.apply(ops.NonMaxSuppression(b.fresh_size()), *operands)

    return Lite(build(make, [images, "boxes", 4], [images, classes, "boxes"], (np.int64, []), [], []))


@pytest.mark.parametrize(("images", "classes"), [(1, 1), (2, 3)])
def test_suppression_gives_the_same_boxes_at_ties_and_thresholds(images, classes):
    """Corners on a small grid make equal overlaps, flipped boxes and boxes without area."""
    rng, all_feeds = np.random.default_rng(0), []
    for _ in range(rounds(60)):
        count = rng.choice([1, 2, 12, 40])
        operands = [
            rng.integers(0, 4, (images, count, 4)).astype(np.float32),
            rng.integers(-1, 4, (images, classes, count)).astype(np.float32),
            np.array(rng.choice([0, 1, 3, 100, 2**40]), np.int64),
            np.array(rng.choice([0, 0.25, 1 / 3, 0.5, 1, 1.5, -0.5]), np.float32),
            np.array(rng.choice([-np.inf, 0, 1, 3]), np.float32),
        ]
        all_feeds.append({f"x{index}": x for index, x in enumerate(operands)})
    assert "NON_MAX_SUPPRESSION_V4" in suppression(images, classes).check(*all_feeds).ops
