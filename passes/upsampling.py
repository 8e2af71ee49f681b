"""Moves a 1x1 conv ahead of the resize that enlarges its data, where it has fewer pixels to mix.

A resize works on each channel alone and the conv on each pixel alone, and both are linear, so they commute.
"""

from collections.abc import Container
from functools import reduce

import numpy as np

from tf2ir.ir import Graph, Node, Window, ops
from tf2ir.ir.ops.base import permute
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin, rewrite
from tf2ir.ir.tensor_type import static, static_shape
from tf2ir.ir.window import layout_axes
from tf2ir.passes.affine import with_bias
from tf2ir.passes.constants import apply_folded
from tf2ir.passes.layout.choices import elements
from tf2ir.passes.rounding import is_trained

_RESIZE_COST = 50
"""The multiplications of a conv that take as long as resizing one element."""
_LARGEST_SHARE = 0.75
"""Of the former cost, since the move may add a sum, and parts an activation from its conv."""


@inside_bodies
def mix_before_upsampling(graph: Graph) -> Graph:
    """Run a trained 1x1 conv before the resize that enlarges its data, or a part of the concat that is its data."""
    resizes = (node for node in graph.nodes if isinstance(node.op, ops.Resize))
    if not (moved := {resize: conv for resize in resizes if (conv := _conv_to_move(graph, resize))}):
        return graph
    by_last_node = {with_bias(graph, conv): conv for conv in moved.values()}

    def rule(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node:
        conv = by_last_node[node]
        b.origin = merged_origin([conv, node])
        return _sum_of_parts(b, conv, None if node is conv else operands[1], moved)

    return rewrite(graph, rule, by_last_node.__contains__)


def _conv_to_move(graph: Graph, resize: Node) -> Node | None:
    assert isinstance(resize.op, ops.Resize)
    layout, data, conv = resize.op.layout, resize, graph.sole_user(resize)
    axis = layout.index("C")
    if conv and conv.op == ops.Concat(axis):
        data, conv = conv, graph.sole_user(conv)
    if not conv or not isinstance(conv.op, ops.Conv) or conv.operands[0] is not data or conv.dtype != np.float32:
        return None
    kernel = conv.operands[1]
    is_plain = conv.op == ops.Conv(Window.of(2), layout, conv.op.kernel_layout, layout)
    is_pointwise = is_plain and kernel.type.size == data.shape[axis] * conv.shape[axis]
    # The weights of a cubic resize do not quite sum to 1, so it would change a bias.
    if not is_pointwise or resize.op.method == "cubic" or not is_trained(conv):
        return None
    if not all(isinstance(part.shape[axis], int) for part in _parts(conv)):
        return None
    outputs = static(conv.shape[axis])
    before = elements(resize) * (outputs + _RESIZE_COST)
    after = elements(resize.operands[0]) * outputs + elements(conv) * _RESIZE_COST
    return conv if after <= _LARGEST_SHARE * before and elements(resize.operands[0]) < elements(resize) else None


def _parts(conv: Node) -> tuple[Node, ...]:
    data = conv.operands[0]
    return data.operands if isinstance(data.op, ops.Concat) else (data,)


def _sum_of_parts(b: Rewriter, conv: Node, bias: Node | None, moved: Container[Node]) -> Node:
    """A conv for each part that is then resized, and one for the rest. The first of them gets the bias."""
    assert isinstance(conv.op, ops.Conv)
    op, parts, kernel = conv.op, _parts(conv), b.rebuilt[conv.operands[1]]
    axis = op.layout.index("C")
    owners = np.repeat(np.arange(len(parts)), static_shape(tuple(part.shape[axis] for part in parts)))

    def mixed(data: Node, places: list[int], is_first: bool) -> Node:
        channels = b.constant(np.flatnonzero(np.isin(owners, places)))
        y = b.apply(op, data, apply_folded(b, ops.Gather(op.kernel_layout.index("I")), kernel, channels))
        return b.add(y, bias) if bias and is_first else y

    rest = [place for place, part in enumerate(parts) if part not in moved]
    terms = [mixed(b.concat([b.rebuilt[parts[place]] for place in rest], axis), rest, True)] if rest else []
    for place, part in enumerate(parts):
        if place not in rest:
            small = mixed(b.rebuilt[part.operands[0]], [place], not terms)
            is_one_pixel = all(size == 1 for size in permute(small.shape, layout_axes(op.layout)[2:]))
            terms.append(small if is_one_pixel else b.apply(part.op, small))
    return b.broadcast(reduce(b.add, terms), conv.shape)
