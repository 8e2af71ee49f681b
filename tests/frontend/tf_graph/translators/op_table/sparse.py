"""Sparse and ragged tensors, sets and hashes, with repeated indices, empty rows and no entries at all."""

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import sparse_ops

from tests.frontend.tf_graph.translators.op_table.rows import below, row, weights
from tests.support.tensorflow_graphs import op

ENTRIES = "T[n,h,4]"
LONG_AND_SHORT = [0, -1, 9, 10, 999, -999, 9999, 1234567, -1234567, 10**15, -(10**15), 10**16, 2**63 - 1, -(2**63)]


def entries_row(name, function, **options):
    row(name, lambda x: function(tf.reshape(x, [-1, 4])), ENTRIES, may_be_empty=True, **options)


def sparse(x, shape=(9, 3), values=None):
    """Entries in no order, with repeats. Only every other row has any."""
    indices = below(x[:, : len(shape)], [(shape[0] + 1) // 2, *shape[1:]], tf.int64) * [2, *[1] * (len(shape) - 1)]
    return tf.SparseTensor(indices, x[:, -1] if values is None else values, shape)


def parts(x):
    return x.indices, x.values, x.dense_shape


def ordered(x, shape=(9, 3), values=None):
    """TensorFlow's sort is not stable, so entries of one index have one value."""
    x = sparse(x, shape)
    number = tf.reduce_sum(x.indices * [3, 5, 7][: len(shape)], 1) % 7 - 3
    return tf.sparse.reorder(x.with_values(tf.cast(number, values or x.dtype)))


def ragged(x, values=None):
    rows = tf.sort(below(x[:, 0], 4, tf.int64) * 2)
    return tf.RaggedTensor.from_value_rowids(x[:, 1] if values is None else values, rows, 9, validate=False)


def nested(x):
    return tf.RaggedTensor.from_row_splits(ragged(x, x[:, 1:]), np.int64([0, 2, 2, 9]), validate=False)


def pieces(x):
    return *x.nested_row_splits, x.flat_values


def ids(x):
    return below(x[:, 2], 6, tf.int64)


entries_row("SparseReorder", lambda x: parts(ordered(x, (5, 3, 2))))
entries_row(
    "SparseReshape",
    lambda x: [
        op("SparseReshape", sparse(x).indices, np.int64([9, 4]), shape)
        for shape in (np.int64([3, -1, 2]), np.int64([9, 4]), tf.cast(tf.size(x) * 0, tf.int64) + np.int64([-1, 6]))
    ],
)
entries_row("SparseFillEmptyRows", lambda x: op("SparseFillEmptyRows", *parts(sparse(x)), 7.0))
entries_row("RaggedFillEmptyRows", lambda x: op("RaggedFillEmptyRows", sparse(x).indices[:, 0], x[:, 3], 9, 7.0))
entries_row("SparseSlice", lambda x: [parts(tf.sparse.slice(sparse(x), at, [4, 9])) for at in ([2, 1], [11, 0])])
entries_row("SparseSplit", lambda x: [parts(y) for y in tf.sparse.split(sparse(x), 4, 0)])
entries_row(
    "SparseConcat", lambda x: [parts(tf.sparse.concat(axis, [ordered(x), ordered(x[::2] * 2)])) for axis in (0, -1)]
)
entries_row(
    "SparseAdd",
    lambda x: parts(tf.sparse.add(ordered(x), tf.sparse.map_values(tf.abs, ordered(x[::2] * 2)), threshold=1)),
    dtypes="f32 i32",
)
entries_row(
    "SparseSparseMaximum",
    lambda x: [parts(f(ordered(x), ordered(x[::2] * 2) * -2.0)) for f in (tf.sparse.maximum, tf.sparse.minimum)],
)
entries_row("SparseTensorDenseAdd", lambda x: tf.sparse.add(sparse(x), tf.constant(weights(9, 3))))
entries_row(
    "SparseDenseCwise",
    lambda x: [
        op(f"SparseDenseCwise{name}", *parts(sparse(x)), weights(*shape))
        for name, shape in (("Add", (9, 3)), ("Mul", (9, 1)), ("Div", (3,)))
    ],
)
entries_row(
    "SparseTensorDenseMatMul",
    lambda x: [
        tf.sparse.sparse_dense_matmul(sparse(x), weights(3, 2)),
        tf.sparse.sparse_dense_matmul(sparse(x), weights(2, 9), True, True),
    ],
)
row("SparseMatMul", lambda x: tf.matmul(x, x, transpose_b=True, a_is_sparse=True), "T[h,w]")
for kind in "Sum", "Max":
    entries_row(
        f"SparseReduce{kind}",
        lambda x, name=f"SparseReduce{kind}": [
            op(name + form, *parts(sparse(x, (5, 3, 2))), axes, keep_dims=keeps)
            for form in ("", "Sparse")
            for axes, keeps in (([0, -1], False), ([1], True), ([0, 1, 2], False))
        ],
    )
entries_row("SparseSoftmax", lambda x: tf.sparse.softmax(ordered(x, (5, 3, 2))).values)
for combiner in "sum", "mean", "sqrtn":
    entries_row(
        f"embedding lookup by {combiner}",
        lambda x, combiner=combiner: [
            tf.nn.safe_embedding_lookup_sparse(weights(6, 2), bag, shares, combiner, default_id=default)
            for bag, shares, default in [
                (sparse(x, values=ids(x) - 1), None, None),
                (sparse(x, values=ids(x)), sparse(x), 2),
                (ragged(x, ids(x)), None, None),
            ]
        ],
    )

for operation in "a-b", "b-a", "intersection", "union":
    row(
        f"DenseToDenseSetOperation {operation}",
        lambda x, y, operation=operation: op("DenseToDenseSetOperation", x, y, set_operation=operation),
        *("i32[2,h,n]", "i32[2,h,w]"),
        may_be_empty=True,
    )


def members(x):
    return parts(ragged(x, ids(x)).to_sparse())


entries_row(
    "sparse sets",
    lambda x: [
        op("DenseToSparseSetOperation", weights(9, 4, dtype=np.int64), *members(x), set_operation="a-b"),
        op("SparseToSparseSetOperation", *members(x), *members(x[::2] * 2), set_operation="union"),
        op("SetSize", *members(x)),
    ],
)


def counts(x, **flags):
    none, rows = np.float32([]), (ragged(x).row_splits, ids(x))
    return [
        op("SparseBincount", *members(x), np.int64(4), none if flags["binary_output"] else x[:, 3], **flags),
        op("RaggedBincount", *rows, np.int64(4), none, **flags),
        op("SparseCountSparseOutput", *members(x), none, minlength=3, **flags),
        op("RaggedCountSparseOutput", *rows, none, maxlength=3, **flags),
    ]


entries_row("counts", lambda x: [counts(x, binary_output=flag) for flag in (False, True)])
row(
    "DenseCountSparseOutput",
    lambda x: [op("DenseCountSparseOutput", below(y, 9), y, binary_output=False) for y in (x, x[0])],
    "T[h,w]",
)

entries_row(
    "RaggedTensorToTensor",
    lambda x: [
        ragged(x).to_tensor(7.0),
        ragged(x).to_tensor(shape=[5, 2]),
        nested(x).to_tensor(weights(3), shape=[4, None, 3, 3]),
        tf.RaggedTensor.from_row_splits(x, ragged(x).row_splits, validate=False).to_tensor(),
    ],
)
entries_row("RaggedTensorToSparse", lambda x: parts(nested(x).to_sparse()))
entries_row(
    "RaggedRange",
    lambda x: [op("RaggedRange", tf.round(x[:, 0]), x[:, 1], step) for step in (tf.cast(-2, x.dtype), x[:, 2] ** 0)],
    dtypes="f32",
)
row("RaggedRange of integers", lambda *xs: op("RaggedRange", *xs, Tsplits=tf.int32), *["i32[n]"] * 3, may_be_empty=True)
entries_row("RaggedGather", lambda x: [pieces(tf.gather(nested(x), y)) for y in (below(x[:, 0], 3), below(x, 3))])
entries_row(
    "ragged methods",
    lambda x: [
        y.to_tensor()
        for y in (
            ragged(x)[1:, -2:],
            tf.concat([ragged(x), ragged(-x)], 1),
            tf.nn.softmax(ragged(x)),
            ragged(x) + weights(9, 1),
        )
    ],
)


def hashed(x):
    numbers = tf.concat([x * 7**k for k in (0, 3, 6, 12, 20)] + [np.int64(LONG_AND_SHORT) + tf.reduce_sum(x * 0)], 0)
    return tf.as_string(numbers)


row(
    "hash",
    lambda x: [tf.strings.to_hash_bucket_fast(hashed(x), n) for n in (1, 7, 2**63 - 1)],
    "i64[n]",
    may_be_empty=True,
)
row("strong hash", lambda x: tf.strings.to_hash_bucket_strong(hashed(x), 1000, [133, -7]), "i64[n]")
entries_row(
    "crosses",
    lambda x: [
        parts(
            sparse_ops._sparse_cross_internal(
                [tf.SparseTensor(*members(x)), tf.constant(weights(9, 2, dtype=np.int64))], True, 1000
            )
        ),
        pieces(
            tf.ragged.cross_hashed([weights(9, 2, dtype=np.int64), ragged(x, ids(x)), tf.SparseTensor(*members(-x))])
        ),
    ],
)
