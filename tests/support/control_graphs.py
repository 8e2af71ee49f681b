"""Graphs with the ops beyond the core, each with a plain Python function that says what it must give."""

import numpy as np

from tf2ir.ir import Builder, ops


def finished(b, *outputs):
    return b.finish({f"y{index}": x for index, x in enumerate(outputs)})


def running_sum():
    """A scan with a carried, a scanned and an invariant operand."""
    b = Builder()
    x, scale = b.input("x", np.float32, ["t", "n"]), b.input("scale", np.float32, ["n"])
    inner = b.body()
    total, row, factor = (inner.input(name, np.float32, ["n"]) for name in ("total", "row", "factor"))
    total = inner.add(inner.mul(total, factor), row)
    body = finished(inner, total, inner.elementwise("neg", total))

    def oracle(x, scale):
        total, items = scale, np.empty_like(x)
        for step, row in enumerate(x):
            total = total * scale + row
            items[step] = -total
        return total, items

    return finished(b, *b.scan(body, x.shape[0], [scale], [x], [scale])), oracle


def doubling():
    """A while whose carried value grows, with a branch inside whose sides differ in length."""
    b = Builder()
    x = b.input("x", np.float32, ["t", "n"])
    inner = b.body()
    inner.input("go", bool, [])
    rows = inner.input("rows", np.float32, [inner.fresh_size(), "n"])
    sides = [inner.body(), inner.body()]
    same, other = (side.input("rows", np.float32, rows.shape) for side in sides)
    one_more = sides[1].pad(other, [(0, 1), (0, 0)], value=3)
    is_positive = inner.elementwise("greater", inner.reduce("sum", rows, [0, 1], keep_dims=False), 0)
    twice = finished(sides[0], sides[0].concat([same, sides[0].mul(same, -2)], 0))
    (rows,) = inner.branch(is_positive, twice, finished(sides[1], one_more), [rows])
    body = finished(inner, inner.elementwise("less", inner.dims(rows.shape[0]), 7), rows)

    def oracle(x):
        while len(x) < 7:
            x = np.vstack([x, -2 * x if x.sum() > 0 else np.full((1, x.shape[1]), 3, x.dtype)])
        return (x,)

    return finished(b, b.loop(body, [b.elementwise("less", b.dims(x.shape[0]), 7), x])[1]), oracle


def best_of_the_positive():
    """Sizes that the data decides, one from another, and every op that selects."""
    b = Builder()
    x = b.input("x", np.float32, ["t", "n"])
    cells = b.reshape(x, [x.type.size])
    places = b.non_zero(b.elementwise("greater", cells, 0))
    places = b.reshape(places, places.shape[:1])
    half = b.bind_size(b.div(b.dims(places.shape[0]), 2))
    values, indices = b.results(b.apply(ops.TopK(half), b.gather(cells, places, 0)))
    totals = b.apply(ops.Cumulate(0, "sum"), values)
    changed = b.apply(ops.Scatter(0, "add"), cells, b.div(b.gather(places, indices, 0), 2), totals)

    def oracle(x):
        cells = x.flatten()
        places = [place for place, cell in enumerate(cells) if cell > 0]
        best = sorted(places, key=lambda place: -cells[place])[: len(places) // 2]
        for place, total in zip(best, np.cumsum(cells[best]), strict=True):
            cells[place // 2] += total
        return cells, np.array([places.index(place) for place in best], np.int64)

    return finished(b, changed, indices), oracle


GRAPHS = (running_sum, doubling, best_of_the_positive)


def whole_number_feeds(graph, t, n=3):
    rng, sizes = np.random.default_rng(t), {"t": t, "n": n}
    shapes = {name: [sizes.get(str(dim), dim) for dim in x.shape] for name, x in graph.inputs.items()}
    return {name: rng.integers(-2, 3, shape).astype(graph.inputs[name].dtype) for name, shape in shapes.items()}


def recurrent(cell, units=2, features=3, **attributes):
    """One recurrent node on `x[t, n, features]`, whose state and mask are inputs."""
    b, rng = Builder(), np.random.default_rng(0)
    activations = {"lstm": ("sigmoid", "tanh", "tanh"), "gru": ("sigmoid", "tanh"), "rnn": ("tanh",)}[cell]
    op = ops.Recurrent(cell, **{"activations": activations, **attributes})
    width = units * {"lstm": 4, "gru": 3, "rnn": 1}[cell]

    def weights(*shape):
        return b.constant(rng.normal(size=shape) / 2, np.float32)

    operands = [b.input("x", np.float32, ["t", "n", features]), weights(features, width), weights(units, width)]
    operands += [weights(width), *[weights(units)] * op.reset_after]
    operands += [b.input(name, np.float32, ["n", units]) for name in ("h", "c")[: 1 + (cell == "lstm")]]
    operands += [weights(3, units)] * op.peepholes + ([b.input("mask", bool, ["t", "n"])] if op.masked else [])
    return finished(b, *b.results(b.apply(op, *operands)))


CELLS = [
    ("lstm", {}),
    ("lstm", {"peepholes": True, "reverse": True, "masked": True}),
    ("lstm", {"activations": ("hard_sigmoid_fifth", "relu", "linear")}),
    ("gru", {"masked": True}),
    ("gru", {"reset_after": True, "reverse": True, "activations": ("hard_sigmoid", "tanh")}),
    ("rnn", {}),
]
