"""Quantized arithmetic."""

import numpy as np

from tests.back_ends.cases.table import case
from tf2ir.ir import Window, ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.ops.quantized import QUANTIZED_FUNCTIONS, ROUNDINGS

DTYPES = "i8 u8 i16"


def add_quantize(ties):
    @case(DTYPES, "i8" if ties == "away" else "", name=f"quantize_ties_{ties}")
    def build(c, dtype):
        x = c.given([-1e9, -1.25, -0.75, -0.25, 0, 0.24999999, 0.25, 0.75, 1.25, 3.1, 1e9], np.float32)
        return c.apply(ops.Quantize(ties), x, c.constant([0.5], np.float32), c.constant([3], dtype))

    @case(DTYPES, "i8" if ties == "away" else "", name=f"quantize_ties_{ties}_beyond_int32")
    def beyond_int32(c, dtype):
        x = c.given([-1e30, 1e30], np.float32)
        return c.apply(ops.Quantize(ties), x, c.constant([0.5], np.float32), c.constant([3], dtype))


add_quantize("away")
add_quantize("even")


@case(DTYPES)
def dequantize(c, dtype):
    scales, zero_points = c.constant([[0.5, 2, 0.1]], np.float32), c.constant([[127, 0, 3]], dtype)
    return c.apply(ops.Dequantize(), c.fed(dtype, ["n", 3]), scales, zero_points)


def add_requantize(rounding):
    @case(DTYPES, "i8" if rounding == "twice" else "", name=f"requantize_{rounding}")
    def build(c, dtype):
        sums = c.given(np.array([-9000, -6, -5, -2, 0, 1, 2, 5, 6, 77, 9000])[:, None].repeat(2, 1), np.int32)
        op = ops.Requantize(dtype, 4.0, 5, int(np.iinfo(dtype).min) + 1, 120, 1.0, rounding=rounding)
        return c.apply(op, sums, c.constant([[1, 0.37]], np.float64))


for rounding in ROUNDINGS:
    add_requantize(rounding)


def add_quantized(name, inner, arity=1, scale=0.025, zero_point=-28):
    @case("i8", "i8" if name == "add" else "", name=f"quantized_{name}")
    def build(c, dtype):
        scales, zero_points = (0.035, 0.012)[:arity], (-28,) * arity
        if name in ("log", "sqrt", "rsqrt"):
            zero_points = (-128,)  # No operand is negative then.
        op = ops.Quantized(dtype, scale, zero_point, -128, 127, inner, scales, zero_points)
        return c.apply(op, *(c.fed(dtype, ["n", 3, 4, 5], variant) for variant in range(arity)))


for function in QUANTIZED_FUNCTIONS:
    add_quantized(function, ops.Elementwise(function), FUNCTIONS[function].arity)
add_quantized("softmax", ops.Softmax(3), scale=1 / 256, zero_point=-128)
add_quantized("mean", ops.Reduce("mean", (1, 2)))
add_quantized("pool", ops.Pool("mean", (3, 2), Window.of(2, (2, 1), [(1, 1), (0, 1)]), "NHWC"), scale=0.035)
add_quantized("resize", ops.Resize("linear", "half_pixel", (7, 4), "NHWC"), scale=0.035)
