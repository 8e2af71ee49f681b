"""Integer convs, dense layers and mean pools as float ones, which have fast kernels, where no partial sum can round."""

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.passes.decompose.exact_sums import EXACT_UP_TO, as_floats, float_op, largest_sum


def in_floats(b: Builder, node: Node) -> Node | None:
    """The node's result from a float product, or None if its operands are floats or may be too large."""
    if node.operands[0].dtype.kind == "f":
        return None
    largest = largest_sum(node.op, *node.operands)
    dtype = next((dtype for dtype, limit in EXACT_UP_TO.items() if largest < limit), None)
    if dtype is None:
        return None
    sums = b.apply(float_op(node.op), *(as_floats(b, x, dtype) for x in node.operands))
    fits = node.dtype.kind == "f" or (node.dtype.kind == "i" and largest <= np.iinfo(node.dtype).max)
    return b.cast(sums if fits else b.cast(sums, np.int64), node.dtype)  # only integers wrap


def mean_pool(b: Builder, op: ops.Quantized, x: Node) -> Node:
    """A cast cuts toward zero, so half a step outward first takes ties away from it."""
    mean = b.apply(op.op, b.cast(x, np.float64))
    rounded = b.cast(b.add(mean, b.elementwise("clip", b.mul(mean, 2), -0.5, 0.5)), np.int32)
    return b.cast(b.elementwise("clip", rounded, op.low, op.high), op.dtype)
