"""`reduce_window`: as a running total, a pool or a conv where it is one, and else tap by tap."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, dim_pairs, int_list, limit_pieces
from tf2ir.frontend.building.selecting import running_total
from tf2ir.frontend.building.slices import spread
from tf2ir.frontend.stablehlo.idioms import reduction_kind
from tf2ir.frontend.stablehlo.operation import Operation
from tf2ir.frontend.stablehlo.translation import run, split, translates
from tf2ir.frontend.stablehlo.translators.products import as_same, fixed_pads
from tf2ir.frontend.stablehlo.translators.reducing import is_neutral
from tf2ir.ir import Dim, Node, Window, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.ops.base import permute, require
from tf2ir.ir.tensor_type import static_shape
from tf2ir.ir.window import data_layout, kernel_layout, layout_axes


@translates("reduce_window", "@stablehlo.dynamic_reduce_window")
def _reduce_window(b: FoldingBuilder, op: Operation, *operands: Node) -> list[Node]:
    own, outside = split(op, operands)
    count = len(op.types)
    require(len(op.bodies) == 1 and len(own) in (2 * count, 2 * count + 5), "its operands are not those of a window")
    xs, starts, x, kind = own[:count], own[count : 2 * count], own[0], reduction_kind(op.bodies[0])
    size, window = _window(b, op, x, own[2 * count :])
    if kind is not None and x.dtype != bool and is_neutral(starts[0], kind):
        result = _as_running_total(b, x, kind, size, window) or _as_pool(
            b, x, kind, static_shape(size, "the window"), window
        )
        if result is not None:
            return [result]
    taps = static_shape(size, "the window")
    limit_pieces(math.prod(taps), "the count of a window's elements")
    counts, totals = window.result_lengths(x.shape, taps), list(starts)
    padded = [spread(b, *pair, window.pads, window.input_dilations) for pair in zip(xs, starts, strict=True)]
    for tap in itertools.product(*map(range, taps)):
        elements = [b.slice(y, np.multiply(tap, window.dilations).tolist(), counts, window.strides) for y in padded]
        totals = run(b, op.bodies[0], [*totals, *elements], outside, check_types=False)
    return [b.broadcast(total, counts) for total in totals]


@translates("window_mean")
def _mean(b: FoldingBuilder, op: Operation, x: Node, zero: Node, *rest: Node) -> Node:
    """Divide by the attribute `divisor`, or else by the window sums of the last operand, which is all ones."""
    divisor = op.attributes.get("divisor")
    given = rest if divisor is not None else rest[:-1]
    size, window = _window(b, op, x, given)
    if all(isinstance(n, int) for n in size) and set(window.dilations + window.input_dilations) == {1}:
        taps, ones = static_shape(size), (1,) * x.rank
        if divisor == math.prod(taps):
            return _pool(b, spread(b, x, zero, window.pads, ones), "mean", taps, Window.of(x.rank, window.strides))
        counts_alike = divisor is None and all(rest[-1].shape[k] == x.shape[k] for k in _moving_axes(taps, window))
        if counts_alike and _fits_pool(taps, window):
            return _pool(b, x, "mean", taps, window)
    (total,) = _reduce_window(b, op, x, zero, *given)
    return b.div(total, _reduce_window(b, op, rest[-1], zero, *given)[0] if divisor is None else divisor)


def _window(b: FoldingBuilder, op: Operation, x: Node, given: Sequence[Node]) -> tuple[tuple[Dim, ...], Window]:
    """Read a window over all axes. The dynamic form takes the attributes as operands."""
    size: Sequence[Dim] = dim_list(b, given[0], "the window", x.rank) if given else op.axes("window_dimensions")
    if given:
        strides, spacings, dilations = (int_list(b, steps, "the steps", x.rank) for steps in given[1:4])
    else:
        strides, spacings, dilations = map(op.axes, ("window_strides", "base_dilations", "window_dilations"))
    pads = dim_pairs(b, given[4], "the padding", x.rank, signed=True) if given else fixed_pads(op, x.rank)
    window = Window.of(x.rank, strides or None, pads, dilations or None, spacings or None)
    window.result_lengths(x.shape, size)
    if all(isinstance(n, int) for n in size):
        window = as_same(window, x.shape, static_shape(tuple(size)))
    return tuple(size), window


def _moving_axes(size: Sequence[Dim], window: Window) -> list[int]:
    parts = zip(size, window.strides, window.input_dilations, window.pads, strict=True)
    return [axis for axis, part in enumerate(parts) if part != (1, 1, 1, (0, 0))]


def _as_running_total(b: FoldingBuilder, x: Node, kind: str, size: Sequence[Dim], window: Window) -> Node | None:
    axes = _moving_axes(size, window)
    if len(axes) != 1 or set(window.strides + window.dilations + window.input_dilations) != {1}:
        return None
    length, pads = x.shape[axes[0]], window.pads[axes[0]]
    if size[axes[0]] != length or pads not in ((length - 1, 0), (0, length - 1)):
        return None
    return running_total(b, x, kind, axes[0], reverse=pads[0] == 0)


def _fits_pool(size: Sequence[int], window: Window) -> bool:
    inside = all(
        at_least(pad, 0) and at_least(n - 1, pad) for n, pair in zip(size, window.pads, strict=True) for pad in pair
    )
    return inside and set(window.dilations + window.input_dilations) == {1}


def _as_pool(b: FoldingBuilder, x: Node, kind: str, size: Sequence[int], window: Window) -> Node | None:
    """A sum is a conv with ones, since a mean times the count would round."""
    if kind == "sum" or (kind == "max" and _fits_pool(size, window)):
        return _pool(b, x, kind, size, window)
    if kind == "min" and x.dtype.kind == "f" and _fits_pool(size, window):
        return b.elementwise("neg", _pool(b, b.elementwise("neg", x), "max", size, window))
    return None


def _pool(b: FoldingBuilder, x: Node, kind: str, size: Sequence[int], window: Window) -> Node:
    """The first axis is the batch, and the last or the second the channels. Where they move, new axes stand in."""
    fixed = set(range(x.rank)) - set(_moving_axes(size, window))
    channels = [axis for axis in (x.rank - 1, 1) if axis in fixed and isinstance(x.shape[axis], int)]
    if x.rank < 3 or 0 not in fixed or not channels:
        parts = (window.strides, window.dilations, window.input_dilations)
        strides, dilations, spacings = ((1, *part, 1) for part in parts)
        wider = Window(strides, ((0, 0), *window.pads, (0, 0)), dilations, spacings)
        result = _pool(b, b.reshape(x, (1, *x.shape, 1)), kind, (1, *size, 1), wider)
        return b.reshape(result, result.shape[1:-1])
    layout = data_layout(x.rank - 2, channels_first=channels[0] == 1)
    axes = layout_axes(layout)[2:]
    window = replace(window, **{name: permute(part, axes) for name, part in vars(window).items()})
    if kind != "sum":
        return b.apply(ops.Pool(kind, permute(size, axes), window, layout), x)
    (groups,) = static_shape((x.shape[channels[0]],))
    ones = b.filled(1, x.dtype, (*permute(size, axes), 1, groups))
    return b.conv(x, ones, window, layout, kernel_layout(x.rank - 2, channels_first=False), groups)
