"""Puts the axes of every conv's kernel in an order of the caller's."""

import re
from dataclasses import replace

from tf2ir.ir import Builder, Graph, Node, Origin, ops, rewrite
from tf2ir.ir.errors import UsageError
from tf2ir.ir.rewriting import inside_bodies
from tf2ir.ir.window import reorder, spatial_letters
from tf2ir.passes.constants import apply_folded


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
    def rule(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, ops.Conv) or node.op.kernel_layout == (wanted := at_rank(layout, node.rank)):
            return None
        data, kernel = operands
        b.origin = Origin(kernel.origin.nodes)
        kernel = apply_folded(b, ops.Transpose(reorder(node.op.kernel_layout, wanted)), kernel)
        b.origin = Origin(node.origin.nodes)
        return b.apply(replace(node.op, kernel_layout=wanted), data, kernel)

    return rewrite(graph, rule)
