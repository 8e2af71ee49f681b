"""Recurrent layers as scans, and the Fourier transform as matrix products."""

import math

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.ops.sequences import GATES
from tf2ir.passes.decompose.table import decomposes


@decomposes("recurrent", composite=True)
def _recurrent(b: Builder, op: ops.Recurrent, *operands: Node) -> list[Node]:
    named = op.named(operands)
    state = {"hidden": named.hidden, "memory": named.memory}
    sequences = {"inputs": b.add(b.dot(named.x, named.weights), named.bias), "mask": named.mask}
    weights = {"weights": named.recurrent_weights, "bias": named.recurrent_bias, "peepholes": named.peepholes}
    carried, scanned, invariant = ({k: x for k, x in d.items() if x is not None} for d in (state, sequences, weights))
    inner = b.enclosing(Builder())
    given = {
        name: inner.input(name, x.dtype, x.shape[1:] if name in scanned else x.shape)
        for name, x in (carried | scanned | invariant).items()
    }
    new = dict(zip(carried, _step(inner, op, given), strict=True))
    if op.masked:
        is_live = inner.reshape(given["mask"], (*given["mask"].shape, 1))
        new = {name: inner.elementwise("select", is_live, x, given[name]) for name, x in new.items()}
    backward = [0] if op.reverse else []
    *last, steps = b.scan(
        inner.finish({**new, "step": new["hidden"]}),
        named.x.shape[0],
        list(carried.values()),
        [b.reverse(x, backward) for x in scanned.values()],
        list(invariant.values()),
    )
    return [b.reverse(steps, backward), *last]


def _step(b: Builder, op: ops.Recurrent, given: dict[str, Node]) -> list[Node]:
    hidden, inputs, weights = given["hidden"], given["inputs"], given["weights"]
    units = hidden.shape[1]

    def part(x: Node, first: int, count: int = 1) -> Node:
        return b.slice_axis(x, 1, first * units, count * units)

    def activated(which: int, x: Node) -> Node:
        if op.activations[which] == "hard_sigmoid_fifth":
            return b.elementwise("clip", b.add(b.mul(x, 0.2), 0.5), 0, 1)
        return x if op.activations[which] == "linear" else b.elementwise(op.activations[which], x)

    def gate(x: Node, peephole: int, memory: Node) -> Node:
        seen = b.mul(b.slice_axis(given["peepholes"], 0, peephole, 1), memory) if op.peepholes else None
        return activated(0, x if seen is None else b.add(x, seen))

    if op.cell == "gru":
        gates = activated(0, b.add(part(inputs, 0, 2), b.dot(hidden, part(weights, 0, 2))))
        update, reset = part(gates, 0), part(gates, 1)
        if op.reset_after:
            recalled = b.mul(reset, b.add(b.dot(hidden, part(weights, 2)), given["bias"]))
        else:
            recalled = b.dot(b.mul(reset, hidden), part(weights, 2))
        return [b.add(b.mul(update, hidden), b.mul(b.sub(1, update), activated(1, b.add(part(inputs, 2), recalled))))]
    sums = b.add(inputs, b.dot(hidden, weights))
    if op.cell == "rnn":
        return [activated(0, sums)]
    input_gate, output_gate, forget_gate, candidate = (part(sums, index) for index in range(GATES["lstm"]))
    old = given["memory"]
    memory = b.add(b.mul(gate(forget_gate, 2, old), old), b.mul(gate(input_gate, 0, old), activated(1, candidate)))
    return [b.mul(gate(output_gate, 1, memory), activated(2, memory)), memory]


@decomposes("fft")
def _fft(b: Builder, op: ops.Fft, x: Node) -> Node:
    length = x.shape[-2]
    count = b.elementwise("max", b.dims(length), 1)
    # Whole turns are taken out in integers, where they cost no digits.
    turns = b.elementwise("mod", b.mul(b.positions(length, 0, 2), b.positions(length, 1, 2)), count)
    angles = b.div(b.mul(b.cast(turns, x.dtype), (2 if op.inverse else -2) * math.pi), b.cast(count, x.dtype))
    turned = b.mul(b.reverse(x, [-1]), b.constant(np.array([-1, 1], x.dtype)))  # times i
    swap = (*range(x.rank - 2), x.rank - 1, x.rank - 2)
    parts = (b.dot(b.transpose(y, swap), b.elementwise(wave, angles)) for y, wave in ((x, "cos"), (turned, "sin")))
    total = b.transpose(b.add(*parts), swap)
    return b.div(total, b.cast(count, x.dtype)) if op.inverse else total
