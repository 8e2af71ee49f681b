"""Puts the axes of every conv's kernel in an order of the caller's."""

import re
from dataclasses import replace

from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.errors import UsageError
from tf2ir.ir.rewriting import Rewriter, inside_bodies
from tf2ir.ir.window import reorder, spatial_letters
from tf2ir.passes.constants import apply_folded
from tf2ir.passes.rules import Rule, apply_rules


def checked_kernel_layout(layout: str) -> str:
    """Check a kernel layout, and return it in capitals."""
    if (
        not isinstance(layout, str)
        or not 2 < len(layout) <= 8
        or sorted(layout.upper()) != sorted(_letters(len(layout)))
    ):
        raise UsageError(f"the kernel layout must be an order of the letters OIHW, such as OHWI, not {layout!r}")
    return layout.upper()


def _letters(rank: int) -> str:
    return f"OI{spatial_letters(rank - 2)}"


def at_rank(layout: str, rank: int) -> str:
    """Adapt a kernel layout to another rank: OHWI stands for OWI and ODHWI too."""
    if len(layout) == rank:
        return layout
    before, *after = re.split("[^OI]", layout)
    return before + spatial_letters(rank - 2) + "".join(after)


@inside_bodies
def with_kernel_layout(graph: Graph, layout: str) -> Graph:
    def reorder_kernel(b: Rewriter, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
        if op.kernel_layout == (wanted := at_rank(layout, result.rank)):
            return None
        b.origin = kernel.origin.without_tensor
        kernel = apply_folded(b, ops.Transpose(reorder(op.kernel_layout, wanted)), kernel)
        b.origin = b.source.origin.without_tensor
        return b.apply(replace(op, kernel_layout=wanted), data, kernel)

    return apply_rules(graph, Rule(ops.Conv, reorder_kernel))
