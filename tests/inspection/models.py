"""Small models on disk, and the command run on them."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.models import image_input, layer, numbers, session, v1
from tests.frontend.tflite.files import File, Spec, options
from tests.support.commands import tf2ir_command


def write_graph(build, path="model.pb"):
    """Save the graph that `build()` makes."""
    with session() as opened:
        build()
    Path(path).write_bytes(opened.graph.as_graph_def().SerializeToString())
    return path


def one_layer():
    layer(image_input(), name="y")


def three_layers():
    x = image_input()
    for k in range(3):
        with tf.name_scope(f"block{k}"):
            x = layer(x, numbers(3, 3, 3, 3, seed=k), numbers(3))
    return x


def u_net():
    """With names that hold the words of other ops."""
    x = v1.placeholder(tf.float32, [1, 16, 16, 3], "x")
    skips = []
    for k in range(4):
        skips.append(x)
        x = tf.nn.relu(
            tf.nn.bias_add(tf.nn.conv2d(x, numbers(3, 3, 3, 3), 2, "SAME", name=f"down{k}/conv"), numbers(3))
        )
    for k, skip in enumerate(reversed(skips)):
        with tf.name_scope(f"transposed_conv{k}"):
            x = tf.tanh(tf.nn.conv2d_transpose(x, numbers(3, 3, 3, 3), skip.shape, 2, name="up") + skip)


def detector():
    """Three kinds of suppression, one in a loop over the images, and a result that is only a count."""
    boxes, scores = v1.placeholder(tf.float32, [None, 9, 4], "input"), v1.placeholder(tf.float32, [None, 9], "scores")
    best = tf.raw_ops.NonMaxSuppressionV5(
        boxes=boxes[0],
        scores=scores[0],
        max_output_size=4,
        iou_threshold=1.0,
        score_threshold=0.125,
        soft_nms_sigma=0.75,
        name="soft",
    )

    def one_image(pair):
        kept, _ = tf.raw_ops.NonMaxSuppressionV4(
            boxes=pair[0],
            scores=pair[1],
            max_output_size=5,
            iou_threshold=0.6,
            score_threshold=0.05,
            pad_to_max_output_size=True,
            name="hard",
        )
        return tf.gather(pair[0], kept), tf.gather(pair[1], kept)

    kept = tf.map_fn(one_image, (boxes, scores), name="map")
    tiled = tf.stack([scores, -scores], 2)
    combined = tf.image.combined_non_max_suppression(boxes[:, :, None], tiled, 3, 7, 0.4, 0.2, name="all")
    for index, result in enumerate([*best, *kept, *combined]):
        tf.identity(result, f"y{index}")


def quantized_file():
    """Two int8 convs, whose sum goes through a softmax."""
    file, rng = File(), np.random.default_rng(0)
    x, results = file.input(np.zeros((1, 4, 4, 2), np.int8), Spec(np.int8, 0.5, -3), name="input"), []
    for name, scale in (("first", 4), ("second", 32)):
        weights = file.constant(rng.integers(-127, 127, (2, 1, 1, 2), np.int8), Spec(np.int8, [0.02, 0.03]))
        bias = file.constant(np.int32([7, -9]), Spec(np.int32, [0.01, 0.015]))
        result = file.tensor(Spec(np.int8, scale, 5), (1, 4, 4, 2), name=name)
        results.append(file.op("CONV_2D", [x, weights, bias], result, options("Conv2D", strideW=1, strideH=1)))
    total = file.op("ADD", results, file.tensor(Spec(np.int8, 16, 1), (1, 4, 4, 2), name="sum"), options("Add"))
    result = file.tensor(Spec(np.int8, 1 / 256, -128), (1, 4, 4, 2), name="scores")
    file.op("SOFTMAX", [total], result, options("Softmax", beta=1.0))
    return file.save(Path())


def suppression_file():
    file = File()
    operands = [file.input(numbers(9, 4)), file.input(numbers(9)), np.int32(5), np.float32(0.6), np.float32(0.05)]
    file.op("NON_MAX_SUPPRESSION_V4", operands, [file.tensor(Spec(np.int32), name="kept"), Spec(np.int32)])
    return file.save(Path())


def keras_file():
    layers = tf.keras.layers
    x = tf.keras.Input((8, 8, 3), name="input")
    y = layers.SeparableConv2D(4, 3, name="separable")(layers.Conv2D(4, 3, activation="relu", name="down")(x))
    y = layers.Conv2DTranspose(2, 3, name="wider")(layers.Conv2DTranspose(4, 2, 2, name="up")(y))
    tf.keras.Model(x, layers.Dense(2, name="head")(y)).save("model.keras")
    return "model.keras"


def inspected(*arguments):
    status, out, err = tf2ir_command("inspect", "--json", *arguments)
    assert (status, err) == (0, "")
    return json.loads(out)
