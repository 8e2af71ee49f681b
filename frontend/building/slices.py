"""Cuts tensors apart, joins them and pads them."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tf2ir.frontend.building.builder import MAX_COMPUTED_FORMULA, FoldingBuilder
from tf2ir.frontend.building.computed_sizes import Computed, Element
from tf2ir.frontend.building.operands import (
    as_term,
    dim_list,
    dim_pairs,
    element_list,
    even_share,
    expanded,
    limit_pieces,
    squeezed,
)
from tf2ir.ir import Dim, Node, Symbolic
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import at_least, ceil_div, maximum, minimum
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.convs import pad_and_crop, spaced

_ENDLESS = 2**31 - 1
"""Programs write an index this large to mean "to the end"."""

_MAX_SIGNED_FORMULA = 80
"""Past this length, with its axis, an index of either sign is resolved at run time: a formula would repeat both."""


class _Range(NamedTuple):
    start: Element
    size: Dim
    step: int | Computed = 1


def slice_(b: FoldingBuilder, x: Node, begin: Node, size: Node) -> Node:
    begins, counts = element_list(b, begin, "begin", x.rank), element_list(b, size, "size", x.rank)
    ranges: list[_Range] = []
    for axis, (first, count, length) in enumerate(zip(begins, counts, x.shape, strict=True)):
        if isinstance(first, Computed) and not isinstance(count, Computed) and at_least(count, 1):
            ranges.append(_Range(first, count))
            continue
        start = b.computed.size(first)
        count = _size_or_rest(b, count, length - start)
        if (start, count) != (0, length):
            b.guards.at_least(start, 0, f"the slice's start on axis {axis}")
            b.guards.at_least(count, 0, f"the slice's size on axis {axis}")
            b.guards.at_least(length, start + count, f"axis {axis} must hold the slice")
        ranges.append(_Range(start, count))
    return _sliced(b, x, ranges)


def _size_or_rest(b: FoldingBuilder, element: Element, rest: Dim) -> Dim:
    """The size of a slice, where -1 stands for the rest of the axis."""
    if not isinstance(element, Computed):
        if isinstance(element, int) or b.is_never_negative(element):
            return rest if element == -1 else element
        b.guards.at_least(element, -1, "the slice's size")
        if at_least(element + 1, rest) and not b.is_computed(element):  # so where it is -1, nothing is left
            return maximum(element, 0)
        if not _needs_computing(b, element, rest):
            return element + _is_negative(element) * (rest + 1)
    given = as_term(b, element)
    return b.size((given == -1).choose(b.dims(rest), given).node)


def _sliced(b: FoldingBuilder, x: Node, ranges: Sequence[_Range]) -> Node:
    """A range with a computed start or step becomes a gather, which needs no new size."""
    regular = [
        (0, length, 1) if isinstance(start, Computed) or isinstance(step, Computed) else (start, size, step)
        for (start, size, step), length in zip(ranges, x.shape, strict=True)
    ]
    x = b.slice(x, [each[0] for each in regular], [each[1] for each in regular], [each[2] for each in regular])
    for axis, (start, size, step) in enumerate(ranges):
        if isinstance(start, Computed) or isinstance(step, Computed):
            indices = as_term(b, start) if size == 1 else as_term(b, start) + as_term(b, step) * b.positions(size)
            x = b.gather(x, b.reshape(indices.node, [size]), axis)
    return x


def strided_slice(b: FoldingBuilder, x: Node, begin: Node, end: Node, strides: Node, masks: Sequence[int]) -> Node:
    """`masks` are TensorFlow's: begin, end, ellipsis, new axis and shrink axis."""
    steps = element_list(b, strides, "strides")
    require(0 not in steps and len(steps) <= 64, f"strides {steps} must not hold 0, or more than 64 entries")
    begins, ends = element_list(b, begin, "begin", len(steps)), element_list(b, end, "end", len(steps))
    from_start, to_end, ellipses, new_axes, shrunk = (
        {entry for entry in range(len(steps)) if mask >> entry & 1} for mask in masks
    )
    unnamed = x.rank - (len(steps) - len(ellipses | new_axes))
    require(len(ellipses) <= 1 and unnamed >= 0, f"{len(steps)} indices with these masks do not fit {x.type}")
    ranges: list[_Range] = []
    shape: list[Dim] = []
    for entry in range(len(steps) if ellipses else len(steps) + 1):
        if entry in ellipses or entry == len(steps):
            whole = x.shape[len(ranges) : len(ranges) + unnamed]
            ranges += [_Range(0, length) for length in whole]
            shape += whole
        elif entry in new_axes:
            shape.append(1)
        elif entry in shrunk:
            ranges.append(_Range(_single_index(b, begins[entry], x.shape[len(ranges)]), 1))
        else:
            bounds = None if entry in from_start else begins[entry], None if entry in to_end else ends[entry]
            ranges.append(_range(b, *bounds, steps[entry], x.shape[len(ranges)]))
            shape.append(ranges[-1].size)
    return b.reshape(_sliced(b, x, ranges), shape)


def _is_negative(index: Dim) -> Dim:
    """A formula that is 1 where the index is negative, and else 0."""
    return maximum(-index, 0) - maximum(-index - 1, 0)


def _has_open_sign(b: FoldingBuilder, index: Dim) -> bool:
    return not (b.is_never_negative(index) or at_least(-1, index))


def _needs_computing(b: FoldingBuilder, index: Element | None, length: Dim) -> bool:
    """Whether an index is resolved when the model runs, and not by a formula."""
    if isinstance(index, Symbolic) and (b.is_computed(index) or len(f"{index}{length}") > _MAX_SIGNED_FORMULA):
        return _has_open_sign(b, index)
    return isinstance(index, Computed)


def _from_start(b: FoldingBuilder, index: Element, length: Dim) -> Term:
    given = as_term(b, index)
    return (given < 0).choose(given + b.dims(length), given)


def _single_index(b: FoldingBuilder, index: Element, length: Dim) -> Element:
    if isinstance(index, Computed) or _needs_computing(b, index, length):
        return Computed(_from_start(b, index, length).node)
    # The index `length - 1` is negative only on an empty axis, which holds no index at all.
    is_forward = b.is_never_negative(index) or at_least(index + 1, length)
    position = index if is_forward else index + _is_negative(index) * length
    b.guards.at_least(position, 0, f"the axis must hold the index {index}")
    b.guards.at_least(length, position + 1, f"the axis must hold the index {index}")
    return position


def _range(b: FoldingBuilder, begin: Element | None, end: Element | None, step: Element, length: Dim) -> _Range:
    """`axis[begin:end:step]`."""
    if not isinstance(step, int) or isinstance(begin, Computed) or isinstance(end, Computed):
        return _at_run_time(b, begin, end, step, length)
    if _needs_computing(b, begin, length) or _needs_computing(b, end, length):
        return _at_run_time(b, begin, end, step, length)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def position(index: Dim | None, is_upper: bool) -> Dim:
        if index is None or (isinstance(index, int) and abs(index) >= _ENDLESS and isinstance(length, Symbolic)):
            return high if (is_upper if index is None else at_least(index, 0)) else low
        # A bound that overshoots the other way leaves the range empty, whether it is clamped or not.
        if at_least(-1, index):
            return index + length if is_upper else maximum(index + length, low)
        if b.is_never_negative(index):
            b.guards.at_least(index, 0, "a bound that is the size of a tensor")
        elif at_least(index + 2 + low, length):  # negative only where the axis is too short for it to count back
            index = maximum(index, low)
        else:
            index = maximum(index + _is_negative(index) * length, low)
        return minimum(index, high) if is_upper else index

    start, stop = position(begin, step < 0), position(end, step > 0)
    span = stop - start if step > 0 else start - stop
    size = ceil_div(span if span == length else maximum(span, 0), abs(step))
    has_open_sign = any(isinstance(index, Symbolic) and _has_open_sign(b, index) for index in (begin, end))
    if has_open_sign and len(str(size)) > MAX_COMPUTED_FORMULA:  # Each later op would repeat the formula.
        return _at_run_time(b, begin, end, step, length)
    return _Range(0, 0) if size == 0 else _Range(start, size, 1 if size == 1 else step)


def _at_run_time(b: FoldingBuilder, begin: Element | None, end: Element | None, step: Element, length: Dim) -> _Range:
    stride = as_term(b, step)
    is_forward = stride > 0
    low = is_forward.choose(b.dims(0), -1)
    high = low + b.dims(length)

    def position(index: Element | None, first: Term, last: Term) -> Term:
        if index is None:
            return is_forward.choose(first, last)
        return _from_start(b, index, length).apply("clip", low, high)

    start, stop = position(begin, low, high), position(end, high, low)
    span = is_forward.choose(stop - start, start - stop).apply("max", 0)
    size = b.size((span if step in (1, -1) else (span + abs(stride) - 1) / abs(stride)).node)
    if isinstance(step, int):
        return _Range(b.size(start.apply("max", 0).node), size, step)
    return _Range(Computed(start.node), size, Computed(stride.node))


def clamped_start(b: FoldingBuilder, start: Dim, room: Dim) -> Dim:
    return maximum(minimum(start, room), 0)


def dynamic_slice(
    b: FoldingBuilder,
    x: Node,
    starts: Sequence[Element],
    sizes: Sequence[Dim],
    clamp: Callable[[FoldingBuilder, Dim, Dim], Dim] = clamped_start,
) -> Node:
    """XLA's slice of a window. Each start moves as far as it takes for the window to fit."""
    known: list[Dim] = [0] * x.rank
    for axis, (start, size, length) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        b.guards.at_least(length, size, f"axis {axis} must hold the slice")
        if not isinstance(start, Computed):
            known[axis] = clamp(b, start, length - size)
        elif size != length:
            first = b.elementwise("clip", b.computed.value(start), 0, b.dims(length - size))
            x = b.gather(x, b.reshape(first, [1]) if size == 1 else b.add(first, b.positions(size)), axis)
    return b.slice(x, known, sizes)


def split(b: FoldingBuilder, x: Node, axis: int, count: int) -> list[Node]:
    axis, count = axis_in(x.rank, axis), limit_pieces(count, "num_split")
    return _pieces(b, x, axis, [even_share(b, x.shape[axis], count, f"the size of axis {axis}")] * count)


def split_unevenly(b: FoldingBuilder, x: Node, splits: Node, axis: int, count: int) -> list[Node]:
    axis, elements = axis_in(x.rank, axis), element_list(b, splits, "size_splits", count)
    if -1 in elements or not any(isinstance(element, Computed) for element in elements):
        sizes = [b.computed.size(element) for element in elements]
        sizes = [x.shape[axis] - (sum(sizes) + 1) if size == -1 else size for size in sizes]
        for piece, size in enumerate(sizes):
            if -1 not in elements and not b.is_never_negative(size):  # a formula such as `n - 2` may be the -1
                sizes[piece] = x.shape[axis] - (sum(sizes) - size)
                b.guards.equal((size + 1) * (size - sizes[piece]), 0, f"the size {size} must be -1 or the rest")
    else:
        given = Term(b, b.reshape(splits, [count])).astype(np.int64)
        rest = Term(b, b.dims(x.shape[axis])) - given.reduce("sum", 0) - 1
        sizes = dim_list(b, (given == -1).choose(rest, given).node, "size_splits")
        sizes = [size if isinstance(each, Computed) else each for each, size in zip(elements, sizes, strict=True)]
    require(elements.count(-1) <= 1, f"size_splits {elements} must not have more than one -1")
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
    is_inside = b.pad(b.filled(True, bool, x.shape), pads)
    return b.elementwise("select", is_inside, b.pad(x, pads), value)


def mirror_pad(b: FoldingBuilder, x: Node, paddings: Node, mode: str) -> Node:
    pads = dim_pairs(b, paddings, "paddings", x.rank)
    for length, pair in zip(x.shape, pads, strict=True):
        if pair != (0, 0):
            b.guards.at_least(length, maximum(*pair) + int(mode == "reflect"), "the axis must hold what is mirrored")
    return b.pad(x, pads, mode)


def spread(b: FoldingBuilder, x: Node, value: Node, pads: Sequence[tuple[Dim, Dim]], steps: Sequence[int]) -> Node:
    """Set the elements of `x` `steps` apart, with a scalar between and around them. A negative pad crops."""

    def with_zeros(y: Node) -> Node:
        for axis, step in enumerate(steps):
            y = spaced(b, y, axis, step)
        return pad_and_crop(b, y, pads)

    require(min(steps, default=1) > 0, "an interior pad must not be negative")
    number = value.scalar
    if number is not None and set(steps) <= {1}:
        return pad_and_crop(b, x, pads, number)
    if number == 0 and not np.signbit(number):
        return with_zeros(x)
    return b.elementwise("select", with_zeros(b.filled(True, bool, x.shape)), with_zeros(x), value)
