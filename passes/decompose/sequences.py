"""Recurrent layers as scans, and the Fourier transform as matrix products."""

import math

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.scan import scan
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.table import decomposes
from tf2ir.runtime.reference.sequences import recurrent_step


@decomposes("recurrent", composite=True)
def _recurrent(b: Builder, op: ops.Recurrent, *operands: Node) -> list[Node]:
    named = op.named(operands)
    state = [x for x in (named.hidden, named.memory) if x is not None]
    sequences = [x for x in (b.add(b.dot(named.x, named.weights), named.bias), named.mask) if x is not None]
    weights = [x for x in (named.recurrent_weights, named.recurrent_bias, named.peepholes) if x is not None]

    def step(inner: Builder, *values: Node) -> list[Node]:
        terms, outer = [Term(inner, x) for x in values], op.named([Term(inner, x) for x in operands])
        new = [x.node for x in recurrent_step(op, outer, terms[: len(state)], *terms[len(state) :])]
        return [*new, new[0]]

    backward = [0] if op.reverse else []
    *last, steps = scan(b, step, state, [b.reverse(x, backward) for x in sequences], named.x.shape[0], weights)
    return [b.reverse(steps, backward), *last]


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
