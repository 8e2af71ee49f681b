"""Convs, pools and resizes. Each exporter's own tests draw many more of their attributes."""

import numpy as np

from tests.back_ends.cases.table import FLOATS, NUMBERS, case
from tf2ir.ir import Window, ops, same_pads


def image(c, dtype):
    return c.fed(dtype, ["n", 4, 5, 4])


def same(x, size, strides):
    return Window.of(2, strides, [same_pads(*axis) for axis in zip(x.shape[1:3], size, strides, strict=True)])


@case(NUMBERS)
def conv(c, dtype):
    x = c.fed(dtype, ["n", "h", "w", 3])
    return c.conv(x, c.weights(dtype, 3, 2, 3, 4), same(x, (3, 2), (2, 1)))


@case(NUMBERS, essential="")
def grouped_conv_with_a_computed_kernel(c, dtype):
    window = Window.of(2, (2, 1), [(1, 0), (1, 2)])
    return c.conv(image(c, dtype), c.fed(dtype, [4, 2, 2, 3]), window, "NCHW", "OIHW", groups=2)


@case(FLOATS, essential="")
def depthwise_conv(c, dtype):
    window = Window.of(2, None, [(2, 2), (-1, 1)], (2, 1))
    return c.conv(image(c, dtype), c.weights(dtype, 3, 2, 1, 8), window, groups=4)


@case(NUMBERS, essential="")
def transposed_conv(c, dtype):
    window = Window.of(2, None, [(1, 1), (0, 2)], None, (2, 3))
    return c.conv(image(c, dtype), c.weights(dtype, 2, 3, 2, 4), window, groups=2)


@case(essential="")
def conv_of_one_and_three_axes(c, dtype):
    line = c.conv(c.fed(dtype, ["n", "w", 2]), c.weights(dtype, 3, 2, 3), Window.of(1, [2], [(1, 2)]))
    return [line, c.conv(c.fed(dtype, ["n", 3, 4, 5, 2]), c.weights(dtype, 2, 3, 2, 2, 3))]


@case(essential="")
def conv_with_batch_groups(c, dtype):
    op = ops.Conv(Window.of(2), "NHWC", "HWIO", "NCHW", batch_groups=2)
    return c.apply(op, c.fed(dtype, [4, 3, 4, 2]), c.weights(dtype, 2, 2, 2, 6))


@case("i8 u8", essential="")
def conv_that_sums_in_int32(c, dtype):
    op = ops.Conv(Window.of(2, pads=[(1, 0), (0, 1)]), "NHWC", "HWIO", "NHWC", dtype=np.dtype(np.int32))
    return c.apply(op, image(c, dtype), c.weights(dtype, 2, 2, 4, 3))


def add_pool(kind, dtypes, essential):
    @case(dtypes, essential, name=f"{kind}_pool")
    def known_lengths(c, dtype):
        x = image(c, dtype)
        return c.apply(ops.Pool(kind, (3, 4), same(x, (3, 4), (2, 3)), "NHWC"), x)

    @case(name=f"{kind}_pool_of_dynamic_lengths", essential="f32" if kind == "mean" else "")
    def dynamic_lengths(c, dtype):
        x = c.fed(dtype, ["n", "h", "w", 3])
        return c.apply(ops.Pool(kind, (3, 2), same(x, (3, 2), (2, 2)), "NHWC"), x)


add_pool("max", NUMBERS, "f32 u8")
add_pool("mean", FLOATS, "f32")

ESSENTIAL_RESIZES = {("nearest", "align_corners"): "u8", ("cubic", "half_pixel"): "f32"}


def add_resize(method, coordinates):
    essential = ESSENTIAL_RESIZES.get((method, coordinates), "")

    @case(NUMBERS if method == "nearest" else FLOATS, essential, name=f"resize_{method}_{coordinates}")
    def build(c, dtype):
        return c.apply(ops.Resize(method, coordinates, (7, 3), "NHWC"), image(c, dtype))


def add_doubling(method):
    @case(FLOATS, "f32" if method == "linear" else "", name=f"resize_{method}_to_twice_the_size")
    def build(c, dtype):
        x = c.fed(dtype, ["n", 2, "h", "w"])
        return c.apply(ops.Resize(method, "half_pixel", (2 * x.shape[2], 2 * x.shape[3]), "NCHW"), x)


for method in ("nearest", "linear", "cubic"):
    add_doubling(method)
    for coordinates in ("asymmetric", "align_corners", "half_pixel"):
        add_resize(method, coordinates)
