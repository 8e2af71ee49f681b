"""Files with custom ops and Flex ops."""

import struct

import numpy as np
from flatbuffers import flexbuffers

from tests.frontend.tflite.files import FLOAT, File
from tf2ir.wire.tensorflow_schema import message_class


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def custom(name, arrays, settings=None, results=FLOAT):
    file = File()
    settings = flexbuffers.Dumps(settings) if isinstance(settings, dict) else settings
    file.op(name, [file.input(x) for x in arrays], results, settings, custom=True)
    return file


MATRIX = np.float32([[[1.1, 0.4, 0, -0.9], [-0.3, 0.8, 0, 1.2], [0, 0, 1, 0], [0, 0, 0, 1]]])


def flex_options(op, **attributes):
    node, builder = message_class("NodeDef")(op=op), flexbuffers.Builder()
    for name, (field, value) in attributes.items():
        setattr(node.attr[name], field, value)
    with builder.Vector():
        builder.String(op)
        builder.Blob(node.SerializeToString())
    return builder.Finish()


def samples():
    """For the fuzz test."""
    detector = dict.fromkeys(["max_detections", "max_classes_per_detection", "num_classes", "nms_iou_threshold"], 1)
    crop = dict.fromkeys(["right_rotation_idx", "output_width", "output_height", "scale_x"], 2) | {
        "subset_idxs": [0, 1]
    }
    image, pool = noise(1, 4, 4, 2), struct.pack("<10i", 1, 2, 2, 2, 2, *[0] * 5)
    yield custom("TFLite_Detection_PostProcess", [noise(1, 5, 4), noise(1, 5, 2), noise(5, 4)], detector, [FLOAT] * 4)
    yield custom("Convolution2DTransposeBias", [image, noise(3, 2, 2, 2), noise(3)], pool)
    yield custom("MaxPoolingWithArgmax2D", [image], pool, [FLOAT] * 2)
    yield custom("MaxUnpooling2D", [image, image], pool)
    yield custom("Landmarks2TransformMatrix", [noise(1, 6, 3)], crop)
    yield custom("TransformTensorBilinear", [image, MATRIX], crop)
    yield custom("TransformLandmarks", [noise(1, 6, 3), MATRIX])
    yield custom("Resampler", [image, image])
    yield custom("FlexLeakyRelu", [image], flex_options("LeakyRelu", alpha=("f", 3.0)))
