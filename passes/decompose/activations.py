"""Activations."""

import math

from tf2ir.ir import Builder, Node, TensorType, ops
from tf2ir.passes.decompose.table import decomposes


@decomposes("relu", composite=True, exact_in_half=True)
def _relu(b: Builder, x: Node) -> Node:
    return b.elementwise("max", x, 0)


@decomposes("clip", composite=True, exact_in_half=True)
def _clip(b: Builder, x: Node, low: Node, high: Node) -> Node:
    return b.elementwise("min", b.elementwise("max", x, low), high)


def _where_positive(b: Builder, x: Node, otherwise: Node) -> Node:
    return b.elementwise("select", b.elementwise("greater", x, 0), x, otherwise)


@decomposes("leaky_relu", composite=True, exact_in_half=True)
def _leaky_relu(b: Builder, x: Node, slope: Node) -> Node:
    return _where_positive(b, x, b.mul(x, slope))


@decomposes("elu", composite=True)
def _elu(b: Builder, x: Node) -> Node:
    return _where_positive(b, x, b.elementwise("expm1", x))


@decomposes("sigmoid")
def _sigmoid(b: Builder, x: Node) -> Node:
    return b.div(1, b.add(b.elementwise("exp", b.elementwise("neg", x)), 1))


@decomposes("silu", composite=True)
def _silu(b: Builder, x: Node) -> Node:
    return b.mul(x, b.elementwise("sigmoid", x))


@decomposes("softplus", composite=True)
def _softplus(b: Builder, x: Node) -> Node:
    decay = b.elementwise("exp", b.elementwise("neg", b.elementwise("abs", x)))
    return b.add(b.elementwise("max", x, 0), b.elementwise("log1p", decay))


@decomposes("gelu", composite=True)
def _gelu(b: Builder, x: Node) -> Node:
    return b.mul(b.mul(x, 0.5), b.elementwise("erfc", b.mul(x, -math.sqrt(0.5))))


def gelu_by_erf(b: Builder, op: ops.Elementwise, result: TensorType, x: Node) -> Node:
    """The rule for a cheaper form, where a back end has erf but no erfc. `1 + erf` loses the negative tail."""
    wide = b.widened(x)
    return b.cast(b.mul(b.mul(wide, b.add(b.elementwise("erf", b.div(wide, math.sqrt(2))), 1)), 0.5), x.dtype)


@decomposes("gelu_tanh", composite=True)
def _gelu_tanh(b: Builder, x: Node) -> Node:
    return b.mul(x, b.elementwise("sigmoid", b.mul(_cubic(b, x), 2 * math.sqrt(2 / math.pi))))


def gelu_by_tanh(b: Builder, op: ops.Elementwise, result: TensorType, x: Node) -> Node:
    """The rule for the form that engines fuse into one kernel. `1 + tanh` cancels the digits of the negative tail."""
    wide = b.widened(x)
    gate = b.add(b.elementwise("tanh", b.mul(_cubic(b, wide), math.sqrt(2 / math.pi))), 1)
    return b.cast(b.mul(b.mul(wide, gate), 0.5), x.dtype)


def _cubic(b: Builder, x: Node) -> Node:
    return b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715))


@decomposes("hard_sigmoid", composite=True)
def _hard_sigmoid(b: Builder, x: Node) -> Node:
    return b.div(b.elementwise("min", b.elementwise("max", b.add(x, 3), 0), 6), 6)


@decomposes("hard_swish", composite=True)
def _hard_swish(b: Builder, x: Node) -> Node:
    return b.mul(x, b.elementwise("hard_sigmoid", x))
