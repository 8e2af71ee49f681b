"""What a compiled program promises its callers."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import tf2ir
from tests.support.core_ops import SIZES, core_ops_graph
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.ir import Builder, Origin, Window, ops
from tf2ir.runtime.fast import call
from tf2ir.runtime.reference import interpret


def residual_net(channels=8, side="side"):
    rng, b = np.random.default_rng(0), Builder()
    x = y = b.input("x", np.float32, ["n", side, side, channels])
    for index in range(3):
        b.origin = Origin((f"block{index}/Conv2D",))
        kernel = b.constant(rng.normal(0, (9 * channels) ** -0.5, (3, 3, channels, channels)), np.float32)
        y = b.elementwise("relu", b.add(b.conv(y, kernel, Window.of(2, pads=[(1, 1)] * 2)), y))
    return b.finish({"y": y, "same": x, "view": b.slice_axis(y, 3, 1, 2)})


def test_the_core_ops_run(tuning):
    graph = core_ops_graph()
    feeds = random_feeds(graph, **SIZES)
    assert_same_outputs(tf2ir.compile(graph, 2)(feeds), interpret(graph, feeds))


def test_results_are_the_callers_own_and_feeds_stay(tuning):
    graph = residual_net()
    program, feeds = tf2ir.compile(graph), random_feeds(graph, n=1, side=9)
    feeds["x"].flags.writeable = False
    first = program(feeds)
    for array in program(random_feeds(graph, 1, n=1, side=9)).values():
        array[...] = np.nan
    assert not any(np.shares_memory(first[a], b) for a, b in [("same", feeds["x"]), ("view", first["y"])])
    assert_same_outputs(first, interpret(graph, feeds))
    assert_same_outputs(program(feeds), first, 0)


def test_one_program_serves_several_threads(tuning):
    graph = residual_net()
    program = tf2ir.compile(graph, 2)
    work = [random_feeds(graph, seed, n=1 + seed % 3, side=8 + seed % 2) for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for results, feeds in zip(pool.map(program, work), work, strict=True):
            assert_same_outputs(results, interpret(graph, feeds))


def test_a_used_program_goes_to_a_process_pool():
    graph = residual_net()
    program, work = tf2ir.compile(graph), [random_feeds(graph, seed, n=2, side=6) for seed in range(3)]
    wanted = list(map(program, work))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for results, want in zip(pool.map(program, work), wanted, strict=True):
            assert_same_outputs(results, want)
    assert len(pickle.dumps(program)) < len(pickle.dumps(graph)) + 200


def test_a_pickled_program_keeps_its_kernels():
    b = Builder()
    graph = b.finish({"y": b.dot(b.input("x", np.float32, [3, 4]), b.constant(np.tri(4), np.float32))})
    program = pickle.loads(pickle.dumps(tf2ir.compile(graph), protocol=4))
    assert [layer.kernel for layer in program.profile(random_feeds(graph, 0))] == ["matmul"]


@pytest.mark.parametrize("batch", [0, 1, 2, 5, 17])
@pytest.mark.parametrize("mixing", ["none", "mean", "reverse", "flatten", "transpose", "per_item_constant", "sizes"])
def test_a_batch_is_split_only_where_its_items_stay_apart(batch, mixing, tuning):
    b = Builder()
    x = b.input("x", np.float32, [batch if mixing == "per_item_constant" else "n", 6, 6, 8])
    y = b.conv(x, b.constant(np.sin(np.arange(9 * 64)).reshape(3, 3, 8, 8), np.float32))
    mixers = {
        "none": lambda: y,
        "mean": lambda: b.sub(y, b.reduce("mean", y, [0])),
        "reverse": lambda: b.reverse(y, [0]),
        "flatten": lambda: b.softmax(b.reshape(y, [y.shape[0] * 16, 8])),
        "transpose": lambda: b.reshape(b.transpose(y, (1, 0, 2, 3)), y.shape),
        "per_item_constant": lambda: b.mul(y, b.constant(np.arange(batch).reshape(-1, 1, 1, 1), np.float32)),
        "sizes": lambda: b.mul(y, b.cast(b.dims(y.shape[0]), np.float32)),
    }
    graph = b.finish({"y": mixers[mixing]()})
    feeds = random_feeds(graph, n=batch)
    assert_same_outputs(tf2ir.compile(graph, 2)(feeds), interpret(graph, feeds))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nan_spreads_no_further_than_its_windows(value):
    graph = residual_net(channels=64, side=28)
    program, feeds = tf2ir.compile(graph), random_feeds(graph, n=1)
    assert any("winograd" in layer.kernel for layer in program.profile(feeds))
    feeds["x"][0, 13, 13, 0] = value
    np.testing.assert_array_equal(np.isfinite(program(feeds)["y"]), np.isfinite(interpret(graph, feeds)["y"]))


def test_a_conv_before_a_comparison_gives_exact_zeros():
    b = Builder()
    x = b.input("x", np.float32, [1, 28, 28, 64])
    y = b.conv(x, b.constant(np.ones((3, 3, 64, 64)), np.float32), Window.of(2, pads=[(1, 1)] * 2))
    graph, mask = b.finish({"touched": b.elementwise("greater", y, 0)}), np.zeros(x.shape, np.float32)
    mask[0, 13, 13] = 0.3
    assert tf2ir.run(graph, {"x": mask})["touched"].sum() == 9 * 64


def test_plans_for_old_shapes_are_dropped(monkeypatch):
    monkeypatch.setattr(call, "MAX_IDLE_PLANS", 4)
    graph = residual_net()
    program = tf2ir.compile(graph, 1)
    for side in [*range(3, 12), 3]:
        feeds = random_feeds(graph, n=1, side=side)
        assert_same_outputs(program(feeds), interpret(graph, feeds))
    assert len(program._idle) == 4


def test_a_failed_call_names_the_node_and_leaves_the_program_usable(tuning):
    b = Builder()
    x, indices = b.input("x", np.float32, [1, 40, 40, 8]), b.input("i", np.int32, [2])
    b.origin = Origin(("pick",))
    picked = b.apply(ops.Gather(1), b.elementwise("tanh", x), indices)
    graph = b.finish({"y": b.elementwise("exp", picked)})
    program, feeds = tf2ir.compile(graph, 2), random_feeds(graph)
    with threadpoolctl.threadpool_limits(2, "blas"):
        with pytest.raises(tf2ir.ConversionError, match="pick"):
            program({**feeds, "i": np.int32([0, 40])})
        assert_same_outputs(program(feeds), interpret(graph, feeds))
        assert {blas["num_threads"] for blas in threadpoolctl.threadpool_info() if blas["user_api"] == "blas"} == {2}


def test_a_run_that_cannot_fit_in_memory_is_refused():
    b = Builder()
    x = b.input("x", np.float32, [1, 2, 2, 8])
    graph = b.finish({"y": b.apply(ops.Resize("nearest", "half_pixel", (2**20,) * 2, "NHWC"), x)})
    with pytest.raises(tf2ir.ConversionError, match="not enough memory"):
        tf2ir.run(graph, random_feeds(graph))


def test_the_profile_names_each_layer_as_tensorflow_does():
    graph = residual_net()
    layers = tf2ir.compile(graph).profile(random_feeds(graph, n=3, side=9))
    assert [(layer.name, layer.shape) for layer in layers] == [(f"block{i}/Conv2D", (3, 9, 9, 8)) for i in range(3)]
    assert all(layer.kernel.endswith("+add+relu") and layer.seconds > 0 for layer in layers)


@pytest.mark.parametrize(("graph", "threads"), [("model.pb", None), (residual_net(), 0), (residual_net(), 1.5)])
def test_wrong_calls(graph, threads):
    with pytest.raises(tf2ir.ConversionError, match=r"tf2ir\.convert|positive integer"):
        tf2ir.compile(graph, threads)


def test_the_reference_runs_the_graph_as_it_stands(monkeypatch):
    b = Builder()
    y = b.div(b.dot(b.input("x", "float32", ["n", 1]), b.constant([[1.0]], "float32")), 49)
    graph, x = b.finish({"y": y}), np.arange(500, dtype=np.float32)[:, None]
    monkeypatch.delattr("tf2ir.runtime.fast.planner.layers.prepare")
    program = pickle.loads(pickle.dumps(tf2ir.compile(graph, reference=True)))
    for result in (program({"x": x}), tf2ir.run(graph, {"x": x}, reference=True)):
        np.testing.assert_array_equal(result["y"], x / np.float32(49))
    assert [layer.kernel for layer in program.profile({"x": x})] == ["plain dot", "plain div"]


def test_feeds_that_are_like_earlier_ones_are_still_told_apart():
    b = Builder()
    program = tf2ir.compile(b.finish({"y": b.sub(b.input("a:0", np.float32, ["n"]), b.input("b", np.float32, ["n"]))}))
    one, five = np.ones(2, np.float32), np.full(2, 5, np.float32)
    for _ in range(2):
        assert program({"b": one, "a": one})["y"].tolist() == [0, 0]
        assert program({"b": one, "a": five})["y"].tolist() == [4, 4]
        assert program({"a:0": one[:1], "b": five[:1].astype(">f4")})["y"].tolist() == [-4]
        for wrong, message in [(one.astype(float), "is float64"), (one[:1], "has shape")]:
            with pytest.raises(tf2ir.ConversionError, match=message):
                program({"b": one, "a": wrong})


@pytest.mark.parametrize("depth", [1, 2])
def test_a_zero_in_a_small_product_hides_no_infinity(depth):
    b = Builder()
    graph = b.finish({"y": b.dot(b.input("x", np.float32, [1, depth]), b.input("w", np.float32, [depth, 2]))})
    with np.errstate(all="raise"):
        result = tf2ir.run(graph, {"x": [[0] * depth], "w": [[np.inf, 1]] * depth})["y"]
    np.testing.assert_array_equal(result, [[np.nan, 0]])
