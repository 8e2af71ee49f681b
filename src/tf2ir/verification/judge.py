"""Runs the trials of a graph, tells drift from faults, and finds the stage that a fault comes from."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tf2ir.frontend.reader import Attempt, Reference
from tf2ir.ir import Graph
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime import fast, plain
from tf2ir.verification.backends import ENGINES, Backend, Export, Rejected, Unavailable
from tf2ir.verification.comparison import relative_error
from tf2ir.verification.evidence import Evidence
from tf2ir.verification.libraries import silenced
from tf2ir.verification.matching import Match, first_name
from tf2ir.verification.report import Layer, Output, Report, Run, Stage
from tf2ir.verification.samples import choose_feeds, noise_like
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
        self._first_fault: Layer | None = None
        self._evidence = Evidence(runtime)

    def report(self) -> Report:
        layers, fault = list(self._layers.values()), self._first_fault
        ok, warnings = fault is None and self._evidence.is_enough, [*self._warnings, *self._evidence.warnings()]
        return Report(
            ok, fault, layers, self._runs, self._tolerance, warnings, [*self._notes], self._graph, self._runtime
        )

    def run(self, given: dict[str, Array], sizes: Mapping[str, int]) -> None:
        step = f"run {len(self._runs) + 1}: "
        self._announce(f"{step}NumPy")
        feeds, constant = choose_feeds(self._graph, given, sizes, self._program)
        results = self._program(feeds)
        trial = Trial(self._graph, self._attempt, feeds, self._tolerance)
        limit = trial.limit(self._graph.nodes)
        self._announce(f"{step}{self._runtime}")
        trial = trial.against(self._replay(trial, {}), {})
        expected = self._check_reading(trial, limit)
        self._announce(f"{step}layers")
        errors = {name: relative_error(results[name], want) for name, want in expected.items()}
        layers = self._check_layers(trial, trial.chained(fast.run))
        if not self._first_fault and max(errors.values()) > limit:
            self._found(self._drift_or_fault(trial, layers, errors, fast.run, "runtime"))
        exported: dict[str, dict[str, float]] = {"onnx": {}, "mlir": {}}
        for export in self._exports:
            self._announce(f"{step}{ENGINES[export.format]}")
            exported[export.format] = self._check_export(export, trial, layers, expected)
        self._keep_worst(layers)
        starved = self._check_starved(trial, layers)
        outputs = [
            Output(name, x.shape, errors[name], exported["onnx"].get(name), exported["mlir"].get(name))
            for name, x in expected.items()
        ]
        self._runs.append(Run({name: array.shape for name, array in feeds.items()}, outputs))
        self._evidence.add(expected, constant, (match.source.node for match in starved))
        self._disclose(trial)

    def _given(self, trial: Trial) -> dict[str, Array]:
        return {self._attempt.inputs[name]: array for name, array in trial.feeds.items()}

    def _replay(self, trial: Trial, revived: Mapping[str, Array]) -> Mapping[str, Array]:
        with silenced():
            return self._reference.run(
                {**self._given(trial), **revived}, {*trial.wanted, *self._attempt.outputs.values()}
            )

    def _check_reading(self, trial: Trial, limit: float) -> dict[str, Array]:
        """The outputs, from the runtime's own loading of the model where it can give them."""
        with silenced():
            loaded = self._reference.run_as_loaded(self._given(trial), trial.values)
        for tensor, ours in trial.values.items():
            if tensor in loaded and (error := relative_error(ours, loaded[tensor])) > limit:
                detail = f"{self._runtime} loads it as another value"
                self._found(self._blame(tensor, loaded[tensor].shape, error, "reading", detail))
        return {name: loaded.get(tensor, trial.values[tensor]) for name, tensor in self._attempt.outputs.items()}

    def _found(self, fault: Layer | None) -> None:
        self._first_fault = self._first_fault or fault

    def _keep_worst(self, layers: Mapping[Match, Layer]) -> None:
        for layer in layers.values():
            rivals = [self._layers.get(layer.tensor, layer), layer]
            self._layers[layer.tensor] = max(rivals, key=lambda x: (_SEVERITY[x.status], x.own_error))

    def _check_layers(self, trial: Trial, chained: Mapping[Match, float]) -> dict[Match, Layer]:
        """Run the `chained` layers alone on NumPy. The first that is wrong is traced to its stage."""
        alone = trial.alone(fast.run, list(chained))
        layers = {match: self._layer(trial, match, chained[match], error) for match, error in alone.items()}
        match = next((match for match, layer in layers.items() if layer.status == "fault"), None)
        if match and not self._first_fault:
            self._first_fault = self._traced(trial, match, layers[match])
            layers[match] = replace(layers[match], stage=self._first_fault.stage)
        return layers

    def _traced(self, trial: Trial, match: Match, layer: Layer) -> Layer:
        """A wrong layer with its stage, narrowed to one op if the faithful import is wrong too."""
        ops = Trial(self._faithful, self._attempt, trial.feeds, self._tolerance)
        ops = ops.against(self._replay(ops, trial.revived), trial.revived)
        for op, error in ops.alone(plain.interpret, ops.matches).items():
            if error > ops.limit(op.steps):
                return replace(self._layer(ops, op, layer.error, error), stage="translation")
        is_graph_wrong = trial.alone(plain.interpret, [match])[match] > trial.limit(match.steps)
        return replace(layer, stage="passes" if is_graph_wrong else "runtime")

    def _check_starved(self, trial: Trial, layers: Mapping[Match, Layer]) -> list[Match]:
        """Judge the layers behind dead ReLUs again, on noise in place of the zeros. Returns those that it misses."""
        starved = trial.starved()
        sources = {node for nodes in starved.values() for node in nodes}
        dead = [match.tensor for match in trial.matches if match.node in sources and match not in starved]
        if not dead:
            return list(starved)
        revived = {tensor: noise_like(trial.values[tensor]) for tensor in dead}
        probe = trial.against(self._replay(trial, revived), revived)
        # Where a pass merged two equal tensors, the noise may reach our layer and not the source's.
        moved = [match for match in starved if relative_error(probe.expected(match), trial.expected(match))]
        reached = {match: layers[match].error for match in moved if match.tensor not in revived}
        probed = self._check_layers(probe, reached)
        for export in self._exports:
            with contextlib.suppress(Unavailable, Rejected):  # the whole file has met those already
                self._check_exported_layers(export, probe, probed)
        self._keep_worst(probed)
        self._notes["layers that got only zeros or NaN were also fed noise"] = None
        return [match for match in starved if match not in reached]

    def _check_export(
        self, export: Export, trial: Trial, layers: dict[Match, Layer], wanted: Mapping[str, Array]
    ) -> dict[str, float]:
        """The errors of the file's outputs."""
        errors, stage = dict.fromkeys(wanted, math.inf), export.format
        try:
            results = export.run(self._graph, trial.feeds)
            errors = {name: relative_error(results[name], want) for name, want in wanted.items()}
            self._check_exported_layers(export, trial, layers)
            if not self._first_fault and max(errors.values()) > trial.limit(self._graph.nodes):
                self._found(self._drift_or_fault(trial, layers, errors, export.run_part, stage))
        except (Unavailable, Rejected) as reason:
            if max(errors.values()) <= trial.limit(self._graph.nodes):
                self._warnings[f"only the outputs of the {stage.upper()} export were checked: {reason}"] = None
            elif isinstance(reason, Rejected):
                self._found(self._blame_output(trial, errors, stage, f"{ENGINES[stage]} cannot run the file: {reason}"))
            else:
                self._warnings[f"the {stage.upper()} export was not checked: {reason}"] = None
                return {}
        return errors

    def _check_exported_layers(self, export: Export, trial: Trial, layers: dict[Match, Layer]) -> None:
        for match, error in trial.alone(export.run_part, list(layers)).items():
            layer = layers[match]
            layer = replace(layer, onnx_error=error) if export.format == "onnx" else replace(layer, mlir_error=error)
            if error > trial.limit(match.steps) and layer.status != "fault":
                layer = replace(layer, status="fault", stage=export.format)
                self._found(layer)
            layers[match] = layer

    def _drift_or_fault(
        self, trial: Trial, layers: dict[Match, Layer], errors: Mapping[str, float], backend: Backend, stage: Stage
    ) -> Layer | None:
        """The outputs depart, though each layer is within the tolerance alone."""
        count = trial.first_departure(backend)
        if count is None:
            return self._blame_output(trial, errors, stage, "the output departs, though every layer before it agrees")
        is_quantised = any(match.unrounded for match in trial.matches)
        stretches = trial.between_quantisers(backend) if is_quantised else {}
        for match, error in (*trial.in_context(backend, count).items(), *stretches.items()):
            if error > trial.limit(self._graph.nodes):
                detail = f"it is right alone, and off by {error:.2g} as part of the graph"
                layers[match] = replace(layers[match], status="fault", stage=stage, detail=detail)
                return layers[match]
        are_floats = all(
            self._graph.outputs[name].dtype.kind == "f" for name in errors if errors[name] > self._tolerance
        )
        for match, layer in layers.items() if are_floats and not is_quantised else ():
            own_error = getattr(layer, f"{stage}_error", layer.own_error)
            if own_error and own_error > max(_ROUNDING_SHARE * trial.limit(match.steps), _noise(match)):
                detail = "its error is within the tolerance, but more than rounding, and the outputs' is past it"
                layers[match] = replace(layer, status="fault", stage=stage if stage in ENGINES else None, detail=detail)
                return layers[match]
        cause = (
            "a value on the border of two levels rounds either way" if is_quantised else "the model amplifies rounding"
        )
        cause = cause if are_floats else "a near tie falls either way"
        self._notes[f"the outputs drift past the tolerance since {cause}; the verdict rests on each layer alone"] = None
        return None

    def _blame_output(self, trial: Trial, errors: Mapping[str, float], stage: Stage, detail: str) -> Layer:
        name = max(errors, key=errors.__getitem__)
        tensor = first_name(self._attempt, self._attempt.outputs[name])
        return self._blame(tensor, trial.values[self._attempt.outputs[name]].shape, errors[name], stage, detail)

    def _blame(self, tensor: str, shape: tuple[int, ...], error: float, stage: Stage, detail: str) -> Layer:
        source = self._attempt.tensors[tensor]
        place = source.node, source.op, self._attempt.attributes(source.node), tensor, shape, (source.node,)
        return Layer(*place, "fault", error, error, stage=stage, detail=detail)

    def _disclose(self, trial: Trial) -> None:
        """Say where the comparison was coarser than usual."""
        outputs = {first_name(self._attempt, tensor) for tensor in self._attempt.outputs.values()}
        is_deep = sum(tensor.role == "layer" for tensor in self._attempt.tensors.values()) > len(outputs)
        if is_deep and all(match.tensor in outputs for match in trial.matches):
            self._warnings["no inner layer could be matched with the source's, so only outputs were compared"] = None
        if trial.limit(self._graph.nodes) > self._tolerance:
            self._notes[f"what is computed in float16 is held to {HALF_TOLERANCE:.2g}"] = None
        if any(match.unrounded for match in trial.matches):
            self._notes["a quantiser may be one step off where its input lies on the border of two levels"] = None

    def _layer(self, trial: Trial, match: Match, error: float, own_error: float) -> Layer:
        source, want = match.source, trial.values[match.tensor]
        names = [source.node, *(name for step in match.steps if step.operands for name in step.origin.nodes)]
        limit = trial.limit(match.steps)
        return Layer(
            name=source.node,
            op=source.op,
            attributes=self._attempt.attributes(source.node),
            tensor=match.tensor,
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
