"""Branches that run side by side give the reference kernels' values, however the threads are timed."""

import random
import time
from functools import partial

import numpy as np
import pytest

import tf2ir
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.ir import Builder, Window, ops
from tf2ir.runtime.fast.planner import forks, layers
from tf2ir.runtime.reference import interpret


def conv(b, x, taps, outputs, rng):
    kernel = b.constant(rng.normal(0, (taps**2 * x.shape[-1]) ** -0.5, (taps, taps, x.shape[-1], outputs)), np.float32)
    return b.elementwise("relu", b.conv(x, kernel, Window.of(2, pads=[(taps // 2,) * 2] * 2)))


def blocks(seed):
    """Branches of equal shapes, so that each would gladly take another's dead buffers."""
    b, rng = Builder(), np.random.default_rng(seed)
    x = b.input("x", np.float32, [1, 6, 6, 16])
    for _ in range(3):
        ends = []
        for _ in range(rng.integers(2, 4)):
            ends.append(x)
            for _ in range(rng.integers(1, 6)):
                ends[-1] = conv(b, ends[-1], int(rng.choice([1, 3])), 16, rng)
        x = conv(b, b.concat(ends, -1), 1, 16, rng) if rng.integers(2) else b.add(ends[0], b.mul(ends[1], ends[-1]))
    return b.finish({"y": x})


def sides_of(graph, threads):
    fused = layers.fuse(layers.prepare(graph))
    return [side for layer, side in zip(fused, forks.sides(fused, threads), strict=True) if layer[0].operands]


def plan_of(program):
    (plan,) = (plan for plans in program._idle.values() for plan in plans)
    return plan


def hold_up(program, rng):
    """Make one thread late at some of its steps."""
    for share in rng.choice(plan_of(program).schedule.lanes).shares:
        share.calls.insert(rng.randrange(len(share.calls)), partial(time.sleep, rng.choice([0, 0.001])))


@pytest.mark.parametrize("tuning", ["tiny_tiles"], indirect=True)
@pytest.mark.parametrize("threads", [2, 3, 4])
def test_random_branches(tuning, threads):
    for seed in range(8):
        graph = blocks(seed)
        assert any(sides_of(graph, threads))
        program, feeds = tf2ir.compile(graph, threads), random_feeds(graph, seed)
        program({"x": feeds["x"] + 1})
        hold_up(program, random.Random(seed))
        assert_same_outputs(program(feeds), interpret(graph, feeds), 2e-5)


@pytest.mark.parametrize("tuning", ["tiny_tiles"], indirect=True)
def test_a_list_is_not_written_in_place_beside_its_reader(tuning):
    b = Builder()
    body = b.body()
    items, total = (body.input(name, np.float32, [4, 64]) for name in ("items", "total"))
    read = body.add(total, body.elementwise("tanh", items))
    written = body.apply(ops.Scatter(0, "replace"), items, body.constant([1]), body.slice_axis(total, 0, 0, 1))
    fused = layers.fuse(body.finish({"read": read, "written": written}))
    sides = dict(zip((layer[0] for layer in fused), forks.sides(fused, 2), strict=True))
    assert sides[written] is None


def two_branches(lengths):
    b, rng = Builder(), np.random.default_rng(0)
    ends = [b.input("x", np.float32, [1, 12, 12, 128])] * 2
    for side, length in enumerate(lengths):
        for _ in range(length):
            ends[side] = conv(b, ends[side], 3, 128, rng)
    return b.finish({"y": b.concat(ends, -1)})


def test_only_branches_of_about_equal_cost_run_side_by_side():
    assert [side and side.is_second for side in sides_of(two_branches((2, 2)), 2)] == [True, True, False, False, None]
    assert sum(map(bool, sides_of(two_branches((1, 4)), 2))) == 2
    assert not any(sides_of(two_branches((2, 2)), 1))


def test_the_profile_gives_both_sides_their_time():
    graph = two_branches((2, 2))
    lines = tf2ir.compile(graph, 2).profile(random_feeds(graph))
    assert [line.seconds > 0 for line in lines] == [True] * 4


@pytest.mark.parametrize("tuning", ["tiny_tiles"], indirect=True)
def test_a_row_of_forks_reuses_its_buffers(tuning):
    def memory(count):
        b, rng = Builder(), np.random.default_rng(0)
        x = b.input("x", np.float32, [1, 6, 6, 32])
        for _ in range(count):
            x = b.concat([conv(b, conv(b, x, 1, 32, rng), 1, 16, rng) for _ in range(2)], -1)
        program = tf2ir.compile(graph := b.finish({"y": x}), 2)
        feeds = random_feeds(graph)
        assert_same_outputs(program(feeds), interpret(graph, feeds), 2e-5)
        return plan_of(program).size

    assert memory(40) == memory(10)
