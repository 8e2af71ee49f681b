"""LSTMs, GRUs and simple RNNs, in about ten NumPy calls for each step.

States are [unit, item], so that each gate is one run of memory. The weights of sigmoid gates are negated: `1 + exp` of
their sums is then the reciprocal of the gate, and one division applies it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.frozen import cached_property
from tf2ir.ir.ops.sequences import RecurrentOperands
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.calls import Work, bound
from tf2ir.runtime.fast.execution.memory import aligned_copy, new_array
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.kernels import elementwise
from tf2ir.runtime.reference.arithmetic import widened

MAX_COLUMN_MAJOR_UNITS = 60
"""BLAS is slow on short rows, so up to this many units the weights lie column by column."""

MAX_STACKED_PRODUCTS = 4000
MIN_STACKED_ITEMS = 64
"""With little data or many items, a step multiplies its data along with the state, which saves an addition."""

_BLOCKS = {"lstm": (1, 0, 2, 3), "gru": (0, 1, 2), "rnn": (0,)}
"""An LSTM's input and forget gates must lie as its candidate and its memory do."""


class Weights:
    """A layer's weights, with the gates in the order of `_BLOCKS`. The bias is that of a feature which is always 1."""

    def __init__(self, op: ops.Recurrent, named: RecurrentOperands[Any]) -> None:
        self.op, self.units = op, len(named.recurrent_weights)
        # A GRU then takes `(state - new) / divisor + new`, in which a large `new` would cost the state its digits.
        self.has_divisors = op.activations[0] == "sigmoid" and (op.cell == "lstm" or op.activations[1:] == ("tanh",))
        sign = -1 if self.has_divisors else 1

        def in_order(x: Array) -> Array:
            *gates, candidate = (widened(x[:, k * self.units : (k + 1) * self.units]) for k in _BLOCKS[op.cell])
            return np.concatenate([*(gate * sign for gate in gates), candidate], 1)

        self.of_data = in_order(np.concatenate([named.weights, named.bias[None]]))
        of_state = in_order(named.recurrent_weights)
        parts = [of_state]
        if op.cell == "gru":
            gates, candidate = of_state[:, : 2 * self.units], of_state[:, 2 * self.units :]
            parts = [np.concatenate([candidate, gates], 1)] if op.reset_after else [gates, candidate]
        self.of_state = list(map(self._packed, parts))
        self.late_bias = named.recurrent_bias
        self.peepholes = None if named.peepholes is None else widened(named.peepholes) * sign

    @cached_property
    def stacked(self) -> Array:
        """For the state with the data below it."""
        return self._packed(np.concatenate([self.of_state[0].T, self.of_data]))

    def _packed(self, weights: Array) -> Array:
        return aligned_copy(weights).T if self.units <= MAX_COLUMN_MAJOR_UNITS else aligned_copy(weights.T)


class _StepLane(Lane):
    """Records the calls of all steps at once."""

    def __init__(self) -> None:
        super().__init__(is_alone=True)
        self.columns: list[Iterable[Work]] = []

    def call(self, function: Callable[..., object], *arguments: Any, out: Array, **options: object) -> Array:
        """The same call in each step."""
        self.columns.append(repeat(bound(function, *arguments, out=out, **options)))
        return out

    def by_step(self, function: Callable[..., object], *arguments: Array, out: Array) -> Array:
        """A call in which an array of three axes has an item for each step."""
        arrays = (*arguments, out)
        if all(x.ndim < 3 for x in arrays):
            return self.call(function, *arguments, out=out)
        self.columns.append(map(partial, repeat(function), *(x if x.ndim == 3 else repeat(x) for x in arrays)))
        return out

    def dot(self, weights: Array, x: Array, out: Array) -> Array:
        """With a depth of 1, `dot` would scale by a scalar, and 0 would hide a NaN."""
        return self.by_step(np.ndarray.dot if weights.shape[1] > 1 else np.matmul, weights, x, out=out)

    def activated(self, name: str, x: Array, out: Array) -> Array:
        if name == "hard_sigmoid_fifth":
            elementwise.add(self, out, elementwise.multiply(self, out, x, 0.2), 0.5)
            return self.call(np.ndarray.clip, out, *(elementwise.scalar(n, x.dtype) for n in (0, 1)), out=out)
        if name == "linear":
            return out if out is x else self.copy(x, out)
        return elementwise.FUNCTIONS[name](self, out, x)


class Steps:
    """The buffers and the calls of `count` steps, through which a sequence of any length passes piece by piece."""

    def __init__(self, weights: Weights, count: int, batch: int) -> None:
        self._weights, self._op, self._batch, self._lane, self.size = weights, weights.op, batch, _StepLane(), 0
        units, (depth, width) = weights.units, weights.of_data.shape
        self._is_stacked = self._op.cell != "gru" and (
            batch >= MIN_STACKED_ITEMS or depth * width * batch <= MAX_STACKED_PRODUCTS
        )
        if self._is_stacked:
            self._factors = self._buffer(count + 1, units + depth, batch)
            data = self._factors[:, units:].swapaxes(1, 2)
        else:
            self._factors, data = self._buffer(count + 1, units, batch), self._buffer(count, batch, depth)
            self._rows, self._products = data.reshape(count * batch, depth), self._buffer(count * batch, width)
            self._sums = self._buffer(count, width + units * self._op.reset_after, batch)
        data[..., -1] = 1
        self._data, self._states = data[..., :-1], self._factors[:, :units]
        self._hidden = self._states.swapaxes(1, 2)
        self._memory: Array | None = None
        {"lstm": self._lstm, "gru": self._gru, "rnn": self._rnn}[self._op.cell]()
        self._steps = list(zip(*self._lane.columns, strict=False))

    def _buffer(self, *shape: int) -> Array:
        array = new_array(shape, self._weights.of_data.dtype)
        self.size += array.nbytes
        return array

    def _total(self, out: Array) -> Array:
        """The sums of the state's and the data's products."""
        if self._is_stacked:
            return self._lane.dot(self._weights.stacked, self._factors[:-1], out)
        self._lane.dot(self._weights.of_state[0], self._states[:-1], out)
        return self._lane.by_step(np.add, out, self._sums[:, : len(out)], out=out)

    def _open(self, gates: Array) -> np.ufunc:
        """Turns sums into gates, and gives the function that applies one."""
        if self._weights.has_divisors:
            elementwise.add(self._lane, gates, self._lane.call(np.exp, gates, out=gates), 1)
            return np.divide
        self._lane.activated(self._op.activations[0], gates, gates)
        return np.multiply

    def _rnn(self) -> None:
        total = self._total(self._buffer(self._weights.units, self._batch))
        self._lane.activated(self._op.activations[0], total, total)
        self._lane.by_step(np.positive, total, out=self._states[1:])

    def _lstm(self) -> None:
        lane, units, peepholes = self._lane, self._weights.units, self._weights.peepholes
        work = self._buffer(5 * units, self._batch)
        output_gate, input_gate, forget_gate, new, memory = work.reshape(5, units, self._batch)
        gates, terms, self._memory = work[units : 3 * units], work[3 * units :], memory

        def peep(gate: Array, index: int) -> None:
            if peepholes is not None:
                factors = aligned_copy(peepholes[index, :, None], gate.shape)
                lane.call(
                    np.add, gate, lane.call(np.multiply, factors, memory, out=self._buffer(*gate.shape)), out=gate
                )

        self._total(work[: 4 * units])
        peep(input_gate, 0)
        peep(forget_gate, 2)
        through = self._open(work[: 3 * units] if peepholes is None else gates)
        lane.activated(self._op.activations[1], new, new)
        lane.call(through, terms, gates, out=terms)
        lane.call(np.add, memory, new, out=memory)
        if peepholes is not None:
            peep(output_gate, 1)
            self._open(output_gate)
        lane.by_step(through, lane.activated(self._op.activations[2], memory, new), output_gate, out=self._states[1:])

    def _gru(self) -> None:
        lane, weights, units = self._lane, self._weights, self._weights.units
        work, before = self._buffer(3 * units, self._batch), self._states[:-1]
        (new, update, reset), gates = work.reshape(3, units, self._batch), work[units:]
        self._total(gates if weights.late_bias is None else work)
        through = self._open(gates)
        if weights.late_bias is None:
            lane.dot(weights.of_state[1], lane.by_step(through, before, reset, out=reset), new)
        else:
            self._sums[:, :units] = weights.late_bias[:, None]
            lane.call(through, new, reset, out=new)
        lane.activated(self._op.activations[1], lane.by_step(np.add, new, self._sums[:, -units:], out=new), new)
        if weights.has_divisors:
            lane.call(np.divide, lane.by_step(np.subtract, before, new, out=reset), update, out=reset)
        else:
            lane.by_step(np.multiply, update, before, out=reset)
            lane.call(np.multiply, elementwise.subtract(lane, update, 1, update), new, out=new)
        lane.by_step(np.add, reset, new, out=self._states[1:])

    def run(self, x: Array, mask: Array | None, steps: Array, state: Sequence[Array]) -> None:
        """Fills `steps` with each hidden state, and carries `state` to the end. Sequences are in the steps' order."""
        self._hidden[0] = state[0]
        if self._memory is not None:
            self._memory[...] = state[1].T
        for start in range(0, len(x), len(self._steps)):
            piece = slice(start, start + len(self._steps))
            count = self._take_in(x[piece])
            if mask is None or mask[piece].all():
                for step in self._steps[:count]:
                    for call in step:
                        call()
            else:
                self._run_masked(mask[piece])
            steps[piece] = self._hidden[1 : count + 1]
            self._hidden[0] = self._hidden[count]
        state[0][...] = self._hidden[0]
        if self._memory is not None:
            state[1][...] = self._memory.T

    def _take_in(self, x: Array) -> int:
        count = len(x)
        self._data[:count] = x
        if not self._is_stacked:
            rows = count * self._batch
            products = self._rows[:rows].dot(self._weights.of_data, self._products[:rows])
            self._sums[:count, -products.shape[1] :] = products.reshape(count, self._batch, -1).swapaxes(1, 2)
        return count

    def _run_masked(self, mask: Array) -> None:
        """Items that the mask leaves out get their state back."""
        states, memory, idle = self._states, self._memory, ~mask
        for index, live_items in enumerate(np.count_nonzero(mask, 1).tolist()):
            if not live_items:
                states[index + 1] = states[index]
                continue
            kept = []
            if live_items < self._batch:
                kept = [(states[index + 1], states[index]), *([] if memory is None else [(memory, memory.copy())])]
            for call in self._steps[index]:
                call()
            for target, source in kept:
                np.copyto(target, source, where=idle[index])
