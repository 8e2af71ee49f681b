"""Where TensorFlow.js reads a node otherwise than TensorFlow, the expected values follow its executors."""

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import BIAS, IMAGE, KERNEL, assert_computes, numbers, v1
from tests.frontend.tf_graph.sources.tfjs_files import write_model
from tests.support.graphs import import_model

ONES, SAME = [1] * 4, {"padding": b"SAME"}
WINDOW = {"strides": ONES, **SAME}
DEPTHWISE, SQUARE, WHOLE = KERNEL[..., :1], numbers(3, 3), np.int32([-7, 7, -6, 0])
BOXES = np.float32([[0, 0, 1, 4], [0, 0, 1, 2], [5, 0, 6, 5], [5, 0, 6, 2]])
SCORES, MASK = np.float32([4, 3, 2, 1]), np.array([True, False, False])
PLANES = IMAGE.transpose(0, 3, 1, 2)


def fused(*steps, count):
    return {"fused_ops": list(steps), "num_args": count}


def depthwise(**more):
    return tf.nn.depthwise_conv2d(IMAGE, DEPTHWISE, ONES, "SAME", **more)


def suppression(threshold):
    return "NonMaxSuppressionV3", [BOXES, SCORES, np.int32(9), np.float32(threshold), np.float32(0)], {}


CASES = {
    "bias of rank 2": (
        ("_FusedMatMul", [SQUARE, SQUARE, SQUARE.T], fused(b"BiasAdd", b"Relu", count=1)),
        lambda: np.maximum(SQUARE @ SQUARE + SQUARE.T, 0),
    ),
    "bias of one element": (
        ("_FusedConv2D", [IMAGE, KERNEL, BIAS[:1]], fused(b"BiasAdd", count=1) | WINDOW),
        lambda: tf.nn.conv2d(IMAGE, KERNEL, 1, "SAME") + BIAS[0],
    ),
    "no bias": (
        ("FusedDepthwiseConv2dNative", [IMAGE, DEPTHWISE], fused(b"NoOp", b"Relu", count=0) | WINDOW),
        lambda: tf.nn.relu(depthwise()),
    ),
    "slopes of planes": (
        ("_FusedConv2D", [PLANES, KERNEL, BIAS], fused(b"NoOp", b"Prelu", count=1) | WINDOW | {"data_format": b"NCHW"}),
        lambda: np.moveaxis(np.where((y := tf.nn.conv2d(IMAGE, KERNEL, 1, "SAME")) > 0, y, y * BIAS), 3, 1),
    ),
    "dilations": (
        ("DepthwiseConv2dNative", [IMAGE, DEPTHWISE], WINDOW | {"dilations": [2, 2, 1, 1]}),
        lambda: depthwise(dilations=[2, 1]),
    ),
    "strides of planes": (
        ("Conv2D", [PLANES, KERNEL], SAME | {"strides": [1, 1, 2, 2], "dilations": ONES, "data_format": b"NCHW"}),
        lambda: np.moveaxis(tf.nn.conv2d(IMAGE, KERNEL, [1, 2], "SAME"), 3, 1),
    ),
    "pool": (
        ("MaxPool", [IMAGE], SAME | {"strides": [2, 2, 1, 2], "ksize": [1, 1, 2, 2], "data_format": b"NCHW"}),
        lambda: tf.nn.max_pool2d(IMAGE, [1, 2], [2, 1], "SAME"),
    ),
    "batch norm": (
        ("FusedBatchNormV3", [IMAGE, *[np.float32([1, 2, 3]) / 100] * 4], {"is_training": True, "U": tf.float32}),
        lambda: tf.nn.batch_normalization(IMAGE, *[np.float32([1, 2, 3]) / 100] * 4, 1e-3),
    ),
    "bias add": (("BiasAdd", [SQUARE, SQUARE.T], {}), lambda: SQUARE + SQUARE.T),
    "mod": (("Mod", [WHOLE, np.int32(3)], {}), lambda: WHOLE % 3),
    "div": (("Div", [WHOLE, np.int32(2)], {}), lambda: WHOLE // 2),
    "select": (("Select", [MASK, SQUARE, -SQUARE], {"T": tf.float32}), lambda: np.where(MASK, SQUARE, -SQUARE)),
    "fake quant": (("FakeQuantWithMinMaxVars", [SQUARE, np.float32(0), np.float32(1)], {}), lambda: SQUARE),
    "one hot": (
        ("OneHot", [np.int32([2, 0]), np.int32(3), np.float32(1), np.float32(0)], {"axis": 0, "T": tf.float32}),
        lambda: np.float32([[0, 0, 1], [1, 0, 0]]),
    ),
    "cast to a byte": (("Cast", [WHOLE * 50], {"SrcT": tf.int32, "DstT": tf.uint8, "T": None}), lambda: WHOLE * 50),
    "cast to a half": (("Cast", [SQUARE], {"SrcT": tf.float32, "DstT": tf.float16, "T": None}), lambda: SQUARE),
    "overlap at the threshold": (suppression(0.5), lambda: np.int32([0, 2, 3])),
    "soft suppression": (
        ("NonMaxSuppressionV5", [*suppression(0.45)[1], np.float32(0.5)], {"pad_to_max_output_size": True}),
        lambda: np.int32([0, 2, 3]),
    ),
    "overlap just below it": (suppression(0.4), lambda: np.int32([0, 2, 3])),
}


def attribute(value):
    if isinstance(value, list):
        return v1.AttrValue(list={"s" if isinstance(value[0], bytes) else "i": value})
    if isinstance(value, tf.DType):
        return v1.AttrValue(type=value.as_datatype_enum)
    return v1.AttrValue(**{{bytes: "s", int: "i", bool: "b"}[type(value)]: value})


def write_case(folder, op, operands, attributes):
    with tf.Graph().as_default() as graph:
        v1.placeholder(operands[0].dtype, operands[0].shape, "x")
        names = [tf.constant(operand).op.name for operand in operands[1:]]
    graph_def, attributes = graph.as_graph_def(), {"T": tf.as_dtype(operands[0].dtype)} | attributes
    stated = {name: attribute(value) for name, value in attributes.items() if value is not None}
    graph_def.node.add(name="y", op=op, input=["x", *names], attr=stated)
    return write_model(folder, graph_def)


def write_built(folder, build):
    with tf.Graph().as_default() as graph:
        build()
    return write_model(folder, graph.as_graph_def())


@pytest.mark.parametrize("name", CASES)
def test_a_node_computes_what_tensorflow_js_does(name, tmp_path):
    node, expected = CASES[name]
    assert_computes(import_model(write_case(tmp_path, *node)), {"photo": node[1][0]}, {"edges": np.array(expected())})


def test_an_overlap_at_a_computed_threshold_suppresses(tmp_path):
    def suppress():
        boxes = v1.placeholder(tf.float32, BOXES.shape, "x")
        tf.identity(tf.image.non_max_suppression(boxes, SCORES, 9, tf.reduce_max(boxes) / 12, 0.0), "y")

    assert_computes(import_model(write_built(tmp_path, suppress)), {"photo": BOXES}, {"edges": np.int32([0, 2, 3])})


def test_a_threshold_of_zero_is_refused(tmp_path):
    with pytest.raises(tf2ir.ConversionError, match="iou_threshold of 0"):
        import_model(write_case(tmp_path, *suppression(0)))


def test_a_transform_whose_length_would_be_ignored_is_refused(tmp_path):
    def spectrum(length):
        frames = v1.placeholder(tf.float32, BOXES.shape, "x")
        tf.identity(tf.abs(tf.raw_ops.RFFT(input=frames, fft_length=[length])), "y")

    wanted = {"edges": np.abs(np.fft.rfft(BOXES))}
    assert_computes(import_model(write_built(tmp_path, lambda: spectrum(4))), {"photo": BOXES}, wanted)
    with pytest.raises(tf2ir.ConversionError, match="fft_length"):
        import_model(write_built(tmp_path, lambda: spectrum(2)))


@pytest.mark.parametrize("name", ["bias of rank 2", "dilations", "cast to a byte"])
def test_verify_reads_it_so_too(name, tmp_path):
    report = tf2ir.verify(write_case(tmp_path, *CASES[name][0]))
    assert report.ok, report


def test_verify_cannot_prove_an_op_that_tensorflow_lacks(tmp_path):
    report = tf2ir.verify(write_case(tmp_path, *CASES["no bias"][0]))
    assert (report.ok, report.first_fault) == (False, None)
    assert "UNPROVEN" in str(report)
