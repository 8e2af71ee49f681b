"""Writes the page: one HTML file that holds its own style, script and data, and may load nothing else."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from string import Template

from tf2ir.export.files import replacing
from tf2ir.frontend.reader import Attempt
from tf2ir.inspection.boxes import Box, GraphBoxes, source_boxes
from tf2ir.inspection.inspector import Inspection
from tf2ir.inspection.text import page_sections
from tf2ir.ir import Node
from tf2ir.verification.report import STATUS_WORDS, Layer, Report

_DECADES_OF_HEAT = 4
_MOST_LISTED = 200
_SCRIPTS = ("page_layout.js", "page_drawing.js", "page.js")

Line = str | tuple[str, str]
"""Text, or text and the source's node that it leads to."""
Sections = list[tuple[str, Iterable[Line]]]


def write_page(path: str, inspection: Inspection) -> None:
    """The converted graph and the source's. The latter comes first where it shows why the model must be cut."""
    findings, search, runtime = inspection.findings, inspection.search, inspection.runtime or "Source"
    drawings, converted, source = {}, [], []
    if inspection.graph:
        converted = list(GraphBoxes(inspection.graph, search.last.attempt if search else None, runtime).boxes.values())
        drawings["Converted part" if findings.is_cut else "Converted"] = converted
    if search:
        source = source_boxes(search, converted)
        drawings = {runtime: source} | drawings if findings.is_cut else drawings | {runtime: source}
    refused = [(f"{box.title}  {box.name}", box.name) for box in source if box.facts.get("Refused")]
    cuts = [(f"{box.badge}: {box.name}", box.name) for box in source if box.badge.endswith("here")]
    sections: Sections = [
        ("why it is refused", (findings.problem or "").splitlines()),
        ("at these nodes", refused[:_MOST_LISTED] if findings.problem else []),
        ("where to cut", cuts),
    ]
    _write(path, findings.model, [*sections, *page_sections(findings)], drawings)


def write_verified_page(path: str, model: str, report: Report, attempt: Attempt) -> None:
    """The graph that was verified, with each node coloured by the error of the layer that it belongs to."""
    boxes = GraphBoxes(report.graph, attempt, report.runtime).boxes
    by_tensor = {layer.tensor: layer for layer in report.layers}
    by_node = {name: layer for layer in reversed(report.layers) for name in layer.nodes}
    members: dict[str, list[Box]] = {}
    for node, box in boxes.items():
        box.counted_as = ""
        if isinstance(node, Node) and node.operands:
            layer = by_tensor.get(node.origin.tensor or "") or by_node.get(node.origin.name)
            box.kind = layer.status if layer else "unchecked"
            if layer:
                _add_errors(box, layer, report.tolerance)
                members.setdefault(layer.tensor, []).append(box)
    for tensor, alike in members.items():  # the legend counts layers, as the summary does
        named = (box for box in alike if box.name == by_tensor[tensor].name and box.title.split()[0] != "transpose")
        next(named, alike[-1]).counted_as = STATUS_WORDS[by_tensor[tensor].status]
    if fault := report.first_fault:
        holders = [box for box in boxes.values() if fault.name in box.nodes]
        for box in sorted(holders, key=lambda box: (box.name != fault.name, not box.is_main, not box.counted_as))[:1]:
            _add_errors(box, fault, report.tolerance)
            box.kind, box.badge = "fault", "first fault"
    # Each paragraph of the report starts with its heading. The verdict is the last, and here comes first.
    paragraphs = (paragraph.partition(" ") for paragraph in re.split(r"\n(?=\S)", str(report)))
    *rest, verdict = ((heading, list(map(str.strip, text.splitlines()))) for heading, _, text in paragraphs)
    worst = sorted(report.layers, key=lambda layer: -layer.own_error)[:_MOST_LISTED]
    ranking = "worst layers", [(f"{layer.own_error:<8.2g} {layer.name} ({layer.op})", layer.name) for layer in worst]
    counts = [section for section in rest if section[0] == "layers"]
    sections: Sections = [verdict, *counts, ranking, *(section for section in rest if section not in counts)]
    _write(path, model, sections, {"Verified": list(boxes.values())})


def _add_errors(box: Box, layer: Layer, tolerance: float) -> None:
    box.badge = f"{layer.own_error:.2g}"
    if layer.own_error > 0 and tolerance > 0:
        box.heat = min(max(1 + math.log10(layer.own_error / tolerance) / _DECADES_OF_HEAT, 0), 1)
    errors = {
        "Compared as": f"{layer.name} ({layer.op}), at {layer.tensor}",
        "Error of its own": box.badge + layer.on_engines(),
        "Error in the whole run": f"{layer.error:.2g}",
        "Detail": layer.detail,
    }
    box.facts = errors | box.facts | errors


def _write(path: str, model: str, sections: Sections, drawings: Mapping[str, list[Box]]) -> None:
    data = {
        "model": model,
        "sections": [[heading, listed] for heading, lines in sections if (listed := list(lines))],
        "drawings": [
            {
                "title": title,
                "boxes": [vars(x) | {"facts": [fact for fact in x.facts.items() if fact[1]]} for x in boxes],
            }
            for title, boxes in drawings.items()
        ],
    }
    template, style, *scripts = (
        resources.files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.css", *_SCRIPTS)
    )
    script = "\n".join(['"use strict";', *scripts])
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


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
