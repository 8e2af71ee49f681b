"""Merges padding into the windows that follow it."""

from dataclasses import replace

from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.ops.base import permute
from tf2ir.ir.rewriting import Rewriter, inside_bodies, merged_origin
from tf2ir.ir.window import layout_axes
from tf2ir.passes.rules import Rule, apply_rules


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
        if not (op.kind == "max" and inside and data.kind == "relu"):
            return None
    b.origin = merged_origin([b.source, padded])
    return b.apply(replace(op, window=replace(op.window, pads=pads)), data, *kernel)
