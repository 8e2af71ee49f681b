"""Resizes, on channels-first data.

ONNX's Resize rounds its coordinates otherwise than TensorFlow, and does not round cubic weights to 1/1024. It is
written where it reads the same elements with the same weights; and for a linear resize at dynamic dimensions, where the
last bit of a coordinate may differ, unless a discontinuity follows. Elsewhere it is decomposed into Gathers.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Attribute
from tf2ir.ir import Dim, Node, TensorType, ops
from tf2ir.ir.dims import terms_of
from tf2ir.ir.ops.base import with_item
from tf2ir.passes.decompose.movement import source_positions
from tf2ir.passes.rounding import Sensitivity, has_unspecified_rounding
from tf2ir.runtime.reference.resize import CUBIC_GRID, resize_taps

_WEIGHT_TOLERANCE = 2.0**-16  # one float32 rounding of a coordinate below 256
if TYPE_CHECKING:
    from fractions import Fraction

_PROBED_LENGTH = 1 << 15


def resize(b: OnnxLowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    if (found := as_one_op(b, op, result, x)) or op.method != "nearest":
        return found
    for axis, size in enumerate(op.sizes, 2):
        x = picked_along(b, op, x, axis, size)
    return x


def as_one_op(b: OnnxLowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    if x.shape == result.shape:
        return x
    sensitivity = (
        b.rounding.sensitivity(b.source)
        if b.source.op is op and not has_unspecified_rounding(b.source)
        else Sensitivity.NONE
    )
    # TensorFlow's order of the sum keeps flat regions flat.
    if sensitivity == Sensitivity.FULL and op.method == "linear":
        return None
    axes = list(zip(x.shape[2:], op.sizes, strict=True))
    is_channels_last = b.facts.behind_transpose.get(x) if b.works_around("gather_behind_transpose") else None
    survives = is_channels_last is None or op.method == "nearest" or (op.method == "linear" and is_channels_last)
    loads = b.runs("Resize", x.dtype) and survives
    is_open = not all(isinstance(n, int) for axis in axes for n in axis)
    may_round = op.method == "linear" and is_open and sensitivity == Sensitivity.NONE
    if loads and (may_round or all(_native_agrees(op, *axis) for axis in axes)):
        return _native(b, op, result, x, [_ratio(*axis) for axis in axes])
    return None


def _native(b: OnnxLowering, op: ops.Resize, result: TensorType, x: Node, ratios: list["Fraction | None"]) -> Node:
    repeats_pixels = op.method == "nearest" and all(ratio is not None and ratio.denominator == 1 for ratio in ratios)
    if repeats_pixels and op.coordinates == "half_pixel":  # These are the same pixels, by a much faster kernel.
        op = replace(op, coordinates="asymmetric")
    attributes: dict[str, Attribute] = {"mode": op.method, "coordinate_transformation_mode": op.coordinates}
    if op.method == "nearest":
        attributes["nearest_mode"] = "floor" if op.coordinates == "asymmetric" else "round_prefer_ceil"
    elif op.method == "cubic" and op.coordinates == "half_pixel":
        attributes |= {"cubic_coeff_a": -0.5, "exclude_outside": 1}
    scales = [float(ratio) for ratio in ratios if ratio is not None and ratio.denominator.bit_count() == 1]
    return native_resize(b, result, x, [1, 1, *scales] if len(scales) == len(ratios) else None, **attributes)


def native_resize(
    b: OnnxLowering, result: TensorType, x: Node, scales: Sequence[float] | None, **modes: Attribute
) -> Node:
    """By the scale of each axis, or else to the result's shape."""
    unused = b.constant([], np.float32) if b.opset < 13 else None
    if scales is None:
        return b.native("Resize", result, x, unused, unused, b.dims(result.shape), **modes)
    return b.native("Resize", result, x, unused, b.constant(scales, np.float32), **modes)


def _ratio(length: Dim, size: Dim) -> "Fraction | None":
    """`size / length`, where that is constant."""
    from fractions import Fraction  # It imports `decimal`, which a model without a resize is spared.

    ratio = Fraction(terms_of(size)[0][1], terms_of(length)[0][1])
    return ratio if size * ratio.denominator == length * ratio.numerator else None


def _native_agrees(op: ops.Resize, length: Dim, size: Dim) -> bool:
    """Whether Resize samples where TensorFlow does, both by its specification and in ONNX Runtime's float32."""
    if length == size:
        return True
    if not (isinstance(length, int) and isinstance(size, int)):
        ratio = _ratio(length, size)
        if ratio is None or op.coordinates == "align_corners":
            return False
        # At a fixed ratio the coordinates of a short axis are the first ones of a long axis.
        repeats = _PROBED_LENGTH // max(ratio.numerator, ratio.denominator) + 1
        length, size = ratio.denominator * repeats, ratio.numerator * repeats
    specified, computed = (_native_coordinates(op, length, size, dtype) for dtype in (np.float64, np.float32))
    elements, weights = resize_taps(replace(op, method="linear") if op.method == "cubic" else op, length, size)
    if op.method == "cubic" and np.any(specified * CUBIC_GRID % 1):
        return False
    found = np.array([specified, computed], np.float64)
    if op.method == "nearest":
        found = np.floor(found + (0 if op.coordinates == "asymmetric" else 0.5))
    wanted = elements[:, 0] + (elements[:, -1] - elements[:, 0]) * weights[:, -1].astype(np.float64)
    return bool(np.abs(np.clip(found, 0, length - 1) - wanted).max() <= _WEIGHT_TOLERANCE)


def _native_coordinates(op: ops.Resize, length: int, size: int, dtype: type[Any]) -> Any:
    index = np.arange(size, dtype=dtype)
    if op.coordinates == "align_corners":
        return index * dtype(length - 1) / dtype(max(size - 1, 1))
    half = dtype(0.5 if op.coordinates == "half_pixel" else 0)
    if dtype is np.float64:  # dividing last keeps ties exact
        return (index + half) * length / size - half
    return (index + half) / (dtype(size) / dtype(length)) - half


def picked_along(b: OnnxLowering, op: ops.Resize, x: Node, axis: int, size: Dim) -> Node:
    """Below 2**21 elements no position can round up to the end of its axis, and past that Gather fails if one does."""
    if x.shape[axis] == size:
        return x
    elements = b.cast(source_positions(b, op, x.shape[axis], size), np.int64)
    return b.native("Gather", TensorType(x.dtype, with_item(x.shape, axis, size)), x, elements, axis=axis)
