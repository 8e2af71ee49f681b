"""Lowers a graph to what a back end has natively, by that back end's rules and by decomposing the rest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from types import MappingProxyType
from typing import Self

from tf2ir.ir import Builder, ConversionError, Graph, Node, Origin, TensorType, TupleType, ops
from tf2ir.ir.builder import infer_type, picked_from_pack
from tf2ir.ir.custom_op import inline_custom_ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.frozen import cached_property, frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.rewriting import all_nodes, remove_dead_nodes
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.decompose.table import decompose
from tf2ir.passes.layout import normalize_layout
from tf2ir.passes.layout.choices import LayoutCost, tokens_last
from tf2ir.passes.rounding import Rounding, Sensitivity
from tf2ir.passes.rules import Rule, Stage, Workaround
from tf2ir.runtime.reference.arithmetic import extreme
from tf2ir.runtime.reference.constants import folded_value

_EVERYWHERE = (ops.Input, ops.Constant, ops.Result)
_PRECISE = Stage.PRECISE  # looking up an enum's member for each rule of each op would show


class Lowering(Builder):
    """A builder that lowers each op as it is applied. One for a body has an `outer` one."""

    graph: Graph
    source: Node
    """The node of `graph` that is being lowered."""
    rounding: Rounding

    def __init__(self, target: Target, outer: Self | None = None) -> None:
        super().__init__()
        self.target, self.outer = target, outer

    def body(self) -> Self:
        return self.enclosing(type(self)(self.target, self))

    def apply(self, op: ops.Op, *operands: Node) -> Node:
        if picked := picked_from_pack(op, operands):
            return picked
        return self.lowered_op(op, infer_type(op, [operand.type for operand in operands], self.guards), *operands)

    def lowered_op(self, op: ops.Op, result: TensorType, *operands: Node) -> Node:
        """Fold the op, or take the first rule that applies, or keep it, or else decompose it."""
        node, target = Node(op, operands, result, self.origin), self.target
        is_leaf = isinstance(op, _EVERYWHERE)
        may_fold = isinstance(op, ops.Result) if is_leaf else not operands or operands[0].constant is not None
        if may_fold and target.folds(self, node) and (value := folded_value(op, operands)) is not None:
            return self.constant(value)
        for rule in target.rules_for(type(op), node.kind, None if is_leaf else ops.Op):
            is_tried = rule.stage is not _PRECISE or self._needs_precision()
            if is_tried and (found := rule.rewrite(self, op, result, *operands)):
                return found
        return self.kept(node) if is_leaf or target.has(node) else decomposed(self, op, result, *operands)

    def _needs_precision(self) -> bool:
        """A rule may have rebuilt the body that holds the node, and the analysis then knows nothing of it."""
        if_unknown = Sensitivity.FULL if self.outer and self.outer.source.op.bodies else Sensitivity.NONE
        return self.source.kind in self.target.approximated and self.rounding.needs_precision(self.source, if_unknown)

    def works_around(self, name: str) -> bool:
        return name in self.target.switches

    def kept(self, node: Node) -> Node:
        """Add the node as it is, but with its bodies lowered."""
        if node.op.bodies:
            op = node.op.with_bodies([self.body().whole(body) for body in node.op.bodies])
            node = Node(op, node.operands, node.type, node.origin)
        self._fresh.add(node)
        return self.adopt(node)

    def whole(self, graph: Graph) -> Graph:
        """The lowered graph, with its guards."""
        self.guards = Guards(graph.guards)
        return remove_dead_nodes(self.finish(self.lower(graph)))

    def lower(self, graph: Graph, given: Mapping[Node, Node] = MappingProxyType({})) -> dict[str, Node]:
        """What stands for each output. `lowered` then holds that for each node, starting from those `given`."""
        self._rebuilt_from.append(graph)
        self.graph, self.rounding = graph, self.outer.rounding if self.outer else Rounding(graph)
        self.lowered = dict(given)
        for node in graph.nodes:
            if node not in self.lowered:
                self.lower_node(node)
        self.origin = Origin()
        return {name: self.lowered[node] for name, node in graph.outputs.items()}

    def lower_node(self, node: Node) -> None:
        """Lower a node of the source graph, whose operands are lowered."""
        self.source, self.origin = node, node.origin.without_tensor
        operands, found = [self.lowered[x] for x in node.operands], None
        try:
            for rule in self.target.idioms_for(type(node.op), node.kind):
                if not node.type.is_empty and (found := rule.rewrite(self, node.op, node.type, *operands)):
                    break
            self.lowered[node] = found = found or self.repeat(node, *operands)
        except ConversionError as error:
            raise error.at(f"{node.label} cannot be lowered for {self.target.name}") from None
        self.mark(found, node.origin.tensor, node.origin.order)

    def repeat(self, node: Node, *operands: Node) -> Node:
        return self.apply(node.op, *operands)


@frozen
class Target:
    """What a back end has, and how other ops get there."""

    name: str
    has: Callable[[Node], bool] = lambda node: False
    """Whether an op that no rule replaces stays as it is. Inputs, constants and results always do."""
    rules: Sequence[Rule] = ()
    """Within a stage they are tried in order. A workaround's rule goes first, unless it has a place here."""
    workarounds: Sequence[Workaround] = ()
    layout: str | None = None
    kernel_layout: str | None = None
    layout_cost: LayoutCost | None = tokens_last
    """What the ops that may take either layout cost in each. With None, only transposes count."""
    prepare: Callable[[Graph], Graph] = lambda graph: graph
    """A pass that runs once the graph is in that layout."""
    folds: Callable[..., bool] = lambda b, node: False
    """Whether to evaluate a node whose operands are constant."""
    working_dtype: Callable[[ops.Op, DType], DType] = lambda op, dtype: dtype
    """The dtype in which the rule `in_working_dtype` computes an op."""
    builder: type[Lowering] = Lowering

    def without(self, names: Collection[str]) -> Self:
        """The target with these workarounds switched off."""
        rules = [rule for rule in self.rules if rule.name not in names]
        return replace(self, rules=rules, workarounds=[x for x in self.workarounds if x.name not in names])

    @cached_property
    def switches(self) -> frozenset[str]:
        return frozenset(workaround.name for workaround in self.workarounds)

    @cached_property
    def approximated(self) -> frozenset[object]:
        """The functions that have a precise form beside their usual one."""
        return frozenset(key for rule, keys in self._in_order if rule.stage == Stage.PRECISE for key in keys)

    @cached_property
    def rules_for(self) -> Callable[..., list[Rule]]:
        """Gives the rules for any of some classes and kinds, in order."""
        return _lookup([row for row in self._in_order if row[0].stage != Stage.IDIOM])

    @cached_property
    def idioms_for(self) -> Callable[..., list[Rule]]:
        return _lookup([row for row in self._in_order if row[0].stage == Stage.IDIOM])

    @cached_property
    def _in_order(self) -> list[tuple[Rule, set[object]]]:
        first = [x.rule for x in self.workarounds if x.rule and x.rule not in self.rules]
        rules = sorted([*first, *self.rules], key=lambda rule: rule.stage)
        return [(x, set(x.keys)) for x in rules]


def _lookup(rows: list[tuple[Rule, set[object]]]) -> Callable[..., list[Rule]]:
    return cache(lambda *wanted: [rule for rule, keys in rows if not keys.isdisjoint(wanted)])


def lower(graph: Graph, target: Target) -> Graph:
    """The graph in the target's layout and ops."""
    graph = inline_custom_ops(graph, keep=target.has)
    if target.layout is not None:
        graph = normalize_layout(graph, target.layout, target.kernel_layout, target.layout_cost)
    graph = target.prepare(graph)
    if not target.rules and all(isinstance(node.op, _EVERYWHERE) or target.has(node) for node in all_nodes(graph)):
        return graph
    return target.builder(target).whole(graph)


def decomposed(b: Lowering, op: ops.Op, result: TensorType, *operands: Node) -> Node:
    """The rule that takes an op's decomposition."""
    node = Node(op, operands, result, b.origin)
    if (found := decompose(b, node)) is None:
        raise ConversionError(f"{b.target.name} has no such {node.kind}, which no simpler ops express")
    return found


def in_working_dtype(b: Lowering, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    return computed_in(b.target.working_dtype(op, operands[0].dtype), b, op, result, *operands)


def computed_in(wide: DType, b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """The op between casts to a wider dtype and back. None if its first operand has that dtype."""
    x = operands[0]
    if x.dtype == wide:
        return None
    found = b.apply(op, *(b.cast(y, wide) if y.dtype == x.dtype else y for y in operands))
    if isinstance(result, TupleType):
        return b.pack([b.cast(y, item.dtype) for y, item in zip(b.results(found), result.items, strict=True)])
    match op:
        case ops.Reduce("max" | "min" as kind, axes) if x.dtype.kind == "i":
            if not all(at_least(x.shape[axis], 1) for axis in axes):
                # The extreme of no elements is a limit of the wider dtype, which would wrap to 0 or -1.
                found = b.elementwise(kind, found, extreme(x.dtype, lowest=kind == "max"))
    return b.cast(found, result.dtype)
