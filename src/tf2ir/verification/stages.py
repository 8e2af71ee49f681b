"""Finds where a departure comes from: the op and the stage of a fault, or only rounding."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tf2ir.frontend.reader import Reference
from tf2ir.ir import Graph
from tf2ir.runtime import fast, plain
from tf2ir.verification.backends import ENGINES, Backend
from tf2ir.verification.bodies import changed_inside, misrun_inside, mistranslated_inside
from tf2ir.verification.matching import Match, first_name
from tf2ir.verification.report import Layer, Stage
from tf2ir.verification.trial import HALF_TOLERANCE, Trial

_ROUNDING_SHARE = 0.1
"""An error up to this share of the tolerance is rounding, however far the model amplifies it."""


def traced(trial: Trial, match: Match, layer: Layer, faithful: Graph, reference: Reference) -> Layer:
    """A wrong layer with its stage, narrowed to one op if the faithful import is wrong too, or if it has a body."""
    ops = trial.of(faithful)
    for op, error in ops.alone(plain.interpret, ops.matches).items():
        if error > ops.limit_of(op):
            whole = replace(ops.layer(op, layer.error, error), stage="translation")
            return mistranslated_inside(ops, op, reference) or whole
    if trial.alone(plain.interpret, [match]).get(match, np.inf) > trial.limit_of(match):
        return changed_inside(trial, match, faithful) or replace(layer, stage="passes")
    return misrun_inside(trial, match, fast.run, "runtime") or replace(layer, stage="runtime")


def drift_or_fault(
    trial: Trial, layers: dict[Match, Layer], errors: Mapping[str, float], backend: Backend, stage: Stage
) -> Layer | str:
    """The outputs depart, though each layer is within the tolerance alone. Gives the fault, or the drift's cause."""
    count, limit = trial.first_departure(backend), trial.limit(trial.graph.nodes)
    if count is None:
        return wrong_output(trial, errors, stage, "the output departs, though every layer before it agrees")
    is_quantised = any(match.unrounded for match in trial.matches)
    stretches = trial.between_quantisers(backend) if is_quantised else {}
    for match, error in (*trial.in_context(backend, count).items(), *stretches.items()):
        if error > limit and match in layers:
            detail = f"it is right alone, and off by {error:.2g} as part of the graph"
            layers[match] = replace(layers[match], status="fault", stage=stage, detail=detail)
            return layers[match]
    if any(trial.graph.outputs[name].dtype.kind != "f" for name in errors if errors[name] > limit):
        return "a near tie falls either way"
    if is_quantised:
        return "a value on the border of two levels rounds either way"
    for match, layer in layers.items():
        noise = HALF_TOLERANCE if match.node.dtype == np.float16 else _ROUNDING_SHARE * trial.limit(match.steps)
        if (getattr(layer, f"{stage}_error", layer.own_error) or 0) > noise:
            detail = "its error is within the tolerance, but more than rounding, and the outputs' is past it"
            layers[match] = replace(layer, status="fault", stage=stage if stage in ENGINES else None, detail=detail)
            return layers[match]
    return "the model amplifies rounding"


def wrong_output(trial: Trial, errors: Mapping[str, float], stage: Stage, detail: str) -> Layer:
    name = max(errors, key=errors.__getitem__)
    tensor = trial.attempt.outputs[name]
    return trial.fault(first_name(trial.attempt, tensor), trial.values[tensor].shape, errors[name], stage, detail)
