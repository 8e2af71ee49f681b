"""Recognises an LSTM, a GRU and a simple RNN cell by their polynomials, and reads off their weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tf2ir.ir import Node
from tf2ir.ir.ops.sequences import ACTIVATIONS
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.loops.rnn_algebra import CONSTANT, ONE, Activation, Polynomial, Product, is_equal, plus, term, times

_HARD_SIGMOIDS = {"hard_sigmoid": 6.0, "hard_sigmoid_fifth": 5.0}


@dataclass
class Gate:
    """`activation(sum(x @ inputs[x]) + state @ recurrent + bias + rest)`."""

    activation: str
    inputs: dict[Node, Array] = field(default_factory=dict)
    recurrent: Array | None = None
    bias: Array = field(default_factory=lambda: np.zeros(()))
    rest: Polynomial = field(default_factory=dict)


class Cell(NamedTuple):
    """`gates` are in ONNX's order, and `states` are the body's inputs, the hidden state first."""

    kind: str
    states: tuple[Node, ...]
    gates: tuple[Gate, ...]
    activations: tuple[str, ...]
    recurrent_bias: Array | None = None
    peepholes: tuple[Array, ...] = ()


def find_cells(hidden: Node, updates: Mapping[Node, Polynomial]) -> Iterator[Cell]:
    """Yield the cells that `hidden` can be the output of, given the next value of each state."""
    for read in (_lstm, _gru, _simple_rnn):
        try:
            yield from read(hidden, updates)
        except LookupError:
            continue


def _activations(x: Polynomial) -> list[Activation]:
    return list({factor: None for key in x for factor in key if isinstance(factor, Activation)})


def _gate(activation: Activation, hidden: Node) -> Gate:
    name, total = activation.name, activation.of
    if name == "unit_clip":
        slope = next((c for key, c in total.items() if [type(x) for x in key] == [Product]), ONE)
        name = next((name for name, scale in _HARD_SIGMOIDS.items() if _is_one(slope * scale)), "")
        total = plus({}, plus(total, {CONSTANT: ONE}, -0.5), 1 / slope)
    if name not in ACTIVATIONS:
        raise LookupError
    gate = Gate(name)
    for key, coefficient in total.items():
        match list(key):
            case []:
                gate.bias = coefficient
            case [Product(Node() as x, weights)] if _is_one(coefficient) and x not in gate.inputs:
                gate.inputs[x] = weights
            case [Product(dict() as source, weights)] if _is_one(coefficient) and _is_state(source, hidden, gate):
                gate.recurrent = weights
            case _:
                gate.rest[key] = coefficient
    return gate


def _is_one(coefficient: Array) -> bool:
    return is_equal({CONSTANT: coefficient}, {CONSTANT: ONE})


def _is_state(source: Polynomial, hidden: Node, gate: Gate) -> bool:
    return gate.recurrent is None and is_equal(source, {term(hidden): ONE})


def _simple_rnn(hidden: Node, updates: Mapping[Node, Polynomial]) -> Iterator[Cell]:
    new = updates[hidden]
    activation = next((x for x in _activations(new) if is_equal(new, {term(x): ONE})), Activation("linear", new))
    gate = _gate(activation, hidden)
    if not gate.rest and gate.recurrent is not None:
        yield Cell("rnn", (hidden,), (gate,), (gate.activation,))


def _lstm(hidden: Node, updates: Mapping[Node, Polynomial]) -> Iterator[Cell]:
    outer = _activations(updates[hidden])
    if len(outer) != 2:
        return
    for output, squashed in permutations(outer):
        memory = next((state for state, new in updates.items() if is_equal(new, squashed.of)), None)
        inner = _activations(squashed.of)
        if memory is None or len(inner) != 3 or not is_equal(updates[hidden], {term(output, squashed): ONE}):
            continue
        for input_, forget, candidate in permutations(inner):
            if not is_equal(squashed.of, {term(forget, memory): ONE, term(input_, candidate): ONE}):
                continue
            gates = tuple(_gate(x, hidden) for x in (input_, output, forget, candidate))
            old: Polynomial = {term(memory): ONE}
            peepholes = [_multiple(gate.rest, seen) for gate, seen in zip(gates, (old, squashed.of, old), strict=False)]
            names = [gate.activation for gate in gates]
            if gates[3].rest or len(set(names[:3])) > 1 or squashed.name not in ACTIVATIONS:
                continue
            if len(found := tuple(x for x in peepholes if x is not None)) == 3:
                used = found if any(x.any() for x in found) else ()
                yield Cell("lstm", (hidden, memory), gates, (names[0], names[3], squashed.name), peepholes=used)


def _multiple(x: Polynomial, of: Polynomial) -> Array | None:
    """Return the vector `c` for which `x` is `c * of`, if there is one."""
    factor = x.get(next(iter(of)), np.zeros(()))
    return factor if is_equal(x, plus({}, of, factor)) else None


def _gru(hidden: Node, updates: Mapping[Node, Polynomial]) -> Iterator[Cell]:
    found = _activations(updates[hidden])
    if len(found) != 2:
        return
    for update, new in permutations(found):
        kept: Polynomial = {term(update): ONE}
        dropped = plus({CONSTANT: ONE}, kept, -1)
        mixes = (
            plus(times(a, {term(hidden): ONE}), times(b, {term(new): ONE}))
            for a, b in ((kept, dropped), (dropped, kept))
        )
        is_usual, is_swapped = (is_equal(updates[hidden], mix) for mix in mixes)
        if is_swapped and update.name == "sigmoid":  # 1 - sigmoid(x) is sigmoid(-x)
            yield from _with_reset(hidden, _negated(_gate(update, hidden)), _gate(new, hidden))
        elif is_usual:
            yield from _with_reset(hidden, _gate(update, hidden), _gate(new, hidden))


def _negated(gate: Gate) -> Gate:
    recurrent = None if gate.recurrent is None else -gate.recurrent
    return Gate(gate.activation, {x: -w for x, w in gate.inputs.items()}, recurrent, -gate.bias, gate.rest)


def _with_reset(hidden: Node, update: Gate, new: Gate) -> Iterator[Cell]:
    """The reset gate stands in the candidate's rest, before or after its product with the state."""
    products = [factor for key in new.rest for factor in key if isinstance(factor, Product)]
    if len(products) != 1 or not isinstance(source := products[0].source, dict) or new.recurrent is not None:
        return
    for reset in _activations(new.rest) or _activations(source):
        bias = new.rest.get(term(reset), np.zeros(()))
        is_after = is_equal(new.rest, plus({term(reset, products[0]): ONE}, {term(reset): bias}))
        wanted = term(hidden) if is_after else term(reset, hidden)
        gate = _gate(reset, hidden)
        fits = is_equal(source, {wanted: ONE}) and (is_after or is_equal(new.rest, {term(products[0]): ONE}))
        if fits and not gate.rest and not update.rest and gate.activation == update.activation:
            gates = update, gate, Gate(new.activation, new.inputs, products[0].weights, new.bias)
            yield Cell("gru", (hidden,), gates, (gate.activation, new.activation), bias if is_after else None)
