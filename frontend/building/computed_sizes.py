"""Integer tensors that the data decides, element by element, and the sizes that are made of them.

A shape is often packed from constants, sizes and one computed number. Following its elements keeps the others known.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.frozen import frozen
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.runtime.reference import evaluate

MAX_SIZE_ELEMENTS = 256
"""A larger tensor is no shape, and is computed at run time."""


@frozen
class Computed:
    """One element of a tensor, by its index in row-major order."""

    tensor: Node
    index: int = 0


Element: TypeAlias = Dim | Computed


class ComputedSizes:
    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._elements: dict[Node, Array] = {}
        self._bound: dict[Computed, Dim] = {}

    def elements(self, x: Node) -> Array:
        if x.constant is not None:
            return x.constant.astype(object)
        if isinstance(x.op, ops.Dims):
            return np.array(x.op.values, object).reshape(static_shape(x.shape))
        if x in self._elements:
            return self._elements[x]
        computed = [Computed(x, index) for index in range(static(x.type.size))]
        return np.array(computed, object).reshape(static_shape(x.shape))

    def follow(self, node: Node) -> Sequence[Dim] | None:
        """Note where the elements of a small integer tensor come from. If none is computed, give them."""
        op, operands = node.op, node.operands
        picks = isinstance(op, ops.Gather)
        moves = op.moves_data and not (picks and operands[1].constant is None)
        widens = isinstance(op, ops.Cast) and operands[0].dtype.itemsize < node.dtype.itemsize
        if not (moves or widens) or not all(map(is_small_integer, (node, *operands))) or op.symbolic_dims():
            return None
        elements = [self.elements(x) for x in operands]
        if picks:
            elements[1] = elements[1].astype(np.int64)
        self._elements[node] = result = elements[0] if widens else evaluate(op, elements)
        return None if any(isinstance(element, Computed) for element in result.flat) else tuple(result.flat)

    def value(self, element: Element) -> Node:
        """An element as an int64 scalar."""
        b = self._b
        if not isinstance(element, Computed):
            return b.dims(element)
        if element.tensor.type.size == 1:
            return b.cast(b.reshape(element.tensor, ()), np.int64)
        flat = b.reshape(element.tensor, [element.tensor.type.size])
        return b.cast(b.reshape(b.slice_axis(flat, 0, element.index, 1), ()), np.int64)

    def size(self, element: Element) -> Dim:
        """An element as a size. A computed one gets a name, and must not be negative."""
        if not isinstance(element, Computed):
            return element
        if element not in self._bound:
            self._bound[element] = self._b.bind_size(self.value(element))
        return self._bound[element]


def is_small_integer(x: Node) -> bool:
    return x.dtype.kind == "i" and x.type.is_static and static(x.type.size) <= MAX_SIZE_ELEMENTS
