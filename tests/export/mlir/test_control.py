"""Loops, branches and the ops that select, through IREE."""

import numpy as np
import pytest

import tf2ir
from tests.export.mlir.cases import Cases
from tests.export.mlir.running import assert_runs_as_the_runtime, in_both_dialects
from tests.support.control_graphs import doubling, finished, recurrent, running_sum, whole_number_feeds
from tf2ir.ir import ops
from tf2ir.ir.rewriting import specialize


def add_nested_loops(c):
    """A while of unsigned values that holds a branch, and in that a scan whose length is unknown."""
    x, rows, iterations = c.fed("uint8", [2, 3]), c.fed("uint8", ["t", 3]), c.input("iterations", "int32", [])
    loop = c.body()
    loop.input("go", bool, [])
    left, state, whole = (
        loop.input(name, y.dtype, y.shape) for name, y in {"n": iterations, "x": x, "rows": rows}.items()
    )
    odd, even, step = loop.body(), loop.body(), loop.body()
    (start, sequence), (same, _) = (
        [side.input(y.op.name, y.dtype, y.shape) for y in (state, whole)] for side in (odd, even)
    )
    total = step.add(step.div(step.input("total", "uint8", [2, 3]), 2), step.input("row", "uint8", [3]))
    summed = finished(odd, *odd.scan(finished(step, total), rows.shape[0], [start], [sequence]))
    is_odd = loop.cast(loop.elementwise("mod", left, 2), bool)
    (state,) = loop.branch(is_odd, summed, finished(even, even.reverse(same, [1])), [state, whole])
    body = finished(loop, loop.elementwise("greater", left, 1), loop.sub(left, 1), state)
    c.case("nested", c.loop(body, [c.elementwise("greater", iterations, 0), iterations, x], [rows])[2])


def add_stacks(c, dialect):
    step, x = c.body(), c.fed("int32", [3, 2])
    row = step.input("row", "int32", [2])
    body = finished(step, step.elementwise("less", row, 0), step.reduce("max", row, [0], keep_dims=False))
    for index, stack in enumerate([*c.scan(body, 3, [], [x]), *c.scan(body, 0, [], [c.slice_axis(x, 0, 0, 0)])]):
        c.case(f"stack {index}", stack)
    if dialect == "linalg":
        count = c.bind_size(c.elementwise("min", c.graph().inputs["iterations"], 3))
        c.guards.at_least(3, count, "the iterations")
        c.case("as many as the data says", c.scan(body, count, [], [c.slice_axis(x, 0, 0, count)])[1])


@in_both_dialects
def test_nested_loops_and_stacks(dialect):
    c = Cases()
    add_nested_loops(c)
    add_stacks(c, dialect)
    runs = [
        c.feeds(t=length) | {"iterations": np.array(iterations, np.int32)}
        for length, iterations in [(2, 0), (3, 4), (1, 1)]
    ]
    assert_runs_as_the_runtime(c.graph(), dialect, *runs)


@in_both_dialects
def test_a_recurrent_layer(dialect):
    graph = recurrent("lstm", masked=True, reverse=True)
    assert_runs_as_the_runtime(specialize(graph, {"t": 4, "n": 3}), dialect, whole_number_feeds(graph, 4))


@in_both_dialects
def test_ops_that_select(dialect):
    c = Cases()
    places = c.given([2, 0, 2, 1, 2], "int32")
    for name, rows, combine in [
        ("known", 2, "replace"),
        ("known", 2, "add"),
        ("open", "n", "replace"),
        ("open", "n", "min"),
    ]:
        x, updates = c.fed("uint8", [rows, 4]), c.fed("uint8", [rows, 5])
        c.case(f"{name} {combine}", c.apply(ops.Scatter(1, combine), x, places, updates))
    ties = c.elementwise("mod", c.fed("int32", ["n", 5]), 3)
    c.case("top", c.concat([c.cast(x, "int32") for x in c.results(c.apply(ops.TopK(2), ties))], 1))
    c.case("running", c.apply(ops.Cumulate(1, "sum"), ties))
    count = c.bind_size(c.input("count", "int32", []))
    c.case("bound", c.slice_axis(ties, 1, 0, count))
    good = c.feeds(n=3) | {"count": np.array(2, np.int32)}
    run = assert_runs_as_the_runtime(c.graph(), dialect, good)
    for count, message in [(-1, "must not be negative"), (6, "must stay inside")]:
        with pytest.raises(RuntimeError, match=message):
            run(good | {"count": np.array(count, np.int32)})


@in_both_dialects
def test_what_a_loop_carries_must_have_known_sizes(dialect):
    with pytest.raises(tf2ir.ConversionError, match=r"scan .* must be known, but one is f32\[n\].* inputs=\{'x': \["):
        tf2ir.to_mlir(running_sum()[0], dialect)
    with pytest.raises(tf2ir.ConversionError, match=r"while .* must not change with the data or the iteration"):
        tf2ir.to_mlir(specialize(doubling()[0], {"t": 2, "n": 3}), dialect)


def test_a_size_that_a_search_decides_is_refused_by_name():
    c = Cases()
    c.case("y", c.non_zero(c.fed(bool, [3])))
    with pytest.raises(tf2ir.ConversionError, match="MLIR has no such non_zero"):
        tf2ir.to_mlir(c.graph())
