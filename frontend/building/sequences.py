"""Ops on batches of sequences that differ in length."""

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, axis_in
from tf2ir.ir import Node
from tf2ir.ir.ops.base import inverse, require


def reverse_sequence(b: FoldingBuilder, x: Node, lengths: Node, seq_axis: int, batch_axis: int) -> Node:
    """Each sequence backwards up to its length, and as it is from there on."""
    axes = [axis_in(x.rank, seq_axis), axis_in(x.rank, batch_axis)]
    require(axes[0] != axes[1], "seq_dim and batch_dim must differ")
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    x = b.transpose(x, order)
    steps, batch, *rest = x.shape
    times, rows = b.positions(steps, 0, 2), b.positions(batch, 1, 2)
    lengths = along(b, b.cast(lengths, np.int64), rows, 1, "seq_lengths")
    sources = b.elementwise("select", b.elementwise("less", times, lengths), b.sub(b.sub(lengths, 1), times), times)
    picked = b.gather(b.reshape(x, (steps * batch, *rest)), b.add(b.mul(sources, b.dims(batch)), rows), 0)
    return b.transpose(picked, inverse(order))
