"""The target "tensorrt": its files pass the digest of TensorRT's rules, and give the right values on ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.export.onnx_format.harness import build, load, op_types, weights
from tests.support.graphs import assert_same_outputs, random_feeds
from tests.support.tensorrt_digest import objections
from tf2ir import ConversionError, passes, to_onnx
from tf2ir.export.onnx_format import write_onnx
from tf2ir.export.onnx_format.workarounds.tensorrt import TENSORRT
from tf2ir.ir import ops
from tf2ir.ir.scan import scan
from tf2ir.runtime.reference import interpret

IMAGE = [1, 6, 6, 2]


def cell(b, x):
    op, zeros = ops.Recurrent("gru", ("hard_sigmoid", "tanh")), b.filled(0, np.float32, (1, 2))
    return b.results(b.apply(op, x, weights(b, 3, 6), weights(b, 2, 6), weights(b, 6), zeros))


def suppressed(b, boxes, scores):
    limits = b.constant(4, np.int64), b.constant(0.3, np.float32), b.constant(-0.5, np.float32)
    return b.apply(ops.NonMaxSuppression(b.fresh_size()), boxes, scores, *limits)


def summed_bytes(b, x):
    return b.cast(scan(b, lambda inner, total, row: [inner.add(total, row)], [b.constant([9], x.dtype)], [x])[0], "f4")


def fake_quantized(b, x, low, high, narrow_range=False):
    limits = (b.with_rank(b.constant(limit, np.float32), x.rank) for limit in (low, high))
    return b.apply(ops.FakeQuantize(8, narrow_range), x, *limits)


def cubic(b, x):
    return b.apply(ops.Resize("cubic", "half_pixel", (12, 12), "NHWC"), x)


NEEDS = {
    "missing_tensorrt_ops": build(
        lambda b, x, n: [b.apply(ops.Fft(), x), b.elementwise("clip", n, -3, 9), b.elementwise("bit_and", n, 6)],
        [2, 8, 2],
        ("int32", [9]),
    ),
    "loop_for_sloped_activations": build(cell, [4, 1, 3]),
    "narrow_integers": build(lambda b, x: b.mul(b.transpose(x, (0, 3, 1, 2)), 3), ("uint8", IMAGE)),
    "wide_results_of_bodies": build(summed_bytes, ("uint8", [7, 1])),
    "non_zero_of_floats": build(lambda b, x: b.non_zero(x), ("bool", [3, 4])),
    "bools_as_numbers": build(lambda b, x: [b.reduce("any", x, [0]), b.elementwise("equal", x, x)], ("bool", [2, 9])),
    "integer_running_sum": build(lambda b, x: b.apply(ops.Cumulate(0, "sum"), x), ("int32", [9])),
    "integer_product": build(lambda b, x: b.dot(x, b.constant([[1, -2], [3, 0]], x.dtype)), ("int32", [3, 2])),
    "plain_resize_and_pool": build(cubic, IMAGE),
    "suppress_class_by_class": build(suppressed, [2, 9, 4], [2, 3, 9]),
}
"""For each workaround that the digest can show, a graph that needs it."""


@pytest.mark.parametrize("name", NEEDS)
def test_the_digest_objects_without_a_workaround_and_not_with_it(name, tmp_path):
    graph = NEEDS[name]
    model, feeds = to_onnx(graph, target="tensorrt"), random_feeds(graph)
    assert objections(model) == []
    assert_same_outputs(load(model)(feeds), interpret(graph, feeds), 1e-5)
    write_onnx(graph, path := tmp_path / "model.onnx", target="tensorrt", without=[name, "refuse_for_tensorrt"])
    assert objections(onnx.load(path))


def test_every_workaround_is_shown():
    elsewhere = {"refuse_for_tensorrt", "last_update_wins", "fail_in_expand", "first_state_for_no_steps"}
    elsewhere.add("precise_tails")  # The test of small results on every back end fails without it.
    assert {workaround.name for workaround in TENSORRT.workarounds} == NEEDS.keys() | elsewhere


def test_no_scatter_depends_on_the_order_of_its_updates():
    graph = build(lambda b, *parts: b.apply(ops.Scatter(1, "replace"), *parts), [2, 3], ("int64", [4]), [2, 4])
    model, feeds = to_onnx(graph, target="tensorrt"), random_feeds(graph) | {"x1": np.array([2, 0, 2, 2])}
    assert_same_outputs(load(model)(feeds), interpret(graph, feeds), 0)
    scatters = [node for node in model.graph.node if node.op_type.startswith("Scatter")]
    assert [[x.s for x in node.attribute if x.name == "reduction"] for node in scatters] == [[b"max"]]


def test_a_uint8_image_is_cast_at_once():
    graph = build(lambda b, x: b.cast(b.transpose(x, (0, 3, 1, 2)), np.float32), ("uint8", IMAGE))
    assert op_types(to_onnx(graph, target="tensorrt")) == ["Cast", "Transpose"]


@pytest.mark.parametrize("narrow_range", [False, True])
def test_symmetric_fake_quantization_is_int8_qdq(narrow_range):
    def make(b, x):
        limits = np.float32([1, 2, 3])
        kernel = fake_quantized(b, weights(b, 3, 3, 2, 3), -limits, limits, True)
        return b.conv(fake_quantized(b, x, -127 - (not narrow_range), 127, narrow_range), kernel)

    graph = passes.optimize(build(make, IMAGE))
    model, feeds = to_onnx(graph, qdq=True, target="tensorrt"), {"x0": random_feeds(graph)["x0"] * 90.1}
    assert objections(model) == []
    assert_same_outputs(load(model)(feeds), interpret(graph, feeds), 1e-5, True)
    producers = {node.output[0]: node for node in model.graph.node}
    (conv,) = (node for node in model.graph.node if node.op_type == "Conv")
    assert [op_types(model).count(name) for name in ("QuantizeLinear", "DequantizeLinear")] == [2, 2]
    assert producers[conv.input[1]].op_type == "DequantizeLinear"


@pytest.mark.parametrize(("dtype", "zero"), [("int8", 0), ("int8", -7), ("uint8", 128), ("uint8", 3), ("int16", 5)])
def test_any_zero_point_gives_the_same_integers(dtype, zero):
    def make(b, x):
        parameters = b.constant([0.25], np.float32), b.constant([zero], dtype)
        return b.apply(ops.Dequantize(), b.apply(ops.Quantize("even"), x, *parameters), *parameters)

    graph, feeds = build(make, [801]), {"x0": np.arange(-400, 401, dtype=np.float32) / 8}
    model = to_onnx(graph, target="tensorrt")
    assert objections(model) == []
    assert_same_outputs(load(model)(feeds), interpret(graph, feeds), 0)
    stored = [numpy_helper.to_array(tensor).dtype for tensor in model.graph.initializer]
    assert (np.int8 in stored) == (zero in (0, 128))


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (build(lambda b, x: fake_quantized(b, x, 0, 6), [3]), {"qdq": True}, "zero point other than 0 .* out qdq"),
        (build(lambda b, x: b.add(x, 1), [3]), {"opset": 21}, "opsets up to 20, not 21; use opset=20"),
        (build(lambda b, x: b.add(x, 1), ("int16", [3])), {}, "the input 'x0' is int16"),
        (build(lambda b, x: b.add(x, x), [1] * 9), {}, "the Add: a tensor has 9 axes"),
        (build(lambda b, x: b.results(b.apply(ops.TopK(3840), x)), [4000]), {}, "the TopK: k is 3840"),
        (build(suppressed, [1, 5001, 4], [1, 1, 5001]), {}, "the best 5000 of 5001 boxes"),
        (build(lambda b, x: b.conv(x, weights(b, 1, 1, 1, 1, 2, 2)), [1, 2, 2, 2, 2, 2]), {}, "4 spatial axes"),
    ],
)
def test_what_it_cannot_take_is_refused_by_name(graph, options, message):
    with pytest.raises(ConversionError, match=message):
        to_onnx(graph, target="tensorrt", **options)
    assert objections(to_onnx(graph, target="standard", **options))


def test_float64_has_the_way_out_that_its_error_names():
    graph = build(lambda b, x: b.cast(b.elementwise("exp", b.cast(x, np.float64)), np.float32), [3])
    with pytest.raises(ConversionError, match="float64 in float32; accept that with precision='float32'"):
        to_onnx(graph, target="tensorrt")
    assert objections(to_onnx(passes.to_float32(graph), target="tensorrt")) == []
