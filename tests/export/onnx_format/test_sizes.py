"""Sizes that are known only at run time."""

import cProfile
import itertools
import pstats

import numpy as np
import pytest

from tests.export.onnx_format.harness import build, check, load, load_in_openvino, op_types
from tests.support.graphs import assert_close, random_feeds
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Window, ops
from tf2ir.ir.dims import ceil_div, maximum, minimum
from tf2ir.runtime.reference import interpret

LENGTHS = [{"n": n} for n in range(9)]


def test_formulas_round_down():
    def make(b, x):
        h, w = x.shape
        return b.dims([h * w - 3, (h - 2 * w) // 3, maximum(h, w, 4), 7, h % 4, (maximum(h - w, -2) - 5) // 2])

    check(build(make, ["h", "w"]), *({"h": h, "w": w} for h in range(6) for w in range(6)), tolerance=0)


def test_sizes_keep_their_names():
    pool = ops.Pool("max", (1,), Window.of(1, [2]), "NCW")
    model = to_onnx(build(lambda b, x: b.apply(pool, x), ["my batch", 3, "w"]))
    shapes = [end.type.tensor_type.shape.dim for end in (*model.graph.input, *model.graph.output)]
    assert [[dim.dim_param or dim.dim_value for dim in shape] for shape in shapes] == [
        ["my batch", 3, "w"],
        ["my batch", 3, "(w + 1)//2"],
    ]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_pythons(step):
    bounds = list(itertools.product([0, 2, -1, -4], [0, 3, -1, -3, 20, -20]))

    def make(b, x):
        (n,) = x.shape
        low, high = (0, n) if step > 0 else (-1, n - 1)
        results = []
        for pair in bounds:
            start, stop = (minimum(bound, high) if bound >= 0 else maximum(bound + n, low) for bound in pair)
            size = maximum(ceil_div((stop - start) * (1 if step > 0 else -1), abs(step)), 0)
            results.append(b.slice_axis(x, 0, start, size, step))
        return results

    run = load(to_onnx(build(make, ["n"])))
    for length in range(8):
        elements = np.arange(length, dtype=np.float32)
        got = [y.tolist() for y in run({"x0": elements}).values()]
        assert got == [elements[start:stop:step].tolist() for start, stop in bounds]


def test_slices_from_the_end_need_no_arithmetic():
    def make(b, x):
        (n,) = x.shape
        return [b.slice_axis(x, 0, 1, n - 2), b.reverse(x, [0]), b.slice_axis(x, 0, 0, ceil_div(n, 2), 2)]

    assert op_types(check(build(make, ["n"]), *LENGTHS[2:])) == ["Slice"] * 3


@pytest.mark.parametrize("mode", ["constant", "reflect", "symmetric"])
def test_pads_of_unknown_width(mode):
    check(build(lambda b, x: b.pad(x, [(x.shape[0] // 3, -x.shape[0] % 2)], mode), ["n"]), *LENGTHS[2:])


@pytest.mark.parametrize(
    ("old", "new", "op_type"),
    [
        (["n", 4, 6], lambda n, *_: (n, 24), "Flatten"),
        (["n", 4, 6], lambda n, *_: (n, 2, 12), "Reshape"),
        (["n", 4, 6], lambda n, *_: (2, 4 * n, 3), "Reshape"),
        (["n", "m", 6], lambda n, m, _: (n, m, 2, 3), "Reshape"),
        (["n", "m"], lambda n, m: (n, 1, m), "Unsqueeze"),
        ([1, "n", 1, "m"], lambda _, n, __, m: (n, m), "Squeeze"),
    ],
)
def test_the_usual_reshapes_are_one_node(old, new, op_type):
    model = check(build(lambda b, x: b.reshape(x, new(*x.shape)), old), {"n": 3, "m": 2}, {"n": 0, "m": 2})
    assert op_types(model) == [op_type]


def test_other_reshapes_compute_their_shape():
    graph = build(lambda b, x: b.reshape(x, (2, x.shape[1], x.shape[0] * 3)), ["n", "m", 6])
    check(graph, {"n": 3, "m": 2}, {"n": 0, "m": 2}, {"n": 2, "m": 0})
    check(graph, {"n": 3, "m": 2}, opset=13)


def test_empty_tensors():
    def make(b, x, empty):
        nothing = b.slice_axis(x, 1, 0, 0)
        return [
            b.reshape(nothing, (0, x.shape[0])),
            b.concat([nothing, x], 1),
            b.pad(nothing, [(0, 0), (1, 1)], value=3),
            b.reduce("prod", nothing, [1]),
            b.reduce("max", nothing, [1]),
            b.add(b.dot(nothing, empty), b.constant([1, 2], np.float32)),
        ]

    check(build(make, ["n", 3], [0, 2]), *LENGTHS[:3])


@pytest.mark.parametrize("opset", [13, 18, 28])
def test_a_broken_guard_fails_where_onnx_would_broadcast(opset):
    def make(b, x, y):
        total = b.add(x, y)
        b.guards.at_least(x.shape[0], 2, "a reason")
        return [total, b.reshape(b.reduce("sum", total, [0]), ()), b.constant(3)]

    graph = build(make, ["n"], ["m"])
    run = load(check(graph, {"n": 3, "m": 3}, opset=opset))
    with pytest.raises(Exception, match="the model needs n == m"):
        run(random_feeds(graph, n=3, m=1))
    with pytest.raises(Exception, match=r"the model needs n >= 2 \(a reason\)"):
        run(random_feeds(graph, n=1, m=1))


@pytest.mark.parametrize(
    "make",
    [lambda b, x: b.reshape(b.elementwise("relu", x), (x.shape[0], 2, 2)), lambda b, x: b.constant(1), lambda b, x: x],
    ids=["a reshape that could be merged", "a constant", "the input"],
)
def test_no_output_escapes_a_guard(make):
    def guarded(b, x):
        b.guards.equal(x.shape[0] % 2, 0, "an even batch")
        return make(b, x)

    graph = build(guarded, ["n", 4])
    run = load(check(graph, {"n": 2}))
    with pytest.raises(Exception, match="an even batch"):
        run(random_feeds(graph, n=3))


def test_one_name_is_one_size():
    run = load(check(build(lambda b, x, y: b.add(x, y), ["n"], ["n"]), *LENGTHS[:3]))
    with pytest.raises(Exception, match="the same n in all its inputs"):
        run({"x0": np.ones(3, np.float32), "x1": np.ones(1, np.float32)})


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: b.slice_axis(x, 1, x.shape[1] - 8, 8),
        lambda b, x: b.elementwise("relu", x),
        lambda b, x: b.reshape(b.reduce("sum", x, [0, 1]), ()),
        lambda b, x: b.reshape(x, (x.shape[1],)),
        lambda b, x: b.constant(np.float32([1])),
    ],
    ids=["a slice", "the input's shape", "a scalar", "a vector", "a constant"],
)
def test_openvino_fails_on_a_broken_guard_too(make):
    def guarded(b, x):
        b.guards.at_least(x.shape[1], 8, "eight columns")
        b.guards.at_least(20, x.shape[1], "twenty at most")
        return make(b, x)

    graph = build(guarded, [1, "n"])
    run = load_in_openvino(to_onnx(graph))
    feeds = random_feeds(graph, n=9)
    assert_close(run(feeds)["y0"], interpret(graph, feeds)["y0"])
    for length in (5, 5, 21):
        with pytest.raises(RuntimeError):
            run(random_feeds(graph, n=length))


def test_the_work_grows_as_the_count_of_inputs():
    def calls(count):
        graph = build(lambda b, *parts: b.concat(parts, 1), *([f"n{k}", 4] for k in range(count)))
        with cProfile.Profile() as profile:
            to_onnx(graph)
        return pstats.Stats(profile).total_calls

    assert calls(300) < 12 * calls(30)


def test_a_dynamic_dimension_of_one_is_broadcast_by_expand():
    graph = build(lambda b, x, y: b.apply(ops.DynamicBroadcast(y.shape), x), ["n"], ["m"])
    model = check(graph, *({"n": n, "m": m} for n, m in [(1, 4), (4, 4), (1, 0)]))
    assert "Expand" in op_types(model)
    with pytest.raises(Exception, match=r"n in \(1, m\)"):
        load(model)(random_feeds(graph, n=4, m=1))
