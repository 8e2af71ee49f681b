"""Loops, branches and recurrent layers."""

import numpy as np

from tests.back_ends.cases.table import case
from tests.support.control_graphs import CELLS, finished, recurrent
from tf2ir.ir import TensorType, ops


def body_of(c, make, *inputs):
    inner = c.body()
    return finished(inner, *make(inner, *(inner.input(f"x{k}", x.dtype, x.shape) for k, x in enumerate(inputs))))


def item_of(x):
    return TensorType(x.dtype, x.shape[1:])


@case("f32 i32", essential="")
def scan(c, dtype):
    def step(b, total, row, factor):
        total = b.add(b.mul(total, factor), row)
        return total, b.elementwise("neg", total)

    rows, start = c.fed(dtype, ["n", 3]), c.given([1, -1, 0], dtype)
    return c.scan(body_of(c, step, start, item_of(rows), start), rows.shape[0], [start], [rows], [start])


@case("i32")
def scan_that_only_stacks(c, dtype):
    def step(b, row):
        return b.elementwise("less", row, 0), b.reduce("max", row, [0], keep_dims=False)

    x = c.fed(dtype, [3, 2])
    body = body_of(c, step, item_of(x))
    return [*c.scan(body, 3, [], [x]), *c.scan(body, 0, [], [c.slice_axis(x, 0, 0, 0)])]


@case("i32")
def scan_whose_length_the_data_decides(c, dtype):
    count = c.bind_size(c.given(2, dtype))
    x = c.slice_axis(c.fed(dtype, [3, 2]), 0, 0, count)
    return c.scan(body_of(c, lambda b, row: [b.add(row, 1)], item_of(x)), count, [], [x])


@case("f32 i32", essential="")
def branch(c, dtype):
    x = c.fed(dtype, [2, 3])
    sides = body_of(c, lambda b, x: [b.add(x, 1)], x), body_of(c, lambda b, x: [x], x)
    return [y for condition in (True, False) for y in c.branch(c.given(condition, bool), *sides, [x])]


@case("f32 i32", essential="")
def while_loop(c, dtype):
    def step(b, _, left, x):
        return b.elementwise("greater", left, 1), b.sub(left, 1), b.add(x, x)

    carried = c.given(3, np.int32), c.fed(dtype, [2, 3])
    starts = c.given(True, bool), c.given(False, bool)
    return [y for go in starts for y in c.loop(body_of(c, step, go, *carried), [go, *carried])]


@case()
def while_loop_whose_value_grows(c, dtype):
    x, inner = c.fed(dtype, ["n", 3]), c.body()
    inner.input("go", bool, [])
    rows = inner.input("rows", dtype, [inner.fresh_size(), 3])
    rows = inner.pad(inner.concat([rows, inner.mul(rows, -2)], 0), [(0, 1), (0, 0)], value=3)
    body = finished(inner, inner.elementwise("less", inner.dims(rows.shape[0]), 7), rows)
    return c.loop(body, [c.given(True, bool), x])[1]


@case("u8")
def nested_loops(c, dtype):
    """A while holds a branch, and that a scan. The while runs `n` times."""

    def summed(b, state, rows):
        body = body_of(b, lambda b, total, row: [b.add(b.div(total, 2), row)], state, item_of(rows))
        return b.scan(body, rows.shape[0], [state], [rows])

    def step(b, _, left, state, rows):
        sides = body_of(b, summed, state, rows), body_of(b, lambda b, x, _: [b.reverse(x, [1])], state, rows)
        is_odd = b.cast(b.elementwise("mod", left, 2), bool)
        return b.elementwise("greater", left, 1), b.sub(left, 1), *b.branch(is_odd, *sides, [state, rows])

    rows, count = c.fed(dtype, ["h", 3]), c.dims(c.fed(dtype, ["n"]).shape[0], np.int32)
    carried = [c.elementwise("greater", count, 0), count, c.fed(dtype, [2, 3])]
    return c.loop(body_of(c, step, *carried, rows), carried, [rows])[2]


def add_recurrent(number, cell, attributes):
    @case(essential="f32" if attributes.get("peepholes") else "", name=f"recurrent_{number}_{cell}")
    def build(c, dtype):
        (layer,) = (node for node in recurrent(cell, **attributes).nodes if isinstance(node.op, ops.Recurrent))
        operands = [
            c.constant(x.constant)
            if x.constant is not None
            else c.fed(x.dtype, ["h" if str(size) == "t" else size for size in x.shape], x.op.name)
            for x in layer.operands
        ]
        return c.results(c.apply(layer.op, *operands))


for number, (cell, attributes) in enumerate(CELLS):
    add_recurrent(number, cell, attributes)
