"""Tells whether a graph with guessed input shapes can run at all."""

import math
from collections.abc import Mapping
from itertools import count

import numpy as np

from tf2ir.frontend.suggestions.usual_sizes import shape_at, usual_sizes
from tf2ir.ir import ConversionError, Graph, Node, ops
from tf2ir.ir.rewriting import all_nodes
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.reference import trace

_SHORT_LENGTHS = (5, 8, 16, 32, 64)
_MOST_ITERATIONS = 1000
_MOST_INPUT_ELEMENTS = 1 << 22


def runs(graph: Graph) -> bool:
    """Whether some sizes meet its guards, and its loops end. It is run only if the data decides a size or a loop."""
    if (short := usual_sizes(graph, _SHORT_LENGTHS)) is None:
        return False
    if not any(node.op.binds or isinstance(node.op, ops.While) for node in all_nodes(graph)):
        return True
    if _ends(graph, short):
        return True
    usual = usual_sizes(graph)
    return usual is not None and usual != short and _ends(graph, usual)


def _ends(graph: Graph, sizes: Mapping[str, int]) -> bool:
    """Run it on ones, which are sound as counts, sizes and divisors."""
    shapes = {name: shape_at(node, sizes) for name, node in graph.inputs.items()}
    if sum(map(math.prod, shapes.values())) > _MOST_INPUT_ELEMENTS:
        return False
    unbounded = {id(node.op.body) for node in all_nodes(graph) if isinstance(node.op, ops.While)}
    iterations = count()

    def watch(body: Graph, values: Mapping[Node, Array], sizes: Mapping[str, int]) -> None:
        if id(body) in unbounded and next(iterations) >= _MOST_ITERATIONS:
            raise ConversionError("a loop does not end")

    feeds = {name: np.ones(shape, graph.inputs[name].dtype) for name, shape in shapes.items()}
    try:
        with np.errstate(all="ignore"):
            for _ in trace(graph, feeds, watch):
                pass
    except ConversionError:
        return False
    return True
