"""What every format offers. This is all that the API, `inspect` and `verify` know of one.

A tensor is named by the text that `Origin.tensor` holds and that `inputs` and `outputs` take; a node, by that in
`Origin.nodes`.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Literal

from tf2ir.frontend.options import GivenShape, Options
from tf2ir.ir import ConversionError, Graph, Node
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.frozen import frozen
from tf2ir.ir.tensor_type import Array

Role = Literal["input", "pinned", "weight", "layer", "quantiser", "copy", "shape", "split", "pack", "carry", "other"]
"""A layer is a conv or a matrix product. A quantiser quantises its first source, and a copy has that one's
value. A shape reads only sizes, a split takes a tensor apart, a pack makes one dense tensor of what unsupported
preprocessing left as a list or in ragged or sparse form, and a carry hands a value to a loop's next iteration."""


@frozen
class QuantizationInfo:
    """An integer `q` stands for `scale * (q - zero_point)`. Both are single, or one for each index along `axis`."""

    scales: list[float]
    zero_points: list[int]
    axis: int | None = None


@frozen
class Port:
    """A named type. A size is a number, a name or formula, or None; so is a shape of unknown rank."""

    name: str
    dtype: str
    shape: list[int | str | None] | None
    levels: QuantizationInfo | None = None

    @classmethod
    def of(cls, name: str, node: Node) -> "Port":
        return cls(name, str(node.dtype), [dim if isinstance(dim, int) else str(dim) for dim in node.shape])


@frozen
class SignaturePorts:
    inputs: list[Port]
    outputs: list[Port]


@frozen
class SourceTensor:
    """One result of a source's node, with the tensors that it is computed from.

    `refusal` is why its node was not translated. `body` names the outermost loop or data-dependent branch around it.
    """

    node: str
    op: str
    role: Role
    sources: Sequence[str]
    is_supported: bool = True
    refusal: str = ""
    body: str = ""


@frozen
class Vocabulary:
    """A table with strings, as the lookup that gives `tensor` reads it. `default` is None if it is not constant."""

    tensor: str
    keys: list[Any]
    values: list[Any]
    default: Any

    @classmethod
    def of(cls, tensor: str, keys: Array, values: Array, default: Array | None) -> "Vocabulary":
        def listed(array: Array) -> list[Any]:
            return [x.decode(errors="surrogateescape") if isinstance(x, bytes) else x for x in array.tolist()]

        otherwise = listed(default.reshape(1))[0] if default is not None and default.size == 1 else None
        return cls(tensor, listed(keys), listed(values), otherwise)


class NoReferenceError(ConversionError):
    """Nothing that is installed computes a model independently of tf2ir. The message says what would."""


class Reference(ExitStack):
    """The source's own runtime. `notes` and `warnings` gather, as ordered sets, what a report should say of it."""

    lacking = ""
    """Why a match proves nothing, if part of the source's meaning is only tf2ir's own reading of it."""
    bfloat16_tensors: Collection[str] = ()
    """Their values are given as float32."""
    foreign_nodes: Collection[str] = ()
    """Their format gives them a meaning that this runtime cannot compute."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}

    @abstractmethod
    def run(self, given: Mapping[str, Array], wanted: Collection[str]) -> Mapping[str, Array]:
        """The wanted tensors, from fresh state. It must give the outputs, and leaves out the others that it cannot.

        `given` holds the inputs' tensors, and perhaps inner ones, to be taken in place of what the model computes.
        """

    def run_on_other_kernels(
        self, given: Mapping[str, Array], wanted: Collection[str]
    ) -> Iterator[Mapping[str, Array]]:
        """As `run`, on each other set of the runtime's kernels that can run the model."""
        return iter(())

    def accepts(self, given: Mapping[str, Array], outputs: Collection[str]) -> bool:
        """Whether the model runs on these inputs."""
        try:
            self.run(given, outputs)
        except ConversionError:
            return False
        return True

    def run_in_body(self, tensor: str, others: Mapping[str, Array]) -> Array | None:
        """A tensor inside a loop or a branch, from the values that others have on one iteration; None if it cannot."""
        return None

    def run_as_loaded(self, given: Mapping[str, Array], values: Mapping[str, Array]) -> Mapping[str, Array]:
        """Where `run` rests on our reading of the model: some of its `values` again, from the runtime's own reading."""
        return {}


class Attempt(ABC):
    """A model translated as far as it can be. `inputs` and `outputs` give the tensor for each of the graph's names."""

    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    signature: str | None = None
    notes: Sequence[str | Remedy] = ()
    """What the summary of a conversion should say, once `finish` has run."""

    @abstractmethod
    def finish(self) -> Graph:
        """The graph, op for op, or the error that says why there is none."""

    @cached_property
    @abstractmethod
    def tensors(self) -> Mapping[str, SourceTensor]:
        """The inputs and all that the outputs need, in the file's order. Converting does not ask for them."""

    @abstractmethod
    def port(self, tensor: str) -> Port:
        """The type that was inferred, or else the one that the file declares; with no dtype if neither is known."""

    @abstractmethod
    def attributes(self, node: str) -> dict[str, str]:
        """As short text."""

    @abstractmethod
    def reference(self) -> Reference:
        """For an attempt that finished. Only this imports the runtime."""

    def constant(self, tensor: str) -> Array | None:
        """The value, if the translation knows it."""
        return None

    def inference_constants(self) -> dict[str, Any]:
        """Values for the unpinned training flags and dropout rates, by tensor. Pinning them may uncover more."""
        return {}

    def vocabularies(self) -> list[Vocabulary]:
        """The tables with strings that the outputs need, where their contents can be read."""
        return []

    def likely_shapes(self) -> dict[str, list[GivenShape]]:
        """For each input whose rank the file lacks, shapes that fit, the likeliest first."""
        return {}


class Reader(ABC):
    """A model, read once. `runtime` names the library that defines its results, and `label` starts its errors."""

    label: str
    runtime: str
    format: str
    tags: Sequence[list[str]] = ()

    @abstractmethod
    def attempt(self, options: Options) -> Attempt:
        """Only wrong names and a broken structure are refused here; all else waits for `finish`."""

    @abstractmethod
    def signatures(self) -> dict[str, SignaturePorts]: ...


def state_error(cause: str) -> ConversionError:
    """The error for a model that carries state from call to call, when the caller has not said what to do with it."""
    remedy = Remedy(
        "make its state inputs and outputs with ",
        Option("expose_state", True),
        ", or start each call from the stored state with ",
        Option("fresh_state", True),
    )
    return ConversionError(f"{cause}, which the outputs read, so the result depends on earlier calls", remedy=remedy)


def unsupported_ops_error(ops: Mapping[str, str], *hints: str) -> ConversionError:
    """The one error for all nodes without a translator, given each one's op. `finished` adds where to cut."""
    first = {op: name for name, op in reversed(list(ops.items()))}
    lines = [f"  {op} x{count}, as in node {first[op]!r}" for op, count in Counter(ops.values()).most_common()]
    advice = "To translate an op yourself, use tf2ir.register_op"
    return ConversionError("\n".join(["the outputs need ops that are not supported:", *lines, *hints, advice]))
