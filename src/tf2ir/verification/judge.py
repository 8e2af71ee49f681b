"""Runs the trials of a graph, tells drift from faults, and finds the stage that a fault comes from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tf2ir.frontend.sources.model import Tensor
from tf2ir.frontend.structure import is_layer
from tf2ir.ir import Graph
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime import fast, plain
from tf2ir.verification.attributes import show_attributes
from tf2ir.verification.backends import Backend, Rejected, Unavailable, run_onnx
from tf2ir.verification.comparison import relative_error
from tf2ir.verification.matching import Match
from tf2ir.verification.reference import Expected, Reference
from tf2ir.verification.report import Layer, Output, Report, Run, Stage
from tf2ir.verification.samples import choose_feeds
from tf2ir.verification.trial import HALF_TOLERANCE, Trial

_ROUNDING_SHARE = 0.1
"""An error up to this share of the tolerance is rounding, however far the model amplifies it."""
_SEVERITY = {"ok": 0, "drift": 1, "fault": 2}


class Judge:
    """Gathers the runs of one graph into a report."""

    def __init__(
        self,
        graph: Graph,
        faithful: Graph,
        reference: Reference,
        tolerance: float,
        onnx_options: Mapping[str, Any] | None,
        announce: Callable[[str], object],
    ) -> None:
        self._graph, self._faithful, self._reference = graph, faithful, reference
        self._tolerance, self._onnx_options, self._announce = tolerance, onnx_options, announce
        self._program = fast.compile(graph)
        self._notes, self._warnings = reference.notes, reference.warnings
        self._layers: dict[str, Layer] = {}
        self._runs: list[Run] = []
        self._first_fault: Layer | None = None
        self._is_proven = True

    def report(self) -> Report:
        layers, fault = list(self._layers.values()), self._first_fault
        ok = self._is_proven and fault is None
        return Report(ok, fault, layers, self._runs, self._tolerance, [*self._warnings], [*self._notes], self._graph)

    def run(self, given: dict[str, Array], sizes: Mapping[str, int]) -> None:
        step = f"run {len(self._runs) + 1}: "
        self._announce(f"{step}NumPy")
        feeds, constant = choose_feeds(self._graph, given, sizes, self._program, self._tolerance)
        results = self._program(feeds)
        trial = Trial(self._graph, self._reference.plain, feeds, self._tolerance)
        limit = trial.limit(self._graph.nodes)
        self._announce(f"{step}TensorFlow")
        expected = self._reference.expect(feeds, trial.wanted, limit)
        trial.values = expected.values
        self._announce(f"{step}layers")
        errors = {name: relative_error(results[name], want) for name, want in expected.outputs.items()}
        chained, alone = trial.chained(fast.run), trial.alone(fast.run)
        layers = {match: _layer(trial, match, chained[match], alone[match]) for match in trial.matches}
        fault = self._misread(expected) or self._explained(trial, layers)
        if not fault and max(errors.values()) > limit:
            fault = self._drift_or_fault(trial, layers, errors, fast.run, "runtime")
        self._announce(f"{step}ONNX Runtime")
        onnx_errors, onnx_fault = self._check_onnx(trial, layers, expected, search=not fault)
        self._first_fault = self._first_fault or fault or onnx_fault
        for layer in layers.values():
            rivals = [self._layers.get(layer.tensor, layer), layer]
            self._layers[layer.tensor] = max(rivals, key=lambda x: (_SEVERITY[x.status], x.own_error))
        outputs = [Output(name, x.shape, errors[name], onnx_errors.get(name)) for name, x in expected.outputs.items()]
        self._runs.append(Run({name: array.shape for name, array in feeds.items()}, outputs))
        self._disclose(trial, expected, constant)

    def _misread(self, expected: Expected) -> Layer | None:
        if (found := expected.misread) is None:
            return None
        return self._blame(found.tensor, found.shape, found.error, "reading", "TensorFlow loads it as another value")

    def _explained(self, trial: Trial, layers: dict[Match, Layer]) -> Layer | None:
        """The first layer that is wrong alone, narrowed to one op if the faithful import is wrong too."""
        match = next((match for match, layer in layers.items() if layer.status == "fault"), None)
        if match is None or self._first_fault:
            return self._first_fault
        ops = Trial(self._faithful, self._reference.plain, trial.feeds, self._tolerance)
        ops.values = self._reference.replay(trial.feeds, ops.wanted).values
        for op, error in ops.alone(plain.interpret).items():
            if error > ops.limit(op.steps):
                narrowed = _layer(ops, op, layers[match].error, error)
                layers[match] = replace(layers[match], stage="translation")
                return replace(narrowed, stage="translation")
        is_graph_wrong = trial.alone(plain.interpret, [match])[match] > trial.limit(match.steps)
        layers[match] = replace(layers[match], stage="passes" if is_graph_wrong else "runtime")
        return layers[match]

    def _check_onnx(
        self, trial: Trial, layers: dict[Match, Layer], expected: Expected, search: bool
    ) -> tuple[dict[str, float], Layer | None]:
        """The errors of the file's outputs, and with `search` the first fault that it alone has."""
        if (options := self._onnx_options) is None:
            return {}, None
        backend = partial(run_onnx, options={key: options[key] for key in options.keys() & {"opset", "qdq"}})
        errors = dict.fromkeys(expected.outputs, math.inf)
        try:
            results = run_onnx(self._graph, trial.feeds, options)
            errors = {name: relative_error(results[name], want) for name, want in expected.outputs.items()}
            for match, error in trial.alone(backend).items():
                layers[match] = replace(layers[match], onnx_error=error)
                if error > trial.limit(match.steps) and layers[match].status != "fault":
                    layers[match] = replace(layers[match], status="fault", stage="onnx")
            fault = next((layer for layer in layers.values() if layer.stage == "onnx"), None)
            if search and not fault and max(errors.values()) > trial.limit(self._graph.nodes):
                fault = self._drift_or_fault(trial, layers, errors, backend, "onnx")
            return errors, fault
        except Unavailable as reason:
            self._warnings[f"the ONNX export was not checked: {reason}"] = None
            return {}, None
        except Rejected as reason:
            return errors, self._blame_output(trial, errors, "onnx", f"ONNX Runtime cannot run the file: {reason}")

    def _drift_or_fault(
        self, trial: Trial, layers: dict[Match, Layer], errors: Mapping[str, float], backend: Backend, stage: Stage
    ) -> Layer | None:
        """The outputs depart, though each layer is within the tolerance alone."""
        found = trial.fault_in_context(backend)
        if found is False:
            return self._blame_output(trial, errors, stage, "the output departs, though every layer before it agrees")
        if found is not True:
            match, error = found
            detail = f"it is right alone, and off by {error:.2g} as part of the graph"
            layers[match] = replace(layers[match], status="fault", stage=stage, detail=detail)
            return layers[match]
        is_quantised = any(match.unrounded for match in trial.matches)
        are_floats = all(
            self._graph.outputs[name].dtype.kind == "f" for name in errors if errors[name] > self._tolerance
        )
        for match, layer in layers.items() if are_floats and not is_quantised else ():
            own_error = layer.onnx_error if stage == "onnx" else layer.own_error
            if own_error and own_error > max(_ROUNDING_SHARE * trial.limit(match.steps), _noise(match)):
                detail = "its error is within the tolerance, but more than rounding, and the outputs' is past it"
                layers[match] = replace(layer, status="fault", stage="onnx" if stage == "onnx" else None, detail=detail)
                return layers[match]
        cause = (
            "a value on the border of two levels rounds either way" if is_quantised else "the model amplifies rounding"
        )
        cause = cause if are_floats else "a near tie falls either way"
        self._notes[f"the outputs drift past the tolerance since {cause}; the verdict rests on each layer alone"] = None
        return None

    def _blame_output(self, trial: Trial, errors: Mapping[str, float], stage: Stage, detail: str) -> Layer:
        name = max(errors, key=errors.__getitem__)
        tensor = self._reference.plain.outputs[name]
        return self._blame(tensor, trial.values[tensor].shape, errors[name], stage, detail)

    def _blame(self, tensor: Tensor, shape: tuple[int, ...], error: float, stage: Stage, detail: str) -> Layer:
        node = self._reference.translation.graph.nodes[tensor.node]
        place = node.name, node.op, show_attributes(node), str(tensor), shape, (node.name,)
        return Layer(*place, "fault", error, error, stage=stage, detail=detail)

    def _disclose(self, trial: Trial, expected: Expected, constant: list[str]) -> None:
        """Say where the comparison could not have failed."""
        warnings = [
            f"the output {name!r} does not depend on the input, so its agreement shows little" for name in constant
        ]
        for name, want in expected.outputs.items():
            finite = np.isfinite(want)
            self._is_proven &= bool(finite.any())
            if not finite.any() or not finite.all():
                state = "is empty" if not want.size else f"is NaN or infinite in {1 - finite.mean():.0%} of its cells"
                warnings.append(f"TensorFlow's output {name!r} {state}, which shows nothing; feed a realistic input")
        outputs = set(self._reference.plain.outputs.values())
        if sum(is_layer(node.op) for node in self._reference.plain.nodes) > 1 and all(
            match.tensor in outputs for match in trial.matches
        ):
            warnings.append("no inner layer could be matched with TensorFlow's, so only the outputs were compared")
        blank = [match for match in trial.matches if _is_blank(trial.expected(match)) and match.tensor not in outputs]
        if blank:
            more = f" and {len(blank) - 1} more layers" if len(blank) > 1 else ""
            warnings.append(
                f"{blank[0].source.name!r}{more}: all zeros or NaN on this input, where a fault may not show"
            )
        self._warnings.update(dict.fromkeys(warnings))
        if trial.limit(self._graph.nodes) > self._tolerance:
            self._notes[f"what is computed in float16 is held to {HALF_TOLERANCE:.2g}"] = None
        if any(match.unrounded for match in trial.matches):
            self._notes["a quantiser may be one step off where its input lies on the border of two levels"] = None


def _layer(trial: Trial, match: Match, error: float, own_error: float) -> Layer:
    source, want = match.source, trial.values[match.tensor]
    names = [source.name, *(name for step in match.steps if step.operands for name in step.origin.nodes)]
    limit = trial.limit(match.steps)
    return Layer(
        name=source.name,
        op=source.op,
        attributes=show_attributes(source),
        tensor=str(match.tensor),
        shape=want.shape,
        nodes=tuple(dict.fromkeys(names)),
        status="fault" if own_error > limit else "drift" if error > limit else "ok",
        error=error,
        own_error=own_error,
        detail=""
        if trial.fits(match)
        else f"it gives {match.node.type} in place of {want.dtype} {list(trial.expected(match).shape)}",
    )


def _noise(match: Match) -> float:
    return HALF_TOLERANCE if match.node.dtype == np.float16 else 0


def _is_blank(array: Array) -> bool:
    return array.dtype.kind == "f" and not np.any(np.isfinite(array) & (array != 0))
