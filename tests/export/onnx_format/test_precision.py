"""ONNX Runtime's approximations and fusions are avoided where a later op would show them."""

import math

import numpy as np
import pytest

from tests.export.onnx_format.harness import build, check, load, op_types, weights
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import ops

DEFINITIONS = {
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "elu": math.expm1,
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "softplus": lambda x: math.log1p(math.exp(x)),
    "tanh": math.tanh,
    "erf": math.erf,
}


def run(make, elements, opset=20):
    return load(to_onnx(build(make, (elements.dtype, elements.shape)), opset))({"x0": elements})["y0"]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-11)])
@pytest.mark.parametrize("function", DEFINITIONS)
def test_a_small_result_keeps_its_digits_before_a_logarithm(function, dtype, tolerance):
    elements = -np.geomspace(1e-12, 12 if function == "gelu" else 60, 200).astype(dtype)
    got = run(lambda b, x: b.elementwise("log", b.elementwise("abs", b.elementwise(function, x))), elements)
    np.testing.assert_allclose(got, [math.log(abs(DEFINITIONS[function](x))) for x in elements.tolist()], 0, tolerance)


def test_tiny_scores_keep_their_order():
    logits = np.random.default_rng(0).uniform(-40, -15, (20, 16)).astype(np.float32)
    got = run(lambda b, x: b.reduce("argmax", b.elementwise("sigmoid", x), [1], keep_dims=False), logits)
    np.testing.assert_array_equal(got, logits.argmax(1))


@pytest.mark.parametrize(("function", "lowest"), [("sigmoid", -40), ("silu", -40), ("gelu", -8)])
def test_a_tail_that_reaches_an_output_keeps_its_digits(function, lowest):
    logits = np.arange(lowest, -3, dtype=np.float32)
    got = run(lambda b, x: b.mul(b.elementwise(function, x), 100), logits)
    np.testing.assert_allclose(got, [100 * DEFINITIONS[function](x) for x in logits.tolist()], 1e-5)


def test_tanh_is_one_where_tensorflows_is():
    elements = np.append(np.arange(8.001, 10, 1e-3, "f"), np.float32(np.inf))
    for sign in (1, -1):
        assert run(
            lambda b, x: b.elementwise("greater_equal", b.elementwise("abs", b.elementwise("tanh", x)), 1),
            sign * elements,
        ).all()


def test_tanh_never_passes_one():
    got = run(lambda b, x: b.elementwise("sqrt", b.sub(1, b.elementwise("tanh", x))), np.arange(7, 10, 1e-3, "f"))
    assert np.isfinite(got).all()


@pytest.mark.parametrize(
    ("function", "written"), [("sigmoid", "Sigmoid"), ("silu", "Sigmoid Mul"), ("elu", "Elu"), ("tanh", "Tanh")]
)
def test_an_ordinary_classifier_keeps_the_native_op(function, written):
    def make(b, x):
        return b.reduce("argmax", b.dot(b.elementwise(function, x), weights(b, 8, 5)), [1])

    assert op_types(check(build(make, [3, 8]))) == [*written.split(), "MatMul", "ArgMax"]


@pytest.mark.parametrize("place", ["before", "after"])
def test_a_division_beside_a_layer_is_not_folded_before_a_discontinuity(place):
    def make(b, x):
        one = b.constant(np.eye(2), np.float32)
        return b.elementwise("floor", b.dot(b.div(x, 41), one) if place == "before" else b.div(b.dot(x, one), 41))

    whole = np.arange(400, dtype=np.float32).reshape(-1, 2)
    np.testing.assert_array_equal(run(make, whole * 41), whole)


def test_a_scale_is_not_folded_into_a_conv_before_a_discontinuity():
    def make(b, x):
        y = b.conv(x, b.constant(np.full((1, 1, 1, 1), 7), np.float32), None, "NCHW", "OIHW")
        return b.elementwise("ceil", b.mul(y, 1 / 49))

    elements = np.arange(0, 7000, 7, np.float32).reshape(1, 1, 10, -1)
    np.testing.assert_array_equal(run(make, elements), np.ceil(elements * 7 * np.float32(1 / 49)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_a_relu_before_a_clip_loads(dtype):
    check(build(lambda b, x: b.elementwise("clip", b.elementwise("relu", x), 0, 1), (dtype, [20])), tolerance=0)


@pytest.mark.parametrize("shape", [(1, 1, 7, 9), (1, 1, "h", "w")])
def test_a_flat_region_keeps_its_level_through_a_resize(shape):
    def make(b, x):
        return b.cast(b.apply(ops.Resize("linear", "half_pixel", (31, 23), "NCHW"), x), "int32")

    resize = load(to_onnx(build(make, list(shape))))
    for level in range(1, 256, 7):
        assert np.unique(resize({"x0": np.full((1, 1, 7, 9), level, np.float32)})["y0"]).tolist() == [level]


@pytest.mark.parametrize("is_discontinuous", [False, True])
def test_a_resize_at_dynamic_dimensions_has_tensorflows_coordinates_before_a_detector(is_discontinuous):
    def make(b, x):
        y = b.apply(ops.Resize("linear", "half_pixel", (31, 23), "NCHW"), x)
        y = b.conv(y, weights(b, 4, 3, 3, 3), None, "NCHW", "OIHW")
        return b.elementwise("greater", y, 0) if is_discontinuous else y

    assert ("Resize" in op_types(to_onnx(build(make, [1, 3, "h", "w"])))) != is_discontinuous


@pytest.mark.parametrize(
    ("function", "value"), [("add", 1e-50), ("sub", 1e-50), ("mul", 1 + 2e-10), ("div", 1 + 2e-10)]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_constant_that_only_float64_tells_from_neutral_is_kept(function, value, order):
    def make(b, x):
        return b.elementwise("abs", b.elementwise(function, *[b.elementwise("abs", x), value][::order]))

    check(build(lambda b, x: make(b, b.mul(x, 1e-49)), ("float64", [5])), tolerance=0)
