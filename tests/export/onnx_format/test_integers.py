"""Quantised integers as QuantizeLinear and DequantizeLinear: within a step of the exact kernels, and fused."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.export.onnx_format.harness import build, check, load, load_in_openvino, op_types
from tf2ir.export.onnx_format import targets, to_onnx
from tf2ir.ir import Window, ops
from tf2ir.runtime.reference import interpret

I8, U8, I16 = map(np.dtype, (np.int8, np.uint8, np.int16))


def levels(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def zero_of(dtype):
    return {I8: -20, U8: 110, I16: 0}[dtype]


def quantization(dtype, scale, margin=0):
    limits = np.iinfo(dtype)
    return dtype, scale, zero_of(dtype), int(limits.min) + margin, int(limits.max) - margin


def layer(b, x, kind, channels=4, per_channel=True, margin=0):
    """As the TFLite reader builds it, channels last."""
    total = np.dtype(np.int64 if x.dtype == I16 else np.int32)
    narrow = total if "dense" in kind else I16
    data = b.sub(b.cast(x, narrow), zero_of(x.dtype)) if zero_of(x.dtype) else b.cast(x, narrow)
    groups = x.shape[-1] if kind == "depthwise" else 2 if "grouped" in kind else 1
    shape = (x.shape[-1], channels) if "dense" in kind else (3, 3, x.shape[-1] // groups, channels)
    weights = b.constant(levels(U8, *shape) - np.int16(100) if x.dtype == U8 else levels(I8, *shape), narrow)
    if "dense" in kind:
        sums = b.dot(data, weights)
    else:
        window = Window.of(2, None, [(1, 1)] * 2, None, (2, 2) if "transposed" in kind else None)
        sums = b.apply(ops.Conv(window, "NHWC", "HWIO", "NHWC", groups, dtype=total), data, weights)
    sums = b.add(sums, b.constant(levels(I16, channels) // 8, total))
    factor = np.linspace(1, 2, channels if per_channel else 1).reshape((1,) * (x.rank - 1) + (-1,)) / 1000
    return b.apply(ops.Requantize(*quantization(x.dtype, 0.06, margin), 0.05), sums, b.constant(factor))


def within_a_step(graph, steps=1, **options):
    model = to_onnx(graph, **options)
    shapes = {name: [3 if str(n) == "n" else n for n in x.shape] for name, x in graph.inputs.items()}
    feeds = {name: levels(x.dtype, *shapes[name]) for name, x in graph.inputs.items()}
    for got, want in zip(load(model)(feeds).values(), interpret(graph, feeds).values(), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert len(np.unique(want)) > 3
        assert np.abs(got.astype(float) - want).max() <= steps
    return model


def optimized(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


def after_fusion(model, folder):
    return Counter(op_types(optimized(model, folder)))


@pytest.mark.parametrize("kind", ["conv", "depthwise", "grouped", "transposed", "grouped transposed", "dense"])
@pytest.mark.parametrize(("dtype", "opset"), [(I8, 11), (I8, 18), (I8, 28), (U8, 12), (U8, 13), (I16, 18), (I16, 21)])
def test_a_layer_is_a_float_one_on_weights_of_one_byte(kind, dtype, opset):
    def make(b, x):
        return [layer(b, x, kind, 8, per_channel=dtype != U8, margin=margin) for margin in (0, 70)]

    model = within_a_step(build(make, (dtype, ["n", 5, 6, 4])), opset=opset)
    assert {"Conv", "ConvTranspose", "Gemm"} & set(op_types(model))
    assert {x.data_type for x in model.graph.initializer if np.prod(x.dims) > 16} == {onnx.TensorProto.UINT8}


@pytest.mark.parametrize("dtype", [I8, U8])
def test_a_network_fuses_to_integer_kernels(dtype, tmp_path):
    def make(b, x):
        y = b.pad(layer(b, x, "conv"), [(0, 0), (1, 1), (0, 0), (0, 0)], value=zero_of(dtype))
        y = b.apply(ops.Pool("max", (2, 2), Window.of(2), "NHWC"), y)
        add = ops.Quantized(*quantization(dtype, 0.1), ops.Elementwise("add"), (0.06, 0.06), (zero_of(dtype),) * 2)
        y = b.concat([b.apply(add, y, layer(b, y, "depthwise")), b.elementwise("clip", y, 0, 99)], 3)
        return layer(b, b.reshape(layer(b, y, "conv", 2), (2, 60)), "dense", 9)

    model = within_a_step(build(make, (dtype, [2, 5, 6, 4])), steps=3)
    fused = after_fusion(model, tmp_path)
    assert [fused[op] for op in ("QLinearConv", "QLinearAdd", "QGemm")] == [3, 1, 1]
    assert fused["QuantizeLinear"] == (2 if dtype == I8 else 0)  # int8 ends are shifted
    assert op_types(model).count("Transpose") == 2


def wide_network(b, x):
    y = layer(b, layer(b, x, "conv", 64, per_channel=x.dtype != U8), "depthwise", 64, per_channel=False)
    return layer(b, y, "dense", 9)


def with_its_condition(model):
    """The model, with the condition of its `If` as a last output."""
    (choice,) = (node for node in model.graph.node if node.op_type == "If")
    shown = onnx.ModelProto.FromString(model.SerializeToString())
    shown.graph.output.append(onnx.helper.make_tensor_value_info(choice.input[0], onnx.TensorProto.BOOL, []))
    return shown


def saturates():
    """Whether ONNX Runtime's kernel for int8 weights does so on this processor."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        product (uint8[2, 2] x, int8[2, 2] w) => (int32[2, 2] y) { y = MatMulInteger(x, w) }""")
    return load(model)({"x": np.full((2, 2), 255, U8), "w": np.full((2, 2), 127, I8)})["y"].min() < 2 * 255 * 127


@pytest.mark.parametrize(("dtype", "opset"), [(I8, 13), (I8, 21), (U8, 18)])
def test_weights_become_int8_where_their_sums_are_exact(dtype, opset, tmp_path):
    graph = build(wide_network, (dtype, ["n", 3, 2, 32]))
    model, feeds = within_a_step(graph, steps=3, opset=opset), {"x0": levels(dtype, 3, 3, 2, 32)}
    assert {x.data_type for x in model.graph.initializer if np.prod(x.dims) > 64} == {onnx.TensorProto.UINT8}
    taken = load(model)(feeds)["y0"]
    for signed in (not saturates(), False):
        fused = optimized(model, tmp_path)
        assert [op_types(fused).count(op) for op in ("QLinearConv", "QGemm", "If")] == [2, 1, 0]
        kinds = {x.data_type for x in fused.graph.initializer if np.prod(x.dims) > 64}
        assert kinds == {onnx.TensorProto.INT8 if signed else onnx.TensorProto.UINT8}
        np.testing.assert_array_equal(load(model)(feeds)["y0"], taken)
        for node in model.graph.node:  # The next round takes the branch of a processor that saturates.
            node.op_type = node.op_type.replace("Equal", "Less")
            if node.op_type == "Less":
                node.input[1] = node.input[0]


def test_openvino_keeps_unsigned_weights():
    """It saturates too without VNNI, but folds constants with other kernels."""
    model = with_its_condition(to_onnx(build(wide_network, (I8, [1, 3, 2, 32]))))
    *_, is_signed = load_in_openvino(model)({"x0": levels(I8, 1, 3, 2, 32)}).values()
    assert not is_signed


@pytest.mark.parametrize("target", ["standard", "openvino", "opencv", "tract"])
def test_other_targets_have_no_choice_of_weights(target):
    assert "If" not in op_types(to_onnx(build(wide_network, (I8, [1, 3, 2, 32])), target=target))


def test_a_nearest_resize_stays_in_8_bits(tmp_path):
    def make(b, x):
        return layer(b, b.apply(ops.Resize("nearest", "half_pixel", (10, 12), "NHWC"), layer(b, x, "conv")), "conv")

    fused = after_fusion(within_a_step(build(make, (I8, [2, 5, 6, 4])), steps=2), tmp_path)
    assert (fused["Resize"], fused["QLinearConv"], fused["QuantizeLinear"]) == (1, 2, 2)


@pytest.mark.parametrize(("depth", "parts"), [(500, 1), (600, 2), (4001, 8)])
@pytest.mark.parametrize("kind", ["Conv", "MatMul"])
@pytest.mark.parametrize("result", [np.int32, np.float32])
def test_sums_of_bytes_are_taken_in_floats_in_parts_that_are_exact(depth, parts, kind, result):
    def make(b, x, zero):
        data, weights = b.sub(b.cast(x, I16), b.cast(zero, I16)), np.full((depth, 3), 127, I16)
        weights[::7], weights[:, 2] = 125, -weights[:, 1]
        if kind == "MatMul":
            return b.cast(b.dot(b.cast(data, np.int32), b.constant(weights, np.int32)), result)
        op = ops.Conv(Window.of(1), "NWC", "WIO", "NWC", dtype=np.dtype(np.int32))
        return b.cast(b.apply(op, data, b.constant(weights[None])), result)

    graph = build(make, (I8, [3, 2, depth]), (I8, [3, 1, 1]))
    feeds = {"x0": levels(I8, 3, 2, depth), "x1": np.int8([-128, 127, 5]).reshape(3, 1, 1)}
    feeds["x0"][:2, 0] = [[127], [-128]]
    model = to_onnx(graph)
    np.testing.assert_array_equal(load(model)(feeds)["y0"], interpret(graph, feeds)["y0"], strict=True)
    assert op_types(model).count(kind) == parts


def test_the_largest_products_do_not_saturate():
    def make(b, x):
        sums = b.dot(b.sub(b.cast(x, np.int32), -128), b.constant(np.full((64, 4), 127, np.int32)))
        return b.apply(ops.Requantize(I8, 1.0, 0, -128, 127, 1.0), sums, b.constant([[100 / (64 * 127 * 255)]]))

    assert load(to_onnx(build(make, (I8, [1, 64]))))({"x0": np.full((1, 64), 127, I8)})["y0"].tolist() == [[100] * 4]


@pytest.mark.parametrize(
    "inner", [ops.Elementwise("rsqrt"), ops.Resize("linear", "half_pixel", (7, 9), "NCHW")], ids=str
)
def test_what_tflite_computes_coarsely_in_16_bits_is_exact(inner):
    op = ops.Quantized(*quantization(I16, 1e-3), inner, (1e-3,), (0,))
    within_a_step(build(lambda b, x: b.apply(op, b.elementwise("max", x, 1)), (I16, ["n", 2, 3, 5])), steps=0)


def test_a_product_of_two_activations():
    def make(b, x):
        centred = b.sub(b.cast(x, np.int32), 3)
        sums = b.dot(centred, b.transpose(centred, (0, 2, 1)))
        return b.apply(ops.Requantize(*quantization(I8, 2.0), 0.05), sums, b.constant([[[0.02]]]))

    written = op_types(within_a_step(build(make, (I8, [2, 5, 6]))))
    assert written[written.index("MatMul") - 1 :][:3] == ["DequantizeLinear", "MatMul", "QuantizeLinear"]


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize(
    "inner", [*map(ops.Elementwise, ["add", "mul", "leaky_relu", "abs"]), ops.Reduce("mean", (1, 2))], ids=str
)
def test_other_ops_compute_in_floats(inner, dtype):
    def make(b, x):
        slopes = [b.constant(levels(dtype, 1, 1, 1, 4))] * (inner.arity is None and inner.function != "abs")
        scale, count = 4 / 2 ** (8 * dtype.itemsize), 1 + len(slopes)
        op = ops.Quantized(*quantization(dtype, scale * 0.7, 9), inner, (scale,) * count, (zero_of(dtype),) * count)
        return b.apply(op, x, *slopes)

    assert len(op_types(within_a_step(build(make, (dtype, [3, 2, 6, 4])), steps=2))) < 15


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize("opset", [11, 18, 28])
def test_quantize_and_dequantize(dtype, opset):
    def make(b, x):
        zero, scales = b.constant([[zero_of(dtype)]], dtype), b.constant([[0.01, 0.02, 0.03]], "f")
        whole, per_channel = (b.apply(ops.Quantize(), x, scale, zero) for scale in (b.constant([[0.01]], "f"), scales))
        stored = b.apply(ops.Dequantize(), b.constant(levels(dtype, 3, 3)), scales, zero)
        return [whole, per_channel, b.apply(ops.Dequantize(), whole, b.constant([[2]], "f"), zero), b.dot(x, stored)]

    check(build(make, [40, 3]), opset=opset, tolerance=1e-6)


@pytest.mark.parametrize("largest", [127, 30000])
def test_an_integer_conv_without_a_grid_is_exact(largest):
    def make(b, x):
        kernel = b.constant(np.clip(levels(I16, 2, 2, 9, 3), -largest, largest))
        return b.apply(ops.Conv(Window.of(2), "NHWC", "HWIO", "NHWC", dtype=np.dtype(np.int64)), x, kernel)

    model = within_a_step(build(make, (I16, [2, 4, 4, 9])), steps=0)
    assert ("Conv" in op_types(model)) == (largest == 127)


def test_the_decomposition_of_a_pool_has_a_conv_in_another_layout(monkeypatch):
    monkeypatch.setattr(targets, "RULES", [rule for rule in targets.RULES if rule.applies_to is not ops.Quantized])
    pool = ops.Pool("mean", (5, 3), Window.of(2, (2, 3)), "NCHW")
    op = ops.Quantized(*quantization(I8, 0.1), pool, (0.1,), (zero_of(I8),))
    within_a_step(build(lambda b, x: b.apply(op, x), (I8, [2, 2, 7, 9])), steps=0)


def test_a_mean_onto_a_much_finer_quantization():
    op = ops.Quantized(np.dtype(np.int8), 1e-4, 0, -128, 127, ops.Reduce("mean", (2, 3)), (1.0,), (0,))
    elements = np.int8([[[[3, -3], [1, -1]], [[0, 0], [0, 1]]]])
    model = to_onnx(build(lambda b, x: b.apply(op, x), (np.int8, elements.shape)))
    assert load(model)({"x0": elements})["y0"].ravel().tolist() == [0, 127]
