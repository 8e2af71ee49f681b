"""Loops, branches and the sizes that the data decides."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import attributes, build, check, load, op_types, weights
from tests.support.control_graphs import GRAPHS, finished, running_sum, whole_number_feeds
from tests.support.graphs import assert_close, random_feeds
from tf2ir.export.onnx_format import to_onnx, write_onnx, writer
from tf2ir.ir import TensorType, ops
from tf2ir.runtime.reference import interpret


def body_of(b, make, *inputs):
    """A body whose inputs have the given types."""
    inner = b.body()
    return finished(inner, *make(inner, *(inner.input(f"x{k}", x.dtype, x.shape) for k, x in enumerate(inputs))))


def mapped(b, make, x, *invariant):
    return b.scan(body_of(b, make, TensorType(x.dtype, x.shape[1:]), *invariant), x.shape[0], [], [x], invariant)


def subgraph_ops(model):
    (loop,) = (node for node in model.graph.node if node.op_type == "Loop")
    return [node.op_type for node in attributes(loop)["body"].node]


@pytest.mark.parametrize("opset", [11, 13, 18, 28])
@pytest.mark.parametrize("make", GRAPHS)
def test_graphs_give_what_plain_python_does(make, opset):
    graph, oracle = make()
    run = load(to_onnx(graph, opset))
    for length in (0, 1, 4, 9):
        feeds = whole_number_feeds(graph, length)
        for got, want in zip(run(feeds).values(), oracle(*feeds.values()), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_a_body_holds_only_its_own_work():
    assert subgraph_ops(to_onnx(running_sum()[0], target="onnxruntime")) == ["Gather", "Mul", "Add", "Neg", "Identity"]


def test_a_counter_and_the_sizes_around_a_body_cost_a_iteration_nothing():
    def make(b, x):
        counter = b.apply(ops.Iota(x.shape[0], np.dtype(np.int64)))
        step = body_of(b, lambda b, i: [b.add(i, b.dims(3 * x.shape[1] + 1))], b.constant(0))
        return b.scan(step, x.shape[0], [], [counter])

    model = check(build(make, ["t", "n"]), {"t": 3, "n": 2}, {"t": 0, "n": 2}, target="onnxruntime")
    assert subgraph_ops(model) == ["Add", "Identity"]
    assert "Range" not in op_types(model)


def test_a_body_may_give_its_inputs_constants_and_one_value_twice():
    def make(b, x, y):
        return mapped(b, lambda b, item, y: [item, y, b.constant([1, 2]), z := b.add(item, y), z], x, y)

    check(build(make, ["t", "n"], ["n"]), {"t": 3, "n": 2}, {"t": 0, "n": 2}, {"t": 2, "n": 0})


def test_an_inner_body_reads_values_and_sizes_from_two_graphs_out():
    def make(b, x, y):
        def row(b, elements, y):
            return mapped(
                b, lambda b, element, y: [b.broadcast(b.add(element, y), (x.shape[0], *y.shape))], elements, y
            )

        return mapped(b, row, x, b.elementwise("neg", y))

    check(build(make, ["t", "n"], ["m"]), *({"t": t, "n": n, "m": 2} for t in (0, 2) for n in (0, 3)))


def test_items_whose_size_the_data_decides():
    graph = build(lambda b, x: mapped(b, lambda b, row: [b.non_zero(row)], x), (bool, ["t", 3]))
    run = load(to_onnx(graph))
    assert run({"x0": np.array([[1, 0, 1], [0, 1, 1]], bool)})["y0"].tolist() == [[[0], [2]], [[1], [2]]]
    assert run({"x0": np.zeros((0, 3), bool)})["y0"].shape == (0, 0, 1)
    with pytest.raises(Exception, match="Loop"):
        run({"x0": np.array([[1, 0, 1], [0, 1, 0]], bool)})


def test_the_guards_of_a_branch_hold_only_where_it_runs():
    def make(b, chosen, x, y):
        sides = body_of(b, lambda b, x, y: [b.add(x, y)], x, y), body_of(b, lambda b, x, y: [x], x, y)
        return b.branch(chosen, *sides, [x, y])

    graph = build(make, (bool, []), ["n"], ["m"])
    run, feeds = load(to_onnx(graph)), random_feeds(graph, n=3, m=1)
    np.testing.assert_array_equal(run({**feeds, "x0": np.array(False)})["y0"], feeds["x1"])
    with pytest.raises(Exception, match="the model needs n == m"):
        run({**feeds, "x0": np.array(True)})


def test_a_size_from_the_data_is_checked():
    def make(b, x, count):
        size = b.bind_size(count)
        b.guards.at_least(x.shape[0], size, "enough elements")
        return b.slice_axis(x, 0, 0, size)

    run = load(to_onnx(build(make, [5], ("int32", []))))
    elements = np.arange(5, dtype=np.float32)
    assert [run({"x0": elements, "x1": np.array(n, np.int32)})["y0"].tolist() for n in (0, 2)] == [[], [0, 1]]
    for count, cause in ((-1, "a size that the data decides"), (6, "enough elements")):
        with pytest.raises(Exception, match=cause):
            run({"x0": elements, "x1": np.array(count, np.int32)})


def test_a_sigmoid_in_a_body_is_exact_before_a_logarithm_outside():
    def make(b, x):
        return b.elementwise("log", *mapped(b, lambda b, row: [b.elementwise("sigmoid", row)], x))

    elements = np.linspace(-40, -20, 6, dtype=np.float32).reshape(2, 3)
    assert_close(load(to_onnx(build(make, [2, 3])))({"x0": elements})["y0"], elements)


def test_the_weights_of_a_body_go_to_the_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_MESSAGE_BYTES", 3000)
    graph = build(lambda b, x: mapped(b, lambda b, rows: [b.dot(rows, weights(b, 40, 30))], x), [3, 2, 40])
    summary = write_onnx(graph, tmp_path / "m.onnx")
    assert summary.op_counts["MatMul"] == 1
    assert summary.files[0].stat().st_size < 1000
    feeds = random_feeds(graph)
    assert_close(load(summary.files[0])(feeds)["y0"], interpret(graph, feeds)["y0"])
