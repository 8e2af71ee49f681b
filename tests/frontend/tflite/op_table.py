"""A row for each builtin op: its operands, its options and its results."""

import numpy as np

from tests.frontend.tflite.files import FLOAT, Spec, options

RNG = np.random.default_rng(0)
BOOL, INT, LONG = Spec(bool), Spec(np.int32), Spec(np.int64)


class Fed:
    """An operand that is an input of the model. All others are constants."""

    def __init__(self, value):
        self.value = value


def noise(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def halves(*shape):
    return Fed(np.round(noise(*shape) * 6) / 2)


X, Y, IMAGE = halves(3, 4, 5), halves(4, 1), Fed(noise(2, 7, 6, 4))
POSITIVE, VOLUME = Fed(np.abs(noise(3, 4, 5)) + 0.1), Fed(noise(1, 4, 5, 6, 2))
WHOLE, DIVISORS = Fed(RNG.integers(-20, 20, (3, 5), np.int32)), Fed(np.int32([3, -3, 7, -1, 2]))
TRUTHS, IDS = Fed(noise(3, 4, 5) > 0), Fed([2, 0, 2])
CORNERS = Fed(np.cumsum(RNG.random((30, 2, 2), np.float32), 1).reshape(30, 4))
SCORES = Fed(RNG.random(30, np.float32))
SLIDING = {"strideW": 2, "strideH": 1}
WINDOW = {"filterWidth": 3, "filterHeight": 2, **SLIDING}
CUBE = {"strideD": 2, "strideW": 1, "strideH": 2, "dilationWFactor": 2}
ROWS = [
    *((op, [X]) for op in ["ABS", "CEIL", "FLOOR", "ROUND", "NEG", "SIGN", "SIN", "COS", "EXP", "SQUARE"]),
    *((op, [X]) for op in ["LOGISTIC", "TANH", "ELU", "HARD_SWISH"]),
    *((op, [X]) for op in ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "LOG_SOFTMAX", "ZEROS_LIKE", "MATRIX_DIAG"]),
    *((op, [POSITIVE]) for op in ("LOG", "SQRT", "RSQRT")),
    *((op, [X, Y]) for op in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU")),
    *((op, [X, Y], BOOL) for op in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")),
    *(
        (op, [X, POSITIVE], FLOAT, options(op.title(), fusedActivationFunction=k))
        for k, op in enumerate(["ADD", "SUB", "MUL", "DIV"])
    ),
    *((op, [WHOLE, DIVISORS], INT, options(op.title(), fusedActivationFunction=3)) for op in ("ADD", "DIV")),
    *((op, [WHOLE, DIVISORS], INT) for op in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
    *((op, [X, POSITIVE]) for op in ("FLOOR_DIV", "FLOOR_MOD", "ATAN2")),
    *((op, [TRUTHS, Fed(noise(5) > 0)], BOOL) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    *((op, [X, [0, -1, 0]], FLOAT, options("Reducer", keepDims=True)) for op in ("MEAN", "SUM", "REDUCE_PROD")),
    *((op, [X, [1]], FLOAT, options("Reducer")) for op in ("REDUCE_MAX", "REDUCE_MIN")),
    *((op, [TRUTHS, [2]], BOOL, options("Reducer")) for op in ("REDUCE_ANY", "REDUCE_ALL")),
    *((op, [IMAGE], FLOAT, options("Pool2D", **WINDOW)) for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")),
    *((f"UNSORTED_SEGMENT_{kind}", [X, IDS, np.int32(4)]) for kind in ("SUM", "PROD", "MAX", "MIN")),
    ("MEAN", [WHOLE, [1]], INT, options("Reducer")),
    ("SUM", [X, np.zeros(0, np.int32)], FLOAT, options("Reducer")),
    ("POW", [POSITIVE, Y]),
    ("RIGHT_SHIFT", [WHOLE, [0, 1, 2, 3, 31]], INT),
    ("LOGICAL_NOT", [TRUTHS], BOOL),
    ("ADD_N", [X, POSITIVE, X]),
    ("GELU", [X], FLOAT, options("Gelu", approximate=True)),
    ("GELU", [X]),
    ("LEAKY_RELU", [X], FLOAT, options("LeakyRelu", alpha=1.5)),
    ("SOFTMAX", [X], FLOAT, options("Softmax", beta=0.5)),
    ("L2_NORMALIZATION", [Fed(np.float32([[0, 0], [3, -4], [1e-8, 0]]))], FLOAT, options("L2Norm")),
    (
        "LOCAL_RESPONSE_NORMALIZATION",
        [IMAGE],
        FLOAT,
        options("LocalResponseNormalization", radius=1, bias=2, alpha=0.3, beta=0.75),
    ),
    ("FAKE_QUANT", [Fed(noise(50))], FLOAT, options("FakeQuant", min=-0.7, max=2.1, numBits=4)),
    ("CAST", [X], INT),
    ("CAST", [X], BOOL),
    ("BITCAST", [WHOLE], Spec(np.uint32)),
    ("DEQUANTIZE", [Fed(noise(4).astype(np.float16))]),
    ("SELECT", [Fed([True, False, True]), X, POSITIVE]),
    ("SELECT_V2", [Fed(noise(5) > 0), X, Y]),
    ("ARG_MAX", [X, [1]], LONG, options("ArgMax", outputType=4)),
    ("ARG_MIN", [X, [-1]], INT, options("ArgMin", outputType=2)),
    ("CUMSUM", [X, np.int32(1)], FLOAT, options("Cumsum", exclusive=True, reverse=True)),
    ("CONV_2D", [IMAGE, noise(6, 3, 2, 2), noise(6)], FLOAT, options("Conv2D", dilationHFactor=2, **SLIDING)),
    ("CONV_2D", [IMAGE, Fed(noise(3, 3, 2, 4)), noise(3)], FLOAT, options("Conv2D", padding=1, **SLIDING)),
    (
        "DEPTHWISE_CONV_2D",
        [IMAGE, noise(1, 2, 3, 8), noise(8)],
        FLOAT,
        options("DepthwiseConv2D", depthMultiplier=2, **SLIDING),
    ),
    (
        "TRANSPOSE_CONV",
        [[2, 7, 11, 3], noise(3, 2, 3, 4), IMAGE, noise(3)],
        FLOAT,
        options("TransposeConv", fusedActivationFunction=1, **SLIDING),
    ),
    ("CONV_3D", [VOLUME, noise(2, 3, 2, 2, 3), noise(3)], FLOAT, options("Conv3D", **CUBE)),
    ("CONV_3D_TRANSPOSE", [[1, 8, 9, 6, 3], noise(2, 3, 2, 3, 2), VOLUME], FLOAT, options("Conv3D", **CUBE)),
    ("FULLY_CONNECTED", [X, noise(3, 10), noise(3)], FLOAT, options("FullyConnected", fusedActivationFunction=3)),
    ("FULLY_CONNECTED", [X, noise(3, 5), None], FLOAT, options("FullyConnected", keepNumDims=True)),
    ("BATCH_MATMUL", [X, Fed(noise(2, 1, 6, 4))], FLOAT, options("BatchMatMul", adjX=True, adjY=True)),
    ("RESIZE_BILINEAR", [IMAGE, [9, 4]], FLOAT, options("ResizeBilinear", halfPixelCenters=True)),
    ("RESIZE_NEAREST_NEIGHBOR", [IMAGE, Fed([13, 11])], FLOAT, options("ResizeNearestNeighbor", alignCorners=True)),
    ("DEPTH_TO_SPACE", [IMAGE], FLOAT, options("DepthToSpace", blockSize=2)),
    ("SPACE_TO_DEPTH", [Fed(noise(1, 4, 6, 3))], FLOAT, options("SpaceToDepth", blockSize=2)),
    ("SPACE_TO_BATCH_ND", [IMAGE, [2, 3], [[1, 0], [2, 1]]]),
    ("BATCH_TO_SPACE_ND", [IMAGE, [2, 1], [[1, 0], [2, 1]]]),
    ("SHAPE", [X], LONG, options("Shape", outType=4)),
    ("RANK", [X], INT),
    ("RANGE", [np.int32(9), Fed(np.int32(1)), np.int32(-3)], INT),
    ("FILL", [[2, 3], Fed(np.float32(1.5))]),
    ("BROADCAST_ARGS", [[3, 1], [2, 1, 4]], INT),
    ("BROADCAST_TO", [Y, [2, 4, 3]]),
    ("TILE", [X, [2, 1, 3]]),
    ("RESHAPE", [X, [-1, 6]]),
    ("RESHAPE", [X], FLOAT, options("Reshape", newShape=[5, -1])),
    ("RESHAPE", [Fed(noise(1, 1)), np.zeros(0, np.int32)]),
    ("SQUEEZE", [Y], FLOAT, options("Squeeze", squeezeDims=[-1])),
    ("EXPAND_DIMS", [X, np.int32(-2)]),
    ("TRANSPOSE", [X, [2, 0, 1]]),
    ("SLICE", [X, Fed([1, 0, 2]), [2, -1, 2]]),
    (
        "STRIDED_SLICE",
        [X, [1, 3, 0], [2, 0, 0], [1, -2, 2]],
        FLOAT,
        options("StridedSlice", shrinkAxisMask=1, endMask=4),
    ),
    ("STRIDED_SLICE", [X, [1, 1, 2], [2, 2, 2], [1, 1, 1]], FLOAT, options("StridedSlice", offset=True)),
    ("SPLIT", [np.int32(-2), X], [FLOAT] * 2, options("Split", numSplits=2)),
    ("SPLIT_V", [X, [1, -1, 2], np.int32(2)], [FLOAT] * 3, options("SplitV", numSplits=3)),
    ("UNPACK", [X], [FLOAT] * 4, options("Unpack", num=4, axis=1)),
    ("PACK", [X, POSITIVE], FLOAT, options("Pack", valuesCount=2, axis=-2)),
    ("CONCATENATION", [X, POSITIVE], FLOAT, options("Concatenation", axis=1)),
    ("PAD", [X, [[0, 1], [2, 0], [0, 0]]]),
    ("PADV2", [X, [[0, 1], [2, 0], [0, 0]], [7.0]]),
    ("MIRROR_PAD", [X, [[0, 1], [2, 0], [3, 1]]], FLOAT, options("MirrorPad", mode=1)),
    ("REVERSE_V2", [X, [1]]),
    ("REVERSE_SEQUENCE", [X, Fed([5, 0, 2])], FLOAT, options("ReverseSequence", seqDim=2)),
    ("GATHER", [X, Fed([[4, 0], [1, 1], [2, 3]])], FLOAT, options("Gather", axis=2, batchDims=1)),
    ("GATHER_ND", [X, Fed([[2, 3], [0, 1]])]),
    ("EMBEDDING_LOOKUP", [IDS, noise(3, 4)]),
    ("ONE_HOT", [Fed([1, -1, 3]), np.int32(4), np.float32(5), np.float32(-1)], FLOAT, options("OneHot", axis=0)),
    ("WHERE", [TRUTHS], LONG),
    ("UNIQUE", [halves(20)], [FLOAT, INT], options("Unique")),
    ("TOPK_V2", [X, np.int32(3)], [FLOAT, INT]),
    ("BUCKETIZE", [X], INT, options("Bucketize", boundaries=[-1.0, 0.0, 2.5])),
    ("SCATTER_ND", [Fed([[2], [0], [2]]), X, [4, 4, 5]]),
    (
        "SPARSE_TO_DENSE",
        [Fed([[0, 1], [2, 2]]), [3, 4], Fed([5.0, 6.0]), np.float32(-1)],
        FLOAT,
        options("SparseToDense"),
    ),
    ("DYNAMIC_UPDATE_SLICE", [X, halves(2, 2, 5), Fed([9, 1, -1])]),
    ("SEGMENT_SUM", [X, Fed([0, 0, 1])]),
    ("MATRIX_SET_DIAG", [X, halves(3, 4)]),
    ("NON_MAX_SUPPRESSION_V4", [CORNERS, SCORES, np.int32(25), np.float32(0.3), np.float32(0.2)], [INT, INT]),
    ("NON_MAX_SUPPRESSION_V5", [CORNERS, SCORES, np.int32(25), *np.float32([0.3, 0.2, 0])], [INT, FLOAT, INT]),
    ("NON_MAX_SUPPRESSION_V5", [CORNERS, SCORES, np.int32(25), *np.float32([0.5, 0.2, 0.4])], [INT, FLOAT, INT]),
]
