"""TensorFlow 1's quantised ops against TensorFlow, with ranges that the data decides."""

import pytest
import tensorflow as tf

from tests.support.effort import rounds
from tests.support.tensorflow_graphs import Traced, assert_all_give, runners, weights

raw = tf.raw_ops
ROUNDS = rounds(4)


def ranged(x, dtype=tf.quint8, mode="MIN_FIRST", **more):
    return raw.QuantizeV2(input=x, min_range=tf.reduce_min(x), max_range=tf.reduce_max(x), T=dtype, mode=mode, **more)


def as_integers(results):
    return [tf.bitcast(x, x.dtype.name[1:]) if x.dtype.is_quantized else x for x in tf.nest.flatten(results)]


def pair(op, names, x, y, **attributes):
    (x, *first), (y, *second) = ranged(x), ranged(y)
    return op(**dict(zip(names.split(), [x, y, *first, *second], strict=True)), **attributes)


def single(op, names, x, **attributes):
    return op(**dict(zip(names.split(), ranged(x), strict=True)), **attributes)


def conv(x):
    names = "input filter min_input max_input min_filter max_filter"
    return pair(raw.QuantizedConv2D, names, x, weights(3, 2, 3, 4), strides=[1, 2, 2, 1], padding="SAME")


def layer(x):
    """As the graph transform tool writes a conv with a bias."""
    sums = dict(zip(["input", "input_min", "input_max"], conv(x), strict=True))
    low, high = raw.RequantizationRange(**sums)
    y = raw.Requantize(**sums, requested_output_min=low, requested_output_max=high, out_type=tf.quint8)
    bias = ranged(weights(4))
    ranges = {"min_input": y[1], "max_input": y[2], "min_bias": bias[1], "max_bias": bias[2]}
    total = raw.QuantizedBiasAdd(input=y[0], bias=bias[0], **ranges, out_type=tf.qint32)
    shrunk = raw.QuantizeDownAndShrinkRange(input=total[0], input_min=total[1], input_max=total[2], out_type=tf.quint8)
    return y, total, shrunk


def concat(x):
    parts = [ranged(x), ranged(x * 0.3 + 1), ranged(x * 3)]
    values, lows, highs = zip(*parts, strict=True)
    return raw.QuantizedConcat(concat_dim=3, values=values, input_mins=lows, input_maxes=highs)


TWO, ONE, ACTIVATION = "x y min_x max_x min_y max_y", "input min_input max_input", "features min_features max_features"
POOL = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": "SAME"}
GRAPHS = {
    "quantize": lambda x: [
        ranged(x, dtype, mode)
        for dtype in (tf.quint8, tf.qint8, tf.qint16, tf.quint16)
        for mode in ("MIN_FIRST", "MIN_COMBINED", "SCALED")
    ],
    "ties": lambda x: [
        raw.QuantizeV2(input=tf.round(x * 20) / 2, min_range=-127.0, max_range=127.0, T=tf.qint8, mode="SCALED", **more)
        for more in ({"round_mode": "HALF_TO_EVEN"}, {"narrow_range": True})
    ],
    "by channel": lambda x: [
        raw.QuantizeV2(input=x, min_range=[-1, 0, 1.0], max_range=[1, 0, 4.0], T=tf.qint8, mode=mode, axis=3)
        for mode in ("MIN_COMBINED", "SCALED")
    ],
    "conv": conv,
    "layer": layer,
    "matmul": lambda x: pair(
        raw.QuantizedMatMul, "a b min_a max_a min_b max_b", tf.reshape(x, [-1, 3]), weights(5, 3), transpose_b=True
    ),
    "mul": lambda x: pair(raw.QuantizedMul, TWO, x, tf.abs(x) + 1),
    "add": lambda x: [pair(raw.QuantizedAdd, TWO, x, y) for y in (tf.abs(x), weights(3), weights(1))],
    "relu": lambda x: [single(op, ACTIVATION, x * 3) for op in (raw.QuantizedRelu, raw.QuantizedRelu6)],
    "pools": lambda x: [single(op, ONE, x, **POOL) for op in (raw.QuantizedMaxPool, raw.QuantizedAvgPool)],
    "reshape": lambda x: single(raw.QuantizedReshape, "tensor input_min input_max", x, shape=[-1, 3]),
    "concat": concat,
    "resize": lambda x: [
        single(raw.QuantizedResizeBilinear, "images min max", x, size=size, **flags)
        for size, flags in (([11, 4], {}), ([9, 13], {"align_corners": True}), ([5, 17], {"half_pixel_centers": True}))
    ],
}


OPS = {
    "quantize": "QuantizeV2",
    "conv": "QuantizedConv2D",
    "layer": "RequantizationRange Requantize QuantizedBiasAdd QuantizeDownAndShrinkRange",
    "matmul": "QuantizedMatMul",
    "mul": "QuantizedMul",
    "add": "QuantizedAdd",
    "relu": "QuantizedRelu QuantizedRelu6",
    "pools": "QuantizedMaxPool QuantizedAvgPool",
    "reshape": "QuantizedReshape",
    "concat": "QuantizedConcat",
    "resize": "QuantizedResizeBilinear",
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.translates(*OPS.get(name, "").split())) for name in GRAPHS]
)
def test_integers_and_ranges_are_exact(name):
    traced = Traced(lambda x: as_integers(GRAPHS[name](x)), "f32[n,7,10,3]")
    ways = runners(traced.convert(strip=True, optimize=False))
    for seed in range(ROUNDS):
        feeds = {key: x * 7.0 ** (seed % 3 - 1) * (seed != 3) for key, x in traced.feeds(seed=seed).items()}
        assert_all_give(ways, feeds, traced.tensorflow(feeds))


def test_sums_are_dequantized():
    traced = Traced(lambda x: tf.quantization.dequantize(*conv(x), mode="MIN_FIRST"), "f32[n,7,10,3]")
    feeds = traced.feeds()
    assert_all_give(runners(traced.convert(optimize=False)), feeds, traced.tensorflow(feeds))
