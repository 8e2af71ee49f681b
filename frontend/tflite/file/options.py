"""Reads an operator's options by the schema's table of their fields."""

from typing import Any

from tf2ir.frontend.tflite.file.flatbuffer import Table, damaged
from tf2ir.wire.tflite_schema import ENUMS, OPTIONS


def named(names: list[str], number: int, what: str) -> str:
    if number < 0:
        raise damaged(f"{what} has the number {number}")
    return names[number] if number < len(names) else f"unknown_{number}"


def read_options(op: str, kind: int, table: Table | None) -> tuple[dict[str, Any], bool]:
    """Read an op's options, and whether the file has unknown ones. Without their table, LiteRT takes all as zero."""
    own_kind, fields = OPTIONS.get(op, (kind, []))
    table = table if kind == own_kind else None
    options: dict[str, Any] = {}
    for slot, (name, code, default, is_redundant) in enumerate(fields):
        if is_redundant:
            continue
        if code == "s":
            options[name] = table.text(slot) if table else ""
        elif code[0] == "*":
            options[name] = table.vector(slot, code[1]).tolist() if table else []
        else:
            number = table.number(slot, code, default) if table else 0
            options[name] = named(ENUMS[name], number, f"the option {name}") if name in ENUMS else number
    return options, table is not None and table.has_slots_from(len(fields))
