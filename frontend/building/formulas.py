"""Arithmetic that several formats have as one op, and the IR as a few."""

import functools
from collections.abc import Iterable

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import axis_in, limit_pieces, pad_axis, require_float, require_rank, where
from tf2ir.ir import Node, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require


def floor_div(b: FoldingBuilder, x: Node, y: Node) -> Node:
    if x.dtype.kind != "i":
        quotient = b.div(x, y)
        return b.elementwise("floor", quotient) if x.dtype.kind == "f" else quotient
    remainder = b.elementwise("mod", x, y)
    if isinstance(x.op, ops.Dims):  # simpler, but it would overflow next to the lowest integer
        return b.div(b.sub(x, remainder), y)
    quotient = b.div(x, y)
    return b.sub(quotient, b.cast(b.elementwise("not_equal", b.add(b.mul(quotient, y), remainder), x), x.dtype))


def truncate_mod(b: FoldingBuilder, x: Node, y: Node) -> Node:
    if x.dtype.kind != "f":
        return b.sub(x, b.mul(b.div(x, y), y))
    return b.mul(b.elementwise("sign", x), b.elementwise("mod", b.elementwise("abs", x), b.elementwise("abs", y)))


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
    channels, wide = x.shape[3], b.widened(x)
    require(radius >= 0, f"depth_radius {radius} must not be negative")
    radius = limit_pieces(min(radius, channels) if isinstance(channels, int) else radius, "depth_radius")
    squares = pad_axis(b, b.mul(wide, wide), 3, (radius, radius))
    total = functools.reduce(b.add, (b.slice_axis(squares, 3, start, channels) for start in range(2 * radius + 1)))
    base = b.add(b.mul(total, alpha), bias)
    return b.cast(b.mul(wide, b.elementwise("pow", base, -beta)), x.dtype)
