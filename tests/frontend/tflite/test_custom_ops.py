"""The detection op against LiteRT, MediaPipe's ops against plain loops, Flex ops and `register_op`."""

import itertools
import math
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tf2ir
from tests.frontend.tflite.custom_files import MATRIX, custom, flex_options, noise
from tests.frontend.tflite.files import FLOAT, File, Spec, assert_close, check
from tf2ir.frontend.tf_graph.translators import registry


def gives(file, folder, *arrays):
    names = [file.graph.tensors[index].name for index in file.graph.outputs]
    check(file, folder, dict(zip(names, map(np.float32, arrays), strict=True)))


@pytest.mark.parametrize("threshold", [0.0, 0.75, 0.97, 2.0])
@pytest.mark.parametrize(("regular", "per_box", "is_quantized"), [(0, 1, 1), (0, 2, 0), (1, 1, 1), (1, 1, 0)])
def test_detection(regular, per_box, is_quantized, threshold, tmp_path):
    file, rng = File(), np.random.default_rng(per_box)
    arrays = [rng.integers(0, 256, shape, np.uint8) for shape in ((1, 60, 4), (1, 60, 4), (60, 4))]
    arrays[1] &= 0xF0  # ties, also with the threshold
    specs = Spec(np.uint8, 0.02, 120), Spec(np.uint8, 1 / 256), Spec(np.uint8, 1 / 300)
    if not is_quantized:
        arrays, specs = (
            [noise(1, 60, 4), rng.random((1, 60, 4), np.float32), rng.random((60, 4), np.float32)],
            [FLOAT] * 3,
        )
    settings = {"max_detections": 12, "max_classes_per_detection": per_box, "detections_per_class": 5, "num_classes": 3}
    settings |= {"use_regular_nms": bool(regular), "nms_score_threshold": threshold, "nms_iou_threshold": 0.3}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs = [file.input(arrays[0], specs[0]), file.input(arrays[1], specs[1]), file.constant(arrays[2], specs[2])]
    file.op("TFLite_Detection_PostProcess", inputs, [FLOAT] * 4, flexbuffers.Dumps(settings), custom=True)
    *rows, count = (expected := file.on_litert()).values()
    for row in rows:  # LiteRT leaves the rest as it finds it
        row[:, int(count[0]) * per_box :] = 0
    check(file, tmp_path, expected, 1e-6)


@pytest.mark.parametrize("padding", [1, 2])
def test_transposed_conv_with_bias(padding, tmp_path):
    x, kernel, bias = noise(1, 3, 4, 2), noise(5, 3, 2, 2), noise(5)
    y = np.zeros((1, 7, 11, 5)) + bias
    for row, column in itertools.product(range(3), range(4)):
        y[0, 2 * row : 2 * row + 3, 3 * column : 3 * column + 2] += np.einsum("ohwi,i->hwo", kernel, x[0, row, column])
    file = custom("Convolution2DTransposeBias", [x, kernel, bias], struct.pack("<3i", padding, 3, 2))
    gives(file, tmp_path, y[:, 1:6, :10] if padding == 1 else y)


def test_pooling_with_argmax_and_unpooling(tmp_path):
    x, settings = np.round(noise(1, 4, 6, 3)), struct.pack("<10i", 1, 3, 2, 3, 2, *[0] * 5)
    peaks, indices, spread = np.zeros((1, 2, 2, 3)), np.zeros((1, 2, 2, 3)), np.zeros_like(x)
    for row, column, channel in itertools.product(range(2), range(2), range(3)):
        window = np.s_[0, 2 * row : 2 * row + 2, 3 * column : 3 * column + 3, channel]
        peaks[0, row, column, channel], indices[0, row, column, channel] = x[window].max(), x[window].argmax() + 0.1
        spread[window].flat[x[window].argmax()] = x[window].max()
    file = custom("MaxPoolingWithArgmax2D", [x], settings, [FLOAT] * 2)
    pooled = file.graph.outputs
    file.graph.outputs = [*pooled, file.op("MaxUnpooling2D", pooled, FLOAT, settings, custom=True)]
    gives(file, tmp_path, peaks, indices, spread)


def sample(image, x, y):
    """Each pixel counts by how near it is."""
    rows, columns = (
        np.maximum(1 - np.abs(np.arange(size) - position), 0)
        for size, position in zip(image.shape, (y, x), strict=False)
    )
    return np.einsum("h,w,hwc->c", rows, columns, image)


def test_resampler(tmp_path):
    images, points = noise(2, 4, 5, 3), noise(2, 4, 5, 2) * 3 + 2
    expected = [
        [[sample(image, *point) for point in row] for row in grid] for image, grid in zip(images, points, strict=True)
    ]
    gives(custom("Resampler", [images, points]), tmp_path, expected)


def test_transform_tensor(tmp_path):
    image, expected = noise(1, 5, 6, 2), np.zeros((1, 4, 7, 2))
    for row, column in itertools.product(range(4), range(7)):
        x, y = MATRIX[0, :2] @ [column + 0.5, row + 0.5, 0, 1] - 0.5
        expected[0, row, column] = sample(image[0], x, y) * (0 <= x <= 5 and 0 <= y <= 4)
    settings = {"mode": "bilinear", "output_height": 4, "output_width": 7}
    gives(custom("TransformTensorBilinear", [image, MATRIX], settings), tmp_path, expected)


def test_transform_landmarks(tmp_path):
    points = noise(1, 6, 3)
    gives(custom("TransformLandmarks", [points, MATRIX]), tmp_path, points @ MATRIX[0, :3, :3].T + MATRIX[0, :3, 3])


def test_landmarks_to_matrix(tmp_path):
    points = noise(1, 6, 3)
    settings = {
        "left_rotation_idx": 1,
        "right_rotation_idx": 4,
        "target_rotation_radians": 0.3,
        "subset_idxs": [0, 2, 5],
    }
    settings |= {"output_width": 16, "output_height": 8, "scale_x": 1.5, "scale_y": 2.0}
    flat = points[0, :, 0] + 1j * points[0, :, 1]
    angle = 0.3 - np.angle(flat[4] - flat[1])
    turned = flat[[0, 2, 5]] * np.exp(1j * angle)
    centre = complex(*((part.min() + part.max()) / 2 for part in (turned.real, turned.imag))) / np.exp(1j * angle)
    turn, scaling, before, after = (
        np.eye(4),
        np.diag([np.ptp(turned.real) * 1.5 / 16, np.ptp(turned.imag) / 4, 1, 1]),
        np.eye(4),
        np.eye(4),
    )
    turn[:2, :2] = [[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]]
    before[:2, 3], after[:2, 3] = (-8, -4), (centre.real, centre.imag)
    gives(custom("Landmarks2TransformMatrix", [points], settings), tmp_path, [after @ turn @ scaling @ before])


def test_a_flex_op_reads_its_node(tmp_path):
    x = noise(2, 3)
    gives(custom("FlexLeakyRelu", [x], flex_options("LeakyRelu", alpha=("f", 3.0))), tmp_path, np.minimum(x, 3 * x))


def test_flex_lists(tmp_path):
    file, x, items = File(), noise(3, 2), Spec("variant")
    made = file.op(
        "FlexTensorListFromTensor", [file.input(x), [2]], items, flex_options("TensorListFromTensor"), custom=True
    )
    file.op(
        "FlexTensorListGetItem",
        [made, file.input(np.int32(2)), [2]],
        FLOAT,
        flex_options("TensorListGetItem"),
        custom=True,
    )
    gives(file, tmp_path, x[2])


def test_a_registered_op_gets_the_options_as_attributes(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})

    @tf2ir.register_op("Scaled")
    def scaled(b, node, inputs):
        assert (node.text("mode"), node.integers("axes"), node.flag("on")) == ("fast", [1, 2], True)
        return b.mul(inputs[0], node.number("gain"))

    x, settings = noise(4), {"mode": "fast", "axes": [1, 2], "on": True, "gain": 2.5, "T": 0}
    assert_close(tf2ir.run(tf2ir.convert(custom("Scaled", [x], settings).save(tmp_path)), {"t0": x}), {"t1": x * 2.5})
    with pytest.raises(tf2ir.ConversionError, match="does not read the attribute 'bias'"):
        tf2ir.convert(custom("Scaled", [x], settings | {"bias": 1.0}).save(tmp_path))
