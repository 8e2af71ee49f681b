"""The table of decompositions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from tf2ir.ir import Builder, Node, TupleType, ops

Spelling: TypeAlias = Callable[..., Node | Sequence[Node] | None]
"""`spelling(builder, op, *operands)`, without the op for an elementwise function. None means no simpler form."""

F = TypeVar("F", bound=Spelling)


class Decomposition(NamedTuple):
    spelling: Spelling
    composite: bool
    exact_in_half: bool


DECOMPOSITIONS: dict[str, Decomposition] = {}
"""By `Node.kind`."""


def decomposes(kind: str, *, composite: bool = False, exact_in_half: bool = False) -> Callable[[F], F]:
    """Enter a spelling in the table. `expand_composites` spells a `composite` even where no back end asks for it."""

    def enter(spelling: F) -> F:
        DECOMPOSITIONS[kind] = Decomposition(spelling, composite, exact_in_half)
        return spelling

    return enter


def decompose(b: Builder, node: Node) -> Node | None:
    """The node in simpler ops, if there are any. Half precision is computed in float32 and rounded once."""
    if node.kind not in DECOMPOSITIONS:
        return None
    spelling, _, exact_in_half = DECOMPOSITIONS[node.kind]
    types = node.type.items if isinstance(node.type, TupleType) else (node.type,)
    widens = types[0].dtype == np.float16 and not exact_in_half
    operands = tuple(map(b.widened, node.operands)) if widens else node.operands
    result = spelling(b, *operands) if isinstance(node.op, ops.Elementwise) else spelling(b, node.op, *operands)
    if result is None or isinstance(result, Node):
        return result and b.cast(result, node.dtype)
    return b.pack([b.cast(x, wanted.dtype) for x, wanted in zip(result, types, strict=True)])
