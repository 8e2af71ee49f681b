"""Spare channels, which keep an image in ONNX Runtime's blocks.

It takes an image out of them for a conv whose inputs are no multiple of 4, for a pool whose channels do not fill
them, and for a pad of the channels. All the sums that follow such a shortcut then stay outside as well.

The convs that read a spare channel give it weights of 0. It repeats a real channel, so it is finite where those are.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from functools import partial

import numpy as np

from tf2ir.export.onnx_format.tuning.narrow_convs import BLOCK, is_plain_conv
from tf2ir.ir import Graph, Node, Window, ops, rewrite
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import Rewriter, inside_bodies
from tf2ir.ir.tensor_type import Array, static
from tf2ir.passes.layout.choices import typical
from tf2ir.passes.rounding import is_trained

_ALIGNMENT, _FEWEST_ELEMENTS = 4, 1 << 11
_MOST_GROWTH = 4 / 3
"""Processors with smaller blocks, or with none, pay for the spare channels."""
_KEEP_FINITE = {
    *("add", "sub", "mul", "neg", "max", "min", "clip", "relu", "leaky_relu", "elu", "tanh"),
    *("sigmoid", "hard_sigmoid", "silu", "hard_swish", "gelu", "gelu_tanh"),
}


@inside_bodies
def with_spare_channels(graph: Graph) -> Graph:
    widths: dict[Node, int] = {}
    seen: set[Node] = set()
    for node in graph.nodes:
        if _leaves_blocks(node):
            for start in (node, node.operands[0]):
                if start not in seen and _is_image(start):
                    seen.update(region := set(closure([start], partial(_neighbours, graph))))
                    widths |= dict.fromkeys(region, _width(graph, region))
    return rewrite(graph, partial(_rebuilt, widths, {})) if widths else graph


def _is_image(x: Node) -> bool:
    return x.rank == 4 and x.dtype == np.float32 and isinstance(x.shape[1], int) and x.shape[1] > 1


def _groups(node: Node) -> int | None:
    """Those of a trained 2-D conv."""
    is_conv = isinstance(node.op, ops.Conv) and node.rank == 4 and is_plain_conv(node.op, node.type, node.operands[1])
    return node.op.groups if isinstance(node.op, ops.Conv) and is_conv and is_trained(node) else None


def _is_depthwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.shape[1] == node.operands[0].shape[1] == _groups(node)


def _is_channel_pad(node: Node) -> bool:
    """Whether it only appends channels of zeros."""
    if not isinstance(node.op, ops.Pad) or not _is_image(node) or not _is_image(node.operands[0]):
        return False
    added = node.shape[1] - node.operands[0].shape[1]
    return added != 0 and node.op == ops.Pad(((0, 0), (0, added), (0, 0), (0, 0)))


def _is_unaligned_conv(node: Node) -> bool:
    """A pointwise conv is about as fast outside the blocks, and one with few inputs reads a plain image anyway."""
    if not isinstance(node.op, ops.Conv) or not _is_image(node.operands[0]) or node.operands[1].shape[2:] == (1, 1):
        return False
    inputs = static(node.operands[0].shape[1])
    return inputs % _ALIGNMENT != 0 and (_is_depthwise(node) or (inputs > BLOCK and _groups(node) == 1))


def _is_unaligned_pool(node: Node) -> bool:
    return isinstance(node.op, ops.Pool) and _is_image(node) and node.shape[1] % BLOCK != 0


def _leaves_blocks(node: Node) -> bool:
    is_apart = _is_unaligned_conv(node) or _is_unaligned_pool(node) or _is_channel_pad(node)
    return is_apart and typical(product(node.shape[1:])) >= _FEWEST_ELEMENTS and not node.type.is_empty


def _followed(node: Node) -> list[Node]:
    """The operands whose channels the node has too, if it works on each channel alone."""
    if not node.operands or isinstance(node.op, ops.Result) or node.op.bodies:
        return []
    match node.op:
        case ops.Elementwise(function) if function in _KEEP_FINITE and _is_image(node):
            images = [x for x in node.operands if x.shape[1] != 1 and x.constant is None]
            return images if all(map(_is_image, images)) else []
        case ops.Pool() | ops.Resize() if _is_image(node):
            return [node.operands[0]]
        case ops.Pad(pads) if _is_image(node) and pads[1] == (0, 0):
            return [node.operands[0]]
        case ops.Reduce("mean" | "max", axes) if _is_image(node) and 1 not in axes:
            return [node.operands[0]]
    return [node.operands[0]] if _is_depthwise(node) else []


def _neighbours(graph: Graph, node: Node) -> Iterator[Node]:
    yield from _followed(node)
    yield from (user for user in graph.users[node] if node in _followed(user))


def _width(graph: Graph, region: Set[Node]) -> int:
    """The channels for a set of images that must all have as many."""
    channels = static(next(iter(region)).shape[1])
    readers = {user for node in region for user in graph.users[node]}
    filled = channels + -channels % BLOCK
    starts_in_blocks = all(_followed(node) or _groups(node) == 1 or _is_channel_pad(node) for node in region)
    has_pool = channels % (BLOCK // 2) != 0 and any(map(_is_unaligned_pool, region))
    has_pad = any(map(_is_channel_pad, (*region, *readers)))
    if starts_in_blocks and (has_pool or has_pad) and filled <= channels * _MOST_GROWTH:
        return filled
    return channels + -channels % _ALIGNMENT if any(map(_is_unaligned_conv, readers)) else channels


def _rebuilt(
    widths: Mapping[Node, int], wide: dict[Node, Node], b: Rewriter, node: Node, operands: tuple[Node, ...]
) -> Node | None:
    """Put the node with its spare channels into `wide`, and give the real ones, for the readers that need those."""

    def widened(x: Node) -> Node:
        return wide.get(x) or _padded(b, b.rebuilt[x], widths.get(x))

    width, source = widths.get(node), node.operands[0] if node.operands else node
    is_wider = width is not None and width != node.shape[1]
    if width and _is_channel_pad(node) and _is_shortcut(b.graph, node):
        x = wide[source] if source in wide and static(wide[source].shape[1]) <= width else operands[0]
        found = _into_blocks(b, _padded(b, x, width), static(source.shape[1]))
    elif (is_wider or source in wide) and _groups(node) == 1:
        data = wide.get(source) or (widened(source) if _is_unaligned_conv(node) else operands[0])
        found = b.apply(node.op, data, b.constant(_kernel(node, width, static(data.shape[1] - source.shape[1]))))
    elif width and is_wider and isinstance(node.op, ops.Conv) and _is_depthwise(node):
        found = b.apply(replace(node.op, groups=width), widened(source), b.constant(_kernel(node, width, 0)))
    elif width and is_wider and (followed := _followed(node)):
        found = b.apply(node.op, *(widened(x) if x in followed else _factor(b, x, width) for x in node.operands))
    elif width and _is_unaligned_pool(node) and node.shape[1] % _ALIGNMENT == 0 and _is_shortcut(b.graph, node):
        found = _into_blocks(b, b.apply(node.op, *operands), width)
    else:
        return None
    if not is_wider:
        return found
    wide[node] = found
    return b.slice_axis(found, 1, 0, node.shape[1])


def _is_shortcut(graph: Graph, node: Node) -> bool:
    """Whether the node is added to the result of a conv."""
    sums = [user for user in graph.users[node] if user.kind == "add"]
    return any(_groups(_before_activation(x)) for user in sums for x in user.operands if x is not node)


def _before_activation(x: Node) -> Node:
    x = x.operands[0] if x.kind in ("relu", "clip") else x
    return x.operands[0] if x.kind == "add" else x


def _into_blocks(b: Rewriter, x: Node, kept: int) -> Node:
    """A depthwise conv that keeps the first channels as they are, and clears the others."""
    mask = (np.arange(static(x.shape[1])) < kept).astype(np.float32).reshape(-1, 1, 1, 1)
    return b.apply(ops.Conv(Window.of(2), "NCHW", "OIHW", "NCHW", len(mask)), x, b.constant(mask))


def _padded(b: Rewriter, x: Node, width: int | None) -> Node:
    return x if width in (None, x.shape[1]) else b.pad_axis(x, 1, (0, width - x.shape[1]))


def _repeated(values: Array, axis: int, length: int) -> Array:
    return values.take(np.arange(length), axis, mode="wrap")


def _factor(b: Rewriter, x: Node, width: int) -> Node:
    """An operand that is a constant, or the same for all channels."""
    return b.rebuilt[x] if x.constant is None or x.shape[1] == 1 else b.constant(_repeated(x.constant, 1, width))


def _kernel(conv: Node, outputs: int | None, spare_inputs: int) -> Array:
    kernel = conv.operands[1].constant
    assert kernel is not None
    spare = with_item([(0, 0)] * 4, 1, (0, spare_inputs))
    return np.pad(_repeated(kernel, 0, outputs or len(kernel)), spare)
