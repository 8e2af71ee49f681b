"""The rules of which passes and back ends are made, and the records of the workarounds that engines need."""

from collections.abc import Callable, Mapping
from dataclasses import field
from enum import Enum, IntEnum, auto
from functools import cache
from typing import NamedTuple, TypeAlias

from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.frozen import frozen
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


class Scope(Enum):
    """Which files get a workaround, in a format that has a portable file and a target for each engine."""

    ALL = auto()
    TARGET = auto()
    """Only that of the engine's own target, since the form is slow or wrong on another engine."""


class Workaround(NamedTuple):
    """What a file holds, its `form`, because an engine showed a `symptom` in some version.

    It is a rule, or kernels that the engine `lacks`, or else a switch that code asks for by its name. Several engines
    may need the same switch.
    """

    name: str
    engine: str
    version: str
    form: str
    symptom: str
    rule: Rule | None = None
    lacks: Mapping[str, str] = {}
    """For a dtype's name, the engine's ops that do not run on it, with spaces between them."""
    scope: Scope = Scope.ALL


@frozen
class Engine:
    """Gathers an engine's workarounds. Their faults were seen in this `version`, unless they name another."""

    name: str
    version: str
    workarounds: list[Workaround] = field(default_factory=list)

    def switch(self, name: str, form: str, symptom: str, scope: Scope = Scope.ALL, **lacks: str) -> None:
        self.workarounds.append(Workaround(name, self.name, self.version, form, symptom, None, lacks, scope))

    def rule(
        self, applies_to: Ops, form: str, stage: Stage = Stage.LOWER, version: str = "", scope: Scope = Scope.ALL
    ) -> Callable[[Rewrite], Rule]:
        """Make a workaround of a function, whose docstring is the symptom."""

        def register(rewrite: Rewrite) -> Rule:
            rule, symptom = Rule(applies_to, rewrite, stage), (rewrite.__doc__ or "").rstrip(".")
            seen_in = version or self.version
            self.workarounds.append(Workaround(rule.name, self.name, seen_in, form, symptom, rule, scope=scope))
            return rule

        return register


def apply_rules(graph: Graph, *rules: Rule) -> Graph:
    """Rewrite each node of a graph by the first rule that gives a result. Bodies stay as they are."""
    fitting: Callable[..., list[Rule]] = cache(lambda *keys: [x for x in rules if not set(keys).isdisjoint(x.keys)])

    def first_result(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        for rule in fitting(type(node.op), node.kind):
            if found := rule.rewrite(b, node.op, node.type, *operands):
                return found
        return None

    return rewrite(graph, first_result, lambda node: bool(fitting(type(node.op), node.kind)))
