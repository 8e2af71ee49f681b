"""Resizes give the plain kernel's values, which are TensorFlow's."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import OPSETS, build, check, op_types
from tf2ir.ir import ops

MODES = [
    (method, coordinates)
    for method in ("nearest", "linear", "cubic")
    for coordinates in ("asymmetric", "align_corners", "half_pixel")
]
each_mode = pytest.mark.parametrize(("method", "coordinates"), MODES)


def resized(method, coordinates, lengths, sizes, layout="NCHW", before_a_discontinuity=False):
    """`sizes` is a function of the lengths."""

    def make(b, x):
        spatial = x.shape[2:] if layout == "NCHW" else x.shape[1:3]
        y = b.apply(ops.Resize(method, coordinates, tuple(sizes(*spatial)), layout), x)
        return [y, b.elementwise("greater", y, 99)] if before_a_discontinuity else y

    return build(make, [2, 2, *lengths] if layout == "NCHW" else [2, *lengths, 2])


@each_mode
def test_known_sizes(method, coordinates):
    rng = np.random.default_rng(0)
    for case in range(40):
        lengths = rng.integers(1, 30, 2).tolist()
        sizes = [int(rng.choice([n, 2 * n, 3 * n, 2 * n - 1, n // 2 + 1, *rng.integers(1, 60, 4)])) for n in lengths]
        graph = resized(method, coordinates, lengths, lambda *_, sizes=sizes: sizes, ["NCHW", "NHWC"][case % 2])
        check(graph, opset=int(rng.choice(OPSETS)), by_largest=method == "linear")


@each_mode
@pytest.mark.parametrize(
    "sizes",
    [lambda h, w: (2 * h, 4 * w), lambda h, w: (3 * h, 7 * w), lambda h, w: (22, 1), lambda h, w: (w, h // 2 + 1)],
    ids=["doubled", "odd factors", "fixed", "other"],
)
def test_unknown_sizes(method, coordinates, sizes):
    shapes = [{"h": h, "w": w} for h, w in [(1, 1), (2, 5), (14, 3), (26, 46), (22, 1), (1500, 2)]]
    check(resized(method, coordinates, ["h", "w"], sizes, before_a_discontinuity=True), *shapes)


@pytest.mark.parametrize("coordinates", ["asymmetric", "align_corners", "half_pixel"])
@pytest.mark.parametrize("sizes", [lambda h, w: (22, 1), lambda h, w: (3 * h, w // 2 + 1)])
def test_a_linear_resize_at_dynamic_dimensions_is_within_two_roundings_of_each_coordinate(coordinates, sizes):
    graph = resized("linear", coordinates, ["h", "w"], sizes)
    for h, w in [(1, 1), (14, 3), (26, 46), (1500, 2)]:
        written = op_types(check(graph, {"h": h, "w": w}, tolerance=1e-6 + (h + w) * 2**-22, by_largest=True))
    assert "Resize" in written
    assert len(written) <= 8


def test_a_nearest_resize_from_open_sizes_is_exact_in_six_nodes_an_axis():
    graph = resized("nearest", "half_pixel", ["h", "w"], lambda h, w: (22, 224))
    types = op_types(check(graph, {"h": 26, "w": 1921}, {"h": 1, "w": 1}, tolerance=0))
    assert (len(types), types.count("Reshape"), types.count("Transpose")) == (12 + 4, 2, 2)


@each_mode
def test_a_long_axis_has_tensorflows_rounded_coordinates(method, coordinates):
    check(resized(method, coordinates, [1, 3001], lambda h, w: (1, 4999)))


@pytest.mark.parametrize(
    ("method", "coordinates", "lengths", "sizes"),
    [
        *((method, "half_pixel", ["h", "w"], lambda h, w: (2 * h, 2 * w)) for method in ("nearest", "linear", "cubic")),
        ("nearest", "asymmetric", ["h", "w"], lambda h, w: (3 * h, 3 * w)),
        ("linear", "align_corners", [33, 33], lambda h, w: (513, 513)),
        ("linear", "half_pixel", [20, 30], lambda h, w: (33, 17)),
    ],
)
def test_the_usual_resizes_are_one_node(method, coordinates, lengths, sizes):
    target = "onnxruntime" if (method, coordinates) == ("cubic", "half_pixel") else None
    assert op_types(check(resized(method, coordinates, lengths, sizes), {"h": 5, "w": 6}, target=target)) == ["Resize"]


def test_a_tie_that_float32_breaks_downward_is_gathered():
    # Cell 11 of 22 lies at exactly 13 of 26, but 11 * float32(26 / 22) is below 13.
    assert op_types(check(resized("nearest", "asymmetric", [1, 26], lambda h, w: (1, 22)))) == ["Gather"]


@pytest.mark.parametrize("method", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2)])
def test_a_resize_between_any_transposes_runs(method, order):
    def make(b, x):
        y = b.apply(ops.Resize(method, "half_pixel", (12, 12), "NCHW"), b.elementwise("neg", b.transpose(x, order)))
        return b.transpose(y, (0, 2, 3, 1))

    check(build(make, [2, 3, 6, 6]))
