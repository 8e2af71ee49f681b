"""The forms that ONNX Runtime runs faster: where they are written, and that they keep the values."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import (
    OTHER_ENGINES,
    attributes,
    build,
    check,
    load,
    nodes_of,
    op_types,
    run_on,
    weights,
)
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Window, ops
from tf2ir.ir.dims import maximum
from tf2ir.runtime.reference import interpret


def layer(b, x, outputs, *taps, **window):
    y = b.conv(x, weights(b, *taps, x.shape[-1], outputs), Window.of(len(taps), **window))
    return b.add(y, weights(b, outputs))


def kernel_shapes(model):
    return [attributes(node)["kernel_shape"] for node in nodes_of(model, "Conv")]


def prelu(b, x, slopes):
    return b.elementwise("leaky_relu", x, b.constant(slopes, np.float32))


@pytest.mark.parametrize("slope_shape", [(5,), (16, 17, 5)])
def test_a_large_prelu_is_relus_with_the_same_bits(slope_shape):
    slopes = np.resize([0.3, -1.7, 1e-9, 2.5, 1], slope_shape)
    graph = build(lambda b, x: prelu(b, x, slopes), ["n", 16, 17, 5])
    feeds = random_feeds(graph, n=2)
    feeds["x0"][0, 0, :5] = np.float32([0, np.inf, -np.inf, 1e-40, -3e37])[:, None]
    model = to_onnx(graph)
    assert "PRelu" not in op_types(model)
    np.testing.assert_array_equal(load(model)(feeds)["y0"], interpret(graph, feeds)["y0"])
    assert op_types(to_onnx(graph, target="openvino")) == ["PRelu"]


@pytest.mark.parametrize(("side", "slopes"), [(4, [0.1, 0.2]), (32, [0.1, np.inf])])
def test_a_small_prelu_stays_and_so_does_an_infinite_slope(side, slopes):
    assert op_types(to_onnx(build(lambda b, x: prelu(b, x, slopes), [1, side, side, 2]))) == ["PRelu"]


def selu_and_mish(b, x):
    below = b.mul(b.elementwise("expm1", x), 1.75)
    selu = b.elementwise("select", b.elementwise("less", x, 0), below, b.mul(x, 1.05))
    return [selu, b.mul(x, b.elementwise("tanh", b.elementwise("softplus", x)))]


@pytest.mark.parametrize("engine", ["onnxruntime", *OTHER_ENGINES])
def test_selu_and_mish_keep_the_digits_of_small_results(engine, tmp_path):
    sizes = np.concatenate([np.geomspace(1e-30, 80, 500), np.linspace(0.001, 3, 500)])
    x = np.float32([[*-sizes, *sizes, 0, 1e30]])
    model = to_onnx(build(selu_and_mish, list(x.shape)))
    assert not {"Where", "Softplus"} & set(op_types(model))
    selu, mish = run_on(engine, model, {"x0": x}, tmp_path)
    x = x.astype(np.float64)
    np.testing.assert_allclose(selu, np.where(x < 0, 1.75 * np.expm1(np.minimum(x, 0)), 1.05 * x), rtol=5e-7)
    np.testing.assert_allclose(mish, x * np.tanh(np.logaddexp(0, x)), rtol=5e-7)


def test_selu_and_mish_stay_before_a_discontinuity():
    graph = build(lambda b, x: [b.elementwise("floor", y) for y in selu_and_mish(b, x)], [1, 2000])
    assert {"Where", "Softplus"} <= set(op_types(to_onnx(graph, target="onnxruntime")))


@pytest.mark.parametrize(
    ("outputs", "taps", "window", "segment"),
    [
        (1, (5, 3), {"pads": [(2, 2), (1, 1)]}, [1, 3]),
        (3, (3, 5), {"pads": [(0, 1), (4, 0)], "strides": [2, 1]}, [3, 1]),
        (2, (4, 1), {"pads": [(5, 1), (0, 0)], "dilations": [2, 1], "strides": [2, 3]}, [1, 1]),
        (1, (3, 3), {"strides": [2, 2]}, [3, 3]),
        (16, (5, 3), {}, [5, 3]),
    ],
)
def test_a_conv_with_few_outputs_is_cut_into_segments(outputs, taps, window, segment):
    graph = build(lambda b, x: layer(b, x, outputs, *taps, **window), ["n", "h", "w", 32])
    model = check(graph, {"n": 2, "h": 9, "w": 12}, {"n": 1, "h": 5, "w": 5}, {"n": 0, "h": 6, "w": 7})
    assert kernel_shapes(model) == [segment]


def test_data_that_is_long_enough_only_for_a_segment_fails():
    graph = build(lambda b, x: layer(b, x, 1, 7, 3), [1, "h", 40, 32])
    model = check(graph, {"h": 7})
    assert kernel_shapes(model) == [[1, 3]]
    with pytest.raises(Exception, match="the kernel must fit the data"):
        load(model)(random_feeds(graph, h=5))


def test_the_segments_of_a_long_filter_sum_whole_numbers_exactly():
    taps = np.arange(64, dtype=np.float32).reshape(64, 1, 1) - 20
    graph = build(lambda b, x: b.conv(x, b.constant(taps), Window.of(1, [2], [(31, 30)])), [1, 9001, 1])
    feeds, model = {"x0": np.round(100 * random_feeds(graph)["x0"])}, to_onnx(graph)
    assert kernel_shapes(model)[0][-1] < 64
    np.testing.assert_array_equal(load(model)(feeds)["y0"], interpret(graph, feeds)["y0"])


def test_a_blur_before_a_discontinuity_stays_one_sum():
    def make(b, x):
        return b.elementwise("floor", b.conv(x, b.constant(np.full((9, 9, 3, 1), 1 / 243, np.float32))))

    assert kernel_shapes(to_onnx(build(make, [1, 100, 100, 3]))) == [[9, 9]]


@pytest.mark.parametrize(("width", "pads"), [(13, [2, 0, 3, 0]), (50, [2, 4, 3, 3])])
def test_a_wide_kernel_on_a_narrow_image_has_its_columns_padded_first(width, pads):
    def make(b, x):
        return layer(b, x, 16, 5, 7, pads=[(2, 3), (4, 3)], strides=[1, 2])

    (conv,) = nodes_of(check(build(make, ["n", "h", width, 16]), {"n": 2, "h": 6}), "Conv")
    assert attributes(conv)["pads"] == pads


def sequence_net(b, x):
    y = b.elementwise("relu", layer(b, x, 32, 5, pads=[(4, 0)]))
    y = b.apply(ops.Pool("max", (2,), Window.of(1, [2]), "NWC"), b.concat([y, x], 2))
    return b.mul(layer(b, y, 16, 3, dilations=[2]), b.reduce("mean", layer(b, y, 16, 1), [1]))


def test_a_chain_of_1d_layers_runs_as_one_row_of_an_image():
    model = check(build(sequence_net, ["n", "length", 16]), {"n": 2, "length": 21}, {"n": 1, "length": 10})
    assert kernel_shapes(model) == [[1, 5], [1, 3], [1, 1]]
    assert all(len(node.input) == 3 for node in nodes_of(model, "Conv"))
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    assert [makers[nodes_of(model, name)[0].input[0]] for name in ("Relu", "MaxPool")] == ["Conv", "Concat"]


def test_an_image_of_one_column_runs_as_one_row():
    def make(b, x):
        y = b.elementwise("relu", layer(b, x, 32, 5, 1, pads=[(3, 1), (0, 0)], strides=[2, 1]))
        y = b.apply(ops.Pool("max", (3, 1), Window.of(2, [2, 1], [(0, 1), (0, 0)]), "NHWC"), y)
        y = layer(b, y, 16, 2, 1, dilations=[2, 1])
        return [b.mul(y, weights(b, 4, 1)), layer(b, y, 16, 3, 3, pads=[(1, 1)] * 2)]

    model = check(build(make, ["n", "length", 1, 32]), {"n": 2, "length": 21}, by_largest=True)
    assert kernel_shapes(model) == [[1, 5], [1, 2], [3, 3]]
    assert attributes(nodes_of(model, "MaxPool")[0])["kernel_shape"] == [1, 3]


@pytest.mark.parametrize(
    ("taps", "window", "flat"),
    [
        ((3, 3, 3), {"pads": [(1, 1)] * 3}, [[3, 3]] * 3),
        ((3, 2, 1), {"pads": [(2, 1), (0, 3), (0, 0)], "dilations": [2, 3, 1], "strides": [1, 1, 2]}, [[3, 1]] * 2),
        ((1, 4, 3), {"pads": [(0, 0), (2, 1), (0, 2)]}, [[4, 3]]),
        ((3, 1, 1), {}, [[3, 1]]),
        ((3, 3, 3), {}, [[3, 3, 3]]),
        ((3, 3, 3), {"pads": [(1, 1)] * 3, "strides": [2, 1, 1]}, [[3, 3, 3]]),
    ],
)
def test_a_volume_is_a_tall_image(taps, window, flat):
    graph = build(lambda b, x: b.elementwise("relu", layer(b, x, 12, *taps, **window)), ["n", "d", 7, "w", 16])
    model = check(graph, {"n": 2, "d": 5, "w": 4}, {"n": 1, "d": 3, "w": 9}, by_largest=True)
    assert kernel_shapes(model) == flat


def classes(b, x, count):
    scores = b.softmax(layer(b, x, count, 1, 1))
    return [b.reduce("argmax", scores, [3], keep_dims=False), b.reduce("max", scores, [3], keep_dims=False)]


def test_many_classes_go_last_by_one_transpose():
    graph = build(lambda b, x: classes(b, x, 30), ["n", "h", "w", 3])
    model = check(graph, {"n": 2, "h": 5, "w": 7})
    assert op_types(model).count("Transpose") == 2  # The other one is the input's.
    assert [attributes(nodes_of(model, name)[0])["axis"] for name in ("Softmax", "ArgMax")] == [1, 3]
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    assert makers[nodes_of(model, "Softmax")[0].input[0]] == "Reshape"


def test_a_small_image_keeps_the_fewest_transposes():
    model = check(build(lambda b, x: classes(b, x, 30), [1, 8, 8, 3]))
    assert op_types(model).count("Transpose") == 1


def test_probabilities_that_round_to_a_tie_give_the_first_class():
    graph = build(lambda b, x: b.reduce("argmax", b.softmax(x, 1), [1]), [1, 20, 32, 32])
    logits = np.broadcast_to(np.arange(20, dtype=np.float32)[:, None, None] * 1e-10, (1, 20, 32, 32))
    assert not load(to_onnx(graph))({"x0": np.ascontiguousarray(logits)})["y0"].any()


@pytest.mark.parametrize("log", [False, True])
def test_a_softmax_of_few_classes_works_on_their_planes(log):
    graph = build(lambda b, x: b.softmax(b.mul(x, 30), 1, log), ["n", 3, "h", "w"])
    model = check(graph, {"n": 2, "h": 5, "w": 7}, {"n": 1, "h": 0, "w": 2})
    assert not {"Softmax", "LogSoftmax", "Transpose", "ReduceMax", "ReduceSum"} & set(op_types(model))


@pytest.mark.parametrize("kind", ["sum", "mean"])
@pytest.mark.parametrize("shape", [["n", 40, "h", "w"], ["n", "h", 40, 20]])
def test_a_sum_with_a_stride_is_a_product(kind, shape):
    graph = build(lambda b, x: b.reduce(kind, x, [shape.index(40)]), shape)
    model = check(graph, {"n": 2, "h": 3, "w": 5}, {"n": 0, "h": 3, "w": 5}, {"n": 1, "h": 0, "w": 1})
    assert "MatMul" in op_types(model)


@pytest.mark.parametrize(("size", "mode"), [(15, b"asymmetric"), (20, b"asymmetric"), (8, b"half_pixel")])
def test_repeated_pixels_take_the_fast_resize(size, mode):
    graph = build(lambda b, x: b.apply(ops.Resize("nearest", "half_pixel", (size, 10), "NCHW"), x), [1, 2, 5, 5])
    (resize,) = nodes_of(check(graph), "Resize")
    assert attributes(resize)["coordinate_transformation_mode"] == mode


@pytest.mark.parametrize("coordinates", ["align_corners", "half_pixel", "asymmetric"])
def test_a_small_quantized_image_is_enlarged_by_two_products(coordinates):
    op = ops.Quantized(
        np.dtype(np.uint8), 0.1, 3, 0, 255, ops.Resize("linear", coordinates, (65, 70), "NCHW"), (0.1,), (3,)
    )
    graph = build(lambda b, x: b.apply(op, x), ("uint8", ["n", 3, 5, 7]))
    feeds = {"x0": np.random.default_rng(0).integers(0, 256, (2, 3, 5, 7), np.uint8)}
    model, plain = to_onnx(graph), to_onnx(graph, target="standard")
    assert op_types(model).count("MatMul") == 2
    errors = [np.abs(load(x)(feeds)["y0"] - interpret(graph, feeds)["y0"].astype(int)) for x in (model, plain)]
    assert errors[0].max() <= errors[1].max()
    assert errors[0].mean() <= errors[1].mean() + 0.005


@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel"])
def test_an_exact_resize_gathers_whole_rows(batch, method, coordinates):
    def make(b, x):
        scaled = b.sub(b.mul(b.cast(x, np.float32), 0.75), 3)
        return b.elementwise("floor", b.apply(ops.Resize(method, coordinates, (60, 70), "NHWC"), scaled))

    graph = build(make, ("uint8", [batch, "h", "w", 3]))
    model = to_onnx(graph)
    assert not {"GatherElements", "Resize"} & set(op_types(model))
    assert max(attributes(node)["axis"] for node in nodes_of(model, "Gather")) < 3
    for size in [(37, 101), (90, 1)]:
        feeds = {"x0": np.random.default_rng(0).integers(0, 256, (1 if batch == 1 else 2, *size, 3), np.uint8)}
        np.testing.assert_array_equal(load(model)(feeds)["y0"], interpret(graph, feeds)["y0"])


def spectrogram(b, x, length, bins, window=np.hanning):
    frames = b.pad_axis(b.mul(x, b.constant(window(x.shape[-1]), x.dtype)), 2, (0, length - x.shape[-1]))
    real = b.reshape(frames, (*frames.shape, 1))
    spectrum = b.apply(ops.Fft(), b.concat([real, b.filled(0, x.dtype, real.shape)], 3))
    return [b.slice(spectrum, (0, 0, 0, part), (*x.shape[:2], bins, 1)) for part in (0, 1)]


@pytest.mark.parametrize(
    ("dtype", "length", "bins"), [("float32", 512, 257), ("float32", 400, 400), ("float64", 1024, 513)]
)
def test_a_spectrogram_is_two_rounds_of_products(dtype, length, bins):
    graph = build(lambda b, x: spectrogram(b, x, length, bins), (dtype, ["n", 3, 400]))
    model, feeds = to_onnx(graph), random_feeds(graph, n=2)
    feeds["x0"][1, 1] = 0
    assert "DFT" not in op_types(model)
    real, imaginary = (y[..., 0] for y in load(model)(feeds).values())
    wanted = np.fft.fft((feeds["x0"] * np.hanning(400).astype(dtype)).astype(np.float64), length)[..., :bins]
    assert np.abs(real + 1j * imaginary - wanted).max() < 4 * np.finfo(dtype).eps * np.abs(wanted).max()
    assert not imaginary[..., [0, length // 2]].any()
    assert not real[1, 1].any()
    assert load(model)(random_feeds(graph, n=0))["y0"].shape == (0, 3, bins, 1)


def test_a_transform_without_a_window_keeps_its_exact_zeros():
    graph = build(lambda b, x: spectrogram(b, x, 256, 129, np.ones), [1, 2, 256])
    assert "DFT" in op_types(to_onnx(graph))


def test_the_last_conv_of_a_decoder_is_transposed_too():
    def make(b, x):
        y = layer(b, x, 32, 3, 3, pads=[(2, 1)] * 2, input_dilations=[2, 2])
        return layer(b, b.elementwise("relu", y), 3, 3, 3, pads=[(1, 1)] * 2)

    model = check(build(make, ["n", "h", "w", 8]), {"n": 2, "h": 5, "w": 3}, by_largest=True)
    assert (op_types(model).count("ConvTranspose"), op_types(model).count("Conv")) == (2, 0)


def test_an_input_is_scaled_before_it_is_padded_to_size():
    def make(b, x):
        padded = b.pad_axis(x, 1, (0, maximum(9 - x.shape[1], 0)))
        return b.sub(1, b.mul(b.add(padded, 127.5), 0.007))

    model = check(build(make, [2, "w"]), {"w": 4}, {"w": 12}, {"w": 0}, tolerance=0)
    assert op_types(model)[-1] == "Pad"


@pytest.mark.parametrize("engine", OTHER_ENGINES)
def test_the_other_engines_run_these_forms(engine, tmp_path):
    def make(b, x, sequence, volume):
        y = prelu(b, layer(b, x, 32, 1, 1), np.linspace(-1, 2, 32))
        few = b.softmax(layer(b, y, 3, 5, 5, pads=[(2, 2)] * 2))
        others = [sequence_net(b, sequence), layer(b, volume, 16, 3, 3, 3, pads=[(1, 1)] * 3)]
        others += [*spectrogram(b, sequence, 64, 33), b.apply(ops.Resize("cubic", "half_pixel", (70, 90), "NHWC"), x)]
        others.append(layer(b, b.reshape(sequence, [2, 100, 1, 16]), 64, 5, 1, strides=[2, 2]))
        return [few, b.softmax(y), b.reduce("mean", y, [3]), b.reduce("max", y, [3]), *others]

    graph = build(make, [2, 56, 60, 4], [2, 100, 16], [2, 4, 7, 9, 16])
    feeds = random_feeds(graph)
    results = run_on(engine, to_onnx(graph), feeds, tmp_path)
    assert_same_outputs(dict(zip(graph.outputs, results, strict=True)), interpret(graph, feeds), 1e-4, by_largest=True)
