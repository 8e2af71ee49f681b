"""Merges padding into the windows that follow it."""

from dataclasses import replace

from tf2ir.ir import Builder, Graph, Node, ops, rewrite
from tf2ir.ir.dims import at_least
from tf2ir.ir.ops.base import permute
from tf2ir.ir.rewriting import inside_bodies, merged_origin
from tf2ir.ir.window import layout_axes


@inside_bodies
def merge_pads(graph: Graph) -> Graph:
    """Merge zero pads into convs, and into max pools of values that are never negative."""
    return rewrite(
        graph, _merge, lambda node: isinstance(node.op, ops.Conv | ops.Pool) and node.operands[0].kind == "pad"
    )


def _merge(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool) or not isinstance(pad := operands[0].op, ops.Pad):
        return None
    batch, channels, *spatial = permute(pad.pads, layout_axes(op.layout))
    if (pad.mode, pad.value, batch, channels) != ("constant", 0, (0, 0), (0, 0)):
        return None
    if any(spacing != 1 for spacing in op.window.input_dilations):
        return None
    data = operands[0].operands[0]
    pads = tuple((a[0] + c[0], a[1] + c[1]) for a, c in zip(spatial, op.window.pads, strict=True))
    if isinstance(op, ops.Pool):
        inside = all(at_least(size - 1, pad) for size, pair in zip(op.size, pads, strict=True) for pad in pair)
        if not (op.kind == "max" and inside and data.kind == "relu"):
            return None
    b.origin = merged_origin([node, operands[0]])
    return b.apply(replace(op, window=replace(op.window, pads=pads)), data, *operands[1:])
