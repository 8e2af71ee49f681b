"""Judges outputs that depart though each layer is right alone: they must lie within the source's own spread."""

from collections.abc import Callable, Mapping, Sequence

from tf2ir.ir.tensor_type import Array
from tf2ir.verification.backends import Backend
from tf2ir.verification.comparison import steps_apart
from tf2ir.verification.matching import Match
from tf2ir.verification.report import Layer, Stage
from tf2ir.verification.spread import Values, is_within, measure, other_results
from tf2ir.verification.stages import amplified_fault, fault_in_context, wrong_output
from tf2ir.verification.trial import Trial


def drift_or_fault(
    trial: Trial, layers: dict[Match, Layer], errors: Mapping[str, float], backend: Backend, stage: Stage
) -> Layer | dict[str, float]:
    """The fault, or the spread that covers each output that is past the tolerance."""
    count, limit = trial.first_departure(backend), trial.limit(trial.graph.nodes)
    if count is None:
        return wrong_output(trial, errors, stage, "the output departs, though every layer before it agrees")
    if fault := fault_in_context(trial, layers, count, backend, stage):
        return fault
    past = {name: error for name, error in errors.items() if error > limit}
    # Near ties and quantisers turn any error into a large one, so there a small one proves no fault.
    is_smooth = all(trial.graph.outputs[name].dtype.kind == "f" for name in past)
    is_smooth &= not any(match.unrounded for match in trial.matches)
    if is_smooth and (fault := amplified_fault(trial, layers, stage)):
        return fault
    departure = trial.matches[count - 1]
    groups = [_first_floats(trial), trial.operands_of(departure)]
    if departure.tensor in trial.reference.bfloat16_tensors:
        groups.append({departure.tensor: trial.values[departure.tensor]})
    expected = _outputs(trial, trial.values)
    spreads = _spreads(trial, past, groups, lambda results: trial.output_errors(results, expected))
    cause = f"the departure starts at {departure.source.node!r}"
    return _beyond(trial, past, spreads, errors, None if stage == "runtime" else stage, cause) or spreads


def quantised_drift_or_fault(
    trial: Trial, layers: Mapping[Match, Layer], results: Values, allowed_steps: Callable[[Array], float]
) -> Layer | dict[str, float]:
    """The fault or the spreads of a quantised model's ONNX file, whose layers round a few elements differently."""
    expected = _outputs(trial, trial.values)
    in_steps = {name for name, tensor in trial.attempt.outputs.items() if trial.is_quantised(tensor)}

    def distances(got: Values) -> dict[str, float]:
        return trial.output_errors(got, expected) | {name: steps_apart(got[name], expected[name]) for name in in_steps}

    limit = trial.limit(trial.graph.nodes)
    past = {
        name: distance
        for name, distance in distances(results).items()
        if distance > (allowed_steps(expected[name]) if name in in_steps else limit)
    }
    if not past:
        return {}
    quantised = [match for match in layers if trial.is_quantised(match.tensor) and not trial.is_weight(match)]
    stepped = [match for match in quantised if layers[match].onnx_steps] or quantised
    groups = [_first_floats(trial), *({x.tensor: trial.values[x.tensor]} for x in stepped[:1] + stepped[-1:])]
    spreads, errors = _spreads(trial, past, groups, distances), trial.output_errors(results, expected)
    return _beyond(trial, past, spreads, errors, "onnx", "each layer is right alone") or spreads


def _outputs(trial: Trial, values: Values) -> dict[str, Array]:
    return {name: values[tensor] for name, tensor in trial.attempt.outputs.items()}


def _first_floats(trial: Trial) -> Values:
    """The float inputs, or in a model of token ids the first float layer."""
    inputs = {tensor: x for tensor, x in trial.given.items() if x.dtype.kind == "f"}
    floats = [x.tensor for x in trial.matches if x.node.dtype.kind == "f" and not trial.is_weight(x)]
    return inputs or {tensor: trial.values[tensor] for tensor in floats[:1]}


def _spreads(
    trial: Trial, past: Mapping[str, float], groups: Sequence[Values], distances: Callable[[Values], dict[str, float]]
) -> dict[str, float]:
    results = other_results(trial.reference, trial.given, set(trial.attempt.outputs.values()), groups)
    return measure(past, results, lambda values: distances(_outputs(trial, values)))


def _beyond(
    trial: Trial,
    past: Mapping[str, float],
    spreads: Mapping[str, float],
    errors: Mapping[str, float],
    stage: Stage | None,
    cause: str,
) -> Layer | None:
    for name, distance in past.items():
        if not is_within(distance, spreads[name]):
            detail = f"it is off by {distance:.3g}, and the source differs from itself by {spreads[name]:.3g}; {cause}"
            return wrong_output(trial, {name: errors[name]}, stage, detail)
    return None
