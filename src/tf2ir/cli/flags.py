"""Writes the options of the Python interface as flags that can be pasted into a POSIX shell."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tf2ir.ir.errors import Option

_OTHER_NAMES = {"constants": "const", "feeds": "feed", "signature": "signature_def"}
_WITH_UNDERSCORES = ("use_default", "ignore_default")
_BLANKS = {"inputs": "NAME[SIZES]", "constants": "NAME=VALUE", "feeds": "FILE", "signature": "KEY", "opset": "N"}


class ObjectsOfFile(dict[str, Any]):
    """The value of `custom_objects`, with the file that it came from."""

    def __init__(self, path: str, objects: Mapping[str, Any]) -> None:
        super().__init__(objects)
        self.path = path


def as_flag(option: Option) -> str:
    """An option's flag with its value. A flag that takes one pair at a time is repeated."""
    name, value = option.name, option.value
    flag = "--" + _OTHER_NAMES.get(name, name if name in _WITH_UNDERSCORES else name.replace("_", "-"))
    if value is None or value is True:
        return flag
    if isinstance(value, ObjectsOfFile):
        return f"{flag} {quoted(value.path)}"
    if name == "custom_objects":
        return f"{flag} FILE.py, where that file sets {option}"
    # A value that starts with a dash would be read as a flag of its own.
    return " ".join(f"{flag}{'=' if text.startswith('-') else ' '}{quoted(text)}" for text in _texts(name, value))


def quoted(word: str) -> str:
    """Control characters are written as escapes, since a terminal neither shows nor pastes them faithfully."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in data) + "'"


def _texts(name: str, value: Any) -> list[str]:
    if value is ...:
        return [_BLANKS.get(name, "NAMES" if name.endswith(("puts", "nchw", "nhwc", "default")) else name.upper())]
    if isinstance(value, Mapping):
        if name == "inputs":
            return [",".join(key + _shape(shape) for key, shape in value.items())]
        return [f"{key}={'FILE' if name == 'feeds' else _constant(item)}" for key, item in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [",".join("NAME" if item is ... else str(item) for item in value)]
    return [str(value)]


def _shape(shape: Any) -> str:
    if shape is None or shape is ...:
        return "" if shape is None else "[SIZES]"
    return f"[{','.join('-1' if size is None else 'SIZE' if size is ... else str(size) for size in shape)}]"


def _constant(value: Any) -> str:
    """A string is taken to be formatted already."""
    if value is ... or isinstance(value, str):
        return "VALUE" if value is ... else value
    import json

    return json.dumps(np.asarray(value).tolist(), separators=(",", ":"))
