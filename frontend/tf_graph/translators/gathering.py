"""Ops that pick cells by index."""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, axis_in, expanded, one_dim, one_int, squeezed
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.tensor_type import static

_INT64 = np.dtype(np.int64)


@translates("Gather")
def gather_rows(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node) -> Node:
    node.ignore("validate_indices")
    return b.gather(x, _as_indices(b, indices), 0)


@translates("GatherV2")
def gather(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node, axis_operand: Node) -> Node:
    axis, shared = axis_in(x.rank, one_int(b, axis_operand, "the axis")), node.integer("batch_dims", 0)
    shared += indices.rank if shared < 0 else 0
    require(0 <= shared <= min(axis, indices.rank), f"batch_dims {shared} does not fit axis {axis} and {indices.type}")
    if not shared:
        return b.gather(x, _as_indices(b, indices), axis)
    batch = [along(b, b.apply(ops.Iota(x.shape[i], _INT64)), indices, i, "a batch axis") for i in range(shared)]
    front = b.transpose(x, [*range(shared), axis, *range(shared, axis), *range(axis + 1, x.rank)])
    picked = _pick(b, front, [*batch, _as_indices(b, indices)])
    # The axes of `x` between the batch and `axis` go back in front of the indices' own.
    own, between = range(shared, indices.rank), range(indices.rank, indices.rank + axis - shared)
    return b.transpose(picked, [*range(shared), *between, *own, *range(between.stop, picked.rank)])


@translates("GatherNd")
def gather_nd(b: FoldingBuilder, node: TensorFlowNode, x: Node, indices: Node) -> Node:
    node.choice("bad_indices_policy", ("", "DEFAULT", "ERROR"), "")
    depth = static(indices.shape[axis_in(indices.rank, -1)], "the length of an index")
    require(1 <= depth <= x.rank, f"indices of length {depth} do not fit {x.type}")
    indices = _as_indices(b, indices)
    return _pick(b, x, [squeezed(b, b.slice_axis(indices, -1, axis, 1), [-1]) for axis in range(depth)])


def _as_indices(b: FoldingBuilder, indices: Node) -> Node:
    require(indices.dtype.kind in "iu", f"the indices must be integers, not {indices.dtype}")
    return indices if indices.dtype == np.int32 else b.cast(indices, _INT64)


def _pick(b: FoldingBuilder, x: Node, coordinates: Sequence[Node]) -> Node:
    """`x[coordinates]`, as one gather along its first axes merged."""
    count = product(x.shape[: len(coordinates)])
    flat, is_inside = b.dims(0), b.constant(True)
    for coordinate, length in zip(coordinates, x.shape, strict=False):
        coordinate = b.cast(coordinate, _INT64)
        flat = b.add(b.mul(flat, b.dims(length)), coordinate)
        bounds = b.elementwise("greater_equal", coordinate, 0), b.elementwise("less", coordinate, b.dims(length))
        is_inside = b.elementwise("and", is_inside, b.elementwise("and", *bounds))
    # A coordinate outside its own axis must fail, not land in the next row.
    flat = b.elementwise("select", is_inside, flat, b.dims(count))
    return b.gather(b.reshape(x, (count, *x.shape[len(coordinates) :])), flat, 0)


@translates("OneHot")
def one_hot(b: FoldingBuilder, node: TensorFlowNode, indices: Node, depth: Node, on: Node, off: Node) -> Node:
    axis, count = axis_in(indices.rank + 1, node.integer("axis", -1)), one_dim(b, depth, "depth")
    indices = expanded(b, _as_indices(b, indices), axis)
    classes = b.reshape(b.apply(ops.Iota(count, indices.dtype)), with_item((1,) * indices.rank, axis, count))
    return b.elementwise("select", b.elementwise("equal", indices, classes), b.reshape(on, ()), b.reshape(off, ()))
