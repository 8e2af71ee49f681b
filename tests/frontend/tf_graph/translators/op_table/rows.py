"""How a row of the table is written. In the inputs, T stands for each of the row's dtypes."""

from dataclasses import dataclass

import tensorflow as tf

from tests.support.tensorflow_graphs import op, weights

FLOATS = "f32 f16 f64"
NUMBERS = "f32 f16 f64 i32 i64"
IMAGE, VOLUME, ROWS = "T[n,h,w,4]", "T[n,4,h,w,2]", "T[n,h,6]"


@dataclass
class Row:
    function: object
    inputs: tuple
    dtypes: str
    may_be_empty: bool
    """Whether it is also tried with `n` = 0."""
    tolerance: float
    reference: object
    """The same in other ops, where TensorFlow's CPU cannot run these or is known to be wrong."""


TABLE = {}


def row(name, function, *inputs, dtypes="f32", may_be_empty=False, tolerance=0, reference=None):
    assert name not in TABLE
    TABLE[name] = Row(function, inputs or (IMAGE,), dtypes, may_be_empty, tolerance, reference)


def each(names, *inputs, prepare=lambda *xs: xs, dtypes="f32", may_be_empty=False, **attributes):
    for name in names.split():
        row(
            name,
            lambda *xs, name=name: op(name, *prepare(*xs), **attributes),
            *inputs,
            dtypes=dtypes,
            may_be_empty=may_be_empty,
        )


def like(x, *shape):
    return weights(*shape, dtype=x.dtype)


def first(x):
    return tf.transpose(x, [0, x.shape.rank - 1, *range(1, x.shape.rank - 1)])


def retired(name, *inputs, **attributes):
    """An op that only a graph of an early version may hold. Importing such a graph makes this one as old."""
    tf.import_graph_def(tf.compat.v1.GraphDef(versions={"producer": 6}))
    return op(name, *inputs, **attributes)


def below(x, count, dtype=tf.int32):
    """Integers from 0 up to `count` that the data decides."""
    return tf.cast(tf.abs(tf.cast(x, tf.float32)) * 3, dtype) % tf.cast(count, dtype)
