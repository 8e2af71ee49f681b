"""Runs the two directions of a small recurrent layer as one cell of twice the units, in half as many NumPy calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.fast.call import Call
from tf2ir.runtime.fast.recurrent import RecurrentLayer, has_constant_weights

MAX_JOINT_PRODUCTS = 1 << 13
"""With more multiplications in a step of one direction, those by the zeros between the two cost more than the calls."""


def other_direction(graph: Graph, node: Node) -> Node | None:
    """A small recurrent layer that differs from this one only in its direction and in the values of its constants."""
    assert isinstance(node.op, ops.Recurrent)
    opposite = replace(node.op, reverse=not node.op.reverse)
    if not has_constant_weights(node) or _products(node) > MAX_JOINT_PRODUCTS:
        return None
    for other in graph.users[node.operands[0]]:
        pairs = zip(node.operands, other.operands, strict=False)
        if other.op == opposite and all(a is b or _are_like_constants(a, b) for a, b in pairs):
            return other
    return None


def _are_like_constants(a: Node, b: Node) -> bool:
    return a.constant is not None and b.constant is not None and a.type == b.type


def _products(node: Node) -> int:
    """Those of the data count less, since all steps share one product."""
    return static(node.operands[1].type.size) // 4 + static(node.operands[2].type.size)


class BidirectionalLayer:
    """Call it with the operands of a layer and of its other direction, for the results of each."""

    def __init__(self, node: Node) -> None:
        op = node.op
        assert isinstance(op, ops.Recurrent)
        self._op, self._products = op, _products(node)
        self._apart = RecurrentLayer(op, True), RecurrentLayer(replace(op, reverse=not op.reverse), True)
        self._joint = RecurrentLayer(replace(op, masked=False), True)
        self._weights: dict[str, Any] = {}

    def __call__(
        self, first: Sequence[Array], second: Sequence[Array], sizes: Mapping[str, int], call: Call
    ) -> Sequence[tuple[Array, ...]]:
        x, units = first[0], len(first[2])
        is_masked = self._op.masked and not (first[-1].all() and second[-1].all())
        if x.size and units and x.shape[1] * self._products <= MAX_JOINT_PRODUCTS and not is_masked:
            steps, *last = self._joint(self._joined(first, second, units), sizes, call)
            if np.isfinite(steps).all():  # Or a product with zero may have taken a NaN to the other direction.
                halves = (steps, slice(units)), (steps[::-1], slice(units, None))
                return [tuple(y[..., half] for y in (ordered, *last)) for ordered, half in halves]
        return self._apart[0](first, sizes, call), self._apart[1](second, sizes, call)

    def _joined(self, first: Sequence[Array], second: Sequence[Array], units: int) -> list[Array]:
        a, b = self._op.named(first), self._op.named(second)

        def both(*names: str) -> dict[str, Any]:
            pairs = {name: (getattr(a, name), getattr(b, name)) for name in names if getattr(a, name) is not None}
            return {name: _side_by_side(*pair, units, name.endswith("weights")) for name, pair in pairs.items()}

        self._weights = self._weights or both("weights", "recurrent_weights", "bias", "recurrent_bias", "peepholes")
        x = np.concatenate([a.x, b.x[::-1]], 2)
        return [y for y in a._replace(x=x, mask=None, **self._weights, **both("hidden", "memory")) if y is not None]


def _side_by_side(a: Array, b: Array, units: int, is_diagonal: bool) -> Array:
    """Each gate has the units of `a`, then those of `b`. A diagonal matrix also has the rows of both."""
    if is_diagonal:
        a, b = np.concatenate([a, np.zeros_like(b)]), np.concatenate([np.zeros_like(a), b])
    gates = (*a.shape[:-1], -1, units)
    return np.concatenate([a.reshape(gates), b.reshape(gates)], -1).reshape(*a.shape[:-1], -1)
