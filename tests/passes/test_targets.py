import itertools
import random

import numpy as np
import pytest

from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir import passes
from tf2ir.ir import Builder, ConversionError, Window, ops, verify
from tf2ir.runtime.reference import interpret

MOVES = ["conv", "pad", "slice", "concat", "reshape"]
IS_WITHOUT = {
    "groups": lambda op: op.groups == op.batch_groups == 1,
    "dilation": lambda op: max(op.window.dilations) == 1,
    "input_dilation": lambda op: max(op.window.input_dilations) == 1,
    "asymmetric_pads": lambda op: all(low == high >= 0 for low, high in op.window.pads),
    "pads": lambda op: set(op.window.pads) == {(0, 0)},
    "1d": lambda op: len(op.layout) > 3,
}


def random_conv(seed):
    rng, b = random.Random(seed), Builder()
    count, groups = rng.choice([1, 2]), rng.choice([1, 2, 4])
    strides, dilations, spacings = ([rng.randint(1, 2) for _ in range(count)] for _ in range(3))
    pads = [(rng.randint(-1, 2), rng.randint(0, 2)) for _ in range(count)]
    kernel = b.constant(np.random.default_rng(seed).normal(size=(*(3, 2)[:count], 4 // groups, 8)), np.float32)
    x = b.input("x", np.float32, ["n", *(7, 6)[:count], 4])
    return b.finish({"y": b.conv(x, kernel, Window.of(count, strides, pads, dilations, spacings), groups=groups)})


@pytest.mark.parametrize("lacks", [*([name] for name in IS_WITHOUT), list(IS_WITHOUT)], ids=",".join)
def test_a_conv_loses_what_the_back_end_lacks(lacks):
    for seed in range(12):
        graph = passes.normalize_layout(random_conv(seed), ["NCHW", "NHWC"][seed % 2], [None, "OHWI", "IWHO"][seed % 3])
        lowered = passes.lower_to(graph, [*MOVES, "transpose"], lacks)
        verify(lowered)
        assert all(IS_WITHOUT[name](node.op) for node in lowered.nodes if node.kind == "conv" for name in lacks)
        feeds = random_feeds(graph, n=2)
        assert_same_outputs(interpret(lowered, feeds), interpret(random_conv(seed), feeds))


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_a_pool_becomes_slices(kind):
    b = Builder()
    pool = ops.Pool(kind, (3, 2), Window.of(2, (2, 1), [(1, 2), (0, 1)]), "NCHW")
    graph = b.finish({"y": b.apply(pool, b.input("x", np.float32, [2, 3, 5, 4]))})
    lowered, feeds = passes.lower_to(graph, ["pad", "slice", "elementwise"]), random_feeds(graph)
    assert "pool" not in {node.kind for node in lowered.nodes}
    assert_same_outputs(interpret(lowered, feeds), interpret(graph, feeds))


def test_what_cannot_be_lowered_is_refused_by_name():
    graph = next(graph for graph in map(random_conv, range(9)) if graph.outputs["y"].op.groups > 1)
    with pytest.raises(ConversionError, match=r"conv cannot be lowered .* has no such slice"):
        passes.lower_to(graph, ["conv"], ["groups"])
    with pytest.raises(ConversionError, match="no op named 'cnov'; did you mean 'conv'"):
        passes.lower_to(graph, ["cnov"])


@pytest.mark.parametrize("letters", list(map("".join, itertools.permutations("OIHW")))[::5])
def test_any_kernel_layout_keeps_the_values(letters):
    for seed in (0, 1):
        graph = random_conv(seed)
        moved, feeds = passes.normalize_layout(graph, "NHWC", kernel_layout=letters), random_feeds(graph, n=1)
        assert [node.kind for node in moved.nodes if node.operands] == ["conv"]
        assert moved.outputs["y"].op.kernel_layout == letters or moved.outputs["y"].rank == 3
        assert_same_outputs(interpret(moved, feeds), interpret(graph, feeds))
    with pytest.raises(ConversionError, match="an order of the letters OIHW"):
        passes.normalize_layout(graph, "NHWC", kernel_layout="OHHI")


def test_the_boundary_moves_there_and_back():
    graph = random_conv(0)
    first = passes.normalize_layout(passes.move_boundary(graph, ["x"], ["y"]), "NCHW")
    last = passes.normalize_layout(passes.move_boundary(first, inputs_as_nhwc=["x"], outputs_as_nhwc=["y"]), "NHWC")
    assert [node.kind for node in last.nodes if node.operands] == ["conv"]
    feeds = random_feeds(graph, n=2)
    assert_same_outputs(interpret(last, feeds), interpret(graph, feeds))
    with pytest.raises(ConversionError, match="channels last already; leave it out of inputs_as_nhwc="):
        passes.move_boundary(graph, inputs_as_nhwc=["x"])
