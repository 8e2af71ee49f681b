"""Runs the operators of a subgraph on a builder, and follows its calls, loops, branches and variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tf2ir.frontend.building import fft
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.functions import branch, while_loop
from tf2ir.frontend.building.control.tensor_lists import TensorList
from tf2ir.frontend.tflite.boundary import needed_operators, touches_state, variable_name
from tf2ir.frontend.tflite.file.model import LiteModel, LiteSubgraph, LiteTensor, Operator
from tf2ir.frontend.tflite.file.weights import array_of, dtype_of
from tf2ir.frontend.tflite.tables import TABLE_OPS, TAKE_STRINGS, LiteTables
from tf2ir.frontend.tflite.translators import TRANSLATORS
from tf2ir.frontend.tflite.translators.custom_options import flex_value
from tf2ir.frontend.tflite.translators.quantization import qparams_of
from tf2ir.frontend.tflite.translators.table import LiteNode, translate
from tf2ir.ir import ConversionError, Node, Origin
from tf2ir.ir.ops.base import require
from tf2ir.ir.ops.control import MAX_NESTING
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tflite_schema import BUILTIN_OPS

LiteValue: TypeAlias = Node | TensorList | str
"""A string is the handle of the variable or the table with that name."""

MAX_VISITS_PER_OPERATOR = 256
"""This limits how often an operator is translated on average, as subgraphs are called and loops are retried."""

_CONTROL_OPS = {"WHILE", "IF", "STABLEHLO_COMPOSITE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"}
_CONTROL_OPS |= {"STABLEHLO_CASE", "STABLEHLO_WHILE", *TABLE_OPS}
_STABLEHLO_OPS = {op for op in BUILTIN_OPS if op.startswith("STABLEHLO_")} - _CONTROL_OPS
_STABLEHLO_OPS -= {"STABLEHLO_CUSTOM_CALL", "STABLEHLO_RNG_BIT_GENERATOR"}
_BUILTINS = frozenset(BUILTIN_OPS)


def translator_of(operator: Operator) -> str | None:
    """Say whose translator an operator has, if any: `control`, `lite`, `stablehlo` or `tensorflow`."""
    is_builtin = operator.custom_options is None
    if is_builtin and operator.op in _CONTROL_OPS:
        return "control"
    if is_builtin and operator.op in _STABLEHLO_OPS:
        return "stablehlo"
    is_own = operator.op in TRANSLATORS and is_builtin == (operator.op in _BUILTINS)
    if is_builtin and is_own:
        return "lite"
    from tf2ir.frontend.tf_graph.single_op import has_translator

    if has_translator(operator.op.removeprefix("Flex"), lists_too=operator.op.startswith("Flex")):
        return "tensorflow"
    return "lite" if is_own else None


def _translate_as_tensorflow(b: FoldingBuilder, operator: Operator, inputs: Sequence[LiteValue]) -> Sequence[LiteValue]:
    """Translate a Flex op, which carries its NodeDef, or an op that `register_op` was given."""
    from tf2ir.frontend.tf_graph.single_op import make_node, parse_node, translate_node

    op, options = operator.op, flex_value(operator) if operator.custom_options else operator.options
    if op.startswith("Flex"):
        node_def = options[1] if isinstance(options, list) and len(options) > 1 else None
        node = parse_node(operator.name, op.removeprefix("Flex"), node_def)
    else:
        attributes = options if isinstance(options, dict) else {"options": operator.custom_options}
        node = make_node(operator.name, op, attributes)
        node.ignore("T", "options")  # The converter writes the operands' dtype as a number.
    for tensor, x in zip(operator.sources, inputs, strict=True):
        require(not isinstance(x, str), "it cannot take a variable's handle")
        if isinstance(x, Node) and tensor.dtype.startswith("complex"):
            fft.as_complex(b, x)
    return translate_node(b, node, inputs)


def _is_held_otherwise(tensor: LiteTensor) -> bool:
    """Complex numbers are held as pairs, and strings as their numbers."""
    return tensor.dtype.startswith(("complex", "string"))


@dataclass
class Run:
    """One pass through a subgraph. `state` holds each variable by name, and is shared with the caller."""

    b: FoldingBuilder
    subgraph: LiteSubgraph
    state: dict[str, Node]
    values: dict[LiteTensor, LiteValue] = field(default_factory=dict)
    depth: int = 0


class LiteEvaluator:
    """Translates operators. With `in_floats`, it computes on the real numbers that quantized tensors stand for."""

    def __init__(self, model: LiteModel, top: LiteSubgraph, in_floats: bool) -> None:
        self.model, self.top, self.in_floats = model, top, in_floats
        self.updated: dict[str, LiteTensor] = {}
        """Maps each variable that is set to a tensor of its type."""
        self.tables = LiteTables()
        self._main: FoldingBuilder | None = None
        self._arrays: dict[LiteTensor, Array] = {}
        self._visits_left = MAX_VISITS_PER_OPERATOR * sum(len(subgraph.operators) + 1 for subgraph in model.subgraphs)

    def fresh_state(self, b: FoldingBuilder, operators: Sequence[Operator]) -> dict[str, Node]:
        """Variable tensors start at real zero, and resource variables as CALL_ONCE sets them."""
        self._main = b
        state: dict[str, Node] = {}
        called = [self.model.subgraphs[i] for operator in self.model.reachable(operators) for i in operator.subgraphs]
        for subgraph in dict.fromkeys([self.top, *called]):
            for tensor in (tensor for tensor in subgraph.tensors if tensor.is_variable):
                qparams = qparams_of(tensor)
                dtype = np.float32 if qparams and self.in_floats else dtype_of(tensor)
                zero = np.array(qparams.zero_point if qparams and not self.in_floats else 0, dtype)
                state[variable_name(subgraph, tensor, self.top)] = b.broadcast(b.constant(zero), tensor.shape)
        for operator in operators:
            if operator.op == "CALL_ONCE" and operator.custom_options is None:
                self.call(Run(b, self.top, state), b, operator.subgraphs[0], [], state)
        self.updated.clear()
        return state

    def value(self, run: Run, tensor: LiteTensor) -> LiteValue:
        if tensor.is_variable and tensor not in run.values:
            return run.state[variable_name(run.subgraph, tensor, self.top)]
        if tensor not in run.values:
            if not tensor.data.size and 0 not in tensor.shape:
                raise ConversionError(f"the tensor {tensor.name!r} is neither stored nor computed before it is read")
            is_own = run.depth == 0 and not (self.in_floats and qparams_of(tensor)) and not _is_held_otherwise(tensor)
            run.b.origin = Origin((tensor.name,), tensor.name if is_own else None)
            run.values[tensor] = run.b.constant(self._array(tensor))
        return run.values[tensor]

    def _array(self, tensor: LiteTensor) -> Array:
        if tensor.dtype == "string":
            return self.tables.numbered(tensor)
        if tensor not in self._arrays:
            qparams = qparams_of(tensor) if self.in_floats else None
            self._arrays[tensor] = qparams.real(array_of(tensor)) if qparams else array_of(tensor)
        return self._arrays[tensor]

    def step(self, run: Run, operator: Operator) -> None:
        """Translate one operator, whose outputs join the run's values."""
        try:
            self._spend()
            inputs = [self.value(run, tensor) if tensor else None for tensor in operator.inputs]
            run.b.origin = Origin((operator.name,))
            results = self._translate(run, operator, inputs)
            for tensor, result in zip(operator.outputs, results, strict=False):
                is_real = self.in_floats and qparams_of(tensor) is not None
                if isinstance(result, Node) and not is_real and not _is_held_otherwise(tensor):
                    fits = result.dtype == dtype_of(tensor)
                    require(fits, f"it gives {result.dtype}, but the file declares {tensor.dtype} for {tensor.name!r}")
                    run.b.mark(result, None if run.depth else tensor.name)
                run.values.setdefault(tensor, result)
        except ConversionError as error:
            raise error.at(f"node {operator.name!r} ({operator.op})") from None

    def call(
        self, caller: Run, b: FoldingBuilder, index: int, arguments: Sequence[LiteValue], state: dict[str, Node]
    ) -> list[Any]:
        """Translate a subgraph, and return its outputs."""
        subgraph, origin = self.model.subgraphs[index], b.origin
        self._spend()
        require(caller.depth < MAX_NESTING, f"subgraphs call each other past the depth limit of {MAX_NESTING}")
        require(len(arguments) == len(subgraph.inputs), f"subgraph {index} takes {len(subgraph.inputs)} inputs")
        run = Run(b, subgraph, state, dict(zip(subgraph.inputs, arguments, strict=True)), caller.depth + 1)
        for operator in needed_operators(self.model, subgraph, subgraph.outputs, run.values, keeps_state=True):
            self.step(run, operator)
        results = [self.value(run, tensor) for tensor in subgraph.outputs]
        b.origin = origin
        return results

    def _spend(self) -> None:
        self._visits_left -= 1
        require(self._visits_left >= 0, f"its subgraphs are entered more than {MAX_VISITS_PER_OPERATOR} times over")

    def _translate(self, run: Run, operator: Operator, inputs: list[LiteValue | None]) -> Sequence[LiteValue]:
        kind, b = translator_of(operator), run.b
        require(kind is not None, "it has no translator; add one with tf2ir.register_op")
        has_strings = any(tensor.dtype == "string" for tensor in (*operator.sources, *operator.outputs))
        require(not has_strings or (operator.op in TAKE_STRINGS and kind != "tensorflow"), "it cannot take strings")
        if operator.op in TABLE_OPS and kind == "control":
            require(operator.op != "HASHTABLE_IMPORT" or b is self._main, "it fills a table inside a loop or a branch")
            return self.tables.translate(b, operator, inputs)
        if kind == "control":
            require(None not in inputs, "it lacks an input")
            return self._control(run, operator, [x for x in inputs if x is not None])
        if kind == "tensorflow":
            return _translate_as_tensorflow(b, operator, [x for x in inputs if x is not None])
        nodes = [x for x in inputs if x is None or isinstance(x, Node)]
        require(len(nodes) == len(inputs), "it takes tensors, not lists or variables")
        if kind == "stablehlo":
            from tf2ir.frontend.tflite.stablehlo_ops import translate_stablehlo

            return translate_stablehlo(b, self.model, operator, [x for x in nodes if x is not None])
        node = LiteNode(operator, self.in_floats)
        is_complex = [bool(tensor and tensor.dtype.startswith("complex")) for tensor in operator.inputs]
        if any(is_complex) and node.op not in ("REAL", "IMAG", "COMPLEX_ABS"):
            is_linear = TRANSLATORS[node.op].traits["integers"] == "moved" or node.op in ("ADD", "SUB")
            require(is_linear, "it cannot take complex tensors")
            pairs = list(zip(nodes, is_complex, strict=True))
            parts = ([fft.part(b, x, k) if x and flag else x for x, flag in pairs] for k in (0, 1))
            real, imaginary = (translate(b, node, part) for part in parts)
            return real if node.op in ("SHAPE", "RANK") else list(map(b.complex, real, imaginary))
        results = translate(b, node, nodes)
        for index, value in node.updates.items():
            if (tensor := node.tensor(index)) and tensor.is_variable:
                name = variable_name(run.subgraph, tensor, self.top)
                run.state[name], self.updated[name] = value, tensor
        return results

    def _control(self, run: Run, operator: Operator, inputs: list[LiteValue]) -> Sequence[LiteValue]:
        match operator.op, inputs:
            case "VAR_HANDLE", []:
                return ["/".join(filter(None, map(operator.options.get, ("container", "shared_name"))))]
            case "READ_VARIABLE", [str(name)]:
                require(name in run.state, f"the variable {name!r} is read before it is set")
                return [run.state[name]]
            case "ASSIGN_VARIABLE", [str(name), Node() as value]:
                run.state[name], self.updated[name] = value, operator.sources[1]
                return []
            case "CALL_ONCE", []:
                require(run.depth == 0, "only the outermost subgraph may set variables once")
                return []
            case "STABLEHLO_COMPOSITE", _:
                return self.call(run, run.b, operator.subgraphs[0], inputs, run.state)
            case "IF" | "STABLEHLO_CASE", [Node() as condition, *arguments]:
                return self._with_bodies(run, operator, arguments, condition)
            case "WHILE" | "STABLEHLO_WHILE", _:
                return self._with_bodies(run, operator, inputs, None)
        raise ConversionError("its inputs are not of the kinds that it takes")

    def _with_bodies(
        self, run: Run, operator: Operator, arguments: list[LiteValue], condition: Node | None
    ) -> list[LiteValue]:
        """Build a branch, or a loop if there is no condition. The state is passed in and out, but handles are not."""
        names = list(run.state) if touches_state(self.model, [operator]) else []
        indices = [k for k, x in enumerate(arguments) if not isinstance(x, str)]
        values: list[Any] = [*(arguments[index] for index in indices), *map(run.state.__getitem__, names)]

        def spread(current: Sequence[Any]) -> tuple[list[LiteValue], dict[str, Node]]:
            given = dict(enumerate(arguments)) | dict(zip(indices, current, strict=False))
            return list(given.values()), dict(zip(names, current[len(indices) :], strict=True))

        def through(index: int, b: FoldingBuilder, current: Sequence[Any]) -> list[Any]:
            inputs, state = spread(current)
            results = self.call(run, b, index, inputs, state)
            require(len(state) == len(names), "a variable is first set inside it")
            if condition is None and index == second:
                handles = [[x if isinstance(x, str) else None for x in side] for side in (results, arguments)]
                require(handles[0] == handles[1], "its body must give back one value for each that it takes")
                results = [results[k] for k in indices]
            require(not any(isinstance(x, str) for x in results), "a variable's handle cannot leave it")
            return [*results, *state.values()]

        def goes_on(b: FoldingBuilder, current: Sequence[Any]) -> Node:
            match through(first, b, current):
                case [Node() as verdict, *state] if state == list(current[len(indices) :]):
                    return verdict
            raise ConversionError("its condition must give one tensor, and change no variable")

        def case(number: int, b: FoldingBuilder, current: Sequence[Any]) -> list[Any]:
            """The first value is the index. One that is out of range picks the last branch."""
            if number == len(operator.subgraphs) - 1:
                return through(operator.subgraphs[number], b, current[1:])
            is_taken, subgraph = b.elementwise("equal", current[0], number), operator.subgraphs[number]
            return branch(b, is_taken, lambda b, x: through(subgraph, b, x[1:]), partial(case, number + 1), current)

        require(0 < len(operator.subgraphs) <= MAX_NESTING, f"it must have from 1 to {MAX_NESTING} branches")
        first, second = operator.subgraphs[0], operator.subgraphs[-1]
        if condition is None:
            body = self.model.subgraphs[second]
            unchanged = [k for k, i in enumerate(indices) if body.inputs[i : i + 1] == body.outputs[i : i + 1]]
            results, state = spread(while_loop(run.b, goes_on, lambda *x: through(second, *x), values, unchanged))
        else:
            if operator.op == "IF":
                joined = branch(run.b, condition, partial(through, first), partial(through, second), values)
            else:
                joined = case(0, run.b, [condition, *values])
            count = len(joined) - len(names)
            results, state = list(joined[:count]), dict(zip(names, joined[count:], strict=True))
        run.state.update(state)
        return results
