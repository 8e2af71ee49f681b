"""Resizes, on channels-first data.

ONNX's Resize rounds its coordinates otherwise than TensorFlow, and has no grid for cubic weights. It is written
where it reads the same cells with the same weights. Elsewhere TensorFlow's arithmetic is spelled out for a Gather.
"""

from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from tf2ir.export.onnx_format.lowering import Lowering
from tf2ir.export.onnx_format.records import Attribute
from tf2ir.export.onnx_format.reductions import native_reduce
from tf2ir.ir import Dim, Node, TensorType, ops
from tf2ir.ir.dims import terms_of
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import DType
from tf2ir.runtime.plain.resize import CUBIC_GRID, resize_taps

_WEIGHT_TOLERANCE = 2.0**-16  # one float32 rounding of a coordinate below 256
_PROBED_LENGTH = 1 << 15


def resize(b: Lowering, op: ops.Resize, result: TensorType, x: Node) -> Node:
    axes = list(zip(x.shape[2:], op.sizes, strict=True))
    # ONNX Runtime's optimizer moves a cubic Resize across a Transpose, and then cannot load it.
    loads = b.runs("Resize", x.dtype) and not (op.method == "cubic" and x in b.behind_transpose)
    if loads and all(_native_agrees(op, *axis) for axis in axes):
        return _native(b, op, result, x, [_ratio(*axis) for axis in axes])
    return _gathered(b, op, x) if op.method == "nearest" else b.in_single_precision(_gathered, result, op, x)


def _native(b: Lowering, op: ops.Resize, result: TensorType, x: Node, ratios: list[Fraction | None]) -> Node:
    attributes: dict[str, Attribute] = {"mode": op.method, "coordinate_transformation_mode": op.coordinates}
    if op.method == "nearest":
        attributes["nearest_mode"] = "floor" if op.coordinates == "asymmetric" else "round_prefer_ceil"
    elif op.method == "cubic" and op.coordinates == "half_pixel":
        attributes |= {"cubic_coeff_a": -0.5, "exclude_outside": 1}
    scales = [float(ratio) for ratio in ratios if ratio is not None and ratio.denominator.bit_count() == 1]
    if len(scales) == len(ratios):
        return b.native("Resize", result, x, None, b.constant([1, 1, *scales], np.float32), **attributes)
    return b.native("Resize", result, x, None, None, b.dims(result.shape), **attributes)


def _ratio(length: Dim, size: Dim) -> Fraction | None:
    """`size / length`, where that is constant."""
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
    cells, weights = resize_taps(replace(op, method="linear") if op.method == "cubic" else op, length, size)
    if op.method == "cubic" and np.any(specified * CUBIC_GRID % 1):
        return False
    found = np.array([specified, computed], np.float64)
    if op.method == "nearest":
        found = np.floor(found + (0 if op.coordinates == "asymmetric" else 0.5))
    wanted = cells[:, 0] + (cells[:, -1] - cells[:, 0]) * weights[:, -1].astype(np.float64)
    return bool(np.abs(np.clip(found, 0, length - 1) - wanted).max() <= _WEIGHT_TOLERANCE)


def _native_coordinates(op: ops.Resize, length: int, size: int, dtype: type[Any]) -> Any:
    index = np.arange(size, dtype=dtype)
    if op.coordinates == "align_corners":
        return index * dtype(length - 1) / dtype(max(size - 1, 1))
    half = dtype(0.5 if op.coordinates == "half_pixel" else 0)
    if dtype is np.float64:  # dividing last keeps ties exact
        return (index + half) * length / size - half
    return (index + half) / (dtype(size) / dtype(length)) - half


def _gathered(b: Lowering, op: ops.Resize, x: Node) -> Node:
    for axis, size in enumerate(op.sizes, 2):
        length = x.shape[axis]
        if length == size:
            continue
        position = _positions(b, op, length, size)
        if op.method == "nearest":
            if op.coordinates == "align_corners":  # adding a half could round up, but doubling is exact
                position = b.mul(b.add(b.elementwise("floor", b.mul(position, 2)), 1), 0.5)
            x = b.gather(x, _indices(b, position, length), axis)
            continue
        cells, weights = _taps(b, op, position, length, x.dtype)
        shape = (*x.shape[:axis], *cells.shape, *x.shape[axis + 1 :])
        read = b.native("Gather", TensorType(x.dtype, shape), x, _indices(b, cells, length), axis=axis)
        weighted = b.mul(read, b.cast(b.reshape(weights, cells.shape + (1,) * (x.rank - 1 - axis)), x.dtype))
        x = native_reduce(b, "ReduceSum", TensorType(x.dtype, with_item(x.shape, axis, size)), weighted, (axis,))
    return x


def _positions(b: Lowering, op: ops.Resize, length: Dim, size: Dim) -> Node:
    """The vector of `(index + half) * scale`, rounded to float32 at the same steps as in TensorFlow."""
    old, new = _as_float(b, length), _as_float(b, size)
    if op.coordinates == "align_corners":
        old, new = b.sub(old, 1), b.elementwise("max", b.sub(new, 1), 1)
    index = b.apply(ops.Iota(size, np.dtype(np.float32)))
    return b.mul(b.add(index, 0.5) if op.coordinates == "half_pixel" else index, b.div(old, new))


def _taps(b: Lowering, op: ops.Resize, position: Node, length: Dim, dtype: DType) -> tuple[Node, Node]:
    """The cells that each result cell reads, which may lie outside, and their float32 weights: both [taps, size]."""
    is_centred = op.coordinates == "half_pixel"
    position = b.sub(position, 0.5) if is_centred else position
    below = b.elementwise("floor", position)
    fraction = b.sub(position, below)
    offsets = b.constant([[0], [1]] if op.method == "linear" else [[-1], [0], [1], [2]], np.float32)
    cells = b.add(below, offsets)
    if op.method == "linear":
        return cells, b.elementwise("abs", b.sub(b.sub(1, offsets), fraction))
    on_grid = b.div(b.elementwise("round", b.mul(fraction, CUBIC_GRID)), CUBIC_GRID)
    weights = _cubic(b, b.cast(b.elementwise("abs", b.sub(on_grid, offsets)), dtype), -0.5 if is_centred else -0.75)
    if is_centred:
        weights = b.elementwise("select", b.elementwise("equal", cells, _clamped(b, cells, length)), weights, 0)
        weights = b.div(weights, b.reduce("sum", weights, [0]))
    return cells, b.cast(weights, np.float32)


def _cubic(b: Lowering, distance: Node, a: float) -> Node:
    """Keys's kernel, as products of its roots' factors."""
    beyond_one, beyond_two = b.sub(distance, 1), b.sub(distance, 2)
    inner = b.sub(b.mul(b.sub(b.mul(distance, a + 2), 1), distance), 1)
    outer = b.mul(b.mul(beyond_two, beyond_two), a)
    return b.mul(beyond_one, b.elementwise("select", b.elementwise("less", distance, 1), inner, outer))


def _as_float(b: Lowering, dim: Dim) -> Node:
    return b.cast(b.dims([dim]), np.float32)


def _clamped(b: Lowering, cells: Node, length: Dim) -> Node:
    return b.elementwise("clip", cells, 0, _as_float(b, length - 1))


def _indices(b: Lowering, cells: Node, length: Dim) -> Node:
    return b.cast(_clamped(b, cells, length), np.int64)
