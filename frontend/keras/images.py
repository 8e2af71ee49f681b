"""`tf.image.resize` and the crops and pads around it, which layers and functions share."""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.keras.tensorflow_ops import tensorflow_op
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.dims import maximum, minimum
from tf2ir.ir.ops.base import require
from tf2ir.ir.window import data_layout

_METHODS = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}
_ANTIALIASED = {"bilinear": "triangle", "bicubic": "keyscubic"}


def resize(
    b: FoldingBuilder,
    x: Node,
    sizes: Sequence[Dim],
    method: str,
    channels_first: bool = False,
    antialias: bool = False,
    coordinates: str = "half_pixel",
) -> Node:
    """Of one image or a batch. Every method but `nearest` gives float32."""
    if x.rank == 3:
        y = resize(b, b.with_rank(x, 4), sizes, method, channels_first, antialias, coordinates)
        return b.reshape(y, y.shape[1:])
    require(x.rank == 4, f"the images must have rank 3 or 4, not {x.type}")
    x = x if method == "nearest" else b.cast(x, np.float32)
    if method in _METHODS and not (antialias and method in _ANTIALIASED):
        return b.apply(ops.Resize(_METHODS[method], coordinates, tuple(sizes), data_layout(2, channels_first)), x)
    x, size = b.transpose(x, (0, 2, 3, 1)) if channels_first else x, b.dims(sizes, np.int32)
    if method == "area":
        y = tensorflow_op(b, "ResizeArea", x, size)
    else:
        scale = b.div(b.cast(size, np.float32), b.cast(b.dims(x.shape[1:3]), np.float32))
        operands = x, size, scale, b.constant([0, 0], np.float32)
        kernel = _ANTIALIASED.get(method, method)
        y = tensorflow_op(b, "ScaleAndTranslate", *operands, kernel_type=kernel, antialias=antialias)
    return b.transpose(y, (0, 3, 1, 2)) if channels_first else y


def image_axes(x: Node, channels_first: bool) -> tuple[int, int]:
    require(x.rank in (3, 4), f"the images must have rank 3 or 4, not {x.type}")
    return (x.rank - 2, x.rank - 1) if channels_first else (x.rank - 3, x.rank - 2)


def center_cropped(b: FoldingBuilder, x: Node, sizes: Sequence[Dim], channels_first: bool) -> Node:
    for axis, size in zip(image_axes(x, channels_first), sizes, strict=True):
        x = b.slice_axis(x, axis, (x.shape[axis] - size) // 2, size)
    return x


def _at_aspect_ratio(x: Node, sizes: Sequence[int], channels_first: bool) -> list[tuple[int, Dim]]:
    """For each axis, the length that would give the aspect ratio of `sizes` beside the other axis."""
    rows, columns = image_axes(x, channels_first)
    return [(rows, x.shape[columns] * sizes[0] // sizes[1]), (columns, x.shape[rows] * sizes[1] // sizes[0])]


def cropped_to_aspect_ratio(b: FoldingBuilder, x: Node, sizes: Sequence[int], channels_first: bool) -> Node:
    lengths = [minimum(x.shape[axis], maximum(n, 1)) for axis, n in _at_aspect_ratio(x, sizes, channels_first)]
    return center_cropped(b, x, lengths, channels_first)


def padded_to_aspect_ratio(
    b: FoldingBuilder, x: Node, sizes: Sequence[int], channels_first: bool, value: float
) -> Node:
    pads: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, length in _at_aspect_ratio(x, sizes, channels_first):
        amount = maximum(length - x.shape[axis], 0) // 2
        pads[axis] = amount, amount
    return b.pad(x, pads, value=value)
