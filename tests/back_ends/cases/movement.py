"""Leaves, and ops that only move elements."""

import numpy as np

from tests.back_ends.cases.table import ANY, NUMBERS, case, of_kinds
from tf2ir.ir import ops
from tf2ir.ir.dims import minimum


def image(c, dtype, variant=0):
    return c.fed(dtype, ["n", 3, 4, 2], variant)


@case(ANY, essential="i32")
def an_input_as_an_output(c, dtype):
    return image(c, dtype)


@case(ANY, essential="bool i16")
def constants(c, dtype):
    return [c.weights(dtype, 3, 5), c.constant(np.broadcast_to(c.weights(dtype, 2).constant, [50, 2]))]


@case("f16 f32")
def an_infinite_scalar(c, dtype):
    return c.constant(-np.inf, dtype)


@case(of_kinds("i"), essential="i64")
def dims(c, dtype):
    n = image(c, dtype).shape[0]
    return c.dims([[n * 3, 2], [(n - 9) // 2, n]], dtype)


@case(NUMBERS, essential="i64")
def iota(c, dtype):
    return c.apply(ops.Iota(2 * image(c, dtype).shape[0], dtype))


@case(ANY)
def reshape(c, dtype):
    x = c.fed(dtype, ["n", "h", 6])
    return c.reshape(x, [x.shape[1], 2, 3 * x.shape[0]])


@case(ANY)
def dynamic_broadcast(c, dtype):
    x = c.fed(dtype, ["n", "h", 1])
    n, h, _ = x.shape
    first = c.slice_axis(x, 0, 0, minimum(n, 1))
    return [c.apply(ops.DynamicBroadcast((n, h, 2)), y) for y in (x, first)]


@case(ANY)
def transpose(c, dtype):
    return c.transpose(image(c, dtype), (2, 0, 3, 1))


@case(ANY)
def broadcast(c, dtype):
    x = c.fed(dtype, ["n", 1, 3])
    return c.broadcast(x, [2, x.shape[0], c.fed(dtype, [1, "w", 1]).shape[1], 3])


@case(ANY, essential="u8")
def slice_with_steps(c, dtype):
    x = image(c, dtype)
    return c.slice(x, [0, 0, 3, 1], [x.shape[0], 2, 2, 1], [1, 2, -2, 1])


@case(ANY)
def slice_a_dynamic_dimension(c, dtype):
    x = c.fed(dtype, ["n", "h", 6])
    return c.reverse(c.slice_axis(x, 1, 1, x.shape[1] // 2), [1])


def add_pad(mode, essential):
    @case(ANY, essential, name=f"pad_{mode}")
    def build(c, dtype):
        return c.pad(image(c, dtype), [(0, 0), (2, 0), (1, 3), (0, 0)], mode, value=1)


add_pad("constant", "f32")
add_pad("reflect", "f32")
add_pad("symmetric", "u8")


@case(ANY, essential="")
def pad_with_the_edge(c, dtype):
    return c.pad(image(c, dtype), [(0, 0), (0, 0), (1, 1), (0, 1)], "symmetric")


@case(NUMBERS, essential="i32")
def pad_by_a_dynamic_dimension(c, dtype):
    x = c.fed(dtype, ["n", 3])
    return c.pad(x, [(1, 0), (x.shape[0], 2)], value=7)


@case(ANY)
def concat(c, dtype):
    return c.concat([image(c, dtype), c.fed(dtype, ["n", 3, 1, 2]), image(c, dtype, 1)], 2)


@case(ANY, essential="i32")
def concat_with_nothing(c, dtype):
    return c.concat([c.fed(dtype, [0, 3]), c.fed(dtype, ["n", 3])], 0)


@case(ANY, essential="i32")
def gather(c, dtype):
    return c.gather(c.fed(dtype, ["n", 3]), c.given([2, 0, 2, 1], np.int32), 1)


@case(ANY, essential="")
def gather_at_constant_indices(c, dtype):
    x = c.fed(dtype, ["h", 3, "n"])
    return [c.gather(x, c.constant([[3, 0], [3, 1]], np.int64), 0), c.gather(x, c.constant([2, 0], np.int32), 1)]


def add_block_ops(layout, essential):
    @case(ANY, essential, name=f"depth_to_space_{layout}")
    def depth_to_space(c, dtype):
        shape = [{"N": "n", "C": 8, "H": 3, "W": 2}[letter] for letter in layout]
        return c.apply(ops.DepthToSpace(2, layout), c.fed(dtype, shape))

    @case(ANY, essential, name=f"space_to_depth_{layout}")
    def space_to_depth(c, dtype):
        shape = [{"N": "n", "C": 3, "H": 4, "W": 6}[letter] for letter in layout]
        return c.apply(ops.SpaceToDepth(2, layout), c.fed(dtype, shape))


add_block_ops("NHWC", "f32")
add_block_ops("NCHW", "")
