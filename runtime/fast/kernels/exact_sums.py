"""Integer convs, dense layers and mean pools as float ones, which have fast kernels, where no partial sum can round."""

from dataclasses import replace

import numpy as np

from tf2ir.ir import Builder, Node, ops

_EXACT_UP_TO = {np.float32: 2**24, np.float64: 2**53}


def in_floats(b: Builder, node: Node) -> Node | None:
    """The node's result from a float product, or None if its operands are floats or may be too large."""
    if node.operands[0].dtype.kind == "f":
        return None
    largest = _largest_sum(node)
    dtype = next((dtype for dtype, limit in _EXACT_UP_TO.items() if largest < limit), None)
    if dtype is None:
        return None
    op = replace(node.op, dtype=None) if isinstance(node.op, ops.Conv) else node.op
    sums = b.apply(op, *(_as_floats(b, x, dtype) for x in node.operands))
    fits = node.dtype.kind == "f" or (node.dtype.kind == "i" and largest <= np.iinfo(node.dtype).max)
    return b.cast(sums if fits else b.cast(sums, np.int64), node.dtype)  # only integers wrap


def mean_pool(b: Builder, op: ops.Quantized, x: Node) -> Node:
    """A cast cuts toward zero, so half a step outward first takes ties away from it."""
    mean = b.apply(op.op, b.cast(x, np.float64))
    rounded = b.cast(b.add(mean, b.elementwise("clip", b.mul(mean, 2), -0.5, 0.5)), np.int32)
    return b.cast(b.elementwise("clip", rounded, op.low, op.high), op.dtype)


def _centring(x: Node) -> tuple[Node, int]:
    """A narrow integer and a zero point whose difference is `x`."""
    is_centred = x.kind == "sub" and (zero := x.operands[1].constant) is not None and zero.size == 1
    source, shift = (x.operands[0], int(zero.item())) if is_centred and zero is not None else (x, 0)
    if source.kind == "cast" and source.operands[0].dtype.kind in "iu":
        narrow, wide = np.iinfo(source.operands[0].dtype), np.iinfo(x.dtype)
        is_exact = narrow.bits <= 16 and abs(shift) < 2**16
        if is_exact and wide.min <= narrow.min - max(shift, 0) and narrow.max - min(shift, 0) <= wide.max:
            return source.operands[0], shift
    return x, 0


def _as_floats(b: Builder, x: Node, dtype: type) -> Node:
    source, shift = _centring(x)
    return b.sub(b.cast(source, dtype), shift) if shift else b.cast(source, dtype)


def _reach(x: Node) -> tuple[int, int]:
    """How far a value can go below zero, and above."""
    source, shift = _centring(x)
    limits = np.iinfo(source.dtype)
    return max(shift - limits.min, 0), max(limits.max - shift, 0)


def _largest_sum(node: Node) -> float:
    """A bound on each operand, and on the sum of any of the products for one result."""
    (data, weights), op = node.operands, node.op
    below, above = _reach(data)
    if weights.constant is None:
        depth = weights.shape[-2] if isinstance(op, ops.Dot) else weights.type.size
        return max(below, above) * max(_reach(weights)) * max(depth, 1) if isinstance(depth, int) else np.inf
    summed = tuple(k for k, name in enumerate(op.kernel_layout) if name != "O") if isinstance(op, ops.Conv) else -2
    rising, falling = (abs(clip(weights.constant, 0).sum(summed, np.float64)) for clip in (np.maximum, np.minimum))
    sums = np.maximum(rising * above + falling * below, rising * below + falling * above)
    return float(sums.max(initial=max(below, above)))
