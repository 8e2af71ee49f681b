"""What each op would read and write when labelled channels first or last, and the cheapest labels."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tf2ir.ir import Dim, Graph, Node, TupleType, ops
from tf2ir.ir.dims import names_in, product, substitute
from tf2ir.ir.ops import AxisRule
from tf2ir.ir.ops.base import Order, permute
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.ir.window import Window, data_layout, kernel_layout, reorder
from tf2ir.passes.constants import can_copy_weights, is_weight
from tf2ir.passes.layout.min_cut import Labelling
from tf2ir.passes.layout.roles import Roles, carry, erase_transposes, find_roles, follows, own_order, spatial_layouts
from tf2ir.passes.simplification import long_axes

TYPICAL_SIZE = 64
"""A dynamic dimension counts as this when the elements that transposes move are compared."""

# Three goals in one number: the fewest transposes, then the fewest elements moved, then ops in their natural layout.
_PER_TRANSPOSE, _PER_ELEMENT, _MOST_ELEMENTS = 1 << 160, 1 << 32, 1 << 64


LayoutCost: TypeAlias = Callable[["LayoutChoices", Node], tuple[int, int]]
"""Says what a node that may take either layout costs channels last and channels first, in transposes of its result."""


def tokens_last(plan: "LayoutChoices", node: Node) -> tuple[int, int]:
    """The cost for back ends whose dense layers and norms work on the last axis.

    Channels first, a norm is decomposed and a dense layer is a conv. Only an image's convs are fast enough to make up
    for that, so the cost applies to sequences, and to all of a model with attention.
    """
    if not plan.is_natural_last(node) or not (plan.has_attention or len(plan.roles[node].spatial) == 1):
        return 0, 0
    return 0, 1 if isinstance(node.op, ops.Dot) else 2


class Variant(NamedTuple):
    """One way to run a node: `op`, on operands transposed by `operands`, gives the result transposed by `result`."""

    op: ops.Op
    operands: tuple[Order, ...]
    result: Order


def elements(node: Node) -> int:
    return typical(node.type.size)


def _transpose_cost(node: Node) -> int:
    return _PER_TRANSPOSE + _PER_ELEMENT * elements(node)


@lru_cache(1024)
def typical(size: Dim) -> int:
    return min(max(static(substitute(size, dict.fromkeys(names_in(size), TYPICAL_SIZE))), 0), _MOST_ELEMENTS)


class LayoutChoices:
    """`variants[node]` has one entry for a pinned node, and two, indexed by "channels first", for a free one."""

    def __init__(
        self, graph: Graph, channels_first: bool, cost: LayoutCost | None = None, through_swaps: bool = False
    ) -> None:
        self.graph, self.channels_first, self._cost = graph, channels_first, cost
        self.has_attention = any(isinstance(node.op, ops.Attention) for node in graph.nodes)
        self.views = erase_transposes(graph)
        self.roles = find_roles(graph, self.views, through_swaps=through_swaps)
        self.flattened: dict[Node, list[Node]] = {}
        """Maps each flatten that may take either layout to the nodes whose weights must follow its choice."""
        self._after_dense: set[Node] = set()
        self._outputs = set(graph.outputs.values())
        self._can_copy_weights = can_copy_weights(graph)
        self.variants = {node: self._variants_of(node) for node in graph.nodes if self.views[node].root is node}

    def cheapest(self) -> dict[Node, Variant]:
        """Choose a variant for each node, so that the transposes and the ops cost least."""
        # A value is transposed once for each order, past the first, in which it is written or read.
        wanted: dict[Node, dict[Order, set[tuple[Node, bool] | None]]] = defaultdict(lambda: defaultdict(set))

        def want(value: Node, orders: list[Order], node: Node) -> None:
            view = self.views[value]
            if not is_weight(view.root) and not isinstance(value.type, TupleType):
                orders = [long_axes(view.root.shape, permute(view.order, order)) for order in orders]
                for label, order in enumerate(orders):
                    wanted[view.root][order].add(None if orders[0] == orders[-1] else (node, bool(label)))

        labelling = Labelling[Node]()
        for node, variants in self.variants.items():
            if node.constant is not None:
                continue
            want(node, [variant.result for variant in variants], node)
            for index, operand in enumerate(node.operands):
                if operand.constant is None:
                    want(operand, [variant.operands[index] for variant in variants], node)
            if len(variants) == 2:
                self._charge_op(labelling, node)
        for output in self.graph.outputs.values():
            want(output, [tuple(range(output.rank))], output)
        for value, orders in wanted.items():
            optional = [choices for choices in orders.values() if None not in choices]
            _charge(labelling, [{choice for choice in choices if choice} for choices in optional], value)
        # Ties go to the target layout, which keeps a bias and an activation next to their conv.
        labels = labelling.solve(self.channels_first)
        return {
            node: variants[labels.get(node, self.channels_first) if len(variants) == 2 else 0]
            for node, variants in self.variants.items()
        }

    def flat_order(self, flatten: Node, variant: Variant) -> Array:
        """Return the original index of each column that this variant of a flatten writes."""
        image = flatten.operands[0]
        batch = self._roles_of(image).batch
        shape = static_shape(tuple(1 if axis in batch else dim for axis, dim in enumerate(image.shape)))
        return np.arange(np.prod(shape)).reshape(shape).transpose(variant.operands[0]).ravel()

    def _roles_of(self, value: Node) -> Roles:
        view = self.views[value]
        return self.roles[view.root].after(view.order)

    def _charge_op(self, labelling: Labelling[Node], node: Node) -> None:
        last, first = self._cost(self, node) if self._cost else (0, 0)
        # In a tie, a bias and the split into heads stay beside their dense layer, where optimizers look for them.
        is_dense = first > last and isinstance(node.op, ops.Dot)
        if is_dense or not self._after_dense.isdisjoint(node.operands):
            self._after_dense.add(node)
        if node in self._after_dense or self.is_natural_last(node):
            labelling.charge_if_any([node], True, 1)
        if first != last:
            labelling.charge_if_any([node], first > last, abs(first - last) * _transpose_cost(node))

    def is_natural_last(self, node: Node) -> bool:
        """Whether the op is a dense layer or a layer norm, which back ends have for the last axis."""
        if isinstance(node.op, ops.Dot):  # on one pixel, as in squeeze-excite, a conv saves the reshapes around it
            return bool(long_axes(node.shape, self.roles[node].spatial))
        return isinstance(node.op, ops.Norm) and node.op.axes == self.roles[node].channels

    def _variants_of(self, node: Node) -> tuple[Variant, ...]:
        op, roles = node.op, self.roles.get(node)
        if op.axis_rule is AxisRule.SPATIAL:
            return (spatial_variant(node, self.channels_first),)
        if isinstance(op, ops.Reshape) and self._can_copy_weights and (readers := self._dense_readers(node)):
            self.flattened[node] = readers
            image = self._roles_of(node.operands[0])
            return tuple(unchanged(node)._replace(operands=(image.order(first),)) for first in (False, True))
        if roles is None or not node.operands or isinstance(op, ops.Result) or isinstance(node.type, TupleType):
            return (unchanged(node),)
        source = carry(node, roles, node.shape, node.operands[0].shape)
        if source is None:
            return (unchanged(node),)
        return _free_variant(node, source, roles, False), _free_variant(node, source, roles, True)

    def _dense_readers(self, reshape: Node) -> list[Node]:
        """If the reshape flattens each image for dense layers, return them and the elementwise ops before them."""
        image = reshape.operands[0]
        if reshape.rank != 2 or self.views[image].root not in self.roles:
            return []
        roles = self._roles_of(image)
        batch, axes = long_axes(image.shape, roles.batch), long_axes(image.shape, tuple(range(image.rank)))
        is_image = long_axes(image.shape, roles.channels) and long_axes(image.shape, roles.spatial)
        row = permute(image.shape, axes[len(batch) :])
        if not is_image or axes[: len(batch)] != batch or not all(isinstance(dim, int) for dim in row):
            return []
        readers, value = [], reshape
        while (user := self.graph.sole_user(value)) and isinstance(user.op, ops.Elementwise):
            if user.shape != value.shape or not all(x is value or x.constant is not None for x in user.operands):
                return []
            readers.append(value := user)
        users = self.graph.users[value]
        all_dense = all(isinstance(user.op, ops.Dot) and _is_dense_weight(user.operands[1]) for user in users)
        return readers + users if all_dense and product(row) == reshape.shape[1] and value not in self._outputs else []


def _is_dense_weight(node: Node) -> bool:
    return is_weight(node) and not isinstance(node.op, ops.Broadcast)


def unchanged(node: Node) -> Variant:
    return Variant(node.op, tuple(map(own_order, node.operands)), own_order(node))


def spatial_variant(node: Node, channels_first: bool) -> Variant:
    return _spatial_variant(node.op, node.rank, channels_first)


@lru_cache(1024)
def _spatial_variant(op: ops.Op, rank: int, channels_first: bool) -> Variant:
    target = data_layout(rank - 2, channels_first)
    data, result = (reorder(layout, target) for layout in spatial_layouts(op) or ())
    if not isinstance(op, ops.Conv):
        return Variant(_in_layout(op, target), (data,), result)
    kernel = kernel_layout(rank - 2, channels_first)
    moved = replace(op, layout=target, kernel_layout=kernel, result_layout=target)
    return Variant(moved, (data, reorder(op.kernel_layout, kernel)), result)


def _in_layout(op: ops.Op, layout: str) -> ops.Op:
    if isinstance(op, ops.Quantized):
        return replace(op, op=_in_layout(op.op, layout))
    return replace(op, layout=layout)  # type: ignore[call-arg]


def _free_variant(node: Node, source: Roles, roles: Roles, channels_first: bool) -> Variant:
    op, order = node.op, roles.order(channels_first)
    if isinstance(op, ops.Reshape):
        return Variant(ops.Reshape(permute(node.shape, order)), (source.order(channels_first),), order)
    if isinstance(op, ops.Dot) and channels_first:
        count = node.rank - 2
        layout = data_layout(count, channels_first=True)
        return Variant(ops.Conv(Window.of(count), layout, kernel_layout(count, True), layout), (order, (1, 0)), order)
    orders = (order if moves else tuple(range(x.rank)) for x, moves in zip(node.operands, follows(node), strict=True))
    return Variant(op.permuted(order), tuple(orders), order)


def _charge(labelling: Labelling[Node], optional: list[set[tuple[Node, bool]]], value: Node) -> None:
    """Charge one transpose of `value` for each of its orders that some node's label calls for."""
    terms = [
        (label, frozenset(nodes))
        for choices in optional
        for label in (False, True)
        if (nodes := [node for node, chosen in choices if chosen == label])
    ]
    cost = _transpose_cost(value) if terms else 0
    for label, members in terms:
        if (not label, members) not in terms:
            labelling.charge_if_any(members, label, cost)
        elif label:  # one of the two orders is always needed, so only a disagreement costs
            labelling.charge_if_split(members, cost)
