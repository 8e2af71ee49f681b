"""Tells whether a path holds a Keras model, and in which form."""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal

SUFFIXES = (".keras", ".h5", ".hdf5")
Form = Literal["h5", "archive", "tfjs"]


def is_keras_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and form_of(Path(source)) is not None


def form_of(path: Path) -> Form | None:
    """By its content, or by its suffix, so that a damaged file gets this format's message."""
    with contextlib.suppress(OSError, ValueError):  # TensorFlow's reader says what is wrong with a path
        if path.is_dir():
            if (path / "config.json").is_file() and (path / "metadata.json").is_file():
                return "archive"
            is_graph = any(path.glob("saved_model.pb*")) or any(path.glob("*.meta"))
            return None if is_graph else form_of(path / "model.json")
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(64)
            if head.startswith(b"PK\x03\x04"):
                return "archive" if path.suffix.lower() in SUFFIXES or b"metadata.json" in head else None
            if head.startswith(b"\x89HDF") or path.suffix.lower() in SUFFIXES:
                return "h5"
            if path.suffix.lower() == ".json" or re.match(rb"(\xef\xbb\xbf)?\s*\{", head):
                return "tfjs" if _lists_layers(path) else None
    return None


def _lists_layers(path: Path) -> bool:
    from tf2ir.frontend.tf_graph.sources.tfjs import MAX_JSON_BYTES
    from tf2ir.frontend.tf_graph.sources.tfjs_weights import unpacked
    from tf2ir.ir import ConversionError

    with contextlib.suppress(ConversionError):
        text = unpacked(path, MAX_JSON_BYTES)
        return b'"layers-model"' in text or (b'"class_name"' in text and b'"graph-model"' not in text)
    return False
