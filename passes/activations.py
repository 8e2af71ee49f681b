"""Recognises activations that a model writes as arithmetic."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from tf2ir.ir import Builder, Graph, Node, rewrite
from tf2ir.ir.rewriting import merged_origin
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.magnitudes import is_moderate
from tf2ir.passes.rounding import Rounding

_DEEPEST_PRODUCT = 3
_STEEPEST_PART = 16
"""A steeper part of a parametric relu would cost the others their digits."""
_EXACT = ("relu", "clip")


def fuse_activations(graph: Graph) -> Graph:
    """Replace decomposed relu, clip, leaky_relu, silu, gelu, hard_sigmoid and hard_swish by the one function."""
    return Rounding(graph).applied(lambda part, rounding: rewrite(part, partial(_fuse, rounding), _may_end_one))


def scalar(node: Node) -> float | None:
    """The value of a constant of one cell."""
    return node.constant.item() if node.constant is not None and node.constant.size == 1 else None


def _may_end_one(node: Node) -> bool:
    return node.kind in ("max", "min", "relu", "clip", "add", "sub", "mul", "div", "select") and node.dtype.kind == "f"


def _fuse(rounding: Rounding, b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
    # Patterns are matched on the new nodes, in which the inner activations are already fused.
    candidate = Node(node.op, operands, node.type, node.origin)
    for function, x, *parameters in _readings(b, candidate):
        if x.type == node.type and (function in _EXACT or node.kind == "select" or rounding.may_reassociate(node, x)):
            b.origin = merged_origin(_between(candidate, x))
            return b.elementwise(function, x, *parameters)
    return None


def _between(top: Node, x: Node) -> list[Node]:
    nodes = [top]
    for node in nodes:
        nodes.extend(y for y in node.operands if y is not x and y.constant is None and y not in nodes)
    return nodes


def _readings(b: Builder, node: Node) -> Iterator[tuple[str, Node, *tuple[Node | float, ...]]]:
    """Yield each function that gives the node's value, with its operand and its parameters."""
    match node.kind:
        case "max":
            for x, other in _both_ways(node):
                if scalar(other) == 0:
                    yield from _rectified(x)
                elif (low := scalar(other)) is not None:
                    yield from (("clip", y, low, high) for y, high in _with_scalar(x, "min") if low <= high)
                yield from (("leaky_relu", x, slope) for slope, y in _multiples(other) if y is x and 0 < slope < 1)
        case "relu":
            yield from (reading for reading in _rectified(node.operands[0]) if reading[0] == "clip")
        case "min":
            for x, high in _with_scalar(node, "min"):
                if x.kind == "relu":
                    yield "clip", x.operands[0], 0, high
                yield from (("clip", y, low, high) for y, low in _with_scalar(x, "max"))
        case "clip" if _bounds(node) == (0, 1):
            yield from (("hard_sigmoid", x) for y in _plus(node.operands[0], 0.5) for x in _times(y, 1 / 6))
        case "add" | "sub":
            yield from _parametric_relu(b, node)
        case "mul" | "div":
            yield from _gated(node)
        case "select":
            yield from _chosen_by_sign(*node.operands)


def _rectified(x: Node) -> Iterator[tuple[str, Node, *tuple[float, ...]]]:
    yield from (("clip", y, 0, high) for y, high in _with_scalar(x, "min") if high >= 0)
    yield "relu", x


def _chosen_by_sign(test: Node, *sides: Node) -> Iterator[tuple[str, Node, Node]]:
    """Match `x if x > 0 else slope * x`, which is the definition of `leaky_relu`."""
    if test.kind in ("greater", "greater_equal", "less", "less_equal") and scalar(test.operands[1]) == 0:
        x, product = sides if test.kind.startswith("greater") else sides[::-1]
        if x is test.operands[0] and product.kind == "mul":
            for y, slope in _both_ways(product):
                if y is x and slope.constant is not None and np.isfinite(slope.constant).all():
                    yield "leaky_relu", x, slope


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
        for x, coefficient, alone, times_x in _gates(gate):
            found, factors = _factors(node, (x, gate))
            function = alone if factors == [gate] else times_x if factors in ([x, gate], [gate, x]) else None
            if function and _close(found, coefficient, node):
                yield function, x


def _gates(gate: Node) -> Iterator[tuple[Node, float, str | None, str]]:
    """x, the coefficient that the gate needs, and what it then is alone and times x."""
    match gate.kind:
        case "sigmoid":
            yield gate.operands[0], 1, None, "silu"
        case "hard_sigmoid":
            yield gate.operands[0], 1, None, "hard_swish"
        case "clip" if _bounds(gate) == (0, 6):
            yield from ((x, 1 / 6, "hard_sigmoid", "hard_swish") for x in _plus(gate.operands[0], 3))
        case "erfc":
            yield from ((x, 0.5, None, "gelu") for x in _times(gate.operands[0], -math.sqrt(0.5)))
        case "add":
            for y, offset in _with_scalar(gate, "add"):
                for curve in _times(y, offset) if offset else ():
                    if curve.kind == "erf":
                        yield from ((x, 0.5 / offset, None, "gelu") for x in _times(curve.operands[0], math.sqrt(0.5)))
                    elif curve.kind == "tanh":
                        yield from ((x, 0.5 / offset, None, "gelu_tanh") for x in _cubic_of(curve.operands[0]))


def _cubic_of(node: Node) -> Iterator[Node]:
    """Each x for which the node is `sqrt(2/pi) * (x + 0.044715 * x**3)`."""
    for total in _times(node, math.sqrt(2 / math.pi)):
        for x, term in _both_ways(total) if total.kind == "add" else ():
            coefficient, factors = _factors(term, (x,))
            is_power = len(factors) == 1 and factors[0].kind == "pow" and factors[0].operands[0] is x
            is_cube = scalar(factors[0].operands[1]) == 3 if is_power else factors == [x, x, x]
            if is_cube and _close(coefficient, 0.044715, x):
                yield x


def _factors(node: Node, whole: tuple[Node, ...], depth: int = _DEEPEST_PRODUCT) -> tuple[float, list[Node]]:
    """Split a product into its scalar coefficient and its other factors. The nodes in `whole` are not split."""
    if (value := scalar(node)) is not None and is_moderate(value):
        return value, []
    if depth and node not in whole:
        if node.kind == "mul":
            (a, left), (c, right) = (_factors(operand, whole, depth - 1) for operand in node.operands)
            return a * c, left + right
        if node.kind == "div" and (divisor := scalar(node.operands[1])) and is_moderate(divisor):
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


def _times(node: Node, wanted: float) -> list[Node]:
    return [x for coefficient, x in _multiples(node) if _close(coefficient, wanted, node)]


def _plus(node: Node, wanted: float) -> list[Node]:
    return [x for x, offset in _with_scalar(node, "add") if offset == wanted]


def _with_scalar(node: Node, kind: str) -> list[tuple[Node, float]]:
    pairs = _both_ways(node) if node.kind == kind else ()
    return [(x, value) for x, other in pairs if (value := scalar(other)) is not None]


def _both_ways(node: Node) -> tuple[tuple[Node, ...], ...]:
    return node.operands, node.operands[::-1]


def _bounds(clip: Node) -> tuple[float | None, ...]:
    return tuple(map(scalar, clip.operands[1:]))


def _close(found: float, wanted: float, like: Node) -> bool:
    return math.isclose(found, wanted, rel_tol=2 * float(np.finfo(like.dtype).eps))
