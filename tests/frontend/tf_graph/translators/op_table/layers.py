"""Convs, pools, norms and their fused forms."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2

from tests.frontend.tf_graph.translators.op_table.rows import FLOATS, IMAGE, VOLUME, each, first, like, retired, row
from tests.support.tensorflow_graphs import op, weights

# Convs and pools, which have tests of their own too
row("Conv2D", lambda x: tf.nn.conv2d(x, like(x, 3, 2, 4, 5), [2, 1], "SAME"), dtypes="f32 f16 f64 i32")
row("Conv2D, two batch axes", lambda x: tf.nn.conv2d(x, like(x, 3, 2, 2, 5), 1, "VALID"), VOLUME)
row("Conv2D, a kernel that is fed", lambda x, k: tf.nn.conv2d(x, k, 2, "SAME"), IMAGE, "T[3,3,2,6]")
row("Conv3D", lambda x: tf.nn.conv3d(x, like(x, 2, 3, 2, 2, 3), [1, 1, 2, 1, 1], "SAME"), VOLUME, dtypes=FLOATS)
row("Conv", lambda x: op("Conv", x, like(x, 3, 2, 2, 5), strides=[1, 2, 1, 1], padding="SAME", batch_dims=2), VOLUME)
row(
    "Conv, in groups",
    lambda x: op(
        "Conv",
        first(x),
        like(x, 3, 2, 2, 6),
        strides=[1, 1, 2, 1],
        padding="SAME",
        groups=2,
        data_format="CHANNELS_FIRST",
    ),
    reference=lambda x: first(tf.nn.conv2d(x, like(x, 3, 2, 2, 6), [2, 1], "SAME")),
)
row(
    "DepthwiseConv2dNative",
    lambda x: tf.nn.depthwise_conv2d(x, like(x, 3, 2, 4, 2), [1, 2, 2, 1], "SAME"),
    dtypes=FLOATS,
)
row(
    "Conv2DBackpropInput",
    lambda x: [
        op("Conv2DBackpropInput", sizes, like(x, 3, 2, 5, 4), x, strides=[1, 2, 2, 1], padding="SAME")
        for sizes in (tf.shape(x) * [1, 2, 2, 0] + [0, -1, 0, 5], tf.shape(x)[1:3] * 2)
    ],
    dtypes="f32 f16 f64 i32",
)
row(
    "Conv3DBackpropInput",
    lambda x: [
        retired(name, sizes, like(x, 2, 3, 1, 2, 2), x[:, ::2], strides=[1, 2, 1, 1, 1], padding="SAME")
        for name, sizes in (("Conv3DBackpropInputV2", tf.shape(x, tf.int64)), ("Conv3DBackpropInput", x))
    ],
    VOLUME,
)
row(
    "DepthwiseConv2dNativeBackpropInput",
    lambda x: op(
        "DepthwiseConv2dNativeBackpropInput",
        tf.shape(x) // [1, 1, 1, 2],
        like(x, 3, 2, 2, 2),
        x,
        strides=[1] * 4,
        padding="SAME",
    ),
)


def xla_conv(x, kernel, strides, pads, input_dilations, dilations, groups, layouts=("NHWC", "HWIO", "NHWC"), **options):
    numbers = xla_data_pb2.ConvolutionDimensionNumbers()
    for part, layout in zip(("input", "kernel", "output"), layouts, strict=True):
        roles = {"I": "input_feature", "O": "output_feature"} if part == "kernel" else {"N": "batch", "C": "feature"}
        for letter, role in roles.items():
            setattr(numbers, f"{part}_{role}_dimension", layout.index(letter))
        getattr(numbers, f"{part}_spatial_dimensions").extend(layout.index(s) for s in "DHW" if s in layout)
    return xla.conv(x, kernel, strides, pads, input_dilations, dilations, numbers, groups, **options)


row(
    "XlaConv",
    lambda x: xla_conv(x, like(x, 6, 2, 2, 3), [2, 1], [[1, 2], [0, 1]], [1, 2], [2, 1], 2, ("NHWC", "OWIH", "CHNW")),
    dtypes="f32 f64",
)
row(
    "XlaConvV2",
    lambda x: xla_conv(
        x,
        like(x, 2, 3, 4, 6),
        [1, 1],
        [[0, 0], [1, 1]],
        [1, 1],
        [1, 1],
        1,
        use_v2=True,
        batch_group_count=2,
        preferred_element_type=tf.int32,
    ),
    "i8[4,h,w,4]",
)

for name in ("MaxPool", "AvgPool"):
    row(
        name,
        lambda x, name=name: [
            op(name, x, ksize=[1, 3, 2, 1], strides=[1, 2, 3, 1], padding=p) for p in ("SAME", "VALID")
        ],
        dtypes=FLOATS + " i32" * (name == "MaxPool"),
    )
    row(
        f"{name}, channels first",
        lambda x, name=name: op(
            name, first(x), ksize=[1, 1, 3, 2], strides=[1, 1, 1, 2], padding="SAME", data_format="NCHW"
        ),
        reference=lambda x, name=name: first(op(name, x, ksize=[1, 3, 2, 1], strides=[1, 1, 2, 1], padding="SAME")),
    )
each("MaxPool3D AvgPool3D", VOLUME, ksize=[1, 2, 3, 2, 1], strides=[1, 2, 2, 1, 1], padding="SAME")
row("MaxPool, explicit pads", lambda x: tf.nn.max_pool2d(x - 9, 3, 2, [[0, 0], [2, 0], [1, 2], [0, 0]]))
row("MaxPool, across channels", lambda x: op("MaxPool", x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"))
row("MaxPoolV2", lambda x: op("MaxPoolV2", x, [1, 2, 3, 1], [1, 2, 1, 1], padding="SAME"))
row(
    "ExtractImagePatches",
    lambda x: [tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], p) for p in ("SAME", "VALID")],
    dtypes="f32 u8",
)
each("ExtractVolumePatches", VOLUME, ksizes=[1, 2, 3, 2, 1], strides=[1, 1, 2, 3, 1], padding="SAME")
row(
    "Dilation2D",
    lambda x: [
        op("Dilation2D", x, like(x, 3, 2, 4), strides=[1, 2, 1, 1], rates=[1, 1, 2, 1], padding=p)
        for p in ("SAME", "VALID")
    ],
)

# Norms
STATISTICS = (weights(4), weights(2, 4)[0], weights(3, 4)[0], np.abs(weights(4, 4)[0]))
for name in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
    row(
        name,
        lambda x, name=name: [op(name, x, *STATISTICS, is_training=mode)[:3] for mode in (False, True)],
        dtypes="f32" if name == "FusedBatchNorm" else "f32 f16",
    )
row(
    "FusedBatchNormV3, channels first",
    lambda x: op(
        "FusedBatchNormV3", first(x), *STATISTICS, epsilon=0.1, exponential_avg_factor=0.3, data_format="NCHW"
    )[:3],
)
row(
    "FusedBatchNormV3, volumes",
    lambda x: [
        op("FusedBatchNormV3", x, *STATISTICS, data_format=f, is_training=t)[0]
        for f, t in (("NDHWC", True), ("NCDHW", False))
    ],
    "T[n,4,h,w,4]",
)


row(
    "BatchNormWithGlobalNormalization",
    lambda x: [
        retired(
            "BatchNormWithGlobalNormalization",
            x,
            *STATISTICS[2:],
            *STATISTICS[:2],
            variance_epsilon=0.1,
            scale_after_normalization=s,
        )
        for s in (False, True)
    ],
)
row("LRN", lambda x: [op("LRN", x), tf.nn.lrn(x, 2, 2.0, 0.3, 0.75)], "T[n,h,w,7]", dtypes="f32 f16")

# Fused ops
KERNEL, ONES = weights(3, 2, 4, 4), {"strides": [1, 1, 1, 1], "padding": "SAME"}
row(
    "_FusedConv2D",
    lambda x: [
        op("_FusedConv2D", x, KERNEL, list(arguments), [], num_args=len(arguments), fused_ops=steps, **ONES)
        for steps, arguments in (
            *((["BiasAdd", activation], STATISTICS[:1]) for activation in ("Relu", "Relu6", "Elu", "LeakyRelu")),
            (["FusedBatchNorm", "Relu"], STATISTICS),
        )
    ],
)
row(
    "_FusedConv2D, with a residual",
    lambda x: op(
        "_FusedConv2D", x, KERNEL, [STATISTICS[0], x], [], num_args=2, fused_ops=["BiasAdd", "Add", "Relu"], **ONES
    ),
    reference=lambda x: tf.nn.relu(tf.nn.conv2d(x, KERNEL, **ONES) + STATISTICS[0] + x),
)
row(
    "_FusedDepthwiseConv2dNative",
    lambda x: op(
        "_FusedDepthwiseConv2dNative", x, KERNEL, [weights(16)], fused_ops=["BiasAdd", "_FusedHardSwish"], **ONES
    ),
    reference=lambda x: (y := tf.nn.depthwise_conv2d(x, KERNEL, **ONES) + weights(16)) * tf.nn.relu6(y + 3) / 6,
)
row(
    "_FusedMatMul",
    lambda x: [
        op("_FusedMatMul", x, weights(4, 6), [weights(4)], transpose_b=True, fused_ops=["BiasAdd", activation])
        for activation in ("GeluExact", "GeluApproximate", "Tanh")
    ],
    "T[n,6]",
    reference=lambda x: [tf.nn.gelu(y := x @ weights(4, 6).T + weights(4)), tf.nn.gelu(y, True), tf.tanh(y)],
)
row(
    "_FusedBatchNormEx",
    lambda x: op("_FusedBatchNormEx", x, *STATISTICS, [x], activation_mode="Relu", is_training=False)[0],
    reference=lambda x: tf.nn.relu(op("FusedBatchNormV3", x, *STATISTICS, is_training=False)[0] + x),
)
MIRRORED = [[0, 0], [1, 2], [2, 0], [0, 0]]
# TensorFlow's kernel for these two is right only for the first image of a batch.
row("FusedPadConv2D", lambda x: op("FusedPadConv2D", x, MIRRORED, KERNEL, mode="REFLECT", **ONES), "T[1,h,w,4]")
row(
    "FusedResizeAndPadConv2D",
    lambda x: [
        op(
            "FusedResizeAndPadConv2D",
            x,
            [9, 8],
            MIRRORED,
            KERNEL,
            mode="SYMMETRIC",
            resize_align_corners=corners,
            **ONES,
        )
        for corners in (False, True)
    ],
    "T[1,h,w,4]",
)
