"""Reads models into the IR. A format's code is imported only when a source has that format."""

import contextlib
import os
from pathlib import Path
from typing import Any

from tf2ir.frontend.options import Options
from tf2ir.frontend.reader import Attempt, Reader
from tf2ir.ir import ConversionError, Graph

__all__ = ["finished", "import_model", "open_model"]

_IN_ORDER = ("inputs", "outputs", "constants", "signature", "tag", "use_default", "ignore_default")


def open_model(source: object, options: Options) -> Reader:
    """Read a path or a live object, whether or not it can be converted."""
    if isinstance(source, str | os.PathLike) and _is_tflite(Path(source)):
        from tf2ir.frontend.tflite.reader import TfLiteReader

        return TfLiteReader(Path(source), os.fsdecode(source))
    from tf2ir.frontend.tf_graph.reader import TensorFlowReader

    return TensorFlowReader(source, options)


def _is_tflite(path: Path) -> bool:
    """By its content, or by its suffix, so that a damaged file gets that format's message."""
    with contextlib.suppress(OSError, ValueError):  # TensorFlow's reader says what is wrong with a path
        if path.is_file():
            with path.open("rb") as file:
                return file.read(8)[4:] == b"TFL3" or path.suffix.lower() == ".tflite"
    return False


def import_model(source: object, *arguments: Any, **keywords: Any) -> Graph:
    """Import a model as it is, with no passes and no change of layout. The arguments are those of `convert`."""
    options = Options.of(**dict(zip(_IN_ORDER, arguments, strict=False)), **keywords)
    reader = open_model(source, options)
    return finished(reader, options, reader.attempt(options))


def finished(reader: Reader, options: Options, attempt: Attempt) -> Graph:
    """An attempt's graph. If it is refused, the error has a remedy that was tried, where one can be found."""
    try:
        return attempt.finish()
    except ConversionError as error:
        from tf2ir.frontend.suggestions.remedies import add_tried_remedy

        add_tried_remedy(error, reader, options, attempt)
        raise
