import numpy as np
import pytest

import tf2ir
from tests.support.tensorflow_graphs import Traced, op
from tf2ir.passes.decompose import Target, lower


@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
@pytest.mark.parametrize("name", ["ResizeBilinear", "ResizeBicubic"])
def test_resized_pixels_are_tensorflows_to_the_bit(name, mode, tuning):
    """A cast to integers often follows, and would show a flat region that came out a last bit lower."""
    traced = Traced(lambda x: [op(name, x, size, **mode) for size in ([47, 53], [17, 13])], "f32[1,30,35,3]")
    feeds = {"x0:0": np.float32(np.random.default_rng(0).integers(0, 256, (1, 6, 7, 3))).repeat(5, 1).repeat(5, 2)}
    graph = traced.convert()
    toy = Target("the toy", lambda node: node.kind != "resize")
    decomposed = [lower(graph, toy)] if name == "ResizeBilinear" else []
    for results in (tf2ir.run(graph, feeds), *(tf2ir.run(x, feeds, reference=True) for x in (graph, *decomposed))):
        np.testing.assert_equal(list(results.values()), list(traced.tensorflow(feeds)))


@pytest.mark.parametrize("reference", [False, True])
def test_a_linear_resize_to_the_same_size_keeps_an_infinity(reference, tuning):
    traced = Traced(lambda x: [op("ResizeBilinear", x, [4, 5], half_pixel_centers=True) + 1], "f32[1,4,5,3]")
    feeds = {"x0:0": np.arange(60, dtype=np.float32).reshape(1, 4, 5, 3)}
    feeds["x0:0"][0, 2, 2] = np.inf
    results = tf2ir.run(traced.convert(), feeds, reference=reference)
    np.testing.assert_equal(list(results.values()), list(traced.tensorflow(feeds)))
