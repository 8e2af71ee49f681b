"""Reads a model, converts as much of it as can be, and gathers the findings."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from tf2ir import api, passes
from tf2ir.export.engines import silenced
from tf2ir.export.onnx_format.targets import onnx_target
from tf2ir.frontend import open_model
from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Attempt, Port
from tf2ir.frontend.suggestions.search import Search, Tried
from tf2ir.frontend.suggestions.usual_sizes import shape_at, usual_sizes
from tf2ir.inspection.costs import layer_costs
from tf2ir.inspection.findings import Converted, Findings, KeptTranspose, OpCount, Suggestion, with_blanks
from tf2ir.ir import ConversionError, Graph, Node, ops
from tf2ir.ir.errors import Option
from tf2ir.passes.decompose import lower

Command = Callable[[Options], str]
"""The command line that converts the model with these options. It refuses those that it cannot express."""


@dataclass(frozen=True)
class Inspection:
    """The findings, and the graphs to draw. A .tfir file has no `search`, and a model may give no `graph`."""

    findings: Findings
    graph: Graph | None
    search: Search | None = None
    runtime: str = ""


def inspect_model(
    path: str, keywords: Mapping[str, Any], command: Command, as_flag: Callable[[Option], str]
) -> Inspection:
    """Describe any model that can be read, given `convert`'s keywords. Only damage or a wrong option is refused."""
    options, optimized = Options.of(**keywords), cache(passes.optimize)

    def check(graph: Graph) -> None:
        """All that `tf2ir convert` would do next, short of writing the file."""
        lower(optimized(graph), onnx_target())

    def text(error: ConversionError | None) -> str | None:
        return None if error is None else error.worded(as_flag).removeprefix(f"{path}: ")

    if api.is_archive(path):
        graph, problem = api.convert(path, optimize=False, **keywords), None
        try:
            check(graph)
        except ConversionError as error:
            problem = text(error)
        counts = _op_counts({node: (node.origin.name, node.kind, True) for node in graph.nodes if node.operands})
        suggestion = None if problem else Suggestion(command(options), [], command(options))
        ports = _ports(graph.inputs), _ports(graph.outputs)
        return Inspection(
            Findings(path, "tf2ir archive", *ports, counts, _converted(graph), suggestion, problem, problem), graph
        )

    with silenced():  # A custom layer is traced by TensorFlow.
        reader = open_model(path, options)
    signatures = reader.signatures()
    must_choose = len(signatures) > 1 and not (options.signature or options.outputs or "serving_default" in signatures)
    first = Tried.of(reader, replace(options, signature=next(iter(signatures))) if must_choose else options, check)
    search = Search(reader, first, check)
    uncut, last = search.uncut.attempt, search.last
    marked, blanks = with_blanks(search, list(signatures) if must_choose else [])
    suggestion, obstacle = None, text(last.error)
    try:
        suggestion = None if obstacle else Suggestion(command(marked), blanks, command(last.options))
    except ConversionError as error:
        obstacle = text(error)
    nodes = {
        x.node: (x.node, x.op, x.is_supported) for x in uncut.tensors.values() if x.role not in ("input", "pinned")
    }
    result = last.graph and optimized(last.graph)
    findings = Findings(
        model=path,
        format=reader.format,
        inputs=[replace(first.attempt.port(tensor), name=name) for name, tensor in first.attempt.inputs.items()],
        outputs=[replace(uncut.port(tensor), name=name) for name, tensor in uncut.outputs.items()],
        ops=_op_counts(nodes),
        converted=_with_quantization(_converted(result), last.attempt) if result else None,
        suggestion=suggestion,
        problem=text(first.error),
        obstacle=obstacle,
        is_cut=search.is_cut,
        has_state=(last.options.expose_state, last.options.fresh_state) != (options.expose_state, options.fresh_state),
        stored_parameters=_stored_parameters(uncut),
        tags=list(reader.tags),
        signatures=signatures,
        signature=first.attempt.signature,
        why_no_cut=search.why_no_cut(as_flag) if last.error else None,
        vocabularies=uncut.vocabularies(),
    )
    return Inspection(findings, result, search, reader.runtime)


def _with_quantization(converted: Converted, attempt: Attempt) -> Converted:
    """The IR's integers carry no scales."""

    def ports(listed: list[Port], tensors: Mapping[str, str]) -> list[Port]:
        return [replace(x, levels=attempt.port(tensors[x.name]).levels) if "int" in x.dtype else x for x in listed]

    return replace(
        converted, inputs=ports(converted.inputs, attempt.inputs), outputs=ports(converted.outputs, attempt.outputs)
    )


def _ports(values: Mapping[str, Node]) -> list[Port]:
    return [Port.of(name, value) for name, value in values.items()]


def _op_counts(nodes: Mapping[Any, tuple[str, str, bool]]) -> list[OpCount]:
    """From each node's name, op and support: the unsupported ops, then the others, each from the commonest."""
    first = {op: (supported, name) for name, op, supported in reversed(list(nodes.values()))}
    counts = [OpCount(op, count, *first[op]) for op, count in Counter(op for _, op, _ in nodes.values()).items()]
    return sorted(counts, key=lambda count: (count.supported, -count.count, count.op))


def _stored_parameters(attempt: Attempt) -> int:
    """The elements of the float or quantised weights that the outputs need. A scalar is a setting, not a parameter."""
    ports = (attempt.port(name) for name, tensor in attempt.tensors.items() if tensor.role == "weight")
    shapes = (port.shape for port in ports if port.shape and ("float" in port.dtype or port.levels))
    return sum(math.prod(size if isinstance(size, int) else 0 for size in shape) for shape in shapes)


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
