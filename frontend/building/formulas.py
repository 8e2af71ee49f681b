"""Arithmetic that several formats have as one op, and the IR as a few."""

import functools
from collections.abc import Iterable

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, limit_pieces, require_float, require_rank, where
from tf2ir.frontend.building.slices import unpack
from tf2ir.ir import Node, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType
from tf2ir.ir.terms import Term


def floor_div(b: FoldingBuilder, x: Node, y: Node) -> Node:
    if x.dtype.kind != "i":
        quotient = b.div(x, y)
        return b.elementwise("floor", quotient) if x.dtype.kind == "f" else quotient
    remainder = b.elementwise("mod", x, y)
    if isinstance(x.op, ops.Dims):  # simpler, but it would overflow next to the lowest integer
        return b.div(b.sub(x, remainder), y)
    truncated = Term(b, x) / y
    return (truncated - (truncated * y + remainder != x).astype(x.dtype)).node


def truncate_mod(b: FoldingBuilder, x: Node, y: Node) -> Node:
    if x.dtype.kind != "f":
        return (x - Term(b, x) / y * y).node
    return (Term(b, x).apply("sign") * (abs(Term(b, x)) % abs(Term(b, y)))).node


def round_away(b: FoldingBuilder, x: Node) -> Node:
    return b.mul(b.elementwise("sign", x), round_half_up(b, b.elementwise("abs", x)))


def round_half_up(b: FoldingBuilder, x: Node) -> Node:
    whole = b.elementwise("floor", x)
    return where(b, "less", b.sub(x, whole), 0.5, whole, b.add(whole, 1))


def mean(b: FoldingBuilder, x: Node, axes: Iterable[int], keep_dims: bool) -> Node:
    if x.dtype.kind not in "iu":
        return b.reduce("mean", x, axes, keep_dims)
    axes = {axis_in(x.rank, axis) for axis in axes}
    total = b.reduce("sum", b.cast(x, f"{x.dtype.kind}8"), axes, keep_dims)
    return b.cast(b.div(total, b.cast(b.dims(product(x.shape[axis] for axis in axes)), total.dtype)), x.dtype)


def local_response_norm(b: FoldingBuilder, x: Node, radius: int, bias: float, alpha: float, beta: float) -> Node:
    require_rank(x, 4, "the input")
    require_float(x)
    wide = b.widened(x)
    base = b.add(b.mul(channel_window_sums(b, b.mul(wide, wide), radius), alpha), bias)
    return b.cast(b.mul(wide, b.elementwise("pow", base, -beta)), x.dtype)


def channel_window_sums(b: FoldingBuilder, x: Node, radius: int) -> Node:
    """Sum each channel of NHWC images with those up to `radius` away."""
    channels = x.shape[3]
    require(radius >= 0, f"depth_radius {radius} must not be negative")
    radius = limit_pieces(min(radius, channels) if isinstance(channels, int) else radius, "depth_radius")
    padded = b.pad_axis(x, 3, (radius, radius))
    return functools.reduce(b.add, (b.slice_axis(padded, 3, start, channels) for start in range(2 * radius + 1)))


def shift_left(b: FoldingBuilder, x: Node, count: Node) -> Node:
    """Shift bits to the left. A count outside the dtype's bits is clamped to them, as in TensorFlow."""
    return b.mul(x, _power_of_two(b, count, 8 * x.dtype.itemsize - 1))


def shift_right(b: FoldingBuilder, x: Node, count: Node) -> Node:
    highest = 8 * x.dtype.itemsize - 1
    if x.dtype.kind == "u":
        return b.div(x, _power_of_two(b, count, highest))
    power = _power_of_two(b, count, highest - 1)
    shifted = (Term(b, x) // power).node
    if count.constant is not None and np.all(count.constant < highest):
        return shifted
    # The highest power is negative in a signed dtype, and leaves only the sign.
    return where(b, "less", count, highest, shifted, where(b, "less", x, 0, b.constant(-1, x.dtype), 0))


def _power_of_two(b: FoldingBuilder, count: Node, highest: int) -> Node:
    require(count.dtype.kind in "iu", f"the dtype must be an integer, not {count.dtype}")
    powers = b.constant((np.uint64(1) << np.arange(highest + 1, dtype=np.uint64)).astype(count.dtype))
    return b.gather(powers, b.cast(b.elementwise("clip", count, 0, highest), np.int64), 0)


def bitcast(b: FoldingBuilder, x: Node, dtype: DType) -> Node:
    """The same bytes, little-endian. A wider dtype takes up the last axis, and a narrower one adds one."""
    old, new = x.dtype.itemsize, dtype.itemsize
    if old < new:
        require(x.shape[-1:] == (new // old,), f"the last axis of {x.type} must hold one {dtype}")
    shape = x.shape if old == new else x.shape[:-1] if old < new else (*x.shape, old // new)
    if x.dtype == dtype:
        return x
    if x.constant is not None and dtype.kind != "b":
        return b.reshape(b.constant(np.ascontiguousarray(x.constant).reshape(-1).view(dtype)), shape)
    require(bool not in (x.dtype, dtype), f"a bool has no bits to read, in {x.dtype} as {dtype}")
    if x.dtype.kind == "f":
        return bitcast(b, b.apply(ops.Bitcast(np.dtype(f"i{old}")), x), dtype)
    if dtype.kind == "f":
        return b.apply(ops.Bitcast(dtype), bitcast(b, x, np.dtype(f"i{new}")))
    if old == new:
        return b.cast(x, dtype)
    shifts = b.constant(np.arange(0, 8 * max(old, new), 8 * min(old, new)), x.dtype if old > new else dtype)
    if old > new:
        return b.cast(shift_right(b, expanded(b, x, -1), shifts), dtype)
    pieces = unpack(b, shift_left(b, b.cast(b.cast(x, f"u{old}"), dtype), shifts), -1, new // old)
    return functools.reduce(b.add, pieces)
