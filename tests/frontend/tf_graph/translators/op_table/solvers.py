"""Factorizations, systems of equations, and the gamma function's relatives."""

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import ROWS, each, row
from tests.support.tensorflow_graphs import op

SQUARE = "T[n,h,h]"
EDGES = [0, 1, 2, -1, -2, 0.5, -0.5, 1e-20, -1e-6, 1e-3, 30, -30.5, 1e8, np.inf]


def well_conditioned(x):
    return x / 4 + 3 * tf.eye(tf.shape(x)[-1], dtype=x.dtype)


row(
    "MatrixTriangularSolve",
    lambda x, y: [
        tf.linalg.triangular_solve(well_conditioned(x), y, lower, adjoint)
        for lower in (True, False)
        for adjoint in (True, False)
    ],
    *(SQUARE, "T[2,1,h,w]"),
    dtypes="f32 f64",
    may_be_empty=True,
)
row("MatrixTriangularSolve of no equations", tf.linalg.triangular_solve, "T[n,n]", "T[n,2]", may_be_empty=True)
row(
    "Cholesky",
    lambda x: [tf.linalg.cholesky(well_conditioned(x / 2)), tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0)],
    SQUARE,
    dtypes="f32 f64",
    may_be_empty=True,
)
row(
    "least squares by Cholesky",
    lambda x, y: [tf.linalg.lstsq(x[..., :3], y), tf.linalg.lstsq(x[:, :3], y[:, :3], 0.5)],
    *("T[n,7,6]", "T[n,7,2]"),
)
row(
    "MatrixSolveLs",
    lambda x, y: [
        op("MatrixSolveLs", a, right, np.float64(0.5), fast=fast)
        for fast in (True, False)
        for a, right in (
            (x[..., :3], y),
            (x[:, :3], y[:, :3]),
            (tf.concat([x[..., :2], 0 * x[..., :1], x[..., :1]], 2), y),
        )
    ],
    *("T[n,7,6]", "T[n,7,2]"),
    dtypes="f64",
    may_be_empty=True,
)
row("MatrixSolveLs in float32", lambda x, y: tf.linalg.lstsq(x, y, fast=False), "T[n,9,3]", "T[n,9,2]")
row(
    "Qr",
    lambda x: [op("Qr", x, full_matrices=flag) for flag in (False, True)],
    "T[n,h,w]",
    dtypes="f64",
    may_be_empty=True,
)
row("Qr of a triangle", lambda x: op("Qr", tf.linalg.band_part(x, 0, -1)), "T[h,w]")
row("LogMatrixDeterminant", lambda x: [op("LogMatrixDeterminant", y) for y in (x, x * [1, 0, 1, 1])], "T[n,4,4]")


def with_edges(x):
    return tf.concat([tf.reshape(x, [-1]), tf.cast(EDGES[:-2], x.dtype) + tf.reduce_sum(x * 0)], 0)


each("Lgamma Digamma", ROWS, prepare=lambda x: [with_edges(x * 3)], dtypes="f32 f64", may_be_empty=True)
row("Lgamma of infinity", lambda x: tf.math.lgamma(x / 0))
each("Zeta", ROWS, "T[6]", prepare=lambda s, q: [tf.round(abs(s) * 4) / 2, tf.round(q * 8) / 4], dtypes="f64")
each("Polygamma", ROWS, "T[6]", prepare=lambda n, x: [tf.round(abs(n) * 2) / 2, abs(x) * 3], dtypes="f32 f64")
each(
    "Igamma Igammac",
    *(ROWS, ROWS),
    prepare=lambda a, x: [tf.round(a**4 * 4) / 4, tf.round(x**4 * 4) / 4],
    dtypes="f64",
    may_be_empty=True,
)
row(
    "Betainc",
    lambda a, b, x: tf.math.betainc(tf.round(a * a * 4) / 2, b * b * 9, tf.clip_by_value(x / 6 + 0.5, 0, 1)),
    *(ROWS, ROWS, ROWS),
    dtypes="f64",
    may_be_empty=True,
)
