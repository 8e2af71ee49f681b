"""Shows a graph at a prompt and in a notebook: its inputs, outputs and ops, in a bounded space."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from html import escape
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tf2ir.ir.graph import Graph, Node

_MOST_IN_A_LINE = 4
_MOST_IN_A_TABLE = 12
_MOST_OPS = 40
_MOST_CHARACTERS = 100


def to_line(graph: Graph) -> str:
    def listed(values: Mapping[str, Node]) -> str:
        first = islice(values.items(), _MOST_IN_A_LINE)
        pairs = [f"{_short(name)!r}: {_short(str(node.type))}" for name, node in first]
        return "{" + ", ".join(pairs + _rest(len(values), _MOST_IN_A_LINE)) + "}"

    return f"<Graph of {len(graph.nodes)} nodes: {listed(graph.inputs)} -> {listed(graph.outputs)}>"


def to_html(graph: Graph) -> str:
    """A table. Names come from the model, so each text in it is escaped."""
    rows = []
    for heading, values in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        listed = [[_code(name), _code(str(node.type))] for name, node in islice(values.items(), _MOST_IN_A_TABLE)]
        listed += [[rest] for rest in _rest(len(values), _MOST_IN_A_TABLE)]
        rows += [_row("" if index else heading, cells) for index, cells in enumerate(listed or [["none"]])]
    counts = Counter(_kinds(graph))
    ops = [f"{count:,}&nbsp;{_code(kind)}" for kind, count in counts.most_common(_MOST_OPS)]
    rows.append(_row("Ops", [", ".join(ops + _rest(len(counts), _MOST_OPS)) or "none"]))
    return f"<table><caption>Graph of {len(graph.nodes):,} nodes</caption>{''.join(rows)}</table>"


def _kinds(graph: Graph) -> Iterator[str]:
    """The op of each node that has operands, in bodies too."""
    for node in graph.nodes:
        for body in node.op.bodies:
            yield from _kinds(body)
        if node.operands:
            yield node.kind


def _row(heading: str, cells: list[str]) -> str:
    style, span = 'style="text-align: left; vertical-align: top"', 2 // len(cells)
    return f"<tr><th {style}>{heading}</th>{''.join(f'<td colspan={span} {style}>{cell}</td>' for cell in cells)}</tr>"


def _code(text: str) -> str:
    # Notebooks do not typeset dollar signs as mathematics inside this element.
    return f"<code>{escape(_short(text))}</code>"


def _short(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}...{text[-half:]}"


def _rest(count: int, shown: int) -> list[str]:
    return [f"and {count - shown:,} more"] if count > shown else []
