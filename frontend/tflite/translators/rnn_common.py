"""What the recurrent ops share: the order of an LSTM's inputs, products that may be hybrid, and the loop over time."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import even_share, require_rank
from tf2ir.frontend.tflite.translators.quantization import hybrid_product
from tf2ir.frontend.tflite.translators.table import LiteNode, limited
from tf2ir.ir import ConversionError, Dim, Node
from tf2ir.ir.frozen import frozen
from tf2ir.ir.scan import scan
from tf2ir.ir.tensor_type import Array, static
from tf2ir.wire.tflite_schema import LIMITS


class LstmInputs(NamedTuple):
    """The indices of an LSTM's inputs. A tuple lists the input, forget, cell and output gates, and -1 is none."""

    weights: tuple[int, ...]
    recurrent: tuple[int, ...]
    peepholes: tuple[int, ...]
    biases: tuple[int, ...]
    projection: int
    projection_bias: int
    hidden: int
    memory: int
    norms: tuple[int, ...]

    @staticmethod
    def starting_at(first: int, hidden: int, norms: int | None) -> "LstmInputs":
        def gates(start: int | None) -> tuple[int, ...]:
            return (-1,) * 4 if start is None else tuple(range(start, start + 4))

        peepholes = (first + 8, first + 9, -1, first + 10)
        rest = first + 15, first + 16, hidden, hidden + 1
        return LstmInputs(gates(first), gates(first + 4), peepholes, gates(first + 11), *rest, gates(norms))


class Inputs:
    """Gives an op's inputs by their index. Most of them may be left out."""

    def __init__(self, b: FoldingBuilder, node: LiteNode, values: Sequence[Node | None]) -> None:
        self.b, self.node = b, node
        self._values = {index: value for index, value in enumerate(values) if value}

    def __contains__(self, index: int) -> bool:
        return index in self._values

    def __getitem__(self, index: int) -> Node:
        if index not in self:
            raise ConversionError(f"it lacks input {index}")
        return self._values[index]

    def real(self, index: int) -> Node:
        return self.node.real(self.b, index, self[index])

    def state(self, index: int, batch: Dim, width: Dim) -> Node:
        """Fresh state is the same for each row, so it serves any batch."""
        state, width = self[index], static(width, "the width of the state")
        if (value := state.splat) is not None:
            return self.b.broadcast(self.b.constant(value, state.dtype), (batch, width))
        rows = even_share(self.b, state.type.size, width, "the size of the state")
        return self.b.broadcast(self.b.reshape(state, (rows, width)), (batch, width))

    def matrix(self, indices: Sequence[int]) -> "Matrix":
        """Join the weights at these indices side by side."""
        parts = [self[index] for index in indices]
        for part in parts:
            require_rank(part, 2, "each matrix of weights")
        scales = None
        if self.node.find_qparams(indices[0]):
            each = [self.node.qparams(index).scale for index in indices]
            scales = np.repeat(np.array(each, np.float32), [static(part.shape[0]) for part in parts])
        joined = self.b.transpose(self.b.concat(parts, 0), (1, 0))
        return Matrix(joined if scales is None else self.b.cast(joined, np.int32), scales, self.node["asymmetric"])


@frozen
class Matrix:
    """Weights as floats, or as int32 with a scale for each column."""

    values: Node
    scales: Array | None
    asymmetric: bool

    def times(self, b: FoldingBuilder, x: Node) -> Node:
        """Multiply float data by the weights."""
        if self.scales is None:
            return b.dot(x, self.values)
        return hybrid_product(
            b, x, [-1], self.asymmetric, self.scales, lambda q: b.dot(b.cast(q, np.int32), self.values)
        )


def activate(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    if node["activation"] == "TANH":
        return b.elementwise("tanh", x)
    if node["activation"] not in LIMITS:
        raise ConversionError(f"the activation {node['activation']} is not supported")
    return limited(b, x, *LIMITS[node["activation"]])


def time_major(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    """Transpose to [time, batch, features] from the op's own order, or back. An op of one step has no time axis."""
    if "time_major" not in node.operator.options:
        return b.with_rank(x, 3)
    require_rank(x, 3, "the sequence")
    return x if node["time_major"] else b.transpose(x, (1, 0, 2))


def over_time(
    b: FoldingBuilder, step: Callable[..., list[Node]], items: Node, state: Sequence[Node], backward: bool
) -> tuple[Node, list[Node]]:
    """Run `step(builder, *state, item)`, which gives the next state. Stack its first part, and return the last too."""
    if items.shape[0] == 1:
        last = step(b, *state, b.reshape(items, items.shape[1:]))
        return b.with_rank(last[0], 3), last

    def with_output(*arguments: object) -> list[Node]:
        following = step(*arguments)
        return [*following, following[0]]

    axes = [0] if backward else []
    *last, outputs = scan(b, with_output, state, [b.reverse(items, axes)])
    return b.reverse(outputs, axes), last
