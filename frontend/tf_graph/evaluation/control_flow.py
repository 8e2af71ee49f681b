"""Follows conditions and loops. What is decided when converting only passes a tensor on, and leaves no op."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

from tf2ir.frontend.building.control.branches import choose
from tf2ir.frontend.building.control.carried_values import DynamicAxes
from tf2ir.frontend.building.control.loops import repeat
from tf2ir.frontend.building.control.regions import Failure, Region, Value, truth
from tf2ir.frontend.tf_graph.evaluation.conditions import Choice, Conditions, Side
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph
from tf2ir.frontend.tf_graph.evaluation.frames import Loop, LoopVariable, frame_of
from tf2ir.frontend.tf_graph.evaluation.scope import Scope, Step, failure_at, item, values_of
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import ENTER_OPS, IF_OPS, condition_of
from tf2ir.ir import ConversionError, Node, Origin
from tf2ir.ir.errors import Option, Remedy

Passed = tuple[Tensor, ...]
"""The tensor that is passed on, and then the conditions that chose it."""


class ControlFlow:
    """Translates Switch, Merge, If, Case, calls and loops. `cuts` are the tensors whose values are given."""

    def __init__(self, graph: FlatGraph, cuts: Collection[Tensor]) -> None:
        self._graph = graph
        self._cuts = cuts
        self.conditions = Conditions(graph, cuts)
        self.dynamic_conditions: set[str] = set()
        """The Switch, If and Case nodes that could not be decided."""
        self._dynamic_axes: dict[Tensor, DynamicAxes] = {}
        self._invariants = cache(self._find_invariants)

    def outside(self, scope: Scope, tensor: Tensor) -> Tensor | None:
        """Give the tensor to ask the enclosing scope for, or None if this scope computes it."""
        if tensor in self._cuts or (scope.side and scope.side not in self.conditions.of(tensor)):
            return tensor
        node = self._graph.nodes[tensor.node]
        if scope.loop and _is_constant_entry(node) and frame_of(node) == scope.loop.frame:
            return item(node.inputs[:1], tensor.port, "result")
        return scope.invariants.get(tensor)

    def outermost(self, tensor: Tensor) -> Tensor:
        """Follow copies back to the original tensor, out of its loop too."""
        seen = set()
        while (tensor := self.conditions.start(tensor)) not in seen and tensor not in self._cuts:
            seen.add(tensor)
            node = self._graph.nodes[tensor.node]
            variable = self._graph.loop_variable(node)
            source = variable.start if variable and self._is_invariant(variable) else None
            if (source := node.inputs[0] if _is_constant_entry(node) else source) and source.node in self._graph.nodes:
                tensor = source
        return tensor

    def decide(self, scope: Scope, choice: Choice) -> Step[int | Node | Failure]:
        """Give the side that is taken, or else the scalar that picks it at run time."""
        if choice in scope.taken:
            return scope.taken[choice]
        value = yield scope, choice.tensor
        if isinstance(value, Failure):
            return value
        b, node = scope.region.b, self._graph.nodes[choice.node or choice.tensor.node]
        b.origin = Origin((node.name,))
        if isinstance(value, Node) and choice.node and node.op in IF_OPS:
            value = truth(b, value)
        kinds = "biu" if choice.ways <= 2 else "iu"
        if not isinstance(value, Node) or value.type.size != 1 or value.dtype.kind not in kinds:
            found = value.type if isinstance(value, Node) else "a list"
            return failure_at(node, ConversionError(f"the condition is {found}, not one bool or integer"))
        if value.constant is None and choice.ways > 1:
            return b.reshape(value, ())
        index = -1 if value.constant is None else int(value.constant.item())
        return index if 0 <= index < choice.ways else choice.ways - 1

    def switch(self, scope: Scope, node: NodeDef, port: int) -> Step[Passed | Failure]:
        if self._graph.frames.is_gate(node):
            if port != 1:
                raise ConversionError("the frame is malformed: only an Exit may take the false side")
            return node.inputs
        choice = self.conditions.choice(node)
        taken = yield from self.decide(scope, choice)
        if choice in scope.taken or not isinstance(taken, int):
            self.dynamic_conditions.add(node.name)
        if isinstance(taken, Node):
            pin = Option("constants", {str(choice.tensor): ...})
            raise ConversionError(
                f"the outputs need its branch {port}, and its condition is not known until run time",
                remedy=Remedy("name a tensor after the branches meet, or choose one with ", pin),
            )
        if isinstance(taken, int) and taken != port:
            raise ConversionError(f"the outputs need its branch {port}, which its condition does not take")
        return taken if isinstance(taken, Failure) else node.inputs[:2]

    def call(self, scope: Scope, node: NodeDef, port: int) -> Step[Passed | Value]:
        """Translate one result of a call, an If or a Case."""
        if (condition := condition_of(node)) is None and not self._graph.is_call(node):
            raise ConversionError("its condition is not in the graph")
        if node.name not in scope.results:
            taken = 0 if condition is None else (yield from self.decide(scope, self.conditions.choice(node)))
            if isinstance(taken, int):
                return item(self._graph.body(node, taken).results, port, "result"), *filter(None, [condition])
            self.dynamic_conditions.add(node.name)
            if isinstance(taken, Failure):
                return taken
            choice = self.conditions.choice(node)

            def arm(region: Region, side: int) -> Step[list[Value]]:
                return values_of(_branch(scope, region, node, (choice, side)), self._graph.body(node, side).results)

            scope.results[node.name] = results = yield from choose(scope.region, taken, choice.ways, arm)
            _mark(scope, ((Tensor(node.name, index), value) for index, value in enumerate(results)))
        return item(scope.results[node.name], port, "result")

    def merge(self, scope: Scope, node: NodeDef, port: int) -> Step[Passed | Value]:
        if self._graph.frames.is_head(node) or any(self._op(source) in ENTER_OPS for source in node.inputs[:2]):
            self._graph.frames.variable(node)
            raise inside_loop()
        item(range(2), port, "result")
        found = yield from self._live_input(scope, node)
        if isinstance(found, int):
            return (node.inputs[found],) if port == 0 else scope.region.b.constant(found, "int32")
        if isinstance(found, Failure):
            return found
        asked = Tensor(node.name, port)
        others = (Tensor(merge.name) for merge in self.conditions.siblings(node))
        merged = list(dict.fromkeys([asked, *(t for t in others if t not in scope.answers and t not in self._cuts)]))
        results = yield from self._merged(scope, merged)
        scope.answers.update(zip(merged[1:], results[1:], strict=True))
        _mark(scope, zip(merged, results, strict=True))
        return results[0]

    def _merged(self, scope: Scope, merged: Sequence[Tensor]) -> Step[list[Value]]:
        """Translate Merges. Those that wait for one choice become one op, in whose branches they are asked again."""
        values: dict[Tensor, Value] = {}
        waiting: dict[Choice, tuple[Node, list[Tensor]]] = {}
        for tensor in merged:
            node = self._graph.nodes[tensor.node]
            found = yield from self._live_input(scope, node)
            if isinstance(found, int):
                source = node.inputs[found]
                values[tensor] = scope.region.b.constant(found, "int32") if tensor.port else (yield scope, source)
            elif isinstance(found, Failure):
                values[tensor] = found
            else:
                waiting.setdefault(found[0], (found[1], []))[1].append(tensor)
        for choice, (index, group) in waiting.items():
            node = self._graph.nodes[group[0].node]

            def arm(
                region: Region, side: int, choice: Choice = choice, group: list[Tensor] = group
            ) -> Step[list[Value]]:
                return self._merged(_branch(scope, region, self._graph.nodes[group[0].node], (choice, side)), group)

            scope.region.b.origin = Origin((node.name,))
            values.update(zip(group, (yield from choose(scope.region, index, choice.ways, arm)), strict=True))
        return [values[tensor] for tensor in merged]

    def _live_input(self, scope: Scope, merge: NodeDef) -> Step[int | Failure | tuple[Choice, Node]]:
        """Give the index of the one input that has a value, or else the first dynamic choice that decides it."""
        own, live = self.conditions.of_node(merge.name), []
        for index, source in enumerate(merge.inputs):
            for choice, side in (side for side in self.conditions.of(source) if side not in own):
                taken = yield from self.decide(scope, choice)
                if not isinstance(taken, int):
                    self.dynamic_conditions.add(self.conditions.switches[choice])
                    return taken if isinstance(taken, Failure) else (choice, taken)
                if taken != side:
                    break
            else:
                live.append(index)
        if len(live) != 1 or not self._op(merge.inputs[live[0]]):
            count = sum(bool(self._op(merge.inputs[index])) for index in live)
            return failure_at(merge, ConversionError(f"{count} of its inputs have a value, so it has no single result"))
        return live[0]

    def loop_result(self, scope: Scope, loop: Loop, tensor: Tensor) -> Step[Passed | Value]:
        invariants = self._invariants(loop)
        if (variable := loop.exits.get(tensor)) is None:
            raise ConversionError(f"it has no result {tensor.port}")
        if variable.current in invariants:
            return (variable.start,)
        changing = [variable for variable in loop.variables if variable.current not in invariants]

        def on_iteration(region: Region, values: Sequence[Value], wanted: Sequence[Tensor]) -> Step[list[Value]]:
            inner = Scope(region, scope, scope.label or loop.name, loop=loop, invariants=invariants)
            inner.answers.update(zip((variable.current for variable in changing), values, strict=True))
            return values_of(inner, wanted)

        def condition(region: Region, values: Sequence[Value]) -> Step[list[Value]]:
            """A While takes any tensor that is not empty for true, but a frame's Switch takes only a scalar."""
            (value,) = yield from on_iteration(region, values, [loop.condition])
            node = self._graph.nodes[loop.name]
            if node.op == "LoopCond" and isinstance(value, Node) and value.rank:
                return [failure_at(node, ConversionError(f"the condition is {value.type}, not a scalar"))]
            return [value]

        starts = yield from values_of(scope, [variable.start for variable in changing])
        scope.region.b.origin = Origin((loop.name,))
        results = yield from repeat(
            scope.region,
            starts,
            condition,
            lambda region, values: on_iteration(region, values, [variable.following for variable in changing]),
            [self._dynamic_axes.setdefault(variable.current, set()) for variable in changing],
        )
        exits = {exit: value for each, value in zip(changing, results, strict=True) for exit in each.exits}
        scope.answers.update((exit, value) for exit, value in exits.items() if exit not in self._cuts)
        _mark(scope, exits.items())
        return exits[tensor]

    def _find_invariants(self, loop: Loop) -> dict[Tensor, Tensor]:
        for tensor in (loop.condition, *(t for each in loop.variables for t in (each.start, each.following))):
            if not self._op(tensor):
                raise ConversionError(f"the loop needs {tensor.node!r}, which is not in the graph")
        return {variable.current: variable.start for variable in loop.variables if self._is_invariant(variable)}

    def _is_invariant(self, variable: LoopVariable) -> bool:
        return self.conditions.start(variable.following) == variable.current

    def _op(self, tensor: Tensor) -> str:
        return self._graph.nodes[tensor.node].op if tensor.node in self._graph.nodes else ""


def inside_loop() -> ConversionError:
    return ConversionError(
        "it has a value only inside its own loop, so the frame is malformed, or else an output lies inside a loop",
        remedy=Remedy("name tensors after the loop with ", Option("outputs")),
    )


def _is_constant_entry(node: NodeDef) -> bool:
    return node.op in ENTER_OPS and bool(node.inputs) and "is_constant" in node.attr and node.attr["is_constant"].b


def _branch(scope: Scope, region: Region, node: NodeDef, side: Side) -> Scope:
    return Scope(region, scope, scope.label or node.name, side, {**scope.taken, side[0]: side[1]})


def _mark(scope: Scope, values: Iterable[tuple[Tensor, Value]]) -> None:
    for tensor, value in values:
        if isinstance(value, Node):
            scope.region.b.mark(value, str(tensor))
