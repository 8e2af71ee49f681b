"""What an inspection finds, with its guesses marked. The fields are the keys of `tf2ir inspect --json`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.frontend.reader import Port, SignaturePorts, Vocabulary
from tf2ir.frontend.suggestions.cuts import Cutter
from tf2ir.frontend.suggestions.search import Search
from tf2ir.inspection.costs import LayerCost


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


@dataclass(frozen=True)
class OpCount:
    """How many of the nodes that the outputs need have an op, and the first of them."""

    op: str
    count: int
    supported: bool
    first: str


@dataclass(frozen=True)
class KeptTranspose:
    name: str
    order: list[int]
    type: str
    reason: str


@dataclass(frozen=True)
class Converted:
    """The graph that the suggested command gives. Multiply-adds are counted for inputs of the shapes `counted_at`."""

    inputs: list[Port]
    outputs: list[Port]
    nodes: int
    parameters: int
    multiply_adds: int | None
    counted_at: dict[str, list[int]] | None
    layers: list[LayerCost]
    transposes: list[KeptTranspose]
    conditions: list[str]


@dataclass(frozen=True)
class Suggestion:
    """`command` may hold the markers of `blanks`. `filled_command` has their first choices, and was tried."""

    command: str
    blanks: list[Blank]
    filled_command: str


@dataclass(frozen=True)
class Findings:
    """`problem` is why the model does not convert as asked, and `obstacle` why no command could be suggested.

    `why_no_cut` says why no part of it is suggested either.
    """

    model: str
    format: str
    inputs: list[Port]
    outputs: list[Port]
    ops: list[OpCount]
    converted: Converted | None
    suggestion: Suggestion | None
    problem: str | None
    obstacle: str | None
    is_cut: bool = False
    has_state: bool = False
    stored_parameters: int | None = None
    tags: list[list[str]] = field(default_factory=list)
    signatures: dict[str, SignaturePorts] = field(default_factory=dict)
    signature: str | None = None
    why_no_cut: str | None = None
    vocabularies: list[Vocabulary] = field(default_factory=list)
