"""What an inspection finds. These fields are the keys of `tf2ir inspect --json`."""

from dataclasses import dataclass, field

from tf2ir.frontend.reader import Port, SignaturePorts
from tf2ir.inspection.blanks import Blank
from tf2ir.inspection.costs import LayerCost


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
