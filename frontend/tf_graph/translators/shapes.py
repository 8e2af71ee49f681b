"""Ops that read shapes, change them, or make a tensor from one."""

import math

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import (
    axis_in,
    dim_list,
    even_share,
    expanded,
    int_list,
    one_dim,
    one_int,
    require_float,
    require_rank,
    squeezed,
)
from tf2ir.frontend.building.size_arithmetic import at_usual_sizes
from tf2ir.frontend.tf_graph.translators.arithmetic import where
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.frontend.tf_graph.translators.windows import Format
from tf2ir.ir import Dim, Node, Symbolic, ops
from tf2ir.ir.dims import at_least, exact_quotient, maximum, product, terms_of
from tf2ir.ir.errors import UnknownSizeError
from tf2ir.ir.ops.base import broadcast_shapes, inverse, require

_INT32 = np.dtype(np.int32)


@translates("Shape", "Size")
def shape_or_size(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return _sizes(b, node, x.shape if node.op == "Shape" else x.type.size)


@translates("ShapeN")
def shapes(b: FoldingBuilder, node: TensorFlowNode, *values: Node) -> list[Node]:
    return [_sizes(b, node, x.shape) for x in values]


def _sizes(b: FoldingBuilder, node: TensorFlowNode, sizes: Dim | tuple[Dim, ...]) -> Node:
    dtype = node.dtype("out_type", _INT32)
    require(dtype in (np.int32, np.int64), f"out_type must be int32 or int64, not {dtype}")
    too_large = any(at_least(size, np.iinfo(dtype).max + 1) for size in np.array(sizes, object).flat)
    require(not too_large, f"{sizes} is too large for {dtype}")
    return b.dims(sizes, dtype)


@translates("Rank")
def rank(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.constant(x.rank, np.int32)


@translates("BroadcastArgs")
def broadcast_args(b: FoldingBuilder, node: TensorFlowNode, first: Node, second: Node) -> Node:
    both = [dim_list(b, operand, "a shape") for operand in (first, second)]
    aligned = [(*[1] * (max(map(len, both)) - len(shape)), *shape) for shape in both]
    met = [(pair, b.stretcher.common_size(pair)) for pair in zip(*aligned, strict=True)]
    sizes = [broadcast_shapes([pair[:1], pair[1:]], b.guards)[0] if size is None else size for pair, size in met]
    return b.dims(sizes, first.dtype)


@translates("EnsureShape")
def ensure_shape(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    declared = node.shape("shape")
    if declared is None:
        return x
    require_rank(x, len(declared), "the input")
    sizes = zip(x.shape, declared, strict=True)
    return b.reshape(x, [old if new is None else b.guards.equal(old, new, "the ensured size") for old, new in sizes])


@translates("Reshape")
def reshape(b: FoldingBuilder, node: TensorFlowNode, x: Node, shape: Node) -> Node:
    sizes = dim_list(b, shape, "the shape")
    if -1 in sizes:
        require(sizes.count(-1) == 1, f"the shape {sizes} must not have more than one -1")
        given = [size for size in sizes if size != -1]
        # Of an empty tensor, TensorFlow divides the sizes that are not 0.
        cells = product(size for size in x.shape if size != 0 or 0 not in given)
        divisor = product(size for size in given if size != 0)
        factor = math.gcd(*(coefficient for _, coefficient in terms_of(divisor)))
        multiple = exact_quotient(cells, divisor // factor)
        what = f"the cell count of {list(x.shape)}, to fit {sizes}"
        rest = _leading_size(x, divisor) if multiple is None else even_share(b, multiple, factor, what)
        sizes[sizes.index(-1)] = rest
    return b.reshape(x, sizes)


def _leading_size(x: Node, divisor: Dim) -> Dim:
    """The -1 beside sizes such as `h//8, 8`, which divide `x` only at round sizes. The reshape's guard checks it."""
    for count in range(x.rank):
        leading = product(x.shape[:count])
        if at_usual_sizes(leading * divisor - x.type.size) == 0:
            return leading
    raise UnknownSizeError(f"the size ({x.type.size}) / ({divisor}) has an unknown divisor")


@translates("ExpandDims")
def expand_dims(b: FoldingBuilder, node: TensorFlowNode, x: Node, axis: Node) -> Node:
    return expanded(b, x, one_int(b, axis, "the axis"))


@translates("Squeeze")
def squeeze(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    axes = node.integers("squeeze_dims", ())
    if not axes and any(isinstance(size, Symbolic) and not at_least(size, 2) for size in x.shape):
        raise UnknownSizeError(f"it drops every axis of size 1 from {list(x.shape)}, so its rank depends on the sizes")
    return squeezed(b, x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@translates("ConjugateTranspose", "Transpose")
def transpose(b: FoldingBuilder, node: TensorFlowNode, x: Node, order: Node) -> Node:
    return b.transpose(x, [axis_in(x.rank, axis) for axis in int_list(b, order, "the permutation", x.rank)])


@translates("InvertPermutation")
def invert_permutation(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    order = int_list(b, x, "the permutation")
    require(sorted(order) == list(range(len(order))), f"{order} is no permutation")
    return b.constant(inverse(order), x.dtype)


@translates("ListDiff")
def list_difference(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> tuple[Node, Node]:
    values, removed = int_list(b, x, "the list"), set(int_list(b, y, "the values to remove"))
    kept = [index for index, value in enumerate(values) if value not in removed]
    return b.constant([values[index] for index in kept], x.dtype), b.constant(kept, node.dtype("out_idx", _INT32))


@translates("DepthToSpace", "SpaceToDepth")
def move_blocks(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    op = ops.DepthToSpace if node.op == "DepthToSpace" else ops.SpaceToDepth
    return b.apply(op(node.integer("block_size"), Format.of(node, 2).layout), x)


@translates("BroadcastTo")
def broadcast_to(b: FoldingBuilder, node: TensorFlowNode, x: Node, shape: Node) -> Node:
    sizes = dim_list(b, shape, "the shape")
    require(x.rank <= len(sizes), f"{sizes} must have at least the rank of {x.type}")
    return b.broadcast(b.stretcher.toward(b.with_rank(x, len(sizes)), sizes), sizes)


@translates("Fill")
def fill(b: FoldingBuilder, node: TensorFlowNode, shape: Node, value: Node) -> Node:
    node.ignore("index_type")
    return b.broadcast(b.reshape(value, ()), dim_list(b, shape, "the shape"))


@translates("OnesLike", "ZerosLike")
def fill_like(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.broadcast(b.constant(node.op == "OnesLike", x.dtype), x.shape)


@translates("Tile")
def tile(b: FoldingBuilder, node: TensorFlowNode, x: Node, multiples: Node) -> Node:
    axes = list(zip(dim_list(b, multiples, "multiples", x.rank), x.shape, strict=True))
    before: list[Dim] = []
    after: list[Dim] = []
    for copies, size in axes:
        needs_new_axis = 1 not in (copies, size)
        before += [1, size] if needs_new_axis else [size]
        after += [copies, size] if needs_new_axis else [copies * size]
    return b.reshape(b.broadcast(b.reshape(x, before), after), [copies * size for copies, size in axes])


@translates("Range")
def range_(b: FoldingBuilder, node: TensorFlowNode, start: Node, limit: Node, delta: Node) -> Node:
    start, limit, delta = (b.reshape(operand, ()) for operand in (start, limit, delta))
    require(bool(b.known(delta, "delta") != 0), "delta must not be 0")
    if start.dtype.kind == "f":
        steps = b.elementwise("ceil", b.div(b.sub(limit, start), delta))
        length = one_dim(b, b.cast(steps, np.int64), "the length of the range")
    else:
        length = -((one_dim(b, start, "start") - one_dim(b, limit, "limit")) // one_int(b, delta, "delta"))
    offsets = b.mul(b.apply(ops.Iota(maximum(length, 0), start.dtype)), delta)
    return offsets if start.constant == 0 else b.add(offsets, start)


@translates("LinSpace")
def linear_space(b: FoldingBuilder, node: TensorFlowNode, start: Node, stop: Node, count: Node) -> Node:
    require_float(start)
    length = one_dim(b, count, "num")
    positions, last = b.apply(ops.Iota(length, start.dtype)), b.cast(b.dims(maximum(length - 1, 1)), start.dtype)
    return where(b, "equal", positions, last, stop, b.add(start, b.mul(positions, b.div(b.sub(stop, start), last))))
