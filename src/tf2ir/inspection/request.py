"""A model with the options to convert it by, and the command that spells them."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.tf_graph.boundary.input_shapes import show_shape


@dataclass(frozen=True)
class Request:
    """The arguments of `convert`. `constant_texts` holds each of `constants` as --const takes it."""

    path: str
    inputs: Mapping[str, GivenShape | None] | None = None
    outputs: Sequence[str] | None = None
    constants: Mapping[str, Any] | None = None
    constant_texts: Mapping[str, str] = field(default_factory=dict)
    signature: str | None = None
    tag: str | None = None
    use_default: Sequence[str] = ()
    ignore_default: Sequence[str] = ()

    @property
    def options(self) -> Options:
        return Options.of(
            self.inputs, self.outputs, self.constants, self.signature, self.use_default, self.ignore_default
        )

    def command(self) -> str:
        """The line to paste into a POSIX shell."""
        inputs = (name + ("" if shape is None else show_shape(shape)) for name, shape in (self.inputs or {}).items())
        flags = [
            ("-o", f"{Path(self.path).absolute().stem or 'model'}.onnx"),
            ("--tag", self.tag),
            ("--signature_def", self.signature),
            ("--inputs", ",".join(inputs)),
            ("--outputs", ",".join(self.outputs or ())),
            *(("--const", f"{name}={text}") for name, text in self.constant_texts.items()),
            ("--use_default", ",".join(self.use_default)),
            ("--ignore_default", ",".join(self.ignore_default)),
        ]
        words = ["tf2ir", "convert", f"./{self.path}" if self.path.startswith("-") else self.path]
        for flag, value in flags:
            if value:  # a value that starts with a dash would be read as a flag of its own
                words += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        return " ".join(map(_quoted, words))

    def unspellable_names(self) -> list[str]:
        """The names that hold a character at which the command line splits its values."""
        names = {",[]": self.inputs, ",": self.outputs, "=": self.constant_texts}
        return [
            name
            for separators, listed in names.items()
            for name in listed or ()
            if name != name.strip() or not set(name).isdisjoint(f"{separators}\0")
        ]


def _quoted(word: str) -> str:
    """Control characters are written as escapes, since a terminal neither shows nor pastes them faithfully."""
    if word.isprintable():
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}" for byte in data) + "'"
