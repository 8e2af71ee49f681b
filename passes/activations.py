"""Recognises activations that a model writes as arithmetic."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from tf2ir.ir import Builder, Graph, Node, TensorType, ops
from tf2ir.ir.patterns import Pattern, anything, is_close, op, scalar, through
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.bounds import clamped_once
from tf2ir.passes.rounding import Rounding, is_moderate
from tf2ir.passes.rules import Rule, apply_rules

_DEEPEST_PRODUCT = 3
_STEEPEST_PART = 16
"""A steeper part of a parametric relu would cost the others their digits."""
_EXACT = ("relu", "clip")
_LAST_OPS = ("max", "min", "relu", "clip", "add", "sub", "mul", "div", "select")


def fuse_activations(graph: Graph) -> Graph:
    """Replace decomposed relu, clip, leaky_relu, silu, gelu, hard_sigmoid and hard_swish by the one function.

    A relu or a clip goes where the op before it makes it needless.
    """
    return _fuse_activations(graph, Rounding(graph))


@inside_bodies
def _fuse_activations(graph: Graph, rounding: Rounding) -> Graph:
    return apply_rules(graph, Rule(_LAST_OPS, partial(_fuse, rounding)))


def _fuse(rounding: Rounding, b: Rewriter, _: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    if result.dtype.kind != "f":
        return None
    # Patterns are matched on the new nodes, in which the inner activations are already fused.
    node, candidate = b.source, b.source.with_operands(*operands)
    for function, x, *parameters in _readings(b, candidate):
        if x.type == node.type and (function in _EXACT or node.kind == "select" or rounding.may_reassociate(node, x)):
            b.origin = merged_origin(_between(candidate, x))
            fused = b.elementwise(function, x, *parameters)
            return clamped_once(b, fused) or fused
    return clamped_once(b, candidate)


def _between(top: Node, x: Node) -> list[Node]:
    nodes = [top]
    for node in nodes:
        nodes.extend(y for y in node.operands if y is not x and y.constant is None and y not in nodes)
    return nodes


def _times(factor: float, inner: Pattern) -> Pattern:
    """Match `factor * inner`, in however many products and quotients the model writes it."""
    return through(lambda node: (x for c, x in _multiples(node) if is_close(c, factor, node)), inner)


def _one_plus(curve: Pattern) -> Pattern:
    """Match `c + c * curve`, for any number c."""

    def curves(node: Node) -> Iterator[Node]:
        for found in _OFFSET_SUM.matches(node):
            yield from (x for c, x in _multiples(found[X]) if is_close(c, found.number(OFFSET), node))

    return through(curves, curve)


def _cubic_of(total: Node) -> Iterator[Node]:
    """Yield each x for which a sum is `x + 0.044715 * x**3`."""
    for x, term in total.operand_orders:
        coefficient, factors = _factors(term, (x,))
        is_power = len(factors) == 1 and (power := op("pow", X, 3).match(factors[0])) and power[X] is x
        if (is_power or factors == [x, x, x]) and is_close(coefficient, 0.044715, x):
            yield x


X, PRODUCT, LOW, HIGH, OFFSET = anything(), anything(), scalar(), scalar(), scalar(lambda value: value != 0)
SLOPE = anything(lambda node: node.constant is not None and np.isfinite(node.constant).all())

_OFFSET_SUM = X + OFFSET
_LOWER_BOUND_LAST = op("max", op("min", X, HIGH), LOW) | op("relu", op("min", X, HIGH))
_UPPER_BOUND_LAST = op("min", op("max", X, LOW) | op("relu", X), HIGH)
_RELU, _LEAKY_RELU = op("max", X, 0), op("max", X, PRODUCT)
_HARD_SIGMOID = op("clip", _times(1 / 6, X) + 0.5, 0, 1)
_POSITIVE, _NEGATIVE = op(("greater", "greater_equal"), X, 0), op(("less", "less_equal"), X, 0)
_CHOSEN_BY_SIGN = op("select", _POSITIVE, X, X * SLOPE) | op("select", _NEGATIVE, X * SLOPE, X)
_CUBIC = through(lambda node: _cubic_of(node) if node.kind == "add" else (), X)

_GATES = [
    (op("sigmoid", X), 1, None, "silu"),
    (op("hard_sigmoid", X), 1, None, "hard_swish"),
    (op("clip", X + 3, 0, 6), 1 / 6, "hard_sigmoid", "hard_swish"),
    (op("erfc", _times(-math.sqrt(0.5), X)), 0.5, None, "gelu"),
    (_one_plus(op("erf", _times(math.sqrt(0.5), X))), 0.5, None, "gelu"),
    (_one_plus(op("tanh", _times(math.sqrt(2 / math.pi), _CUBIC))), 0.5, None, "gelu_tanh"),
]
"""Each row has a gate, the coefficient that it needs, and the functions that it then is alone and times x."""


def _readings(b: Builder, node: Node) -> Iterator[tuple[str, Node, *tuple[Node | float, ...]]]:
    """Yield each function that gives the node's value, with its operand and its parameters."""
    match node.kind:
        case "max" | "min" | "relu":
            for found in (_UPPER_BOUND_LAST if node.kind == "min" else _LOWER_BOUND_LAST).matches(node):
                low, high = found.number(LOW) if LOW in found else 0, found.number(HIGH)
                if node.kind == "min" or low <= high:
                    yield "clip", found[X], low, high
            yield from (("relu", found[X]) for found in _RELU.matches(node))
            for found in _LEAKY_RELU.matches(node):
                yield from (("leaky_relu", x, c) for c, x in _multiples(found[PRODUCT]) if x is found[X] and 0 < c < 1)
        case "clip":
            yield from (("hard_sigmoid", found[X]) for found in _HARD_SIGMOID.matches(node))
        case "select":
            yield from (("leaky_relu", found[X], found[SLOPE]) for found in _CHOSEN_BY_SIGN.matches(node))
        case "add" | "sub":
            yield from _parametric_relu(b, node)
        case "mul" | "div":
            yield from _gated(node)


def _parametric_relu(b: Builder, node: Node) -> Iterator[tuple[str, Node, Node]]:
    """Models add `relu(x)` and a multiple of the negative part: `relu(-x)`, `min(x, 0)` or `x - abs(x)`."""
    for positive in node.operands:
        if positive.kind == "relu" and (slopes := _slopes(node, positive.operands[0])) and np.all(slopes[1] == 1):
            yield "leaky_relu", positive.operands[0], b.constant(np.array(slopes[0], node.dtype, ndmin=node.rank))


def _slopes(node: Node, x: Node, depth: int = 5) -> tuple[Array, ...] | None:
    """If the node is linear in x on each side of zero, return its slopes below and above."""
    if node is x:
        return np.ones(()), np.ones(())
    data = [y for y in node.operands if y.constant is None]
    constants = [y.constant for y in node.operands if y.constant is not None]
    if not depth or node.kind not in ("relu", "abs", "neg", "min", "mul", "add", "sub") or not data:
        return None
    inner = [slopes for y in data if (slopes := _slopes(y, x, depth - 1))]
    shapes = {array.shape for array in (*constants, *(slope for pair in inner for slope in pair)) if array.size != 1}
    if len(inner) < len(data) or len(shapes) > 1:
        return None
    if not all(np.all(np.abs(slope) <= _STEEPEST_PART) for pair in inner for slope in pair):
        return None
    below, above = inner[0]
    match node.kind, len(data):
        case "relu", 1:
            return np.minimum(below, 0), np.maximum(above, 0)
        case "min", 1 if not constants[0].any():
            return np.maximum(below, 0), np.minimum(above, 0)
        case "abs", 1:
            return -np.abs(below), np.abs(above)
        case "neg", 1:
            return -below, -above
        case "mul", 1:
            return below * constants[0], above * constants[0]
        case "add" | "sub", 2:
            return tuple(a + c if node.kind == "add" else a - c for a, c in zip(*inner, strict=True))
    return None


def _gated(node: Node) -> Iterator[tuple[str, Node]]:
    """Match a product of a gate of x, a coefficient, and perhaps x itself."""
    for gate in _factors(node, ())[1]:
        for pattern, wanted, alone, times_x in _GATES:
            for x in (found[X] for found in pattern.matches(gate)):
                coefficient, factors = _factors(node, (x, gate))
                if offset := _OFFSET_SUM.match(gate):
                    coefficient *= offset.number(OFFSET)
                function = alone if factors == [gate] else times_x
                if function and factors in ([gate], [x, gate], [gate, x]) and is_close(coefficient, wanted, node):
                    yield function, x


def _factors(node: Node, whole: tuple[Node, ...], depth: int = _DEEPEST_PRODUCT) -> tuple[float, list[Node]]:
    """Split a product into its scalar coefficient and its other factors. The nodes in `whole` are not split."""
    if (value := node.scalar) is not None and is_moderate(value):
        return value, []
    if depth and node not in whole:
        if node.kind == "mul":
            (a, left), (c, right) = (_factors(operand, whole, depth - 1) for operand in node.operands)
            return a * c, left + right
        if node.kind == "div" and (divisor := node.operands[1].scalar) and is_moderate(divisor):
            coefficient, factors = _factors(node.operands[0], whole, depth - 1)
            return coefficient / divisor, factors
    return 1, [node]


def _multiples(node: Node) -> Iterator[tuple[float, Node]]:
    """Yield each coefficient and x whose product is the node."""
    coefficient = 1.0
    for _ in range(_DEEPEST_PRODUCT + 1):
        yield coefficient, node
        factor, inner = (-1.0, [*node.operands]) if node.kind == "neg" else _factors(node, (), 1)
        if len(inner) != 1 or inner[0] is node:
            return
        coefficient, node = coefficient * factor, inner[0]
