"""Guesses values for a model's dynamic dimensions, and tells whether it runs at them."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count

import numpy as np

from tf2ir.frontend.options import GivenShape
from tf2ir.frontend.reader import Port
from tf2ir.ir import ConversionError, Graph, Guard, Node, ops
from tf2ir.ir.dims import name_of, names_in, substitute
from tf2ir.ir.rewriting import all_nodes, specialize
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.runtime.reference import trace

_USUAL_LENGTHS = (224, 256, 299, 512, 128, 96, 64, 32, 28)
_LONGEST = 1024
_SAMPLES_PER_SECOND = 16000
_SHORT_LENGTHS = (5, 8, 16, 32, 64)
_MOST_ITERATIONS = 1000
_MOST_INPUT_ELEMENTS = 1 << 22


def usual_sizes(graph: Graph, preferred: Sequence[int] = ()) -> dict[str, int] | None:
    """A batch of one and, for every other unknown size, a length that the graph takes; None if none is found."""
    inputs = graph.inputs.values()
    names = {name for node in inputs for dim in node.shape for name in names_in(dim)}
    leading = {name_of(node.shape[0]) for node in inputs if node.rank > 3}
    fixed = {name: 3 if "channels" in name else 1 for name in names if name in leading or _is_no_length(name)}
    guards = [guard for guard in graph.guards if guard.names <= names]
    lengths = chain(preferred, _USUAL_LENGTHS, range(1, _LONGEST + 1)) if names - fixed.keys() else [1]
    usual = (dict.fromkeys(names, length) | fixed for length in lengths)
    # A first axis is named "batch" even where it is a length.
    equal = (dict.fromkeys(names, length) for length in (*_USUAL_LENGTHS, _SAMPLES_PER_SECOND) if names)
    unequal = (_adjusted(dict.fromkeys(names, length) | fixed, guards) for length in (*preferred, *_USUAL_LENGTHS))
    for sizes in chain(usual, equal, unequal):
        if all(_holds(guard, sizes) for guard in guards):
            with contextlib.suppress(ConversionError):
                specialize(graph, sizes)
                return sizes
    return None


def _is_no_length(name: str) -> bool:
    return "batch" in name or "channels" in name


def _holds(guard: Guard, sizes: Mapping[str, int]) -> bool:
    excess = substitute(guard.left - guard.right, sizes)
    return isinstance(excess, int) and (excess == 0 or (excess > 0 and guard.relation == ">="))


def _adjusted(sizes: dict[str, int], guards: Sequence[Guard]) -> dict[str, int]:
    """Solve each broken guard for one size, as if it were linear in that, and keep the guards before it."""
    for index, guard in enumerate(guards):
        if _holds(guard, sizes):
            continue
        for name in sorted(guard.names):
            here, further = (substitute(guard.left - guard.right, sizes | {name: sizes[name] + k}) for k in (0, 1))
            if isinstance(here, int) and isinstance(further, int) and here != further:
                solved = sizes | {name: sizes[name] - here // (further - here)}
                if solved[name] > 0 and all(_holds(earlier, solved) for earlier in guards[: index + 1]):
                    sizes = solved
                    break
    return sizes


def shape_at(node: Node, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return static_shape(tuple(substitute(dim, sizes) for dim in node.shape))


def pinned_shapes(inputs: Mapping[str, Port]) -> Iterator[dict[str, GivenShape]]:
    """Usual values for every unknown size of the inputs, for a model that cannot keep them dynamic."""
    shapes = {name: x.shape for name, x in inputs.items() if x.shape and not all(isinstance(n, int) for n in x.shape)}
    if not shapes:
        return
    for length in _USUAL_LENGTHS:
        yield {
            name: tuple(
                dim if isinstance(dim, int) else 3 if "channels" in str(dim) else 1 if "batch" in str(dim) else length
                for dim in shape
            )
            for name, shape in shapes.items()
        }


def runs(graph: Graph) -> bool:
    """Whether some sizes meet a graph's guards, and its loops end. Only one with data-dependent parts is run."""
    if (short := usual_sizes(graph, _SHORT_LENGTHS)) is None:
        return False
    if not any(node.op.binds or isinstance(node.op, ops.While) for node in all_nodes(graph)):
        return True
    if _terminates(graph, short):
        return True
    usual = usual_sizes(graph)
    return usual is not None and usual != short and _terminates(graph, usual)


def _terminates(graph: Graph, sizes: Mapping[str, int]) -> bool:
    """Run the graph on ones, which are sound as counts, sizes and divisors."""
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
