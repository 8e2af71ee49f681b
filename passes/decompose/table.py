"""The table of decompositions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.terms import Values, traced

Formula: TypeAlias = Callable[..., Node | Sequence[Node] | None]
"""`formula(builder, op, *operands)`, without the op for an elementwise function. None means no simpler form."""

F = TypeVar("F", bound=Formula)
G = TypeVar("G", bound=Callable[..., Values])


class Decomposition(NamedTuple):
    formula: Formula
    composite: bool
    exact_in_half: bool


DECOMPOSITIONS: dict[str, Decomposition] = {}
"""By `Node.kind`."""


def decomposes(kind: str, *, composite: bool = False, exact_in_half: bool = False) -> Callable[[F], F]:
    """Register a decomposition. `expand_composites` applies that of a `composite` even if no back end asks for it."""

    def enter(formula: F) -> F:
        DECOMPOSITIONS[kind] = Decomposition(formula, composite, exact_in_half)
        return formula

    return enter


def on_terms(kind: str, *, composite: bool = False, exact_in_half: bool = False) -> Callable[[G], G]:
    """Register a decomposition that is a formula of arrays. It gets a `Term` for each operand, and no builder."""

    def enter(formula: G) -> G:
        DECOMPOSITIONS[kind] = Decomposition(lambda b, *parts: traced(b, formula, *parts), composite, exact_in_half)
        return formula

    return enter


def decompose(b: Builder, node: Node) -> Node | None:
    """The node in simpler ops, if there are any. Half precision is computed in float32 and rounded once."""
    if node.kind not in DECOMPOSITIONS:
        return None
    formula, _, exact_in_half = DECOMPOSITIONS[node.kind]
    types = node.type.tensors
    widens = types[0].dtype == np.float16 and not exact_in_half
    operands = tuple(map(b.widened, node.operands)) if widens else node.operands
    result = formula(b, *operands) if isinstance(node.op, ops.Elementwise) else formula(b, node.op, *operands)
    if result is None or isinstance(result, Node):
        return result and b.cast(result, node.dtype)
    return b.pack([b.cast(x, wanted.dtype) for x, wanted in zip(result, types, strict=True)])
