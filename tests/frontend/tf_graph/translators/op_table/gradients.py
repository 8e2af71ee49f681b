"""Gradient ops, as TensorFlow's own differentiation emits them, on data with ties and exact zeros."""

import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import IMAGE, ROWS, VOLUME, each, first, row
from tests.support.tensorflow_graphs import op, weights


def gradient(function, x, *others):
    """The gradient of the result differs from element to element."""
    y = function(x, *others)
    numbers = tf.reshape(tf.range(tf.size(y)), tf.shape(y))
    return tf.gradients(y, [x, *others], tf.cast(numbers * 7 % 11 - 4, y.dtype))


def gradient_row(name, function, *inputs, **options):
    row(f"gradient of {name}", lambda x, *others: gradient(function, tf.round(x * 2) / 2, *others), *inputs, **options)


each(
    "ReluGrad Relu6Grad EluGrad SeluGrad LeakyReluGrad SoftplusGrad SoftsignGrad SigmoidGrad TanhGrad RsqrtGrad",
    *(ROWS, ROWS),
    prepare=lambda x, y: [x, tf.round(y * 2)],
    may_be_empty=True,
)
each("SqrtGrad InvGrad ReciprocalGrad", ROWS, ROWS)
gradient_row("a bias", lambda x, bias: tf.nn.bias_add(x, bias), IMAGE, "T[4]", may_be_empty=True)
gradient_row("a broadcast", lambda x, y: x * y * tf.reduce_mean(x, [1, 2], True), IMAGE, "T[w,1]")
gradient_row("a concat", lambda x: tf.concat([x, x[:, 1::2] * 2, x[:, ::-3]], -3), may_be_empty=True)
gradient_row("a slice", lambda x: x[..., None, 1, -2::-1], may_be_empty=True)
for mode in "REFLECT", "SYMMETRIC":
    gradient_row(mode, lambda x, mode=mode: tf.pad(x, [[0, 0], [4, 3], [0, 2], [0, 0]], mode))
gradient_row("LRN", lambda x: tf.nn.lrn(x, 1, 2, 0.5, 0.75))
for name in "ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor":
    gradient_row(
        name,
        lambda x, name=name: sum(
            op(name, x, [9, 4], **flags) for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True})
        ),
        tolerance=1e-4,
    )
for version, is_training in ("", True), ("V2", False), ("V3", True), ("V3", False):
    gradient_row(
        f"FusedBatchNorm{version}, training: {is_training}",
        lambda x, scale, offset, name=f"FusedBatchNorm{version}", flag=is_training: op(
            name, x, scale, offset, weights(4), abs(weights(4)), is_training=flag
        )[0],
        *(IMAGE, "T[4]", "T[4]"),
    )
for padding in "SAME", "VALID":
    gradient_row(f"max pool {padding}", lambda x, p=padding: tf.nn.max_pool2d(x, [3, 2], [2, 1], p), may_be_empty=True)
    gradient_row(f"average pool {padding}", lambda x, p=padding: tf.nn.avg_pool2d(x, [2, 3], [3, 2], p))
gradient_row("a padded max pool", lambda x: tf.nn.max_pool2d(x, 3, 2, [[0, 0], [2, 1], [0, 1], [0, 0]]))
gradient_row("MaxPoolV2", lambda x: op("MaxPoolV2", x, [1, 2, 2, 1], [1, 2, 3, 1], padding="SAME"))
gradient_row("3-D pools", lambda x: tf.nn.max_pool3d(x, 3, 2, "SAME") + tf.nn.avg_pool3d(x, 3, 2, "SAME"), VOLUME)
row(
    "AvgPoolGrad with channels first",
    lambda x: gradient(lambda y: tf.transpose(tf.nn.avg_pool2d(first(y), 3, [2, 1], "SAME", "NCHW"), [0, 2, 3, 1]), x),
    reference=lambda x: gradient(lambda y: tf.nn.avg_pool2d(y, 3, [2, 1], "SAME"), x),
)
gradient_row(
    "a conv", lambda x, kernel: tf.nn.conv2d(x, kernel, [2, 1], "SAME"), IMAGE, "T[3,2,4,5]", may_be_empty=True
)
gradient_row("a 3-D conv", lambda x, kernel: tf.nn.conv3d(x, kernel, [1, 1, 2, 1, 1], "VALID"), VOLUME, "T[2,3,1,2,3]")
gradient_row("a depthwise conv", lambda x, k: tf.nn.depthwise_conv2d(x, k, [1, 2, 2, 1], "SAME"), IMAGE, "T[3,2,4,2]")
row(
    "Conv2DBackpropFilter in groups",
    lambda x: op("Conv2DBackpropFilter", x, [3, 2, 2, 4], -x, strides=[1] * 4, padding="SAME"),
    reference=lambda x: tf.concat(
        [op("Conv2DBackpropFilter", y, [3, 2, 2, 2], -y, strides=[1] * 4, padding="SAME") for y in tf.split(x, 2, 3)], 3
    ),
)
