"""Integer convs and dots as float ones, which have fast kernels everywhere, where no partial sum can round."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.passes.bounds import bounds

EXACT_UP_TO: dict[DType, int] = {np.dtype(np.float32): 2**24, np.dtype(np.float64): 2**53}


def exact_float(largest: float) -> DType | None:
    """The narrowest float that holds each whole number up to this one."""
    return next((dtype for dtype, limit in EXACT_UP_TO.items() if largest < limit), None)


def _narrowest(x: Node) -> Node:
    """The integer from which `x` was widened."""
    while x.kind == "cast" and x.operands[0].dtype.kind in "iu" and np.can_cast(x.operands[0].dtype, x.dtype):
        x = x.operands[0]
    return x


def _limits(x: Node) -> tuple[int, int]:
    if x.constant is not None and x.constant.size:
        return int(x.constant.min()), int(x.constant.max())
    low, high = int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)
    if x.kind == "cast" and (clip := x.operands[0]).kind == "clip":
        (least, _), (floor, most) = map(bounds, clip.operands[1:])
        if low <= min(least, floor) and most <= high:
            return math.floor(min(least, floor)), math.ceil(most)
    return low, high


def centring(x: Node) -> tuple[list[Node], int, int]:
    """A narrow integer and its zero point, if any, whose difference is `x`; then the least and the greatest value."""
    x = _narrowest(x)
    if x.kind == "sub":
        parts = list(map(_narrowest, x.operands))
        (first, second), wide = map(_limits, parts), np.iinfo(x.dtype)
        low, high = first[0] - second[1], first[1] - second[0]
        if max(map(abs, first + second)) < 2**16 and wide.min <= low and high <= wide.max:
            return parts, low, high
    return [x], *_limits(x)


def as_floats(b: Builder, x: Node, dtype: npt.DTypeLike, built: Callable[[Node], Node] = lambda x: x) -> Node:
    """An integer as a float, with no wider integers on the way. `built` gives the builder's node for one of `x`'s."""
    return reduce(b.sub, (b.cast(built(part), dtype) for part in centring(x)[0]))


def float_op(op: ops.Op) -> ops.Op:
    return replace(op, dtype=None) if isinstance(op, ops.Conv) else op


def largest_sum(op: ops.Op, data: Node, weights: Node | Array) -> float:
    """A bound on each operand of a conv or a dot, and on the sum of any of the products for one result."""
    _, low, high = centring(data)
    below, above = max(-low, 0), max(high, 0)
    if isinstance(weights, Node):
        if weights.constant is None:
            depth = weights.shape[-2] if isinstance(op, ops.Dot) else weights.type.size
            product = max(below, above) * max(map(abs, centring(weights)[1:]))
            return product * max(depth, 1) if isinstance(depth, int) else np.inf
        weights = weights.constant
    summed = tuple(k for k, name in enumerate(op.kernel_layout) if name != "O") if isinstance(op, ops.Conv) else -2
    rising = np.maximum(weights, 0).sum(summed, np.float64)
    falling = -np.minimum(weights, 0).sum(summed, np.float64)
    sums = np.maximum(rising * above + falling * below, rising * below + falling * above)
    return float(sums.max(initial=max(below, above)))
