"""Holds each fast kernel against the plain one."""

import math

import numpy as np
import pytest

import tf2ir
from tests.support.effort import rounds
from tests.support.graphs import assert_same_outputs, random_feeds
from tests.support.random_ir import ALL_KINDS, RandomGraph
from tf2ir.ir import Builder, Window, ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.window import data_layout, kernel_layout
from tf2ir.runtime.fast.kernels import conv, matmul, winograd_choice
from tf2ir.runtime.fast.planner import orders
from tf2ir.runtime.reference import interpret

CASES = rounds(25)


class Problem:
    """One random layer, and random elementwise ops behind it that the plan may fuse."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.b = Builder()
        self.dtype = self.pick([np.float32] * 5 + [np.float64])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def picks(self, options, count):
        return [self.pick(options) for _ in range(count)]

    def weights(self, *shape):
        return self.b.constant(self.rng.normal(size=shape), self.dtype)

    def gentle_weights(self, *shape):
        """A chain of such layers keeps its values near 1."""
        return self.b.constant(self.rng.normal(size=shape) / math.sqrt(math.prod(shape[:-1])), self.dtype)

    def image(self, lengths, channels):
        """An input and its layout. It may be a view with gaps, as a slice of a wider one is."""
        first = self.pick([False, False, True])
        batch, spare = self.pick([1, 1, 2, 3]), self.pick([0, 0, 3])
        shape = [batch, channels + spare, *lengths] if first else [batch, *lengths, channels + spare]
        x = self.b.slice_axis(self.b.input("x", self.dtype, shape), 1 if first else -1, spare, channels)
        return x, data_layout(len(lengths), first)

    def conv(self):
        rank = self.pick([1, 2, 2, 2, 3])
        groups, inputs, outputs = self.pick(
            [(1, 1, 5), (1, 3, 16), (1, 16, 96), (1, 7, 1), (2, 3, 4), (6, 1, 1), (20, 1, 1), (3, 1, 2), (2, 1, 9)]
        )
        taps = self.picks([1, 2, 3, 3, 5], rank)
        pads = [self.picks([-1, 0, 0, 1, 2, 4], 2) for _ in taps]
        strides, dilations, spacings = (self.picks(self.pick([[1], [1], [1, 2, 3]]), rank) for _ in range(3))
        x, layout = self.image(self.picks(range(3, (40, 16, 7)[rank - 1]), rank), groups * inputs)
        window = Window.of(rank, strides, pads, dilations, spacings)
        kernel = self.weights(*taps, inputs, groups * outputs)
        return self.b.conv(x, kernel, window, layout, kernel_layout(rank, False), groups)

    def unit_stride_conv(self):
        """What Winograd's method takes."""
        groups, inputs, outputs = self.pick([(1, 8, 16), (1, 5, 80), (1, 32, 32), (24, 1, 1), (70, 1, 1), (3, 1, 2)])
        taps = self.pick([(3, 3), (3, 3), (5, 5), (7, 7), (1, 7), (7, 1), (1, 3), (2, 4), (5, 3)])
        pads = [self.pick([(k // 2, k // 2), (0, 0), (k - 1, 1), (-1, k)]) for k in taps]
        x, layout = self.image(self.picks(range(7, 24), 2), groups * inputs)
        kernel = self.weights(*taps, inputs, groups * outputs)
        return self.b.conv(x, kernel, Window.of(2, pads=pads), layout, "HWIO", groups)

    def image_layers(self):
        """A conv, and what may follow it on planar rows."""
        b, (x, layout) = self.b, self.image(self.picks([9, 10, 13, 16], 2), self.pick([1, 3, 8]))
        x = b.transpose(x, [layout.index(axis) for axis in "NHWC"])
        for kind in ["conv", *self.picks(["conv", "depthwise", "depthwise", "pool", "resize", "block", "gate"], 3)]:
            channels, taps = x.shape[3], self.picks([1, 2, 3, 3, 5], 2)
            strides, dilations, spacings = (self.picks(self.pick([[1], [1], [1, 2], [2, 3]]), 2) for _ in range(3))
            pads = [self.pick([(k // 2, k // 2), (0, k - 1), (k + 2, k), (-1, 2 * k)]) for k in taps]
            window = Window.of(2, strides, pads, dilations, self.pick([spacings, (1, 1)]))
            if min(x.shape[1:3]) < 9:
                break
            if kind == "conv":
                x = b.conv(x, self.gentle_weights(*taps, channels, self.pick([1, 2, 7, 12])), window)
            elif kind == "depthwise":
                x = b.add(
                    b.conv(x, self.gentle_weights(*taps, 1, channels), window, groups=channels),
                    self.weights(1, 1, 1, 1),
                )
            elif kind == "pool":
                window = Window.of(2, strides, [(k // 2, 0) for k in taps])
                x = b.apply(ops.Pool(self.pick(["max", "mean"]), tuple(taps), window, "NHWC"), x)
            elif kind == "resize":
                x = b.apply(ops.Resize(self.pick(["nearest", "linear", "cubic"]), "half_pixel", (11, 20), "NHWC"), x)
            elif kind == "block":
                wider = b.conv(x, self.gentle_weights(1, 1, channels, channels + 2))
                x = b.concat([b.add(wider, b.pad(x, [(0, 0)] * 3 + [(0, 2)])), x], 3)
            else:
                x = b.mul(x, b.reduce("mean", x, self.pick([[1, 2], [3]])))
        return x

    def dot(self):
        depth, columns = self.pick([1, 7, 64]), self.pick([1, 10, 96, 200])
        batch = self.pick([(), (), (3,), (2, 3)])
        x = self.b.input("x", self.dtype, [*batch, self.pick([1, 5, 130]), depth])
        if self.pick([False, True]):
            return self.b.dot(x, self.weights(depth, columns))
        other = self.b.input("w", self.dtype, [*(self.pick([1, n]) for n in batch), columns, depth])
        return self.b.dot(x, self.b.transpose(other, [*range(len(batch)), len(batch) + 1, len(batch)]))

    def pool(self):
        rank = self.pick([1, 2, 2, 3])
        size = self.picks([1, 2, 3, 5], rank)
        window = Window.of(rank, self.picks([1, 2, 3], rank), [self.picks(range(k), 2) for k in size])
        x, layout = self.image(self.picks(range(5, 12), rank), self.pick([1, 3, 20]))
        return self.b.apply(ops.Pool(self.pick(["max", "mean"]), tuple(size), window, layout), x)

    def resize(self):
        x, layout = self.image(self.picks(range(1, 12), 2), self.pick([1, 3, 20]))
        method = self.pick(["nearest", "linear", "cubic"])
        coordinates = self.pick(["asymmetric", "align_corners", "half_pixel"])
        return self.b.apply(ops.Resize(method, coordinates, tuple(self.picks(range(1, 25), 2)), layout), x)

    def tensor(self):
        x = self.b.input("x", self.dtype, self.picks([1, 3, 4, 9, 17], self.pick([1, 2, 3, 4])))
        return self.b.transpose(x, self.rng.permutation(x.rank).tolist())

    def pad(self):
        x = self.tensor()
        pads = [self.picks(range(min(n, 3)), 2) for n in x.shape]
        return self.b.pad(x, pads, *self.pick([("constant", 0), ("constant", -1.5), ("reflect",), ("symmetric",)]))

    def reduction(self):
        x = self.tensor()
        axes = sorted(set(self.picks(range(x.rank), 2)))
        kind = self.pick(["sum", "mean", "max", "min", "normalize", "normalize", "softmax"])
        if kind == "softmax":
            return self.b.softmax(x, axes[0], log=self.pick([False, True]))
        return self.b.apply(ops.Normalize(tuple(axes), 0.1), x) if kind == "normalize" else self.b.reduce(kind, x, axes)

    def finish(self, y):
        b, outputs = self.b, {}
        for index in range(self.pick([0, 1, 2, 4])):
            along = [n if self.pick([False, True]) else 1 for n in y.shape]
            match self.pick(["constant", "constant", "input", "unary", "output", "concat"]):
                case "constant":
                    y = b.elementwise(self.pick(["add", "mul", "max", "leaky_relu"]), y, self.weights(*along))
                case "input":
                    y = b.sub(b.input(f"other{index}", self.dtype, self.pick([along, y.shape])), y)
                case "unary":
                    y = b.elementwise(self.pick(["abs", "silu", "gelu", "hard_swish"]), b.add(y, 1))
                case "output":
                    outputs[f"inner{index}"] = y
                case "concat":
                    y = b.concat([y, b.elementwise("neg", y)], self.pick(range(y.rank)))
        return b.finish({**outputs, "y": y})


def assert_fast_is_plain(graph, feeds, threads):
    program, wanted = tf2ir.compile(graph, threads), interpret(graph, feeds)
    program({name: array[::-1] for name, array in feeds.items()})  # which leaves other values in every buffer
    is_double = all(array.dtype == np.float64 for array in wanted.values())
    assert_same_outputs(program(feeds), wanted, 1e-12 if is_double else 2e-5)


@pytest.mark.parametrize("layer", ["conv", "unit_stride_conv", "dot", "pool", "resize", "pad", "reduction"])
def test_random_layers(layer, tuning):
    for seed in range(CASES):
        problem = Problem(seed)
        graph = problem.finish(getattr(problem, layer)())
        print(seed, repr(graph))
        assert_fast_is_plain(graph, random_feeds(graph, seed), threads=1 + seed % 3)


@pytest.mark.parametrize("form", ["tiles", "strips", "upright"])
def test_each_form_of_winograds_method_whatever_it_costs(form, tuning, monkeypatch):
    choices, rng, taken = winograd_choice._choices, np.random.default_rng(0), set()

    def any_of_the_form(x, kernel, *rest):
        found = choices(x, kernel, *rest)
        fitting = [c for c in found if form == ("tiles" if c.across else "upright" if c.upright else "strips")]
        taken.update([kernel.ndim] if fitting else [])
        return [fitting[rng.integers(len(fitting))]._replace(nanoseconds=1)] if fitting else []

    monkeypatch.setattr(winograd_choice, "_choices", any_of_the_form)
    monkeypatch.setattr(winograd_choice, "FIXED_NANOSECONDS", 0)
    for seed in range(CASES):
        problem = Problem(seed)
        graph = problem.finish(problem.unit_stride_conv())
        print(seed, repr(graph))
        assert_fast_is_plain(graph, random_feeds(graph, seed), threads=1 + seed % 3)
    assert taken == {3, 4}  # depthwise and dense


def test_planar_rows_whatever_they_cost(tuning, monkeypatch):
    gain = conv.planar_gain
    monkeypatch.setattr(conv, "planar_gain", lambda *layer: gain(*layer) + 1e9)
    taken = set()
    for seed in range(CASES):
        monkeypatch.setattr(orders, "MIN_WIDTH", (1, 1, 10)[seed % 3])
        problem = Problem(seed)
        graph = problem.finish(problem.image_layers())
        print(seed, repr(graph))
        assert_fast_is_plain(graph, random_feeds(graph, seed), threads=1 + seed // 3 % 3)
        taken.update(layer.kernel.split("+")[0] for layer in tf2ir.compile(graph).profile(random_feeds(graph)))
    assert {"planar conv", "planar depthwise", "planar conv by phase"} <= taken


@pytest.mark.parametrize("classes", [1, 2, 15, 40])
def test_softmax_and_extremes_of_rows_that_are_not_finite(classes, tuning):
    rng, b = np.random.default_rng(0), Builder()
    values = [-np.inf, np.inf, np.nan, -200, 200, *rng.normal(size=30), *range(10 * classes)]
    feeds, x = (
        {"x": rng.choice(values, (3, 23, classes)).astype(np.float32)},
        b.input("x", np.float32, [3, 23, classes]),
    )
    feeds["x"][0, 0] = -np.inf
    extremes = {kind: b.reduce(kind, x, [2]) for kind in ("max", "min", "argmax", "argmin")}
    graph = b.finish({"plain": b.softmax(x, 2), "log": b.softmax(x, 2, log=True), **extremes})
    got = tf2ir.compile(graph, 2)(feeds)
    for name, wanted in interpret(graph, feeds).items():
        np.testing.assert_allclose(got[name], wanted, 1e-6, 5e-7 if name == "log" else 1e-44)


@pytest.mark.parametrize("level", [-200, -30, 0, 60, 87, 200])
def test_softmax_of_many_rows_keeps_its_smallest_results(level, tuning):
    scores = np.random.default_rng(0).integers(-3, 1, (70, 20)).astype(np.float32)
    scores[:, :10], scores[:, 0] = 0, -80
    scores[41] += level
    b = Builder()
    got = tf2ir.compile(b.finish({"y": b.softmax(b.input("x", np.float32, [70, 20]))}), 2)({"x": scores})["y"]
    powers = np.exp(scores.astype(float))
    np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), 1e-6)


@pytest.mark.parametrize("shape", [(90, 70), (90, 1), (1, 70)])
def test_a_large_select_keeps_every_bit(shape, tuning):
    rng, b = np.random.default_rng(0), Builder()
    values = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-42, -3])
    feeds = {"c": rng.random(shape) < 0.5, "x": rng.choice(values, (90, 70)), "y": rng.choice(values, (90, 70))}
    c, x, y = (b.input(name, array.dtype, array.shape) for name, array in feeds.items())
    chosen = b.elementwise("select", c, b.elementwise("neg", x), y)
    graph = b.finish({"both": chosen, "scalar": b.elementwise("select", c, b.constant([[-0.0]], np.float32), x)})
    got = tf2ir.compile(graph, 2)(feeds)
    assert got["both"].tobytes() == np.where(feeds["c"], -feeds["x"], feeds["y"]).tobytes()
    assert got["scalar"].tobytes() == np.where(feeds["c"], np.float32(-0.0), feeds["x"]).tobytes()


def test_random_graphs(tuning):
    for seed in range(CASES):
        graph = RandomGraph(seed).grow(14, ALL_KINDS)
        print(seed, repr(graph))
        assert_fast_is_plain(graph, random_feeds(graph, seed, n=1 + seed % 5, h=9, w=7), threads=1 + seed % 3)


@pytest.mark.parametrize(
    ("kernel", "side", "weights", "groups", "window"),
    [
        ("matmul", 14, (1, 1, 64, 96), 1, {"strides": (2, 2)}),
        ("im2col", 28, (3, 3, 32, 64), 1, {"strides": (2, 2)}),
        ("wide im2col", 64, (3, 3, 3, 3), 1, {"pads": [(1, 1)] * 2}),
        ("planar conv", 40, (9, 9, 32, 3), 1, {"pads": [(4, 4)] * 2, "strides": (2, 1), "dilations": (1, 2)}),
        ("planar depthwise", 96, (3, 3, 1, 16), 16, {"pads": [(1, 1)] * 2}),
        ("grouped im2col", 14, (3, 3, 4, 32), 8, {}),
        ("winograd", 28, (3, 3, 128, 128), 1, {"pads": [(1, 1)] * 2}),
        ("depthwise", 28, (3, 3, 1, 96), 96, {"strides": (2, 2)}),
        ("depthwise", 131, (3, 3, 1, 16), 16, {"pads": [(1, 1)] * 2}),  # a prime width
        ("depthwise winograd", 14, (7, 7, 1, 384), 384, {"pads": [(3, 3)] * 2}),
        ("by phase", 14, (4, 4, 16, 16), 1, {"pads": [(2, 2)] * 2, "input_dilations": (2, 2)}),
    ],
)
def test_each_conv_kernel_is_chosen_for_a_real_shape(kernel, side, weights, groups, window, monkeypatch):
    if kernel.startswith("planar"):
        monkeypatch.setattr(matmul, "blas_has_small_kernels", lambda: True)
    else:  # With AVX-512, planar rows would take some of these.
        monkeypatch.setattr(orders, "MIN_WIDTH", 1000)
    b = Builder()
    x = b.input("x", np.float32, [1, side, side, weights[2] * groups])
    constant = b.constant(np.random.default_rng(0).normal(size=weights), np.float32)
    graph = b.finish({"y": b.conv(x, constant, Window.of(2, **window), groups=groups)})
    feeds = random_feeds(graph)
    (layer,) = tf2ir.compile(graph).profile(feeds)
    assert layer.kernel == kernel or (kernel == "by phase" and layer.kernel.endswith(kernel))
    assert_fast_is_plain(graph, feeds, threads=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [name for name, (_, kinds, _) in FUNCTIONS.items() if "f" in kinds])
def test_each_function_over_the_whole_range(function, dtype):
    magnitudes = np.concatenate([np.linspace(0, 12, 2001), np.logspace(-30, 30, 121), [np.inf, np.nan]])
    values = np.concatenate([magnitudes, -magnitudes]).astype(dtype)[:, None]
    b = Builder()
    x = b.input("x", dtype, values.shape)
    others = {2: [0.3], 3: [-1, 6]}.get(FUNCTIONS[function].arity, [])
    operands = [b.elementwise("less", x, 1), x, 2] if function == "select" else [x, *others]
    graph = b.finish({"y": b.elementwise(function, *operands)})
    got, wanted = tf2ir.run(graph, {"x": values})["y"], interpret(graph, {"x": values})["y"]
    # The tail of gelu is small beside its argument, and is good to a share of that.
    slack = np.finfo(dtype).eps * (np.minimum(np.abs(values), 20) if function in ("gelu", "gelu_tanh") else 0)
    with np.errstate(invalid="ignore"):
        is_near = abs(got.astype(float) - wanted) <= 8 * np.finfo(dtype).eps * abs(wanted) + 2 * slack
    assert ((is_near & np.isfinite(wanted)) | (got == wanted) | (np.isnan(got) & np.isnan(wanted))).all()


def _logistic(x):
    return math.exp(x) / (1 + math.exp(x)) if x < 0 else 1 / (1 + math.exp(-x))


TAILS = {
    "gelu": (lambda x: x * math.erfc(-x / math.sqrt(2)) / 2, 12.9, 6e-5),
    "gelu_tanh": (lambda x: x * _logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)), 9.9, 3e-5),
    "erf": (math.erf, 30, 1e-6),
    "erfc": (math.erfc, 9, 1e-6),
    "sigmoid": (_logistic, 87, 1e-6),
    "silu": (lambda x: x * _logistic(x), 87, 1e-6),
    "softplus": (lambda x: math.log1p(math.exp(x)), 87, 1e-6),
    "elu": (lambda x: x if x > 0 else math.expm1(x), 87, 1e-6),
    "tanh": (math.tanh, 30, 1e-6),
}


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", TAILS)
def test_small_results_keep_their_digits_until_they_underflow(function, dtype, reference):
    exact, reach, tolerance = TAILS[function]
    tiny = np.logspace(-30, 0, 61)
    values = np.concatenate([np.linspace(-reach, reach, 4001), tiny, -tiny]).astype(dtype)
    b = Builder()
    graph = b.finish({"y": b.elementwise(function, b.input("x", dtype, values.shape))})
    got = tf2ir.run(graph, {"x": values}, reference=reference)["y"]
    wanted, central = np.array(list(map(exact, values.tolist()))), values > -1
    np.testing.assert_allclose(got, wanted, tolerance if dtype == np.float32 else 1e-12)
    np.testing.assert_allclose(got[central], wanted[central], 2e-6)


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_an_empty_reduction_gives_the_identity_of_its_own_dtype(dtype, reference):
    identities = {"max": np.iinfo(dtype).min, "min": np.iinfo(dtype).max, "sum": 0, "prod": 1}
    b = Builder()
    x = b.input("x", dtype, ["n", 2])
    graph = b.finish({kind: b.reduce(kind, x, [0]) for kind in identities})
    for kind, got in tf2ir.run(graph, {"x": np.zeros((0, 2), dtype)}, reference=reference).items():
        assert (got.dtype, got.ravel().tolist()) == (dtype, [identities[kind]] * 2)


@pytest.mark.parametrize("by_inverse", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 6), (-1.37, 2.91), (0.3, 1.7), (0, 0), ([-1, 0], [1, 0.7])])
def test_fake_quantize_lands_on_the_plain_level_next_to_ties(low, high, by_inverse):
    b = Builder()
    x = b.input("x", np.float32, ["n", 2])
    ends = (b.with_rank(b.constant(end, np.float32), 2) for end in (low, high))
    graph = b.finish({"y": b.apply(ops.FakeQuantize(by_inverse=by_inverse), x, *ends)})
    levels = interpret(graph, {"x": np.linspace([-3, -3], [7, 7], 5000, dtype=np.float32)})["y"]
    ties = (levels[1:] + levels[:-1]) / 2
    feeds = {"x": np.concatenate([ties, np.nextafter(ties, -99), np.nextafter(ties, 99)])}
    np.testing.assert_array_equal(tf2ir.run(graph, feeds)["y"], interpret(graph, feeds)["y"])
