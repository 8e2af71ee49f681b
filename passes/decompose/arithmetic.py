"""Ops that compute on elements or along whole axes, and that a few simpler ones give exactly."""

import numpy as np

from tf2ir.ir import Builder, ConversionError, Node, ops
from tf2ir.ir.dims import product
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


@decomposes("normalize", composite=True)
def _normalize(b: Builder, op: ops.Normalize, x: Node) -> Node:
    centred = b.sub(x, b.reduce("mean", x, op.axes))
    variance = b.reduce("mean", b.mul(centred, centred), op.axes)
    return b.div(centred, b.elementwise("sqrt", b.add(variance, op.epsilon)))


@decomposes("softmax", composite=True)
def _softmax(b: Builder, op: ops.Softmax, x: Node) -> Node:
    shifted = b.sub(x, b.reduce("max", x, [op.axis]))
    powers = b.elementwise("exp", shifted)
    total = b.reduce("sum", powers, [op.axis])
    return b.sub(shifted, b.elementwise("log", total)) if op.log else b.div(powers, total)


@decomposes("reduce")
def _reduce(b: Builder, op: ops.Reduce, x: Node) -> Node | None:
    count = product(x.shape[axis] for axis in op.axes)
    if op.kind == "mean":
        return b.div(b.reduce("sum", x, op.axes), b.cast(b.dims(count), x.dtype))
    if op.kind not in ("argmax", "argmin"):
        return None
    b.guards.at_least(count, 1, f"the axis of an {op.kind} must not be empty")
    wins = b.elementwise("equal", x, b.reduce(op.kind.removeprefix("arg"), x, op.axes))
    if x.dtype.kind == "f":
        wins = b.elementwise("or", wins, b.elementwise("not_equal", x, x))
    places = b.positions(count, op.axes[0], x.rank)
    return b.reduce("min", b.elementwise("select", wins, places, b.dims(count)), op.axes)
