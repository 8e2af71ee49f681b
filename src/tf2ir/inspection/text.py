"""The findings as a report for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tf2ir.frontend.reader import Port, QuantizationInfo
from tf2ir.inspection.findings import Converted, Findings

_WIDTH = 100
_INDENT = 12
_FEW = 10

Section = tuple[str, Iterable[str]]


def report(findings: Findings, all_rows: bool = False) -> str:
    """A heading for each section, with its lines beside it. Long lists are shortened unless `all_rows` is set."""
    sections = [*_sections(findings, all_rows), ("convert", _suggestion(findings))]
    return "\n".join(
        f"{'' if index else heading:{_INDENT}}{line}".replace("\n", r"\n").rstrip()
        for heading, lines in sections
        for index, line in enumerate(lines)
    )


def page_sections(findings: Findings) -> list[Section]:
    """The same for the page, whole, with the command first and the longest table last."""
    sections = [("convert", _suggestion(findings)), *_sections(findings, all_rows=True, width=1 << 30)]
    sections = [section for section in sections if section[0] != "problem"]
    return sorted(sections, key=lambda section: section[0] == "layers")


def _sections(findings: Findings, all_rows: bool, width: int = _WIDTH - _INDENT) -> Iterator[Section]:
    converted, most = findings.converted, None if all_rows else _FEW
    stored = f", {findings.stored_parameters:,} parameters" if findings.stored_parameters else ""
    yield "model", [f"{findings.model}: {findings.format}{stored}"]
    yield "tags", [",".join(tags) for tags in findings.tags]
    yield "signatures", _shortened(list(_signatures(findings)), most)
    yield "inputs", _shortened(_ports(findings.inputs), most)
    yield "outputs", _shortened(_ports(findings.outputs), most)
    # A space that cannot break keeps each count with its op.
    listed = ", ".join(f"{op.count}\N{NO-BREAK SPACE}{op.op}" for op in findings.ops if op.supported)
    yield "ops", [line.replace("\N{NO-BREAK SPACE}", " ") for line in textwrap.wrap(listed, width)]
    yield "UNSUPPORTED", [f"{op.count} {op.op}, as in {op.first}" for op in findings.ops if not op.supported]
    tables = [f"{len(x.keys):,} entries for {x.tensor}; --json lists them" for x in findings.vocabularies]
    yield "vocabulary", _shortened(tables, most)
    # Otherwise the ops above, or the flags of the command, say what the problem is.
    if findings.problem and all(op.supported for op in findings.ops) and (findings.is_cut or findings.obstacle):
        yield "problem", findings.problem.splitlines()
    if converted:
        if findings.is_cut:
            lines = [f"from {line}" for line in _ports(converted.inputs)]
            yield "part", _shortened(lines + [f"to   {line}" for line in _ports(converted.outputs)], most)
        yield "layers", _layers(converted, most)
        count = [str(len(converted.transposes))] if width > _WIDTH else []  # the page's legend counts them too
        yield (
            "transposes",
            count + _shortened([f"{t.order}: {t.reason}" for t in converted.transposes], most) or ["none"],
        )
        yield "conditions", _shortened([textwrap.shorten(line, 400) for line in converted.conditions], most and 3)


def _shortened(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most} more; --all lists them"]


def _signatures(findings: Findings) -> Iterator[str]:
    for key, signature in findings.signatures.items():
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (signature.inputs, signature.outputs))
        is_shown = key == findings.signature and len(findings.signatures) > 1
        yield f"{key}: {inputs} -> {outputs}{'  (shown below)' if is_shown else ''}"


def show_type(port: Port) -> str:
    if port.shape is None:
        return f"{port.dtype}, shape unknown" if port.dtype else "type unknown"
    text = f"{port.dtype} [{', '.join('?' if size is None else str(size) for size in port.shape)}]"
    return f"{text}, {show_quantization(port.levels)}" if port.levels else text


def show_quantization(quantization: QuantizationInfo) -> str:
    """Parameters that differ by channel are given as their range."""
    parts = [
        f"{name} {min(values):.6g}" + f" to {max(values):.6g}" * (min(values) != max(values))
        for name, values in (("scale", quantization.scales), ("zero point", quantization.zero_points))
        if values
    ]
    is_per_axis = len(quantization.scales) > 1 and quantization.axis is not None
    return ", ".join(parts + [f"along axis {quantization.axis}"] * is_per_axis)


def _ports(ports: Sequence[Port]) -> list[str]:
    return _columns([(port.name, show_type(port)) for port in ports], "<<")


def _layers(converted: Converted, most: int | None) -> Iterator[str]:
    layers = converted.layers
    if not layers:
        return
    total = f"{len(layers)} with {converted.parameters:,} parameters"
    if converted.counted_at is not None:
        shapes = ", ".join(map(str, converted.counted_at.values()))
        least = "at least " * any(layer.multiply_adds is None for layer in layers)
        total += f" and {least}{converted.multiply_adds:,} multiply-adds{f' for {shapes}' if shapes else ''}"
    yield total
    if most is not None and len(layers) > 2 * most:
        yield f"the {most} with the most work follow; --all lists every one"
        heaviest = sorted(range(len(layers)), key=lambda k: -(layers[k].multiply_adds or layers[k].parameters))
        layers = [layers[index] for index in sorted(heaviest[:most])]
    rows = [("parameters", "multiply-adds", "op", "name")]
    rows += (
        (f"{x.parameters:,}", "?" if x.multiply_adds is None else f"{x.multiply_adds:,}", x.op, x.name) for x in layers
    )
    yield from _columns(rows, ">><<")


def _columns(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    widths = [min(max(map(len, column)), _WIDTH // 2) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths, strict=True)).rstrip()
        for row in rows
    ]


def _suggestion(findings: Findings) -> Iterator[str]:
    suggestion = findings.suggestion
    if suggestion is None:
        is_repeated = findings.obstacle == findings.problem
        yield "no command was found that converts the network or a part of it" + ("" if is_repeated else ":")
        yield from () if is_repeated else (findings.obstacle or "").splitlines()
        yield from filter(None, [findings.why_no_cut])
        return
    yield suggestion.command
    if findings.has_state:
        yield "  It has state: --expose-state hands that to the caller; --fresh-state starts each call from the file's."
    for blank in suggestion.blanks:
        yield f"  {blank.marker} is {blank.meaning}. Likely:"
        yield from (f"      {choice or '(nothing: a scalar)'}" for choice in blank.choices)
    if suggestion.blanks:
        yield "With the first choices, this converts:"
        yield suggestion.filled_command
