"""Finds where a departure comes from: the op and the stage of a fault."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tf2ir.export.exporters import EXPORTERS
from tf2ir.frontend.reader import Attempt
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime import fast, reference
from tf2ir.verification.backends import Backend
from tf2ir.verification.bodies import changed_inside, misrun_inside, mistranslated_inside
from tf2ir.verification.matching import Match, first_name
from tf2ir.verification.report import Layer, Stage
from tf2ir.verification.trial import HALF_TOLERANCE, Trial

_ROUNDING_SHARE = 0.1
"""An error up to this share of the tolerance is rounding, however far the model amplifies it."""


def traced(trial: Trial, match: Match, layer: Layer, faithful: Graph) -> Layer:
    """A wrong layer with its stage, narrowed to one op if the faithful import is wrong too, or if it has a body."""
    ops = trial.of(faithful)
    for op, error in ops.alone(reference.interpret, trial.layers_within(match, ops)).items():
        if ops.is_wrong(op, error):
            whole = replace(ops.layer(op, layer.error, error), stage="translation")
            return mistranslated_inside(ops, op, ops.reference) or whole
    if trial.is_wrong(match, trial.alone(reference.interpret, [match]).get(match, np.inf)):
        return changed_inside(trial, match, faithful) or replace(layer, stage="passes")
    return misrun_inside(trial, match, fast.run, "runtime") or replace(layer, stage="runtime")


def fault_in_context(
    trial: Trial, layers: dict[Match, Layer], count: int, backend: Backend, stage: Stage
) -> Layer | None:
    """A layer that is right alone, and wrong as part of the graph, whose first `count` layers depart."""
    limit = trial.limit(trial.graph.nodes)
    segments = trial.between_quantisers(backend) if any(match.unrounded for match in trial.matches) else {}
    for match, error in (*trial.in_context(backend, count).items(), *segments.items()):
        if match in layers and trial.is_wrong(match, error, limit):
            detail = f"it is right alone, and off by {error:.2g} as part of the graph"
            layers[match] = replace(layers[match], status="fault", stage=stage, detail=detail)
            return layers[match]
    return None


def amplified_fault(trial: Trial, layers: dict[Match, Layer], stage: Stage) -> Layer | None:
    """A layer whose error is too small to be a fault by itself, but is more than rounding."""
    is_file = f".{stage}" in EXPORTERS
    for match, layer in layers.items():
        noise = HALF_TOLERANCE if match.node.dtype == np.float16 else _ROUNDING_SHARE * trial.limit(match.steps)
        if trial.is_wrong(match, layer.file_errors.get(stage, 0) if is_file else layer.own_error, noise):
            detail = "its error is within the tolerance, but more than rounding, and the outputs' is past it"
            layers[match] = replace(layer, status="fault", stage=stage if is_file else None, detail=detail)
            return layers[match]
    return None


def wrong_output(trial: Trial, errors: Mapping[str, float], stage: Stage | None, detail: str) -> Layer:
    name = max(errors, key=errors.__getitem__)
    tensor = trial.attempt.outputs[name]
    return trial.fault(first_name(trial.attempt, tensor), trial.values[tensor].shape, errors[name], stage, detail)


def rejection(
    attempt: Attempt, faithful: Graph, graph: Graph, feeds: Mapping[str, Array], error: ConversionError
) -> Layer:
    """The fault of a graph that fails on inputs which its source accepts, at the node that the error names."""
    stage: Stage = "translation" if _fails(faithful, feeds) else "passes" if _fails(graph, feeds) else "runtime"
    named = (name for name, tensor in attempt.tensors.items() if repr(tensor.node) in str(error))
    tensor = next(named, first_name(attempt, next(iter(attempt.outputs.values()))))
    shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in feeds.items())
    detail = f"the source accepts {shapes}, and the conversion does not: {textwrap.shorten(str(error), 600)}"
    source = attempt.tensors[tensor]
    identity = source.node, source.op, attempt.attributes(source.node), tensor, (), (source.node,)
    return Layer(*identity, "fault", math.inf, math.inf, stage=stage, detail=detail)


def _fails(graph: Graph, feeds: Mapping[str, Array]) -> bool:
    try:
        reference.interpret(graph, feeds)
    except ConversionError:
        return True
    return False
