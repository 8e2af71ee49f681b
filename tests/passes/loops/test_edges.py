"""What crosses the edge of a loop or a branch."""

import numpy as np
import pytest

from tests.support.control_graphs import doubling, finished, running_sum, whole_number_feeds
from tests.support.graphs import assert_same_outputs, count, random_feeds
from tf2ir import passes
from tf2ir.ir import Builder, Window, ops, verify
from tf2ir.ir.rewriting import all_nodes, specialize
from tf2ir.runtime.reference import interpret


def checked(change, graph, **sizes):
    result, feeds = change(graph), random_feeds(graph, **sizes)
    verify(result)
    assert_same_outputs(interpret(result, feeds), interpret(graph, feeds))
    return result


@pytest.mark.parametrize("steps", [0, 3])
def test_a_loop_carries_only_what_changes_and_is_read(steps):
    b = Builder()
    x, first = b.input("x", np.float32, ["t", 2]), b.input("first", np.float32, [2])
    inner = b.body()
    total, same, _, unwanted, row, scale = (inner.input(name, np.float32, [2]) for name in "abcdef")
    new = inner.add(inner.mul(total, scale), inner.mul(row, inner.elementwise("exp", same)))
    body = finished(inner, new, same, inner.elementwise("neg", row), inner.add(unwanted, new), new, row)
    results = b.scan(body, x.shape[0], [first] * 4, [x], [b.constant([2, 3], np.float32)])
    graph = checked(passes.simplify_loops, finished(b, *results[:3], results[5]), t=steps)
    (scan,) = (node for node in graph.nodes if node.kind == "scan")
    assert [node.kind for node in scan.operands] == ["input", "input", "exp"]
    assert len(scan.type.items) == 1


def test_an_index_that_may_be_outside_is_not_read_by_a_loop_that_makes_no_iteration():
    b = Builder()
    x, index = b.input("x", np.float32, [2]), b.input("index", np.int32, [2])
    inner = b.body()
    total, table = inner.input("total", np.float32, [2]), inner.input("table", np.float32, [2])
    body = finished(inner, inner.add(total, inner.gather(table, inner.input("index", np.int32, [2]), 0)))
    graph = finished(b, *b.scan(body, b.bind_size(b.input("iterations", np.int32, [])), [x], [], [x, index]))
    feeds = {"x": [1, 2], "index": [5, 5], "iterations": 0}
    assert interpret(passes.optimize(graph), feeds)["y0"].tolist() == [1, 2]


def test_a_body_that_runs_once_is_inlined_with_its_sizes():
    assert not checked(passes.simplify_loops, specialize(running_sum()[0], {"t": 1}), n=3).depth
    b = Builder()
    x, inner = b.input("x", np.float32, [1, "n"]), b.body()
    body = finished(inner, inner.non_zero(inner.elementwise("greater", inner.input("row", np.float32, ["n"]), 0)))
    (indices,) = b.scan(body, 1, [], [x])
    graph = checked(passes.simplify_loops, finished(b, b.reshape(indices, [indices.shape[1]])), n=9)
    assert (graph.depth, len(graph.binders)) == (0, 1)


def test_a_growing_value_stays_carried():
    graph, oracle = doubling()
    feeds = whole_number_feeds(graph, 2)
    np.testing.assert_array_equal(interpret(passes.simplify_loops(graph), feeds)["y0"], *oracle(**feeds))


def conv(b, x):
    kernel = b.constant(np.random.default_rng(0).normal(size=(3, 3, 2, 2)), np.float32)
    return b.elementwise("tanh", b.conv(x, kernel, Window.of(2, pads=[(1, 1)] * 2)))


def carried_and_scanned(b, x):
    inner = b.body()
    state, item = inner.input("state", np.float32, (1, *x.shape[1:])), inner.input("item", np.float32, x.shape[1:])
    state = conv(inner, inner.add(state, item))
    body = finished(inner, state, inner.reshape(state, item.shape))
    return b.scan(body, x.shape[0], [b.reduce("max", x, [0])], [x])[1]


def branches_of_two_sizes(b, x):
    sides = b.body(), b.body()
    whole, cut = (conv(side, side.input("x", np.float32, x.shape)) for side in sides)
    bodies = finished(sides[0], whole), finished(sides[1], sides[1].slice_axis(cut, 2, 0, 2))
    return b.branch(b.elementwise("greater", b.reduce("sum", x, range(4), False), 0), *bodies, [x])[0]


def nested(b, x):
    inner = b.body()
    body = finished(inner, carried_and_scanned(inner, inner.input("x", np.float32, x.shape)))
    return b.scan(body, 2, [x], [])[0]


@pytest.mark.parametrize("middle", [carried_and_scanned, branches_of_two_sizes, nested])
def test_a_conv_in_a_body_pays_no_transpose(middle):
    b = Builder()
    graph = finished(b, conv(b, middle(b, conv(b, b.input("x", np.float32, [3, 4, 5, 2])))))
    first = checked(passes.normalize_layout, graph)
    assert sum(node.kind == "transpose" for node in all_nodes(first)) == count(first, "transpose") == 2
    last = checked(lambda graph: passes.normalize_layout(graph, "NHWC"), first)
    assert not any(node.kind == "transpose" for node in all_nodes(last))


def test_an_op_with_a_fixed_order_of_axes_keeps_it():
    b = Builder()
    x = conv(b, b.input("x", np.float32, [1, 2, 2, 2]))
    checked(passes.normalize_layout, finished(b, conv(b, b.apply(ops.Fft(), x)), b.results(b.apply(ops.TopK(2), x))[0]))
