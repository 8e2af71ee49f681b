"""Writes the page: one HTML file that holds its own style, script and data, and may load nothing else."""

import base64
import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from itertools import groupby
from operator import itemgetter
from string import Template

from tf2ir.export.files import replacing
from tf2ir.frontend.reader import Attempt
from tf2ir.inspection.boxes import Box, GraphBoxes
from tf2ir.inspection.inspector import Inspection
from tf2ir.inspection.source_boxes import source_boxes
from tf2ir.inspection.text import page_sections
from tf2ir.inspection.verified_boxes import verified_boxes, worst_error
from tf2ir.verification.report import Report

_MOST_LISTED = 200
_SCRIPTS = ("page_layout.js", "page_drawing.js", "page_search.js", "page.js")

Line = str | tuple[str, Box]
"""Text, or text and the box that it leads to."""
Sections = list[tuple[str, Iterable[Line]]]


def write_page(path: str, inspection: Inspection) -> None:
    """The converted graph and the source's. The latter comes first where it shows why the model must be cut."""
    findings, search, runtime = inspection.findings, inspection.search, inspection.runtime or "Source"
    drawings, leaders, source = {}, {}, []
    if inspection.graph:
        converted = GraphBoxes(inspection.graph, search.last.attempt if search else None, runtime)
        drawings["Converted part" if findings.is_cut else "Converted"], leaders = (
            list(converted.boxes.values()),
            converted.leaders,
        )
    if search:
        source = source_boxes(search, leaders)
        drawings = {runtime: source} | drawings if findings.is_cut else drawings | {runtime: source}
    refused = [(f"{box.title}  {box.name}", box) for box in source if box.facts.get("Refused")]
    cuts = [(f"{box.badge}: {box.name}", box) for box in source if box.badge.endswith("here")]
    sections: Sections = [
        ("why it is refused", (findings.problem or "").splitlines()),
        ("at these nodes", refused[:_MOST_LISTED] if findings.problem else []),
        ("where to cut", cuts),
    ]
    _write(path, findings.model, [*sections, *page_sections(findings)], drawings)


def write_verified_page(path: str, model: str, report: Report, attempt: Attempt) -> None:
    """The graph that was verified, with each node coloured by the error of the layer that it belongs to."""
    boxes, leaders = verified_boxes(report, attempt)
    # Each paragraph of the report starts with its heading. The verdict is the last, and here comes first.
    paragraphs = (paragraph.partition(" ") for paragraph in re.split(r"\n(?=\S)", str(report)))
    *rest, verdict = ((heading, list(map(str.strip, text.splitlines()))) for heading, _, text in paragraphs)
    grouped = [(heading, [x for _, lines in alike for x in lines]) for heading, alike in groupby(rest, itemgetter(0))]
    first = [section for section in grouped if section[0] in ("layers", "warning")]
    others = [section for section in grouped if section not in first]
    _write(path, model, [verdict, *first, ("worst layers", _ranking(report, leaders)), *others], {"Verified": boxes})


def _ranking(report: Report, leaders: Mapping[str, Box]) -> Iterator[Line]:
    """The faults in the graph's order, and then the other layers from the largest error."""
    ranked = sorted(report.layers, key=lambda layer: -math.inf if layer.status == "fault" else -layer.own_error)
    names = Counter(layer.name for layer in ranked)
    for layer in ranked[:_MOST_LISTED]:
        result = f", at {layer.tensor}" if names[layer.name] > 1 else ""
        yield f"{worst_error(layer):<8.2g} {layer.name} ({layer.op}){result}", leaders[layer.tensor]
    if len(ranked) > _MOST_LISTED:
        yield f"and {len(ranked) - _MOST_LISTED:,} more"


def _write(path: str, model: str, sections: Sections, drawings: Mapping[str, list[Box]]) -> None:
    places = {box: (tab, index) for tab, boxes in enumerate(drawings.values()) for index, box in enumerate(boxes)}
    linked = (
        (heading, [line if isinstance(line, str) else [line[0], *places[line[1]]] for line in lines])
        for heading, lines in sections
    )
    data = {
        "model": model,
        "sections": [section for section in linked if section[1]],
        "drawings": [{"title": title, "boxes": list(map(_as_data, boxes))} for title, boxes in drawings.items()],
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


def _as_data(box: Box) -> dict[str, object]:
    stated = {key: [fact for fact in getattr(box, key).items() if fact[1]] for key in ("settings", "facts")}
    return vars(box) | stated


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
