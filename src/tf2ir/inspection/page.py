"""Writes the page: one HTML file that holds its own style, script and data, and may load nothing else."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from string import Template
from typing import Any

from tf2ir.export.files import replacing
from tf2ir.frontend.reader import Attempt
from tf2ir.inspection.boxes import Box, graph_boxes, source_boxes
from tf2ir.inspection.inspector import Inspection
from tf2ir.inspection.placement import place
from tf2ir.inspection.text import page_sections
from tf2ir.ir import Node
from tf2ir.verification.report import Layer, Report

_DECADES_OF_HEAT = 4


def write_page(path: str, inspection: Inspection) -> None:
    """The converted graph and TensorFlow's. The latter comes first where it shows why the model must be cut."""
    findings, search = inspection.findings, inspection.search
    drawings = {}
    if inspection.graph:
        drawings["Converted part" if findings.is_cut else "Converted"] = list(graph_boxes(inspection.graph).values())
    if search:
        source = {inspection.runtime: source_boxes(search)}
        drawings = source | drawings if findings.is_cut else drawings | source
    _write(path, findings.model, page_sections(findings), drawings)


def write_verified_page(path: str, model: str, report: Report, attempt: Attempt) -> None:
    """The graph that was verified, with each node coloured by the error of the layer that it belongs to."""
    boxes, nodes = graph_boxes(report.graph), {tensor.node: tensor for tensor in attempt.tensors.values()}
    layers = [*report.layers, *filter(None, [report.first_fault])]
    by_tensor = {layer.tensor: layer for layer in layers}
    by_node = {name: layer for layer in reversed(layers) for name in layer.nodes}
    for node, box in boxes.items():
        if isinstance(node, Node) and node.operands:
            origin = node.origin
            box.facts["TensorFlow nodes"] = "\n".join(
                f"{name} ({nodes[name].op})" if name in nodes else name for name in origin.nodes
            )
            _colour(box, by_tensor.get(origin.tensor or "") or by_node.get(origin.name), report)
    # Each paragraph of the report starts with its heading. The verdict is the last, and here comes first.
    *rest, verdict = (paragraph.partition(" ") for paragraph in re.split(r"\n(?=\S)", str(report)))
    sections = [(heading, map(str.strip, text.splitlines())) for heading, _, text in (verdict, *rest)]
    _write(path, model, sections, {"Verified": list(boxes.values())})


def _colour(box: Box, layer: Layer | None, report: Report) -> None:
    if layer is None:
        box.kind = "unchecked"
        return
    is_first = report.first_fault is not None and layer.tensor == report.first_fault.tensor
    box.kind = "fault" if is_first else layer.status
    box.badge = "first fault" if is_first else f"{layer.own_error if box.kind == 'fault' else layer.error:.1e}"
    if layer.error > 0 and report.tolerance > 0:
        box.heat = min(max(1 + math.log10(layer.error / report.tolerance) / _DECADES_OF_HEAT, 0), 1)
    errors = {
        "Compared as": f"{layer.name} ({layer.op}), at {layer.tensor}",
        "Error in the whole run": f"{layer.error:.2g}",
        "Error on TensorFlow's own inputs": f"{layer.own_error:.2g}",
        "Error on ONNX Runtime": "" if layer.onnx_error is None else f"{layer.onnx_error:.2g}",
        "Error on IREE": "" if layer.mlir_error is None else f"{layer.mlir_error:.2g}",
        "Detail": layer.detail,
    }
    box.facts = errors | box.facts


def _write(
    path: str, model: str, sections: Iterable[tuple[str, Iterable[str]]], drawings: Mapping[str, list[Box]]
) -> None:
    data = {
        "model": model,
        "sections": [[heading, text] for heading, lines in sections if (text := "\n".join(lines))],
        "drawings": [{"title": title, "boxes": _placed(boxes)} for title, boxes in drawings.items()],
    }
    template, style, script = (
        resources.files(__package__).joinpath(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    page = Template(template).substitute(
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
        # With no "<" in it, no name can end the element that holds the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),
    )
    with replacing(path) as file:
        file.write(page.encode())


def _placed(boxes: list[Box]) -> list[dict[str, Any]]:
    return [
        vars(box) | {"row": row, "column": column, "facts": [fact for fact in box.facts.items() if fact[1]]}
        for box, (row, column) in zip(boxes, place([box.sources for box in boxes]), strict=True)
    ]


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
