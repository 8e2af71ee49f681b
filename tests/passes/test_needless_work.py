"""Relus and clips that change nothing go, and 1x1 convs run before the resizes that enlarge their data."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import build, weights
from tests.support.graphs import assert_same_outputs, count, random_feeds
from tf2ir import passes
from tf2ir.ir import Window, ops, verify
from tf2ir.ir.dims import symbol
from tf2ir.runtime.reference import interpret

ODD_VALUES = np.float32([np.nan, np.inf, -np.inf, 0, -1, 0.5, 1, 3, 6, 7, -9, 2]).reshape(1, 3, 4, 1)
STEPS = {
    "relu": lambda b, x: b.elementwise("relu", x),
    "relu6": lambda b, x: b.elementwise("clip", x, 0, 6),
    "unit": lambda b, x: b.elementwise("clip", x, -1, 1),
    "negative": lambda b, x: b.elementwise("clip", x, -5, -2),
    "crossed": lambda b, x: b.elementwise("clip", x, 3, 1),
    "turn": lambda b, x: b.transpose(x, (0, 2, 1, 3)),
    "pool": lambda b, x: b.apply(ops.Pool("max", (2, 2), Window.of(2, pads=[(0, 1)] * 2), "NHWC"), x),
    "max": lambda b, x: b.elementwise("max", x, 0),
    "neg": lambda b, x: b.elementwise("neg", x),
}


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        ("relu6 relu", 1),
        ("relu6 max", 1),
        ("relu relu6", 1),
        ("relu relu relu", 1),
        ("unit relu6", 1),
        ("relu6 turn pool relu", 1),
        ("unit turn relu", 2),
        ("negative relu", 2),
        ("crossed relu6", 2),
        ("relu neg relu", 2),
    ],
)
def test_a_value_is_clamped_once(steps, left):
    def make(b, x):
        for step in steps.split():
            x = STEPS[step](b, x)
        return x

    graph = build(make, [1, 3, 4, 1])
    result = passes.fuse_activations(graph)
    assert count(result, "relu") + count(result, "clip") == left
    np.testing.assert_array_equal(*(interpret(x, {"x0": ODD_VALUES})["y0"] for x in (result, graph)))


def enlarged(b, x, sizes, method="linear"):
    return b.apply(ops.Resize(method, "half_pixel", tuple(sizes), "NHWC"), x)


def mixed(b, x, outputs=4, taps=1):
    y = b.conv(x, weights(b, taps, taps, x.shape[3], outputs))
    return b.elementwise("relu", b.add(y, weights(b, 1, 1, 1, outputs)))


def resized_channels(graph, **sizes):
    """The channels of each resize after the pass, which must keep the values."""
    result, feeds = passes.mix_before_upsampling(graph), random_feeds(graph, **sizes)
    verify(result)
    assert [y.type for y in result.outputs.values()] == [y.type for y in graph.outputs.values()]
    assert_same_outputs(interpret(result, feeds), interpret(graph, feeds))
    return [node.shape[3] for node in result.nodes if node.kind == "resize"]


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_a_pointwise_conv_runs_before_the_resize(method):
    sizes = 2 * symbol("h"), 3 * symbol("w")
    graph = build(lambda b, x: mixed(b, enlarged(b, x, sizes, method)), ["n", "h", "w", 16])
    assert resized_channels(graph, n=2, h=3, w=5) == [4]


@pytest.mark.parametrize(("order", "wanted"), [("SLPL", [4]), ("SP", [4]), ("PP", []), ("LSS", [4, 4])])
def test_the_conv_of_a_concat_is_split(order, wanted):
    def make(b, small, large, pixel):
        parts = {"S": enlarged(b, small, (6, 7)), "L": large, "P": enlarged(b, pixel, (6, 7))}
        return mixed(b, b.concat([parts[letter] for letter in order], 3))

    assert resized_channels(build(make, ["n", 3, 2, 12], ["n", 6, 7, 5], ["n", 1, 1, 9]), n=2) == wanted


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: mixed(b, enlarged(b, x, (3, 3))),
        lambda b, x: mixed(b, enlarged(b, x, (8, 8)), outputs=64),
        lambda b, x: mixed(b, enlarged(b, x, (8, 8)), taps=2),
        lambda b, x: mixed(b, enlarged(b, x, (8, 8), "cubic")),
        lambda b, x: [y := enlarged(b, x, (8, 8)), mixed(b, y)],
        lambda b, x: b.conv(enlarged(b, x, (8, 8)), b.constant(np.ones((1, 1, 16, 1), np.float32))),
    ],
    ids=["smaller", "more channels", "not pointwise", "cubic", "read twice", "not trained"],
)
def test_other_resizes_stay_first(make):
    assert resized_channels(build(make, [1, 4, 4, 16])) == [16]
