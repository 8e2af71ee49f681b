"""Random quantized layers. `python -m tests.frontend.tflite.random_layers 0 2000` compares that many with LiteRT."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import tf2ir
from tests.frontend.tflite.files import FLOAT, File, Spec, assert_close, check, options

I8, U8, I16 = np.int8, np.uint8, np.int16
BYTES, SIGNED, ALL = (I8, U8), (I8, I16), (I8, U8, I16)
LAYERS = []


def layer(names, dtypes):
    def enter(build):
        LAYERS.extend((name, dtype, build) for name in names.split() for dtype in dtypes)
        return build

    return enter


class Maker(File):
    def __init__(self, seed, dtype):
        super().__init__()
        self.rng, self.dtype = np.random.default_rng(seed), dtype

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def count(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def scale(self, around):
        """One in four is a power of two or thrice one, which makes ties."""
        scale = around * 2 ** self.rng.uniform(-1.5, 1.5)
        return float(np.float32(self.pick(1, 1, 3) * 2 ** np.round(np.log2(scale)) if self.count(0, 3) == 0 else scale))

    def spec(self, span=8.0, dtype=None):
        limits = np.iinfo(dtype := dtype or self.dtype)
        zero_point = 0 if limits.bits > 8 else self.pick(limits.min, *[self.count(limits.min, limits.max)] * 3)
        return Spec(dtype, self.scale(span / 2**limits.bits), zero_point)

    def integers(self, shape, dtype=None, low=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.rng.integers(limits.min if low is None else low, limits.max, shape, dtype or self.dtype, True)

    def noise(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def image(self, channels=None, least=1):
        return self.count(1, 2), self.count(least, 12), self.count(least, 12), channels or self.count(1, 9)

    def data(self, shape, spec):
        if self.dtype == np.float32:
            return self.input(self.noise(*shape) * self.pick(1, 1, 30) + self.pick(0, 1, -4))
        return self.input(self.integers(shape, spec.dtype), spec)

    def every_integer(self, spec, low=None):
        limits = np.iinfo(spec.dtype)
        return self.input(np.arange(limits.min if low is None else low, limits.max + 1).astype(spec.dtype), spec)

    def weighted(self, shape, axis, depth, per_channel=None):
        """The specs of the data and the result, and the weights and the bias."""
        is_hybrid, channels = self.dtype == np.float32, shape[axis]
        data = FLOAT if is_hybrid else self.spec()
        if self.dtype == U8:
            spec = Spec(U8, self.scale(0.01), self.count(90, 160))
        elif self.pick(True, False) if per_channel is None else per_channel:
            spec = Spec(I8, [self.scale(0.01) for _ in range(channels)], 0, axis)
        else:
            spec = Spec(I8, self.scale(0.01))
        weights = self.constant(self.integers(shape, spec.dtype, -127 if spec.dtype == I8 else 0), spec)
        if is_hybrid:
            return data, FLOAT, weights, self.constant(self.noise(channels))
        dtype, reach = (
            (np.int64 if axis else self.pick(np.int64, np.int32), 2**21) if self.dtype == I16 else (np.int32, 2**13)
        )
        steps = Spec(dtype, np.float32(data.scale) * np.float32(spec.scale))
        bias = self.constant(self.rng.integers(-reach, reach, channels).astype(dtype), steps)
        return data, self.spec(12 * depth**0.5), weights, bias

    def sliding(self, **more):
        return {"padding": self.count(0, 1), "strideW": self.count(1, 3), "strideH": self.count(1, 3), **more}

    def activation(self):
        return {"fusedActivationFunction": self.pick(0, 0, 1, 2, 3)}


@layer("CONV_2D DEPTHWISE_CONV_2D", (*ALL, np.float32))
def conv(m, name):
    size, each, groups = (m.count(1, 3), m.count(1, 3)), m.count(1, 3), m.pick(1, 1, 1, 2)
    dilations = {"dilationHFactor": m.pick(1, 1, 2), "dilationWFactor": m.pick(1, 1, 2)}
    settings, channels = m.sliding(**dilations, **m.activation()), m.count(1, 20)
    if name == "CONV_2D":
        per_channel = True if groups > 1 and m.dtype == np.float32 else None
        data, result, *rest = m.weighted(
            (groups * (each + 1), *size, channels), 0, size[0] * size[1] * channels, per_channel
        )
        m.op(name, [m.data(m.image(channels * groups, 5), data), *rest], result, options("Conv2D", **settings))
    else:
        per_channel = True if m.dtype == np.float32 else None
        data, result, *rest = m.weighted((1, *size, channels * each), 3, size[0] * size[1], per_channel)
        settings = options("DepthwiseConv2D", depthMultiplier=each, **settings)
        m.op(name, [m.data(m.image(channels, 5), data), *rest], result, settings)


@layer("TRANSPOSE_CONV", (*ALL, np.float32))
def transposed_conv(m, name):
    size, channels, image, settings = (m.count(1, 4), m.count(1, 4)), m.count(1, 5), m.image(), m.sliding()
    data, result, weights, bias = m.weighted(
        (channels, *size, image[3]), 0, 2 * image[3], m.dtype == np.float32 or None
    )
    lengths = [
        (length - 1) * stride + (taps if settings["padding"] else 1) + m.count(0, stride - 1)
        for length, taps, stride in zip(image[1:3], size, (settings["strideH"], settings["strideW"]), strict=True)
    ]
    inputs = [[image[0], *lengths, channels], weights, m.data(image, data), bias][: m.count(3, 4)]
    m.op(name, inputs, result, options("TransposeConv", **settings, **m.activation()))


@layer("FULLY_CONNECTED", (*ALL, np.float32))
def dense(m, name):
    depth = m.pick(1, 7, 64, 700)
    data, result, weights, bias = m.weighted((m.count(1, 24), depth), 0, depth)
    flags = {"keepNumDims": m.count(0, 1), "asymmetricQuantizeInputs": m.count(0, 1)}
    inputs = [m.data((m.count(1, 4), m.count(1, 20), depth), data), weights, m.pick(bias, bias, None)]
    m.op(name, inputs, result, options("FullyConnected", **flags, **m.activation()))


@layer("BATCH_MATMUL", (*SIGNED, np.float32))
def matmul(m, name):
    flips, (rows, depth, columns) = (m.count(0, 1), m.count(0, 1)), (m.count(1, 20) for _ in range(3))
    left, right = (
        shape[:: -1 if flip else 1] for shape, flip in zip(((rows, depth), (depth, columns)), flips, strict=True)
    )
    settings = options("BatchMatMul", adjX=flips[0], adjY=flips[1], asymmetricQuantizeInputs=m.count(0, 1))
    if m.dtype == np.float32:
        m.op(name, [m.data((3, *left), FLOAT), m.weighted(right, 0, depth, False)[2]], FLOAT, settings)
    else:
        spec, shape = m.spec(), m.pick((), (1,), (3,)) + right
        y = m.pick(m.input, m.constant)(m.integers(shape) // (16 if m.dtype == I16 else 1), spec)
        m.op(name, [m.data((2, 3, *left), m.spec()), y], m.spec((3 if m.dtype == I16 else 60) * depth**0.5), settings)


@layer("ADD SUB MUL MAXIMUM MINIMUM", ALL)
@layer("SQUARED_DIFFERENCE", (I8,))
@layer("PRELU", BYTES)
@layer("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", ALL)
def of_two(m, name):
    shape, first, second, result = m.image(least=6), m.spec(), m.spec(m.pick(0.5, 8, 8)), m.spec(24)
    other = m.pick(shape, shape, shape[3:], (1, 1, shape[2], 1), ())
    settings = options(name.title(), **m.activation()) if name in ("ADD", "SUB", "MUL") else None
    if name in ("MAXIMUM", "MINIMUM"):
        second = result = first
    elif name.startswith(("LESS", "GREATER")) or name.endswith("EQUAL"):
        second, result = m.pick(first, second), Spec(bool)
    elif name != "MUL" and m.dtype == I16:
        settings.potScaleInt16 = m.count(0, 1)
        if settings.potScaleInt16:
            first, second, result = (Spec(I16, 2.0**-power) for power in (12, m.count(12, 15), 12))
            other = shape
    y = m.pick(m.input, m.constant)(
        m.integers(other) // (shrink := 64 if result.dtype is bool and m.dtype == I16 else 1), second
    )
    m.op(name, [m.input(m.integers(shape) // shrink, first), y], result, settings)


@layer("LOGISTIC TANH RELU RELU6 LEAKY_RELU GELU", ALL)
@layer("HARD_SWISH RELU_N1_TO_1 RELU_0_TO_1", BYTES)
@layer("ABS EXP LOG RSQRT SQRT", SIGNED)
@layer("ELU", (I8,))
def of_one(m, name):
    data, result, limits = m.spec(m.pick(2, 10, 16)), m.spec(), np.iinfo(m.dtype)
    if name in ("LOGISTIC", "TANH"):
        whole = Spec(m.dtype, 1 / 256, limits.min) if name == "LOGISTIC" else Spec(m.dtype, 1 / 128, limits.min + 128)
        result = Spec(I16, 2**-15) if m.dtype == I16 else whole
    settings = {
        "LEAKY_RELU": options("LeakyRelu", alpha=m.pick(0.0, 0.2, -0.3, 1.5, m.rng.random())),
        "GELU": options("Gelu", approximate=m.count(0, 1)),
    }.get(name)
    x = m.every_integer(data, data.zero_point if name.endswith("SQRT") else None)
    m.op(name, [x], m.pick(data, result, result) if name in ("RELU", "RELU6", "ABS") else result, settings)


@layer("QUANTIZE DEQUANTIZE", ALL)
def requantization(m, name):
    spec = m.spec()
    if name == "DEQUANTIZE":
        m.op(name, [m.every_integer(spec)])
    elif m.count(0, 1):
        m.op(name, [m.input((np.arange(-700, 700) / 2 * spec.scale).astype(np.float32))], spec)
    else:
        other = m.pick(*SIGNED) if m.dtype == I16 else m.pick(*ALL)
        m.op(name, [m.every_integer(spec)], m.pick(m.spec(dtype=other), Spec(other, spec.scale, 0)))


@layer("SOFTMAX", ALL)
@layer("LOG_SOFTMAX L2_NORMALIZATION", BYTES)
def along_rows(m, name):
    x, limits = m.data((m.count(1, 40), m.pick(1, 2, 10, 300)), m.spec(m.pick(1, 10, 60))), np.iinfo(m.dtype)
    if name == "SOFTMAX":
        result = (
            Spec(I16, 2**-15)
            if m.dtype == I16
            else m.pick(*[Spec(m.dtype, 1 / 256, limits.min)] * 3, Spec(I16, 2**-16, -(2**15)))
        )
        m.op(name, [x], result, options("Softmax", beta=m.pick(1.0, 1.0, 0.7)))
    elif name == "LOG_SOFTMAX":
        m.op(name, [x], Spec(m.dtype, 1 / 16, limits.max))
    else:
        m.op(name, [x], Spec(m.dtype, 1 / 128, limits.min + 128), options("L2Norm"))


@layer("MEAN SUM REDUCE_MAX REDUCE_MIN ARG_MAX ARG_MIN", BYTES)
@layer("MEAN SUM REDUCE_MAX", (I16,))
def reduction(m, name):
    x = m.data(m.image(), data := m.spec())
    if name.startswith("ARG"):
        m.op(name, [x, [m.count(-1, 3)]], Spec(np.int32), options(name.title().replace("_", ""), outputType=2))
    else:
        result = m.pick(data, m.spec(60 if name == "SUM" else 4)) if name in ("MEAN", "SUM") else data
        axes = m.pick([1, 2], [1, 2], [-1], [0, 2], [1], [0, 1, 2, 3])
        m.op(name, [x, axes], result, options("Reducer", keepDims=m.count(0, 1)))


@layer("REDUCE_PROD", SIGNED)
def product(m, name):
    x = m.data((m.count(1, 2), 30, m.count(1, 3)), m.spec(3))
    m.op(name, [x, m.pick([2], [0, 2])], m.spec(6), options("Reducer", keepDims=m.count(0, 1)))


@layer("AVERAGE_POOL_2D MAX_POOL_2D", ALL)
def pool(m, name):
    settings = m.sliding(filterWidth=m.count(1, 5), filterHeight=m.count(1, 5), **m.activation())
    m.op(name, [m.data(m.image(least=5), spec := m.spec())], spec, options("Pool2D", **settings))


@layer("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", ALL)
def resize(m, name):
    flags = m.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    x = m.data(m.image(), spec := m.spec())
    m.op(name, [x, [m.count(1, 30), m.count(1, 30)]], spec, options(name.title().replace("_", ""), **flags))


@layer("CONCATENATION PAD PADV2 MIRROR_PAD SPACE_TO_BATCH_ND", ALL)
def movement(m, name):
    x, pads = m.data((2, 4, 6, 3), spec := m.spec()), [[0, 1], [2, 2], [1, 1], [1, 0]]
    if name == "CONCATENATION":
        other, result = (m.spec(), m.spec()) if m.dtype == U8 else (spec, spec)
        m.op(name, [x, m.data((2, 4, 6, 9), other)], result, options("Concatenation", axis=-1))
    else:
        rest = {"PADV2": [pads, m.constant(m.integers(()), spec)], "SPACE_TO_BATCH_ND": [[2, 2], pads[1:3]]}
        settings = options("MirrorPad", mode=m.count(0, 1)) if name == "MIRROR_PAD" else None
        m.op(name, [x, *rest.get(name, [pads])], spec, settings)


@layer("SVDF", (I8,))
def svdf(m, name):
    batch, depth, units, rank, memory = (m.count(1, 5) for _ in range(5))
    data, state, over_time = m.spec(), m.spec(80, I16), m.spec(0.1, I16)
    inputs = [
        m.data((batch, depth), data),
        m.constant(m.integers((units * rank, depth)), Spec(I8, m.scale(0.01))),
        m.constant(m.integers((units * rank, memory), I16) // 16, over_time),
        m.constant(m.integers(units, I16).astype(np.int32), Spec(np.int32, state.scale * over_time.scale)),
        m.tensor(state, (batch, memory * units * rank), isVariable=True),
    ]
    m.op(name, inputs, m.spec(0.2), options("SVDF", rank=rank, fusedActivationFunction=1))


def lstm_inputs(m, depth, units, outputs, matrix, vector, bias, norm=None):
    """Inputs 1 to 17, and the layer norms, with a random choice of variants. `outputs` None has no projection."""
    gates, has_peepholes = [m.count(0, 2) > 0, True, True, True], vector and m.count(0, 1)
    return [
        *(matrix(units, depth) if has else None for has in gates),
        *(matrix(units, outputs or units) if has else None for has in gates),
        *(vector(units) if has and has_peepholes else None for has in gates[:3]),
        *(bias(units) if has else None for has in gates),
        *((matrix(outputs, units), m.pick(None, bias(outputs))) if outputs else (None, None)),
    ], [norm(units) if has and norm else None for has in gates]


@layer("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", (I8,))
def integer_lstm(m, name):
    batch, steps, depth, units = m.count(1, 3), m.count(1, 9), m.count(1, 20), m.pick(4, 7, 16)
    outputs, hidden, is_normalized = m.pick(None, None, 5), m.spec(2), m.count(0, 2) == 0
    weights, norms = lstm_inputs(
        *(m, depth, units, outputs),
        lambda *shape: m.constant(m.integers(shape, I8, -127), Spec(I8, m.scale(0.004))),
        not outputs and (lambda size: m.constant(m.integers(size, I16), m.spec(1, I16))),
        lambda size: m.constant(m.integers(size, I16).astype(np.int32) // 8, Spec(np.int32, 1e-4)),
        is_normalized and (lambda size: m.constant(m.integers(size, I16), m.spec(2, I16))),
    )
    output = m.spec(3) if outputs else hidden
    state = (output, outputs or units), (Spec(I16, 2.0 ** -m.count(10, 14)), units)
    state = [m.tensor(spec, (batch, size), isVariable=True) for spec, size in state]
    inner = [m.tensor(spec) for spec in (*(m.spec(30, I16) for _ in range(4)), hidden)]
    settings = {"fusedActivationFunction": 4, "cellClip": m.pick(0.0, 10.0, 0.8), "projClip": m.pick(0.0, 0.5)}
    if name == "LSTM":
        shape, settings = (batch, depth), options("LSTM", **settings)
    else:
        settings = options("UnidirectionalSequenceLSTM", timeMajor=m.count(0, 1), **settings)
        shape = (steps, batch, depth) if settings.timeMajor else (batch, steps, depth)
    data, tensors = m.spec(4), m.graph.tensors
    for matrix, bias in zip(weights[:4], weights[11:15], strict=True):
        if bias is not None:
            tensors[bias].quantization.scale = tensors[matrix].quantization.scale * np.float32(data.scale)
    m.op(name, [m.data(shape, data), *weights, *state, *norms], output, settings, inner)


def random_layer(seed):
    name, dtype, build = LAYERS[seed % len(LAYERS)]
    build(maker := Maker(seed, dtype), name)
    return maker


def check_layer(seed, folder):
    """Runs the reference and fast kernels, and the decomposition. Only dynamic-range layers have a tolerance."""
    file = random_layer(seed)
    expected, tolerance = file.on_litert(), 1e-5 if file.dtype == np.float32 else 0
    decomposed = tf2ir.passes.expand_composites(check(file, folder, expected, tolerance, fresh_state=True))
    assert_close(tf2ir.run(decomposed, file.feeds, reference=True), expected, tolerance)


if __name__ == "__main__":
    first, count, *names = sys.argv[1:]
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(first), int(first) + int(count)):
            name, dtype, _ = LAYERS[seed % len(LAYERS)]
            try:
                if not names or name in names:
                    check_layer(seed, Path(folder))
                    tally["equal"] += 1
            except Exception as error:
                tally["failed"] += 1
                print(seed, name, dtype.__name__, type(error).__name__, " ".join(str(error).split())[:200], flush=True)
    print(dict(tally))
