"""Likely values for the sizes that a model leaves open."""

import contextlib
from collections.abc import Iterator, Mapping
from itertools import chain

from tf2ir.frontend.options import GivenShape
from tf2ir.frontend.reader import Port
from tf2ir.ir import ConversionError, Graph, Node
from tf2ir.ir.dims import name_of, names_in, substitute
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import static_shape

_USUAL_LENGTHS = (224, 256, 299, 512, 128, 96, 64, 32, 28)
_LONGEST = 1024
_SECOND = 16000
"""Of speech, in samples."""


def usual_sizes(graph: Graph) -> dict[str, int] | None:
    """A batch of one and, for every other unknown size, one length that the graph takes; None if there is none."""
    inputs = graph.inputs.values()
    names = {name for node in inputs for dim in node.shape for name in names_in(dim)}
    leading = {name_of(node.shape[0]) for node in inputs if node.rank > 3}
    fixed = {name: 3 if "channels" in name else 1 for name in names if name in leading or _is_no_length(name)}
    guards = [guard for guard in graph.guards if guard.names <= names]
    lengths = chain(_USUAL_LENGTHS, range(1, _LONGEST + 1)) if names - fixed.keys() else [1]
    usual = (dict.fromkeys(names, length) | fixed for length in lengths)
    # A first axis is named "batch" even where it is a length.
    for sizes in chain(usual, (dict.fromkeys(names, length) for length in (*_USUAL_LENGTHS, _SECOND) if names)):
        if all(_holds(substitute(guard.left - guard.right, sizes), guard.relation) for guard in guards):
            with contextlib.suppress(ConversionError):
                specialize(graph, sizes)
                return sizes
    return None


def _is_no_length(name: str) -> bool:
    return "batch" in name or "channels" in name


def _holds(excess: object, relation: str) -> bool:
    return isinstance(excess, int) and (excess == 0 or (excess > 0 and relation == ">="))


def shape_at(node: Node, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return static_shape(tuple(substitute(dim, sizes) for dim in node.shape))


def pinned_shapes(inputs: Mapping[str, Port]) -> Iterator[dict[str, GivenShape]]:
    """Usual values for every unknown size of the inputs, for a model that cannot leave them open."""
    shapes = {name: x.shape for name, x in inputs.items() if x.shape and not all(isinstance(n, int) for n in x.shape)}
    for length in _USUAL_LENGTHS if shapes else ():
        yield {
            name: tuple(
                dim if isinstance(dim, int) else 3 if "channels" in str(dim) else 1 if "batch" in str(dim) else length
                for dim in shape
            )
            for name, shape in shapes.items()
        }
