"""Attention. Its decomposition is its definition."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.passes.decompose.table import decomposes


@decomposes("attention", composite=True)
def _attention(b: Builder, op: ops.Attention, query: Node, key: Node, value: Node, *modifiers: Node) -> Node:
    scores = b.dot(query, key)
    if op.scale != 1:
        scores = b.mul(scores, op.scale)
    mask = whole_mask(b, op, query, key, modifiers)
    if mask:
        scores = b.elementwise("select", mask, scores, b.add(scores, op.fill) if op.additive else op.fill)
    weights = b.softmax(reduce(b.add, biases(modifiers), scores))
    return b.dot(b.elementwise("select", mask, weights, 0) if mask and op.zero_masked else weights, value)


def biases(modifiers: Sequence[Node]) -> list[Node]:
    return [x for x in modifiers if x.dtype != bool]


def whole_mask(b: Builder, op: ops.Attention, query: Node, key: Node, modifiers: Sequence[Node]) -> Node | None:
    """One mask for all of the op's, with the causal one. None if nothing is masked."""
    masks = [x for x in modifiers if x.dtype == bool]
    if op.causal:
        rows = b.positions(query.shape[-2], -2, query.rank, np.int32)
        last_seen = b.add(rows, b.dims(op.offset, np.int32)) if op.offset != 0 else rows
        masks.append(b.elementwise("less_equal", b.positions(key.shape[-1], -1, key.rank, np.int32), last_seen))
    return reduce(partial(b.elementwise, "and"), masks) if masks else None
