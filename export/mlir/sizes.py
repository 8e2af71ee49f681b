"""What a graph asks of its unknown sizes, and values that would pin them."""

import itertools
from collections.abc import Iterator

from tf2ir.ir import Builder, ConversionError, Dim, Graph, Node, Symbolic, TensorType, TupleType, ops
from tf2ir.ir.dims import maximum, name_of, substitute, terms_of
from tf2ir.ir.graph import kind_of
from tf2ir.ir.rewriting import specialize

_EXAMPLE_BATCHES = (1, 2, 4, 8, 12, 32)
_EXAMPLE_LENGTHS = (224, 256, 512, 720, 1024, 225, 257)


def solve_equalities(graph: Graph) -> Graph:
    """Replace each size name that a guard fixes by its number, so that the signature itself states it."""
    while sizes := dict(_fixed_sizes(graph)):
        graph = specialize(graph, sizes)
    return graph


def _fixed_sizes(graph: Graph) -> Iterator[tuple[str, int]]:
    for guard in graph.guards:
        match terms_of(guard.left - guard.right):
            case (((atom,), factor), ((), offset)) if guard.relation == "==" and atom.kind == "name":
                yield atom.name, -offset // factor


def guard_extents(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> None:
    """Add the conditions that type rules check only once sizes are known. Compiled code would read out of bounds."""
    if isinstance(result, TupleType):
        return
    for axis, dim in enumerate(result.shape):
        if isinstance(dim, Symbolic):
            b.guards.at_least(dim, 0, f"the input is too small for axis {axis} of a {kind_of(op)}")
    match op:
        case ops.Slice(starts, sizes, steps):
            for length, start, size, step in zip(operands[0].shape, starts, sizes, steps, strict=True):
                lowest, highest = (start, start + (size - 1) * step)[:: 1 if step > 0 else -1]
                for room in (lowest, length - 1 - highest):
                    b.guards.at_least(maximum(room, -size), 0, "a slice must stay inside its operand")
        case ops.Pad(pads):
            for pad in itertools.chain(*pads):
                b.guards.at_least(pad, 0, "a pad must not be negative")


def example_inputs(graph: Graph) -> dict[str, list[Dim]]:
    """Shapes that give every unknown size a value, one that the graph takes if any is found."""
    graph = solve_equalities(graph)
    is_batch = {name_of(dim): axis == 0 for node in graph.inputs.values() for axis, dim in enumerate(node.shape)}
    trials: list[dict[str, Dim]] = [
        {name: batch if leads else length for name, leads in is_batch.items() if name is not None}
        for batch, length in itertools.product(_EXAMPLE_BATCHES, _EXAMPLE_LENGTHS)
    ]
    sizes = next((sizes for sizes in trials if _takes(graph, sizes)), trials[0])
    return {name: [substitute(dim, sizes) for dim in node.shape] for name, node in graph.inputs.items()}


def _takes(graph: Graph, sizes: dict[str, Dim]) -> bool:
    try:
        specialize(graph, sizes)
    except ConversionError:
        return False
    return True
