"""Ops on elements, reductions and matrix products."""

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import FLOATS, NUMBERS, ROWS, each, first, like, row
from tests.support.tensorflow_graphs import op, weights


def with_zeros(x):
    return tf.where(tf.abs(x) < 1, tf.zeros_like(x), x)


# Elementwise
each("Abs Neg Sign Square Round Relu Relu6 ZerosLike OnesLike", ROWS, dtypes=NUMBERS)
each("Floor Ceil Exp Expm1 Sin Cos Erf Erfc Sinh Cosh Asinh Inv Reciprocal", ROWS, dtypes=FLOATS)
each("Rint", ROWS)
each("Tanh Sigmoid Elu Selu Softplus Softsign Softmax LogSoftmax LeakyRelu L2Loss", ROWS, dtypes=FLOATS)
each("Sqrt Rsqrt Log Log1p Acosh", ROWS, prepare=lambda x: [tf.abs(x) + 1], dtypes=FLOATS)
each("Tan Atanh", ROWS, prepare=lambda x: [x / 10], dtypes=FLOATS)
each("IsNan IsInf IsFinite", ROWS, prepare=lambda x: [tf.math.log(with_zeros(x))], dtypes=FLOATS)
each("Add AddV2 Sub Mul Div FloorMod Maximum Minimum SquaredDifference", ROWS, "T[h,1]", dtypes=NUMBERS)
each("Less LessEqual Greater GreaterEqual Equal NotEqual", ROWS, "T[6]", dtypes=NUMBERS + " u8")
each("FloorDiv TruncateDiv", ROWS, "T[6]", dtypes="f32 f64 i8 i32 i64 u8")
each("Mod TruncateMod", ROWS, "T[6]", dtypes="f32 f64 i32 i64")
each("RealDiv", ROWS, "T[]", dtypes=FLOATS)
each("Pow", ROWS, "T[6]", prepare=lambda x, y: [tf.abs(x), tf.abs(y)], dtypes="f32 f64 i32")
each("DivNoNan MulNoNan Xdivy", ROWS, "T[6]", prepare=lambda x, y: [with_zeros(x), with_zeros(y)], dtypes=FLOATS)
each("Xlogy Xlog1py", ROWS, prepare=lambda x: [with_zeros(x), tf.abs(with_zeros(x))], dtypes=FLOATS)
each("ApproximateEqual", ROWS, ROWS, tolerance=0.7)
each("LogicalNot", ROWS, dtypes="bool")
each("LogicalAnd LogicalOr", ROWS, "T[6]", dtypes="bool")
each("BiasAdd BiasAddV1", ROWS, "T[6]", dtypes=NUMBERS)
each("SelectV2", "bool[h,1]", ROWS, "T[]", dtypes="f32 i32 bool")
each("Select", "bool[n]", ROWS, ROWS, dtypes="f32 i64")
each("ClipByValue", ROWS, "T[]", "T[]", dtypes=NUMBERS)
row("ClipByValue, bounds that cross", lambda *xs: op("ClipByValue", *xs), ROWS, ROWS, ROWS)
row("BiasAdd, channels first", lambda x: op("BiasAdd", first(x), weights(4), data_format="NCHW"))
row("LeakyRelu, steep", lambda x: tf.nn.leaky_relu(x, 1.5))
row("Round, ties", lambda x: tf.round(tf.round(x * 2) / 2))
row("Asinh and Acosh, huge", lambda x: [tf.asinh(x * 1e30), tf.acosh(tf.abs(x) * 1e30)], ROWS)
row("FloorDiv, lowest", lambda x: (x - x - 127 - 1) // tf.abs(x), ROWS, dtypes="i8")
row("AddN", lambda x, y: tf.add_n([x, y, x * x]), ROWS, ROWS, dtypes=NUMBERS)
row(
    "AccumulateNV2",
    lambda x, y: op("AccumulateNV2", [x, y, x], shape=x.shape),
    *(ROWS, ROWS),
    reference=lambda x, y: x + y + x,
)
row(
    "Cast",
    lambda x: [tf.cast(x, dtype) for dtype in ("float16", "float32", "float64", "int32", "int64", "bool")],
    dtypes=NUMBERS + " u8 bool",
)
row("Cast, wrapping", lambda x: [tf.cast(x * 100, dtype) for dtype in ("uint8", "int8", "uint16")], dtypes="i32")

# Reductions
for name in ("Sum", "Mean", "Max", "Min", "Prod", "All", "Any", "EuclideanNorm"):
    row(
        name,
        lambda x, name=name: [op(name, x, -1), op(name, x, [2, 0], keep_dims=True), op(name, x, np.zeros(0, "i4"))][
            : 2 if name == "EuclideanNorm" else 3
        ],
        "T[n,h,3]",
        dtypes={"All": "bool", "Any": "bool", "EuclideanNorm": "f32 f64"}.get(name, "f32 f64 i32 i64"),
    )
row("Mean, of bytes", lambda x: tf.reduce_mean(x * 25, [1, 2]), dtypes="u8")
row("ArgMax", lambda x: [tf.argmax(x, -1), tf.argmax(x, 1, tf.int32)], dtypes="f32 f16 i32 u8 bool")
row("ArgMin", lambda x: [tf.argmin(x, 0), tf.argmin(x, -2, tf.int32)], dtypes="f32 i64")
for name in ("Cumsum", "Cumprod"):
    row(
        name,
        lambda x, name=name: [op(name, x, -1, exclusive=e, reverse=r) for e in (False, True) for r in (False, True)],
        ROWS,
        dtypes="f32 f64 i32",
    )
row("TopKV2", lambda x: list(tf.math.top_k(x, 4)), "T[n,w]", dtypes="f32 i32")
row("TopKV2, ties at the lowest", lambda x: list(tf.math.top_k(tf.math.log(tf.nn.relu(x)), 6)), ROWS)

# Matrices
row(
    "MatMul",
    lambda x, y: [
        x @ like(x, 6, 3),
        tf.matmul(x, x, True),
        tf.matmul(x, y, False, True),
        tf.matmul(x, y @ tf.transpose(x), True, True),
    ],
    *("T[h,6]", "T[w,6]"),
    dtypes=NUMBERS,
)
each("BatchMatMul", ROWS, "T[n,w,6]", adj_y=True)
row(
    "BatchMatMulV2",
    lambda x, y: [tf.matmul(x, y, adjoint_a=True), x @ like(x, 6, 2)],
    ROWS,
    "T[3,1,h,2]",
    dtypes=NUMBERS,
)
each("BatchMatMulV3", ROWS, "T[6,2]", dtypes="i8", Tout=tf.int32)
for equation, *shapes in (
    ("abc,cde->abde", "n,h,6", "6,2,3"),
    ("aecd,abcd->acbe", "n,h,2,3", "n,w,2,3"),
    ("acbe,aecd->abcd", "n,2,w,h", "n,h,2,3"),
    ("...ij,...jk->...ki", "n,1,h,3", "2,3,4"),
    ("i,j->ji", "h", "w"),
    ("i,i->", "h", "h"),
    ("abz,by->a", "n,h,2", "h,3"),
    ("a...c->c...", "n,h,w,2"),
    (",ab->ba", "", "h,w"),
):
    row(f"Einsum {equation}", lambda *xs, e=equation: op("Einsum", list(xs), equation=e), *(f"T[{s}]" for s in shapes))
row("MatrixBandPart", lambda x: [tf.linalg.band_part(x, *band) for band in ((-1, 0), (1, 2), (0, -1))], ROWS)
