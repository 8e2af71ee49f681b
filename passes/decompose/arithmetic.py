"""Elementwise functions that a few simpler ones give exactly."""

import numpy as np

from tf2ir.ir import Builder, ConversionError, Node, ops
from tf2ir.passes.decompose.table import decomposes


@decomposes("not_equal")
def _not_equal(b: Builder, x: Node, y: Node) -> Node:
    return b.elementwise("not", b.elementwise("equal", x, y))


@decomposes("not")
def _not(b: Builder, x: Node) -> Node:
    return b.elementwise("equal", x, False)


@decomposes("neg", exact_in_half=True)
def _neg(b: Builder, x: Node) -> Node:
    return b.mul(x, -1) if x.dtype.kind == "f" else b.sub(0, x)


@decomposes("abs", exact_in_half=True)
def _abs(b: Builder, x: Node) -> Node:
    return x if x.dtype.kind == "u" else b.elementwise("max", x, b.elementwise("neg", x))


@decomposes("sign", exact_in_half=True)
def _sign(b: Builder, x: Node) -> Node:
    if x.dtype.kind == "u":
        return b.elementwise("min", x, 1)
    otherwise = b.elementwise("select", b.elementwise("less", x, 0), -1, x)
    return b.elementwise("select", b.elementwise("greater", x, 0), 1, otherwise)


@decomposes("rsqrt")
def _rsqrt(b: Builder, x: Node) -> Node:
    return b.div(1, b.elementwise("sqrt", x))


@decomposes("pow")
def _integer_power(b: Builder, base: Node, exponent: Node) -> Node | None:
    """Square and multiply, a step for each bit that the exponent may have. A power of floats would not wrap."""
    if base.dtype.kind == "f":
        return None
    known = exponent.constant
    if known is not None and known.min(initial=0) < 0:
        raise ConversionError("an integer cannot be raised to a negative power")
    shape = [y if x == 1 else x for x, y in zip(base.shape, exponent.shape, strict=True)]
    power = one = b.constant(np.ones((1,) * base.rank, base.dtype))
    for bit in range(int(np.iinfo(base.dtype).max if known is None else known.max(initial=0)).bit_length()):
        if known is None or known.size != 1:
            power = b.elementwise("select", b.cast(b.elementwise("mod", exponent, 2), bool), b.mul(power, base), power)
            exponent = b.div(exponent, 2)
        elif known.item() >> bit & 1:
            power = base if power is one else b.mul(power, base)
        base = b.mul(base, base)
    return b.broadcast(power, shape)


@decomposes("fake_quantize", composite=True)
def _fake_quantize(b: Builder, op: ops.FakeQuantize, x: Node, low: Node, high: Node) -> Node:
    first, last = op.levels
    # An empty range gives zeros: its step is 0, and a stand-in width keeps the quotients finite.
    width = b.sub(high, low)
    safe_width = b.elementwise("select", b.elementwise("equal", width, 0), 1, width)
    step, safe_step = b.div(width, last - first), b.div(safe_width, last - first)
    exact_zero = b.elementwise("min", b.elementwise("max", b.sub(first, b.div(low, safe_step)), first), last)
    whole = b.elementwise("floor", exact_zero)
    zero_point = b.add(whole, b.cast(b.elementwise("greater_equal", b.sub(exact_zero, whole), 0.5), x.dtype))
    bottom, top = (b.mul(b.sub(level, zero_point), step) for level in op.levels)
    shifted = b.sub(b.elementwise("max", b.elementwise("min", x, top), bottom), bottom)
    scaled = b.mul(shifted, b.div(last - first, safe_width)) if op.by_inverse else b.div(shifted, safe_step)
    return b.mul(b.elementwise("floor", b.add(b.sub(scaled, b.sub(zero_point, first)), 0.5)), step)
