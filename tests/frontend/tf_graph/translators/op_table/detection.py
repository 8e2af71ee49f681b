"""Suppression, crops, warps and colours."""

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import (
    IMAGE,
    below,
    each,
    row,
)
from tests.support.tensorflow_graphs import op

BOXES = "T[n,h,5]"


def candidates(x):
    """Boxes on a grid, some flipped or without area, and scores with ties."""
    rows = tf.reshape(x, [-1, 5])
    return tf.round(rows[:, :4]), tf.round(rows[:, 4] * 2) / 4


def suppression(name, *numbers, label="", **attributes):
    row(f"{name}{label}", lambda x: op(name, *candidates(x), *numbers, **attributes), BOXES, may_be_empty=True)


suppression("NonMaxSuppression", 9, iou_threshold=0.25)
suppression("NonMaxSuppressionV2", 99, 0.1)
suppression("NonMaxSuppressionV3", 6, 0.25, 0.0)
suppression("NonMaxSuppressionV4", 20, 0.1, 0.25, pad_to_max_output_size=True)
suppression("NonMaxSuppressionV5", 8, 0.25, -0.5, 0.0)
suppression("NonMaxSuppressionV5", 12, 0.1, 0.1, 0.3, label=" soft", pad_to_max_output_size=True)
suppression("NonMaxSuppressionV5", 99, 0.1, -9.0, 0.3, label=" soft, with negative scores")
row(
    "suppression by computed numbers",
    lambda x, k: [
        op("NonMaxSuppressionV5", *candidates(x), abs(k), 0.25, 0.0, tf.cast(flag, tf.float32))
        for flag in (k > 0, k < 0)
    ],
    *(BOXES, "i32[]"),
)
row(
    "NonMaxSuppressionWithOverlaps",
    lambda x: op("NonMaxSuppressionWithOverlaps", x[:, :1] * x[:, 1], x[:, 2], 5, 0.5, -1.0),
    "T[h,3]",
)
for shared, per_class, total, clips in (1, False, 9, True), (3, True, 99, False), (3, False, 99, True):
    row(
        f"CombinedNonMaxSuppression {shared} {total} {per_class}",
        lambda x, scores, numbers=(4, total, 0.1, -0.5), per_class=per_class, clips=clips: op(
            "CombinedNonMaxSuppression", x / 3, scores, *numbers, pad_per_class=per_class, clip_boxes=clips
        ),
        *(f"T[n,h,{shared},4]", "T[n,h,3]"),
    )


def crops(x, corners):
    boxes, owners = tf.clip_by_value(corners / 4 + 0.5, -0.1, 1), below(corners[:, 0], 2)
    sizes = {"bilinear": ([4, 7], [1, 1], below(x[0, 0, 0, :2], 3) + 1), "nearest": ([3, 5],)}
    return [
        op("CropAndResize", x, boxes, owners, size, method=method, extrapolation_value=-3)
        for method in sizes
        for size in sizes[method]
    ]


row("CropAndResize", crops, "T[2,h,w,3]", "f32[n,4]", dtypes="f32 u8", may_be_empty=True)
TRANSFORMS = np.float32([[0.9, -0.7, -11.5, 0.8, 1.3, -6, 0.01, -0.02], [3.5, 0, -2, 0, 2.5, -30, -0.25, 0]])


def warps(mode):
    def function(x):
        return [
            op("ImageProjectiveTransformV3", x, t, [9, 8], 5.0, interpolation=how, fill_mode=mode)
            for how, t in (("BILINEAR", TRANSFORMS), ("NEAREST", TRANSFORMS), ("BILINEAR", TRANSFORMS[:1] * 0.3))
        ]

    row(f"ImageProjectiveTransformV3 {mode}", function, "T[2,h,w,3]")


for fill_mode in "CONSTANT", "NEAREST", "REFLECT", "WRAP":
    warps(fill_mode)
row(
    "ImageProjectiveTransformV2",
    lambda x: op(
        "ImageProjectiveTransformV2", x, [[1, 0.25, -1.5, 0, 1, 0.5, 0, 0]], tf.shape(x)[1:3], interpolation="BILINEAR"
    ),
    dtypes="f32 u8",
)
row(
    "MaxPoolWithArgmax",
    lambda x: [
        list(tf.nn.max_pool_with_argmax(tf.round(x), size, 2, padding, include_batch_in_index=flag))
        for size, padding, flag in ((2, "VALID", False), ([3, 2], "SAME", True))
    ],
)
COLOURS = "T[n,h,w,3]"
each("RGBToHSV", COLOURS, prepare=lambda x: [tf.round(x)], dtypes="f32 f64")
each("HSVToRGB", COLOURS, prepare=lambda x: [tf.abs(tf.tanh(x))])
row("AdjustHue", lambda x: [op("AdjustHue", tf.round(x), delta) for delta in (-0.7, 0.25)], COLOURS)
row("AdjustSaturation", lambda x: [op("AdjustSaturation", tf.round(x), factor) for factor in (0.4, 3.0)], COLOURS)
row(
    "antialiased resize to a computed size",
    lambda x, k: tf.image.resize(x, abs(k), "lanczos3", antialias=True),
    IMAGE,
    "i32[2]",
)
