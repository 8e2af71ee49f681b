"""Translates a TFLite model into an IR graph, op for op."""

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.input_shapes import check_shape, name_sizes
from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.reader import state_error, unsupported_ops_error
from tf2ir.frontend.tflite.boundary import NEXT, LiteBoundary
from tf2ir.frontend.tflite.evaluator import LiteEvaluator, Run, translator_of
from tf2ir.frontend.tflite.file.model import LiteModel, LiteTensor, Operator
from tf2ir.frontend.tflite.file.weights import dtype_of
from tf2ir.frontend.tflite.translators.quantization import qparams_of
from tf2ir.ir import ConversionError, Graph, Node, Origin
from tf2ir.ir.errors import blaming
from tf2ir.ir.ops.base import require
from tf2ir.ir.reachability import closure
from tf2ir.passes import quantization


class LiteTranslation:
    """A model translated as far as it can be. `exposed` gives the variables that become inputs, each with its value."""

    def __init__(
        self, model: LiteModel, boundary: LiteBoundary, options: Options, exposed: dict[str, tuple[LiteTensor, Node]]
    ) -> None:
        self.model, self.boundary, self.exposed, self._options = model, boundary, exposed, options
        self.evaluator = LiteEvaluator(model, boundary.subgraph, options.dequantize)
        self.run = run = Run(FoldingBuilder(), boundary.subgraph, {})
        self.refusals: dict[Operator | str, ConversionError] = {}
        """The key is an operator, the name of an input, or an empty name for the state."""
        shapes = options.inputs or {}
        self._taken = {size for shape in shapes.values() for size in shape or () if isinstance(size, str)}
        self._state_inputs: dict[str, Node] = {}
        lost: set[LiteTensor] = set()
        for name, tensor in boundary.inputs.items():
            if (given := shapes.get(name)) is not None and tensor in boundary.subgraph.inputs and tensor.shape:
                with blaming(f"input {name!r}"):
                    check_shape(given, tensor.shape_signature)
            try:
                run.values[tensor] = self._input(name, tensor, tensor.shape_signature if given is None else given)
            except ConversionError as error:
                self.refusals[name] = error.at(f"input {name!r}")
                lost.add(tensor)
        for tensor, array in boundary.pinned.items():
            run.b.origin = Origin((tensor.name,), tensor.name)
            run.values[tensor] = self._inward(tensor, run.b.constant(array))
        try:
            run.state.update(self.evaluator.fresh_state(run.b, boundary.operators))
            self.first_state = dict(run.state)
            for name, (tensor, like) in exposed.items():
                shape = tuple(size if isinstance(size, int) else None for size in like.shape)
                run.state[name] = self._state_inputs[name] = self._input(name, tensor, shape, name)
        except ConversionError as error:
            self.refusals[""] = error
            return
        for operator in boundary.operators:
            try:
                if lost.isdisjoint(operator.sources):
                    self.evaluator.step(run, operator)
                    continue
            except ConversionError as error:
                self.refusals[operator] = error.with_traceback(None)
            lost.update(operator.outputs)

    def updated_state(self) -> dict[str, tuple[LiteTensor, Node]]:
        """List the variables that a call changes. One that is set before it is ever read is no state."""
        updated = self.evaluator.updated
        return {name: (updated[name], self.run.state[name]) for name in updated if name in self.first_state}

    def state_read(self) -> list[str]:
        """List the exposed variables whose value from the previous call may reach an output."""
        if self.refusals:
            return list(self.exposed)
        outputs = (self.run.values.get(x, self.run.state.get(x.name)) for x in self.boundary.outputs.values())
        live = closure((x for x in outputs if isinstance(x, Node)), lambda node: node.operands)
        return [
            name
            for name, (_, last) in self.exposed.items()
            if self._state_inputs[name] in live or last.shape != self.first_state[name].shape
        ]

    def unsupported(self) -> dict[str, str]:
        operators = self.model.reachable(self.boundary.operators)
        return {operator.name: operator.op for operator in operators if translator_of(operator) is None}

    def finish(self) -> Graph:
        """Return the IR graph, or raise the error that says why there is none."""
        if self.refusals:
            raise unsupported_ops_error(ops) if (ops := self.unsupported()) else next(iter(self.refusals.values()))
        outputs = {}
        for name, tensor in self.boundary.outputs.items():
            with blaming(f"output {name!r}"):
                dtype_of(tensor)
                outputs[name] = self._outward(tensor, self.evaluator.value(self.run, tensor))
        for name, (tensor, _) in self.exposed.items():
            require(name + NEXT not in outputs, f"an output has the name {name + NEXT!r}, which the state needs")
            outputs[name + NEXT] = self._outward(tensor, self.run.state[name])
        return self.run.b.finish(outputs)

    def _input(self, name: str, tensor: LiteTensor, shape: GivenShape, variable: str | None = None) -> Node:
        dtype, stated = dtype_of(tensor), self._options.dtypes.get(name, tensor.dtype)
        require(stated == tensor.dtype, f"it is {tensor.dtype} in the model, not {stated}")
        require(variable is None or name not in self.boundary.inputs, f"an input has the name of the variable {name!r}")
        self.run.b.origin = Origin((variable or tensor.name,), variable or tensor.name)
        return self._inward(tensor, self.run.b.input(name, dtype, name_sizes(name, shape, self._taken)))

    def _inward(self, tensor: LiteTensor, x: Node) -> Node:
        """Dequantize an input of a float model, which keeps the dtypes of its inputs and outputs."""
        self.run.b.origin = Origin(x.origin.nodes)
        qparams = self._options.dequantize and qparams_of(tensor)
        return quantization.dequantize(self.run.b, x, qparams) if qparams else x

    def _outward(self, tensor: LiteTensor, x: object) -> Node:
        if not isinstance(x, Node):
            raise ConversionError("it is a list or a variable's handle, but must be a tensor")
        self.run.b.origin = Origin((tensor.name,))
        if qparams := self._options.dequantize and qparams_of(tensor):
            x = quantization.quantize(self.run.b, x, qparams)
            self.run.b.mark(x, tensor.name)
        return x


def translate(model: LiteModel, boundary: LiteBoundary, options: Options) -> LiteTranslation:
    """Only a run shows which variables change, so exposing them or tracing their use takes a second one."""
    translation = LiteTranslation(model, boundary, options, {})
    if options.fresh_state or translation.refusals or not (state := translation.updated_state()):
        return translation
    exposed = LiteTranslation(model, boundary, options, state)
    if options.expose_state:
        return exposed
    if carried := exposed.state_read():
        translation.refusals[""] = state_error(f"each call updates the variable {carried[0]!r}")
    return translation
