"""Reads attention's masks out of the arithmetic in which models write them."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tf2ir.ir import Builder, Dim, Node, ops
from tf2ir.ir.ops.base import permute, with_item
from tf2ir.ir.tensor_type import static_shape
from tf2ir.passes.attention.rows import broadcast_own_axes
from tf2ir.passes.constants import apply_folded
from tf2ir.runtime.reference import evaluate

_DEEPEST = 16
_LARGEST_POSITION = 1 << 20
"""Sums of such positions neither round in float32 nor wrap in int32."""


class Indicator(NamedTuple):
    """A tensor of two values: `true` where all the masks hold, and `false` elsewhere. The masks broadcast to it."""

    masks: tuple[Node, ...]
    true: float
    false: float


class Indicators:
    """Finds the indicators of one graph. Nodes that are computed from one mask get the same node for it."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._known: dict[Node, Indicator | None] = {}
        self._made: dict[tuple[ops.Op, Node], Node] = {}

    def of(self, node: Node, depth: int = _DEEPEST) -> Indicator | None:
        if node not in self._known:
            found = self._read(node, depth - 1) if depth else None
            self._known[node] = found or (Indicator((node,), True, False) if node.dtype == bool else None)
        return self._known[node]

    def where(self, indicator: Indicator, value: float) -> tuple[tuple[Node, ...], float] | None:
        """The masks under which an indicator has this value, and the value that it has elsewhere."""
        masks, true, false = indicator
        if true == value:
            return masks, false
        if false == value and len(masks) == 1:
            return (self._apply(ops.Elementwise("not"), masks[0]),), true
        return None

    def _apply(self, op: ops.Op, mask: Node) -> Node:
        if (op, mask) not in self._made:
            self._made[op, mask] = apply_folded(self._b, op, mask)
        return self._made[op, mask]

    def _read(self, node: Node, depth: int) -> Indicator | None:
        if (value := node.splat) is not None:
            return Indicator((), value, value)
        if node.constant is not None:
            return self._constant(node)
        if node.kind == "greater" and (both := self._both_greater(*node.operands)):
            return self.of(both, depth)
        if isinstance(node.op, ops.Elementwise | ops.Cast):
            parts = [part for x in node.operands if (part := self.of(x, depth))]
            return _combined(node, parts) if len(parts) == len(node.operands) else None
        is_view = _keeps_axes(node) or isinstance(node.op, ops.DynamicBroadcast)
        if not is_view or not (inner := self.of(node.operands[0], depth)):
            return None
        return inner._replace(masks=tuple(self._viewed(node, mask) for mask in inner.masks))

    def _both_greater(self, x: Node, limit: Node) -> Node | None:
        """KerasHub joins masks of integers by their minimum, which exceeds a limit just where both of them do."""
        least = x.operands[0] if x.kind == "reshape" else x
        if least.kind != "min" or x.dtype.kind == "f" or limit.scalar is None:
            return None
        sides = [self._b.elementwise("greater", side, limit.scalar) for side in least.operands]
        return self._b.reshape(self._b.elementwise("and", *sides), x.shape)

    def _viewed(self, view: Node, mask: Node) -> Node:
        if isinstance(view.op, ops.Broadcast):
            return mask
        if isinstance(view.op, ops.DynamicBroadcast):
            return broadcast_own_axes(self._b, mask, view.shape)
        if isinstance(view.op, ops.Transpose):
            return self._apply(view.op, mask)
        return self._apply(ops.Reshape(_through(view, mask.shape, 1)), mask)

    def _constant(self, node: Node) -> Indicator | None:
        """Sizes that are pinned turn a causal mask into a constant."""
        array = node.constant
        if array is None or not array.size or array.dtype == bool:
            return None
        true, false = array.max(), array.min()
        mask = array == true
        if not np.all(mask | (array == false)):
            return None
        for other in self._known.values():
            known = other.masks[0].constant if other and len(other.masks) == 1 else None
            if other and known is not None and np.array_equal(known, mask):
                return Indicator(other.masks, true.item(), false.item())
        return Indicator((self._b.constant(mask),), true.item(), false.item())


def _combined(node: Node, parts: Sequence[Indicator]) -> Indicator | None:
    """Try the op on each combination of its operands' values. All but the one where every mask holds must agree."""
    groups = list(dict.fromkeys(part.masks for part in parts if part.masks))
    results = []
    for holds in product([True, False], repeat=len(groups)):
        values = (x.true if not x.masks or holds[groups.index(x.masks)] else x.false for x in parts)
        arrays = [np.array([value], x.dtype) for value, x in zip(values, node.operands, strict=True)]
        results.append(evaluate(node.op, arrays).item())
    if any(result != results[-1] for result in results[1:]):
        return None
    return Indicator(tuple(dict.fromkeys(mask for masks in groups for mask in masks)), results[0], results[-1])


def _keeps_axes(node: Node) -> bool:
    """Whether a node is a broadcast, a transpose, or a reshape that only adds and drops axes of size 1."""
    if isinstance(node.op, ops.Reshape):
        return [size for size in node.shape if size != 1] == [size for size in node.operands[0].shape if size != 1]
    return isinstance(node.op, ops.Broadcast | ops.Transpose)


def _through(view: Node, items: Sequence[Dim], for_new_axes: int) -> tuple[Dim, ...]:
    """Move an item for each axis of a view's operand to that axis of its result."""
    if isinstance(view.op, ops.Transpose):
        return permute(items, view.op.order)
    if isinstance(view.op, ops.Broadcast):
        return tuple(items)
    kept = (item for item, size in zip(items, view.operands[0].shape, strict=True) if size != 1)
    return tuple(for_new_axes if size == 1 else next(kept) for size in view.shape)


def broadcast_early(b: Builder, bias: Node) -> Node:
    """Move a bias's dynamic broadcast back to its padding mask. Optimizers look for the unbroken chain between them."""
    if not isinstance(bias.op, ops.DynamicBroadcast):
        return bias
    chain = [bias.operands[0]]
    while isinstance(chain[-1].op, ops.Elementwise | ops.Cast):
        data = [x for x in chain[-1].operands if x.scalar is None]
        if len(data) != 1:
            return bias
        chain.append(data[0])
    view = chain.pop()
    if not isinstance(view.op, ops.Reshape) or bias.rank != 4 or view.shape[1:3] != bias.shape[1:3]:
        return bias
    if view.operands[0].shape != view.shape[::3] or view.shape[1:3] != (1, 1):
        return bias
    result = b.reshape(b.apply(ops.DynamicBroadcast(bias.shape[::3]), view.operands[0]), bias.shape)
    for node in reversed(chain):
        result = b.apply(node.op, *(result if x.scalar is None else x for x in node.operands))
    return result


def causal_offset(mask: Node) -> Dim | None:
    """The offset for which a mask is true just where the column is at most the row plus that offset."""
    if (array := mask.constant) is not None:
        rows, columns = static_shape(mask.shape[-2:])
        offset = int(np.count_nonzero(array[..., 0, :]) * rows * columns // array.size) - 1
        return offset if min(rows, columns) > 1 and np.all(array == np.tri(rows, columns, offset, bool)) else None
    found = _linear(mask, _DEEPEST)
    return found.start if found and found.steps == (*[0] * (mask.rank - 2), 1, -1) else None


class _Linear(NamedTuple):
    """Integers that grow from `start` by a step along each axis. A mask is true where they are not negative."""

    start: Dim
    steps: tuple[Dim, ...]

    def plus(self, other: "_Linear", factor: int) -> "_Linear":
        steps = tuple(a + factor * b for a, b in zip(self.steps, other.steps, strict=True))
        return _Linear(self.start + factor * other.start, steps)


def _linear(node: Node, depth: int) -> _Linear | None:
    zero, one = _Linear(0, (0,) * node.rank), _Linear(1, (0,) * node.rank)
    if not depth or node.dtype not in (bool, np.int32, np.int64, np.float32):
        return None
    if not node.operands:
        return None if node.dtype == bool else _linear_leaf(node)
    takes_masks = node.dtype == bool and (node.kind == "not" or _keeps_axes(node))
    if len(node.operands) > 2 or (node.operands[0].dtype == bool) != takes_masks:
        return None
    x = _linear(node.operands[0], depth - 1)
    y = x and (_linear(node.operands[1], depth - 1) if len(node.operands) == 2 else x)
    if x is None or y is None:
        return None
    if _keeps_axes(node):
        return _Linear(x.start, _through(node, x.steps, 0))
    match node.op:
        case ops.Cast() if node.dtype != bool:
            return x
        case ops.Cumulate(axis, "sum") if x.steps == zero.steps:
            return _Linear(x.start, with_item(x.steps, axis, 0 if node.shape[axis] == 1 else x.start))
        case ops.Elementwise("add"):
            return x.plus(y, 1)
        case ops.Elementwise("sub" | "greater_equal"):
            return x.plus(y, -1)
        case ops.Elementwise("greater"):
            return x.plus(y, -1).plus(one, -1)
        case ops.Elementwise("less_equal"):
            return y.plus(x, -1)
        case ops.Elementwise("less"):
            return y.plus(x, -1).plus(one, -1)
        case ops.Elementwise("not"):
            return zero.plus(x, -1).plus(one, -1)
    return None


def _linear_leaf(node: Node) -> _Linear | None:
    if isinstance(node.op, ops.Iota):
        return _Linear(0, (0 if node.shape == (1,) else 1,))
    if isinstance(node.op, ops.Dims) and len(node.op.values) == 1:
        return _Linear(node.op.values[0], (0,) * node.rank)
    if (given := node.constant) is None or not given.size or not np.all(np.abs(given) < _LARGEST_POSITION):
        return None
    array = given.astype(np.int64)
    differences = [np.unique(np.diff(array, axis=axis)) for axis in range(array.ndim)]
    if np.any(array != given) or any(len(steps) > 1 for steps in differences):
        return None
    return _Linear(array.item(0), tuple(steps.item() if len(steps) else 0 for steps in differences))
