"""Gathers, scatters, searches and FFTs."""

import math

import numpy as np

from tf2ir.frontend.building import diagonals, fft, reshaping, scatters, selecting
from tf2ir.frontend.building import gather as gather_kernels
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.gather import reverse_sequence
from tf2ir.frontend.building.operands import dim_list
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import Node
from tf2ir.ir.dims import maximum
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term
from tf2ir.passes import quantization


@translates("GATHER", integers="moved")
def gather(b: FoldingBuilder, node: LiteNode, x: Node, indices: Node) -> Node:
    return gather_kernels.gather(b, x, indices, node["axis"], node["batch_dims"])


@translates("GATHER_ND", integers="moved")
def gather_nd(b: FoldingBuilder, node: LiteNode, x: Node, indices: Node) -> Node:
    return gather_kernels.gather_nd(b, x, indices)


@translates("EMBEDDING_LOOKUP", integers="handled")
def embedding_lookup(b: FoldingBuilder, node: LiteNode, indices: Node, table: Node) -> Node:
    rows, qparams = gather_kernels.gather(b, table, indices, 0), node.find_qparams(1)
    if qparams is None or node.is_quantized:
        return rows
    node.require_dtype(table, "int8")
    if qparams.axis or qparams.zero_points.any():
        raise quantization.inexact("a table that has zero points, or scales along its columns,")
    scales = qparams.operands(b, table)[0]
    return b.mul(
        b.cast(rows, np.float32), gather_kernels.gather(b, scales, indices, 0) if qparams.scales.size > 1 else scales
    )


@translates("ONE_HOT", integers="moved")
def one_hot(b: FoldingBuilder, node: LiteNode, indices: Node, depth: Node, on: Node, off: Node) -> Node:
    return gather_kernels.one_hot(b, b.cast(indices, np.int32), depth, on, off, node["axis"])


@translates("REVERSE_SEQUENCE", integers="moved")
def reverse_sequences(b: FoldingBuilder, node: LiteNode, x: Node, lengths: Node) -> Node:
    return reverse_sequence(b, x, lengths, node["seq_dim"], node["batch_dim"])


@translates("WHERE")
def where(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return selecting.true_elements(b, x)


@translates("UNIQUE", integers="moved")
def unique(b: FoldingBuilder, node: LiteNode, x: Node) -> tuple[Node, Node]:
    values, indices, _ = selecting.unique(b, x)
    return values, b.cast(indices, node.dtype(1))


@translates("TOPK_V2", integers="moved")
def top_k(b: FoldingBuilder, node: LiteNode, x: Node, k: Node) -> tuple[Node, Node]:
    numbers = node.without_nan(b, x, lowest=True)
    values, indices = selecting.top_k(b, numbers, k)
    if numbers is not x:  # each NaN comes last
        count = b.reduce("sum", b.cast(b.elementwise("equal", x, x), np.int64), [-1])
        values = (Term(b, b.positions(values.shape[-1])) < count).choose(values, math.nan).node
    return values, b.cast(indices, node.dtype(1))


@translates("BUCKETIZE")
def bucketize(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return b.cast(selecting.bucketize(b, x, node["boundaries"]), np.int32)


@translates("SCATTER_ND", integers="moved")
def scatter_nd(b: FoldingBuilder, node: LiteNode, indices: Node, updates: Node, shape: Node) -> Node:
    zero = b.constant(node.result.zero_point if node.is_quantized else 0, updates.dtype)
    steps = b.sub(updates, zero) if zero.scalar else updates
    return scatters.scatter_nd(b, reshaping.fill(b, shape, zero), indices, steps, "add")


@translates("SPARSE_TO_DENSE", integers="moved")
def sparse_to_dense(b: FoldingBuilder, node: LiteNode, indices: Node, shape: Node, values: Node, rest: Node) -> Node:
    return scatters.sparse_to_dense(b, indices, shape, values, rest)


@translates("DYNAMIC_UPDATE_SLICE", integers="moved")
def update_slice(b: FoldingBuilder, node: LiteNode, x: Node, update: Node, starts: Node) -> Node:
    require(starts.shape == (x.rank,), f"it needs a start for each axis of {x.type}, not {starts.type}")
    scalars = [b.reshape(b.slice_axis(starts, 0, axis, 1), ()) for axis in range(x.rank)]
    return scatters.dynamic_update_slice(b, x, update, scalars)


@translates("SEGMENT_SUM")
def segment_sum(b: FoldingBuilder, node: LiteNode, x: Node, ids: Node) -> Node:
    return scatters.segment_reduce(b, "sum", x, ids)


@translates("UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def unsorted_segments(b: FoldingBuilder, node: LiteNode, x: Node, ids: Node, count: Node) -> Node:
    kind = node.op.rpartition("_")[2].lower()
    x = node.without_nan(b, x, lowest=kind == "max") if kind in ("max", "min") else x
    return scatters.segment_reduce(b, kind, x, ids, count)


@translates("MATRIX_DIAG")
def matrix_diag(b: FoldingBuilder, node: LiteNode, diagonal: Node) -> Node:
    return diagonals.matrix_diag(b, diagonal)


@translates("MATRIX_SET_DIAG", integers="moved")
def matrix_set_diag(b: FoldingBuilder, node: LiteNode, x: Node, diagonal: Node) -> Node:
    return diagonals.matrix_set_diag(b, x, diagonal)


@translates("RFFT2D")
def rfft2d(b: FoldingBuilder, node: LiteNode, x: Node, lengths: Node) -> Node:
    """Unlike TensorFlow's op, it pads an axis that is too short."""
    sizes = dim_list(b, lengths, "fft_length", 2)
    require(x.rank >= 2, f"the input must have rank 2 or more, not {x.type}")
    lacking = [(0, maximum(size - length, 0)) for size, length in zip(sizes, x.shape[-2:], strict=True)]
    return fft.rfft(b, b.pad(x, [*[(0, 0)] * (x.rank - 2), *lacking]), sizes)


@translates("REAL", "IMAG", "COMPLEX_ABS")
def of_complex(b: FoldingBuilder, node: LiteNode, z: Node) -> Node:
    require(node.operator.sources[0].dtype.startswith("complex"), "its input must be complex")
    return fft.magnitude(b, z) if node.op == "COMPLEX_ABS" else fft.part(b, z, int(node.op == "IMAG"))
