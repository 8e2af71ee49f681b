"""The text files that lookup tables are filled from. Only those inside the model's folder are read."""

from pathlib import Path

import numpy as np

from tf2ir.frontend.tf_graph.sources.stored import read_head
from tf2ir.frontend.tf_graph.sources.tensors import Array
from tf2ir.ir.errors import ConversionError

WHOLE_LINE, LINE_NUMBER = -2, -1
"""What a key or a value may be, besides a column."""


def find_asset(model_file: Path | None, name: str) -> Path:
    """Resolve a file's name, which counts from the folder of the file that holds the graph."""
    if model_file is None:
        raise ConversionError(f"a model in memory has no folder to read {name!r} from; convert its SavedModel")
    path = model_file.parent / name
    # In a download cache, the model and its assets are all links into one other folder.
    folders = model_file.parent.resolve(), model_file.resolve().parent
    if "\0" in name or not any(map(path.resolve().is_relative_to, folders)):
        raise ConversionError(f"the file {name!r} lies outside the model's folder; export a SavedModel with its assets")
    if not path.is_file():
        raise ConversionError(f"the file {name!r} is missing; copy the model's whole folder")
    return path


def read_lines(path: Path, count: int) -> list[bytes]:
    """Read the first `count` lines, or all for -1. TensorFlow skips carriage returns, and refuses an empty line."""
    read_head(path)
    lines = path.read_bytes().replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if len(lines) < count:
        raise ConversionError(f"{path.name} has {len(lines):,} lines, but the table expects {count:,}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise ConversionError(f"line {lines.index(b'') + 1} of {path.name} is empty; take it out")
    return lines


def column_of(lines: list[bytes], index: int, delimiter: bytes, dtype: str, offset: int) -> Array:
    """Parse a column, the whole lines, or their numbers from `offset`."""
    if index == LINE_NUMBER and dtype == "int64":
        return np.arange(len(lines), dtype=np.int64) + offset
    if (index < 0 and index != WHOLE_LINE) or len(delimiter) != 1:
        raise ConversionError(f"column {index} of {dtype} with the delimiter {delimiter!r} cannot be read")
    parse = bytes if dtype == "string" else float if dtype.startswith("float") else int
    values = []
    try:
        for line in lines:
            values.append(parse(line if index == WHOLE_LINE else line.split(delimiter)[index]))
        return np.array(values, object if dtype == "string" else dtype)
    except (IndexError, ValueError):
        where = "" if index == WHOLE_LINE else f" in column {index}"
        raise ConversionError(f"line {len(values) + 1}, {lines[len(values)][:80]!r}, has no {dtype}{where}") from None
    except (OverflowError, TypeError):
        raise ConversionError(f"its values do not fit {dtype}") from None
