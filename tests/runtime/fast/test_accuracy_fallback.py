"""Winograd's method and wide windows stay on ordinary networks, and give direct results on other data."""

import numpy as np
import pytest

import tf2ir
from tf2ir.ir import Builder, Window
from tf2ir.runtime.fast.kernels import conv, depthwise
from tf2ir.runtime.reference import interpret

LAYERS = {
    "winograd": ((3, 3, 64, 64), 1, 30),
    "winograd, in strips": ((7, 1, 64, 64), 1, 30),
    "winograd, in upright strips": ((1, 7, 64, 64), 1, 30),
    "depthwise winograd": ((7, 7, 1, 32), 32, 28),
    "wide im2col": ((3, 3, 3, 3), 1, 64),
    "planar depthwise": ((3, 3, 1, 8), 8, 30),
    "planar conv": ((5, 5, 4, 2), 1, 30),
}


@pytest.fixture(autouse=True)
def costs_that_favour_the_kernel(kernel, monkeypatch):
    monkeypatch.setattr(depthwise, "TAP_NANOSECONDS", 10)
    gain, extra = conv.planar_gain, 1e9 if kernel.startswith("planar") else -1e9
    monkeypatch.setattr(conv, "planar_gain", lambda *layer: gain(*layer) + extra)


def network(kernel, ending):
    """The graph, and random data for it."""
    (shape, groups, side), b, rng = LAYERS[kernel], Builder(), np.random.default_rng(0)
    x = b.input("x", np.float32, [1, side, side, shape[2] * groups])
    weights = b.constant(rng.normal(0, 0.05, shape), np.float32)
    y = b.conv(x, weights, Window.of(2, pads=[(taps // 2,) * 2 for taps in shape[:2]]), groups=groups)
    head = b.constant(rng.normal(size=(1, 1, shape[3], 16)), np.float32)
    graph = b.finish({"y": ending(b, y, lambda: b.conv(y, head))})
    data = rng.normal(size=x.shape).astype(np.float32)
    return graph, data


def run_both(graph, data, kernel):
    program = tf2ir.compile(graph, 2)
    assert program.profile({"x": data})[0].kernel.startswith(kernel.partition(",")[0])
    return program({"x": data})["y"], interpret(graph, {"x": data})["y"]


@pytest.mark.parametrize("value", [1e6, 1e30, np.inf, np.nan])
@pytest.mark.parametrize("kernel", LAYERS)
def test_an_outlier_stays_in_its_windows(kernel, value):
    graph, data = network(kernel, lambda b, y, head: b.elementwise("tanh", y))
    data[0, 13, 13, 0] = value
    np.testing.assert_allclose(*run_both(graph, data, kernel), atol=2e-5)


@pytest.mark.parametrize("kernel", LAYERS)
def test_a_region_of_zeros_gives_zeros(kernel):
    graph, data = network(kernel, lambda b, y, head: b.elementwise("equal", head(), 0))
    data[0, 5:19, :15] = 0
    got, wanted = run_both(graph, data, kernel)
    assert wanted.any()
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("kernel", LAYERS)
def test_no_noise_reaches_a_step_unmixed(kernel):
    graph, data = network(kernel, lambda b, y, head: b.reduce("argmax", y, [3]))
    assert tf2ir.compile(graph).profile({"x": data})[0].kernel in ("im2col", "depthwise", "planar conv")
