"""Folds what scales and shifts a layer's channels, batch norm above all, into the layer."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from tf2ir.ir import Graph, Node, ops, rewrite
from tf2ir.ir.buffer_donation import donated_constants
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.constants import can_copy_weights
from tf2ir.passes.rounding import LARGEST_CANCELLED, Rounding
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.constants import SMALL_CONSTANT_ELEMENTS

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LARGEST_GROWTH = 2.0**32
"""A scale that grows by more may overflow, or bring back what has underflowed, where the folded one would not."""


@dataclass
class _Chain:
    """The `steps` compute `layer * scale + shift` per channel. The shift is their own result for a zero."""

    layer: Node
    steps: list[Node]
    scale: Array
    shift: Array


def fold_affine(graph: Graph) -> Graph:
    """Fold constant per-channel arithmetic after a conv or a dense layer into its weights and one bias."""
    return _fold_chains(graph, Rounding(graph))


def fold_affine_in_place(graph: Graph) -> Graph:
    """Run `fold_affine` on a graph that is not used again. Weights that the reader has donated are overwritten."""
    return _fold_chains(graph, Rounding(graph), donated_constants(graph))


@inside_bodies
def _fold_chains(graph: Graph, rounding: Rounding, donated: Container[Node] = ()) -> Graph:
    can_copy = can_copy_weights(graph)
    chains = (_chain_after(graph, node, can_copy) for node in graph.nodes if isinstance(node.op, ops.Conv | ops.Dot))
    by_last_step = {
        chain.steps[-1]: chain
        for chain in chains
        if chain.steps and not _is_only_a_bias(chain) and rounding.may_reassociate(chain.steps[-1], chain.layer)
    }

    def rule(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
        chain = by_last_step[node]
        data, weights = chain.layer.operands
        return _rebuild(b, chain, weights in donated and weights is not data and bool(graph.sole_user(weights)))

    return rewrite(graph, rule, by_last_step.__contains__)


def _channel_axes(layer: Node) -> tuple[int, int]:
    """Return the axes of the output channels in the layer's result and in its weights."""
    if isinstance(layer.op, ops.Conv):
        return layer.op.result_layout.index("C"), layer.op.kernel_layout.index("O")
    return layer.rank - 1, layer.operands[1].rank - 1


def _chain_after(graph: Graph, layer: Node, can_copy: bool) -> _Chain:
    chain = _Chain(layer, [], np.ones(1), np.zeros(1, layer.dtype))
    weights = layer.operands[1]
    # Scaling a large shared kernel would copy it once per user.
    can_scale = (
        weights.constant is not None
        and weights.dtype == layer.dtype
        and (weights.constant.size <= SMALL_CONSTANT_ELEMENTS or (can_copy and graph.sole_user(weights) is layer))
    )
    value, largest_shift, smallest_scale = layer, np.zeros(1), np.ones(1)
    while layer.dtype.kind == "f" and (user := graph.sole_user(value)) and user.type == layer.type:
        step = _step(user, value, _channel_axes(layer)[0], chain.shift)
        if step is None or not (can_scale or (step[0] == 1).all()):
            break
        scale, shift = chain.scale * step[0], step[1]
        remains = np.maximum(np.abs(shift), np.abs(scale))
        largest_shift = np.maximum(largest_shift * np.abs(step[0]), np.abs(shift))
        keeps_digits = largest_shift <= np.maximum(LARGEST_CANCELLED * np.abs(scale), 2 * remains)
        if not (remains.max(initial=0) < _LARGEST_FLOAT and keeps_digits.all()):
            break
        smallest_scale = np.minimum(smallest_scale, np.abs(scale))
        if (np.abs(scale) > _LARGEST_GROWTH * smallest_scale).any():
            return _Chain(layer, [], np.ones(1), np.zeros(1, layer.dtype))
        chain.steps.append(user)
        chain.scale, chain.shift, value = scale, shift, user
    return chain


def _step(node: Node, value: Node, axis: int, shift: Array) -> tuple[Array, Array] | None:
    """Return the per-channel scale that `node` applies to `value`, and the shift after `node`."""
    if node.kind == "neg":
        return -np.ones(1), -shift
    if node.kind not in ("add", "sub", "mul", "div"):
        return None
    value_first = node.operands[0] is value
    constant = node.operands[1 if value_first else 0].constant
    if constant is None or constant.size != constant.shape[axis] or not np.isfinite(constant).all():
        return None
    channels = constant.ravel()
    shift = evaluate(node.op, [shift, channels] if value_first else [channels, shift])
    if node.kind == "div":
        return (1 / channels.astype(np.float64), shift) if value_first and channels.all() else None
    sign = -1.0 if node.kind == "sub" and not value_first else 1.0
    return channels.astype(np.float64) if node.kind == "mul" else np.array([sign]), shift


def _is_only_a_bias(chain: _Chain) -> bool:
    return len(chain.steps) == 1 and chain.steps[0].kind == "add" and chain.steps[0].operands[0] is chain.layer


def _rebuild(b: Rewriter, chain: _Chain, may_overwrite: bool) -> Node | None:
    layer = chain.layer
    result_axis, weight_axis = _channel_axes(layer)
    data, weights = (b.rebuilt[operand] for operand in layer.operands)
    result = b.rebuilt[layer]
    try:
        with np.errstate(over="raise", under="ignore", invalid="ignore"):
            bias = _along(chain.shift, result_axis, layer.rank)
            if weights.constant is not None and (chain.scale != 1).any():
                scale = _along(chain.scale, weight_axis, weights.rank).astype(weights.dtype)
                b.origin = merged_origin([weights])
                weights = b.constant(_scaled(weights.constant, scale, may_overwrite))
                b.origin = merged_origin([layer, *chain.steps])
                result = b.apply(layer.op, data, weights)
    except FloatingPointError:
        return None
    if not bias.any():
        return result
    b.origin = merged_origin(reversed(chain.steps))
    return b.add(result, b.constant(bias))


def _scaled(weights: Array, scale: Array, may_overwrite: bool) -> Array:
    """An overflow keeps the layer as it was, so the weights are overwritten only if there can be none."""
    out = None
    if may_overwrite and weights.flags.c_contiguous and weights.size:
        largest = float(max(weights.max(), -weights.min())) * float(np.abs(scale).max())
        if largest < float(np.finfo(weights.dtype).max) / 2:
            out = weights.view()
            out.flags.writeable = True
    return np.asarray(np.multiply(weights, scale, out=out))


def _along(channels: Array, axis: int, rank: int) -> Array:
    return channels.reshape([len(channels) if i == axis else 1 for i in range(rank)])


def with_bias(graph: Graph, conv: Node) -> Node:
    """The sum of the conv and its bias, or else the conv."""
    assert isinstance(conv.op, ops.Conv)
    user, axis = graph.sole_user(conv), conv.op.result_layout.index("C")
    bias = user.operands[1].constant if user and user.kind == "add" and user.type == conv.type else None
    return user if user and bias is not None and bias.size == bias.shape[axis] else conv
