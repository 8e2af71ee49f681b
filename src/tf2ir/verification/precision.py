"""Measures how far a change of precision moves the outputs of a conversion that is known to be right."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tf2ir.export.engines import Rejected, Unavailable
from tf2ir.ir import Graph
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime import fast
from tf2ir.verification.backends import Export
from tf2ir.verification.comparison import relative_error
from tf2ir.verification.report import Layer, Report
from tf2ir.verification.samples import Feeds, choose_feeds


def with_precision(
    report: Report, changed: Graph, precision: str, given: Feeds, sizes: Mapping[str, int], exports: Sequence[Export]
) -> Report:
    """The report of a model in its own precision, and what becomes of its outputs in the `changed` graph.

    Any distance is the caller's to judge, but an overflow is a fault, and so is a file that its engine cannot run.
    """
    own = fast.compile(report.graph)
    feeds, _ = choose_feeds(report.graph, given, sizes, own, 0)
    expected, results = own(feeds), {"NumPy": fast.run(changed, feeds)}
    warnings, faults = [*report.warnings], []
    for export in exports:
        try:
            results[export.engine] = export.run(changed, feeds)
        except Unavailable as reason:
            warnings.append(f"the {export.format.upper()} export was not run in {precision}: {reason}")
        except Rejected as reason:
            faults.append(_fault(changed, next(iter(expected)), f"{export.engine} cannot run the file: {reason}"))
    errors, notes = {}, [*report.notes]
    for name, want in expected.items():
        errors[name] = {engine: relative_error(outputs[name], want) for engine, outputs in results.items()}
        distances = (f"{_distance(results[engine][name], want, x)} on {engine}" for engine, x in errors[name].items())
        notes.append(f"{precision} moves {name!r} {', '.join(distances)}")
        if engine := next((engine for engine, outputs in results.items() if _overflows(outputs[name], want)), None):
            faults.append(_fault(changed, name, f"it is not finite in {precision} on {engine}"))
    fault = report.first_fault or next(iter(faults), None)
    verdict = replace(report, ok=report.ok and not fault, first_fault=fault, warnings=warnings, notes=notes)
    return replace(verdict, graph=changed, compared_graph=report.graph, precision_errors=errors)


def _distance(got: Array, want: Array, error: float) -> str:
    if got.shape != want.shape:
        return f"from the shape {list(want.shape)} to {list(got.shape)}"
    return f"by {error:.2g}" if want.dtype.kind == "f" else f"in {error:.1%} of its elements"


def _overflows(got: Array, want: Array) -> bool:
    expected = np.isfinite(want) if got.shape == want.shape else np.isfinite(want).all()
    return bool(np.any(expected & ~np.isfinite(got)))


def _fault(graph: Graph, output: str, detail: str) -> Layer:
    node = graph.outputs[output]
    identity = node.origin.name or output, node.kind, dict[str, str](), output, (), node.origin.nodes
    return Layer(*identity, "fault", math.inf, math.inf, stage="precision", detail=detail)
