"""Quantized layers against LiteRT's reference kernels, bit for bit."""

import itertools

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import load
from tests.export.tflite.running import Lite
from tests.frontend.tflite.files import File, Spec, check, options
from tests.frontend.tflite.random_layers import ALL, BYTES, I8, I16, LAYERS, SIGNED, U8, check_layer, random_layer
from tests.support.effort import rounds
from tf2ir.ir.rewriting import all_nodes

IDS = [f"{name}-{dtype.__name__}" for name, dtype, _ in LAYERS]
ROUNDS = -(-rounds(400) // len(LAYERS))


@pytest.mark.parametrize("kind", range(len(LAYERS)), ids=IDS)
def test_random_layers(kind, tmp_path):
    for round_ in range(ROUNDS):
        check_layer(kind + round_ * len(LAYERS), tmp_path)


def next_to_ties(op, dtype, first, second):
    """A layer that multiplies by almost 1.5, so that the last bit of its ratio decides each odd value."""
    file, zero_point = File(), 128 if dtype == U8 else 0
    is_product = op not in ("QUANTIZE", "RELU_N1_TO_1", "ABS", "MEAN", "SUM", "LEAKY_RELU+", "PRELU+")
    result = Spec(dtype, first * (second if is_product else 1) / 1.5, zero_point)
    x = file.input((np.arange(-40, 40) + zero_point).astype(dtype).reshape(1, 80, 1, 1), Spec(dtype, first, zero_point))
    narrow = dtype if op in ("MUL", "PRELU", "PRELU+", "BATCH_MATMUL") or dtype == U8 else I8
    one = file.constant(np.ones((1, 1) if op == "FULLY_CONNECTED" else (1, 1, 1, 1), narrow), Spec(narrow, second))
    bias = file.constant(
        np.zeros(1, np.int64 if dtype == I16 else np.int32),
        Spec(np.int64 if dtype == I16 else np.int32, first * second),
    )
    steps = {"strideW": 1, "strideH": 1}
    inputs, settings = {
        "CONV_2D": ([x, one, bias], options("Conv2D", **steps)),
        "DEPTHWISE_CONV_2D": ([x, one, bias], options("DepthwiseConv2D", depthMultiplier=1, **steps)),
        "TRANSPOSE_CONV": ([[1, 80, 1, 1], one, x, bias], options("TransposeConv", **steps)),
        "FULLY_CONNECTED": ([x, one, bias], options("FullyConnected")),
        "BATCH_MATMUL": ([x, one], options("BatchMatMul")),
        "LEAKY_RELU": ([x], options("LeakyRelu", alpha=second)),
        **dict.fromkeys(["MEAN", "SUM"], ([x, [3]], options("Reducer"))),
        **dict.fromkeys(["MUL", "PRELU"], ([x, one], None)),
    }.get(op.rstrip("+"), ([x], None))
    file.op(op.rstrip("+"), inputs, result, settings)
    return file


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (op, dtype)
        for names, dtypes in {
            "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED MUL": ALL,
            "QUANTIZE MEAN SUM LEAKY_RELU LEAKY_RELU+": ALL,
            "PRELU PRELU+ RELU_N1_TO_1": BYTES,
            "BATCH_MATMUL ABS": SIGNED,
        }.items()
        for op in names.split()
        for dtype in dtypes
    ],
)
def test_a_ratio_is_formed_in_the_precision_of_litert(op, dtype, tmp_path):
    for first, second in np.random.default_rng(0).uniform(0.01, 0.9, (6, 2)).astype(np.float32).tolist():
        check(next_to_ties(op, dtype, first / 50, second), tmp_path, tolerance=0)


@pytest.mark.parametrize("op", ["EQUAL", "LESS"])
def test_int16_is_compared_in_the_precision_of_litert(op, tmp_path):
    y = np.arange(-32768, 32768, dtype=I16)
    for first, second in np.random.default_rng(0).uniform(0.001, 3, (6, 2)):
        file, x = File(), np.clip(np.round(y * second / first) + 5, -32768, 32767).astype(I16)
        file.op(op, [file.input(x, Spec(I16, first, 5)), file.input(y, Spec(I16, second))], Spec(bool))
        check(file, tmp_path)


def dynamic_range_dense(rows, asymmetric, is_rectified):
    """A layer that gives each element's own integer, times the scale."""
    file = File()
    x = file.input(rows)
    if is_rectified:
        x = file.op("RELU", [x], Spec(np.float32))
    identity = file.constant(np.eye(rows.shape[1], dtype=I8), Spec(I8, 0.5))
    settings = options("FullyConnected", asymmetricQuantizeInputs=asymmetric)
    file.op("FULLY_CONNECTED", [x, identity, -1], Spec(np.float32), settings)
    return file


@pytest.mark.parametrize("is_rectified", [False, True])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_dynamic_range_data_is_rounded_as_litert_does_at_ties(asymmetric, is_rectified, tmp_path):
    low, high = (-127, 127) if not asymmetric else (0, 255) if is_rectified else (-100, 155)
    ties = np.arange(low, high, dtype=np.float32) + np.float32(0.5)
    near = np.stack([np.nextafter(ties, np.float32(-np.inf)), ties, np.nextafter(ties, np.float32(np.inf))])
    near[:, np.abs(ties) == 0.5] *= 3  # Just below a half, LiteRT's vector code and its plain code disagree.
    rows = np.pad(near, [(0, 0), (1, 1)], constant_values=[(0, 0), (low, high)])
    rows = np.concatenate([rows, rows * np.float32(0.37), np.abs(rows[:1]), -np.abs(rows[:1]), 0 * rows[:1]])
    file = dynamic_range_dense(rows, asymmetric, is_rectified)
    graph, (expected,) = check(file, tmp_path, tolerance=0), file.on_litert().values()
    (on_onnx_runtime,) = load(tf2ir.to_onnx(graph))(file.feeds).values()
    np.testing.assert_array_equal(on_onnx_runtime, expected)
    assert Lite(graph).ops[-1] == "FULLY_CONNECTED"


def has_room(file):
    """An LSTM's gates may saturate at their random scales, which float ones do not."""
    inputs, tensors = file.graph.operators[0].inputs, file.graph.tensors
    if len(inputs) < 24:
        return True
    hidden, memory = (tensors[index].quantization for index in inputs[18:20])
    reach = (127 - abs(hidden.zeroPoint[0])) * hidden.scale[0]
    is_narrow = tensors[inputs[0]].shape[-1] <= 4  # so that no gate passes Q3.12
    return inputs[16] == inputs[21] == -1 and is_narrow and reach >= 1 and memory.scale[0] >= 2**-12


@pytest.mark.parametrize("kind", range(len(LAYERS)), ids=IDS)
def test_a_float_model_stays_within_a_few_steps(kind, tmp_path):
    file = next(filter(has_room, map(random_layer, itertools.count(kind, len(LAYERS)))))
    if LAYERS[kind][0] == "LOG":
        file.feeds["t0"] = file.feeds["t0"][file.feeds["t0"] >= file.graph.tensors[0].quantization.zeroPoint[0]]
        file.graph.tensors[0].shapeSignature = [-1]
    graph = tf2ir.convert(file.save(tmp_path), dequantize=True, fresh_state=True)
    assert not {"requantize", "quantized"} & {node.kind for node in all_nodes(graph)}
    ((name, expected),) = file.on_litert().items()
    result = tf2ir.run(graph, file.feeds)[name]
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    error = np.abs(result.astype(float) - expected).mean()
    assert error <= (0.02 * np.abs(expected).max() if expected.dtype.kind in "fb" else 256**expected.itemsize / 200)


def test_a_rule_that_is_not_matched_offers_a_float_model(tmp_path):
    file, spec = File(), Spec(I8, 0.5)
    file.op("DIV", [file.input(np.int8([6, -100]), spec), file.constant(np.int8([4, 1]), spec)], spec)
    with pytest.raises(tf2ir.ConversionError, match=r"'t2' \(DIV\): .*not matched.*dequantize=True"):
        tf2ir.convert(file.save(tmp_path))
    assert tf2ir.run(tf2ir.convert(file.save(tmp_path), dequantize=True), file.feeds)["t2"].tolist() == [3, -128]
