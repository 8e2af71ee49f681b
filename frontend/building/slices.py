"""Cuts tensors apart, joins them and pads them."""

import itertools
from collections.abc import Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import (
    axis_in,
    dim_list,
    dim_pairs,
    even_share,
    expanded,
    int_list,
    limit_pieces,
    squeezed,
)
from tf2ir.frontend.building.size_arithmetic import at_usual_sizes
from tf2ir.ir import Dim, Node, Symbolic
from tf2ir.ir.dims import at_least, ceil_div, maximum, minimum, upper_bound
from tf2ir.ir.ops.base import require

_ENDLESS = 2**31 - 1
"""An index this large is how a program says "to the end"."""


def slice_(b: FoldingBuilder, x: Node, begin: Node, size: Node) -> Node:
    starts, sizes = dim_list(b, begin, "begin", x.rank), dim_list(b, size, "size", x.rank)
    for axis, (start, length) in enumerate(zip(starts, x.shape, strict=True)):
        if sizes[axis] == -1:
            sizes[axis] = length - start
        if (start, sizes[axis]) != (0, length):
            b.guards.at_least(start, 0, f"the slice's start on axis {axis}")
            b.guards.at_least(sizes[axis], 0, f"the slice's size on axis {axis}")
            b.guards.at_least(length, start + sizes[axis], f"axis {axis} must hold the slice")
    return b.slice(x, starts, sizes)


def strided_slice(b: FoldingBuilder, x: Node, begin: Node, end: Node, strides: Node, masks: Sequence[int]) -> Node:
    """`masks` are TensorFlow's: begin, end, ellipsis, new axis and shrink axis."""
    steps = int_list(b, strides, "strides")
    require(0 not in steps and len(steps) <= 64, f"strides {steps} must not hold 0, or more than 64 entries")
    begins, ends = dim_list(b, begin, "begin", len(steps)), dim_list(b, end, "end", len(steps))
    from_start, to_end, ellipses, new_axes, shrunk = (
        {entry for entry in range(len(steps)) if mask >> entry & 1} for mask in masks
    )
    unnamed = x.rank - (len(steps) - len(ellipses | new_axes))
    require(len(ellipses) <= 1 and unnamed >= 0, f"{len(steps)} indices with these masks do not fit {x.type}")
    cuts: list[tuple[Dim, Dim, int]] = []
    shape: list[Dim] = []
    for entry in range(len(steps) + (not ellipses)):
        if entry in ellipses or entry == len(steps):
            whole = x.shape[len(cuts) : len(cuts) + unnamed]
            cuts += [(0, length, 1) for length in whole]
            shape += whole
        elif entry in new_axes:
            shape.append(1)
        elif entry in shrunk:
            cuts.append((_cell(b, begins[entry], x.shape[len(cuts)]), 1, 1))
        else:
            bounds = None if entry in from_start else begins[entry], None if entry in to_end else ends[entry]
            cuts.append(_run(b, *bounds, steps[entry], x.shape[len(cuts)]))
            shape.append(cuts[-1][1])
    return b.reshape(b.slice(x, [cut[0] for cut in cuts], [cut[1] for cut in cuts], [cut[2] for cut in cuts]), shape)


def _counts_from_end(b: FoldingBuilder, index: Dim) -> bool:
    """Whether an index is negative. One that could have either sign is held to the one that it has at usual sizes."""
    is_negative = at_usual_sizes(index) < 0
    b.guards.at_least(-1 - index if is_negative else index, 0, f"the index {index} must keep its sign")
    return is_negative


def _cell(b: FoldingBuilder, index: Dim, length: Dim) -> Dim:
    is_negative = _counts_from_end(b, index)
    b.guards.at_least(length, -index if is_negative else index + 1, f"the axis must hold the index {index}")
    return index + length if is_negative else index


def _run(b: FoldingBuilder, begin: Dim | None, end: Dim | None, step: int, length: Dim) -> tuple[Dim, Dim, int]:
    """The start, size and step of `axis[begin:end:step]`."""
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def position(index: Dim | None, is_upper: bool) -> Dim:
        if index is None or (isinstance(index, int) and abs(index) >= _ENDLESS and isinstance(length, Symbolic)):
            return high if (is_upper if index is None else at_least(index, 0)) else low
        # A bound that overshoots the other way leaves the run empty, whether it is clamped or not.
        if _counts_from_end(b, index):
            return index + length if is_upper else maximum(index + length, low)
        return minimum(index, high) if is_upper else index

    start, stop = position(begin, step < 0), position(end, step > 0)
    span = stop - start if step > 0 else start - stop
    size = ceil_div(span if span == length else maximum(span, 0), abs(step))
    if isinstance(size, Symbolic) and upper_bound(size) == 1:  # only a size that is known to be 1 broadcasts
        size = b.guards.equal(size, 1, "the axis must hold the cell that is cut from it")
    return (0, 0, 1) if size == 0 else (start, size, 1 if size == 1 else step)


def split(b: FoldingBuilder, x: Node, axis: int, count: int) -> list[Node]:
    axis, count = axis_in(x.rank, axis), limit_pieces(count, "num_split")
    return _pieces(b, x, axis, [even_share(b, x.shape[axis], count, f"the size of axis {axis}")] * count)


def split_unevenly(b: FoldingBuilder, x: Node, splits: Node, axis: int, count: int) -> list[Node]:
    axis, sizes = axis_in(x.rank, axis), dim_list(b, splits, "size_splits", count)
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] - (sum(sizes) + 1)
    for size in sizes:
        b.guards.at_least(size, 0, "each of size_splits")
    b.guards.equal(sum(sizes), x.shape[axis], "the sum of size_splits")
    return _pieces(b, x, axis, sizes)


def unpack(b: FoldingBuilder, x: Node, axis: int, count: int) -> list[Node]:
    axis, count = axis_in(x.rank, axis), limit_pieces(count, "num")
    b.guards.equal(x.shape[axis], count, f"the size of axis {axis}")
    return [squeezed(b, piece, [axis]) for piece in _pieces(b, x, axis, [1] * count)]


def _pieces(b: FoldingBuilder, x: Node, axis: int, sizes: Sequence[Dim]) -> list[Node]:
    starts = itertools.accumulate([0, *sizes])
    return [b.slice_axis(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def pack(b: FoldingBuilder, parts: Sequence[Node], axis: int) -> Node:
    return b.concat([expanded(b, part, axis) for part in parts], axis)


def pad(b: FoldingBuilder, x: Node, paddings: Node, value: Node | None = None) -> Node:
    pads, value = dim_pairs(b, paddings, "paddings", x.rank), b.reshape(value or b.constant(0, x.dtype), ())
    if value.constant is not None:
        return b.pad(x, pads, value=value.constant.item())
    is_inside = b.pad(b.broadcast(b.constant(True), x.shape), pads)
    return b.elementwise("select", is_inside, b.pad(x, pads), value)


def mirror_pad(b: FoldingBuilder, x: Node, paddings: Node, mode: str) -> Node:
    pads = dim_pairs(b, paddings, "paddings", x.rank)
    for length, pair in zip(x.shape, pads, strict=True):
        if pair != (0, 0):
            b.guards.at_least(length, maximum(*pair) + (mode == "reflect"), "the axis must hold what is mirrored")
    return b.pad(x, pads, mode)
