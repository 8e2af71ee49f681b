"""Inverse trigonometry, from one series."""

import math

import numpy as np

from tf2ir.ir import Builder, Node
from tf2ir.passes.decompose.table import decomposes


@decomposes("atan")
def _atan(b: Builder, x: Node) -> Node:
    """Takes the inverse of what is above 1, and halves the angle twice. Below 0.2, the series is short."""
    is_large = b.elementwise("greater", b.elementwise("abs", x), 1)
    small = b.elementwise("select", is_large, b.div(1, x), x)
    for _ in range(2):
        small = b.div(small, b.add(b.elementwise("sqrt", b.add(b.mul(small, small), 1)), 1))
    square, total = b.mul(small, small), b.constant(0, x.dtype)
    for power in reversed(range(11 if x.dtype == np.float64 else 5)):
        total = b.sub(4 / (2 * power + 1), b.mul(total, square))
    angle = b.mul(total, small)
    return b.elementwise("select", is_large, b.sub(b.mul(b.elementwise("sign", x), math.pi / 2), angle), angle)


@decomposes("asin")
def _asin(b: Builder, x: Node) -> Node:
    return b.elementwise("atan", b.div(x, b.elementwise("sqrt", b.mul(b.sub(1, x), b.add(x, 1)))))


@decomposes("acos")
def _acos(b: Builder, x: Node) -> Node:
    return b.mul(b.elementwise("atan", b.elementwise("sqrt", b.div(b.sub(1, x), b.add(x, 1)))), 2)


@decomposes("atan2")
def _atan2(b: Builder, y: Node, x: Node) -> Node:
    """The angle in the first quadrant, mirrored by the signs. Those of zeros count too."""
    rise, run = b.elementwise("abs", y), b.elementwise("abs", x)
    slope = b.elementwise("select", b.elementwise("equal", rise, run), b.elementwise("sign", rise), b.div(rise, run))
    angle = b.elementwise("atan", slope)
    angle = b.elementwise("select", _has_minus_sign(b, x), b.sub(math.pi, angle), angle)
    return b.elementwise("select", _has_minus_sign(b, y), b.elementwise("neg", angle), angle)


def _has_minus_sign(b: Builder, x: Node) -> Node:
    return b.elementwise("less", b.add(x, b.div(1, x)), 0)
