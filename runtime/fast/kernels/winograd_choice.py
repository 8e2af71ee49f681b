"""Weighs the forms of Winograd's method for one conv."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS
from tf2ir.runtime.fast.kernels import accuracy_fallback, depthwise, matmul
from tf2ir.runtime.fast.kernels.windows import AxisWindow
from tf2ir.runtime.fast.kernels.winograd_matrices import Transform, candidates

FIXED_NANOSECONDS = 20_000
"""What the extra calls cost, which also keeps small layers on the direct kernels."""

_MOVE_NANOSECONDS = 2 * ELEMENT_NANOSECONDS


class Choice(NamedTuple):
    """Strips have no transform `across`. They may be `upright`: then height and width trade places first."""

    nanoseconds: float
    down: Transform
    across: Transform | None = None
    upright: bool = False


def fits(slides: Sequence[AxisWindow]) -> bool:
    return len(slides) == 2 and all(slide.stride == slide.dilation == 1 for slide in slides)


def are_whole(kernel: Array) -> bool:
    """Such a kernel may be that of an integer conv, whose sums the transforms would not keep exact."""
    return all(np.array_equal(part, np.rint(part)) for part in (kernel.flat[:16], kernel))


def rough_nanoseconds(pixels: int, kernel: Sequence[int], is_depthwise: bool) -> float:
    """What the best choice costs, without the search: a third of the products, and the transforms."""
    *taps, inputs, outputs = kernel
    if is_depthwise:
        return FIXED_NANOSECONDS + pixels * outputs * 3 * (sum(taps) + 1) * ELEMENT_NANOSECONDS
    products = matmul.product_nanoseconds(pixels, math.prod(taps) * inputs, outputs) / 3
    return FIXED_NANOSECONDS + products + pixels * (inputs + outputs) * 7 * ELEMENT_NANOSECONDS


def choose(
    x: Array, kernel: Array, slides: Sequence[AxisWindow], shape: tuple[int, ...], limit: float
) -> Choice | None:
    """The cheapest transforms that cost less than `limit`, if any apply.

    The kernel is [h, w, in, out], or [h, w, channels] if depthwise.
    """
    if x.dtype != np.float32 or not fits(slides) or _least_cost(kernel, shape) >= limit:
        return None
    if not accuracy_fallback.all_windows_hold_data(x, slides, shape):
        return None
    best = min(_choices(x, kernel, slides, shape), key=lambda choice: choice.nanoseconds, default=None)
    return best if best and best.nanoseconds < limit and not are_whole(kernel) and np.isfinite(kernel).all() else None


def _least_cost(kernel: Array, shape: tuple[int, ...]) -> float:
    """What every choice pays, to pad the data and to check it."""
    return FIXED_NANOSECONDS + math.prod(shape[:3]) * int(kernel.shape[2]) * 2 * _MOVE_NANOSECONDS


def _choices(x: Array, kernel: Array, slides: Sequence[AxisWindow], shape: tuple[int, ...]) -> Iterator[Choice]:
    batch, height, width, outputs = shape
    downs, acrosses = map(candidates, slides, x.shape[1:], (height, width))
    for down in downs:
        yield Choice(_cost(kernel, shape, down, None), down)
    for across in acrosses:
        cost = _cost(kernel.swapaxes(0, 1), (batch, width, height, outputs), across, None)
        yield Choice(cost + x.size * ELEMENT_NANOSECONDS, across, upright=True)
    for down, across in itertools.product(downs, acrosses):
        yield Choice(_cost(kernel, shape, down, across), down, across)


def _cost(kernel: Array, shape: tuple[int, ...], down: Transform, across: Transform | None) -> float:
    def transform(count: float, rows: int, depth: int, columns: int) -> float:
        return count * (matmul.call_nanoseconds() + matmul.product_nanoseconds(rows, depth, columns))

    batch, height, width, outputs = shape
    inputs, strips = int(kernel.shape[2]), batch * -(-height // down.elements)
    cost = _least_cost(kernel, shape) + transform(strips, down.points, down.span, width * inputs)
    if across:
        points, tiles, depth = down.points * across.points, strips * -(-width // across.elements), inputs
        cost += transform(tiles * down.points, across.points, across.span, inputs)
        cost += transform(tiles, down.elements, down.points, across.points * outputs)
        cost += transform(tiles * down.elements, across.elements, across.points, outputs)
    else:
        points, tiles, depth = down.points, strips * width, int(kernel.shape[1]) * inputs
        cost += transform(strips, down.elements, down.points, width * outputs)
    if kernel.ndim == 3:
        tap = ELEMENT_NANOSECONDS if across else depthwise.TAP_NANOSECONDS
        return cost + points * (tiles * depth * tap + matmul.fetch_nanoseconds(depth))
    gather = tiles * depth * _MOVE_NANOSECONDS if depth > inputs else 0
    fetch = matmul.fetch_nanoseconds(depth * outputs)
    return cost + points * (matmul.product_nanoseconds(tiles, depth, outputs) + gather + fetch)
