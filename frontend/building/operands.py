"""Reads the operands that are really attributes, and small shorthands that translators share."""

from collections.abc import Iterable

import numpy.typing as npt

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.computed_sizes import Element
from tf2ir.ir import ConversionError, Dim, Node, Symbolic
from tf2ir.ir.builder import Operand, axis_in
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.ops.base import require, require_dtype, with_item
from tf2ir.ir.tensor_type import static
from tf2ir.ir.terms import Term

MAX_PIECES = 4096
"""How many slices or steps one op may be decomposed into."""

MAX_LIST_LENGTH = 1 << 16


def element_list(b: FoldingBuilder, value: Node, what: str, length: int | None = None) -> list[Element]:
    """The elements of an integer scalar or vector."""
    if value.rank > 1:
        raise InvalidGraphError(f"{what} must be a scalar or a vector, not {value.type}")
    count = static(value.type.size, f"the length of {what}")
    require(length in (None, count), f"{what} must have {length} entries, not {count}")
    require(count <= MAX_LIST_LENGTH, f"{what} has {count} entries, and the limit is {MAX_LIST_LENGTH}")
    return list(b.elements(value, what).flat)


def dim_list(b: FoldingBuilder, value: Node, what: str, length: int | None = None) -> list[Dim]:
    return [b.computed.size(element) for element in element_list(b, value, what, length)]


def int_list(b: FoldingBuilder, value: Node, what: str, length: int | None = None) -> list[int]:
    elements = element_list(b, value, what, length)
    if not all(isinstance(element, int) for element in elements):
        b.known(value, what)
    return [element for element in elements if isinstance(element, int)]


def as_term(b: FoldingBuilder, element: Element) -> Term:
    """An element as an int64 scalar to compute with."""
    return Term(b, b.computed.value(element))


def one_dim(b: FoldingBuilder, value: Node, what: str) -> Dim:
    return dim_list(b, _as_scalar(b, value), what, 1)[0]


def one_int(b: FoldingBuilder, value: Node, what: str) -> int:
    return int_list(b, _as_scalar(b, value), what, 1)[0]


def _as_scalar(b: FoldingBuilder, value: Node) -> Node:
    return b.reshape(value, ()) if value.rank > 1 and value.type.size == 1 else value


def dim_pairs(b: FoldingBuilder, value: Node, what: str, count: int, signed: bool = False) -> list[tuple[Dim, Dim]]:
    """A low and a high amount for each of `count` axes."""
    require(value.shape == (count, 2), f"{what} must have the shape [{count}, 2], not {list(value.shape)}")
    elements = b.sizes(value, what)
    if not signed:
        for amount in elements.flat:
            b.guards.at_least(amount, 0, what)
    return [(low, high) for low, high in elements]


def require_rank(x: Node, rank: int, what: str) -> None:
    require(x.rank == rank, f"{what} must have rank {rank}, not {x.type}")


def require_float(x: Node) -> None:
    require_dtype(x.dtype.kind == "f", "the dtype must be float", x.dtype)


def limit_pieces(count: int, what: str) -> int:
    if count > MAX_PIECES:
        raise ConversionError(f"{what} is {count}, and the limit is {MAX_PIECES}")
    return count


def along(b: FoldingBuilder, vector: Node, x: Node, axis: int, what: str) -> Node:
    """A vector with a value for each element of one axis of `x`, shaped to broadcast against it."""
    require_rank(vector, 1, what)
    axis = axis_in(x.rank, axis)
    b.guards.equal(vector.shape[0], x.shape[axis], f"the length of {what}")
    return b.reshape(vector, with_item((1,) * x.rank, axis, vector.shape[0]))


def expanded(b: FoldingBuilder, x: Node, axis: int) -> Node:
    """`x` with a new axis of size 1."""
    axis = axis_in(x.rank + 1, axis)
    return b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def squeezed(b: FoldingBuilder, x: Node, axes: Iterable[int]) -> Node:
    dropped = {axis_in(x.rank, axis) for axis in axes}
    for axis in dropped:
        b.guards.equal(x.shape[axis], 1, f"the size of the squeezed axis {axis}")
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def even_share(b: FoldingBuilder, size: Dim, parts: int, what: str) -> Dim:
    """`size / parts`, which must leave no remainder."""
    require(parts >= 1, f"{what} cannot be split into {parts} parts")
    require(isinstance(size, Symbolic) or size % parts == 0, f"{what}, {size}, must be a multiple of {parts}")
    b.guards.equal(size % parts, 0, f"{what} must be a multiple of {parts}")
    return size // parts


def where(b: FoldingBuilder, comparison: str, x: Node, bound: Operand, then: Operand, otherwise: Operand) -> Node:
    """`then` where `x` compares so with `bound`, and `otherwise` elsewhere."""
    return b.elementwise("select", b.elementwise(comparison, x, bound), then, otherwise)


def scalar(b: FoldingBuilder, x: Node, dtype: npt.DTypeLike) -> Node:
    return b.cast(b.reshape(x, ()), dtype)
