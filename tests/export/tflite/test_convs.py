"""Convs and pools in all their forms, and what they come out as."""

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import build, weights
from tests.export.tflite.models import BLOCK_OPS, block
from tests.export.tflite.running import FLOAT16, Lite
from tests.support import random_ir
from tests.support.effort import rounds
from tests.support.graphs import random_feeds
from tf2ir.ir import Window, ops, same_pads
from tf2ir.ir.window import data_layout


def random_conv(seed):
    """A conv or a pool with a bias and an activation, and the sizes at which it runs."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    count, groups, kind = pick(1, 2, 2, 2, 3), pick(1, 1, 2, 3), pick("conv", "conv", "transposed", "pool")
    size, strides, dilations = (
        [pick(*choices) for _ in range(count)] for choices in ((1, 2, 3, 4), (1, 2, 3), (1, 1, 2))
    )
    sizes = {"n": pick(1, 2)} | {letter: pick(9, 10, 11) for letter in "dhw"[:count]}
    shape = [pick(name, value) for name, value in sizes.items()]
    layout, inputs = data_layout(count, pick(False, True)), pick(1, 1, 3)
    shape.insert(layout.index("C"), groups * inputs)

    def make(b, x):
        lengths = [n for letter, n in zip(layout, x.shape, strict=True) if letter not in "NC"]
        spacings = dilations if kind == "conv" else [1] * count
        same = list(map(same_pads, lengths, size, strides, spacings))
        if kind == "pool":
            pads = pick(None, same, [(pick(*range(taps)), pick(*range(taps))) for taps in size])
            y = b.apply(ops.Pool(pick("max", "mean"), tuple(size), Window.of(count, strides, pads), layout), x)
        else:
            pads = pick(None, same, [(pick(-1, 0, 1, 3), pick(-1, 0, 2, 5)) for _ in size])
            window = Window.of(count, strides, pads, dilations)
            if kind == "transposed":
                pads = [(taps - 1 - pick(0, 0, 1, -1), taps - 1 - pick(0, 1, -1, -3)) for taps in size]
                window = Window.of(count, None, pads, pick(None, None, dilations), strides)
            kernel = b.constant(rng.normal(size=(*size, inputs, groups * pick(1, 2))), np.float32)
            y = b.conv(x, kernel, window, layout, groups=groups)
        bias = rng.normal(size=[n if letter == "C" else 1 for letter, n in zip(layout, y.shape, strict=True)])
        return b.elementwise("relu", b.add(y, b.constant(bias, np.float32)))

    graph = build(make, shape)
    return graph, {name: sizes[name] for name in graph.dynamic_dims}


@pytest.mark.parametrize("seed", range(rounds(40)))
def test_a_random_conv_or_pool(seed):
    graph, sizes = random_conv(seed)
    Lite(graph).check(**sizes)


@pytest.mark.parametrize("seed", range(rounds(10)))
def test_a_random_graph(seed):
    graph = random_ir.RandomGraph(seed).grow(10, random_ir.ALL_KINDS)
    Lite(graph).check(tolerance=1e-4, **{name: random_ir.SIZES[name] for name in graph.dynamic_dims})


def test_each_layer_is_one_op_with_its_bias_and_activation():
    file = Lite(build(lambda b, x: block(b, x, "NHWC"), [2, 5, 6, 3])).check()
    assert file.ops == BLOCK_OPS
    assert [code.version for code in file.model.operatorCodes] == [1, 1, 1, 4]


def test_a_channels_first_model_has_transposes_only_at_its_boundary():
    graph = build(lambda b, x: block(b, x, "NCHW"), [2, 3, 5, 6])
    assert Lite(graph).check().ops == ["TRANSPOSE", *BLOCK_OPS, "TRANSPOSE"]
    assert Lite(graph, inputs_as_nhwc=["x0"], outputs_as_nhwc=["y0"]).ops == BLOCK_OPS


def test_a_value_that_others_read_is_not_fused_away():
    def make(b, x):
        sums = b.conv(x, weights(b, 1, 1, 3, 2))
        biased = b.add(sums, weights(b, 2))
        return [sums, b.elementwise("relu", biased), b.mul(biased, biased)]

    assert Lite(build(make, [1, 2, 2, 3])).check().ops == ["CONV_2D", "ADD", "RELU", "MUL"]


def test_a_bias_is_not_fused_across_an_activation_or_onto_another_axis():
    def make(b, x):
        first, second = (b.dot(x, weights(b, 3, 4)) for _ in range(2))
        return [b.add(b.elementwise("relu", first), weights(b, 4)), b.add(b.reshape(second, (4, 2)), weights(b, 2))]

    assert Lite(build(make, [2, 3])).check().ops.count("ADD") == 2


def test_a_conv_of_one_axis_keeps_its_bias_and_activation():
    graph = build(lambda b, x: b.elementwise("relu", b.add(b.conv(x, weights(b, 3, 2, 4)), weights(b, 4))), [1, 9, 2])
    assert Lite(graph).check().ops == ["RESHAPE", "CONV_2D", "RESHAPE"]


def test_half_precision_is_stored_and_computed_in_float32(tmp_path):
    graph = build(lambda b, x: block(b, x, "NHWC"), [2, 5, 6, 3])
    tf2ir.save(graph, path := tmp_path / "model.tfir")
    file = Lite(tf2ir.convert(path, precision="float16"))
    file.check({"x0": random_feeds(graph)["x0"] / 16}, tolerance=1e-2)
    assert file.ops == ["DEQUANTIZE"] * 3 + BLOCK_OPS
    assert {file.main.tensors[op.inputs[0]].type for op in file.main.operators[:3]} == {FLOAT16}
