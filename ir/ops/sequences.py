"""Ops on whole sequences that back ends have natively, and run much faster than their decompositions."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

from tf2ir.ir.frozen import frozen
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.base import AxisMap, AxisRule, Op, T, common_dtype, in_place, require, require_choice
from tf2ir.ir.tensor_type import Shape, TensorType, TupleType

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
DEFAULT_ACTIVATIONS = {"lstm": ("sigmoid", "tanh", "tanh"), "gru": ("sigmoid", "tanh"), "rnn": ("tanh",)}
ACTIVATIONS = ("sigmoid", "tanh", "relu", "hard_sigmoid", "hard_sigmoid_fifth", "linear")
"""`hard_sigmoid_fifth` is Keras 2's: `clip(x / 5 + 0.5, 0, 1)`."""


class RecurrentOperands(NamedTuple, Generic[T]):
    x: T
    weights: T
    recurrent_weights: T
    bias: T
    recurrent_bias: T | None
    hidden: T
    memory: T | None
    peepholes: T | None
    mask: T | None


@frozen
class Recurrent(Op):
    """An LSTM, GRU or simple RNN cell over `x[steps, batch, features]`, with ONNX's formulas and order of gates.

    The results are each step's hidden state, in the input's order, then the last state. A step that the mask leaves
    out keeps the state, and gives the hidden state that it kept.
    """

    cell: str
    activations: tuple[str, ...]
    reverse: bool = False
    reset_after: bool = False
    peepholes: bool = False
    masked: bool = False
    mnemonic = "recurrent"
    axis_rule = AxisRule.FIXED
    arity = None

    def named(self, operands: Sequence[T]) -> RecurrentOperands[T]:
        """The operands by name, with None for those that this cell goes without."""
        present = (True, True, True, True, self.reset_after, True, self.cell == "lstm", self.peepholes, self.masked)
        require(len(operands) == sum(present), f"it takes {sum(present)} operands, not {len(operands)}")
        given = iter(operands)
        return RecurrentOperands._make(next(given) if is_there else None for is_there in present)

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        require_choice(self.cell, list(GATES), "cell")
        count = max(GATES[self.cell] - 1, 1)
        require(len(self.activations) == count, f"it needs {count} activations, not {list(self.activations)}")
        for activation in self.activations:
            require_choice(activation, ACTIVATIONS, "activation")
        require(self.cell == "gru" or not self.reset_after, "only a GRU has a reset gate")
        require(self.cell == "lstm" or not self.peepholes, "only an LSTM has peepholes")
        named = self.named(operands)
        dtype = common_dtype(operands[:-1] if self.masked else operands, "f")
        require(named.mask is None or named.mask.dtype == bool, f"the mask must be bool, not {named.mask}")
        require((named.x.rank, named.hidden.rank) == (3, 2), "the data must have rank 3, and the state rank 2")
        (steps, batch, features), units = named.x.shape, named.hidden.shape[1]
        width, state = units * GATES[self.cell], (batch, units)
        shapes = RecurrentOperands[Shape](
            named.x.shape,
            (features, width),
            (units, width),
            (width,),
            (units,),
            state,
            state,
            (3, units),
            (steps, batch),
        )
        for name, operand, shape in zip(named._fields, named, shapes, strict=True):
            if operand is not None and shape is not None:
                require(operand.rank == len(shape), f"the {name} must be {list(shape)}, not {operand}")
                for a, b in zip(operand.shape, shape, strict=True):
                    guards.equal(a, b, f"a size of the {name}")
        last = [x for x in (named.hidden, named.memory) if x is not None]
        return TupleType([TensorType(dtype, (steps, *named.hidden.shape)), *last])


@frozen
class Fft(Op):
    """The Fourier transform of `[..., n, 2]`, whose last axis holds the real and the imaginary part.

    The `inverse` divides by `n`.
    """

    inverse: bool = False
    mnemonic = "fft"
    axis_rule = AxisRule.FIXED

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        (x,) = operands
        require(x.rank >= 2 and x.shape[-1] == 2, f"it takes pairs along an axis, not {x}")
        return TensorType(common_dtype(operands, "f"), x.shape)

    def axis_maps(self, operands: Sequence[TensorType]) -> tuple[AxisMap, ...]:
        rank = operands[0].rank
        return (in_place(rank, rank - 2, rank - 1),)
