"""Every op in every dtype that the IR allows, on values that fill the dtype's range."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import OPSETS, build, load, op_types
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Builder, Window, ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS, REDUCTIONS
from tf2ir.ir.tensor_type import DTYPES
from tf2ir.runtime.reference import interpret

SHAPE = (2, 4, 6, 6)
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def values(rng, dtype, shape):
    if dtype.kind == "f":
        return (rng.normal(size=shape) * 2).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.7
    limits = np.iinfo(dtype)
    anywhere = rng.integers(limits.min + 1, limits.max, shape, dtype, endpoint=True)
    elements = np.where(rng.random(shape) < 0.5, anywhere, anywhere >> dtype.type(4 * dtype.itemsize))
    return np.where(rng.random(shape) < 0.2, dtype.type(3), elements | dtype.type(rng.integers(2))).astype(dtype)


def every_op(b, dtype):
    """Results by name, which between them use each op and each of its kinds that takes the dtype."""
    x, y, z = (b.input(name, dtype, ("batch", *SHAPE[1:])) for name in "xyz")
    kernel, mask = b.input("kernel", dtype, (4, 2, 2, 3)), b.input("mask", bool, (1, *SHAPE[1:]))
    kind = dtype.kind
    results = {}
    for function, (arity, kinds, _) in FUNCTIONS.items():
        if kind in kinds:
            operands = [mask, x, y] if function == "select" else [x, y, z][:arity]
            if kind != "f" and function in ("div", "mod"):
                operands[1] = b.elementwise("select", b.elementwise("equal", y, 0), 5, y)
            if kind == "i" and function == "pow":
                operands[1] = b.elementwise("max", y, 0)
            results[function] = b.elementwise(function, *operands)
    for reduction, kinds in REDUCTIONS.items():
        if kind in kinds:
            for axes in [[0], [1]] if reduction.startswith("arg") else [[1], [2, 3]]:
                results[f"{reduction} over {axes}"] = b.reduce(reduction, x, axes)
    for target in DTYPES.values():
        fits = b.elementwise("abs", x) if kind == "f" and target.kind == "u" else x
        results[f"cast to {target}"] = b.cast(fits, target)
    for mode in ("constant", "reflect", "symmetric"):
        results[f"{mode} pad"] = b.pad(x, [(0, 0), (1, 0), (2, 3), (0, 1)], mode, value=1)
    results |= {
        "edge pad": b.pad(x, [(0, 0), (0, 0), (1, 1), (0, 1)], "symmetric"),
        "reshape": b.reshape(x, (x.shape[0], 24, 6)),
        "transpose": b.transpose(x, (0, 2, 3, 1)),
        "broadcast": b.broadcast(b.slice_axis(x, 2, 1, 1), x.shape),
        "slice": b.slice_axis(x, 3, 4, 3, -2),
        "concat": b.concat([x, y], 1),
        "gather": b.gather(x, b.constant([3, 0, 3], np.int32), 2),
        "depth_to_space": b.apply(ops.DepthToSpace(2, "NCHW"), x),
        "space_to_depth": b.apply(ops.SpaceToDepth(2, "NCHW"), x),
    }
    if kind == "i":
        results["dims"] = b.dims([[x.shape[0] * 3, 2]], dtype)
    if kind != "b":
        window = Window.of(2, (2, 1), ((1, 0), (1, 2)))
        results |= {
            "iota": b.apply(ops.Iota(x.shape[0] + 3, dtype)),
            "dot": b.dot(x, y),
            "cube": b.elementwise("pow", x, 3),
            "relu6": b.elementwise("clip", x, 0, 6),
            "conv": b.conv(x, kernel, window, "NCHW", "OIHW", 2),
            "transposed conv": b.conv(x, kernel, Window.of(2, input_dilations=(2, 3)), "NCHW", "OIHW", 2),
            "max pool": b.apply(ops.Pool("max", (2, 3), window, "NCHW"), x),
            "nearest": b.apply(ops.Resize("nearest", "half_pixel", (12, 12), "NCHW"), x),
        }
    if kind == "f":
        results |= {
            "mean pool": b.apply(ops.Pool("mean", (2, 3), window, "NCHW"), x),
            "softmax": b.softmax(x, 1),
            "log softmax": b.softmax(x, 2, log=True),
            "leaky_relu of 0.3": b.elementwise("leaky_relu", x, 0.3),
            **{f"normalize {axes}": b.apply(ops.Normalize(axes, 1e-3), x) for axes in [(1,), (3,), (2, 3)]},
        }
        for method in ("linear", "cubic"):
            for sizes in [(12, 12), (7, 11)]:
                results[f"{method} to {sizes}"] = b.apply(ops.Resize(method, "half_pixel", sizes, "NCHW"), x)
    if dtype == np.float32:
        results["fake_quantize"] = b.apply(ops.FakeQuantize(), x, b.elementwise("neg", b.mul(y, y)), b.mul(z, z))
    return results


def differences(got, want):
    """The names of the results that differ: integers at all, floats by more than rounding."""
    assert list(got) == list(want)

    def agree(a, b):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        tolerance = TOLERANCES.get(b.dtype.name)
        return np.array_equal(a, b) if tolerance is None else np.allclose(a, b, tolerance, tolerance, equal_nan=True)

    return [name for name in want if not agree(got[name], want[name])]


def check_every_op(dtype, opset):
    b = Builder()
    graph = b.finish(every_op(b, dtype))
    rng = np.random.default_rng(opset)
    feeds = {name: values(rng, x.dtype, SHAPE if name in "xyz" else x.shape) for name, x in graph.inputs.items()}
    assert differences(load(to_onnx(graph, opset))(feeds), interpret(graph, feeds)) == []


def test_each_core_op_has_a_case_here():
    b = Builder()
    every_op(b, np.dtype(np.float32))
    b.dims([b.input("sized", bool, ["n"]).shape[0]])
    assert set(ops.CORE_OPS) == {type(node.op) for node in b.finish({}).nodes}


@pytest.mark.parametrize("opset", [OPSETS[0], 18, OPSETS[-1]])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_op_in_every_dtype(dtype, opset):
    check_every_op(dtype, opset)


@pytest.mark.parametrize("opset", OPSETS)
def test_every_op_in_every_opset(opset):
    check_every_op(np.dtype(np.float32), opset)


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
    assert op_types(model)[0] == "Cast"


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
