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
