"""Unrolled cells become `recurrent`, and what only looks like one stays."""

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import build, check, op_types
from tests.support.graphs import assert_same_outputs, count, random_feeds
from tf2ir.ir import verify
from tf2ir.passes.loops.unrolled import roll_up_cells
from tf2ir.runtime.reference import interpret

STEPS, UNITS = 8, 5


def dense(b, seed, rows, gates):
    rng = np.random.default_rng(seed)
    kernel, bias = (b.constant(rng.normal(0, 0.5, (n, gates * UNITS)), np.float32) for n in (rows, 1))
    return lambda x: b.add(b.dot(x, kernel), bias)


def columns(b, x):
    return [b.slice_axis(x, 1, start, UNITS) for start in range(0, x.shape[1], UNITS)]


def lstm(b, seed, features, gate="sigmoid"):
    """With one matrix for the input and the state, as TensorFlow 1 has it."""
    layer = dense(b, seed, features + UNITS, 4)

    def step(x, hidden, memory):
        i, f, o, new = columns(b, layer(b.concat([x, hidden], 1)))
        i, f, o = (b.elementwise(gate, z) for z in (i, f, o))
        memory = b.add(b.mul(f, memory), b.mul(i, b.elementwise("tanh", new)))
        return b.mul(o, b.elementwise("tanh", memory)), memory

    return step


def gru(b, seed, features):
    """With a matrix for each, as Keras has it."""
    on_input, on_state = dense(b, seed, features, 3), dense(b, seed + 1, UNITS, 3)
    one = b.constant([[1]], np.float32)

    def step(x, hidden, memory):
        given, kept = columns(b, on_input(x)), columns(b, on_state(hidden))
        z, r = (b.elementwise("sigmoid", b.add(given[k], kept[k])) for k in (0, 1))
        new = b.elementwise("tanh", b.add(given[2], b.mul(r, kept[2])))
        return b.add(b.mul(z, hidden), b.mul(b.sub(one, z), new)), memory

    return step


def unrolled(make_cells, feed=lambda b, x, hidden, time: x):
    """The outputs are each step's last hidden state, and the memory in the middle and at the end."""

    def make(b, sequence, first):
        cells = make_cells(b)
        states, outputs = [(first, first)] * len(cells), []
        for time in range(STEPS):
            x = b.reshape(b.slice_axis(sequence, 1, time, 1), first.shape)
            x = feed(b, x, states[-1][0], time)
            for place, cell in enumerate(cells):
                x, _ = states[place] = cell(x, *states[place])
            outputs += states[-1] if time in (3, STEPS - 1) else [x]
        return [y for y in outputs if y is not first]

    return build(make, ["n", STEPS, UNITS], ["n", UNITS])


def cells_after_rolling(graph):
    result, feeds = roll_up_cells(graph), random_feeds(graph, n=3)
    verify(result)
    assert_same_outputs(interpret(result, feeds), interpret(graph, feeds))
    return count(result, "recurrent")


@pytest.mark.parametrize("kinds", [[lstm], [gru], [lstm, lstm], [gru, lstm]])
def test_each_layer_becomes_one_op(kinds):
    graph = unrolled(lambda b: [cell(b, 10 * place, UNITS) for place, cell in enumerate(kinds)])
    assert cells_after_rolling(graph) == len(kinds)


def test_the_file_and_the_runtime_have_the_op():
    graph = unrolled(lambda b: [gru(b, 0, UNITS)])
    assert op_types(check(graph, {"n": 2}, {"n": 0})).count("GRU") == 1
    feeds = random_feeds(graph, n=2)
    assert_same_outputs(tf2ir.run(graph, feeds), interpret(graph, feeds))


def test_a_decoder_that_reads_its_own_output_stays():
    graph = unrolled(lambda b: [lstm(b, 0, UNITS)], lambda b, x, hidden, time: b.elementwise("sin", hidden))
    assert cells_after_rolling(graph) == 0


def test_one_input_that_comes_of_the_state_keeps_the_steps():
    graph = unrolled(lambda b: [lstm(b, 0, UNITS)], lambda b, x, hidden, time: b.add(x, hidden) if time == 5 else x)
    assert cells_after_rolling(graph) == 0


def test_a_state_that_is_changed_between_two_steps_keeps_them():
    def make_cells(b):
        usual, times = lstm(b, 0, UNITS), iter(range(STEPS))
        return [lambda x, hidden, memory: usual(x, hidden, b.mul(memory, 0.5) if next(times) == 5 else memory)]

    assert cells_after_rolling(unrolled(make_cells)) == 0


def test_the_layer_ends_at_a_step_that_differs():
    def make_cells(b):
        usual, other, times = lstm(b, 0, UNITS), lstm(b, 1, UNITS), iter(range(STEPS))
        return [lambda *operands: (other if next(times) == 6 else usual)(*operands)]

    assert cells_after_rolling(unrolled(make_cells)) == 1


def test_a_cell_that_some_engines_lack_stays():
    assert cells_after_rolling(unrolled(lambda b: [lstm(b, 0, UNITS, "hard_sigmoid")])) == 0
