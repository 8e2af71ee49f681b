"""Loops, branches, calls, variables and signatures."""

import numpy as np
import pytest

import tf2ir
from tests.frontend.tflite.control_files import (
    BOOL,
    HANDLE,
    INT,
    X,
    count_up,
    loop,
    running_total,
    subgraph,
    two_signatures,
)
from tests.frontend.tflite.files import FLOAT, File, assert_close, check, options


@pytest.mark.parametrize("iterations", [0, 3])
def test_a_loop_whose_value_grows(iterations, tmp_path):
    file, count = File(), np.int32(iterations)
    loop(
        *(file, [np.int32(0), file.input(count), file.input(X)], [INT, INT, FLOAT], [count, count, X]),
        lambda i, n, x: [file.op("LESS", [i, n], BOOL)],
        lambda i, n, x: [
            count_up(file, i),
            n,
            file.op("CONCATENATION", [x, file.op("TANH", [x])], FLOAT, options("Concatenation")),
        ],
    )
    check(file, tmp_path)


@pytest.mark.parametrize("verdict", [True, False])
def test_a_branch(verdict, tmp_path):
    file = File()
    arms = [subgraph(file, [X], lambda x, op=op: [file.op(op, [x])]) for op in ("NEG", "SQUARE")]
    settings = options("If", thenSubgraphIndex=arms[0], elseSubgraphIndex=arms[1])
    file.op("IF", [file.input([verdict]), file.input(X)], FLOAT, settings)
    check(file, tmp_path)


def test_a_composite_is_its_decomposition(tmp_path):
    file = File()
    index = subgraph(file, [X], lambda x: [file.op("SQUARE", [x])])
    settings = options("StableHLOComposite", name="square", decompositionSubgraphIndex=index)
    file.op("STABLEHLO_COMPOSITE", [file.input(X)], FLOAT, settings)
    check(file, tmp_path, {"t1": X * X})


def test_state_is_refused_until_the_caller_chooses(tmp_path):
    with pytest.raises(tf2ir.ConversionError, match=r"'total'.*earlier calls.*expose_state=True.*fresh_state=True"):
        tf2ir.convert(running_total().save(tmp_path))
    check(running_total(), tmp_path, fresh_state=True)


def test_a_variable_that_each_call_sets_before_it_reads_it_is_no_state(tmp_path):
    file = File()

    def handle():
        return file.op("VAR_HANDLE", [], HANDLE, options("VarHandle", sharedName="scratch"))

    start = subgraph(file, [], lambda: file.op("ASSIGN_VARIABLE", [handle(), X * 5], []))
    file.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=start))
    file.op("ASSIGN_VARIABLE", [handle(), file.input(X, name="x")], [])
    file.graph.outputs = [file.op("READ_VARIABLE", [handle()], file.tensor(FLOAT, (3,), name="y"))]
    check(file, tmp_path)


def test_exposed_variables(tmp_path):
    file, total = running_total(), np.float32([10, 20, 30])
    graph, calls = tf2ir.convert(file.save(tmp_path), expose_state=True), [{"x": X}, {"x": X * 7}]
    for feeds, expected in zip(calls, file.on_litert(calls), strict=True):
        results = tf2ir.run(graph, feeds | {"total": total})
        total = results.pop("total_next")
        assert_close(results, expected)


def test_inputs_and_outputs_have_a_signatures_keys_only_if_it_is_asked_for(tmp_path):
    path = two_signatures().save(tmp_path)
    assert_close(tf2ir.run(tf2ir.convert(path), {"NEG_x:0": X[:2]}), {"NEG:0": -X[:2]})
    assert_close(tf2ir.run(tf2ir.convert(path, signature="square"), {"x": X}), {"y": X * X})
    by_tensor = tf2ir.convert(path, inputs={"SQUARE_x:0": [3]}, outputs=["SQUARE:0"], signature="square")
    assert_close(tf2ir.run(by_tensor, {"SQUARE_x:0": X}), {"SQUARE:0": X * X})
    with pytest.raises(tf2ir.ConversionError, match="no signature 'cube'; it has 'neg', 'square'"):
        tf2ir.convert(path, signature="cube")


def test_cuts_and_constants(tmp_path):
    file = File()
    odd = file.op("Odd", [file.input(X, name="x")], file.tensor(FLOAT, (3,), name="odd"), custom=True)
    file.op("MUL", [odd, file.input(X, name="gain")], file.tensor(name="y"))
    with pytest.raises(tf2ir.ConversionError, match="not supported:\n  Odd x1, as in node 'odd'"):
        tf2ir.convert(file.save(tmp_path))
    graph = tf2ir.convert(file.save(tmp_path), inputs=["odd"], constants={"gain": 2})
    assert_close(tf2ir.run(graph, {"odd": X}), {"y": 2 * X})


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    file = File()
    file.op("IF", [flag := file.input([True]), flag], BOOL, options("If"))
    with pytest.raises(tf2ir.ConversionError, match="limit of 16"):
        tf2ir.convert(file.save(tmp_path))


@pytest.mark.parametrize("op", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
def test_random_numbers_are_refused(op, tmp_path):
    file = File()
    file.op("ADD", [file.input(X), file.op(op, [[3]])])
    with pytest.raises(tf2ir.ConversionError, match="random numbers"):
        tf2ir.convert(file.save(tmp_path))
