"""Ops that choose and place elements, and sizes that the data decides."""

import numpy as np

from tests.back_ends.cases.table import ANY, NUMBERS, case
from tf2ir.ir import ops
from tf2ir.ir.ops.selection import COMBINATIONS


@case(NUMBERS, essential="i32")
def top_k(c, dtype):
    ties = c.given([[1, 3, 3, 0, 3], [2, 2, 2, 2, 2]], dtype)
    return c.results(c.apply(ops.TopK(2), c.concat([ties, c.fed(dtype, ["n", 5])], 0)))


@case(NUMBERS, essential="")
def top_k_of_all_and_of_none(c, dtype):
    return [y for k in (9, 0) for y in c.results(c.apply(ops.TopK(k), c.fed(dtype, ["n", 9])))]


def add_scatter(combine):
    dtypes = ANY if combine == "replace" else NUMBERS

    def build(c, dtype, rows):
        indices = c.given([2, 0, 2, 1, 2], np.int32)
        return c.apply(ops.Scatter(1, combine), c.fed(dtype, [rows, 4]), indices, c.fed(dtype, [rows, 5]))

    @case(dtypes, "u8" if combine in ("replace", "min") else "", name=f"scatter_{combine}")
    def dynamic_rows(c, dtype):
        return build(c, dtype, "n")

    @case("u8", "u8" if combine in ("replace", "add") else "", name=f"scatter_{combine}_in_known_rows")
    def known_rows(c, dtype):
        return build(c, dtype, 2)


def add_cumulation(kind):
    @case(NUMBERS, "i32" if kind == "sum" else "", name=f"cumulate_{kind}")
    def build(c, dtype):
        return c.apply(ops.Cumulate(1, kind), c.fed(dtype, ["n", 5]))


for combine in COMBINATIONS:
    add_scatter(combine)
for kind in ("sum", "prod", "max", "min"):
    add_cumulation(kind)


@case(NUMBERS, essential="")
def scatter_a_dynamic_count_of_rows(c, dtype):
    indices = c.elementwise("mod", c.fed(np.int32, ["n"]), 2)
    return [c.apply(ops.Scatter(0, how), c.fed(dtype, [2, 3]), indices, c.fed(dtype, ["n", 3])) for how in COMBINATIONS]


@case(essential="")
def scatter_rows_of_dynamic_length(c, dtype):
    x, indices, updates = c.fed(dtype, [2, 3, "n"]), c.constant([2, 0], np.int32), c.fed(dtype, [2, 2, "n"])
    return [c.apply(ops.Scatter(1, how), x, indices, updates) for how in ("replace", "add", "max")]


@case(NUMBERS, essential="")
def cumulate_the_batch(c, dtype):
    return [c.apply(ops.Cumulate(0, kind), c.fed(dtype, ["n", 5])) for kind in ("sum", "max")]


@case("i32 i64")
def bind_size(c, dtype):
    return c.slice_axis(c.fed(dtype, ["n", 5]), 1, 0, c.bind_size(c.given(2, dtype)))


@case("bool")
def non_zero(c, dtype):
    return [c.non_zero(c.fed(dtype, ["n", 5])), c.non_zero(c.given([0, 0, 0], dtype))]


def suppressed(c, boxes, scores, most, overlap, score):
    limits = c.constant(most, np.int64), c.constant(overlap, np.float32), c.constant(score, np.float32)
    return c.apply(ops.NonMaxSuppression(c.fresh_size()), boxes, scores, *limits)


@case()
def non_max_suppression(c, dtype):
    return suppressed(c, c.fed(dtype, ["n", 9, 4]), c.fed(dtype, ["n", 3, 9]), 3, 0.2, -0.5)


@case()
def non_max_suppression_at_its_thresholds(c, dtype):
    """The second box overlaps the first by exactly a half, and stays. The last has the lowest score, and goes."""
    boxes = c.given([[[0, 0, 2, 2], [0, 0, 2, 1], [2, 2, 0, 0], [1, 1, 1, 1], [5, 5, 6, 6]]], dtype)
    return suppressed(c, boxes, c.given([[[3, 2, 2, 2, 1]]], dtype), 5, 0.5, 1)
