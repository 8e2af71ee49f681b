"""Cells as several libraries write them, and lookalikes. The loop as it stands is the oracle."""

import numpy as np
import pytest

from tests.support.control_graphs import CELLS, finished, recurrent
from tests.support.graphs import assert_same_outputs, count, random_feeds
from tf2ir import passes
from tf2ir.ir import Builder, verify
from tf2ir.runtime.reference import interpret

UNITS = 3


class Step:
    """Builds a body. Each call of `weights` gives other numbers."""

    def __init__(self, b):
        self.b, self._rng = b, np.random.default_rng(0)

    def __getattr__(self, function):
        return lambda *operands: self.b.elementwise(function, *operands)

    def weights(self, *shape):
        return self.b.constant(self._rng.normal(size=shape), np.float32)

    def dense(self, *parts, gates=1):
        joined = self.b.concat(parts, 1)
        return self.add(self.b.dot(joined, self.weights(joined.shape[1], gates * UNITS)), self.weights(gates * UNITS))

    def split(self, x):
        return [self.b.slice_axis(x, 1, start, UNITS) for start in range(0, x.shape[1], UNITS)]

    def mix(self, gate, a, b):
        return self.add(self.mul(gate, a), self.mul(self.sub(1, gate), b))


def one_matrix_lstm(s, x, h, c):
    admit, new, keep, emit = s.split(s.dense(x, h, gates=4))
    c = s.add(s.mul(c, s.sigmoid(s.add(keep, 1))), s.mul(s.sigmoid(admit), s.tanh(new)))
    return s.mul(s.tanh(c), s.sigmoid(emit)), c


def eight_matrix_lstm(s, x, h, c):
    def gate():
        return s.max(s.min(s.add(s.mul(s.add(s.dense(x), s.dense(h)), 0.2), 0.5), 1), 0)

    c = s.add(s.mul(gate(), c), s.mul(gate(), s.tanh(s.add(s.dense(x), s.dense(h)))))
    return s.mul(gate(), s.tanh(c)), c


def peephole_lstm(s, x, h, c, late=True):
    admit, new, keep, emit = s.split(s.dense(x, h, gates=4))
    admit, keep = (s.sigmoid(s.add(gate, s.mul(c, s.weights(UNITS)))) for gate in (admit, keep))
    new_c = s.add(s.mul(keep, c), s.mul(admit, s.tanh(new)))
    return s.mul(s.sigmoid(s.add(emit, s.mul(s.weights(UNITS), new_c if late else c))), s.tanh(new_c)), new_c


def gru_split_after_its_sigmoid(s, x, h):
    reset, update = s.split(s.sigmoid(s.dense(x, h, gates=2)))
    return (s.mix(update, h, s.tanh(s.dense(x, s.mul(reset, h)))),)


def gru_the_other_way_round(s, x, h):
    (a, b, c), (d, e, f) = s.split(s.dense(x, gates=3)), s.split(s.dense(h, gates=3))
    new = s.tanh(s.add(c, s.mul(s.sigmoid(s.add(b, e)), f)))
    return (s.add(h, s.mul(s.sigmoid(s.add(a, d)), s.sub(new, h))),)


def two_layers(s, x, h, c, upper):
    h, c = one_matrix_lstm(s, x, h, c)
    return h, c, s.relu(s.dense(h, upper))


def upper_layer_mixes_the_rows(s, x, h, c, upper):
    h, c = one_matrix_lstm(s, x, h, c)
    return h, c, s.relu(s.dense(s.sub(h, s.b.reduce("mean", h, [0])), upper))


def with_its_last_output(s, x, h, c, last):
    h, c = one_matrix_lstm(s, x, h, c)
    return h, c, h


def early_peephole(s, x, h, c):
    return peephole_lstm(s, x, h, c, late=False)


def clipped_memory(s, x, h, c):
    admit, new, keep, emit = s.split(s.dense(x, h, gates=4))
    c = s.clip(s.add(s.mul(c, s.sigmoid(keep)), s.mul(s.sigmoid(admit), s.tanh(new))), -0.5, 0.5)
    return s.mul(s.tanh(c), s.sigmoid(emit)), c


def leaky(s, x, h):
    return (s.add(s.mul(h, 0.5), s.tanh(s.dense(x, h))),)


def reads_the_memory_on_each_step(s, x, h, c, total):
    h, c = one_matrix_lstm(s, x, h, c)
    return h, c, s.add(total, c)


def scanned(step, masked=False, backward=False):
    b = Builder()
    x, lengths = b.input("x", np.float32, ["t", "n", 2]), b.input("lengths", np.int64, ["n", 1])
    names = step.__code__.co_varnames[2 : step.__code__.co_argcount - len(step.__defaults__ or ())]
    first = [b.input(name, np.float32, ["n", UNITS]) for name in names]
    inner = b.body()
    s, states = Step(inner), [inner.input(name, np.float32, ["n", UNITS]) for name in names]
    item, time = inner.input("x", np.float32, ["n", 2]), inner.input("time", np.int64, [])
    is_over = s.greater_equal(time, inner.input("lengths", np.int64, ["n", 1]))
    new = step(s, item, *states)
    output = s.select(is_over, 0, new[0]) if masked else new[0]
    if masked:
        new = [s.select(is_over, old, state) for old, state in zip(states, new, strict=True)]
    sequences = [b.reverse(x, [0] * backward), b.positions(x.shape[0])]
    return finished(b, *b.scan(finished(inner, *new, output), x.shape[0], first, sequences, [lengths]))


def simplified(graph):
    result = passes.simplify_loops(passes.simplify(passes.fold_constants(graph)))
    verify(result)
    for steps in (0, 6):
        feeds = random_feeds(graph, t=steps, n=4)
        assert_same_outputs(interpret(result, feeds), interpret(graph, feeds))
    return result


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "step", [one_matrix_lstm, eight_matrix_lstm, peephole_lstm, gru_split_after_its_sigmoid, gru_the_other_way_round]
)
def test_a_cell_becomes_one_node(step, backward, masked):
    graph = simplified(scanned(step, masked, backward))
    assert [(node.op.reverse, node.op.masked) for node in graph.nodes if node.kind == "recurrent"] == [
        (backward, masked)
    ]
    assert not graph.depth


@pytest.mark.parametrize("masked", [False, True])
def test_a_stack_of_cells_is_taken_apart(masked):
    graph = simplified(scanned(two_layers, masked))
    assert [node.op.cell for node in graph.nodes if node.kind == "recurrent"] == ["lstm", "rnn"]
    assert not graph.depth


@pytest.mark.parametrize("step", [early_peephole, clipped_memory, leaky, reads_the_memory_on_each_step])
def test_a_lookalike_stays_a_loop_without_the_inputs_product(step):
    graph = simplified(scanned(step))
    (scan,) = (node.op for node in graph.nodes if node.kind == "scan")
    assert (count(graph, "recurrent"), count(graph, "dot"), count(scan.body, "dot")) == (0, 1, 1)


@pytest.mark.parametrize(("cell", "attributes"), CELLS)
def test_what_is_expanded_keeps_its_values(cell, attributes):
    assert simplified(passes.expand_composites(recurrent(cell, **attributes))).depth == 1


def test_a_masked_row_that_other_rows_read_keeps_its_loop():
    assert count(simplified(scanned(upper_layer_mixes_the_rows, masked=True)), "recurrent") == 0


def test_a_repeated_output_needs_no_loop():
    assert not simplified(scanned(with_its_last_output, masked=True)).depth


def test_a_state_in_one_tensor_is_taken_apart():
    b = Builder()
    x, first = b.input("x", np.float32, ["t", "n", 2]), b.input("state", np.float32, ["n", 2 * UNITS])
    s = Step(b.body())
    c, h = s.split(s.b.input("state", np.float32, first.shape))
    h, c = one_matrix_lstm(s, s.b.input("x", np.float32, ["n", 2]), h, c)
    graph = simplified(finished(b, *b.scan(finished(s.b, s.b.concat([c, h], 1), h), x.shape[0], [first], [x])))
    assert (count(graph, "recurrent"), graph.depth) == (1, 0)
