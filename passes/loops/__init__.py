"""Simplifies loops and branches: what they carry, what can leave them, and the recurrent cells in them."""

from tf2ir.ir import Graph
from tf2ir.ir.rewriting import map_bodies
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.cse import remove_duplicates
from tf2ir.passes.simplification import simplify


def simplify_loops(graph: Graph) -> Graph:
    """Prune loops and branches, turn recurrent cells into `recurrent`, and move what can leave a loop out of it."""
    if not graph.depth:
        return graph
    # Most models have no loops, and are spared these imports.
    from tf2ir.passes.loops.hoisting import hoist
    from tf2ir.passes.loops.pruning import inline_single_runs, prune
    from tf2ir.passes.loops.recurrent import extract_cells
    from tf2ir.passes.loops.states import simplify_states

    graph = prune(map_bodies(prune(simplify_states(graph)), lambda body: simplify_loops(_tidy(body))))
    while (extracted := extract_cells(graph)) is not graph:  # a stack of cells in one loop leaves it layer by layer
        graph = prune(extracted)
    return _tidy(inline_single_runs(prune(hoist(graph))))


def _tidy(graph: Graph) -> Graph:
    return remove_duplicates(simplify(fold_constants(graph)))
