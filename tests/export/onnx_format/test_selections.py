"""Ops that choose and place elements, and Fourier transforms."""

import numpy as np
import onnx
import pytest

from tests.export.onnx_format.harness import build, check, load, op_types, weights
from tests.support.graphs import assert_close, random_feeds
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Window, ops


def test_no_update_is_lost_where_many_meet():
    def make(b, indices, updates):
        return [b.apply(ops.Scatter(0, kind), b.constant(np.zeros((9, 8), "f")), indices, updates) for kind in KINDS]

    KINDS = ("add", "replace")
    graph = build(make, ("int64", [50_000]), [50_000, 8])
    indices, updates = random_feeds(graph)["x0"], np.arange(400_000, dtype="f").reshape(-1, 8) % 7
    added, replaced = load(to_onnx(graph), threads=2)({"x0": indices, "x1": updates}).values()
    assert added.tolist() == [updates[indices == row].sum(0).tolist() for row in range(9)]
    assert replaced.tolist() == [updates[indices == row][-1].tolist() for row in range(9)]


@pytest.mark.parametrize("index", [-1, -5, 4])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    "make",
    [
        lambda b, x, i: b.gather(x, i, 0),
        lambda b, x, i: b.gather(x, b.elementwise("min", b.add(i, 0), 7), 0),
        lambda b, x, i: b.apply(ops.Scatter(0), x, i, weights(b, 1)),
        lambda b, x, i: b.apply(ops.Scatter(0, "add"), x, i, weights(b, 1)),
    ],
)
def test_an_index_out_of_range_fails(make, dtype, index):
    run = load(to_onnx(build(make, [4], (dtype, [1]))))
    run({"x0": np.ones(4, "f"), "x1": np.array([3], dtype)})
    with pytest.raises(Exception, match=r"(?i)indic"):
        run({"x0": np.ones(4, "f"), "x1": np.array([index], dtype)})


def test_indices_that_cannot_be_negative_are_not_checked():
    def make(b, x):
        _, best = b.results(b.apply(ops.TopK(3), x))
        return b.gather(x, b.add(b.div(best, 2), 1), 0)

    assert op_types(check(build(make, [9]))) == ["Unsqueeze", "TopK", "Squeeze", "Div", "Add", "Gather"]


@pytest.mark.parametrize("count", [0, 1, 30])
def test_non_max_suppression(count):
    def make(b, boxes, scores):
        limits = b.constant(5), b.constant(0.3, "f"), b.constant(-np.inf, "f")
        return b.apply(ops.NonMaxSuppression(b.fresh_size()), boxes, b.elementwise("round", scores), *limits)

    graph = build(make, [2, "n", 4], [2, 3, "n"])
    check(graph, {"n": count})
    assert op_types(check(graph, {"n": count}, target="onnxruntime"))[:2] == ["Round", "NonMaxSuppression"]


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize("threshold", [-9, 9])
def test_layers_on_a_batch_that_the_data_decides(opset, threshold):
    def make(b, images, scores):
        found = b.non_zero(b.elementwise("greater", scores, threshold))
        x = b.gather(images, b.reshape(found, found.shape[:1]), 0)
        count, _, height, _ = x.shape
        window = Window.of(2, (2, 2), [(0, 1)] * 2)
        return [
            b.conv(x, weights(b, 4, 4, 2, 2), window, "NCHW", "OIHW"),
            b.conv(x, weights(b, 4, 4, 2, 2), Window.of(2, input_dilations=(2, 2)), "NCHW", "OIHW"),
            *(b.apply(ops.Pool(kind, (2, 2), window, "NCHW"), x) for kind in ("max", "mean")),
            *(b.apply(ops.Resize(method, "half_pixel", (7, 9), "NCHW"), x) for method in ("nearest", "linear")),
            *(b.apply(ops.Normalize(axes, 1e-3), x) for axes in [(3,), (2, 3)]),
            *(b.reduce(kind, x, axes) for kind in ("sum", "max", "prod", "mean") for axes in ([0], [1], [2, 3])),
            *(b.reduce(kind, b.elementwise("greater", x, 0), [0]) for kind in ("any", "all")),
            *(b.reduce(kind, b.cast(x, "int32"), [0]) for kind in ("sum", "min")),
            b.reduce("argmax", x, [1]),
            b.softmax(x, 1),
            b.pad(x, [(1, 0), (0, 0), (0, 0), (0, 1)], value=2),
            b.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect"),
            b.dot(b.transpose(x, (2, 1, 3, 0)), b.transpose(x, (2, 1, 0, 3))),
            b.add(b.dot(b.reshape(x, (count * height * 4, 6)), weights(b, 6, 2)), weights(b, 2)),
            b.reshape(x, (height, 24, count)),
            b.apply(ops.DepthToSpace(2, "NCHW"), x),
            b.elementwise("leaky_relu", x, weights(b, 4, 1, 1)),
            b.add(b.mul(x, weights(b, 4, 1, 1)), weights(b, 1, 4, 1, 1)),
            b.reverse(x, [0]),
        ]

    check(build(make, [3, 4, "h", 6], [3]), {"h": 4}, opset=opset)


@pytest.mark.parametrize("opset", [13, 17, 20])
@pytest.mark.parametrize("shape", [(16,), (3, 400), (2, 0, 8), (2, 2, "n")])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-12)])
def test_fourier_transforms(shape, opset, dtype, tolerance):
    graph = build(lambda b, x: [b.apply(ops.Fft(inverse), x) for inverse in (False, True)], (dtype, [*shape, 2]))
    feeds, model = random_feeds(graph, n=30), to_onnx(graph, opset)
    for got, transform in zip(load(model)(feeds).values(), (np.fft.fft, np.fft.ifft), strict=True):
        want = transform(feeds["x0"] @ np.array([1, 1j]))
        assert_close(got, np.stack([want.real, want.imag], -1), tolerance)
    assert ("DFT" in op_types(model)) == (opset >= 17 and 0 not in shape)


def test_top_k_survives_onnx_runtimes_quantiser(tmp_path):
    from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static

    gains = np.diag(np.arange(1, 21, dtype="f"))
    model = to_onnx(build(lambda b, x: b.results(b.apply(ops.TopK(5), b.dot(x, b.constant(gains)))), [1, 20]))
    onnx.save(model, tmp_path / "m.onnx")
    feeds = {"x0": np.ones((1, 20), "f")}

    class Once(CalibrationDataReader):
        def get_next(self, left=[feeds]):  # noqa: B006
            return left.pop() if left else None

    quantize_static(tmp_path / "m.onnx", tmp_path / "static.onnx", Once())
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "dynamic.onnx")
    for name in ("static.onnx", "dynamic.onnx"):
        assert load(tmp_path / name)(feeds)["y1"].tolist() == [[19, 18, 17, 16, 15]]


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
def test_the_columns_of_an_image_are_gathered_element_by_element(dtype):
    graph = build(lambda b, x, i: b.gather(x, i, 3), (dtype, ["n", 2, 3, "w"]), ("int32", ["m"]))
    model = check(graph, *({"n": n, "w": w, "m": m} for n, w, m in [(2, 9, 5), (0, 9, 5), (2, 9, 0), (2, 0, 0)]))
    assert "GatherElements" in op_types(model)
    for index in (-1, 9):
        with pytest.raises(Exception, match="GatherElements"):
            load(model)({"x0": np.ones((1, 2, 3, 9), dtype), "x1": np.int32([0, index])})
