"""Small models that several tests write."""

import numpy as np

from tests.export.onnx_format.harness import weights
from tests.frontend.tflite.files import File, Spec, options
from tf2ir.ir import Window, ops

BLOCK_OPS = ["CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "TRANSPOSE_CONV"]


def block(b, x, layout):
    def biased(y):
        return b.add(y, weights(b, *(n if letter == "C" else 1 for letter, n in zip(layout, y.shape, strict=True))))

    same = Window.of(2, pads=[(1, 1), (1, 1)])
    x = b.elementwise("clip", biased(b.conv(x, weights(b, 3, 3, 3, 4), same, layout)), 0, 6)
    y = b.elementwise("relu", biased(b.conv(x, weights(b, 3, 3, 1, 4), same, layout, groups=4)))
    x = b.elementwise("relu", b.add(x, y))
    doubling = Window.of(2, pads=[(2, 1), (2, 1)], input_dilations=(2, 2))
    return b.elementwise("clip", biased(b.conv(x, weights(b, 3, 3, 4, 2), doubling, layout)), -1, 1)


def two_layers():
    rng = np.random.default_rng(0)
    file, data, middle = File(), Spec(np.int8, 0.05, -3), Spec(np.int8, 0.02, -128)
    x = file.input(rng.integers(-128, 128, (1, 5, 5, 2)).astype(np.int8), data, name="image")
    x = file.op("PAD", [x, [[0, 0], [2, 0], [0, 1], [0, 0]]], data)
    kernel = file.constant(rng.integers(-127, 128, (3, 2, 2, 2)).astype(np.int8), Spec(np.int8, [0.01, 0.02, 0.004]))
    bias = file.constant(np.int32([90, -700, 0]), Spec(np.int32, [0.0005, 0.001, 0.0002]))
    settings = options("Conv2D", padding=1, strideW=1, strideH=1, fusedActivationFunction=3)
    x = file.op("CONV_2D", [x, kernel, bias], file.tensor(middle, (1, 6, 5, 3), name="features"), settings)
    result = file.tensor(Spec(np.int8, 1 / 256, -128), name="scores")
    file.op("SOFTMAX", [x], result, options("Softmax", beta=0.7))
    return file


def fake_quantized(b, x, low, high, narrow=False):
    bounds = (b.with_rank(b.constant(bound, np.float32), x.rank) for bound in (low, high))
    return b.apply(ops.FakeQuantize(8, narrow), x, *bounds)


def trained_with_fake_quant(b, x, low=-1):
    rng = np.random.default_rng(0)

    def layer(x, *shape, groups=1):
        kernel = fake_quantized(b, b.constant(rng.uniform(low, 1, shape), np.float32), low, 1, narrow=True)
        y = b.conv(x, kernel, Window.of(2, pads=[(1, 1)] * 2), groups=groups) if len(shape) == 4 else b.dot(x, kernel)
        gain, offset = (b.constant(rng.uniform(-0.3, 0.3, shape[-1]), np.float32) for _ in range(2))
        return b.add(b.mul(y, gain), offset)

    x = fake_quantized(b, b.elementwise("clip", layer(fake_quantized(b, x, -3, 3), 3, 3, 2, 4), 0, 6), 0, 3)
    x = fake_quantized(b, b.add(x, fake_quantized(b, layer(x, 3, 3, 1, 4, groups=4), -2, 2)), -2, 4)
    x = b.apply(ops.Pool("max", (2, 2), Window.of(2, (2, 2)), "NHWC"), x)
    x = b.reduce("mean", x, [1, 2], keep_dims=False)
    return fake_quantized(b, layer(x, 4, 5), -1, 1)
