"""Each op's decomposition into simpler ops, for whichever back end lacks it. Importing a file registers its own."""

from collections.abc import Callable

from tf2ir.ir import Graph, Node
from tf2ir.ir.custom_op import CUSTOM_OPS
from tf2ir.passes.decompose import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    bitcast,
    convs,
    movement,
    quantized,
    selection,
    sequences,
    special,
)
from tf2ir.passes.decompose.driver import Lowering, Target, lower
from tf2ir.passes.decompose.table import DECOMPOSITIONS, decomposes
from tf2ir.passes.rules import Engine, Rule, Stage

__all__ = ["Engine", "Lowering", "Rule", "Stage", "Target", "decomposes", "expand_composites", "lower"]


def expand_composites(graph: Graph, keep: Callable[[Node], bool] = lambda node: False) -> Graph:
    """Decompose each composite op that `keep` does not ask for. Follow it with `fold_constants`."""
    composites = {kind for kind, decomposition in DECOMPOSITIONS.items() if decomposition.composite} | {*CUSTOM_OPS}
    return lower(graph, Target("the core IR", has=lambda node: node.kind not in composites or keep(node)))
