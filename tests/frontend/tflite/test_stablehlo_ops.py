"""STABLEHLO_ operators give LiteRT's results, or NumPy's where LiteRT has no kernel."""

import numpy as np
import pytest

import tf2ir
from tests.frontend.tflite.control_files import BOOL, INT, subgraph
from tests.frontend.tflite.files import FLOAT, File, check, options

X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
ONE = np.float32(1)


def body(file, name, settings=None, result=FLOAT):
    return subgraph(file, [ONE, ONE], lambda x, y: [file.op(name, [x, y], result, settings)] if name else [y])


def apply(file, name, inputs, shape, dtype=FLOAT, **fields):
    settings = options("Stablehlo" + name.title().replace("_", ""), **fields) if fields else None
    return file.op(f"STABLEHLO_{name}", inputs, file.tensor(dtype, shape), settings)


@pytest.mark.parametrize("combine", ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", ""])
def test_a_scatter_with_repeated_indices_and_windows_that_stick_out(combine, tmp_path):
    file = File()
    inputs = [file.input(X), file.input([[1], [4], [1], [7]]), file.input(np.stack([X[:4], -X[1:]], 1))]
    axes = {"updateWindowDims": [1, 2], "insertedWindowDims": [], "scatterDimsToOperandDims": [0], "indexVectorDim": 1}
    apply(file, "SCATTER", inputs, X.shape, **axes, updateComputationSubgraphIndex=body(file, combine))
    check(file, tmp_path)


def test_a_gather_clamps_its_starts(tmp_path):
    file, axes = File(), {"offsetDims": [1], "collapsedSliceDims": [0], "startIndexMap": [0, 1], "indexVectorDim": 1}
    apply(file, "GATHER", [file.input(X), file.input([[1, 0], [9, 3], [1, 0]])], (3, 2), **axes, sliceSizes=[1, 2])
    check(file, tmp_path)


def test_a_pad_that_crops_and_spreads(tmp_path):
    file = File()
    amounts = {"edgePaddingLow": [-1, 2], "edgePaddingHigh": [1, 0], "interiorPadding": [0, 1]}
    apply(file, "PAD", [file.input(X), file.input(ONE)], (5, 9), **amounts)
    check(file, tmp_path)


@pytest.mark.parametrize(("combine", "start"), [("STABLEHLO_ADD", 0), ("ADD", 2), ("MAXIMUM", -np.inf), ("MINIMUM", 0)])
def test_a_reduction_of_windows(combine, start, tmp_path):
    file = File()
    window = {"windowDimensions": [2, 3], "windowStrides": [2, 1], "baseDilations": [1, 1], "windowDilations": [1, 1]}
    index = body(file, combine)
    inputs = [file.input(X), np.float32(start)]
    apply(file, "REDUCE_WINDOW", inputs, (3, 3), **window, padding=[0, 1, 1, 0], bodySubgraphIndex=index)
    check(file, tmp_path)


@pytest.mark.parametrize("name", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM", "AND", "SHIFT_LEFT"])
def test_the_elementwise_ops_that_litert_has(name, tmp_path):
    file = File()
    apply(file, name, [file.input(np.int32(X * 9)), file.input(np.int32(abs(X[::-1]) * 3))], X.shape, INT)
    check(file, tmp_path)


@pytest.mark.parametrize("index", [-1, 0, 1, 2, 5])
def test_a_case(index, tmp_path):
    file = File()
    arms = [subgraph(file, [X], lambda x, op=op: [file.op(op, [x])]) for op in ("NEG", "SQUARE", "ABS")]
    apply(file, "CASE", [file.input(np.int32(index)), file.input(X)], X.shape, branchSubgraphIndices=arms)
    check(file, tmp_path)


CONV = {"inputBatchDimension": 0, "inputFeatureDimension": 2, "inputSpatialDimensions": [1]}
CONV |= {"kernelInputFeatureDimension": 2, "kernelOutputFeatureDimension": 0, "kernelSpatialDimensions": [1]}
CONV |= {"outputBatchDimension": 1, "outputFeatureDimension": 2, "outputSpatialDimensions": [0]}
CONV |= {"windowStrides": [2], "padding": [0, 1], "featureGroupCount": 1, "batchGroupCount": 1}
UNARY = {"ABS": abs, "COSINE": np.cos, "EXPONENTIAL": np.exp, "FLOOR": np.floor, "NEGATE": np.negative}
UNARY |= {"TANH": np.tanh, "CBRT": np.cbrt, "LOGISTIC": lambda x: 1 / (1 + np.exp(-x))}
BINARY = {"DIVIDE": np.divide, "SUBTRACT": np.subtract, "REMAINDER": np.fmod}
WITHOUT_KERNELS = {
    **{name: ([X], {}, function(X)) for name, function in UNARY.items()},
    **{name: ([X, X[::-1]], {}, function(X, X[::-1])) for name, function in BINARY.items()},
    "LOG": ([abs(X)], {}, np.log(abs(X))),
    "RSQRT": ([abs(X)], {}, abs(X) ** -0.5),
    "POWER": ([abs(X), X], {}, abs(X) ** X),
    "OR": ([X > 0, X < -1], {}, (X > 0) | (X < -1)),
    "SELECT": ([X > 0, X, -X], {}, abs(X)),
    "CLAMP": ([-ONE, X, ONE], {}, X.clip(-1, 1)),
    "CONVERT": ([X * 3], {}, np.int32(X * 3)),
    "COMPARE": ([X, X[::-1]], {"comparisonDirection": 2}, np.greater_equal(X, X[::-1])),
    "RESHAPE": ([X], {}, X.reshape(2, 10)),
    "TRANSPOSE": ([X], {"permutation": [1, 0]}, X.T),
    "CONCATENATE": ([X, -X], {"dimension": 1}, np.hstack([X, -X])),
    "BROADCAST_IN_DIM": ([X], {"broadcastDimensions": [0, 2]}, np.stack([X, X], 1)),
    "SLICE": ([X], {"startIndices": [1, 0], "limitIndices": [4, 3], "strides": [2, 1]}, X[1:4:2, :3]),
    "DYNAMIC_SLICE": ([X, np.int32(9), np.int32(1)], {"sliceSizes": [2, 2]}, X[3:, 1:3]),
    "DYNAMIC_UPDATE_SLICE": ([X, X[:1], np.int32(9), np.int32(0)], {}, X[[0, 1, 2, 3, 0]]),
    "IOTA": ([], {"iotaDimension": 1}, np.int32([[0, 1, 2]] * 2)),
    "DOT_GENERAL": ([X, X], {"lhsContractingDimensions": [0], "rhsContractingDimensions": [0]}, X.T @ X),
    "CONVOLUTION": ([X[None], X[None, :2]], CONV, (np.vstack([X, 0 * X[0]]).reshape(3, 1, 8) @ X[:2].reshape(8, 1))),
    "REDUCE": ([X, ONE], {"dimensions": [0], "bodySubgraphIndex": 1}, X.sum(0) + 1),
    "SORT": ([X], {"dimension": 0, "comparatorSubgraphIndex": 2}, np.sort(X, 0)),
}


@pytest.mark.parametrize("name", WITHOUT_KERNELS)
def test_an_op_that_litert_lacks(name, tmp_path):
    (arrays, fields, expected), file = WITHOUT_KERNELS[name], File()
    body(file, "STABLEHLO_ADD")
    body(file, "STABLEHLO_COMPARE", options("StablehloCompare", comparisonDirection=5), BOOL)
    result = apply(file, name, list(map(file.input, arrays)), expected.shape, type(FLOAT)(expected.dtype), **fields)
    check(file, tmp_path, {f"t{result}": expected})


def test_a_while(tmp_path):
    file = File()
    test = subgraph(file, [ONE], lambda x: [file.op("LESS", [x, np.float32(100)], BOOL)])
    step = subgraph(file, [ONE], lambda x: [file.op("STABLEHLO_ADD", [x, x])])
    result = apply(file, "WHILE", [file.input(ONE)], (), condSubgraphIndex=test, bodySubgraphIndex=step)
    check(file, tmp_path, {f"t{result}": np.float32(128)})


def test_options_that_do_not_fit_are_refused(tmp_path):
    file = File()
    apply(file, "DOT_GENERAL", [file.input(X)] * 2, (4, 4), lhsContractingDimensions=[7], rhsContractingDimensions=[0])
    with pytest.raises(tf2ir.ConversionError, match=r"STABLEHLO_DOT_GENERAL.*options do not fit"):
        tf2ir.convert(file.save(tmp_path))
