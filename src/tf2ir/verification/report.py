"""What a verification found."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from tf2ir.export.exporters import EXPORTERS
from tf2ir.ir import Graph

Status = Literal["ok", "drift", "fault"]
Stage = str
"""A key of `_STAGES`, or the suffix of an exported file without its dot."""

_STAGES = {
    "reading": "tf2ir's reading of the model",
    "translation": "the translation of this op, or of the constants that it reads",
    "passes": "a pass; the graph is right with optimize=False",
    "precision": "the change of precision; the model is right in its own",
    "runtime": "the NumPy runtime; the graph itself is right",
}


STATUS_WORDS: dict[Status, str] = {"fault": "at fault", "drift": "drifting", "ok": "matching"}


class _Exported:
    """How the exported files compare. Of quantised integers, `onnx_steps` is the largest difference."""

    file_errors: dict[str, float]
    onnx_steps: int | None
    engines: dict[str, str]

    def on(self, format: str, engine: str, error: float, steps: int | None) -> Self:
        errors = self.file_errors | {format: error}
        changes = {"file_errors": errors, "onnx_error": errors.get("onnx"), "mlir_error": errors.get("mlir")}
        own = {"engines": self.engines | {format: engine}} | ({"onnx_steps": steps} if format == "onnx" else {})
        return type(self)(**vars(self) | changes | own)

    def engine(self, format: str) -> str:
        return self.engines.get(format) or EXPORTERS[f".{format}"].engine

    def on_engines(self) -> str:
        texts = {self.engine(format): f"{error:.2g}" for format, error in self.file_errors.items()}
        if self.onnx_steps is not None:
            texts[self.engine("onnx")] = f"{self.onnx_steps} {'step' if self.onnx_steps == 1 else 'steps'} at most"
        return "".join(f", {text} on {engine}" for engine, text in texts.items())


@dataclass(frozen=True)
class Layer(_Exported):
    """A tensor that both sides compute, named after the source's node that does the main work for it.

    `error` is that of the run from the model's inputs. `own_error` is that of the layer alone, fed the source's
    inputs for it, and `file_errors` the same in each exported file; `onnx_error` and `mlir_error` are two of those.
    `engines` names the engine that ran each file, and `stage` says where a fault arose.
    """

    name: str
    op: str
    attributes: dict[str, str]
    tensor: str
    shape: tuple[int, ...]
    nodes: tuple[str, ...]
    status: Status
    error: float
    own_error: float
    onnx_error: float | None = None
    stage: Stage | None = None
    detail: str = ""
    mlir_error: float | None = None
    onnx_steps: int | None = None
    file_errors: dict[str, float] = field(default_factory=dict)
    engines: dict[str, str] = field(default_factory=dict)

    def place(self) -> str:
        """Where a fault lies, in words, if it was traced."""
        if not (stage := self.stage):
            return ""
        row = EXPORTERS.get(f".{stage}")
        return f"the {row.title} export, or {self.engine(stage)}; the graph itself is right" if row else _STAGES[stage]

    def __str__(self) -> str:
        attributes = ", ".join(f"{name}={value}" for name, value in self.attributes.items())
        errors = f"{self.error:.2g} in the whole run, {self.own_error:.2g} alone"
        rows = {
            "attributes": attributes,
            "tensor": f"{self.tensor} {list(self.shape)}" if self.shape else self.tensor,
            "error": errors + self.on_engines(),
            "detail": self.detail,
            "lies in": self.place(),
        }
        return "\n".join([f"{self.name} ({self.op})", *(f"  {key:11} {text}" for key, text in rows.items() if text)])


@dataclass(frozen=True)
class Output(_Exported):
    """One output for one set of inputs. The error of a file is None if that file was not run.

    `spread` is how far the source's runtime was seen to differ from itself, in steps if the output is quantised. It is
    measured only for an error past the tolerance, and only until it covers that error.
    """

    name: str
    shape: tuple[int, ...]
    error: float
    onnx_error: float | None
    mlir_error: float | None = None
    onnx_steps: int | None = None
    file_errors: dict[str, float] = field(default_factory=dict)
    spread: float | None = None
    engines: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """The shapes of one set of inputs, and how the outputs compare."""

    inputs: dict[str, tuple[int, ...]]
    outputs: list[Output]


@dataclass(frozen=True)
class Report:
    """The result of `verify`; true if `ok`. `warnings` say what was not shown, and `notes` how the rest was."""

    ok: bool
    first_fault: Layer | None
    layers: list[Layer] = field(repr=False)
    runs: list[Run]
    precision_errors: dict[str, dict[str, float]] = field(default_factory=dict, kw_only=True)
    """How far `precision` moves each output, on NumPy and on each engine."""
    compared_graph: Graph | None = field(default=None, kw_only=True, repr=False)
    """With `precision`, the graph in the model's own precision, whose layers were compared."""
    tolerance: float
    warnings: list[str]
    notes: list[str]
    graph: Graph = field(repr=False)
    runtime: str = "TensorFlow"
    lacking: str = ""
    """Why there is nothing independent to compare with, if so, and what to install."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = []
        for run in self.runs:
            lines.append(f"{'inputs':8} {', '.join(f'{name} {list(shape)}' for name, shape in run.inputs.items())}")
            for output in run.outputs:
                errors = f"{output.error:.2g} on NumPy{output.on_engines()}"
                if output.spread is not None:
                    errors += f"; {self.runtime}'s own spread is {output.spread:.3g} or more"
                lines.append(f"{'output':8} {output.name} {list(output.shape)}: error {errors}")
        lines.append(f"{'layers':8} {self._layer_summary()}")
        if stepped := [layer for layer in self.layers if layer.onnx_steps is not None]:
            worst = max(stepped, key=lambda layer: layer.onnx_steps or 0)
            lines.append(
                f"{'steps':8} a layer alone is off by {worst.onnx_steps} at most on {worst.engine('onnx')}, "
                f"at {worst.name}"
            )
        if not self.first_fault and (drifting := next((x for x in self.layers if x.status == "drift"), None)):
            lines.append(f"{'drift':8} starts at {drifting}".replace("\n", "\n" + " " * 7))
        lines += (f"{'note':8} {note}" for note in self.notes)
        lines += (f"{'warning':8} {warning}" for warning in self.warnings)
        if self.first_fault:
            lines.append(f"{'FAULT':8} first at {self.first_fault}".replace("\n", "\n" + " " * 7))
        elif self.ok:
            lines.append(f"{'ok':8} the conversion matches {self.runtime}, at a tolerance of {self.tolerance:g}")
        elif self.lacking:
            lines.append(f"{'UNPROVEN':8} {self.lacking}")
        else:
            lines.append(
                f"{'UNPROVEN':8} no fault was found, but none could show on these inputs; feed a realistic one"
            )
        return "\n".join(lines)

    def _layer_summary(self) -> str:
        statuses = [layer.status for layer in self.layers]
        counts = (
            f"{len(statuses)} compared: {', '.join(f'{statuses.count(x)} {word}' for x, word in STATUS_WORDS.items())}"
        )
        worst = max(self.layers, key=lambda layer: layer.own_error, default=None)
        return f"{counts}; the largest error of its own is {worst.own_error:.2g}, at {worst.name}" if worst else counts

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, which has no infinity: such an error is the string "inf"."""

        def finite(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
            return {k: finite(v.items()) if k == "file_errors" else "inf" if v == math.inf else v for k, v in pairs}

        def as_dict(item: Layer | Run) -> dict[str, Any]:
            return asdict(item, dict_factory=finite)

        return {
            "ok": self.ok,
            "first_fault": self.first_fault and as_dict(self.first_fault),
            "lacking": self.lacking,
            "tolerance": self.tolerance,
            "warnings": self.warnings,
            "notes": self.notes,
            "precision_errors": {name: finite(errors.items()) for name, errors in self.precision_errors.items()},
            "runs": list(map(as_dict, self.runs)),
            "layers": list(map(as_dict, self.layers)),
        }
