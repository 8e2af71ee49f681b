"""Recurrent layers, step by step, and the Fourier transform."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.ops.sequences import RecurrentOperands
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference.arithmetic import FUNCTIONS, widened

ACTIVATIONS: dict[str, Callable[[Array], Any]] = {
    **{name: FUNCTIONS[name] for name in ("sigmoid", "tanh", "relu", "hard_sigmoid")},
    "hard_sigmoid_fifth": lambda x: np.clip(x * 0.2 + 0.5, 0, 1),
    "linear": lambda x: x,
}


def recurrent(op: ops.Recurrent, *operands: Array) -> tuple[Array, ...]:
    named = op.named([widened(x) for x in operands])
    state = [x for x in (named.hidden, named.memory) if x is not None]
    steps = np.empty((len(named.x), *named.hidden.shape), named.x.dtype)
    for step in range(len(steps))[:: -1 if op.reverse else 1]:
        new = _step(op, named, named.x[step] @ named.weights + named.bias, *state)
        if named.mask is not None:
            new = [np.where(named.mask[step, :, None], x, old) for x, old in zip(new, state, strict=True)]
        state, steps[step] = new, new[0]
    return tuple(x.astype(operands[0].dtype, copy=False) for x in (steps, *state))


def _step(
    op: ops.Recurrent, named: RecurrentOperands[Array], inputs: Array, hidden: Array, *memory: Array
) -> list[Array]:
    gate, *others = (ACTIVATIONS[name] for name in op.activations)
    units, weights = hidden.shape[1], named.recurrent_weights
    if op.cell == "rnn":
        return [gate(inputs + hidden @ weights)]
    if op.cell == "gru":
        update, reset = np.split(gate(inputs[:, : 2 * units] + hidden @ weights[:, : 2 * units]), 2, 1)
        if named.recurrent_bias is None:
            recalled = (reset * hidden) @ weights[:, 2 * units :]
        else:
            recalled = reset * (hidden @ weights[:, 2 * units :] + named.recurrent_bias)
        return [update * hidden + (1 - update) * others[0](inputs[:, 2 * units :] + recalled)]
    admit, emit, keep, new = np.split(inputs + hidden @ weights, 4, 1)
    (cell,), peepholes = memory, named.peepholes
    if peepholes is not None:
        admit, keep = admit + peepholes[0] * cell, keep + peepholes[2] * cell
    cell = gate(keep) * cell + gate(admit) * others[0](new)
    return [gate(emit if peepholes is None else emit + peepholes[1] * cell) * others[1](cell), cell]


def fft(op: ops.Fft, x: Array) -> Array:
    if not x.size:
        return x
    signal = np.ascontiguousarray(x, np.float64).view(np.complex128)
    spectrum = (np.fft.ifft if op.inverse else np.fft.fft)(signal, axis=-2)
    return np.concatenate([spectrum.real, spectrum.imag], -1).astype(x.dtype)
