"""Recognises layer, instance, group and RMS norm.

Every framework writes them differently, so the arithmetic is multiplied out and the polynomials are compared.
"""

from dataclasses import field

import numpy as np

from tf2ir.ir import Graph, Node, ops, rewrite
from tf2ir.ir.dims import product
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import permute
from tf2ir.ir.patterns import anything, op, scalar
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin
from tf2ir.ir.tensor_type import Array, TupleType
from tf2ir.passes.rounding import LARGEST_GAIN, Rounding, holds_embeddings

_MAX_NODES = 40
_FARTHEST_FROM_ROOT = 5

Polynomial = dict[str, Array]
"""Coefficients by monomial, written as sorted letters: x, m its mean, q the mean of its square, and r the
reciprocal of its deviation."""

_ONE = np.ones(())
_VARIANCE, _EPSILON = anything(), scalar(lambda value: value >= 0)
_DEVIATION = op(("sqrt", "rsqrt"), (op("relu", _VARIANCE) | op("max", _VARIANCE, 0) | _VARIANCE) + _EPSILON)
_X = anything()
_SQUARE = _X * _X | op("pow", _X, 2)


@frozen(eq=False)
class _Statistics:
    x: Node
    axes: tuple[int, ...]
    epsilon: float = 0
    root: Node | None = None
    nodes: list[Node] = field(default_factory=list)
    is_centred: bool = True

    def expand(self, node: Node, seen: dict[Node, Polynomial]) -> Polynomial:
        """Return the node as a polynomial. Raises LookupError if it is none."""
        if node is self.x:
            return {"x": _ONE}
        if node.constant is not None:
            return _bounded({"": node.constant.astype(np.float64)})
        if node not in seen:
            if len(seen) > _MAX_NODES:
                raise LookupError
            seen[node] = {}
            polynomial = {monomial: c for monomial, c in self._expand_op(node, seen).items() if c.any()}
            seen[node] = _bounded(polynomial)
        return seen[node]

    def _expand_op(self, node: Node, seen: dict[Node, Polynomial]) -> Polynomial:
        if node is self.root and node.kind == "rsqrt":
            return {"r": _ONE}
        if node.kind == "div" and node.operands[1] is self.root and self.root.kind == "sqrt":
            return _multiply(self.expand(node.operands[0], seen), {"r": _ONE})
        if (mean := _as_mean(node)) and mean.axes == self.axes:
            return _mean(self.expand(mean.x, seen))
        if node.kind not in ("add", "sub", "mul", "neg", "pow"):
            raise LookupError
        first, second = (self.expand(node.operands[index], seen) for index in (0, -1))
        match node.kind:
            case "add" | "sub" if first.keys() & second.keys():  # Terms that cancel round the others on their way.
                raise LookupError
            case "add":
                return _add(first, second)
            case "sub":
                return _add(first, _multiply(second, {"": -_ONE}))
            case "neg":
                return _multiply(first, {"": -_ONE})
            case "pow" if node.operands[1].scalar != 2:
                raise LookupError
        return _multiply(first, first if node.kind == "pow" else second)


def fuse_normalization(graph: Graph) -> Graph:
    """Replace `(x - mean) / sqrt(variance + epsilon)` by `normalize`, a scale and a shift.

    Without the mean it becomes `rms_normalize`.
    """
    return _fuse_norms(graph, Rounding(graph))


@inside_bodies
def _fuse_norms(graph: Graph, rounding: Rounding) -> Graph:
    near_root: dict[Node, tuple[_Statistics, int]] = {}

    def fuse(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if node.kind in ("sqrt", "rsqrt") and (statistics := _statistics_under(node)):
            near_root[node] = statistics, 0
            return None
        if isinstance(node.type, TupleType):
            return None
        for statistics, distance in (near_root[x] for x in node.operands if x in near_root):
            x = statistics.x
            is_safe = rounding.may_reassociate(node, x) or (statistics.axes == (x.rank - 1,) and holds_embeddings(x))
            if is_safe and (fused := _normalized(b, node, statistics)):
                return fused
            if distance < _FARTHEST_FROM_ROOT:
                near_root[node] = statistics, distance + 1
        return None

    return rewrite(graph, fuse) if any(node.kind in ("sqrt", "rsqrt") for node in graph.nodes) else graph


def _statistics_under(root: Node) -> _Statistics | None:
    """If a square root is the standard deviation of some tensor, return that tensor and the axes."""
    for found in _DEVIATION.matches(root):
        variance, epsilon = found[_VARIANCE], found.number(_EPSILON)
        for statistics in _means_under(variance):
            seen: dict[Node, Polynomial] = {}
            try:
                polynomial = statistics.expand(variance, seen)
            except LookupError:
                continue
            if polynomial.keys() == {"q", "mm"} and np.all(polynomial["q"] == 1) and np.all(polynomial["mm"] == -1):
                return _Statistics(statistics.x, statistics.axes, epsilon, root, [root, root.operands[0], *seen])
    for found in _DEVIATION.matches(root):
        if (mean := _as_mean(found[_VARIANCE])) and (square := _SQUARE.match(mean.x)):
            nodes = [root, root.operands[0], found[_VARIANCE], mean.x]
            return _Statistics(square[_X], mean.axes, found.number(_EPSILON), root, nodes, is_centred=False)
    return None


def _as_mean(node: Node) -> _Statistics | None:
    """If the node is a mean, return its operand and axes. JAX writes one as a sum and a quotient."""
    match node:
        case Node(ops.Reduce("mean", axes), (x,)):
            return _Statistics(x, axes)
        case Node(ops.Elementwise("div"), (Node(ops.Reduce("sum", axes), (x,)) as total, count)):
            is_count = count.splat == product(permute(x.shape, axes)) and total.type == node.type
            return _Statistics(x, axes) if is_count else None
    return None


def _means_under(variance: Node) -> list[_Statistics]:
    nearby = [variance]
    for node in nearby:
        if len(nearby) < _MAX_NODES and isinstance(node.op, ops.Elementwise | ops.Reduce):
            nearby.extend(x for x in dict.fromkeys(node.operands) if x not in nearby)
    # The farthest first: Keras takes the variance of data that it has centred already.
    return [mean for node in reversed(nearby) if (mean := _as_mean(node))]


def _normalized(b: Rewriter, node: Node, statistics: _Statistics) -> Node | None:
    seen: dict[Node, Polynomial] = {}
    try:
        polynomial = statistics.expand(node, seen)
    except LookupError:
        return None
    norm, terms = (ops.Normalize, {"rx", "mr"}) if statistics.is_centred else (ops.RmsNormalize, {"rx"})
    if node.type != statistics.x.type or polynomial.keys() - {""} != terms:
        return None
    if statistics.is_centred and np.any(polynomial["rx"] != -polynomial["mr"]):
        return None
    b.origin = merged_origin([*seen, *statistics.nodes])
    result = b.apply(norm(statistics.axes, statistics.epsilon), b.rebuilt[statistics.x])
    if np.any(polynomial["rx"] != 1):
        result = b.mul(result, b.constant(np.array(polynomial["rx"], node.dtype, ndmin=node.rank)))
    if "" in polynomial:
        result = b.add(result, b.constant(np.array(polynomial[""], node.dtype, ndmin=node.rank)))
    return result


def _bounded(polynomial: Polynomial) -> Polynomial:
    """A larger coefficient may overflow, or bring back what has underflowed."""
    if not all(np.all(np.abs(coefficient) <= LARGEST_GAIN) for coefficient in polynomial.values()):
        raise LookupError
    return polynomial


def _add(a: Polynomial, b: Polynomial) -> Polynomial:
    return {**a, **{monomial: _combine(np.add, a[monomial], c) if monomial in a else c for monomial, c in b.items()}}


def _multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for m, c in a.items():
        if len(m) + max(map(len, b), default=0) > 2:
            raise LookupError
        result = _add(result, {"".join(sorted(m + n)): _combine(np.multiply, c, d) for n, d in b.items()})
    return result


def _combine(function: np.ufunc, a: Array, b: Array) -> Array:
    if a.shape != b.shape and min(a.size, b.size) > 1:  # an outer product could be huge
        raise LookupError
    with np.errstate(all="ignore"):
        return np.asarray(function(a, b))


def _mean(polynomial: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for monomial, coefficient in polynomial.items():
        if coefficient.size != 1:
            raise LookupError
        result = _add(result, {"q" if monomial == "xx" else "".join(sorted(monomial.replace("x", "m"))): coefficient})
    return result
