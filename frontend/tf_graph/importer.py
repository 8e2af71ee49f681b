"""Translates a model in any form to an IR graph that computes what it does, op for op."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property

from tf2ir.frontend.building import bfloat16
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import Randomness
from tf2ir.frontend.input_shapes import check_shape, name_sizes
from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.tf_graph.boundary.declared import declared_endpoint
from tf2ir.frontend.tf_graph.boundary.exposed_state import expose_state, start_afresh
from tf2ir.frontend.tf_graph.boundary.inputs_outputs import Boundary, find_boundary
from tf2ir.frontend.tf_graph.boundary.string_shapes import ShapeEvaluator, without_strings
from tf2ir.frontend.tf_graph.diagnostics.diagnosis import diagnose, randomness_error
from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator, Failure
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph
from tf2ir.frontend.tf_graph.evaluation.state import check_no_updates, running_nodes
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph
from tf2ir.frontend.tf_graph.sources.model import Endpoint, Model, Tensor
from tf2ir.frontend.tf_graph.sources.structure import LOOP_OPS, PLACEHOLDER_OPS
from tf2ir.frontend.tf_graph.sources.tensors import decode_dtype, dtype_name
from tf2ir.ir import ConversionError, Graph, Node, Origin
from tf2ir.ir.dims import names_in
from tf2ir.ir.errors import Option, Remedy, blaming
from tf2ir.ir.reachability import closure


class Translation:
    """A model translated as far as it can be. Only wrong names and a broken structure are refused at once."""

    def __init__(self, model: Model, options: Options) -> None:
        self._is_fresh = options.fresh_state
        with blaming(model.label):
            self.graph = FlatGraph(model)
            self.boundary = find_boundary(self.graph, options)
            self._translate(options)
            if options.expose_state:
                self.boundary = expose_state(self.evaluator, self.boundary)
                self._translate(options)
            elif options.fresh_state and start_afresh(self.evaluator, self.boundary):
                self._translate(options)

    def _translate(self, options: Options) -> None:
        self.evaluator = _start_evaluator(self.graph, self.boundary, options.inputs or {})
        self.values = {name: self.evaluator.value(tensor) for name, tensor in self.boundary.outputs.items()}
        self.failures = [value for value in self.values.values() if isinstance(value, Failure)]
        self.needed = closure(self.boundary.outputs.values(), self.evaluator.sources)

    @cached_property
    def inputs(self) -> dict[str, Endpoint]:
        """The inputs that the caller or the signature named, or that the outputs need."""
        endpoints = self.boundary.inputs
        names = self.boundary.kept | {name for name, port in endpoints.items() if port.tensor in self.needed}
        if len(names) < len(endpoints) and self.evaluator.inside:  # a loop or a branch runs whole, for all its results
            outputs = [value for value in self.values.values() if isinstance(value, Node)]
            live = closure(outputs, lambda node: node.operands)
            sizes = {name for node in live for dim in node.op.symbolic_dims() for name in names_in(dim)}
            for name, port in endpoints.items():
                if (node := self.evaluator.known(port.tensor)) and (node in live or sizes & _size_names([node])):
                    names |= {name}
        return {name: port for name, port in endpoints.items() if name in names}

    def view(self) -> Subgraph:
        """Give the part of the graph that the outputs need."""
        return Subgraph(self.graph.nodes, self.boundary.outputs.values(), self.evaluator.sources)

    def shapes_past_strings(self, names: Iterable[str]) -> dict[str, GivenShape]:
        """Find the shapes that the ops on strings before a cut give to these inputs, where they can be followed."""
        evaluator = _uncut_evaluator(self.graph, self.boundary, ShapeEvaluator)
        values = {name: evaluator.value(self.inputs[name].tensor) for name in names}
        return {name: _static_sizes(x) for name, x in values.items() if isinstance(x, Node)}

    def finish(self) -> Graph:
        """The IR graph, or the error that says why there is none."""
        evaluator = self.evaluator
        with blaming(self.graph.model.label):
            if failures := [failure for failure in self.failures if not isinstance(failure, Randomness)]:
                raise diagnose(evaluator, self.view(), failures)
            for name, value in self.values.items():
                if source := value.node if isinstance(value, Failure) else evaluator.builder.random.source(value):
                    raise randomness_error(evaluator, self.view(), name, source)
            for name, tensor in self.boundary.outputs.items():
                if evaluator.inside and dtype_name(declared_endpoint(self.graph, tensor).dtype).startswith("complex"):
                    raise ConversionError(
                        f"the output {name!r} is complex; return its real and imaginary parts instead"
                    )
            graph = evaluator.builder.finish({name: x for name, x in self.values.items() if isinstance(x, Node)})
            if evaluator.tables.read:
                evaluator.tables.check_unchanged(running_nodes(evaluator, list(self.boundary.outputs.values())))
            try:
                if not self._is_fresh:
                    check_no_updates(evaluator, list(self.boundary.outputs.values()), self.needed)
            except ConversionError as error:
                raise diagnose(evaluator, self.view(), [Failure("", error)]) from None
            return _with_inputs(graph, set(self.inputs))


def _start_evaluator(
    graph: FlatGraph, boundary: Boundary, shapes: Mapping[str, GivenShape | None], kind: type[Evaluator] = Evaluator
) -> Evaluator:
    """Make the inputs. One that cannot be made is an error only if an output needs it or the caller gave its shape."""
    builder = FoldingBuilder()
    taken = {size for shape in shapes.values() for size in shape or () if isinstance(size, str)}
    given: dict[Tensor, Node | Failure] = {}
    is_recurrent = cache(lambda: _is_recurrent(graph.model))
    uncut = cache(lambda: _uncut_evaluator(graph, boundary))
    for name, port in boundary.inputs.items():
        try:
            with blaming(f"input {name!r}"):
                dtype, shape = decode_dtype(port.dtype), _input_shape(graph, uncut, name, port, shapes.get(name))
                builder.origin = Origin((port.tensor.node,), str(port.tensor))
                given[port.tensor] = fed = builder.input(name, dtype, name_sizes(name, shape, taken, is_recurrent))
                if dtype_name(port.dtype) == "bfloat16":  # The caller gives float32.
                    builder.origin = Origin((port.tensor.node,))
                    given[port.tensor] = bfloat16.rounded(builder, fed)
        except ConversionError as error:
            if shapes.get(name) is not None:
                raise
            given[port.tensor] = Failure(port.tensor.node, error.with_traceback(None))
    pinned = {
        tensor: bfloat16.rounded_array(array)
        if dtype_name(declared_endpoint(graph, tensor).dtype) == "bfloat16"
        else array
        for tensor, array in boundary.pinned.items()
    }
    return kind(graph, builder, given, pinned)


def _is_recurrent(model: Model) -> bool:
    """Whether it looks more like a model of sequences than one of images."""
    ops = {node.op for node in model.nodes.values()} | {n.op for f in model.functions.values() for n in f.node_def}
    return any(op in LOOP_OPS or "LSTM" in op or "RNN" in op for op in ops) and not any("Resize" in op for op in ops)


def _input_shape(
    graph: FlatGraph, uncut: Callable[[], Evaluator], name: str, port: Endpoint, given: GivenShape | None
) -> GivenShape:
    is_cut = graph.nodes[port.tensor.node].op not in PLACEHOLDER_OPS
    if given is not None:
        # The shape of an inner tensor follows from what was cut away, so it binds the caller to nothing.
        check_shape(given, None if is_cut else port.shape)
        return given
    if port.shape is not None:
        return port.shape
    if isinstance(value := uncut().value(port.tensor), Failure):
        stated, pinned = Option("inputs", {name: ...}), Option("constants", {name: ...})
        remedy = Remedy("state its shape with ", stated, ", or pin it with ", pinned)
        raise ConversionError("the model does not give its rank", remedy=remedy)
    return _static_sizes(value)


def _static_sizes(value: Node) -> GivenShape:
    return tuple(n if isinstance(n, int) else None for n in value.shape)


def _uncut_evaluator(graph: FlatGraph, boundary: Boundary, kind: type[Evaluator] = Evaluator) -> Evaluator:
    """Translates from the model's own inputs, to find the shape that the part before a cut gives to it."""
    endpoints = (declared_endpoint(graph, Tensor(n.name)) for n in graph.model.nodes.values() if n.op == "Placeholder")
    inputs = {
        str(port.tensor): port for port in endpoints if port.shape is not None and port.tensor not in boundary.pinned
    }
    if kind is ShapeEvaluator:
        inputs = {name: port._replace(dtype=without_strings(port.dtype)) for name, port in inputs.items()}
    return _start_evaluator(graph, boundary._replace(inputs=inputs), {}, kind)


def _size_names(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes for dim in node.shape for name in names_in(dim)}


def _with_inputs(graph: Graph, names: set[str]) -> Graph:
    """Drop the inputs that only a branch not taken or an assert needs, and the guards on their sizes."""
    unused = {node for name, node in graph.inputs.items() if name not in names}
    if not unused:
        return graph
    gone = _size_names(unused) - _size_names(node for node in graph.inputs.values() if node not in unused)
    guards = tuple(guard for guard in graph.guards if gone.isdisjoint(names_in(guard.left) | names_in(guard.right)))
    return Graph(tuple(node for node in graph.nodes if node not in unused), graph.outputs, guards)
