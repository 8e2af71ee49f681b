"""LSTMs and GRUs with the usual activations, in about ten NumPy calls for each step.

States are [unit, item], so that each gate is one run of memory. The gates' weights are negated: `1 + exp` of their
sums is then the reciprocal of a sigmoid, and one division applies it.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from tf2ir.ir import Node, ops
from tf2ir.ir.ops.sequences import RecurrentOperands
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.memory import aligned_copy
from tf2ir.runtime.reference.arithmetic import widened

_BLOCKS = {"lstm": (1, 0, 2, 3), "gru": (0, 1, 2)}
"""An LSTM's input and forget gates must lie as its candidate and its memory do."""


def is_usual(op: ops.Recurrent) -> bool:
    return op.activations in (("sigmoid", "tanh", "tanh"), ("sigmoid", "tanh")) and not op.peepholes


def kernel_for(node: Node) -> Callable[..., tuple[Array, ...]]:
    """Constant weights are arranged once."""
    op = node.op
    assert isinstance(op, ops.Recurrent)
    constants = [x.constant for x in node.operands[1:4]]
    arranged = cache(lambda: _arranged(op, *constants))

    def kernel(_: ops.Op, *operands: Array) -> tuple[Array, ...]:
        weights = _arranged(op, *operands[1:4]) if any(x is None for x in constants) else arranged()
        results = _run(op, op.named([widened(operands[0]), *weights, *map(widened, operands[4:])]))
        return tuple(x.astype(operands[0].dtype, copy=False) for x in results)

    return kernel


def _arranged(op: ops.Recurrent, *weights: Any) -> list[Array]:
    def columns(x: Array) -> Array:
        *gates, candidate = (np.split(widened(x), len(_BLOCKS[op.cell]), -1)[k] for k in _BLOCKS[op.cell])
        return np.concatenate([*(-gate for gate in gates), candidate], -1)

    of_input, of_state, bias = map(columns, weights)
    return [of_input, aligned_copy(of_state.T), bias]


def _run(op: ops.Recurrent, named: RecurrentOperands[Array]) -> list[Array]:
    (length, batch, features), units = named.x.shape, named.hidden.shape[1]
    sums = named.x.reshape(length * batch, features) @ named.weights
    sums += named.bias
    order = slice(None, None, -1 if op.reverse else 1)
    sums = sums.reshape(length, batch, len(named.bias)).swapaxes(1, 2)[order]
    states = np.empty((length + 1, units, batch), sums.dtype)
    states[0] = named.hidden.T
    mask = None if named.mask is None else named.mask[order]
    memory = (_lstm if op.cell == "lstm" else _gru)(named, sums, states, mask)
    return [states[1:][order].swapaxes(1, 2), states[-1].T, *memory]


def _steps(states: Array, mask: Array | None, *kept: Array) -> Iterator[tuple[Array, Array]]:
    """The hidden state before and after each step. Items that the mask leaves out get it back, and what is `kept`."""
    pairs = pairwise(states)
    if mask is None:
        yield from pairs
        return
    for (before, after), idle, is_full in zip(pairs, ~mask, np.asarray(mask.all(1)), strict=True):
        saved = [] if is_full else [(after, before), *((x, x.copy()) for x in kept)]
        yield before, after
        for target, source in saved:
            np.copyto(target, source, where=idle)


def _lstm(named: RecurrentOperands[Array], sums: Array, states: Array, mask: Array | None) -> list[Array]:
    assert named.memory is not None
    units, weights = states.shape[1], named.recurrent_weights
    work = np.empty((5 * units, states.shape[2]), states.dtype)
    output_gate, _, _, new, memory = np.split(work, 5)
    total, gates, divisors, terms = work[: 4 * units], work[: 3 * units], work[units : 3 * units], work[3 * units :]
    memory[...], ones = named.memory.T, np.ones_like(gates)
    dot, add, exp, tanh, divide = np.dot, np.add, np.exp, np.tanh, np.divide
    for (before, after), given in zip(_steps(states, mask, memory), sums, strict=False):
        add(dot(weights, before, total), given, total)
        add(exp(gates, gates), ones, gates)
        tanh(new, new)
        divide(terms, divisors, terms)
        add(memory, new, memory)
        divide(tanh(memory, new), output_gate, after)
    return [memory.T]


def _gru(named: RecurrentOperands[Array], sums: Array, states: Array, mask: Array | None) -> list[Array]:
    units, weights, late_bias = states.shape[1], named.recurrent_weights, named.recurrent_bias
    total = np.empty((3 * units, states.shape[2]), states.dtype)
    (update, reset, new), gates = np.split(total, 3), total[: 2 * units]
    candidates, ones = sums[:, 2 * units :].copy(), np.ones_like(gates)
    if late_bias is None:
        weights, late_weights, total, sums = weights[: 2 * units], weights[2 * units :], gates, sums[:, : 2 * units]
    else:
        sums[:, 2 * units :] = late_bias[:, None]
    dot, add, subtract, exp, tanh, divide = np.dot, np.add, np.subtract, np.exp, np.tanh, np.divide
    for (before, after), given, candidate in zip(_steps(states, mask), sums, candidates, strict=False):
        add(dot(weights, before, total), given, total)
        add(exp(gates, gates), ones, gates)
        if late_bias is None:
            dot(late_weights, divide(before, reset, reset), new)
        else:
            divide(new, reset, new)
        tanh(add(new, candidate, new), new)
        add(divide(subtract(before, new, after), update, after), new, after)
    return []
