"""Recurrent layers, step by step, and the Fourier transform."""

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.ops.sequences import RecurrentOperands
from tf2ir.ir.tensor_type import Array
from tf2ir.ir.terms import Values, slice_axis
from tf2ir.runtime.reference.arithmetic import widened
from tf2ir.runtime.reference.formulas import call


def recurrent(op: ops.Recurrent, *operands: Array) -> tuple[Array, ...]:
    named = op.named([widened(x) for x in operands])
    state = [x for x in (named.hidden, named.memory) if x is not None]
    steps = np.empty((len(named.x), *named.hidden.shape), named.x.dtype)
    for step in range(len(steps))[:: -1 if op.reverse else 1]:
        is_live = None if named.mask is None else named.mask[step]
        state = recurrent_step(op, named, state, named.x[step] @ named.weights + named.bias, is_live)
        steps[step] = state[0]
    return tuple(x.astype(operands[0].dtype, copy=False) for x in (steps, *state))


def recurrent_step(
    op: ops.Recurrent, named: RecurrentOperands[Values], state: list[Values], inputs: Values, is_live: Values = None
) -> list[Values]:
    """The next state, on arrays or terms. `inputs` is this step's data times the weights, plus the bias."""
    new = _next_state(op, named, inputs, *state)
    if is_live is None:
        return new
    is_live = is_live.reshape((*is_live.shape, 1))
    return [np.where(is_live, x, old) for x, old in zip(new, state, strict=True)]


def _next_state(
    op: ops.Recurrent, named: RecurrentOperands[Values], inputs: Values, hidden: Values, memory: Values = None
) -> list[Values]:
    units, weights = hidden.shape[1], named.recurrent_weights

    def part(x: Values, first: int, count: int = 1) -> Values:
        return slice_axis(x, 1, first * units, count * units)

    def activated(which: int, x: Values) -> Values:
        if op.activations[which] == "hard_sigmoid_fifth":
            return np.clip(x * 0.2 + 0.5, 0, 1)
        return x if op.activations[which] == "linear" else call(op.activations[which], x)

    def gate(x: Values, peephole: int, seen: Values) -> Values:
        return activated(0, x + slice_axis(named.peepholes, 0, peephole, 1) * seen if op.peepholes else x)

    if op.cell == "gru":
        gates = activated(0, part(inputs, 0, 2) + hidden @ part(weights, 0, 2))
        update, reset = part(gates, 0), part(gates, 1)
        if op.reset_after:
            recalled = reset * (hidden @ part(weights, 2) + named.recurrent_bias)
        else:
            recalled = (reset * hidden) @ part(weights, 2)
        return [update * hidden + (1 - update) * activated(1, part(inputs, 2) + recalled)]
    sums = inputs + hidden @ weights
    if op.cell == "rnn":
        return [activated(0, sums)]
    input_gate, output_gate, forget_gate, candidate = (part(sums, index) for index in range(4))
    memory = gate(forget_gate, 2, memory) * memory + gate(input_gate, 0, memory) * activated(1, candidate)
    return [gate(output_gate, 1, memory) * activated(2, memory), memory]


def fft(op: ops.Fft, x: Array) -> Array:
    if not x.size:
        return x
    signal = np.ascontiguousarray(x, np.float64).view(np.complex128)
    spectrum = (np.fft.ifft if op.inverse else np.fft.fft)(signal, axis=-2)
    return np.concatenate([spectrum.real, spectrum.imag], -1).astype(x.dtype)
