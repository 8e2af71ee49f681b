"""What a loop carries is written and lengthened where it lies, and no other value shows it."""

from functools import partial

import numpy as np
import pytest

import tf2ir
from tests.support.control_graphs import finished
from tests.support.effort import rounds
from tests.support.graphs import assert_same_outputs
from tf2ir.ir import Builder, Window, ops
from tf2ir.runtime.fast import segment
from tf2ir.runtime.fast.kernels import lists
from tf2ir.runtime.reference import KERNELS, interpret

CASES = rounds(150)
ROWS = (4, 4)


class RandomLists:
    """Bodies in which lists are written, lengthened, viewed and handed on, while older versions may still be read."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, values):
        return values[-1] if self.rng.random() < 0.5 else values[self.rng.integers(len(values))]

    def fill(self, b, values, place, depth):
        steps = [self.write, self.write, self.append, self.view] + [self.branch, self.loop] * (depth > 0)
        for _ in range(self.rng.integers(1, 5)):
            values = values + steps[self.rng.integers(len(steps))](b, values, place, depth - 1)
        return values

    def row(self, b, values, place):
        if self.rng.random() < 0.3:
            return b.slice_axis(self.pick(values), 0, int(self.rng.integers(4)), 1)
        return b.add(b.gather(self.pick(values), place, 0), int(self.rng.integers(1, 9)))

    def write(self, b, values, place, depth):
        op = ops.Scatter(0, ("replace", "add")[self.rng.integers(2)])
        if self.rng.random() < 0.2:
            return [b.apply(op, self.pick(values), b.constant([2, 0, 3, 0]), self.pick(values))]
        return [b.apply(op, self.pick(values), place, self.row(b, values, place))]

    def append(self, b, values, place, depth):
        kept = b.slice_axis(self.pick(values), 0, int(self.rng.random() < 0.2), 3)
        if self.rng.random() < 0.5:
            return [b.pad(kept, [(0, 1), (0, 0)], value=7)]
        return [b.concat([kept, self.row(b, values, place)], 0)]

    def view(self, b, values, place, depth):
        x, kind = self.pick(values), self.rng.integers(4)
        if kind == 0:
            return [b.broadcast(self.row(b, values, place), ROWS)]
        return [b.reverse(x, [0]) if kind == 1 else b.transpose(x, [1, 0])]

    def body(self, b, carried, invariant, depth):
        inner = b.body()
        given = [inner.input(f"carried{k}", np.int32, ROWS) for k in range(carried)]
        place = inner.input("place", np.int64, [1])
        fixed = [inner.input(f"fixed{k}", np.int32, ROWS) for k in range(invariant)]
        values = self.fill(inner, fixed + given, place, depth)
        return finished(inner, self.pick(values), self.pick(values))

    def branch(self, b, values, place, depth):
        is_low = b.reshape(b.elementwise("less", place, 2), [])
        bodies = (self.body(b, 2, 0, depth) for _ in range(2))
        return b.branch(is_low, *bodies, [self.pick(values), self.pick(values), place])

    def loop(self, b, values, place, depth):
        places = b.constant(self.rng.integers(4, size=(3, 1)))
        return b.scan(
            self.body(b, 2, 1, depth), 3, [self.pick(values), self.pick(values)], [places], [self.pick(values)]
        )


@pytest.mark.parametrize("seed", range(CASES))
def test_older_versions_and_views_keep_their_values(seed):
    b = Builder()
    make, values = RandomLists(seed), [b.input("x", np.int32, ROWS)]
    for _ in range(2):
        values += make.loop(b, values, None, 2)
    graph, x = finished(b, *values[seed % 3 * 2 :]), np.arange(16, dtype=np.int32).reshape(ROWS)
    wanted, program = interpret(graph, {"x": x}), tf2ir.compile(graph)
    for _ in range(2):
        assert_same_outputs(program({"x": x}), wanted, 0)
    assert x.ravel().tolist() == list(range(16))


def in_a_branch(update, b, rows, place, item):
    bodies = []
    for sign in (1, -1):
        side = b.body()
        x, at, y = (side.input(f"in{k}", v.dtype, v.shape) for k, v in enumerate((rows, place, item)))
        bodies.append(finished(side, update(side, x, at, side.mul(y, sign))))
    return b.branch(b.reshape(b.elementwise("less", place, 40), []), *bodies, [rows, place, item])[0]


def put(b, rows, place, item):
    return b.apply(ops.Scatter(0), rows, place, item)


def add_twice_to_flat_elements(b, rows, place, item):
    flat, elements = b.reshape(rows, [rows.type.size]), b.reshape(item, [2])
    for shift in (0, 1):
        flat = b.apply(ops.Scatter(0, "add"), flat, b.add(b.mul(place, 2), b.constant([shift, 1])), elements)
    return b.reshape(flat, rows.shape)


def grow_and_put(b, rows, place, item):
    return put(b, b.pad(rows, [(0, 1), (0, 0)]), place, item)


def join(b, rows, place, item):
    return b.concat([rows, item], 0)


@pytest.mark.parametrize("where", ["body", "branch", "body with a cut"])
@pytest.mark.parametrize("update", [put, add_twice_to_flat_elements, grow_and_put, join])
def test_a_list_is_not_copied_on_each_iteration(update, where, monkeypatch):
    iterations, grows = 100, update in (grow_and_put, join)
    b = Builder()
    images, inner = b.input("images", np.float32, [iterations, 1, 1, 1, 2]), b.body()
    rows = inner.input("rows", np.float32, [inner.fresh_size() if grows else iterations, 2])
    place, image = inner.input("place", np.int64, [1]), inner.input("image", np.float32, [1, 1, 1, 2])
    item = inner.reshape(inner.conv(image, inner.constant([[[[1, 2], [3, 4]]]], np.float32), Window.of(2)), [1, 2])
    after = (partial(in_a_branch, update) if where == "branch" else update)(inner, rows, place, item)
    counts = [inner.dims(inner.non_zero(inner.cast(place, bool)).shape[0])] if where == "body with a cut" else []
    first, places = b.constant(np.ones((0 if grows else iterations, 2), np.float32)), b.constant(np.c_[:iterations])
    graph = finished(b, *b.scan(finished(inner, after, *counts), iterations, [first], [places, images]))
    feeds = {"images": np.arange(2 * iterations, dtype=np.float32).reshape(images.shape)}
    wanted, rooms, plans = interpret(graph, feeds), [], []

    class CountedRoom(lists._Room):
        def __init__(self, size, dtype):
            rooms.append(size)

    monkeypatch.setattr(lists, "_Room", CountedRoom)
    monkeypatch.setattr(segment, "Plan", lambda *given, make=segment.Plan: plans.append(make(*given)) or plans[-1])
    program = tf2ir.compile(graph, 1)
    for op in (ops.Scatter, ops.Pad, ops.Concat):
        monkeypatch.setitem(KERNELS, op, None)
    assert_same_outputs(program(feeds), wanted, 0)
    assert len(plans) == 1
    assert sum(rooms) <= 4 * wanted["y0"].nbytes
    assert not any(layer.kernel == "plain scatter" for layer in plans[0].layers)
    assert rooms or (where == "body" and not grows)


def test_a_result_that_is_picked_late_keeps_its_value():
    b = Builder()
    inner, then, otherwise = b.body(), b.body(), b.body()
    rows, place = inner.input("rows", np.int32, [3]), inner.input("place", np.int64, [1])
    same, other = (side.input("rows", np.int32, [3]) for side in (then, otherwise))
    choice = ops.If(finished(then, same, same), finished(otherwise, otherwise.add(other, 1), otherwise.add(other, 2)))
    pair = inner.apply(choice, inner.reshape(inner.elementwise("less", place, 5), []), rows)
    after = put(inner, inner.apply(ops.Result(0), pair), place, inner.constant([9], np.int32))
    body = finished(inner, after, inner.apply(ops.Result(1), pair))
    graph = finished(b, b.scan(body, 3, [b.input("x", np.int32, [3])], [b.constant(np.c_[:3])])[1])
    assert tf2ir.run(graph, {"x": [1, 2, 3]})["y0"].tolist() == [[1, 2, 3], [9, 2, 3], [9, 9, 3]]


def test_a_write_to_a_stretched_row_changes_one_row():
    b = Builder()
    inner = b.body()
    rows, place = inner.input("rows", np.int32, [3]), inner.input("place", np.int64, [1])
    after = put(inner, inner.broadcast(inner.slice_axis(rows, 0, 0, 1), [3]), place, inner.constant([9], np.int32))
    graph = finished(b, *b.scan(finished(inner, after), 2, [b.input("x", np.int32, [3])], [b.constant([[1], [2]])]))
    assert tf2ir.run(graph, {"x": [1, 2, 3]})["y0"].tolist() == [1, 1, 9]


def test_a_sum_of_half_precision_still_rounds_once():
    b = Builder()
    inner = b.body()
    total, ones = inner.input("total", np.float16, [1]), inner.constant([1, 1], np.float16)
    body = finished(inner, inner.apply(ops.Scatter(0, "add"), total, inner.constant([0, 0]), ones))
    graph = finished(b, *b.scan(body, 3, [b.input("x", np.float16, [1])], []))
    assert tf2ir.run(graph, {"x": [2048]})["y0"].tolist() == [2054]
