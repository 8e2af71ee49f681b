import numpy as np
import pytest

from tests.support.control_graphs import CELLS, finished, recurrent
from tests.support.graphs import assert_close, assert_same_outputs, count, random_feeds
from tf2ir.ir import Builder, ops, verify
from tf2ir.passes import expand_composites
from tf2ir.passes.decompose import Target, lower
from tf2ir.runtime.reference import interpret


@pytest.mark.parametrize(("cell", "attributes"), CELLS)
def test_a_recurrent_layer_is_its_scan(cell, attributes):
    graph = recurrent(cell, **attributes)
    expanded = expand_composites(graph)
    verify(expanded)
    assert (count(expanded, "recurrent"), count(expanded, "scan")) == (0, 1)
    for steps in (0, 5):
        feeds = random_feeds(graph, t=steps, n=4)
        assert_same_outputs(interpret(expanded, feeds), interpret(graph, feeds))


@pytest.mark.parametrize("inverse", [False, True])
def test_the_fourier_transform_and_its_products(inverse):
    b = Builder()
    graph = finished(b, b.apply(ops.Fft(inverse), b.input("x", np.float32, [2, "n", 2])))
    feeds = random_feeds(graph, n=6)
    waves = np.exp((2j if inverse else -2j) * np.pi * np.outer(range(6), range(6)) / 6) / (6 if inverse else 1)
    want = feeds["x"] @ [1, 1j] @ waves
    for version in (graph, lower(graph, Target("no fft", lambda node: node.kind != "fft"))):
        assert_close(interpret(version, feeds)["y0"], np.stack([want.real, want.imag], -1))
