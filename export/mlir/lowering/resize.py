"""Resize as weighted gathers, with TensorFlow's float32 coordinates. For known sizes the tables fold to constants."""

from functools import reduce

import numpy as np

from tf2ir.export.mlir.lowering.movement import positions
from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.dims import maximum, minimum
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.window import layout_axes
from tf2ir.runtime.plain.resize import CUBIC_GRID


def resize(b: Builder, op: ops.Resize, node: Node) -> Node:
    (x,) = node.operands
    ones: tuple[Dim, ...] = (1,) * x.rank
    for axis, size in zip(layout_axes(op.layout)[2:], op.sizes, strict=True):
        length = x.shape[axis]
        b.guards.at_least(length, 1, "a resized image must not be empty")
        last, position = b.dims(length - 1), _source_positions(b, op, length, size)
        if op.method == "nearest":
            x = b.gather(x, b.elementwise("min", _nearest(b, op, position), last), axis)
            continue
        terms = []
        for cell, weight in _taps(b, op, position, last):
            part = b.gather(x, b.elementwise("min", b.elementwise("max", cell, 0), last), axis)
            terms.append(b.mul(part, b.reshape(b.cast(weight, x.dtype), with_item(ones, axis, size))))
        x = reduce(b.add, terms)
    return x


def _source_positions(b: Builder, op: ops.Resize, length: Dim, size: Dim) -> Node:
    """Where each result cell lies in the source, counted from the source's edge under half_pixel."""
    corners = maximum(minimum(size - 1, 1), 0) if op.coordinates == "align_corners" else 0
    scale = b.div(b.cast(b.dims(length - corners), np.float32), b.cast(b.dims(size - corners), np.float32))
    cells = positions(b, size, 0, 1, np.float32)
    return b.mul(b.add(cells, 0.5) if op.coordinates == "half_pixel" else cells, scale)


def _nearest(b: Builder, op: ops.Resize, position: Node) -> Node:
    below = b.elementwise("floor", position)
    if op.coordinates == "align_corners":
        # Doubling is exact, where adding a half would round.
        below = b.sub(b.elementwise("floor", b.mul(position, 2)), below)
    return b.cast(below, np.int64)


def _taps(b: Builder, op: ops.Resize, position: Node, last: Node) -> list[tuple[Node, Node]]:
    """The cell that each tap reads, which may lie outside the source, and its weight."""
    half_pixel = op.coordinates == "half_pixel"
    centre = b.sub(position, 0.5) if half_pixel else position
    below = b.elementwise("floor", centre)
    fraction, cell = b.sub(centre, below), b.cast(below, np.int64)
    if op.method == "linear":
        return [(cell, b.sub(1, fraction)), (b.add(cell, 1), fraction)]
    fraction = b.div(b.elementwise("round", b.mul(fraction, CUBIC_GRID)), CUBIC_GRID)
    taps = [
        (b.add(cell, offset), _cubic(b, fraction, offset, -0.5 if half_pixel else -0.75)) for offset in range(-1, 3)
    ]
    if not half_pixel:
        return taps
    taps = [(at, b.elementwise("select", _inside(b, at, last), weight, 0)) for at, weight in taps]
    total = reduce(b.add, [weight for _, weight in taps])
    return [(at, b.div(weight, total)) for at, weight in taps]


def _inside(b: Builder, cell: Node, last: Node) -> Node:
    return b.elementwise("and", b.elementwise("greater_equal", cell, 0), b.elementwise("less_equal", cell, last))


def _cubic(b: Builder, fraction: Node, offset: int, a: float) -> Node:
    distance = b.elementwise("abs", b.sub(fraction, offset))
    first, *rest = (a + 2, -(a + 3), 0, 1) if offset in (0, 1) else (a, -5 * a, 8 * a, -4 * a)
    return reduce(lambda total, term: b.add(b.mul(total, distance), term), rest, b.constant(first, np.float32))
