"""The test for -0.0 that Keras puts before `argmax` and `argmin`, which reads the sign bit."""

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.patterns import anything, op, scalar

_MAX_DEPTH = 8

_X = anything()
_BITS = op("bitcast", _X | op("cast", _X))
_HAS_SIGN_BIT = op("less", _BITS | op("bit_and", _BITS, scalar(lambda mask: mask < 0)), 0)
_IS_ZERO = op("equal", _X, 0)
_IS_NEGATIVE_ZERO = op("and", _IS_ZERO, _HAS_SIGN_BIT)

_NEVER = {"exp", "sigmoid", "softmax", "softplus", "abs", "dot", "conv"}
"""These never give -0.0. A matrix product does not because its sums start from 0.0."""


def without_sign_bit(b: Builder, node: Node) -> Node | None:
    """The same test with no bitcast, if the node is one. Where no zero can be negative, it is constant."""
    if not (found := _IS_NEGATIVE_ZERO.match(node)):
        return None
    if not _may_be_negative_zero(found[_X], _MAX_DEPTH):
        return b.filled(False, bool, node.shape)
    return b.elementwise("and", found[_IS_ZERO], b.elementwise("less", b.div(1, found[_X]), 0))


def _may_be_negative_zero(x: Node, depth: int) -> bool:
    def may(operand: Node) -> bool:
        return _may_be_negative_zero(operand, depth - 1)

    if x.dtype.kind != "f" or x.kind in _NEVER:
        return False
    if x.constant is not None:
        return bool(np.signbit(x.constant[x.constant == 0]).any())
    if not depth or (isinstance(x.op, ops.Pad) and np.signbit(x.op.value)):
        return True
    match x.kind, x.operands:
        case "add", operands:
            return all(map(may, operands))
        case "sub" | "relu", (first, *_):
            return may(first)
        case "mul" | "div", (first, second) if second.constant is not None and (second.constant > 0).all():
            return may(first)
        case "cast", (first,) if first.dtype.kind != "f" or first.dtype.itemsize < x.dtype.itemsize:
            return may(first)
    return not (x.op.moves_data or x.kind == "select") or any(map(may, x.operands))
