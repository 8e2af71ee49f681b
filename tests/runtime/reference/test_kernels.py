import math

import numpy as np
import pytest

from tests.support.loops import conv_loop, pool_loop, transposed_conv_loop
from tf2ir.ir import Builder, ConversionError, Window, ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.parser import parse
from tf2ir.ir.window import data_layout, kernel_layout, reorder
from tf2ir.runtime.reference import KERNELS, arithmetic, evaluate, interpret
from tf2ir.runtime.reference.special import erf, erfc


def test_every_op_and_function_has_a_kernel():
    assert set(KERNELS) == set(ops.ALL_OPS) - {ops.Input, ops.Scan, ops.While, ops.If}
    assert set(arithmetic.FUNCTIONS) == set(FUNCTIONS)


@pytest.mark.parametrize("seed", range(150))
def test_conv_equals_the_loop(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 4))
    strides, dilations, input_dilations, size = (rng.integers(1, 4, rank).tolist() for _ in range(4))
    pads = rng.integers(-2, 5, (rank, 2)).tolist()
    groups, batch_groups = rng.permutation([1, rng.integers(1, 4)]).tolist()
    inputs, outputs = rng.integers(1, 3, 2)
    data = rng.integers(-9, 9, (2 * batch_groups, *rng.integers(2, 6, rank), inputs * groups)).astype(np.float32)
    kernel = rng.integers(-9, 9, (*size, inputs, outputs * groups * batch_groups)).astype(np.float32)
    usual = data_layout(rank, False), kernel_layout(rank, False), data_layout(rank, False)
    layouts = ["".join(rng.permutation(list(layout))) for layout in usual]
    orders = list(map(reorder, usual, layouts))
    op = ops.Conv(Window.of(rank, strides, pads, dilations, input_dilations), *layouts, groups, batch_groups)
    want = conv_loop(data, kernel, strides, pads, dilations, input_dilations, groups, batch_groups)
    got = evaluate(op, [data.transpose(orders[0]), kernel.transpose(orders[1])])
    np.testing.assert_array_equal(got, want.transpose(orders[2]).astype(np.float32), strict=True)


def test_input_dilation_with_a_flipped_kernel_is_the_transposed_conv():
    data, kernel = np.float32([1, 2, 3]).reshape(1, 3, 1), np.float32([1, 10, 100]).reshape(3, 1, 1)
    op = ops.Conv(Window.of(1, pads=[(2, 3)], input_dilations=[2]), "NWC", "WIO", "NWC")
    want = [1, 10, 102, 20, 203, 30, 300, 0]
    assert evaluate(op, [data, kernel[::-1]]).ravel().tolist() == want
    assert transposed_conv_loop(data, kernel, [8], [2], [0], [1]).ravel().tolist() == want


@pytest.mark.parametrize("seed", range(30))
def test_pools_equal_the_loop(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 4))
    size, strides = (rng.integers(1, 4, rank).tolist() for _ in range(2))
    pads = [rng.integers(0, k, 2).tolist() for k in size]
    data = rng.uniform(-9, -1, (2, *rng.integers(3, 7, rank), 2))
    for kind, combine in (("max", np.max), ("mean", np.mean)):
        op = ops.Pool(kind, tuple(size), Window.of(rank, strides, pads), data_layout(rank, False))
        np.testing.assert_allclose(evaluate(op, [data]), pool_loop(data, combine, size, strides, pads), rtol=1e-12)


def test_erf_equals_the_standard_librarys():
    x = np.concatenate([np.linspace(-7, 25, 2001), [0, 1e-300, -1e-9, np.inf, -np.inf, np.nan]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(erf(x), [math.erf(element) for element in x], rtol=1e-13)
        np.testing.assert_allclose(erfc(x), [math.erfc(element) for element in x], rtol=1e-12)


def test_half_precision_accumulates_wide():
    ones = np.ones((1, 4096, 1), np.float16)
    assert evaluate(ops.Conv(Window.of(1), "NWC", "WIO", "NWC"), [ones, ones.reshape(4096, 1, 1)]).item() == 4096
    assert evaluate(ops.Reduce("sum", (1,)), [ones]).item() == 4096


def test_integer_division_rounds_toward_zero_and_mod_follows_the_divisor():
    a, b = np.int32([7, -7, 7, -7]), np.int32([2, 2, -2, -2])
    assert evaluate(ops.Elementwise("div"), [a, b]).tolist() == [3, -3, -3, 3]
    assert evaluate(ops.Elementwise("mod"), [a, b]).tolist() == [1, 1, -1, -1]
    with pytest.raises(ConversionError, match="division by zero"):
        evaluate(ops.Elementwise("div"), [a, b * 0])


def test_an_index_out_of_range_names_the_node():
    graph = parse("x: i32[2] = input('x')\ny = gather(x, x, axis=0) @ origin('pick')\noutput('y', y)")
    with pytest.raises(ConversionError, match="gather 'pick': the index -1 is outside an axis of size 2"):
        interpret(graph, {"x": [0, -1]})


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": np.ones((2, 3), "f4")}, r"'y:0' is not fed; the model takes 'x:0': float32 \[n, 3\], 'y:0'"),
        ({"z": 1}, "no input 'z'; the model takes"),
        ({"x": np.ones((2, 3), "f4"), "x:0": 1}, "fed twice"),
        ({"x": np.ones((2, 3))}, "is float64, but the model expects float32"),
        ({"x": np.ones((2, 4), "f4")}, r"has shape \[2, 4\], but the model expects \[n, 3\]"),
        ({"x": np.ones(2, "f4")}, r"has shape \[2\]"),
        ({"x": np.ones((2, 3), "f4"), "y": np.ones((5, 3), "f4")}, r"expects \[n, 3\] with n=2"),
        ({"x": [[1], [1, 2]]}, "is no array"),
        ([1], "must be a dict"),
    ],
)
def test_wrong_feeds_show_what_was_expected(feeds, message):
    b = Builder()
    graph = b.finish({"sum": b.add(b.input("x:0", "f4", ["n", 3]), b.input("y:0", "f4", ["n", 3]))})
    with pytest.raises(ConversionError, match=message):
        interpret(graph, feeds)
