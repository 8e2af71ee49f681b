"""Translates the tensors that are asked for, and no others.

Each step is a generator that yields what it needs and is sent the answer, so that depth costs no Python stack. A
refusal is an answer like any other: it counts only if it reaches an output, and one pass meets all that is wrong.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import Failure as Failure
from tf2ir.frontend.building.control.regions import Region, Value
from tf2ir.frontend.tf_graph.evaluation.conditions import Choice
from tf2ir.frontend.tf_graph.evaluation.control_flow import ControlFlow, Passed, inside_loop
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph, describe
from tf2ir.frontend.tf_graph.evaluation.growth import Growth
from tf2ir.frontend.tf_graph.evaluation.list_ops import is_operand, translate_list_op
from tf2ir.frontend.tf_graph.evaluation.lookups import SKIPPING_OPS, Lookups, asserted, looked_up
from tf2ir.frontend.tf_graph.evaluation.scope import Scope, Step, failure_at, item, values_of
from tf2ir.frontend.tf_graph.evaluation.tables import Tables
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    EXIT_OPS,
    IDENTITY_OPS,
    LIST_OPS,
    LOOKUP_OPS,
    LOOP_OPS,
    LOOP_VARIABLE,
    MERGE_OPS,
    STRUCTURAL_OPS,
    SWITCH_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    WHILE_OPS,
)
from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.registry import find_translator, is_registered, translate
from tf2ir.ir import ConversionError, Node, Origin
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.ops.base import require

T = TypeVar("T")
# Loops are built several times until their types hold, and that multiplies with their nesting.
_STEPS_IN_BODIES, _STEPS_FOR_EACH_NODE = 100_000, 100


class Evaluator:
    """`given` holds the inputs, as nodes of the builder or as the reason why they cannot be made."""

    def __init__(
        self,
        graph: FlatGraph,
        builder: FoldingBuilder,
        given: Mapping[Tensor, Node | Failure],
        pinned: Mapping[Tensor, Array],
    ) -> None:
        self.graph = graph
        self.builder = builder
        self.settled = given.keys() | pinned.keys()
        """The tensors where the graph is cut."""
        self.flow = ControlFlow(graph, self.settled)
        self.dynamic_conditions = self.flow.dynamic_conditions
        self.results: dict[str, tuple[Node, ...]] = {}
        """The results of each node that a translator built outside all bodies, with inputs before their users."""
        self.constants: dict[Tensor, Array] = {}
        """The Consts, variables and pinned tensors that were read."""
        self.aliases: dict[Tensor, Tensor] = {}
        """For each tensor that only passes another on, the tensor that it starts as."""
        self.inside: dict[str, str] = {}
        """For each node in a body, the name of the outermost loop or dynamic branch around it."""
        self.pinned = pinned
        self.tables = Tables(graph, self.flow.outermost, self.value)
        self._lookups = Lookups(graph, self.flow.conditions.start, self.settled)
        self._main = Scope(Region(builder), answers=dict(given.items()))
        self._in_bodies: dict[Tensor, Value] = {}
        self._growth = Growth(graph.model)
        self._chosen: dict[Tensor, tuple[Tensor, ...]] = {}
        self._steps_in_bodies = 0
        self._control_ops = {*SWITCH_OPS, *MERGE_OPS, *WHILE_OPS, *EXIT_OPS, *graph.library.calling_ops}

    def value(self, tensor: Tensor) -> Node | Failure:
        (answer,) = self._run(values_of(self._main, [tensor]))
        if isinstance(answer, Node | Failure):
            return answer
        return failure_at(self.graph.nodes[tensor.node], ConversionError("it is a list; name the op that stacks it"))

    def known(self, tensor: Tensor) -> Node | None:
        """The value of a tensor that has been translated. For one in a body, that is a node of the body."""
        answer = self._in_bodies.get(tensor) or self._main.answers.get(tensor)
        return answer if isinstance(answer, Node) else None

    def failures(self) -> list[Failure]:
        """Every refusal so far, once each, whether or not it reached an output."""
        answers = (*self._main.answers.values(), *self._in_bodies.values())
        return list({answer.node: answer for answer in answers if isinstance(answer, Failure)}.values())

    def runs(self, name: str) -> bool | None:
        """Whether a node runs when its loop does; None if that is not known."""
        verdict: bool | None = True
        for choice, side in self.flow.conditions.of_node(name):
            if (taken := self.side(choice)) not in (None, side):
                return False
            verdict = None if taken is None else verdict
        return verdict

    def side(self, choice: Choice) -> int | None:
        """The side that is taken, if that is known."""
        with suppress(ConversionError):
            taken = self._run(self.flow.decide(self._main, choice._replace(tensor=self.flow.outermost(choice.tensor))))
            return taken if isinstance(taken, int) else None
        return None

    def sources(self, tensor: Tensor) -> Sequence[Tensor]:
        """The tensors that one is computed from, without the branches that were found not to be taken."""
        if tensor in self.settled:
            return ()
        if (node := self.graph.nodes.get(tensor.node)) and node.op in SKIPPING_OPS:
            return self._lookups.operands(node)
        return self._chosen.get(tensor) or self.graph.sources(tensor)

    def is_supported(self, node: NodeDef) -> bool:
        """Whether a node has a translator. Lookups, hashes and crosses have one for integers alone."""
        if is_registered(node.op) or node.op in self.graph.model.functions:
            return True
        return (node.op in STRUCTURAL_OPS or bool(find_translator(node.op))) and not self._lookups.needs_strings(node)

    def _run(self, first: Step[T]) -> T:
        answer: Any = None
        stack: list[Step[Any]] = [first]
        waiting: dict[tuple[Scope, Tensor], None] = {}
        while True:
            try:
                request = stack[-1].send(answer)
            except StopIteration as stop:
                stack.pop()
                if not stack:
                    result: T = stop.value
                    return result
                scope, tensor = waiting.popitem()[0]
                answer = scope.answers[tensor] = stop.value
                continue
            answer = request[0].answers.get(request[1])
            if answer is None:
                if request in waiting:
                    raise ConversionError(
                        f"the graph has a cycle through {describe(self.graph.nodes[request[1].node])}"
                    )
                waiting[request] = None
                stack.append(self._value(*request))

    def _value(self, scope: Scope, tensor: Tensor) -> Step[Value]:
        if (node := self.graph.nodes.get(tensor.node)) is None:
            return Failure(
                scope.label, ConversionError(f"{scope.label!r} needs {tensor.node!r}, which is not in the graph")
            )
        try:
            if scope.parent is None:
                value = yield from self._compute(scope, node, tensor)
            else:
                value = yield from self._in_body(scope, scope.parent, node, tensor)
        except (ConversionError, OSError, MemoryError) as error:
            value = failure_at(node, error)
        # These are no Failures, since going on would take yet more memory or time.
        if excess := self._growth.excess:
            raise failure_at(node, ConversionError(excess)).error
        if scope.parent and self._steps_in_bodies > _STEPS_IN_BODIES + _STEPS_FOR_EACH_NODE * len(self.graph.nodes):
            raise ConversionError(
                f"the loops in {scope.label or node.name!r} are nested too deeply to find their types"
            )
        return value

    def _in_body(self, scope: Scope, parent: Scope, node: NodeDef, tensor: Tensor) -> Step[Value]:
        self._steps_in_bodies += 1
        if source := self.flow.outside(scope, tensor):
            value = scope.region.take((yield parent, self._existing(source)), parent.region)
            if source != tensor:
                self.inside[node.name] = scope.label
            return value
        self.inside[node.name] = scope.label
        value = self._in_bodies[tensor] = yield from self._compute(scope, node, tensor)
        return value

    def _compute(self, scope: Scope, node: NodeDef, tensor: Tensor) -> Step[Value]:
        model, op, port = self.graph.model, node.op, tensor.port
        if tensor in self.pinned:
            return self._constant(scope, tensor, self.pinned[tensor])
        if op == "Const" and not port and op not in model.functions:
            return self._constant(scope, tensor, model.constant(node))
        if op in self._control_ops and (control := self._control(scope, node, tensor)):
            found = yield from control
            if isinstance(found, tuple):
                return (yield from self._alias(scope, tensor, *found))
            self._chosen[tensor] = () if isinstance(found, Failure) else self.graph.sources(tensor)
            return found
        if op in TABLE_OPS and not is_registered(op):
            raise ConversionError("it is a table, which only a lookup can take")
        if op == "IdentityN":
            return (yield from self._alias(scope, tensor, item(node.inputs, port, "result")))
        if port == 0:
            if initial := model.initial_values.get(node.name):
                # Where loading would draw a variable at random again, the stored draw is the one to keep.
                value = yield scope, self._existing(initial)
                if not isinstance(value, Node) or not scope.region.b.random.source(value):
                    return (yield from self._alias(scope, tensor, initial))
            if node.name in model.variables:
                return self._constant(scope, tensor, model.variables[node.name]())
            if node.controls and (assertion := self._lookups.assertion_on_keys(node)):
                return (yield from self._asserted(scope, tensor, node.inputs[0], assertion))
            if op in IDENTITY_OPS or op == "PlaceholderWithDefault" or (op == "LoopCond" and scope.parent):
                return (yield from self._alias(scope, tensor, item(node.inputs, 0, "input")))
            if op in LOOP_OPS or op == LOOP_VARIABLE:
                raise inside_loop()
        elif op in STRUCTURAL_OPS and op not in LIST_OPS:
            raise ConversionError(f"it has no result {port}")
        return (yield from self._translate(scope, node, tensor))

    def _control(self, scope: Scope, node: NodeDef, tensor: Tensor) -> Step[Passed | Value] | None:
        if node.op in SWITCH_OPS:
            return self.flow.switch(scope, node, tensor.port)
        if node.op in MERGE_OPS:
            return self.flow.merge(scope, node, tensor.port)
        if node.op in WHILE_OPS or node.op in EXIT_OPS:
            return self.flow.loop_result(scope, self.graph.loop(node), tensor)
        return self.flow.call(scope, node, tensor.port) if self.graph.branch_count(node) else None

    def _existing(self, source: Tensor) -> Tensor:
        if source.node not in self.graph.nodes:
            raise ConversionError(f"its input {source.node!r} is not in the graph")
        return source

    def _alias(self, scope: Scope, tensor: Tensor, source: Tensor, *conditions: Tensor) -> Step[Value]:
        # In a loop, a condition may be decided one way before the first iteration and another after it.
        chosen = (*self._chosen.get(tensor, ()), source, *conditions)
        self._chosen[tensor] = tuple(dict.fromkeys(chosen)) if len(chosen) > 1 else chosen
        value: Value = yield scope, self._existing(source)
        if scope is self._main:
            self.aliases[tensor] = self.aliases.get(source, source)
        return value

    def _constant(self, scope: Scope, tensor: Tensor, array: Array) -> Node:
        if scope is self._main:
            self.constants[tensor] = array
        self._growth.add_read(array)
        scope.region.b.origin = Origin((tensor.node,), str(tensor))
        return scope.region.b.constant(array)

    def _translate(self, scope: Scope, node: NodeDef, tensor: Tensor) -> Step[Value]:
        if node.name not in scope.results:
            b, is_list_op, operands = scope.region.b, node.op in LIST_OPS, []
            for index, source in enumerate(self._lookups.operands(node)):
                if not is_list_op or is_operand(node.op, index):
                    operands.append((yield scope, self._existing(source)))
            for operand in operands:
                if isinstance(operand, Failure):
                    return operand
            b.origin = Origin((node.name,))
            if node.op in LOOKUP_OPS and not is_registered(node.op):
                results: Sequence[Value] = [self._looked_up(b, node, operands)]
            elif is_list_op:
                results = translate_list_op(b, TensorFlowNode(node.name, node.op, node.attr), operands)
            else:
                results = built = self._apply(b, node, operands)
                if scope is self._main:
                    self.results[node.name] = built
            if len(results) > 1 and not self._knows_result_order(node):
                raise ConversionError(
                    "it has several results, and its function does not say in which order; use a SavedModel"
                )
            for port, result in enumerate(results):
                if isinstance(result, Node):
                    self._growth.add_computed(result)
                    b.mark(result, f"{node.name}:{port}")
            scope.results[node.name] = results
        return item(scope.results[node.name], tensor.port, "result")

    def _asserted(self, scope: Scope, tensor: Tensor, source: Tensor, assertion: NodeDef) -> Step[Value]:
        self._chosen[tensor] = source, self._existing(assertion.inputs[0])
        value, holds = yield from values_of(scope, self._chosen[tensor])
        if not isinstance(value, Node) or not isinstance(holds, Node):
            return holds if isinstance(value, Node) else value
        scope.region.b.origin = Origin((assertion.name,))
        return asserted(scope.region.b, value, holds)

    def _looked_up(self, b: FoldingBuilder, node: NodeDef, operands: list[Value]) -> Node:
        require(self.is_supported(node), "strings are not supported")
        table = self.tables.of(node)
        b.origin = Origin((node.name,))
        return looked_up(b, node.op, table, operands)

    def _knows_result_order(self, node: NodeDef) -> bool:
        return node.name in self.graph.model.nodes or self.graph.library.knows_result_order(node.op)

    def _apply(self, b: FoldingBuilder, node: NodeDef, operands: list[Node]) -> tuple[Node, ...]:
        if find_translator(node.op) is None:
            raise _why_no_value(node, self.graph.model.format)
        if not set(map(type, operands)) <= {Node}:
            raise ConversionError("it takes tensors, and gets a list")
        return translate(b, TensorFlowNode(node.name, node.op, node.attr), operands)


def _pin(name: Tensor | str, *otherwise: str | Option) -> Remedy:
    return Remedy(*otherwise, "pin it with ", Option("constants", {str(name): ...}))


def _why_no_value(node: NodeDef, model_format: str) -> ConversionError:
    if node.op in VARIABLE_OPS and model_format == "tf.Graph":
        return ConversionError("this variable has no value; pass the session that holds it instead of the graph")
    if node.op in VARIABLE_OPS:
        remedy = _pin(node.name, "give a checkpoint or SavedModel that holds it, or ")
        return ConversionError("this variable has no stored value", remedy=remedy)
    if node.op.startswith("Placeholder"):
        remedy = _pin(node.name, "add it to ", Option("inputs"), ", or ")
        return ConversionError("the outputs need it too", remedy=remedy)
    return ConversionError("it has no result" if node.op in STRUCTURAL_OPS else "the op is not supported")
