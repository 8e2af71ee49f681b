"""Looks inside loops and branches, which are compared as one layer each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tf2ir.export.engines import silenced
from tf2ir.frontend.reader import Reference
from tf2ir.ir import Graph, Node
from tf2ir.ir.rewriting import all_nodes, specialize
from tf2ir.ir.tensor_type import Array, TupleType
from tf2ir.runtime import reference as reference_runtime
from tf2ir.verification.backends import Backend
from tf2ir.verification.comparison import relative_error
from tf2ir.verification.matching import Match
from tf2ir.verification.report import Layer, Stage
from tf2ir.verification.trial import Trial

_KEPT_ITERATIONS = 2
"""A state that starts at zero can hide a fault on the first iteration."""


@dataclass(frozen=True)
class Iteration:
    """One run of a body on the reference kernels."""

    body: Graph
    values: Mapping[Node, Array]
    sizes: Mapping[str, int]

    def named(self) -> dict[str, Array]:
        """The source's tensors that its nodes hold, in the source's axis order."""
        return {
            node.origin.tensor: _in_source_order(node, value)
            for node, value in self.values.items()
            if node.origin.tensor and not isinstance(node.type, TupleType)
        }


def _in_source_order(node: Node, value: Array) -> Array:
    return value.transpose(np.argsort(node.origin.order)) if node.origin.order else value


def first_iterations(graph: Graph, feeds: Mapping[str, Array]) -> dict[Graph, list[Iteration]]:
    """The first iterations of each body that runs. Inner bodies come before the body around them."""
    iterations: dict[Graph, list[Iteration]] = {}

    def watch(body: Graph, values: Mapping[Node, Array], sizes: Mapping[str, int]) -> None:
        if len(iterations.setdefault(body, [])) < _KEPT_ITERATIONS:
            iterations[body].append(Iteration(body, dict(values), dict(sizes)))

    if graph.depth:
        for _ in reference_runtime.trace(graph, feeds, watch):
            pass
    return iterations


def idle_bodies(graph: Graph, feeds: Mapping[str, Array]) -> dict[Graph, str]:
    """The bodies with work in them that do not run on these feeds, each with how to name it."""
    ran = first_iterations(graph, feeds)
    return {
        body: f"{'a branch' if len(node.op.bodies) > 1 else 'the body'} of {node.origin.name!r}"
        for node in reversed(list(all_nodes(graph)))
        for body in node.op.bodies
        if body not in ran and any(x.operands for x in body.nodes)
    }


def _iterations_in(trial: Trial, match: Match) -> Iterator[Iteration]:
    own = [body for step in match.steps for body in step.op.bodies]
    bodies = {*own, *(inner for body in own for node in all_nodes(body) for inner in node.op.bodies)}
    if not bodies:
        return
    for body, iterations in first_iterations(trial.static, trial.feeds).items():
        if body in bodies:
            yield from iterations


def _fault(trial: Trial, match: Match, tensor: str, got: Array, want: Array | None, stage: Stage) -> Layer | None:
    if want is None or tensor not in trial.attempt.tensors:
        return None
    error, detail = (
        relative_error(got, want),
        f"it lies inside {match.source.node!r}; its error is that on one iteration",
    )
    return trial.fault(tensor, want.shape, error, stage, detail) if error > trial.limit(match.steps) else None


def mistranslated_inside(trial: Trial, match: Match, reference: Reference) -> Layer | None:
    """The first op in a layer's bodies that the source computes otherwise, from the same operands."""
    for iteration in _iterations_in(trial, match):
        named = iteration.named()
        for tensor, got in named.items():
            with silenced():
                want = reference.run_in_body(tensor, {name: x for name, x in named.items() if name != tensor})
            if fault := _fault(trial, match, tensor, got, want, "translation"):
                return fault
    return None


def changed_inside(trial: Trial, match: Match, faithful: Graph) -> Layer | None:
    """The first tensor in a layer's bodies that has another value than before the passes."""
    iterations, seen = list(_iterations_in(trial, match)), list[Graph]()
    before: list[dict[str, Array]] = [{} for _ in range(_KEPT_ITERATIONS)]
    if not iterations:
        return None
    for kept in first_iterations(faithful, trial.feeds).values():
        for values, iteration in zip(before, kept, strict=False):
            values |= iteration.named()
    for iteration in iterations:
        for tensor, got in iteration.named().items():
            if fault := _fault(trial, match, tensor, got, before[seen.count(iteration.body)].get(tensor), "passes"):
                return fault
        seen.append(iteration.body)
    return None


def misrun_inside(trial: Trial, match: Match, backend: Backend, stage: Stage) -> Layer | None:
    """The first tensor in a layer's bodies on which a back end departs from the reference kernels."""
    for iteration in _iterations_in(trial, match):
        named, body = iteration.named(), iteration.body
        by_tensor = {str(x.origin.tensor): x for x in body.nodes if x.operands and x.origin.tensor in named}
        targets = {f"layer_{index}": node for index, node in enumerate(by_tensor.values())}
        sizes = {name: size for name, size in iteration.sizes.items() if name in body.dynamic_dims}
        feeds = {name: iteration.values[node] for name, node in body.inputs.items()}
        results = backend(specialize(Graph(body.nodes, targets, body.guards), sizes), feeds) if targets else {}
        for (tensor, node), got in zip(by_tensor.items(), results.values(), strict=True):
            if fault := _fault(trial, match, tensor, _in_source_order(node, got), named[tensor], stage):
                return fault
    return None
