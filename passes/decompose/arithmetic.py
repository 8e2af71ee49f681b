"""Ops that compute on elements or along whole axes, and that a few simpler ones give exactly."""

import numpy as np

from tf2ir.ir import Builder, ConversionError, Node, ops
from tf2ir.ir.dims import product
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.table import decomposes, on_terms

on_terms("not_equal")(lambda x, y: ~(x == y))
on_terms("not")(lambda x: x.apply("equal", False))
on_terms("neg", exact_in_half=True)(lambda x: x * -1 if x.dtype.kind == "f" else 0 - x)
on_terms("abs", exact_in_half=True)(lambda x: x if x.dtype.kind == "u" else np.maximum(x, -x))
on_terms("bit_or")(lambda x, y: x - (x & y) + y)


@on_terms("sign", exact_in_half=True)
def _sign(x: Term) -> Term:
    if x.dtype.kind == "u":
        return x.apply("min", 1)
    otherwise = (x < 0).choose(-1, x)
    return (x > 0).choose(1, otherwise)


@decomposes("pow")
def _integer_power(b: Builder, base: Node, exponent: Node) -> Node | None:
    """Square and multiply, once for each bit that the exponent may have. A power of floats would not wrap."""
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


@on_terms("bit_and")
def _bit_and(x: Term, y: Term) -> Term:
    """Take off the sign bit, then the others from the highest down."""
    limits, total = np.iinfo(x.dtype), Term(x.b, x.b.constant(0, x.dtype))
    sign_bit = [limits.min] if limits.min < 0 else []
    for weight in sign_bit + [1 << bit for bit in reversed(range(limits.max.bit_length()))]:
        in_x, in_y = ((z < 0 if weight < 0 else z >= weight).astype(x.dtype) for z in (x, y))
        share = in_x * weight
        x, y = x - share, y - in_y * weight
        total = total + share * in_y
    return total


@on_terms("bit_xor")
def _bit_xor(x: Term, y: Term) -> Term:
    both = x & y
    return (x - both) + (y - both)


@on_terms("normalize", composite=True)
@on_terms("rms_normalize", composite=True)
def _normalize(op: ops.Norm, x: Term) -> Term:
    centred = x - x.reduce("mean", *op.axes) if isinstance(op, ops.Normalize) else x
    return centred / ((centred * centred).reduce("mean", *op.axes) + op.epsilon).apply("sqrt")


@on_terms("softmax", composite=True)
def _softmax(op: ops.Softmax, x: Term) -> Term:
    shifted = x - x.reduce("max", op.axis)
    powers = shifted.apply("exp")
    total = powers.reduce("sum", op.axis)
    return shifted - total.apply("log") if op.log else powers / total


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
    indices = b.positions(count, op.axes[0], x.rank)
    return b.reduce("min", b.elementwise("select", wins, indices, b.dims(count)), op.axes)
