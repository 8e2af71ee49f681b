"""Runs the trials of a graph on each back end, and gathers their findings."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tf2ir.export.engines import Rejected, Unavailable, silenced
from tf2ir.frontend.reader import Attempt, Reference
from tf2ir.ir import ConversionError, Graph, ops
from tf2ir.ir.rewriting import all_nodes
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime import fast
from tf2ir.verification.backends import Export
from tf2ir.verification.bodies import idle_bodies, misrun_inside
from tf2ir.verification.comparison import relative_error, steps_apart
from tf2ir.verification.drift import drift_or_fault, quantised_drift_or_fault
from tf2ir.verification.evidence import Evidence
from tf2ir.verification.matching import Match, first_name
from tf2ir.verification.report import Layer, Output, Report, Run
from tf2ir.verification.samples import choose_feeds, noise_like
from tf2ir.verification.stages import rejection, traced, wrong_output
from tf2ir.verification.trial import HALF_TOLERANCE, Trial

_SEVERITY = {"ok": 0, "drift": 1, "fault": 2}
_ONNX_STEPS, _ONNX_SHARE = 2, 1e-3
"""How far a quantised layer of an ONNX file may be off: in steps, or as a share of its levels if that is more."""
_VANISHING_SCALE = 1e-20
"""Converters give such scales to a tensor that was always zero. LiteRT's rescale then overflows, to no effect."""


class NotAccepted(ConversionError):
    """The source does not run on the inputs that were tried."""


class Judge:
    """Gathers the runs of one graph into a report."""

    def __init__(
        self,
        graph: Graph,
        faithful: Graph,
        attempt: Attempt,
        reference: Reference,
        runtime: str,
        tolerance: float,
        exports: Sequence[Export],
        announce: Callable[[str], object],
    ) -> None:
        self._graph, self._faithful, self._reference = graph, faithful, reference
        self._tolerance, self._exports, self._announce = tolerance, exports, announce
        self._attempt, self._runtime = attempt, runtime
        self._program = fast.compile(graph)
        self._notes, self._warnings = reference.notes, reference.warnings
        self._layers: dict[str, Layer] = {}
        self._runs: list[Run] = []
        self._spreads: dict[str, float] = {}
        self._first_fault: Layer | None = None
        self._fault_position = math.inf
        self._evidence = Evidence(runtime)

    @property
    def has_idle_bodies(self) -> bool:
        return bool(self._evidence.always_idle())

    @property
    def has_fault(self) -> bool:
        return self._first_fault is not None

    def report(self) -> Report:
        layers, fault = list(self._layers.values()), self._first_fault
        ok, warnings = fault is None and self._evidence.is_enough, [*self._warnings, *self._evidence.warnings()]
        if fault and (foreign := [name for name in fault.nodes if name in self._reference.foreign_nodes]):
            warnings.append(f"{self._runtime} cannot compute {foreign[0]!r} as the model's own runtime does")
            fault = None
        found = fault, layers, self._runs, self._tolerance, warnings, [*self._notes], self._graph, self._runtime
        return Report(ok and not self._reference.lacking, *found, self._reference.lacking)

    def run(self, given: dict[str, Array], sizes: Mapping[str, int]) -> None:
        step = f"run {len(self._runs) + 1}: "
        self._announce(f"{step}NumPy")
        feeds, constant = choose_feeds(self._graph, given, sizes, self._program, len(self._runs))
        try:
            results = self._program(feeds)
        except ConversionError as error:
            self._check_rejection(feeds, error)
            return
        self._announce(f"{step}{self._runtime}")
        try:
            trial = Trial(self._graph, self._attempt, self._reference, feeds, self._tolerance, {})
        except ConversionError as error:
            raise NotAccepted(str(error)) from None
        expected = self._check_reading(trial)
        self._announce(f"{step}layers")
        self._spreads = {}
        errors = trial.output_errors(results, expected)
        outputs = {name: Output(name, x.shape, errors[name], None) for name, x in expected.items()}
        layers = self._check_layers(trial, trial.chained(fast.run))
        self._check_outputs(trial, layers, errors, None)
        for export in self._exports:
            self._announce(f"{step}{export.engine}")
            outputs |= self._check_export(export, trial, layers, expected, outputs)
        self._keep_worst(layers)
        starved = self._check_starved(trial, layers)
        measured = [replace(output, spread=self._spreads.get(name)) for name, output in outputs.items()]
        self._runs.append(Run({name: array.shape for name, array in feeds.items()}, measured))
        self._evidence.add(expected, constant, (x.source.node for x in starved), idle_bodies(self._graph, feeds))
        self._disclose(trial, layers)

    def _check_rejection(self, feeds: Mapping[str, Array], error: ConversionError) -> None:
        """The graph fails on these feeds, which is right only if the source does too."""
        given = {self._attempt.inputs[name]: array for name, array in feeds.items()}
        with silenced():
            is_accepted = self._reference.accepts(given, set(self._attempt.outputs.values()))
        if not is_accepted:
            raise NotAccepted(str(error)) from None
        self._found(rejection(self._attempt, self._faithful, self._graph, feeds, error), math.inf)

    def _check_reading(self, trial: Trial) -> dict[str, Array]:
        """The outputs, from the runtime's own loading of the model where it can give them."""
        with silenced():
            loaded = self._reference.run_as_loaded(trial.given, trial.values)
        limit, detail = trial.limit(self._graph.nodes), f"{self._runtime} loads it as another value"
        both = (tensor for tensor in trial.values if tensor in loaded and tensor in self._attempt.tensors)
        wrong = {x: error for x in both if (error := relative_error(trial.values[x], loaded[x])) > limit}
        if tensor := next(iter(wrong), None):  # A misread weight stands where the first layer that it spoils does.
            fault = trial.fault(tensor, loaded[tensor].shape, wrong[tensor], "reading", detail)
            self._found(fault, min(map(trial.position, wrong)))
        return {name: loaded.get(tensor, trial.values[tensor]) for name, tensor in self._attempt.outputs.items()}

    def _is_first(self, position: float) -> bool:
        """The first fault is the earliest in the graph, in whichever run and on whichever back end it shows."""
        return self._first_fault is None or position < self._fault_position

    def _found(self, fault: Layer, position: float) -> None:
        if self._is_first(position):
            engines = {export.format: export.engine for export in self._exports}
            self._first_fault, self._fault_position = replace(fault, engines=engines), position

    def _keep_worst(self, layers: Mapping[Match, Layer]) -> None:
        for layer in layers.values():
            rivals = [self._layers.get(layer.tensor, layer), layer]
            self._layers[layer.tensor] = max(rivals, key=lambda x: (_SEVERITY[x.status], x.own_error))

    def _check_layers(
        self, trial: Trial, chained: Mapping[Match, float], matches: Sequence[Match] | None = None
    ) -> dict[Match, Layer]:
        """Run the layers alone on NumPy. The first that is wrong is traced to its stage."""
        alone = trial.alone(fast.run, trial.matches if matches is None else matches)
        layers = {match: trial.layer(match, chained.get(match, math.inf), error) for match, error in alone.items()}
        match = next((match for match, layer in layers.items() if layer.status == "fault"), None)
        if match and self._is_first(position := trial.position(match.tensor)):
            fault = traced(trial, match, layers[match], self._faithful)
            layers[match] = replace(layers[match], stage=fault.stage)
            self._found(fault, position)
        return layers

    def _check_outputs(
        self, trial: Trial, layers: dict[Match, Layer], errors: Mapping[str, float], export: Export | None
    ) -> None:
        if self._first_fault or max(errors.values()) <= trial.limit(self._graph.nodes):
            return
        found = drift_or_fault(
            trial, layers, errors, export.run_part if export else fast.run, export.format if export else "runtime"
        )
        self._record_drift(trial, found)

    def _record_drift(self, trial: Trial, found: Layer | Mapping[str, float]) -> None:
        if isinstance(found, Layer):
            self._found(found, trial.position(found.tensor))
            return
        for name, spread in found.items():
            self._spreads[name] = max(self._spreads.get(name, 0), spread)
            self._notes[f"the model amplifies rounding: {self._runtime}'s own outputs move about as far"] = None

    def _check_starved(self, trial: Trial, layers: Mapping[Match, Layer]) -> list[Match]:
        """Judge the layers behind dead ReLUs again, on noise in place of the zeros. Returns those that it misses."""
        starved = trial.starved()
        sources = {node for nodes in starved.values() for node in nodes}
        dead = [match.tensor for match in trial.matches if match.node in sources and match not in starved]
        if not dead:
            return list(starved)
        revived = {tensor: noise_like(trial.values[tensor]) for tensor in dead}
        probe = trial.reviving(revived)
        # Where a pass merged two equal tensors, the noise may reach our layer and not the source's.
        moved = [match for match in starved if relative_error(probe.expected(match), trial.expected(match))]
        reached = {match: layers[match].error for match in moved if match in layers and match.tensor not in revived}
        probed = self._check_layers(probe, reached, list(reached))
        for export in self._exports:
            with contextlib.suppress(Unavailable, Rejected):  # the whole file has met those already
                self._check_exported_layers(export, probe, probed)
        self._keep_worst(probed)
        if reached:
            self._notes["layers that got only zeros or NaN were also fed noise"] = None
        return [match for match in starved if match not in reached]

    def _check_export(
        self,
        export: Export,
        trial: Trial,
        layers: dict[Match, Layer],
        wanted: Mapping[str, Array],
        outputs: Mapping[str, Output],
    ) -> dict[str, Output]:
        """The outputs, with the file's errors added."""
        errors, steps, stage = dict.fromkeys(wanted, math.inf), {}, export.format
        try:
            results = export.run(self._graph, trial.feeds)
            errors = trial.output_errors(results, wanted)
            steps = {
                name: steps_apart(results[name], x)
                for name, x in wanted.items()
                if trial.is_quantised(self._attempt.outputs[name])
            }
            self._check_exported_layers(export, trial, layers)
            if stage == "onnx" and _rounds_to_integers(trial):
                rule = f"a quantised layer is held to {_ONNX_STEPS} steps alone, and the outputs to its spread"
                self._notes[f"ONNX cannot round as {self._runtime} does, so {rule}"] = None
                if not self._first_fault:
                    self._record_drift(trial, quantised_drift_or_fault(trial, layers, results, _allowed_steps))
            else:
                self._check_outputs(trial, layers, errors, export)
        except (Unavailable, Rejected) as reason:
            if max(errors.values()) <= trial.limit(self._graph.nodes):
                self._warnings[f"only the outputs of the {stage.upper()} export were checked: {reason}"] = None
            elif isinstance(reason, Rejected):
                detail = f"{export.engine} cannot run the file: {reason}"
                self._found(wrong_output(trial, errors, stage, detail), math.inf)
            else:
                self._warnings[f"the {stage.upper()} export was not checked: {reason}"] = None
                return {}
        return {
            name: output.on(stage, export.engine, errors[name], steps.get(name)) for name, output in outputs.items()
        }

    def _check_exported_layers(self, export: Export, trial: Trial, layers: dict[Match, Layer]) -> None:
        for match, got in trial.run_alone(export.run_part, list(layers)):
            error, steps = trial.error(match, got), None
            if export.format == "onnx" and trial.is_quantised(match.tensor) and math.isfinite(error):
                steps = steps_apart(got, trial.expected(match))
                levels = self._attempt.port(match.tensor).levels
                is_wrong = steps > _allowed_steps(got)
                is_wrong &= levels is not None and max(levels.scales) > _VANISHING_SCALE
            else:
                is_wrong = trial.is_wrong(match, error)
            layer = layers[match] = layers[match].on(export.format, export.engine, error, steps)
            if is_wrong and layer.status != "fault":
                layers[match] = replace(layer, status="fault", stage=export.format)
                if self._is_first(position := trial.position(match.tensor)):
                    self._found(misrun_inside(trial, match, export.run_part, export.format) or layers[match], position)

    def _disclose(self, trial: Trial, layers: Mapping[Match, Layer]) -> None:
        """Say where the comparison was coarser than usual."""
        tensors = self._attempt.tensors
        outputs = {first_name(self._attempt, tensor) for tensor in self._attempt.outputs.values()}
        is_deep = sum(tensor.role == "layer" and not tensor.body for tensor in tensors.values()) > len(outputs)
        if is_deep and all(match.tensor in outputs for match in trial.matches):
            self._warnings["no inner layer could be matched with the source's, so only outputs were compared"] = None
        if skipped := [match.source.node for match in trial.matches if match not in layers]:
            self._warnings[f"{len(skipped)} layers from {skipped[0]!r} on could not run on the source's values"] = None
        if trial.limit(self._graph.nodes) > self._tolerance:
            self._notes[f"what is computed in float16 is held to {HALF_TOLERANCE:.2g}"] = None
        if covered := [x.source.node for x in trial.spreads if x in layers and layers[x].status != "fault"]:
            more = f" and {len(covered) - 1} more" if len(covered) > 1 else ""
            self._notes[
                f"{self._runtime} differs from itself about as much as the conversion does at {covered[0]!r}{more}"
            ] = None
        if any(match.unrounded and not trial.is_quantised(match.tensor) for match in trial.matches):
            self._notes["a quantiser may be one step off where its input lies on the border of two levels"] = None


def _rounds_to_integers(trial: Trial) -> bool:
    """A table of integers that is only read, as in a dynamic-range model, is exact in ONNX too."""
    rounds = any(isinstance(node.op, ops.Quantize | ops.Requantize | ops.Quantized) for node in all_nodes(trial.graph))
    return rounds and any(trial.is_quantised(match.tensor) for match in trial.matches)


def _allowed_steps(quantised: Array) -> float:
    return max(_ONNX_STEPS, _ONNX_SHARE * (1 << np.iinfo(quantised.dtype).bits))
