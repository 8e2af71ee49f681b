"""Marks the guesses in a suggestion, which only the user can confirm."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.suggestions.cuts import Cutter
from tf2ir.frontend.suggestions.search import Search


@dataclass(frozen=True)
class Blank:
    """A value in the command that the file cannot fill. `choices` start with the one that was tried."""

    marker: str
    meaning: str
    choices: list[str]


def with_blanks(search: Search, signatures: Sequence[str]) -> tuple[Options, list[Blank]]:
    """The advised options with a marker for each guess. `signatures` are those to choose from, if there is a choice."""
    options = search.last.options
    blanks: list[Blank] = []

    def blank(word: str, meaning: str, choices: Iterable[str]) -> str:
        taken = sum(other.marker.startswith(f"<{word}") for other in blanks)
        blanks.append(Blank(f"<{word}{taken + 1 if taken else ''}>", meaning, list(dict.fromkeys(choices))))
        return blanks[-1].marker

    signature = blank("SIGNATURE", "the signature to convert", signatures) if signatures else options.signature
    inputs: dict[str, GivenShape | None] = {}
    for name, shape in (options.inputs or {}).items():
        shown = blank("INPUT", "where to start, after what is not supported", [name]) if name in search.starts else name
        if name in search.shapes:
            why, shapes = search.shapes[name]
            texts = (",".join("-1" if size is None else str(size) for size in choice) for choice in shapes)
            shape = (blank("SHAPE", f"the shape of {name}, {why}", texts),)
        inputs[shown] = shape
    outputs = options.outputs
    if search.outputs_were_cut:
        choices = [",".join(outputs or ()), ",".join(Cutter(search.last.attempt).last_layers())]
        outputs = (blank("OUTPUTS", "where to stop, before what is not supported", filter(None, choices)),)
    return replace(options, signature=signature, inputs=inputs, outputs=outputs), blanks
