"""Ops that read shapes, change them, or make a tensor from one."""

import numpy as np

from tf2ir.frontend.building import reshaping, space_to_batch
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import (
    dim_list,
    expanded,
    int_list,
    one_dim,
    one_int,
    require_float,
    require_rank,
    where,
)
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.frontend.tf_graph.translators.window_attributes import Format
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import lower_bound, maximum
from tf2ir.ir.errors import InvalidGraphError
from tf2ir.ir.ops.base import require_dtype

_INT32 = np.dtype(np.int32)

translates("BatchToSpaceND")(lambda b, node, x, block, crops: space_to_batch.batch_to_space(b, x, block, crops))
translates("BroadcastArgs")(lambda b, node, x, y: reshaping.broadcast_args(b, x, y))
translates("BroadcastTo")(lambda b, node, x, shape: reshaping.broadcast_to(b, x, shape))
translates("ExpandDims")(lambda b, node, x, axis: expanded(b, x, one_int(b, axis, "the axis")))
translates("Fill")(lambda b, node, shape, value: reshaping.fill(b, shape, value))
translates("Range")(lambda b, node, start, limit, delta: reshaping.range_(b, start, limit, delta))
translates("Rank")(lambda b, node, x: b.constant(x.rank, np.int32))
translates("Reshape")(lambda b, node, x, shape: reshaping.reshape(b, x, shape))
translates("SpaceToBatchND")(lambda b, node, x, block, pads: space_to_batch.space_to_batch(b, x, block, pads))
translates("Tile")(lambda b, node, x, multiples: reshaping.tile(b, x, multiples))


@translates("Shape", "Size", "VariableShape")
def shape_or_size(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return _sizes(b, node, x.type.size if node.op == "Size" else x.shape)


@translates("ShapeN")
def shapes(b: FoldingBuilder, node: TensorFlowNode, *values: Node) -> list[Node]:
    return [_sizes(b, node, x.shape) for x in values]


def _sizes(b: FoldingBuilder, node: TensorFlowNode, sizes: Dim | tuple[Dim, ...]) -> Node:
    dtype = node.dtype("out_type", _INT32)
    require_dtype(dtype in (np.int32, np.int64), "out_type must be int32 or int64", dtype)
    if any(lower_bound(size) >= 2 ** (8 * dtype.itemsize - 1) for size in np.array(sizes, object).flat):
        raise InvalidGraphError(f"{sizes} is too large for {dtype}")
    return b.dims(sizes, dtype)


@translates("EnsureShape")
def ensure_shape(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    declared = node.shape("shape")
    if declared is None:
        return x
    require_rank(x, len(declared), "the input")
    sizes = zip(x.shape, declared, strict=True)
    return b.reshape(x, [old if new is None else b.guards.equal(old, new, "the ensured size") for old, new in sizes])


@translates("Squeeze")
def squeeze(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return reshaping.squeeze(b, x, node.integers("squeeze_dims", ()))


@translates("ConjugateTranspose", "Transpose")
def transpose(b: FoldingBuilder, node: TensorFlowNode, x: Node, order: Node) -> Node:
    return b.transpose(x, [axis_in(x.rank, axis) for axis in int_list(b, order, "the permutation", x.rank)])


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    op = ops.DepthToSpace if node.op == "DepthToSpace" else ops.SpaceToDepth
    return b.apply(op(node.integer("block_size"), Format.of(node, 2).layout), x)


@translates("SpaceToBatch", "BatchToSpace")
def square_blocks(b: FoldingBuilder, node: TensorFlowNode, x: Node, amounts: Node) -> Node:
    general = space_to_batch.space_to_batch if node.op == "SpaceToBatch" else space_to_batch.batch_to_space
    return general(b, x, b.dims([node.integer("block_size")] * 2), amounts)


@translates("OnesLike", "ZerosLike")
def fill_like(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.broadcast(b.constant(node.op == "OnesLike", x.dtype), x.shape)


@translates("LinSpace")
def linear_space(b: FoldingBuilder, node: TensorFlowNode, start: Node, stop: Node, count: Node) -> Node:
    require_float(start)
    length = one_dim(b, count, "num")
    positions, last = b.positions(length, dtype=start.dtype), b.cast(b.dims(maximum(length - 1, 1)), start.dtype)
    return where(b, "equal", positions, last, stop, b.add(start, b.mul(positions, b.div(b.sub(stop, start), last))))


@translates("Empty")
def empty(b: FoldingBuilder, node: TensorFlowNode, shape: Node) -> Node:
    node.ignore("init")  # without it, any values will do
    return b.filled(0, node.dtype("dtype"), dim_list(b, shape, "the shape"))
