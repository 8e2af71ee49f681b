"""Where LiteRT's kernels differ from TensorFlow's: each op against LiteRT, on NumPy and on ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime
import pytest
from flatbuffers import flexbuffers

import tf2ir
from tests.export.mlir.running import compiled
from tests.frontend.tflite.files import FLOAT, File, Spec, assert_close, check, options
from tests.frontend.tflite.op_table import INT, LONG, Fed

NAN, INF = np.nan, np.inf
EXTREMES = np.float32(
    [NAN, INF, -INF, -0.9, -5.1, 127.5, 128, 257.6, -129, 7e4, 2**31, 2**31 - 128, -3e9, 2**63, -1e30]
)
GAPS = Fed(np.float32([[1, NAN, 3], [NAN, 2, 1], [2, 2, NAN], [NAN, NAN, NAN], [-INF, INF, NAN]]))
ROW, TABLE = Fed(np.arange(6, dtype=np.float32)), Fed(np.arange(24, dtype=np.float32).reshape(4, 6))


def single(name, operands, *rest):
    file = File()
    file.op(name, [file.input(x.value) if isinstance(x, Fed) else x for x in operands], *rest)
    return file


def on_onnx(graph, folder):
    tf2ir.save(graph, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda feeds: dict(zip(graph.outputs, session.run(None, feeds), strict=True))


def sliced(x, begin, end, strides, **fields):
    return "STRIDED_SLICE", [x, begin, end, strides], FLOAT, options("StridedSlice", **fields)


ROWS = [
    *(("CAST", [Fed(EXTREMES)], Spec(dtype)) for dtype in ("int8", "uint8", "int16", "int32", "uint32", "int64")),
    ("CAST", [Fed(EXTREMES[:9].astype(np.float16))], INT),
    ("CAST", [Fed(np.float64([NAN, 2**31 - 0.5, -(2**31) - 0.5, 3e9]))], INT),
    ("CAST", [Fed(np.float64([1 + 2**-11 + 2**-30]))], Spec(np.float16)),
    ("CAST", [EXTREMES], Spec(np.uint8)),
    ("FLOOR_DIV", [Fed([1, 0.5, 0.7, -1, 3, 0]), Fed([0.1, 0.1, 0.1, 0.1, -0.3, 2])]),
    ("FLOOR_DIV", [Fed([1, 0.5, 0.7]), [0.1]]),
    ("RANGE", [np.float32(1), Fed(np.float32(100)), np.float32(0.1)]),
    ("RANGE", [Fed(np.float32(2)), np.float32(-9), np.float32(-0.3)]),
    ("ARG_MAX", [GAPS, [1]], LONG, options("ArgMax", outputType=4)),
    ("ARG_MIN", [GAPS, [0]], LONG, options("ArgMin", outputType=4)),
    ("TOPK_V2", [GAPS, np.int32(3)], [FLOAT, INT]),
    *((f"UNSORTED_SEGMENT_{kind}", [GAPS, [0, 0, -1, 2, 3], np.int32(5)]) for kind in ("MAX", "MIN")),
    ("ONE_HOT", [Fed(np.int64([2**32 + 1, -1])), np.int32(3), np.float32(1), np.float32(0)], FLOAT, options("OneHot")),
    ("RESHAPE", [ROW, np.int64([2, 3])], FLOAT, options("Reshape", newShape=[3, 2])),
    sliced(TABLE, [2, 3], [3, 5], [1, 1], shrinkAxisMask=1, beginMask=1),
    *(
        sliced(ROW, feed([begin]), [size], [step], offset=True)
        for begin, size, step in [(-2, 2, 1), (-9, 3, 2), (9, -3, -1), (-1, -5, -2), (1, 0, 1)]
        for feed in (Fed, list)
    ),
    sliced(TABLE, Fed([-3, 4]), [2, 3], Fed([1, 1]), offset=True, beginMask=2),
    sliced(TABLE, Fed([-1, 2]), [1, 4], [1, 1], offset=True, shrinkAxisMask=1, endMask=2),
]


@pytest.mark.parametrize("row", ROWS, ids=[row[0] for row in ROWS])
def test_edge(row, tmp_path):
    file = single(*row)
    graph = check(file, tmp_path, tolerance=0)
    assert_close(on_onnx(graph, tmp_path)(file.feeds), file.on_litert(), 0)


def test_a_size_that_is_cast_from_a_float_stays_a_formula(tmp_path):
    file = File()
    x = file.input(np.zeros(7, np.float32), shapeSignature=[-1])
    length = file.op("CAST", [file.op("SHAPE", [x], INT, options("Shape", outType=2))])
    file.op("SLICE", [x, [0], file.op("CAST", [file.op("FLOOR_DIV", [length, [2.0]])], INT)])
    assert "bind_size" not in {node.kind for node in check(file, tmp_path).nodes}


def test_a_slice_that_litert_leaves_half_written_fails(tmp_path):
    file = single(*sliced(ROW, Fed([4]), [3], [1], offset=True))
    with pytest.raises(tf2ir.ConversionError, match="must fill its size"):
        tf2ir.run(tf2ir.convert(file.save(tmp_path)), file.feeds)
    with pytest.raises(tf2ir.ConversionError, match="misreads its sizes"):
        tf2ir.convert(single(*sliced(TABLE, [1], [2], [1], offset=True)).save(tmp_path))


@pytest.mark.parametrize(("op", "dtype"), [("MUL", np.uint8), ("DIV", np.int16), ("RELU", np.int8)])
def test_integers_that_lack_the_scale_that_litert_divides_by_are_refused(op, dtype, tmp_path):
    x = Fed(np.array([3, 5], dtype))
    file = single(op, [x] if op == "RELU" else [x, x], Spec(dtype))
    with pytest.raises(tf2ir.ConversionError, match=r"without a scale.*dequantize=True"):
        tf2ir.convert(file.save(tmp_path))
    (result,) = tf2ir.run(tf2ir.convert(file.save(tmp_path), dequantize=True), file.feeds).values()
    assert result.tolist() == {"MUL": [9, 25], "DIV": [1, 1], "RELU": [3, 5]}[op]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_quantized_scatter_sums_from_the_zero_point(dtype, tmp_path):
    file, spec = File(), Spec(dtype, 0.5, 7)
    updates = file.input(np.array([120, 120, 120, -120, -120, 0, 0, 9, 127, 127, -100]).astype(dtype), spec)
    file.op("SCATTER_ND", [[[index] for index in (0, 0, 0, 1, 1, 2, 2, 3, 5, 5, 5)], updates, [6]], spec)
    check(file, tmp_path)


@pytest.mark.parametrize("op", ["SUM", "MEAN"])
@pytest.mark.parametrize("signature", [None, [-1, 3]])
def test_an_empty_quantized_reduction_gives_zeros(op, signature, tmp_path):
    file, spec = File(), Spec(np.int8, 0.5, 7)
    file.op(op, [file.input(np.zeros((0, 3), np.int8), spec, shapeSignature=signature), [0]], spec, options("Reducer"))
    graph = check(file, tmp_path)
    exported = on_onnx(graph, tmp_path)
    assert_close(exported(file.feeds), file.on_litert())
    if signature:
        file.feeds["t0"] = np.int8([[9, -4, 20], [11, 0, 2]])
        for results in (tf2ir.run(graph, file.feeds), exported(file.feeds)):
            assert_close(results, file.on_litert())


def test_softmax_subtracts_the_maximum_before_it_scales(tmp_path):
    check(single("SOFTMAX", [Fed([[1e7, 1e7 + 1, 1e7 + 2]])], FLOAT, options("Softmax", beta=0.3)), tmp_path)


def test_an_int16_table_that_litert_misreads_is_refused(tmp_path):
    file = File()
    file.op("EMBEDDING_LOOKUP", [file.input([1]), file.constant(np.ones((2, 3), np.int16), Spec(np.int16, 0.5))])
    with pytest.raises(tf2ir.ConversionError, match=r"int16.*dequantize=True"):
        tf2ir.convert(file.save(tmp_path))


def random_boxes(rng, count):
    """Whole corners give overlaps of exactly 1/2 and 1/4. Half of the draws have ties, and some have empty boxes."""
    low = rng.integers(0, 5, (count, 2))
    corners = np.hstack([low, low + rng.integers(rng.random() < 0.7, 4, (count, 2))])
    scores = rng.integers(-1, 6, count) / 5 if rng.random() < 0.5 else rng.random(count)
    return np.float32(corners), np.float32(scores)


@pytest.mark.parametrize(("sigma", "is_fed"), [(None, False), (0.0, True), (0.5, False)])
def test_suppression(sigma, is_fed, tmp_path):
    file, rng = File(), np.random.default_rng(0)
    corners, scores = random_boxes(rng, 20)
    shapes = ([-1, 4], [-1]) if is_fed else (None, None)
    inputs = [file.input(x, shapeSignature=shape) for x, shape in zip((corners, scores), shapes, strict=True)]
    numbers = [np.int32(9), *np.float32([0.5, 0.1] if sigma is None else [0.5, 0.1, sigma])]
    inputs += map(file.input, numbers) if is_fed else numbers
    file.op(f"NON_MAX_SUPPRESSION_V{len(inputs) - 1}", inputs, [INT, INT] if sigma is None else [INT, FLOAT, INT])
    graph = check(file, tmp_path)
    program, exported = tf2ir.compile(graph), on_onnx(graph, tmp_path)
    for _ in range(50 if is_fed else 15):
        values = list(random_boxes(rng, rng.integers(1, 30) if is_fed else 20))
        choices = [0, 0.25, 0.5, 0.5, 1, 1.5], [-1, 0, 0.4, 2], [0, 0, 0.3]
        values += [np.array(rng.integers(1, 25), np.int32), *(np.array(rng.choice(x), np.float32) for x in choices)]
        file.feeds = dict(zip(file.feeds, values, strict=False))
        expected = file.on_litert()
        assert_close(program(file.feeds), expected)
        assert_close(exported(file.feeds), expected)


@pytest.mark.parametrize("order", ["random", "rising", "falling", "equal"])
def test_the_order_of_ties_in_a_deep_heap(order, tmp_path):
    """No two boxes overlap, so the result is the whole order in which the heap gives them."""
    scores = np.random.default_rng(0).integers(0, 9, 75).astype(np.float32)
    scores = {"random": scores, "rising": np.sort(scores), "falling": -np.sort(-scores), "equal": 0 * scores + 1}[order]
    corners = np.float32([[k, 0, k + 1, 1] for k in range(len(scores))])
    operands = [Fed(corners), Fed(scores), np.int32(len(scores)), *np.float32([0.5, 0.5])]
    check(single("NON_MAX_SUPPRESSION_V4", operands, [INT, INT]), tmp_path)


@pytest.mark.slow
def test_soft_suppression_on_iree(tmp_path):
    rng = np.random.default_rng(0)
    operands = [*map(Fed, random_boxes(rng, 20)), np.int32(9), *np.float32([0.5, 0.1, 0.5])]
    file = single("NON_MAX_SUPPRESSION_V5", operands, [INT, FLOAT, INT])
    run = compiled(tf2ir.convert(file.save(tmp_path)), "linalg")
    for _ in range(15):
        file.feeds = dict(zip(file.feeds, random_boxes(rng, 20), strict=True))
        assert_close(run(file.feeds), file.on_litert())


@pytest.mark.parametrize(("per_box", "classes"), [(2, 2), (2, 7), (5, 12)])
def test_classes_of_equal_score_in_detection(per_box, classes, tmp_path):
    file, rng = File(), np.random.default_rng(0)
    anchors = np.float32([[index, 0, 1, 1] for index in range(10)])
    scores = rng.integers(1, 5, (1, 10, classes)).astype(np.float32)
    scores[0, 3] = rng.permutation(classes) + 1
    settings = {"max_detections": 10, "max_classes_per_detection": per_box, "num_classes": classes}
    settings |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.3} | {f"{axis}_scale": 1.0 for axis in "yxhw"}
    inputs = [file.input(np.zeros((1, 10, 4), np.float32)), file.input(scores), anchors]
    file.op("TFLite_Detection_PostProcess", inputs, [FLOAT] * 4, flexbuffers.Dumps(settings), custom=True)
    assert_close(on_onnx(check(file, tmp_path), tmp_path)(file.feeds), file.on_litert())


def layer(op, dtype, scales, zero_point):
    """Three channels in and out, with int8 weights."""
    file, rng, is_float = File(), np.random.default_rng(0), dtype == np.float32
    step, is_matrix = 1 / 64 if dtype == np.int16 else 0.5, op in ("FULLY_CONNECTED", "BATCH_MATMUL")
    data = FLOAT if is_float else Spec(dtype, step, 3 * (dtype == np.int8))
    x = file.input(rng.integers(-9, 9, (4, 3) if is_matrix else (1, 2, 2, 3)).astype(dtype), data)
    shape, axis = {"DEPTHWISE_CONV_2D": ((1, 1, 1, 3), 3)}.get(op, ((3, 3) if is_matrix else (3, 1, 1, 3), 0))
    weights = file.constant(rng.integers(-9, 9, shape, np.int8), Spec(np.int8, scales, zero_point, axis))
    wide = np.float32 if is_float else np.int64 if dtype == np.int16 else np.int32
    bias = file.constant(np.array([9, -7, 20], wide), FLOAT if is_float else Spec(wide, np.multiply(scales, step)))
    steps = {"strideW": 1, "strideH": 1}
    inputs, settings = {
        "CONV_2D": ([x, weights, bias], options("Conv2D", **steps)),
        "DEPTHWISE_CONV_2D": ([x, weights, bias], options("DepthwiseConv2D", depthMultiplier=1, **steps)),
        "TRANSPOSE_CONV": ([[1, 2, 2, 3], weights, x, bias], options("TransposeConv", **steps)),
        "FULLY_CONNECTED": ([x, weights, bias], options("FullyConnected")),
        "BATCH_MATMUL": ([x, weights], options("BatchMatMul")),
    }[op]
    file.op(op, inputs, data, settings)
    return file


def check_layer(file, folder):
    """Exactly on NumPy, and within a step in ONNX and as a float model."""
    ((name, expected),) = file.on_litert().items()
    exported, real = on_onnx(check(file, folder), folder), tf2ir.convert(file.save(folder), dequantize=True)
    for results in (exported(file.feeds), tf2ir.run(real, file.feeds)):
        np.testing.assert_allclose(results[name].astype(float), expected, 0, 1)


DATA = [np.int8, np.int16, np.float32]


@pytest.mark.parametrize(
    ("op", "dtype", "scales"),
    [
        *itertools.product(["DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"], DATA, [[0.25, 0.5, 0.125]]),
        *itertools.product(["FULLY_CONNECTED"], [np.int8, np.int16], [0.25, [0.25, 0.5, 0.125]]),
        *itertools.product(["BATCH_MATMUL", "TRANSPOSE_CONV"], [np.int8], [0.25]),
    ],
)
def test_zero_points_of_int8_weights(op, dtype, scales, tmp_path):
    check_layer(layer(op, dtype, scales, 5), tmp_path)


@pytest.mark.parametrize(
    ("op", "dtype", "scales"),
    [
        *itertools.product(["CONV_2D"], DATA, [[0, 0, 0], [0, 0.5, 0]]),
        *itertools.product(["DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"], [np.int8], [0, [0, 0, 0]]),
    ],
)
def test_weights_whose_scales_are_zero(op, dtype, scales, tmp_path):
    check_layer(layer(op, dtype, scales, 0), tmp_path)
