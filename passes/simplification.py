"""Local identities of reshapes, transposes, slices, pads and broadcasts, and pads merged into windows."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from tf2ir.ir import Builder, Graph, Node, TensorType, Window, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.ops.base import Order, inverse, permute, with_item, without_item
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin
from tf2ir.ir.tensor_type import Shape
from tf2ir.ir.window import layout_axes, spatial_letters
from tf2ir.passes.bounds import bounds
from tf2ir.passes.constants import apply_folded, is_weight
from tf2ir.passes.rules import Rule, apply_rules

_LONGEST_DENSE_CHAIN = 32
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


@inside_bodies
def simplify(graph: Graph) -> Graph:
    """Merge chains of reshapes, transposes, slices and pads, and drop the ops that change nothing."""
    return apply_rules(
        graph,
        Rule(ops.Reshape, _dense_without_reshapes),
        Rule(ops.Reshape, _one_dimensional),
        Rule(tuple(_NEUTRAL), _without_neutral),
        Rule((*ops.DATA_MOVERS, ops.Cast, ops.Scatter), _after_operand),
        Rule((ops.Elementwise, ops.Cast), _before_broadcast),
    )


@lru_cache(4096)
def long_axes(shape: Shape, order: Order) -> Order:
    """Return an axis order without the axes of size 1. Orders that agree in this differ only by a reshape."""
    return tuple(axis for axis in order if shape[axis] != 1)


def _after_operand(b: Rewriter, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Simplify an op by the one that gives its first operand."""
    node, x = b.source, operands[0]
    match op, x.op:
        case ops.Reshape(), ops.Reshape():
            b.origin = merged_origin([node, x])
            return _reshape(b, x, node.shape)
        case ((ops.Reshape() | ops.Broadcast() | ops.Cast() | ops.Pad()), _) if x.type == node.type:
            return x
        case ops.Transpose(outer), ops.Transpose(inner):
            b.origin = merged_origin([node, x])
            source, order = x.operands[0], permute(inner, outer)
            return _as_reshape(b, source, order) or b.transpose(source, order)
        case ops.Transpose(order), ops.Concat(axis) if all(y.op == ops.Transpose(inverse(order)) for y in x.operands):
            return b.concat([y.operands[0] for y in x.operands], order.index(axis))
        case ops.Slice() as cut, ops.Concat(axis) if part := _joined_part(cut, x, axis):
            return part
        case ops.Transpose(order), _:
            return _as_reshape(b, x, order)
        case ops.Slice() as second, ops.Slice() as first:
            b.origin = merged_origin([node, x])
            starts = [a + s * c for a, s, c in zip(first.starts, first.steps, second.starts, strict=True)]
            steps = [s * t for s, t in zip(first.steps, second.steps, strict=True)]
            return b.slice(x.operands[0], starts, second.sizes, steps)
        case ops.Slice() as second, ops.Transpose(order) if _undoes(second.permuted(inverse(order)), x.operands[0]):
            return b.transpose(x.operands[0].operands[0], order)
        case ops.Scatter(_, "replace"), _ if operands[2].type == node.type and _is_iota(operands[1]):
            return operands[2]
        case ops.Slice(), _ if node.op == ops.Slice((0,) * x.rank, x.shape, (1,) * x.rank):
            return x
        case ops.Pad(more, "constant", value), ops.Pad(some, "constant", same) if value == same:
            b.origin = merged_origin([node, x])
            pads = [(a[0] + c[0], a[1] + c[1]) for a, c in zip(some, more, strict=True)]
            return b.pad(x.operands[0], pads, value=value)
        case ops.Broadcast(shape), ops.Broadcast():
            return b.broadcast(x.operands[0], shape)
        case ops.Gather(), _ if x.type == node.type and _is_iota(operands[1]):
            return x
        case ops.Concat(axis), _:
            parts = [part for part in operands if part.shape[axis] != 0]
            return b.concat(parts, axis) if 0 < len(parts) < max(len(operands), 2) else None
    return None


def _joined_part(cut: ops.Slice, joined: Node, axis: int) -> Node | None:
    """Return the operand of a concat that a slice takes out again, if it does."""
    starts: Shape = (0,) * joined.rank
    for part in joined.operands:
        if cut == ops.Slice(starts, part.shape, (1,) * joined.rank):
            return part
        starts = with_item(starts, axis, starts[axis] + part.shape[axis])
    return None


def _undoes(op: ops.Slice, x: Node) -> bool:
    """Whether `x` is a reversal of whole axes, and the slice the same one."""
    whole = tuple(size - 1 if step < 0 else 0 for size, step in zip(op.sizes, op.steps, strict=True))
    return op == x.op and (op.starts, op.sizes) == (whole, x.operands[0].shape) and set(op.steps) <= {1, -1}


def _is_iota(indices: Node) -> bool:
    return indices.constant is not None and np.array_equal(indices.constant, np.arange(len(indices.constant)))


def _reshape(b: Builder, x: Node, shape: Shape) -> Node:
    return b.reshape(x.operands[0] if isinstance(x.op, ops.Reshape) else x, shape)


def _as_reshape(b: Builder, x: Node, order: Order) -> Node | None:
    moved = long_axes(x.shape, order)
    return _reshape(b, x, permute(x.shape, order)) if list(moved) == sorted(moved) else None


def _without_neutral(b: Rewriter, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    orders = b.source.with_operands(*operands).operand_orders
    return next((x for x, other in orders if other.splat == _NEUTRAL[op.function] and x.type == result), None)


def _before_broadcast(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Compute on the small operands, and broadcast the result."""
    small = tuple([x.operands[0] if isinstance(x.op, ops.Broadcast) else x for x in operands])
    return None if small == operands else b.broadcast(apply_folded(b, op, *small), result.shape)


def _dense_without_reshapes(b: Rewriter, *_: object) -> Node | None:
    """Dense layers between a reshape to a matrix and the reshape back work as well on the original axes."""
    chain: list[Node] = []
    reshape, node = b.source, b.source.operands[0]
    while len(chain) < _LONGEST_DENSE_CHAIN and node.rank == 2 and b.graph.sole_user(node):
        data = [x for x in node.operands if not is_weight(x)]
        is_dense = isinstance(node.op, ops.Dot) and data == [node.operands[0]]
        per_column = isinstance(node.op, ops.Elementwise) and all(x in data or x.shape[0] == 1 for x in node.operands)
        if len(data) != 1 or not (is_dense or per_column):
            break
        chain.append(node)
        node = data[0]
    if not isinstance(node.op, ops.Reshape) or node.rank != 2 or not any(isinstance(n.op, ops.Dot) for n in chain):
        return None
    image = node.operands[0]
    if image.rank < 3 or image.shape[-1] != node.shape[-1] or reshape.shape != (*image.shape[:-1], chain[0].shape[-1]):
        return None
    result = b.rebuilt[image]
    for step in reversed(chain):
        b.origin = merged_origin([step, reshape] if step is chain[0] else [step])
        operands = [b.rebuilt[x] if is_weight(x) else result for x in step.operands]
        if isinstance(step.op, ops.Elementwise):
            operands = [x if x is result else apply_folded(b, _to_rank(x, image.rank), x) for x in operands]
        result = b.apply(step.op, *operands)
    return result


def _to_rank(x: Node, rank: int) -> ops.Reshape:
    return ops.Reshape((1,) * (rank - x.rank) + x.shape)


def _one_dimensional(b: Rewriter, *_: object) -> Node | None:
    """TensorFlow runs a 1-D conv or pool, or both convs of a separable one, in 2-D between two reshapes."""
    layers: list[tuple[Node, ops.Conv | ops.Pool]] = []
    reshape, node = b.source, b.source.operands[0]
    while len(layers) < 2 and isinstance(node.op, ops.Conv | ops.Pool) and node.rank == 4 and b.graph.sole_user(node):
        layers.insert(0, (node, node.op))
        node = node.operands[0]
    if not layers or reshape.rank != 3 or not isinstance(b.rebuilt[node].op, ops.Reshape):
        return None
    last, last_op = layers[-1]
    result_layout = last_op.layout if isinstance(last_op, ops.Pool) else last_op.result_layout
    for flat, letter in enumerate(spatial_letters(2)):
        is_squeeze = reshape.shape == without_item(last.shape, result_layout.index(letter))
        if is_squeeze and all(_is_flat(layer, op, flat) for layer, op in layers):
            x = b.rebuilt[node]
            for layer, op in layers:
                b.origin = merged_origin([layer, reshape] if layer is last else [layer])
                x = _as_1d_layer(b, layer, op, flat, x)
            return x
    return None


def _is_flat(layer: Node, op: ops.Conv | ops.Pool, flat: int) -> bool:
    """Whether the layer does nothing along a spatial axis of size 1."""
    letter = spatial_letters(2)[flat]
    taps = op.size[flat] if isinstance(op, ops.Pool) else layer.operands[1].shape[op.kernel_layout.index(letter)]
    return (layer.operands[0].shape[op.layout.index(letter)], taps, op.window.pads[flat]) == (1, 1, (0, 0))


def _as_1d_layer(b: Rewriter, layer: Node, op: ops.Conv | ops.Pool, flat: int, data: Node) -> Node:
    """Rebuild a 2-D conv or pool as a 1-D one, without its spatial axis `flat`."""
    letter = spatial_letters(2)[flat]
    window = Window(**{name: without_item(part, flat) for name, part in vars(op.window).items()})
    data = _reshape(b, data, without_item(layer.operands[0].shape, op.layout.index(letter)))
    if isinstance(op, ops.Pool):
        return b.apply(ops.Pool(op.kind, without_item(op.size, flat), window, _as_1d_layout(op.layout, letter)), data)
    kernel = b.rebuilt[layer.operands[1]]
    kernel = apply_folded(b, ops.Reshape(without_item(kernel.shape, op.kernel_layout.index(letter))), kernel)
    layout, kernel_layout, result_layout = (
        _as_1d_layout(x, letter) for x in (op.layout, op.kernel_layout, op.result_layout)
    )
    conv = ops.Conv(window, layout, kernel_layout, result_layout, op.groups, op.batch_groups, op.dtype)
    return b.apply(conv, data, kernel)


def _as_1d_layout(layout: str, flat_letter: str) -> str:
    return layout.replace(flat_letter, "").replace("H", "W")


@inside_bodies
def merge_pads(graph: Graph) -> Graph:
    """Merge zero pads into convs, and into max pools of values that are never negative."""
    return apply_rules(graph, Rule((ops.Conv, ops.Pool), _merge))


def _merge(b: Rewriter, op: ops.Conv | ops.Pool, result: TensorType, padded: Node, *kernel: Node) -> Node | None:
    if not isinstance(pad := padded.op, ops.Pad):
        return None
    batch, channels, *spatial = permute(pad.pads, layout_axes(op.layout))
    if (pad.mode, pad.value, batch, channels) != ("constant", 0, (0, 0), (0, 0)):
        return None
    if any(spacing != 1 for spacing in op.window.input_dilations):
        return None
    (data,) = padded.operands
    pads = tuple((a[0] + c[0], a[1] + c[1]) for a, c in zip(spatial, op.window.pads, strict=True))
    if isinstance(op, ops.Pool):
        inside = all(at_least(size - 1, pad) for size, pair in zip(op.size, pads, strict=True) for pad in pair)
        if not (op.kind == "max" and inside and (data.kind == "relu" or bounds(data)[0] >= 0)):
            return None
    b.origin = merged_origin([b.source, padded])
    return b.apply(replace(op, window=replace(op.window, pads=pads)), data, *kernel)
