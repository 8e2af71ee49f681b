"""Loops, branches, recurrent layers and sizes that the data decides."""

import _thread
import itertools
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

import tf2ir
from tests.support.control_graphs import CELLS, GRAPHS, finished, recurrent, whole_number_feeds
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.ir import Builder, Origin, Window, ops
from tf2ir.runtime.fast import call, segment
from tf2ir.runtime.fast.kernels import rnn
from tf2ir.runtime.reference import interpret


@pytest.fixture
def plans(monkeypatch):
    """The graph of each plan that is made."""
    made, plan = [], segment.Plan
    monkeypatch.setattr(segment, "Plan", lambda graph, *rest: made.append(graph) or plan(graph, *rest))
    return made


def conv(b, x, seed=0):
    kernel = np.random.default_rng(seed).normal(0, 0.2, (3, 3, 4, 4))
    return b.elementwise("tanh", b.conv(x, b.constant(kernel, np.float32), Window.of(2, pads=[(1, 1)] * 2)))


@pytest.mark.parametrize("make", GRAPHS)
def test_control_graphs(make, tuning):
    graph, oracle = make()
    program = tf2ir.compile(graph, 2)
    for length in (4, 0, 1, 4, 9):
        feeds = whole_number_feeds(graph, length)
        for got, wanted in zip(program(feeds).values(), oracle(**feeds), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    assert program.profile(feeds)


MORE_CELLS = [
    ("lstm", {"masked": True, "reverse": True}),
    ("lstm", {"peepholes": True, "activations": ("hard_sigmoid", "sigmoid", "relu")}),
    ("gru", {"reset_after": True, "masked": True}),
    ("gru", {"activations": ("sigmoid", "relu")}),
    ("rnn", {"masked": True, "activations": ("linear",)}),
]


@pytest.mark.parametrize(("cell", "attributes"), CELLS + MORE_CELLS)
@pytest.mark.parametrize("is_large", [False, True])
def test_recurrent_layers(cell, attributes, is_large, monkeypatch):
    if is_large:  # Small data then takes several pieces and threads.
        monkeypatch.setattr(rnn, "MAX_STACKED_PRODUCTS", 0)
        monkeypatch.setattr(rnn, "MAX_COLUMN_MAJOR_UNITS", 0)
        for name, value in {"PIECE_ROWS": 4, "MIN_SHARED_ITEMS": 1, "MIN_SHARED_PRODUCTS": 1}.items():
            monkeypatch.setattr(f"tf2ir.runtime.fast.recurrent.{name}", value)
    graph = recurrent(cell, units=5, **attributes)
    program = tf2ir.compile(graph, 2)
    work = []
    runs = [(7, 3, 1), (6, 1, 1), (0, 2, 1), (3, 0, 1), (4, 2, 300), (3, 2600, 1), (5, 3, 1), (2, 5, 1)]
    for steps, batch, gain in runs:
        work.append(random_feeds(graph, t=steps, n=batch))
        work[-1]["x"] *= gain
    work[-1]["x"][0, :2, 0] = np.inf, np.nan
    for results, feeds in zip(list(map(program, work)), work, strict=True):
        assert_same_outputs(results, interpret(graph, feeds))


@pytest.mark.parametrize(("cell", "attributes"), CELLS + MORE_CELLS)
def test_the_two_directions_of_a_small_layer_run_as_one(cell, attributes):
    one = recurrent(cell, units=5, **attributes)
    layer, b = next(node for node in one.nodes if node.kind == "recurrent"), Builder()
    named = layer.op.named(layer.operands)
    fed = {name: getattr(named, name) for name in ("x", "hidden", "memory", "mask")}
    fed = {name: b.input(name, x.dtype, x.shape) for name, x in fed.items() if x is not None}
    rng, results = np.random.default_rng(0), []
    for reverse in (layer.op.reverse, not layer.op.reverse):
        operands = [
            fed.get(name) or b.constant(rng.normal(0, 0.3, x.shape), x.dtype)
            for name, x in named._asdict().items()
            if x is not None
        ]
        results += b.results(b.apply(replace(layer.op, reverse=reverse), *operands))
    graph = finished(b, *results)
    program = tf2ir.compile(graph)
    for steps, batch, oddity in [(7, 3, ""), (5, 1, "inf"), (6, 2, "masked"), (0, 2, ""), (3, 0, ""), (3, 90, "")]:
        feeds = random_feeds(graph, t=steps, n=batch)
        if oddity == "inf":
            feeds["x"][1, 0, 0] = np.inf
        if "mask" in feeds and oddity != "masked":
            feeds["mask"][...] = True
        assert_same_outputs(program(feeds), interpret(graph, feeds))
    assert [line.kernel for line in program.profile(feeds)] == ["recurrent"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_recurrent_layer_takes_the_weights_of_each_call(dtype):
    b = Builder()
    shapes = {"x": [3, 2, 1], "w": [1, 3], "r": [1, 3], "b": [3], "late": [1], "h": [2, 1]}
    op = ops.Recurrent("gru", ("sigmoid", "tanh"), reset_after=True)
    graph = finished(b, *b.results(b.apply(op, *(b.input(name, dtype, shape) for name, shape in shapes.items()))))
    program = tf2ir.compile(graph)
    for feeds in (random_feeds(graph, seed) for seed in range(2)):
        assert_same_outputs(program(feeds), interpret(graph, feeds))


@pytest.mark.parametrize("batch", [1, 5])
def test_a_body_is_planned_once_and_may_swap_its_values(batch, plans, tuning):
    b = Builder()
    frames, first = b.input("frames", np.float32, ["t", batch, 6, 6, 4]), b.input("first", np.float32, [batch, 6, 6, 4])
    inner = b.body()
    older, old, frame, fixed = (inner.input(name, np.float32, first.shape) for name in "abcd")
    new = conv(inner, inner.add(inner.mul(older, fixed), frame))
    body = finished(inner, inner.reverse(old, [1]), new, older)
    graph = finished(b, *b.scan(body, frames.shape[0], [first, b.mul(first, 2)], [frames], [first]))
    program = tf2ir.compile(graph, 1)
    for length in (2, 0, 9):
        feeds = random_feeds(graph, t=length)
        assert_same_outputs(program(feeds), interpret(graph, feeds))
    assert len(plans) <= 2  # a batch may be split in two sizes


@pytest.mark.parametrize("is_read_later", [False, True])
def test_a_carried_list_is_written_in_place_unless_it_is_still_read(is_read_later, monkeypatch):
    b = Builder()
    places, rows, inner = b.input("places", np.int32, [6, 1]), b.input("rows", np.float32, [4, 3]), b.body()
    before, place = inner.input("rows", np.float32, [4, 3]), inner.input("place", np.int32, [1])
    view = inner.slice_axis(before, 0, 1, 1)
    after = inner.apply(ops.Scatter(0), before, place, inner.add(view, 1))
    graph = finished(b, *b.scan(finished(inner, after, view if is_read_later else place), 6, [rows], [places]))
    feeds = {"places": np.int32([[1], [0], [1], [3], [1], [2]]), "rows": random_feeds(graph)["rows"]}
    wanted = interpret(graph, feeds)
    if not is_read_later:
        monkeypatch.setitem(tf2ir.runtime.reference.kernels.KERNELS, ops.Scatter, None)
    assert_same_outputs(tf2ir.run(graph, feeds), wanted, 0)
    with pytest.raises(tf2ir.ConversionError, match="index 4 is outside"):
        tf2ir.run(graph, {**feeds, "places": feeds["places"] + 1})


def two_stages():
    """A conv, a choice of images by their data, small ops on those, and a second conv."""
    b = Builder()
    images = conv(b, b.input("x", np.float32, [12, 6, 6, 4]))
    chosen = b.non_zero(b.input("wanted", bool, [12]))
    crops = b.gather(images, b.reshape(chosen, chosen.shape[:1]), 0)
    return finished(b, conv(b, crops, 1), b.add(chosen, b.dims(chosen.shape[0])), b.reduce("sum", images, [0]))


def test_only_convs_are_planned_again_for_a_new_size_and_old_plans_go(plans, monkeypatch):
    monkeypatch.setattr(call, "MAX_IDLE_PLANS", 4)
    graph = two_stages()
    program = tf2ir.compile(graph, 1)
    for count in [3, 0, 1, 3, 12, 5, 7, 8]:
        feeds = {"x": random_feeds(graph)["x"], "wanted": np.arange(12) < count}
        assert_same_outputs(program(feeds), interpret(graph, feeds))
    assert [graph.inputs["in0"].shape[0] for graph in plans[1:]] == [2, 1, 0, 8, 4]
    assert all([node.kind for node in graph.nodes if node.operands] == ["conv", "tanh"] for graph in plans[1:])
    assert len(program._idle) == 1 + 4


@pytest.mark.parametrize("use", ["none", "flatten", "mean", "reverse", "count", "offset", "last axis"])
def test_a_count_from_the_data_runs_in_pieces_only_where_it_has_no_other_effect(use):
    b = Builder()
    chosen = b.non_zero(b.input("wanted", bool, [8]))
    count, images = chosen.shape[0], b.input("x", np.float32, [8, 8, 8, 4])
    y = conv(b, b.gather(images, b.reshape(chosen, [count]), 0))
    uses = {
        "none": lambda: b.add(y, b.reduce("max", images, [0])),
        "flatten": lambda: b.reshape(y, [count * 8, 32]),
        "mean": lambda: b.sub(y, b.reduce("mean", y, [0])),
        "reverse": lambda: b.reverse(y, [0]),
        "count": lambda: b.mul(y, b.cast(b.dims(count), np.float32)),
        "offset": lambda: b.slice_axis(y, 1, count, 1),
        "last axis": lambda: b.reshape(y, [256, count]),
    }
    graph = finished(b, uses[use]())
    feeds = {"x": random_feeds(graph)["x"], "wanted": np.arange(8) != 2}
    assert_same_outputs(tf2ir.run(graph, feeds), interpret(graph, feeds))


def test_convs_between_two_resizes_keep_their_plan_and_results_are_the_callers_own(plans):
    b = Builder()
    x = b.input("x", np.float32, [1, "h", "w", 4])
    y = b.apply(ops.Resize("linear", "half_pixel", (6, 6), "NHWC"), b.elementwise("abs", x))
    for seed in range(4):
        y = conv(b, y, seed)
    back = b.add(b.apply(ops.Resize("nearest", "half_pixel", x.shape[1:3], "NHWC"), y), x)
    graph = finished(b, y, y, back, x)
    program = tf2ir.compile(graph)
    for height in (3, 7, 9):
        feeds = random_feeds(graph, h=height, w=5)
        results = program(feeds)
        assert_same_outputs(results, interpret(graph, feeds))
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations([*results.values(), feeds["x"]], 2))
    assert sum(any(node.kind == "conv" for node in graph.nodes) for graph in plans) == 1


def test_many_large_elementwise_ops_between_cuts_are_planned(plans):
    b = Builder()
    x = b.input("x", np.float32, [256, 1])
    y = b.sub(x, b.reshape(x, [1, 256]))
    for _ in range(4):
        y = b.elementwise("abs", b.sub(y, x))
    graph = finished(b, b.non_zero(b.elementwise("greater", y, 1)))
    feeds = random_feeds(graph)
    assert_same_outputs(tf2ir.run(graph, feeds), interpret(graph, feeds), 0)
    assert len(plans) == 1


@pytest.mark.parametrize("ending", [lambda b, x: x, lambda b, x: conv(b, x)], ids=["plain", "planned"])
def test_a_size_that_the_data_makes_enormous_is_refused(ending):
    b = Builder()
    count = b.bind_size(b.input("count", np.int64, []))
    b.origin = Origin(("tile",))
    graph = finished(b, ending(b, b.pad(b.input("x", np.float32, [1, 6, 6, 4]), [(0, count), *[(0, 0)] * 3])))
    with pytest.raises(tf2ir.ConversionError, match=r"tile.*limit"):
        tf2ir.run(graph, {"count": 2**40, "x": np.zeros((1, 6, 6, 4), np.float32)})


def test_a_broken_condition_on_a_bound_size_is_named():
    b = Builder()
    found = b.non_zero(b.input("x", bool, [5]))
    program = tf2ir.compile(finished(b, b.add(found, b.input("y", np.int64, [2, 1]))))
    assert program({"x": [0, 1, 0, 1, 0], "y": [[1], [2]]})["y0"].tolist() == [[2], [5]]
    with pytest.raises(tf2ir.ConversionError, match="break the model's condition"):
        program({"x": [0, 1, 0, 0, 0], "y": [[1], [2]]})


def test_an_interrupt_stops_a_loop_that_never_ends(request):
    # A process that was started in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    b = Builder()
    inner = b.body()
    inner.input("go", bool, [])
    x = inner.elementwise("sin", inner.input("x", np.float32, []))
    body = finished(inner, inner.elementwise("greater", x, 0), x)
    program = tf2ir.compile(finished(b, b.loop(body, [b.constant(True), b.input("x", np.float32, [])])[1]))
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        program({"x": 1})
    assert program({"x": -1})["y0"] == pytest.approx(np.sin(-1))
