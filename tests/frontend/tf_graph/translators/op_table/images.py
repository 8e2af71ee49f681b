"""Resizes, quantisation and random numbers."""

import numpy as np
import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.rows import each, retired, row
from tests.support.tensorflow_graphs import op

# Images
for name in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"):
    row(
        name,
        lambda x, name=name: [
            op(name, x, size, **mode)
            for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True})
            for size in ([9, 4], tf.shape(x)[1:3] * 2)
        ],
        dtypes="f32 f16 f64 u8",
    )
row(
    "ResizeArea",
    lambda x: [op("ResizeArea", x, size, align_corners=c) for size in ([3, 4], [16, 1]) for c in (False, True)],
    dtypes="f32 u8",
)
for method in ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"):
    row(
        f"ScaleAndTranslate {method}",
        lambda x, method=method: [
            op("ScaleAndTranslate", x, [4, 14], [0.5, 1.3], [0.3, -1.0], kernel_type=method, antialias=antialias)
            for antialias in (False, True)
        ],
    )
row("AdjustContrastv2", lambda x: op("AdjustContrastv2", x, 1.7))

# Quantisation
LOWS, HIGHS = np.float32([-1.3, 0.2, -4, 0]), np.float32([2.9, 3, -0.5, 1])
each("FakeQuantWithMinMaxArgs")
row("FakeQuantWithMinMaxVars", lambda x: op("FakeQuantWithMinMaxVars", x, -1.3, 2.9, num_bits=5, narrow_range=True))
row("FakeQuantWithMinMaxVarsPerChannel", lambda x: op("FakeQuantWithMinMaxVarsPerChannel", x, LOWS, HIGHS))
for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
    row(
        f"Dequantize {mode}",
        lambda x, mode=mode: [
            op("Dequantize", tf.constant(integers.astype(dtype.name[1:]), dtype), *bounds, mode=mode, **options) * x
            for integers in [np.arange(-128, 128).reshape(-1, 4)]
            for dtype in (tf.quint8, tf.qint8, tf.quint16, tf.qint16)
            for bounds, options in (
                ((-1.3, 2.9), {}),
                ((-3.0, 0.4), {"narrow_range": True}),
                ((LOWS, HIGHS), {"axis": 1}),
            )[: 2 if mode == "MIN_FIRST" else 3]
        ],
        "T[]",
    )
row(
    "QuantizeAndDequantize",
    lambda x: retired("QuantizeAndDequantize", x, range_given=True, input_min=-1.0, input_max=3.0),
)
row(
    "QuantizeAndDequantizeV2 to V4",
    lambda x: [
        op("QuantizeAndDequantizeV2", x, LOWS, HIGHS, axis=3, narrow_range=True),
        op("QuantizeAndDequantizeV2", x, -3.0, 1.0, range_given=True, num_bits=4, round_mode="HALF_UP"),
        op("QuantizeAndDequantizeV3", x, LOWS, HIGHS, 5, axis=3),
        op("QuantizeAndDequantizeV4", x, 0.0, 2.5, range_given=True, signed_input=False),
    ],
)

# Random numbers that cannot matter
row(
    "Random",
    lambda x: [
        *(
            x + op(name, tf.shape(x), dtype=x.dtype) * 0
            for name in ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
        ),
        *(x + op(name, tf.shape(x), [1, 2]) * 0 for name in ("StatelessRandomUniform", "StatelessRandomNormal")),
        *(
            x + op(name, tf.shape(x), *op("StatelessRandomGetKeyCounter", [1, 2]), 1) * 0
            for name in ("StatelessRandomUniformV2", "StatelessRandomNormalV2")
        ),
        op("Shape", op("RandomUniformInt", tf.shape(x), 0, 9)),
    ],
)
