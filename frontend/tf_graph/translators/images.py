"""Resizes and other ops on images."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, int_list, limit_pieces, require_float, require_rank
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import ConversionError, Node, ops
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.tensor_type import Array, static_shape

MAX_FILTER_WEIGHTS = 1 << 24

_METHODS = {"ResizeBilinear": "linear", "ResizeBicubic": "cubic", "ResizeNearestNeighbor": "nearest"}
_HALF = np.float32(0.5)


@translates(*_METHODS)
def resize(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node) -> Node:
    corners, half_pixel = node.flag("align_corners", False), node.flag("half_pixel_centers", False)
    require(not (corners and half_pixel), "align_corners and half_pixel_centers must not both be set")
    coordinates = "align_corners" if corners else "half_pixel" if half_pixel else "asymmetric"
    method = _METHODS[node.op]
    x = x if method == "nearest" else b.cast(x, np.float32)
    return b.apply(ops.Resize(method, coordinates, tuple(dim_list(b, size, "the size", 2)), "NHWC"), x)


@translates("ResizeArea")
def resize_area(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node) -> Node:
    align_corners = node.flag("align_corners", False)

    def overlaps(axis: int, length: int, count: int) -> tuple[Array, Array]:
        corners = int(align_corners and count > 1)
        scale = np.float32(length - corners) / np.float32(count - corners)
        require(bool(scale > 0), "it cannot align the corners of an axis of size 1")
        edges = np.arange(count + 1, dtype=np.float32)[:, None] * scale
        cells = np.floor(edges[:-1]) + _tap_numbers(scale + 1, count)
        return cells, np.maximum(np.minimum(cells + 1, edges[1:]) - np.maximum(cells, edges[:-1]), 0) / scale

    return _resample(b, x, size, overlaps)


def _lanczos(radius: int) -> tuple[float, Callable[[Array], Array]]:
    return radius, lambda x: np.where(x > radius, 0, np.sinc(x) * np.sinc(x / radius))


def _cubic(near: list[float], far: list[float]) -> tuple[float, Callable[[Array], Array]]:
    return 2, lambda x: np.where(x >= 2, 0, np.where(x >= 1, np.polyval(far, x), np.polyval(near, x)))


# Each filter's radius, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.where(x >= 1.5, 0, np.exp(-2 * x * x))),
    "box": (1, lambda x: np.where(x == 0.5, 0.5, x < 0.5)),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": _cubic([1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]),
    "mitchellcubic": _cubic([7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]),
}


@translates("ScaleAndTranslate")
def filtered_resize(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node, scale: Node, shift: Node) -> Node:
    radius, weight_at = _FILTERS[node.choice("kernel_type", list(_FILTERS), "lanczos3")]
    antialias = node.flag("antialias", True)
    scales, shifts = (
        b.known(scale, "the scale").astype(np.float32),
        b.known(shift, "the translation").astype(np.float32),
    )
    is_sound = scales.shape == shifts.shape == (2,) and np.isfinite([scales, shifts]).all() and scales.min() > 1e-30
    require(
        bool(is_sound), f"the scale {scales} must be two positive numbers, and the translation {shifts} two numbers"
    )

    def weights(axis: int, length: int, count: int) -> tuple[Array, Array]:
        step = 1 / scales[axis]
        width = max(step, np.float32(1)) if antialias else np.float32(1)
        reach = np.float32(radius) * width
        centres = (np.arange(count, dtype=np.float32)[:, None] + _HALF) * step - step * shifts[axis]
        cells = np.clip(np.ceil(centres - reach - _HALF), 0, length - 1) + _tap_numbers(
            min(2 * reach + 1, length), count
        )
        is_read = (
            (cells <= np.clip(np.floor(centres + reach - _HALF), 0, length - 1)) & (centres >= 0) & (centres <= length)
        )
        raw = weight_at(np.abs((cells + _HALF - centres) * (1 / width))) * is_read
        total = raw.sum(1, keepdims=True)
        return cells, raw / np.where(total == 0, 1, total)

    return _resample(b, x, size, weights)


def _tap_numbers(width: float | np.floating, count: int) -> Array:
    taps = limit_pieces(math.ceil(width), "the number of cells that a pixel reads")
    if taps * count > MAX_FILTER_WEIGHTS:
        raise ConversionError(f"it needs {taps * count} filter weights, and the limit is {MAX_FILTER_WEIGHTS}")
    return np.arange(taps, dtype=np.float32)


def _resample(b: FoldingBuilder, x: Node, size: Node, taps: Callable[[int, int, int], tuple[Array, Array]]) -> Node:
    """A separable filter. `taps(axis, length, count)` gives the cells that each result reads, and their weights."""
    require_rank(x, 4, "the images")
    lengths, counts = static_shape(x.shape[1:3], "the size of the images"), int_list(b, size, "the size", 2)
    is_sound = min(*lengths, *counts) >= 1 and max(*lengths, *counts) <= MAX_FILTER_WEIGHTS
    require(is_sound, f"it cannot resize {list(lengths)} to {counts}")
    x = b.cast(x, np.float32)
    for axis, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        cells, weights = taps(axis, length, count)
        used = np.flatnonzero(weights.any(0)).tolist() or [0]
        terms = [
            b.mul(
                b.gather(x, b.constant(np.minimum(cells[:, tap], length - 1), np.int64), axis + 1),
                b.constant(weights[:, tap].reshape(with_item((1,) * 4, axis + 1, count)), np.float32),
            )
            for tap in used
        ]
        x = functools.reduce(b.add, terms)
    return x


@translates("AdjustContrastv2")
def adjust_contrast(b: FoldingBuilder, x: Node, factor: Node) -> Node:
    require_float(x)
    mean = b.reduce("mean", x, [-3, -2])
    return b.add(b.mul(b.sub(x, mean), b.cast(b.reshape(factor, ()), x.dtype)), mean)
