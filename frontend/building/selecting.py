"""Ops that choose elements by their values."""

import math
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, limit_pieces, one_dim, squeezed
from tf2ir.ir import Dim, Node, Window, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term


def true_elements(b: FoldingBuilder, x: Node) -> Node:
    """The index of each element that is not zero, one row each."""
    mask = x if x.dtype == bool else b.elementwise("not_equal", x, 0)
    return b.non_zero(mask) if x.rank else b.slice_axis(b.non_zero(b.reshape(mask, [1])), 1, 0, 0)


def true_indices(b: FoldingBuilder, mask: Node) -> Node:
    """The indices at which a vector is true."""
    return squeezed(b, b.non_zero(mask), [1])


def top_k(b: FoldingBuilder, x: Node, k: Node | Dim) -> tuple[Node, Node]:
    values, indices = b.results(b.apply(ops.TopK(one_dim(b, k, "k") if isinstance(k, Node) else k), x))
    return values, indices


def running_total(
    b: FoldingBuilder, x: Node, kind: str, axis: int, exclusive: bool = False, reverse: bool = False
) -> Node:
    axis = axis_in(x.rank, axis)
    flipped = [axis] if reverse else []
    total = b.reverse(x, flipped)
    if exclusive:
        total = b.slice_axis(b.pad_axis(total, axis, (1, 0), int(kind == "prod")), axis, 0, x.shape[axis])
    return b.reverse(b.apply(ops.Cumulate(axis, kind), total), flipped)


def unique(b: FoldingBuilder, x: Node) -> tuple[Node, Node, Node]:
    """The distinct rows in the order of their first appearance, which of them each row is, and their counts."""
    require(x.rank >= 1, "the input needs an axis")
    first = _first_equal_element(b, x) if x.rank == 1 else _first_equal_row(b, x)
    is_first = b.elementwise("equal", first, b.positions(x.shape[0]))
    values = b.gather(x, true_indices(b, is_first), 0)
    which = b.gather(b.sub(running_total(b, b.cast(is_first, np.int64), "sum", 0), 1), first, 0)
    zeros, ones = b.filled(0, np.int64, values.shape[:1]), b.filled(1, np.int64, which.shape)
    return values, which, b.apply(ops.Scatter(0, "add"), zeros, which, ones)


def _first_equal_element(b: FoldingBuilder, x: Node) -> Node:
    """For each element, the index of the first that equals it. Sorting brings equal elements together."""
    (length,) = x.shape
    keys = b.cast(x, np.int32) if x.dtype == bool else x
    if x.dtype.kind == "f":  # NaN cannot be ordered, and equals nothing
        keys = b.elementwise("select", b.elementwise("equal", x, x), x, math.inf)
    ordered, order = top_k(b, keys, length)
    before = b.gather(ordered, b.elementwise("max", b.sub(b.positions(length), 1), 0), 0)
    run = running_total(b, b.cast(b.elementwise("not_equal", ordered, before), np.int64), "sum", 0)
    none = b.broadcast(b.dims(length), [length])
    is_number = b.elementwise("equal", x, x) if x.dtype.kind == "f" else b.constant([True])
    candidates = order if x.dtype.kind != "f" else b.elementwise("select", b.gather(is_number, order, 0), order, none)
    first_of_run = b.apply(ops.Scatter(0, "min"), none, run, candidates)
    first = b.apply(ops.Scatter(0), none, order, b.gather(first_of_run, run, 0))
    return b.elementwise("select", is_number, first, b.positions(length))


def _first_equal_row(b: FoldingBuilder, x: Node) -> Node:
    length = x.shape[0]
    is_same = b.reduce("all", b.elementwise("equal", expanded(b, x, 0), expanded(b, x, 1)), range(2, x.rank + 1), False)
    indices = b.elementwise("select", is_same, b.positions(length, 1, 2), b.positions(length, 0, 2))
    return b.reduce("min", indices, [1], keep_dims=False)


def search_sorted(b: FoldingBuilder, rows: Node, values: Node, after_equals: bool) -> Node:
    """Where each of `values[row]` belongs in `rows[row]`, by halving."""
    count, length = rows.shape
    elements = b.reshape(b.pad_axis(rows, 1, (1, 0)), [count * (length + 1)])
    first = Term(b, b.positions(count, 0, 2)) * b.dims(length + 1)
    index = Term(b, b.filled(0, np.int64, values.shape))
    for bit in reversed(range(length.bit_length() if isinstance(length, int) else 31)):
        further = (index + (1 << bit)).apply("min", b.dims(length))
        passed = Term(b, b.gather(elements, (first + further).node, 0))
        index = (~(passed > values) if after_equals else passed < values).choose(further, index)
    return index.node


def bucketize(b: FoldingBuilder, x: Node, boundaries: Sequence[float]) -> Node:
    require(list(boundaries) == sorted(boundaries), "the boundaries must be sorted")
    row = b.reshape(b.cast(x, np.float64 if x.dtype == np.float64 else np.float32), (1, x.type.size))
    buckets = search_sorted(b, b.constant([boundaries], row.dtype), row, after_equals=True)
    return b.reshape(b.cast(buckets, np.int32), x.shape)


def max_pool_with_argmax(
    b: FoldingBuilder, x: Node, size: Sequence[int], window: Window, include_batch: bool
) -> tuple[Node, Node]:
    """Pool NHWC images. An index counts elements in row-major order, and the first of equal elements wins."""
    pooled = b.apply(ops.Pool("max", tuple(size), window, "NHWC"), x)
    batch, height, width, channels = x.shape
    pads = [(0, 0), *window.pads, (0, 0)]
    pixels = b.reshape(b.positions(height * width), (1, height, width, 1))
    padded = b.pad(x, pads), b.pad(pixels, pads, value=-1)
    best = Term(b, b.filled(0, np.int64, pooled.shape))
    limit_pieces(math.prod(size), "the window's area")
    for row, column in reversed(list(np.ndindex(*size))):
        starts, steps = (0, row, column, 0), (1, *window.strides, 1)
        taps = (b.slice(y, starts, (y.shape[0], *pooled.shape[1:3], y.shape[3]), steps) for y in padded)
        elements, indices = (Term(b, tap) for tap in taps)
        best = ((elements == pooled) & (indices >= 0)).choose(indices, best)
    index = best * b.dims(channels) + b.positions(channels, 3, 4)
    if include_batch:
        index = index + b.mul(b.positions(batch, 0, 4), b.dims(height * width * channels))
    return pooled, index.node
