"""The rules of which passes and back ends are made."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.rewriting import Rewriter, rewrite

Ops: TypeAlias = type[ops.Op] | str | tuple[type[ops.Op] | str, ...]
"""Exact classes of ops, or their `Node.kind`. To a back end, `ops.Op` is all but inputs, constants and results."""

Rewrite: TypeAlias = Callable[..., Node | None]
"""`rewrite(builder, op, result type, *operands)` gives the node that holds the op's result, or None to pass.

The builder's `source` is the node of its `graph` that is being replaced. A back end's lowers the ops that it applies.
"""


class Stage(IntEnum):
    """When a back end tries a rule."""

    IDIOM = 0
    """Only on a node of the source graph, `Lowering.source`, so that it can look at that node's neighbours."""
    PREPARE = 1
    """Before the others, which may count on what it does."""
    PRECISE = 2
    """Only where a later op could amplify a small error. It gives the precise form of the functions that it names."""
    LOWER = 3


class Rule(NamedTuple):
    applies_to: Ops
    rewrite: Rewrite
    stage: Stage = Stage.LOWER

    @property
    def name(self) -> str:
        return getattr(self.rewrite, "func", self.rewrite).__name__

    @property
    def keys(self) -> tuple[type[ops.Op] | str, ...]:
        return self.applies_to if isinstance(self.applies_to, tuple) else (self.applies_to,)


def apply_rules(graph: Graph, *rules: Rule) -> Graph:
    """Rewrite each node of a graph by the first rule that gives a result. Bodies stay as they are."""
    keys = {key for rule in rules for key in rule.keys}

    def first_result(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        fitting = (rule for rule in rules if type(node.op) in rule.keys or node.kind in rule.keys)
        return next(filter(None, (rule.rewrite(b, node.op, node.type, *operands) for rule in fitting)), None)

    return rewrite(graph, first_result, lambda node: type(node.op) in keys or node.kind in keys)
