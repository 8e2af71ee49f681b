"""Reads a model, converts as much of it as can be, and gathers the findings."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from tf2ir import api, passes
from tf2ir.frontend.tf_graph.boundary.declared import declared_endpoint
from tf2ir.frontend.tf_graph.sources import load_model
from tf2ir.frontend.tf_graph.sources.model import Endpoint, Tensor, choose_signature
from tf2ir.frontend.tf_graph.sources.structure import VARIABLE_OPS
from tf2ir.inspection.advice import Advice
from tf2ir.inspection.attempt import Attempt, export_error
from tf2ir.inspection.costs import layer_costs
from tf2ir.inspection.findings import Converted, Findings, KeptTranspose, OpCount, Port, SignatureEnds, Suggestion
from tf2ir.inspection.request import Request
from tf2ir.inspection.shape_guesses import shape_at, usual_sizes
from tf2ir.ir import ConversionError, Graph, Node, ops
from tf2ir.verification.libraries import silenced


@dataclass(frozen=True)
class Inspection:
    """The findings, and the graphs to draw. A .tfir file has no `advice`, and a model may give no `graph`."""

    findings: Findings
    graph: Graph | None
    advice: Advice | None


def inspect_model(request: Request) -> Inspection:
    """Describe any model that can be read. Only a damaged file or a wrong option is refused."""
    return _inspect_archive(request) if api.is_archive(request.path) else _inspect_tensorflow(request)


def _inspect_archive(request: Request) -> Inspection:
    graph = api.convert(
        request.path,
        request.inputs,
        request.outputs,
        request.constants,
        request.signature,
        request.tag,
        optimize=False,
        use_default=request.use_default,
        ignore_default=request.ignore_default,
    )
    problem = _text(export_error(passes.optimize(graph)), request)
    findings = Findings(
        model=request.path,
        format="tf2ir archive",
        inputs=_ports(graph.inputs),
        outputs=_ports(graph.outputs),
        ops=_op_counts([(node.kind, node.origin.name) for node in graph.nodes if node.operands], set()),
        converted=_converted(graph),
        suggestion=None if problem else Suggestion(request.command(), [], request.command()),
        problem=problem,
        obstacle=problem,
    )
    return Inspection(findings, graph, None)


def _inspect_tensorflow(request: Request) -> Inspection:
    with silenced():  # a Keras file is read by TensorFlow
        model = load_model(request.path, request.signature, request.tag, request.options.tracing_shapes)
    advice = Advice(model, request)
    first, uncut, last = advice.first, advice.uncut, advice.last
    obstacle = _text(last.error, request)
    if not obstacle and (names := last.request.unspellable_names()):
        obstacle = f"the command line cannot spell the name {names[0]!r}; pass it to tf2ir.convert in Python"
    marked, blanks = advice.with_blanks()
    findings = Findings(
        model=request.path,
        format=model.format,
        inputs=[_port(first, name, end) for name, end in first.translation.inputs.items()],
        outputs=[_port(uncut, name, tensor) for name, tensor in uncut.survey.outputs.items()],
        ops=_op_counts([(n.op, n.name) for n in uncut.survey.nodes], {n.op for n in uncut.survey.unsupported}),
        converted=_converted(last.graph) if last.graph else None,
        suggestion=None if obstacle else Suggestion(marked.command(), blanks, last.request.command()),
        problem=_text(first.error, request),
        obstacle=obstacle,
        is_cut=advice.is_cut,
        stored_parameters=_stored_parameters(uncut),
        tags=model.tags,
        signatures={key: SignatureEnds(_ports(s.inputs), _ports(s.outputs)) for key, s in model.signatures.items()},
        signature=choose_signature(model.signatures, first.request.signature),
    )
    return Inspection(findings, last.graph, advice)


def _text(error: ConversionError | None, request: Request) -> str | None:
    return None if error is None else str(error).removeprefix(f"{request.path}: ")


def _ports(values: Mapping[str, Node | Endpoint]) -> list[Port]:
    return [Port.of(name, value) for name, value in values.items()]


def _port(tried: Attempt, name: str, end: Endpoint | Tensor) -> Port:
    """With the type that was inferred, or else the one that the file declares."""
    translation = tried.translation
    value = translation.evaluator.value(end if isinstance(end, Tensor) else end.tensor)
    if isinstance(value, Node):
        return Port.of(name, value)
    return Port.of(name, declared_endpoint(translation.graph, end) if isinstance(end, Tensor) else end)


def _op_counts(nodes: list[tuple[str, str]], unsupported: set[str]) -> list[OpCount]:
    """From each node's op and name: the unsupported ops, then the others, each from the commonest."""
    first = dict(reversed(nodes))
    counts = [OpCount(op, n, op not in unsupported, first[op]) for op, n in Counter(op for op, _ in nodes).items()]
    return sorted(counts, key=lambda count: (count.supported, -count.count, count.op))


def _stored_parameters(tried: Attempt) -> int:
    """The cells of the float constants and variables that the outputs need. A scalar is a setting, not a parameter."""
    translation = tried.translation
    variables, count = translation.graph.model.variables, 0
    for node in tried.survey.nodes:
        if node.op == "Const" or node.op in VARIABLE_OPS or node.name in variables:
            tensor = Tensor(node.name)
            port = Port.of("", translation.evaluator.known(tensor) or declared_endpoint(translation.graph, tensor))
            if port.shape and "float" in port.dtype:
                count += math.prod(size if isinstance(size, int) else 0 for size in port.shape)
    return count


def _converted(graph: Graph) -> Converted:
    sizes = usual_sizes(graph)
    layers = list(layer_costs(graph, sizes).values())
    return Converted(
        inputs=_ports(graph.inputs),
        outputs=_ports(graph.outputs),
        nodes=sum(bool(node.operands) for node in graph.nodes),
        parameters=sum(layer.parameters for layer in layers),
        multiply_adds=None if sizes is None else sum(layer.multiply_adds or 0 for layer in layers),
        counted_at=None if sizes is None else {name: list(shape_at(x, sizes)) for name, x in graph.inputs.items()},
        layers=layers,
        transposes=[
            KeptTranspose(node.origin.name, list(node.op.order), str(node.type), reason)
            for node, reason in passes.explain_transposes(graph).items()
            if isinstance(node.op, ops.Transpose)
        ],
        conditions=[f"{guard} ({guard.reason})" for guard in graph.guards],
    )
