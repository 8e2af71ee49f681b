"""Finds the parts of a quantized layer again: the IR has it as casts, an integer conv or dot, and a `requantize`."""

from typing import NamedTuple

from tf2ir.ir import Node, ops
from tf2ir.ir.dims import product
from tf2ir.ir.tensor_type import Array, Shape
from tf2ir.passes.constants import collapsed

_MOVES = ("transpose", "reshape")


class Sums(NamedTuple):
    """The layout pass may have put `moves` after the layer. The vectors have an element for each channel, or one."""

    layer: Node
    moves: list[Node]
    factor: Array
    bias: Array | None


class Uncentred(NamedTuple):
    """A layer's operand is these narrow `integers` less their zero point, after some `moves`."""

    integers: Node
    zero_point: int
    moves: list[ops.Op]


def channel_axis(layer: Node) -> int:
    return layer.op.result_layout.index("C") if isinstance(layer.op, ops.Conv) else layer.rank - 1


def find_sums(node: Node) -> Sums | None:
    """The layer whose sums a `requantize` rescales."""
    path = [node]
    while (x := path[-1].operands[0]).kind in _MOVES or (x.kind == "add" and x.operands[1].constant is not None):
        path.append(x)
    if x.kind not in ("conv", "dot") or 0 in x.operands[0].shape or not isinstance(x.shape[channel_axis(x)], int):
        return None
    axis: int | None = channel_axis(x)
    vectors: list[Array] = []
    for step in reversed(path):
        if step.kind in _MOVES:
            axis = None if axis is None else _axis_after(step, axis)
            continue
        given = step.operands[1]
        per_channel = range(0) if axis is None else range(axis, axis + 1)
        if given.constant is None or step.shape != step.operands[0].shape or not varies_only_along(given, per_channel):
            return None
        vectors.append(given.constant.ravel())
    *biases, factor = vectors
    moves = [step for step in reversed(path) if step.kind in _MOVES]
    return Sums(x, moves, collapsed(factor), sum(biases[1:], biases[0]) if biases else None)


def uncentred(node: Node) -> Uncentred | None:
    moves, zero, is_cast = [], 0, False
    while not is_cast:
        if node.kind in _MOVES:
            moves.append(node.op)
        elif node.kind == "sub" and not zero and (taken := node.operands[1].constant) is not None and taken.size == 1:
            zero = taken.item()
        elif node.kind == "cast" and node.operands[0].dtype.kind in "iu":
            is_cast = True
        else:
            break
        wide, node = node.dtype, node.operands[0]
    if node.dtype.itemsize > 2 or (zero and not (is_cast and node.dtype.itemsize < wide.itemsize)):
        return None
    return Uncentred(node, zero, moves[::-1])


def _axis_after(move: Node, axis: int) -> int | None:
    if isinstance(move.op, ops.Transpose):
        return move.op.order.index(axis)
    return same_axis(move.operands[0].shape, axis, move.shape)


def same_axis(shape: Shape, axis: int, other: Shape) -> int | None:
    """Where an axis is once its tensor is reshaped, unless it is split or merged."""
    kept = (place for place, size in enumerate(other) if size == shape[axis])
    return next((place for place in kept if product(other[place:]) == product(shape[axis:])), None)


def varies_only_along(weights: Node, axes: range) -> bool:
    return all(dim == 1 for axis, dim in enumerate(weights.shape) if axis not in axes)
