"""Spare channels: where a file has them, and that they change no value."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import OTHER_ENGINES, build, check, load, nodes_of, op_types, run_on, weights
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Window, ops
from tf2ir.runtime.reference import interpret

SAME = Window.of(2, pads=[(1, 1)] * 2)


def pointwise(b, x, outputs):
    return b.add(b.conv(x, weights(b, 1, 1, x.shape[3], outputs)), weights(b, outputs))


def depthwise(b, x):
    channels = x.shape[3]
    return b.add(b.conv(x, weights(b, 3, 3, 1, channels), SAME, groups=channels), weights(b, channels))


def pooled(b, x):
    return b.apply(ops.Pool("max", (2, 2), Window.of(2, [2, 2]), "NHWC"), x)


def growing_block(b, x, outputs):
    shortcut = b.pad_axis(x, 3, (0, outputs - x.shape[3]))
    return b.elementwise("relu", b.add(pointwise(b, depthwise(b, x), outputs), shortcut))


def growing_net(b, x):
    y = growing_block(b, pointwise(b, x, 24), 28)
    z = growing_block(b, growing_block(b, pooled(b, y), 42), 50)
    return [y, z, pointwise(b, z, 10)]


def odd_net(b, x):
    y = b.elementwise("clip", depthwise(b, b.elementwise("clip", pointwise(b, x, 22), 0, 6)), 0, 6)
    gate = b.elementwise("sigmoid", b.reduce("mean", y, [1, 2]))
    return pointwise(b, b.mul(y, gate), 12)


def kernel_outputs(model):
    shapes = {x.name: x.dims for x in model.graph.initializer}
    return [shapes[conv.input[1]][0] for conv in nodes_of(model, "Conv")]


def test_channels_that_grow_by_pads_fill_whole_blocks():
    model = check(build(growing_net, ["n", 20, 24, 8]), {"n": 2}, {"n": 0}, by_largest=True)
    assert sorted(set(kernel_outputs(model))) == [10, 32, 48, 64]
    assert op_types(model).count("Pad") == 2


def test_a_depthwise_conv_gets_a_multiple_of_four_channels():
    graph = build(odd_net, ["n", "h", "w", 8])
    model = check(graph, {"n": 2, "h": 5, "w": 7}, by_largest=True)
    assert kernel_outputs(model) == [24, 24, 12]
    assert not {"Pad", "Slice"} & set(op_types(model))
    assert kernel_outputs(to_onnx(graph, target="openvino")) == [22, 22, 12]


def test_an_infinity_that_a_clip_ends_makes_no_nan():
    graph = build(odd_net, [1, 12, 12, 8])
    feeds = random_feeds(graph)
    feeds["x0"][0, 3, 4, 5] = np.inf
    wanted = interpret(graph, feeds)
    assert np.isfinite(wanted["y0"]).all()
    assert_same_outputs(load(to_onnx(graph))(feeds), wanted, 1e-5, by_largest=True)


def test_other_ops_see_only_the_real_channels():
    def make(b, x):
        y = depthwise(b, x)
        return [b.softmax(y), b.concat([y, x], 3), b.reduce("sum", y, [3]), pointwise(b, b.div(y, b.add(x, 9)), 9)]

    assert kernel_outputs(check(build(make, [2, 20, 20, 7]), by_largest=True))[0] == 8


def test_an_input_may_have_dynamic_channels():
    def make(b, x):
        y = b.conv(x, weights(b, 1, 1, 18, 18))
        return [depthwise(b, y), depthwise(b, b.add(b.conv(x, weights(b, 3, 3, 18, 18), SAME), x))]

    check(build(make, [1, 20, 24, "c"]), {"c": 18}, by_largest=True)


def test_a_pooled_shortcut_goes_back_into_blocks():
    def make(b, x):
        y = pointwise(b, x, 24)
        return b.add(pooled(b, y), pointwise(b, pooled(b, pointwise(b, y, 32)), 24))

    assert sorted(kernel_outputs(check(build(make, [1, 20, 24, 8]), by_largest=True))) == [24, 24, 24, 32]


@pytest.mark.parametrize("engine", OTHER_ENGINES)
def test_the_other_engines_run_spare_channels(engine, tmp_path):
    graph = build(lambda b, x: [*growing_net(b, x), odd_net(b, x)], [2, 20, 24, 8])
    feeds = random_feeds(graph)
    results = run_on(engine, to_onnx(graph), feeds, tmp_path)
    assert_same_outputs(dict(zip(graph.outputs, results, strict=True)), interpret(graph, feeds), 1e-4, by_largest=True)
