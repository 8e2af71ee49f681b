"""Translates the tensors that are asked for, and no others.

Each step is a generator that yields what it needs and is sent the answer, so that depth costs no Python stack. A
refusal is an answer like any other: it counts only if it reaches an output, and one pass meets all that is wrong.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph, describe
from tf2ir.frontend.tf_graph.evaluation.growth import Growth
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    CASE_OPS,
    IDENTITY_OPS,
    IF_OPS,
    MERGE_OPS,
    STRUCTURAL_OPS,
    SWITCH_OPS,
    VARIABLE_OPS,
    condition_of,
)
from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.registry import find_translator, translate
from tf2ir.ir import ConversionError, Node, Origin
from tf2ir.ir.errors import Option, Remedy, blaming

_NEXT_ITERATION_OPS = ("NextIteration", "RefNextIteration")


@dataclass(frozen=True)
class Failure:
    """Why a tensor has no value. `node` is where the trouble starts."""

    node: str
    error: ConversionError


@dataclass(frozen=True)
class _IsDead:
    """Asks whether a tensor lies in a branch of a Switch that is not taken. Port None asks it of the node."""

    node: str
    port: int | None


_Step: TypeAlias = Generator[Tensor | _IsDead, Any, Any]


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
        self.open_conditions: set[str] = set()
        """The Switch, If and Case nodes that could not be decided."""
        self.results: dict[str, tuple[Node, ...]] = {}
        """The results of each node that a translator built, with inputs before their users."""
        self.constants: dict[Tensor, Array] = {}
        """The Consts, variables and pinned tensors that were read."""
        self.aliases: dict[Tensor, Tensor] = {}
        """For each tensor that only passes another on, the tensor that it starts as."""
        self.pinned = pinned
        self._answers: dict[Tensor | _IsDead, Any] = dict(given.items())
        self._growth = Growth(graph.model)
        self._chosen: dict[Tensor, tuple[Tensor, ...]] = {}

    def value(self, tensor: Tensor) -> Node | Failure:
        answer: Node | Failure = self._run(self._ask(tensor))
        return answer

    def known(self, tensor: Tensor) -> Node | None:
        """The value of a tensor that has been translated."""
        answer = self._answers.get(tensor)
        return answer if isinstance(answer, Node) else None

    def failures(self) -> list[Failure]:
        """Every refusal so far, once each, whether or not it reached an output."""
        return list({answer.node: answer for answer in self._answers.values() if isinstance(answer, Failure)}.values())

    def is_dead(self, name: str) -> bool:
        """Whether a node is sure not to run."""
        return self._run(self._ask(_IsDead(name, None))) is True

    def branch(self, node: NodeDef) -> int | Failure:
        """Which body of a call, an If or a Case runs."""
        answer: int | Failure = self._run(self._decide(node))
        return answer

    def sources(self, tensor: Tensor) -> Sequence[Tensor]:
        """The tensors that one is computed from, without the branches that were found not to be taken."""
        if tensor in self.settled:
            return ()
        return self._chosen.get(tensor) or self.graph.sources(tensor)

    @staticmethod
    def _ask(request: Tensor | _IsDead) -> _Step:
        return (yield request)

    def _run(self, first: _Step) -> Any:
        answers, answer = self._answers, None
        stack: list[_Step] = [first]
        waiting: dict[Tensor | _IsDead, None] = {}
        while True:
            try:
                request = stack[-1].send(answer)
            except StopIteration as stop:
                stack.pop()
                if not stack:
                    return stop.value
                answer = answers[waiting.popitem()[0]] = stop.value
                continue
            answer = answers.get(request)
            if answer is None:
                if request in waiting:
                    raise ConversionError(f"the graph has a cycle through {describe(self.graph.nodes[request.node])}")
                waiting[request] = None
                stack.append(self._value(request) if isinstance(request, Tensor) else self._deadness(request))

    def _value(self, tensor: Tensor) -> _Step:
        node = self.graph.nodes[tensor.node]
        try:
            value = yield from self._compute(node, tensor)
        except (ConversionError, OSError, MemoryError) as error:
            return failure_at(node, error)
        if excess := self._growth.excess:  # no Failure, since going on would take yet more memory
            raise failure_at(node, ConversionError(excess)).error
        return value

    def _compute(self, node: NodeDef, tensor: Tensor) -> _Step:
        model, op, port = self.graph.model, node.op, tensor.port
        if tensor in self.pinned:
            return self._constant(tensor, self.pinned[tensor])
        if op in SWITCH_OPS:
            taken = yield from self._decide(node)
            if isinstance(taken, Failure):
                return taken
            if taken != port:
                raise ConversionError(f"the outputs need its branch {port}, which its condition does not take")
            return (yield from self._alias(tensor, node.inputs[0], node.inputs[1]))
        if op in MERGE_OPS:
            return (yield from self._merge(node, tensor))
        if self.graph.branch_count(node):
            taken = yield from self._decide(node)
            if isinstance(taken, Failure):
                return taken
            result = _item(self.graph.body(node, taken).results, port, "result")
            return (yield from self._alias(tensor, result, *filter(None, [condition_of(node)])))
        if op == "IdentityN":
            return (yield from self._alias(tensor, _item(node.inputs, port, "result")))
        if port == 0:
            if op == "Const":
                return self._constant(tensor, model.constant(node))
            if initial := model.initial_values.get(node.name):
                # Where loading would draw a variable at random again, the stored draw is the one to keep.
                value = yield self._existing(initial)
                if isinstance(value, Failure) or not self.builder.random_source(value):
                    return (yield from self._alias(tensor, initial))
            if node.name in model.variables:
                return self._constant(tensor, model.variables[node.name]())
            if op in IDENTITY_OPS or op == "PlaceholderWithDefault":
                return (yield from self._alias(tensor, _item(node.inputs, 0, "input")))
        elif op in STRUCTURAL_OPS:
            raise ConversionError(f"it has no result {port}")
        return (yield from self._translate(node, tensor))

    def _existing(self, source: Tensor) -> Tensor:
        if source.node not in self.graph.nodes:
            raise ConversionError(f"its input {source.node!r} is not in the graph")
        return source

    def _alias(self, tensor: Tensor, source: Tensor, *conditions: Tensor) -> _Step:
        self._chosen[tensor] = (source, *conditions)
        value = yield self._existing(source)
        self.aliases[tensor] = self.aliases.get(source, source)
        return value

    def _constant(self, tensor: Tensor, array: Array) -> Node:
        self.constants[tensor] = array
        self._growth.add_read(array)
        self.builder.origin = Origin((tensor.node,), str(tensor))
        return self.builder.constant(array)

    def _translate(self, node: NodeDef, tensor: Tensor) -> _Step:
        if node.name not in self.results:
            operands = []
            for source in node.inputs if node.op not in _NEXT_ITERATION_OPS else ():
                operands.append((yield self._existing(source)))
            for operand in operands:
                if isinstance(operand, Failure):
                    return operand
            self.builder.origin = Origin((node.name,))
            results = self._apply(node, operands)
            self._growth.add_computed(results)
            if len(results) > 1 and not self._knows_result_order(node):
                raise ConversionError(
                    "it has several results, and its function does not say in which order; use a SavedModel"
                )
            for port, result in enumerate(results):
                self.builder.mark(result, f"{node.name}:{port}")
            self.results[node.name] = results
        return _item(self.results[node.name], tensor.port, "result")

    def _knows_result_order(self, node: NodeDef) -> bool:
        return node.name in self.graph.model.nodes or self.graph.library.knows_result_order(node.op)

    def _apply(self, node: NodeDef, operands: list[Node]) -> tuple[Node, ...]:
        op, attr = node.op, node.attr
        if op == "ResourceGather":
            axis = self.builder.constant(attr["batch_dims"].i if "batch_dims" in attr else 0, np.int64)
            op, operands, attr = "GatherV2", [*operands, axis], {key: attr[key] for key in attr.keys() & {"batch_dims"}}
        if find_translator(op) is None:
            raise _why_no_value(node, self.graph.model.format)
        return translate(self.builder, TensorFlowNode(node.name, op, attr), operands)

    def _decide(self, node: NodeDef) -> _Step:
        """The port of a Switch, or the body of a call, an If or a Case, that is taken."""
        condition = condition_of(node)
        if condition is None or condition.node not in self.graph.nodes:
            is_call = node.op not in SWITCH_OPS | IF_OPS | CASE_OPS
            return 0 if is_call else failure_at(node, ConversionError("its condition is not in the graph"))
        value = yield condition
        if isinstance(value, Failure) or value.constant is None:
            self.open_conditions.add(node.name)
            if isinstance(value, Failure):
                return value
            remedy = _pin(condition, "if it depends on sizes, pin them with ", Option("inputs"), ", or else ")
            message = f"its condition {str(condition)!r} is not known until run time"
            return failure_at(node, ConversionError(message, remedy=remedy))
        array = value.constant
        if node.op in IF_OPS:  # a tensor that is no scalar is true unless it is empty
            return int(bool(array.size if array.ndim else array))
        if array.size != 1 or array.dtype.kind == "f":
            return failure_at(node, ConversionError(f"its condition is {value.type}, not one bool or integer"))
        count = node.attr["num_outs"].i if "num_outs" in node.attr else self.graph.branch_count(node) or 2
        return int(array.item()) if 0 <= array.item() < count else count - 1

    def _merge(self, node: NodeDef, tensor: Tensor) -> _Step:
        live = {}
        for index, source in enumerate(node.inputs):
            if (state := (yield _IsDead(*self._existing(source)))) is not True:
                live[index] = state
        if len(live) != 1:
            for state in live.values():
                if isinstance(state, Failure):
                    return state
            raise ConversionError(f"{len(live)} of its inputs have a value, so it has no single result")
        (index,) = live
        if tensor.port == 1:
            return self._constant(tensor, np.array(index, np.int32))
        if any(self.graph.nodes[source.node].op in _NEXT_ITERATION_OPS for source in node.inputs):
            yield node.inputs[index]
            raise ConversionError("it is the head of a loop")
        return (yield from self._alias(tensor, _item([node.inputs[index]], tensor.port, "result")))

    def _deadness(self, request: _IsDead) -> _Step:
        """True, False, or the Failure of a condition that would decide it."""
        node = self.graph.nodes.get(request.node)
        if node is None or (request.node, request.port or 0) in self.settled:
            return False
        if node.op in _NEXT_ITERATION_OPS:  # so that a loop is as dead as its entry
            return True
        if request.port is not None:
            state = yield _IsDead(node.name, None)
            if state is True or node.op not in SWITCH_OPS:
                return state
            taken = yield from self._decide(node)
            return taken if isinstance(taken, Failure) else taken != request.port or state
        states = []
        for source in node.inputs:
            states.append((yield _IsDead(*source)))
        if node.op in MERGE_OPS:
            return all(state is True for state in states)
        for name in node.controls:
            states.append((yield _IsDead(name, None)))
        return any(state is True for state in states) or next(filter(None, states), False)


def failure_at(node: NodeDef, error: Exception) -> Failure:
    """An error, with the node's name and op put before its message."""
    try:
        with blaming(describe(node)):
            raise error
    except ConversionError as named:
        return Failure(node.name, named.with_traceback(None))


def _item(items: Sequence[Any], index: int, what: str) -> Any:
    if index >= len(items):
        raise ConversionError(f"it has no {what} {index}")
    return items[index]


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
