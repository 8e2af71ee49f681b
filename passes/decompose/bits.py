"""Bitwise functions in arithmetic."""

import numpy as np

from tf2ir.ir import Builder, Node
from tf2ir.passes.decompose.table import decomposes


@decomposes("bit_and")
def _bit_and(b: Builder, x: Node, y: Node) -> Node:
    """Takes off the sign bit, then the others from the highest down."""
    limits, total = np.iinfo(x.dtype), b.constant(0, x.dtype)
    sign_bit = [limits.min] if limits.min < 0 else []
    for weight in sign_bit + [1 << bit for bit in reversed(range(limits.max.bit_length()))]:
        test = ("less", 0) if weight < 0 else ("greater_equal", weight)
        in_x, in_y = (b.cast(b.elementwise(test[0], z, test[1]), x.dtype) for z in (x, y))
        x, y = b.sub(x, share := b.mul(in_x, weight)), b.sub(y, b.mul(in_y, weight))
        total = b.add(total, b.mul(share, in_y))
    return total


@decomposes("bit_or")
def _bit_or(b: Builder, x: Node, y: Node) -> Node:
    return b.add(b.sub(x, b.elementwise("bit_and", x, y)), y)


@decomposes("bit_xor")
def _bit_xor(b: Builder, x: Node, y: Node) -> Node:
    both = b.elementwise("bit_and", x, y)
    return b.add(b.sub(x, both), b.sub(y, both))
