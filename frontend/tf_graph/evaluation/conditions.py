"""Finds the conditions under which each node runs, from the graph's structure alone."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph, describe
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    CASE_OPS,
    ENTER_OPS,
    EXIT_OPS,
    IF_OPS,
    LOOP_VARIABLE,
    MERGE_OPS,
    SWITCH_OPS,
    condition_of,
)
from tf2ir.ir.errors import ConversionError
from tf2ir.ir.reachability import closure

MAX_CONDITIONS = 1000
_CONTROL = -1
"""The port of a control edge."""


class Choice(NamedTuple):
    """A choice picks one of `ways` branches. All Switches on one tensor share one; an If or a Case has its own."""

    tensor: Tensor
    ways: int
    node: str = ""


Side = tuple[Choice, int]


class Conditions:
    """Inside a loop, the conditions are those within the loop. `cuts` are the tensors that have none."""

    def __init__(self, graph: FlatGraph, cuts: Collection[Tensor]) -> None:
        self._graph = graph
        self._cuts = cuts
        self.switches: dict[Choice, str] = {}
        """One Switch for each choice."""
        self._sides: dict[str, tuple[Side, ...]] = {}
        self._depths: dict[str, int] = {}
        self._starts: dict[Tensor, Tensor] = {}
        self._groups: dict[str, list[NodeDef]] = {}

    def choice(self, node: NodeDef) -> Choice:
        """Give the choice that a Switch, an If or a Case makes."""
        if (condition := condition_of(node)) is None or condition.node not in self._graph.nodes:
            raise ConversionError("its condition is not in the graph")
        if node.op not in SWITCH_OPS:
            return Choice(condition, self._graph.branch_count(node), node.name)
        choice = Choice(self.start(condition), max(node.attr["num_outs"].i, 1) if "num_outs" in node.attr else 2)
        self.switches.setdefault(choice, node.name)
        return choice

    def start(self, tensor: Tensor) -> Tensor:
        """Follow copies back to the original tensor, within its loop."""
        path: dict[Tensor, None] = {}
        while tensor not in self._starts and tensor not in path and tensor not in self._cuts:
            if (source := self._graph.copied_from(tensor)) is None:
                break
            path[tensor] = None
            tensor = source
        tensor = self._starts.get(tensor, tensor)
        self._starts.update(dict.fromkeys(path, tensor))
        return tensor

    def of(self, tensor: Tensor) -> tuple[Side, ...]:
        """The sides that must be taken for a tensor to have a value, from the outermost in."""
        if tensor in self._cuts or tensor.node not in self._graph.nodes:
            return ()
        if tensor.node not in self._sides:
            self._find(tensor.node)
        node, sides = self._graph.nodes[tensor.node], self._sides[tensor.node]
        if node.op in SWITCH_OPS and tensor.port != _CONTROL and not self._graph.frames.is_gate(node):
            with suppress(ConversionError):  # the Switch is refused when it is translated
                return _joined([sides, ((self.choice(node), tensor.port),)])
        return sides

    def of_node(self, name: str) -> tuple[Side, ...]:
        return self.of(Tensor(name, _CONTROL))

    def siblings(self, merge: NodeDef) -> list[NodeDef]:
        """The Merges that end the same conditional as this one."""
        if merge.name not in self._groups:
            groups: dict[object, list[NodeDef]] = {}
            for other in self._graph.merges[merge.name.rpartition("/")[0]]:
                own = self.of_node(other.name)
                ended = [side[0] for source in other.inputs for side in self.of(source) if side not in own]
                groups.setdefault((frozenset(own), *ended[:1]), []).append(other)
            for group in groups.values():
                is_one = len(group) == 1 or self._are_independent(group)
                self._groups.update((node.name, group if is_one else [node]) for node in group)
        return self._groups[merge.name]

    def _are_independent(self, merges: list[NodeDef]) -> bool:
        """Two conditionals may have one condition and one name scope, and the second read the first."""
        names = {merge.name for merge in merges}
        least = min(self._depths[name] for name in names)

        def before(name: str) -> list[str]:
            return [t.node for t in self._edges(self._graph.nodes[name]) if self._depths.get(t.node, -1) >= least]

        return names.isdisjoint(closure([source for name in names for source in before(name)], before))

    def _find(self, first: str) -> None:
        nodes, stack = self._graph.nodes, [first]
        edges: dict[str, list[Tensor]] = {}
        while stack:
            name = stack[-1]
            if name not in edges and name not in self._sides:
                edges[name] = self._edges(nodes[name])
                stack += [t.node for t in edges[name] if t.node not in edges]
                continue
            if stack.pop() not in self._sides:
                known = [t for t in edges[name] if t.node in self._sides]  # all, unless there is a cycle
                self._sides[name] = self._combined(nodes[name], known)
                self._depths[name] = 1 + max((self._depths[t.node] for t in known), default=0)

    def _combined(self, node: NodeDef, edges: list[Tensor]) -> tuple[Side, ...]:
        if node.op in MERGE_OPS and (each := [self.of(t) for t in edges if t.port != _CONTROL]):
            return tuple(side for side in each[0] if all(side in sides for sides in each[1:]))
        inherited = []
        if node.name in self._graph.callers:
            call, branch = self._graph.callers[node.name]
            if call.op in IF_OPS or call.op in CASE_OPS:
                inherited = [self._sides.get(call.name, ()), ((self.choice(call), branch),)]
        sides = _joined([*inherited, *map(self.of, edges)])
        if len(sides) > MAX_CONDITIONS:
            raise ConversionError(f"{describe(node)} lies behind more conditions than the limit of {MAX_CONDITIONS:,}")
        return sides

    def _edges(self, node: NodeDef) -> list[Tensor]:
        """From outside, a loop is one node."""
        graph, waiting = self._graph, [node]
        if node.op in ENTER_OPS or node.op == LOOP_VARIABLE or graph.frames.is_head(node):
            return []
        if node.op in EXIT_OPS:
            waiting = []
            with suppress(ConversionError):
                waiting = graph.frames.entries(node)
        edges = [t for each in waiting for t in (*each.inputs, *(Tensor(name, _CONTROL) for name in each.controls))]
        if node.name in graph.callers and graph.branch_count(call := graph.callers[node.name][0]):
            edges.append(Tensor(call.name, _CONTROL))
        return [t for t in edges if t.node in graph.nodes and t not in self._cuts]


def _joined(lists: Iterable[tuple[Side, ...]]) -> tuple[Side, ...]:
    joined: tuple[Side, ...] = ()
    for sides in lists:
        if sides and sides != joined:
            joined = tuple(dict.fromkeys(joined + sides)) if joined else sides
    return joined
