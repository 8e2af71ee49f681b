"""Follows random numbers, so that a model may hold them as long as no output depends on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf2ir.frontend.building.broadcasting import compact
from tf2ir.ir import Builder, ConversionError, Dim, Node, ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.reference import evaluate

_MONOTONIC = {"add", "sub", "mul", "floor", "less", "less_equal", "greater", "greater_equal"}


class _Random(NamedTuple):
    source: str
    extremes: Sequence[Array] = ()
    """The values at the lowest and the highest draw, if all others are known to lie between them."""


class RandomValues:
    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self.nodes: dict[Node, _Random] = {}

    def draw(self, dtype: DType, shape: Sequence[Dim], extremes: tuple[float, float] | None = None) -> Node:
        """A stand-in for random numbers, which lie between the `extremes` if those are given."""
        b = self._b
        node = Builder.apply(b, ops.Broadcast(tuple(shape)), b.constant(np.zeros((1,) * len(shape), dtype)))
        self.nodes[node] = _Random(b.origin.name or "?", [np.array(value, dtype) for value in extremes or ()])
        return node

    def source(self, value: Node) -> str | None:
        """The name of a TensorFlow node whose random numbers the value depends on."""
        return self.nodes[value].source if value in self.nodes else None

    def apply(self, op: ops.Op, operands: Sequence[Node]) -> Node:
        """Apply an op that has a random operand. The result is constant if every draw gives the same."""
        drawn, *others = (operand for operand in operands if operand in self.nodes)
        source, extremes = self.nodes[drawn]
        if op.binds:
            raise ConversionError(f"a size depends on the random numbers of node {source!r}")
        node = Builder.apply(self._b, op, *operands)
        fixed = [None if operand is drawn else compact(operand).constant for operand in operands]
        is_monotonic = node.kind in _MONOTONIC or (node.kind == "cast" and node.dtype.kind == "f")
        if not extremes or others or not is_monotonic or sum(value is None for value in fixed) > 1:
            self.nodes[node] = _Random(source)
            return node
        low, high = (evaluate(op, [extreme if value is None else value for value in fixed]) for extreme in extremes)
        if np.array_equal(low, high):
            return self._b.broadcast(self._b.constant(low), node.shape)
        self.nodes[node] = _Random(source, (low, high))
        return node
