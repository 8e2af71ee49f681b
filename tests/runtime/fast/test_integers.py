"""Integer layers on the fast kernels equal the plain ones in every bit."""

import numpy as np
import pytest

import tf2ir
from tests.support.effort import rounds
from tf2ir.ir import Builder, Window, ops
from tf2ir.runtime.reference import interpret

CASES = rounds(25)


def noise(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_equal(graph, feeds, threads=2):
    program = tf2ir.compile(graph, threads)
    for got, wanted in zip(program(feeds).values(), interpret(graph, feeds).values(), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return [layer.kernel for layer in program.profile(feeds)]


def grid(rng, dtype, is_rectified=False):
    limits, zero = np.iinfo(dtype), int(noise(rng, (), dtype))
    return np.dtype(dtype), 1.0, zero, zero if is_rectified else limits.min, limits.max


def test_random_quantised_layers(tuning):
    for seed in range(CASES):
        rng, b = np.random.default_rng(seed), Builder()
        dtype, groups, taps = [np.int8, np.uint8][seed % 2], [1, 1, 12][seed % 3], rng.choice([1, 3])
        x = b.input("x", dtype, [1 + seed % 2, 9, 8, 12])
        kernel = b.constant(rng.integers(-128, 128, (taps, taps, 12 // groups, 12)), np.int16)
        op = ops.Conv(Window.of(2, pads=[(taps // 2,) * 2] * 2), "NHWC", "HWIO", "NHWC", groups, dtype=np.dtype("i4"))
        sums = b.apply(op, b.sub(b.cast(x, np.int16), int(noise(rng, (), dtype))), kernel)
        sums = b.add(sums, b.constant(rng.integers(-5000, 5000, 12), np.int32))
        factor = b.constant(2 ** rng.uniform(-12, -6, (1, 1, 1, [1, 12][seed // 2 % 2])))
        y = b.apply(ops.Requantize(*grid(rng, dtype, seed % 5 < 2), 1.0), sums, factor)
        y = b.apply(ops.Quantized(*grid(rng, dtype), ops.Elementwise("sub"), (0.7, 0.4), (3, 100)), x, y)
        y = b.apply(ops.Pool("max", (2, 2), Window.of(2, pads=[(1, 0)] * 2), "NHWC"), y)
        mean = ops.Pool("mean", (2, 3), Window.of(2, pads=[(1, 0)] * 2), "NHWC")
        pooled = b.apply(ops.Quantized(*grid(rng, dtype), mean, (1.0,), (0,)), x)
        z = b.apply(ops.Requantize(*grid(rng, np.int8), 0.9, 5), y, b.constant(np.ones((1, 1, 1, 1))))
        z = b.apply(ops.Quantized(*grid(rng, np.int8), ops.Elementwise("hard_swish"), (0.9,), (0,)), z)
        kernels = assert_equal(
            b.finish({"pooled": pooled, "y": y, "z": z}), {"x": noise(rng, x.shape, dtype)}, 1 + seed % 3
        )
        assert not any("plain" in kernel for kernel in kernels)


@pytest.mark.parametrize("is_rectified", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_requantize_at_its_ties_and_ends(dtype, is_rectified):
    b, limits = Builder(), np.iinfo(dtype)
    ratios = [1 / 2, 1 / 4, 1 / 8, 3 / 8, 3 / 4, 0.3, 0.999999, 2.0**-31, 1e-20]
    x = b.input("x", np.int32, [604, len(ratios)])
    zero = 0 if dtype == np.int32 else -3
    op = ops.Requantize(np.dtype(dtype), 1.0, zero, zero if is_rectified else limits.min, limits.max, 1.0)
    values = np.int32([*range(-300, 300), -(2**31), 2**31 - 1, 2**30, -(2**30)])
    assert_equal(
        b.finish({"y": b.apply(op, x, b.constant([ratios]))}), {"x": values.repeat(len(ratios)).reshape(x.shape)}
    )


def every_sum(op, bias, factor):
    """A dense layer whose sums are each number of 17 bits, and its feeds."""
    b = Builder()
    x = b.input("x", np.int8, [2**16, 3])
    sums = b.dot(b.cast(x, np.int32), b.constant(np.repeat([[1], [128], [128]], len(bias), 1), np.int32))
    low, high = np.mgrid[-128:128, -128:128].reshape(2, -1).astype(np.int8)
    y = b.apply(op, b.add(sums, b.constant(bias, np.int32)), b.constant([factor]))
    return b.finish({"y": y}), {"x": np.stack([low, high, high], 1)}


@pytest.mark.parametrize("rounding", ["twice", "short", "float64"])
@pytest.mark.parametrize("is_rectified", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_a_layer_is_requantized_in_floats_at_every_sum(dtype, is_rectified, rounding):
    rng = np.random.default_rng(0)
    ties = [1 / 2, 1 / 256, 3 / 1024, 0.3, 1.0, 1.5, 37.25, 0.999999999999]
    bias, factor = [0] * len(ties), ties
    if dtype != np.int16:  # A channel with tiny weights has a bias of many bits. These have a step among their sums.
        tiny = 2 ** rng.uniform(-24, -14, 6)
        bias, factor = [*bias, *np.rint(rng.choice([-20.5, 0.5, 60.5], 6) / tiny)], [*ties, *tiny]
    op = ops.Requantize(*grid(rng, dtype, is_rectified), 1.0, 0, rounding)
    assert not any("requantize" in kernel for kernel in assert_equal(*every_sum(op, bias, factor)))


@pytest.mark.parametrize(
    ("bias", "factor"), [(2**31 - 5, 1e-8), (0, 2.0**20), (2**30, 0.0), (1_073_741_821, 2**-24 * 1.0000000019)]
)
def test_a_requantize_that_floats_may_not_match(bias, factor):
    for low in (-128, 0):
        assert_equal(*every_sum(ops.Requantize(np.dtype(np.int8), 1.0, 0, low, 127, 1.0), [bias], [factor]))


def test_a_product_that_float64_rounds_onto_a_step_is_noticed():
    """The sum times the multiplier needs 61 bits, and is 6 below the step from 101 to 102."""
    total, multiplier = 1_701_541_611, 1_074_591_086
    op = ops.Requantize(np.dtype(np.int8), 1.0, 0, 0, 127, 1.0)
    kernels = assert_equal(*every_sum(op, [total], [multiplier * 2.0**-54]))
    assert any("requantize" in kernel for kernel in kernels)


@pytest.mark.parametrize("ties", ["away", "even"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_quantize_at_its_ties_and_ends(dtype, ties):
    b, halves = Builder(), np.arange(-600, 600, dtype=np.float32) / 8
    values = [np.nextafter(halves, np.float32(end)) for end in (-np.inf, np.inf)] + [halves, [np.inf, -np.inf, 1e30]]
    x = b.input("x", np.float32, [3 * len(halves) + 3])
    y = b.apply(ops.Quantize(ties), x, b.constant([0.25], np.float32), b.constant([7], dtype))
    assert_equal(b.finish({"y": y}), {"x": np.concatenate(values).astype(np.float32)})


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_resize_of_bytes_is_a_float_one_where_that_is_exact(dtype, coordinates):
    rng = np.random.default_rng(0)
    for sizes, is_fast in [((65, 9) if coordinates == "align_corners" else (80, 6), True), ((7, 11), False)]:
        b = Builder()
        x, resize = b.input("x", dtype, [2, 5, 3, 40]), ops.Resize("linear", coordinates, sizes, "NHWC")
        y = b.apply(ops.Quantized(*grid(rng, dtype), resize, (1.0,), (0,)), x)
        kernels = assert_equal(b.finish({"y": y}), {"x": noise(rng, x.shape, dtype)})
        assert any("linear resize" in kernel for kernel in kernels) == is_fast


@pytest.mark.parametrize(("channels", "groups"), [(8, 8), (3, 1), (64, 1)])
def test_a_wide_integer_conv_may_have_taps_of_zero_but_no_transforms(channels, groups):
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", np.uint8, [1, 48, 96, channels])
    op = ops.Conv(Window.of(2, pads=[(1, 1)] * 2), "NHWC", "HWIO", "NHWC", groups, dtype=np.dtype("i4"))
    kernel = b.constant(rng.integers(-128, 128, (3, 3, channels // groups, channels)), np.int16)
    graph = b.finish({"y": b.apply(op, b.sub(b.cast(x, np.int16), 9), kernel)})
    kernels = " ".join(assert_equal(graph, {"x": noise(rng, x.shape, np.uint8)}))
    assert "winograd" not in kernels
    assert channels != 3 or "wide im2col" in kernels or "planar" in kernels


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    ("narrow", "wide", "depth"),
    [("u1", "i4", 500), ("u1", "i4", 1500), ("i2", "i4", 1500), ("i2", "i8", 1500), ("i8", "i8", 9), ("i1", "i1", 9)],
)
def test_a_sum_is_exact_at_the_largest_values(narrow, wide, depth, is_constant):
    b, largest = Builder(), np.iinfo(narrow).max
    weights = np.full((depth, 3), 127, np.int8)
    weights[0] = 0, 1, 2
    right = b.constant(weights) if is_constant else b.input("w", np.int8, weights.shape)
    graph = b.finish({"y": b.dot(b.cast(b.input("x", narrow, [2, depth]), wide), b.cast(right, wide))})
    assert_equal(graph, {"x": np.full((2, depth), largest, narrow), **({} if is_constant else {"w": weights})})


@pytest.mark.parametrize("shape", [(), (5,), (40, 30)])
@pytest.mark.parametrize("dtype", ["u1", "i4", "f2", "f4"])
def test_a_fused_chain_may_change_its_dtype(dtype, shape, tuning):
    b, rng = Builder(), np.random.default_rng(0)
    x, y = (b.input(name, dtype, shape) for name in "xy")
    bounded = b.elementwise("clip", b.sub(b.mul(x, 3), y), 2, y)
    leaky = b.elementwise("leaky_relu", b.sub(b.cast(bounded, np.float32), 4), b.cast(y, np.float32))
    chosen = b.elementwise("select", b.elementwise("less", b.cast(leaky, np.int64), 1), x, y)
    assert_equal(
        b.finish({"z": b.cast(chosen, bool), "w": b.cast(leaky, "f8")}),
        {name: rng.integers(0, 9, shape).astype(dtype) for name in "xy"},
    )
