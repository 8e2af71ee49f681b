"""Where one bit decides a whole quantization step or a whole pixel, the bit is TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.tensorflow_graphs import Traced, assert_all_give, op, runners
from tf2ir.runtime.reference import interpret

FAKE_QUANTS = {
    "Args": lambda x, low, high, **options: op("FakeQuantWithMinMaxArgs", x, min=low, max=high, **options),
    "Vars": lambda x, low, high, **options: op("FakeQuantWithMinMaxVars", x, low, high, **options),
    "PerChannel": lambda x, low, high, **options: op("FakeQuantWithMinMaxVarsPerChannel", x, [low], [high], **options),
}


@pytest.mark.parametrize(("bits", "narrow_range"), [(8, False), (8, True), (3, False), (16, True)])
@pytest.mark.parametrize("variant", FAKE_QUANTS)
def test_fake_quant_is_exact_next_to_ties(variant, bits, narrow_range):
    ranges = [(0.0, 6.0), (-1.0, 1.0), (-1.37, 2.91), (0.3, 1.7), (-5.3, -0.2)]
    traced = Traced(
        lambda x: [FAKE_QUANTS[variant](x, *bounds, num_bits=bits, narrow_range=narrow_range) for bounds in ranges],
        "f32[n,1]",
    )
    steps = np.random.default_rng(0).integers(-(2**bits), 2**bits, 200) + 0.5
    ties = np.float32([steps * (high - low) / (2**bits - 1 - narrow_range) for low, high in ranges])
    feeds = {"x0:0": np.reshape([ties, np.nextafter(ties, -99), np.nextafter(ties, 99)], (-1, 1))}
    wanted = traced.tensorflow(feeds)
    for way, run in runners(traced.convert(optimize=False)).items():
        np.testing.assert_array_equal(list(run(feeds).values()), wanted, err_msg=way)


@pytest.mark.parametrize("bounds", [(0.0, 0.0), (2.0, 1.0)])
def test_fake_quant_with_an_empty_range(bounds):
    traced = Traced(lambda x: FAKE_QUANTS["Vars"](x, *bounds), "f32[h,w]")
    assert_all_give(runners(traced.convert(optimize=False)), traced.feeds(), traced.tensorflow(traced.feeds()))


@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}], ids=str)
@pytest.mark.parametrize("name", ["ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"])
def test_resizes_read_tensorflows_pixels_at_any_size(name, mode):
    traced = Traced(lambda x, like: op(name, x, op("Shape", like), **mode), "f32[1,h,w,1]", "u8[rows,columns]")
    graph, rng = traced.convert(optimize=False), np.random.default_rng(0)
    for longest in [3, 9, 30, 120] * 6:
        feeds = traced.feeds(dict(zip(["h", "w", "rows", "columns"], rng.integers(1, longest, 4), strict=True)))
        assert_all_give({"imported": lambda feeds: interpret(graph, feeds)}, feeds, traced.tensorflow(feeds))


def test_a_sigmoid_has_tensorflows_last_bit_near_one_and_its_zero():
    x = np.float32([*np.arange(10, 16.5, 0.37), 41, 100, np.inf, -80, -95])
    traced = Traced(lambda x: tf.math.log(tf.sigmoid(x)), "f32[n]")
    # The eager op flushes subnormal numbers, as a session with threads of its own does.
    assert_all_give(runners(traced.convert(optimize=False)), {"x0:0": x}, [tf.math.log(tf.sigmoid(x))])
