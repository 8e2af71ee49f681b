"""Colours the boxes of a graph by what `verify` found."""

import math
from collections import defaultdict

from tf2ir.frontend.reader import Attempt
from tf2ir.inspection.boxes import Box, GraphBoxes
from tf2ir.ir import Node
from tf2ir.verification.matching import find_matches
from tf2ir.verification.report import STATUS_WORDS, Layer, Report

_DECADES_OF_HEAT = 4


def verified_boxes(report: Report, attempt: Attempt) -> tuple[list[Box], dict[str, Box]]:
    """All the boxes, and by its tensor the one that stands for each layer: it alone is counted, and may be red."""
    graph, layers = report.compared_graph or report.graph, {layer.tensor: layer for layer in report.layers}
    matches = [match for match in find_matches(graph, attempt, layers) if match.tensor in layers]
    drawn = GraphBoxes(graph, attempt, report.runtime, {match.node for match in matches})
    for node, box in drawn.boxes.items():
        box.counted_as = ""
        if isinstance(node, Node) and node.operands and not box.holds_bodies:
            box.kind = "unchecked"
    members: dict[str, list[Node]] = defaultdict(list)
    for match in matches:
        members[match.tensor] += filter(drawn.boxes.__contains__, match.steps)

    fault, leaders = report.first_fault, {}
    at_fault = drawn.leaders.get(fault.name) if fault else None
    for tensor, nodes in members.items():
        layer, boxes = layers[tensor], [drawn.boxes[node] for node in nodes]
        leader = drawn.leader(layer.name, nodes)
        if layer.name not in leader.nodes:  # A pass removed the node that the layer is named after.
            leader.name, leader.nodes = layer.name, [layer.name, *leader.nodes]
        if fault and (fault.name, fault.tensor) == (layer.name, tensor):
            at_fault = leader
        elif at_fault in boxes and layer.status == "fault":
            leader = at_fault or leader
        for box in boxes:
            box.kind = "suspect" if layer.status == "fault" else layer.status
            _add_errors(box, layer, report.tolerance)
        leader.kind, leader.counted_as = layer.status, STATUS_WORDS[layer.status]
        leader.badge, leaders[tensor] = f"{worst_error(layer):.2g}", leader
    if fault and (at_fault := at_fault or leaders.get(fault.tensor) or drawn.boxes.get(fault.tensor)):
        _add_errors(at_fault, fault, report.tolerance)
        at_fault.kind, at_fault.badge = "fault", "first fault"
    return list(drawn.boxes.values()), leaders


def worst_error(layer: Layer) -> float:
    """The error of a layer alone. One that is at fault may be so only in an exported file."""
    return max([layer.own_error, *layer.file_errors.values()]) if layer.status == "fault" else layer.own_error


def _add_errors(box: Box, layer: Layer, tolerance: float) -> None:
    if layer.own_error > 0 and tolerance > 0:
        box.heat = min(max(1 + math.log10(layer.own_error / tolerance) / _DECADES_OF_HEAT, 0), 1)
    errors = {
        "Compared as": f"{layer.name} ({layer.op}), at {layer.tensor}",
        "Error of its own": f"{layer.own_error:.2g} on NumPy{layer.on_engines()}",
        "Error in the whole run": f"{layer.error:.2g}",
        "Detail": layer.detail,
        "Lies in": layer.place(),
    }
    box.facts = errors | box.facts | errors
