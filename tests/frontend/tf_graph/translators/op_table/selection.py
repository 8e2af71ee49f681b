"""Searches, scatters, segments and diagonals, on data with ties and repeated indices."""

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import (
    FLOATS,
    ROWS,
    below,
    each,
    retired,
    row,
)
from tests.support.tensorflow_graphs import op, weights


def tied(x):
    return tf.round(tf.reshape(x, [-1]))


each("Where", ROWS, prepare=lambda x: [tf.round(x)], dtypes="f32 i32", may_be_empty=True)
each("Unique UniqueWithCounts", ROWS, prepare=lambda x: [tied(x)], dtypes="f32 i32", may_be_empty=True)
row("Unique with NaN", lambda x: list(tf.unique(tf.math.log(tied(x)) * -1))[1:], ROWS)
each("UniqueV2 UniqueWithCountsV2", "T[2,w]", prepare=lambda x: [below(x, 2), [1]], out_idx=tf.int64)
row("ListDiff of data", lambda x: op("ListDiff", tied(x), tied(x)[:3]), ROWS, may_be_empty=True)
row("TopK", lambda x: retired("TopK", tf.round(x), k=3), ROWS, reference=lambda x: list(tf.math.top_k(tf.round(x), 3)))
row(
    "sort",
    lambda x: [tf.sort(x, 1), tf.argsort(tf.round(x), direction="DESCENDING", stable=True)],
    ROWS,
    may_be_empty=True,
)
row("NthElement", lambda x: [op("NthElement", x, 2, reverse=flag) for flag in (False, True)], ROWS)
row(
    "InTopK",
    lambda x: [op("InTopKV2", tf.round(x), below(x[:, 0], 7), 3), op("InTopK", x, below(x[:, 1], 6), k=2)],
    "T[h,6]",
)
each("LowerBound UpperBound", "T[n,w]", prepare=lambda x: [tf.sort(tf.round(x)), tf.round(x * 2)])
row("Bucketize", lambda x: op("Bucketize", tf.round(x), boundaries=[-2, 0, 0, 1.5, 3]), ROWS, dtypes="f32 i32")
row("UnravelIndex", lambda x: [tf.unravel_index(i, [2, 3, 4]) for i in (below(x, 24), below(x[0], 24))], "T[w]")
row("permutation of data", lambda x: tf.math.invert_permutation(tf.argsort(x)), "T[w]")
for merge in True, False:
    row(
        f"CTCGreedyDecoder {merge}",
        lambda x, merge=merge: op("CTCGreedyDecoder", x, below(x[0, :, 0], tf.shape(x)[0]) + 1, merge_repeated=merge),
        "T[w,n,3]",
    )

each(
    "TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin ScatterNdNonAliasingAdd",
    *("T[3,2,h]", "T[n,4,h]"),
    prepare=lambda x, y: [x, below(y[..., :2], [3, 2]), y],
    may_be_empty=True,
)
row("ScatterNd", lambda y: tf.scatter_nd(below(y[:, :1], 3), y, [3, 6]), "T[h,6]", dtypes="f32 i64")
row("ScatterNd of bools", lambda y: tf.scatter_nd(below(y[:, None], 4), y > 0, [4]), "T[h]")
row("SparseToDense", lambda x: op("SparseToDense", tf.where(x > 0), tf.shape(x, tf.int64), x[x > 0], -1.0), ROWS)
row(
    "XlaDynamicUpdateSlice",
    lambda x, k: op("XlaDynamicUpdateSlice", x, -x[:, :2, :3], k),
    *(ROWS, "i32[3]"),
    reference=lambda x, k: tf.tensor_scatter_nd_update(
        x,
        tf.where(x[:, :2, :3] < 99) + tf.cast(tf.clip_by_value(k, 0, tf.shape(x) - tf.shape(x[:, :2, :3])), tf.int64),
        tf.reshape(-x[:, :2, :3], [-1]),
    ),
)


def window(x, starts, sizes):
    return tf.slice(x, tf.clip_by_value(starts, 0, tf.shape(x) - sizes), sizes)


row(
    "XlaDynamicSlice",
    lambda x, k: [op("XlaDynamicSlice", x, starts, [tf.shape(x)[0], 2, 1]) for starts in (k, [-1, 9, 1])],
    *(ROWS, "i32[3]"),
    reference=lambda x, k: [window(x, starts, [tf.shape(x)[0], 2, 1]) for starts in (k, [-1, 9, 1])],
)
row(
    "XlaPad",
    lambda x: op("XlaPad", x, 7.0, [1, -1], [0, 2], [0, 1]),
    "f32[n,w]",
    reference=lambda x: tf.pad(
        tf.reshape(tf.stack([x, tf.fill(tf.shape(x), 7.0)], 2), [tf.shape(x)[0], -1])[:, 1:],
        [[1, 0], [0, 1]],
        constant_values=7.0,
    ),
)
row(
    "XlaEinsum",
    lambda x: op("XlaEinsum", x, x, equation="abc,adc->abd"),
    ROWS,
    reference=lambda x: tf.einsum("abc,adc->abd", x, x),
)


def gaps(x):
    return tf.cumsum(below(x[:, 0], 2) * 2)


each(
    "SegmentSum SegmentProd SegmentMax SegmentMin SegmentMean",
    "T[h,3]",
    prepare=lambda x: [x, gaps(x)],
    dtypes="f32 i32",
)
each(
    "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
    "T[n,3,2]",
    prepare=lambda x: [x, below(x[..., 0], 5) - 2, 4],
    may_be_empty=True,
)
SPARSE = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]
each(" ".join(SPARSE), "T[h,3]", prepare=lambda x: [x, below(x[:, 1], 5), gaps(x)])
each(
    " ".join(f"{name}WithNumSegments" for name in SPARSE),
    "T[h,3]",
    prepare=lambda x: [x, below(x[:, 1], 5), gaps(x), 26],
)
row("Bincount", lambda x: [op("Bincount", below(x, 9), 7, w) for w in (x, np.int32([]))], "T[n,w]", may_be_empty=True)
row(
    "DenseBincount",
    lambda x: [op("DenseBincount", below(x, 9), 7, x), tf.math.bincount(below(x, 9), axis=-1, binary_output=True)],
    "T[n,w]",
)
row("HistogramFixedWidth", lambda x: tf.histogram_fixed_width(tf.round(x * 2) / 2, [-2.0, 3.0], 5), ROWS)
row("DynamicPartition", lambda x: tf.dynamic_partition(x, below(x[..., 0], 3), 4), ROWS, may_be_empty=True)
each(
    "DynamicStitch ParallelDynamicStitch",
    "T[h,3]",
    prepare=lambda x: [tf.dynamic_partition(y, below(x[:, 0], 2), 2) for y in (tf.range(tf.shape(x)[0]), x)],
)

each("MatrixDiag MatrixDiagPart", ROWS, dtypes="f32 bool", may_be_empty=True)
row("MatrixSetDiag", lambda x: op("MatrixSetDiag", x, -op("MatrixDiagPart", x)), ROWS)
row("Diag", lambda x: [y := op("Diag", x), op("DiagPart", y + 1)], "T[n,3]")


def unranked(x):
    """TensorFlow's shape function takes a band for a single diagonal."""
    return tf.compat.v1.placeholder_with_default(x, None)


def bands(version, bounds, is_computed=False, **align):
    def function(x):
        k, unstated = (np.int32(n) + below(x[0, 0, 0], 1) if is_computed else n for n in (bounds, -1))
        packed = op(f"MatrixDiagPart{version}", x, k, 9.0, **align)
        sizes = (unstated, unstated), (tf.shape(x)[1], 6)
        rebuilt = [op(f"MatrixDiag{version}", packed, k, *size, 7.0, **align) for size in sizes]
        return [packed, op(f"MatrixSetDiag{version}", unranked(x), -packed, k, **align), *rebuilt]

    row(f"MatrixDiag{version} {bounds} {align}", function, "T[n,w,6]")


bands("V2", [-2, 1])
bands("V3", 2)
bands("V3", [-3, -1], align="RIGHT_RIGHT")
bands("V3", [-1, 3], align="LEFT_RIGHT")
bands("V3", [-3, 2])
bands("V3", [-2, 3], is_computed=True)
bands("V3", -1, is_computed=True)
row("Einsum of diagonals", lambda x: [tf.einsum("nii->ni", x), tf.einsum("nii,nij->j", x, x)], "T[n,3,3]")
row("Cross", lambda x: tf.linalg.cross(x, x[::-1] + 1), "T[h,3]")
row("MatrixDeterminant", lambda x: [tf.linalg.det(y) for y in (x, x * [1, 0, 1, 1], x * (1 - np.eye(4)))], "T[n,4,4]")
row("MatrixInverse", lambda x: [tf.linalg.inv(x, flag) for flag in (False, True)], "T[n,3,3]", dtypes="f64")
row("MatrixSolve", lambda x: tf.linalg.solve(x[:, : tf.shape(x)[0]], x), "T[n,w]", dtypes="f64")
row("SoftmaxCrossEntropyWithLogits", lambda x: op("SoftmaxCrossEntropyWithLogits", x, tf.nn.softmax(-x)), "T[n,w]")
row(
    "SparseSoftmaxCrossEntropyWithLogits",
    lambda x: op("SparseSoftmaxCrossEntropyWithLogits", x, below(x[:, 0], 5)),
    "T[n,w]",
)
row("Empty", lambda x: op("Empty", tf.shape(x), dtype=tf.int32, init=True))
row("ToBool", lambda x: [op("ToBool", y) for y in (x, tf.reduce_sum(x))], may_be_empty=True)

each("Asin Acos", ROWS, prepare=lambda x: [tf.clip_by_value(x / 3, -1, 1)], dtypes=FLOATS)
each("Atan", ROWS, prepare=lambda x: [x * x * x], dtypes=FLOATS)
each("Atan2", ROWS, ROWS, prepare=lambda y, x: [tf.round(y), tf.round(x)], dtypes="f32 f64")
each("BitwiseAnd BitwiseOr BitwiseXor", ROWS, "T[6]", prepare=lambda x, y: [x * 37, y * 29], dtypes="i8 i32")
each("PopulationCount", ROWS, prepare=lambda x: [x * 29], dtypes="u8 i32")
each("DeepCopy GuaranteeConst", ROWS)
row(
    "TensorStridedSliceUpdate",
    lambda x: op("TensorStridedSliceUpdate", x, [0, -2], [9, 0], [1, -2], x[:, -2:0:-2] * 3),
    ROWS,
)
row(
    "SegmentV2",
    lambda x: [op(f"Segment{kind}V2", x, gaps(x), 26) for kind in ("Sum", "Prod", "Max", "Min")],
    "T[h,3]",
    reference=lambda x: [op(f"UnsortedSegment{kind}", x, gaps(x), 26) for kind in ("Sum", "Prod", "Max", "Min")],
)
each("Invert", ROWS, dtypes="u8 i64")
each("LeftShift RightShift", ROWS, ROWS, prepare=lambda x, y: [x * 29, y], dtypes="i8 u8 i32")
row(
    "Bitcast",
    lambda x: [y := tf.bitcast(x * 7654321, tf.int8), tf.bitcast(y, tf.uint32), tf.bitcast(x, tf.uint32)],
    "i32[n,2]",
)


def through_bfloat16(x):
    ties = (tf.round(x * 40) * 2 + 513) * [[1], [2.0**-100], [2.0**118]]
    return [tf.cast(tf.cast(y, tf.bfloat16), tf.float32) for y in (x, *tf.unstack(ties), tf.constant(weights(64)))]


row("Cast to bfloat16", through_bfloat16, "T[64]")
