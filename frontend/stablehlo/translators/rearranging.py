"""Constants, sizes, and ops that move elements in ways that do not depend on the data."""

from collections.abc import Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, int_list
from tf2ir.frontend.building.slices import spread
from tf2ir.frontend.stablehlo.operation import Operation
from tf2ir.frontend.stablehlo.translation import translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import ceil_div
from tf2ir.ir.ops.base import require


@translates("constant")
def _constant(b: FoldingBuilder, op: Operation) -> Node:
    shape = _shape(b, op, ())
    return b.broadcast(b.constant(op["value"], op.type.dtype), [*shape, 2] if op.type.is_complex else shape)


@translates("get_dimension_size")
def _size(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    return b.dims(x.shape[op["dimension"]], op.type.dtype)


@translates("@shape_assertion")
def _assertion(b: FoldingBuilder, op: Operation, *sides: Node) -> list[Node]:
    """JAX also asserts that no dynamic dimension is 0. That is skipped, since it would cost every model a check."""
    left, right = map(b.size, sides[::-1] if op["direction"] == "LE" else sides)
    if op["direction"] == "EQ":
        b.guards.equal(left, right, "the sizes that the module was made for")
    else:
        b.guards.at_least(left, 0 if right == 1 else right, "the sizes that the module was made for")
    return []


@translates("optimization_barrier", "@Sharding", "@LayoutConstraint", "sdy.sharding_constraint", "sdy.reshard")
def _unchanged(b: FoldingBuilder, op: Operation, *operands: Node) -> Sequence[Node]:
    return operands


def _shape(b: FoldingBuilder, op: Operation, given: Sequence[Node]) -> list[Dim]:
    """Give the result's shape, which the dynamic form of an op takes as an operand."""
    return dim_list(b, given[0], "the shape", len(op.type.shape)) if given else [size or 0 for size in op.type.shape]


@translates("reshape", "dynamic_reshape")
def _reshape(b: FoldingBuilder, op: Operation, x: Node, *shape: Node) -> Node:
    return b.reshape(x, _shape(b, op, shape))


@translates("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast(b: FoldingBuilder, op: Operation, x: Node, *given: Node) -> Node:
    shape, axes = _shape(b, op, given), op.axes("broadcast_dimensions")
    sizes = dict(zip(axes, x.shape, strict=True))
    x = b.transpose(x, sorted(range(x.rank), key=axes.__getitem__))
    x = b.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return b.broadcast(x, [new if old == 1 else _kept(b, old, new) for old, new in zip(x.shape, shape, strict=True)])


def _kept(b: FoldingBuilder, old: Dim, new: Dim) -> Dim:
    b.guards.equal(old, new, "a size that is not broadcast")
    return old


@translates("iota", "dynamic_iota")
def _iota(b: FoldingBuilder, op: Operation, *given: Node) -> Node:
    shape, axis = _shape(b, op, given), op["iota_dimension"]
    return b.broadcast(b.positions(shape[axis], axis, len(shape), op.type.dtype), shape)


@translates("transpose")
def _transpose(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    return b.transpose(x, op.axes("permutation"))


@translates("reverse")
def _reverse(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    return b.reverse(x, op.axes("dimensions"))


@translates("concatenate")
def _concatenate(b: FoldingBuilder, op: Operation, *parts: Node) -> Node:
    return b.concat(parts, op["dimension"])


@translates("slice", "real_dynamic_slice")
def _slice(b: FoldingBuilder, op: Operation, x: Node, *bounds: Node) -> Node:
    starts: Sequence[Dim] = dim_list(b, bounds[0], "the starts") if bounds else op.axes("start_indices")
    limits: Sequence[Dim] = dim_list(b, bounds[1], "the limits") if bounds else op.axes("limit_indices")
    steps = int_list(b, bounds[2], "the strides") if bounds else op.axes("strides")
    require(min(steps, default=1) > 0, f"the strides {steps} must be positive")
    sizes = [ceil_div(limit - start, step) for start, limit, step in zip(starts, limits, steps, strict=True)]
    return b.slice(x, starts, sizes, steps)


@translates("pad", "dynamic_pad")
def _pad(b: FoldingBuilder, op: Operation, x: Node, value: Node, *amounts: Node) -> Node:
    lows: Sequence[Dim] = dim_list(b, amounts[0], "the low pads") if amounts else op.axes("edge_padding_low")
    highs: Sequence[Dim] = dim_list(b, amounts[1], "the high pads") if amounts else op.axes("edge_padding_high")
    gaps = int_list(b, amounts[2], "the interior pads") if amounts else op.axes("interior_padding")
    return spread(b, x, value, list(zip(lows, highs, strict=True)), [gap + 1 for gap in gaps])
