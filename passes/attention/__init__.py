"""Recognises attention by its algebra.

Between a product, a softmax and a second product, any chain of scales, masks, biases, reshapes and transposes will do.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tf2ir.ir import Builder, Graph, Node, ops, rewrite
from tf2ir.ir.dims import at_least
from tf2ir.ir.ops.base import permute, without_item
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin
from tf2ir.passes.attention.masks import Indicators, broadcast_early, causal_offset
from tf2ir.passes.attention.rows import RowView, broadcast_own_axes, key_axis_before
from tf2ir.passes.constants import is_weight
from tf2ir.passes.rounding import is_moderate

_LONGEST_CHAIN = 24


class _Link(NamedTuple):
    """A node on the way from the first product to the second, and the axis on which it has the keys."""

    node: Node
    key_axis: int


@inside_bodies
def fuse_attention(graph: Graph) -> Graph:
    """Replace `softmax(query @ key) @ value`, with its scale, masks and biases, by `attention`."""
    if not any(isinstance(node.op, ops.Softmax) for node in graph.nodes):
        return graph

    def rule(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        for side in (0, 1):
            weights, value = node.operands[side], node.operands[1 - side]
            if weights.shape[:-2] != node.shape[:-2] or weights is value or is_weight(value):
                continue
            if chain := _chain(graph, weights, weights.rank - 1 - side, has_softmax=False):
                b.origin = merged_origin([node, *(link.node for link in chain)])
                return _fused(b, chain, operands[1 - side], is_transposed=side == 1)
        return None

    return rewrite(graph, rule, lambda node: isinstance(node.op, ops.Dot) and node.dtype in (np.float32, np.float64))


def _chain(graph: Graph, node: Node, key_axis: int, has_softmax: bool, depth: int = _LONGEST_CHAIN) -> list[_Link]:
    """The nodes from a first product down to this one, if there is such a product and nothing else reads them."""
    if not depth or len(graph.users[node]) != 1 or not graph.sole_user(node) or 0 in node.shape:
        return []
    link = _Link(node, key_axis)
    sources, axis = list(node.operands[:1]), key_axis
    match node.op:
        case ops.Dot() if has_softmax and key_axis >= node.rank - 2:
            return [] if is_weight(node.operands[key_axis - node.rank + 2]) else [link]
        case ops.Softmax(softmax_axis, False) if softmax_axis == key_axis and not has_softmax:
            has_softmax = True
        case ops.Reshape() | ops.Transpose() if (before := key_axis_before(node, key_axis)) is not None:
            axis = before
        case ops.Elementwise("add" | "sub" | "mul" | "div" | "select"):
            sources = [x for x in node.operands if x.dtype == node.dtype and x.shape[axis] == node.shape[axis]]
        case ops.Broadcast() | ops.DynamicBroadcast():
            pass
        case _:
            return []
    for source in sources:
        if chain := _chain(graph, source, axis, has_softmax, depth - 1):
            return [*chain, link]
    return []


def _fused(b: Rewriter, chain: list[_Link], value: Node, is_transposed: bool) -> Node | None:
    """The second product. If it `is_transposed`, it takes the values on its left."""
    scores = _Scores.of(b, chain[0])
    views: list[RowView] = []
    for before, link in pairwise(chain):
        if isinstance(link.node.op, ops.Reshape | ops.Transpose):
            views.append(RowView.of(link.node, link.key_axis, before.key_axis))
            continue
        scores.move(views)
        views = []
        if not scores.absorb(link, before.node):
            return None
    # The views after the last of those steps are undone on the values, and then applied to the result.
    value = _shared_by_rows(b, _swapped(b, b.with_rank(value, chain[-1].node.rank), is_transposed))
    for view in reversed(views):
        value = view.inverse().apply(b, value)
    result = scores.attend(value)
    return result and _swapped(b, reduce(lambda x, view: view.apply(b, x), views, result), is_transposed)


def _swapped(b: Builder, x: Node, condition: bool) -> Node:
    return b.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if condition else x


def _shared_by_rows(b: Builder, matrices: Node) -> Node:
    return b.reshape(matrices, (*matrices.shape[:-2], 1, *matrices.shape[-2:]))


@dataclass
class _Scores:
    """What a chain has computed so far, as an `attention` and its operands. Their first axes are the rows."""

    b: Rewriter
    indicators: Indicators
    query: Node
    key: Node
    op: ops.Attention = field(default_factory=ops.Attention)
    masks: tuple[Node, ...] = ()
    biases: tuple[Node, ...] = ()
    own_masks: tuple[Node, ...] = ()
    """The masks in the shape that the model gave them, until a view moves them."""
    shift: float = 0
    """What the model has added to every score. Softmax ignores it, so it is left out, and taken off a later fill."""
    is_past_softmax: bool = False

    @staticmethod
    def of(b: Rewriter, product: _Link) -> "_Scores":
        is_transposed = product.key_axis < product.node.rank - 1
        factors = [
            _swapped(b, b.with_rank(b.rebuilt[x], product.node.rank), is_transposed) for x in product.node.operands
        ]
        query, key = reversed(factors) if is_transposed else factors
        return _Scores(b, Indicators(b), query, _shared_by_rows(b, key))

    def move(self, views: list[RowView]) -> None:
        for view in views:
            self._map(partial(view.apply, self.b))

    def _map(self, change: Callable[[Node], Node]) -> None:
        self.query, self.key, self.own_masks = change(self.query), change(self.key), ()
        self.masks, self.biases = tuple(map(change, self.masks)), tuple(map(change, self.biases))

    def absorb(self, link: _Link, scores: Node) -> bool:
        """Take in one more op on the scores, if `attention` can express it."""
        node, index = link.node, link.node.operands.index(scores)
        others = [self.b.rebuilt[x] for x in node.operands if x is not scores]
        if node.shape != scores.shape:
            self._grow(link, scores)
        match node.op:
            case ops.Softmax():
                self.is_past_softmax = True
                return True
            case ops.Broadcast() | ops.DynamicBroadcast():
                return node.shape[link.key_axis] == scores.shape[link.key_axis]
            case ops.Elementwise("select") if (fill := others[1].splat) is not None:
                found = self.indicators.of(others[0])
                kept = found and self.indicators.where(found, index == 1)
                return kept is not None and self._replace(link, kept[0], fill)
            case ops.Elementwise("mul" | "div") if (factor := others[0].splat) is not None:
                is_scale = not self.is_past_softmax and factor > 0 and (node.kind == "mul" or index == 0)
                return is_scale and self._scale(factor if node.kind == "mul" else 1 / factor)
            case ops.Elementwise("mul"):
                found = self.indicators.of(others[0])
                kept = found and self.indicators.where(found, 1)
                return kept is not None and kept[1] == 0 and self._replace(link, kept[0], 0)
            case ops.Elementwise("add") if not self.is_past_softmax:
                return self._add(link, others[0])
            case ops.Elementwise("sub") if not self.is_past_softmax and index == 0:
                return self._add(link, self.b.elementwise("neg", others[0]))
        return False

    def _keys_last(self, link: _Link, x: Node) -> Node:
        return self.b.transpose(x, (*(axis for axis in range(x.rank) if axis != link.key_axis), link.key_axis))

    def _grow(self, link: _Link, scores: Node) -> None:
        """A mask may have more rows than the scores. The queries then get those rows too."""
        old, new = (without_item(x.shape, link.key_axis) for x in (scores, link.node))
        if isinstance(link.node.op, ops.DynamicBroadcast):
            self._map(partial(broadcast_own_axes, self.b, sizes=new))
        rows = [size if before == 1 else own for before, own, size in zip(old, self.query.shape, new, strict=False)]
        self.query = self.b.broadcast(self.query, (*rows, self.query.shape[-1]))

    def _scale(self, factor: float) -> bool:
        self.op = replace(self.op, scale=self.op.scale * factor, fill=self.op.fill * factor)
        self.biases, self.shift = tuple(self.b.mul(bias, factor) for bias in self.biases), self.shift * factor
        return is_moderate(self.op.scale) and (factor <= 1 or not (self.masks or self.biases))

    def _replace(self, link: _Link, masks: tuple[Node, ...], fill: float) -> bool:
        """Replace the scores by `fill` where some mask is false."""
        if self.is_past_softmax:
            self.op = replace(self.op, zero_masked=True)
            return fill == 0 and bool(masks) and set(masks) == set(self.own_masks)
        if not masks:
            return True
        fill -= self.shift
        if self.masks and (self.biases or self.op.additive or fill != self.op.fill):
            return False
        moved = tuple(self._keys_last(link, mask) for mask in masks)
        for mask in moved:
            self.biases = tuple(self.b.elementwise("select", mask, bias, 0) for bias in self.biases)
        self.own_masks = () if self.masks else masks
        self.op, self.masks = replace(self.op, fill=fill), self.masks + moved
        return True

    def _add(self, link: _Link, bias: Node) -> bool:
        if (shift := bias.splat) is not None:
            self.shift += shift
            return abs(shift) <= 1  # A large one is a way to round.
        found = None if self.biases else self.indicators.of(bias)
        masks, fill = (found and self.indicators.where(found, 0)) or ((), 0)
        if masks and not self.masks and fill < 0:
            self._replace(link, masks, fill)
            self.op = replace(self.op, fill=fill, additive=True)
        elif masks and set(masks) == set(self.own_masks) and self.op.fill == 0:
            self.op = replace(self.op, fill=fill)  # The model multiplies by its mask, and then adds the fill.
        else:
            self.biases += (self._keys_last(link, broadcast_early(self.b, bias)),)
        return True

    def attend(self, value: Node) -> Node | None:
        """The `attention` node, with the rows first."""
        b, rows = self.b, self.query.shape[:-1]
        shared = [axis for axis in range(len(rows)) if self.key.shape[axis] == value.shape[axis] == 1]
        if not shared:
            return None
        # The queries lie along the longest axis that shares its keys and values. Any others are groups of heads.
        query_axis = max(shared, key=lambda axis: (not at_least(2**62, rows[axis]), str(rows[axis]).zfill(20), axis))
        order = (*(axis for axis in range(len(rows)) if axis != query_axis), query_axis)
        view = RowView(rows, permute(rows, order), order)
        self.move([view])
        key, value = (b.reshape(x, x.shape[:-3] + x.shape[-2:]) for x in (self.key, view.apply(b, value)))
        op, masks = self.op, []
        for mask in self.masks:
            if not op.causal and (offset := causal_offset(mask)) is not None:
                op = replace(op, causal=True, offset=offset)
            else:
                masks.append(mask)
        return view.inverse().apply(b, b.apply(op, self.query, key, value, *masks, *self.biases))
