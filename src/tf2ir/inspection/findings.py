"""What an inspection finds. These fields are the keys of `tf2ir inspect --json`."""

from dataclasses import dataclass, field

from tf2ir.frontend.tf_graph.sources.model import Endpoint
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
from tf2ir.inspection.advice import Blank
from tf2ir.inspection.costs import LayerCost
from tf2ir.ir import Node


@dataclass(frozen=True)
class Port:
    """An input or an output. A size is a number, a name or formula, or None; so is a shape of unknown rank."""

    name: str
    dtype: str
    shape: list[int | str | None] | None

    @classmethod
    def of(cls, name: str, value: Node | Endpoint) -> "Port":
        if isinstance(value, Node):
            return cls(name, str(value.dtype), [dim if isinstance(dim, int) else str(dim) for dim in value.shape])
        return cls(name, dtype_name(value.dtype), None if value.shape is None else list(value.shape))

    @property
    def type(self) -> str:
        if self.shape is None:
            return f"{self.dtype}, shape unknown"
        return f"{self.dtype} [{', '.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class SignatureEnds:
    inputs: list[Port]
    outputs: list[Port]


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
    """`problem` is why the model does not convert as asked, and `obstacle` why no command could be suggested."""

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
    stored_parameters: int | None = None
    tags: list[list[str]] = field(default_factory=list)
    signatures: dict[str, SignatureEnds] = field(default_factory=dict)
    signature: str | None = None
