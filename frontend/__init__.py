"""Reads models into the IR. A format's code is imported only when a source has that format."""

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from tf2ir.frontend.building.half_precision import read_for
from tf2ir.frontend.keras.files.detection import is_keras_file
from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Attempt, Reader
from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.errors import Option, Remedy, UsageError


class SourceFormat(NamedTuple):
    """`reader` names what makes a `Reader` from a source and the options. `lacks` names options that cannot apply."""

    name: str
    recognises: Callable[[object], bool]
    reader: str
    lacks: tuple[str, ...] = ()


def _is_tflite(source: object) -> bool:
    """A file is told by its content, or by its suffix, so that a damaged one gets this format's message."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source[4:8]) == b"TFL3"
    with contextlib.suppress(OSError, ValueError):  # TensorFlow's reader says what is wrong with a path.
        if isinstance(source, str | os.PathLike) and (path := Path(source)).is_file():
            with path.open("rb") as file:
                return file.read(8)[4:] == b"TFL3" or path.suffix.lower() == ".tflite"
    return False


READERS = [
    SourceFormat(
        "TFLite", _is_tflite, "tf2ir.frontend.tflite.reader:TfLiteReader", ("tag", "use_default", "ignore_default")
    ),
    SourceFormat("Keras", is_keras_file, "tf2ir.frontend.keras.reader:open_keras", ("use_default", "ignore_default")),
    SourceFormat("TensorFlow", lambda source: True, "tf2ir.frontend.tf_graph.opening:open_tensorflow"),
]
"""The first format that recognises a source reads it."""


def open_model(source: object, options: Options) -> Reader:
    """Read a path or a live object, whether or not it can be converted."""
    found = next(known for known in READERS if known.recognises(source))
    for name in found.lacks:
        if getattr(options, name):
            remedy = Remedy("leave out ", Option(name))
            raise UsageError(f"{name} does not apply to a {found.name} model", remedy=remedy)
    reader: Reader = resolve_name(found.reader)(source, options)
    return reader


def translated(reader: Reader, options: Options) -> tuple[Graph, Sequence[str | Remedy]]:
    """The model's graph, without the roundings that `precision` overrules, and what its user should know of it."""
    with read_for(options.precision):
        attempt = reader.attempt(options)
        return finished(reader, options, attempt), attempt.notes


def finished(reader: Reader, options: Options, attempt: Attempt) -> Graph:
    """An attempt's graph. If it is refused, the error has a remedy that was tried, where one can be found."""
    try:
        return attempt.finish()
    except ConversionError as error:
        from tf2ir.frontend.suggestions.search import add_tried_remedy

        add_tried_remedy(error, reader, options, attempt)
        raise
