"""Finds which axes of each value are batch, channels and space, by spreading out from the convs."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

from tf2ir.ir import Graph, Node, TupleType, ops
from tf2ir.ir.dims import Dim, product
from tf2ir.ir.ops import AxisRule
from tf2ir.ir.ops.base import Order, Pointwise, in_place, permute
from tf2ir.ir.tensor_type import Shape
from tf2ir.ir.window import layout_axes
from tf2ir.passes.constants import is_weight
from tf2ir.passes.simplification import long_axes


class Roles(NamedTuple):
    """A value's axes in three runs, each of which moves as a block."""

    batch: Order
    channels: Order
    spatial: Order

    @staticmethod
    @cache
    def of(layout: str) -> Roles:
        axes = layout_axes(layout)
        return Roles(axes[:1], axes[1:2], axes[2:])

    def order(self, channels_first: bool) -> Order:
        return self.batch + (self.channels + self.spatial if channels_first else self.spatial + self.channels)

    def is_a_layout(self, shape: Shape) -> bool:
        """Whether a value of this shape is channels first or channels last as it stands."""
        return _is_a_layout(self, shape)

    def after(self, order: Order) -> Roles:
        """The roles of the value once it is transposed."""
        return Roles(*(tuple(map(order.index, run)) for run in self))

    def before(self, order: Order) -> Roles:
        """The roles of the value that this one is a transpose of."""
        return Roles(*(permute(order, run) for run in self))


@lru_cache(1024)
def _is_a_layout(roles: Roles, shape: Shape) -> bool:
    return any(list(axes := long_axes(shape, roles.order(first))) == sorted(axes) for first in (False, True))


class View(NamedTuple):
    """A value with its transposes erased: it is `root` transposed by `order`."""

    root: Node
    order: Order


def own_order(node: Node) -> Order:
    """The order that leaves a value as it is. A tuple has no axes to order."""
    return () if isinstance(node.type, TupleType) else tuple(range(node.rank))


def erase_transposes(graph: Graph) -> dict[Node, View]:
    views: dict[Node, View] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Transpose):
            inner = views[node.operands[0]]
            views[node] = View(inner.root, permute(inner.order, node.op.order))
        else:
            views[node] = View(node, own_order(node))
    return views


class _Doubt(IntEnum):
    """Of two claims on a value, the less doubtful wins."""

    NONE = 0
    MOVED = 1  # so that claims that conflict meet at the model's own transposes and reshapes
    NO_CONV = 2  # only a transpose hints at the roles
    GUESSED = 3  # an axis of size 1, whose role did not matter, has grown


def find_roles(
    graph: Graph, views: dict[Node, View], *, hints: bool = True, through_swaps: bool = False
) -> dict[Node, Roles]:
    """Find the roles of each root value that a conv, pool or resize reaches. With `hints`, transposes count too.

    With `through_swaps`, roles pass a transpose that does more than change the layout, such as a swap of H and W.
    """
    readers: dict[Node, list[tuple[Node, Node]]] = {node: [] for node in graph.nodes}
    linked = {node: _linked_operands(node) for node in graph.nodes}
    claims: list[tuple[_Doubt, int, Node, Roles]] = []
    arrival = itertools.count()
    found: dict[Node, Roles] = {}

    def claim(value: Node, roles: Roles | None, doubt: _Doubt) -> None:
        view = views[value]
        if roles is None or view.root in found or is_weight(view.root):
            return
        roles = roles if view.root is value else roles.before(view.order)
        if through_swaps or roles.is_a_layout(view.root.shape):
            doubt = doubt if view.root is value else max(doubt, _Doubt.MOVED)
            heapq.heappush(claims, (doubt, next(arrival), view.root, roles))

    for node in graph.nodes:
        for operand in linked[node]:
            readers[views[operand].root].append((node, operand))
        if layouts := spatial_layouts(node.op):
            claim(node, Roles.of(layouts[1]), _Doubt.NONE)
            claim(node.operands[0], Roles.of(layouts[0]), _Doubt.NONE)
        elif hints and isinstance(node.op, ops.Transpose):
            claim(node, _hinted_roles(node.op.order), _Doubt.NO_CONV)
    while claims:
        _, _, value, roles = heapq.heappop(claims)
        if value in found:
            continue
        found[value] = roles
        for operand in linked[value]:
            if operand.constant is None and operand not in found:
                claim(operand, carry(value, roles, value.shape, operand.shape), _doubt(value, roles, value, operand))
        for reader, operand in readers[value]:
            if reader in found:
                continue
            seen = roles if operand is value else roles.after(views[operand].order)
            doubt = max(_doubt(reader, seen, operand, reader), _Doubt.NONE if operand is value else _Doubt.MOVED)
            claim(reader, carry(reader, seen, operand.shape, reader.shape), doubt)
    return found


def spatial_layouts(op: ops.Op) -> tuple[str, str] | None:
    """The layouts of a SPATIAL op's data and of its result."""
    if op.axis_rule is not AxisRule.SPATIAL:
        return None
    if isinstance(op, ops.Quantized):
        return spatial_layouts(op.op)
    if isinstance(op, ops.Conv):
        return op.layout, op.result_layout
    if isinstance(op, ops.Pool | ops.Resize | ops.DepthToSpace | ops.SpaceToDepth):
        return op.layout, op.layout
    return None


def carry(node: Node, roles: Roles, source: Shape, target: Shape) -> Roles | None:
    """Carry roles from an op's result to an operand, or back. None if the op does not keep them."""
    if isinstance(node.op, ops.Reshape):
        return _regroup(roles, source, target)
    if isinstance(node.op, ops.Dot):
        is_image = len(roles.batch) == 1 and 1 <= len(roles.spatial) <= 3 and roles.channels == (node.rank - 1,)
        # Channels first it becomes a conv, and back ends have those in these dtypes.
        can_be_conv = node.dtype.name in ("float32", "float16") and is_weight(node.operands[1])
        return (
            roles
            if is_image and can_be_conv and node.operands[1].rank == 2 and node.operands[1].type.is_static
            else None
        )
    return roles if node.op.axis_rule is AxisRule.ALIGNED else None


def _linked_operands(node: Node) -> tuple[Node, ...]:
    if not node.operands or isinstance(node.op, (ops.Reshape, Pointwise)):
        return node.operands
    return tuple(itertools.compress(node.operands, follows(node)))


def follows(node: Node) -> list[bool]:
    """For each operand, whether it takes whatever axis order the result has."""
    if isinstance(node.op, Pointwise):
        return [True] * len(node.operands)
    if node.op.axis_rule is not AxisRule.ALIGNED and not isinstance(node.op, ops.Dot):
        return [False] * len(node.operands)
    aligned = in_place(node.rank).targets
    return [axes.targets == aligned for axes in node.op.axis_maps([x.type for x in node.operands])]


def _doubt(node: Node, roles: Roles, source: Node, target: Node) -> _Doubt:
    if isinstance(node.op, ops.Reshape):
        is_image = long_axes(source.shape, roles.channels) and long_axes(source.shape, roles.spatial)
        return _Doubt.MOVED if is_image else _Doubt.GUESSED
    if source.shape == target.shape:
        return _Doubt.NONE
    grows = any(old == 1 and new != 1 for old, new in zip(source.shape, target.shape, strict=True))
    return _Doubt.GUESSED if grows else _Doubt.NONE


def _hinted_roles(order: Order) -> Roles | None:
    """The roles of a transpose's result, if it looks like a change between channels last and first."""
    last = len(order) - 1
    if last >= 2 and order == (0, last, *range(1, last)):
        return Roles((0,), (1,), tuple(range(2, last + 1)))
    if last >= 2 and order == (0, *range(2, last + 1), 1):
        return Roles((0,), (last,), tuple(range(1, last)))
    return None


_BATCH, _CHANNELS, _SPATIAL = range(3)


@lru_cache(1024)
def _regroup(roles: Roles, source: Shape, target: Shape) -> Roles | None:
    """Carry roles through a reshape that splits and merges axes only within a run."""
    runs = sorted((axes, role) for role, run in enumerate(roles) if (axes := long_axes(source, run)))
    in_memory = [axis for axes, _ in runs for axis in axes]
    if not runs or in_memory != sorted(in_memory) or 0 in source:
        return None
    role_of: dict[int, int] = {}
    remaining = iter(long_axes(target, tuple(range(len(target)))))
    for axes, role in runs[:-1]:
        taken = _take(remaining, target, product(permute(source, axes)))
        if taken is None:
            return None
        role_of.update(dict.fromkeys(taken, role))
    role_of.update(dict.fromkeys(remaining, runs[-1][1]))
    present = set(role_of.values())
    for axis in range(len(target)):
        if axis not in role_of:
            role_of[axis] = _guess_role(axis, target, role_of, present)
    return Roles(*(tuple(sorted(axis for axis in role_of if role_of[axis] == role)) for role in range(3)))


def _take(axes: Iterator[int], shape: Shape, elements: Dim) -> list[int] | None:
    taken = []
    for axis in axes:
        taken.append(axis)
        if product(permute(shape, taken)) == elements:
            return taken
    return None


def _guess_role(axis: int, shape: Shape, role_of: dict[int, int], present: set[int]) -> int:
    """Guess the role of an axis of size 1. To repeat along an axis, models put the new one after it."""
    if axis == 0:
        return _BATCH
    if _CHANNELS not in present:
        return _CHANNELS if axis == (len(shape) - 1 if shape[-1] == 1 else 1) else _SPATIAL
    return _CHANNELS if _SPATIAL in present and role_of[axis - 1] == _CHANNELS else _SPATIAL
