"""Where ONNX's dtypes could cost digits. `tests/back_ends/` has every op in every dtype."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import build, load, op_types
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Window, ops
from tf2ir.runtime.reference import interpret


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("function", ["erf", "erfc", "expm1", "log1p"])
def test_small_results_keep_their_digits(function, dtype, tolerance):
    graph = build(lambda b, x: b.elementwise(function, x), (dtype, ["n"]))
    magnitudes = np.concatenate([np.geomspace(1e-20, 1, 200), np.linspace(0, 8, 400), [30, np.inf]])
    feeds = {"x0": np.concatenate([magnitudes, -magnitudes]).astype(dtype)}
    np.testing.assert_allclose(load(to_onnx(graph))(feeds)["y0"], interpret(graph, feeds)["y0"], tolerance)


def test_half_precision_accumulates_wide():
    def make(b, x):
        ones = b.constant(np.ones((1, 1, 4096), np.float16))
        return [b.conv(x, ones, None, "NCW", "OIW"), b.reduce("sum", x, [2]), b.dot(x, b.reshape(ones, (4096, 1)))]

    model = to_onnx(build(make, ("float16", [1, 1, 4096])))
    assert [y.item() for y in load(model)({"x0": np.ones((1, 1, 4096), np.float16)}).values()] == [4096] * 3
    assert op_types(model)[0] == "Conv"


@pytest.mark.parametrize(
    "chain", ["int32 int8 int32", "float32 float16 float32", "float32 int32 float32", "uint8 bool uint8"]
)
def test_a_narrowing_cast_is_not_optimized_away(chain):
    first, narrow, last = chain.split()
    graph = build(lambda b, x: b.add(b.cast(b.cast(b.add(x, 1), narrow), last), 1), (first, [3]))
    feeds = {"x0": np.array([200.123, 3.7, 150.01]).astype(first)}
    np.testing.assert_array_equal(load(to_onnx(graph))(feeds)["y0"], interpret(graph, feeds)["y0"])


@pytest.mark.parametrize("result", ["int32", "float32"])
def test_a_conv_of_bytes_sums_in_its_result_dtype(result):
    op = ops.Conv(Window.of(1), "NCW", "OIW", "NCW", dtype=np.dtype(result))
    graph = build(lambda b, x, kernel: b.apply(op, x, kernel), ("int8", [1, 2, 3]), ("int8", [1, 2, 3]))
    full = np.full((1, 2, 3), -128, np.int8)
    assert load(to_onnx(graph))({"x0": full, "x1": full})["y0"].item() == 6 * 128 * 128


def test_an_integer_product_over_an_unknown_length_wraps():
    run = load(to_onnx(build(lambda b, x: b.reduce("prod", x, [0]), ("int64", ["n"]))))
    for length in (0, 1, 2, 45):
        elements = np.arange(3, 3 + 2 * length, 2)
        assert run({"x0": elements})["y0"] == np.prod(elements)


def test_an_integer_reciprocal_is_rounded_before_it_is_multiplied():
    run = load(to_onnx(build(lambda b, x: b.mul(b.div(1, x), b.add(x, 6)), ("int32", [3]))))
    assert run({"x0": np.array([1, 2, 3], np.int32)})["y0"].tolist() == [7, 0, 0]


def test_a_mean_over_a_large_image_keeps_its_digits():
    image = np.random.default_rng(0).random((1, 1024, 1024, 2), np.float32) + 3
    run = load(to_onnx(build(lambda b, x: b.reduce("mean", x, [1, 2]), [1, "h", "w", 2])))
    np.testing.assert_allclose(run({"x0": image})["y0"].ravel(), image.mean((0, 1, 2), np.float64), 3e-6)
