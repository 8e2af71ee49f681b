"""Ops that combine the elements along axes."""

import numpy as np

from tests.back_ends.cases.table import FLOATS, NUMBERS, case, of_kinds
from tf2ir.ir import ops
from tf2ir.ir.ops.arithmetic import REDUCTIONS


def add_reduction(kind):
    dtypes = of_kinds(REDUCTIONS[kind])

    @case(dtypes, name=f"reduce_{kind}")
    def inner_axis(c, dtype):
        return c.reduce(kind, c.fed(dtype, ["n", 5]), [1])

    @case(dtypes, essential="", name=f"reduce_{kind}_of_an_image")
    def image(c, dtype):
        all_axes = [[1]] if kind.startswith("arg") else [[1], [2, 3]]
        return [c.reduce(kind, c.fed(dtype, ["n", "h", 2, 2]), axes) for axes in all_axes]

    if kind not in ("argmax", "argmin", "mean"):  # These have no value for an empty axis.

        @case(dtypes, essential="i8 i16 u16 u32" if kind in ("max", "min") else "", name=f"reduce_{kind}_of_the_batch")
        def batch(c, dtype):
            return c.reduce(kind, c.fed(dtype, ["n", 5]), [0])


for kind in REDUCTIONS:
    add_reduction(kind)


@case(NUMBERS, essential="u8")
def reduce_to_a_scalar(c, dtype):
    return c.reduce("max", c.fed(dtype, [2, 3]), [0, 1], keep_dims=False)


@case(NUMBERS, essential="")
def argmax_of_the_first_axis(c, dtype):
    return c.reduce("argmax", c.fed(dtype, ["h", 5]), [0])


@case("i32 f32")
def sum_of_nothing(c, dtype):
    return c.reduce("sum", c.fed(dtype, [0, 3]), [0])


@case(FLOATS)
def softmax(c, dtype):
    return c.softmax(c.fed(dtype, ["n", 5]))


@case(FLOATS)
def log_softmax(c, dtype):
    return c.softmax(c.fed(dtype, ["n", 4, 3]), 1, log=True)


@case(FLOATS, essential="")
def softmax_of_large_values(c, dtype):
    x = c.given([[1000, 1000, 998], [-1000, -1001, -np.inf]], dtype)
    return c.softmax(x)


@case(FLOATS)
def normalize(c, dtype):
    return c.apply(ops.Normalize((1,), 1e-3), c.fed(dtype, ["n", 5]))


@case(FLOATS, essential="")
def normalize_an_image(c, dtype):
    return [c.apply(ops.Normalize(axes, 1e-3), c.fed(dtype, ["n", 4, "h", 6])) for axes in [(1,), (3,), (2, 3)]]


@case(NUMBERS)
def dense(c, dtype):
    """The weights are not in row-major order."""
    return c.dot(c.fed(dtype, ["n", 5]), c.constant(c.weights(dtype, 3, 5).constant.T))


@case(NUMBERS)
def batched_dot(c, dtype):
    return c.dot(c.fed(dtype, ["n", 4, 5, 2]), c.fed(dtype, ["n", 1, 2, 3]))


@case(NUMBERS, essential="")
def dot_over_the_batch(c, dtype):
    return c.dot(c.fed(dtype, [2, "n"]), c.fed(dtype, ["n", 5]))


@case("u8 i8")
def widened_dot(c, dtype):
    return c.dot(*(c.cast(c.fed(dtype, [2, 2], variant), np.int32) for variant in range(2)))


@case("f32 f64")
def fft(c, dtype):
    return [c.apply(ops.Fft(inverse), c.fed(dtype, ["n", length, 2])) for inverse, length in [(False, 8), (True, 6)]]
