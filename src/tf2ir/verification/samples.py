"""Random inputs for a graph: sizes that it takes, and values that keep its outputs finite and varied."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Builder, ConversionError, Graph, Guard, Symbolic
from tf2ir.ir.dims import name_of, substitute
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.runtime.plain.feeds import bind, input_key
from tf2ir.verification.comparison import relative_error

Feeds = dict[str, Array]

_USUAL_LENGTH = 32
_LONGEST = 1 << 16
_MOST_TRIES = 200_000
_UNCHANGED = 2e-4
"""An output that other inputs move by less than this share of its magnitude counts as constant."""
# What models are usually given, for floats and for integers, in the order in which they are tried.
_RANGES = (((-1, 1), (0, 255)), ((0, 1), (0, 9)), ((0, 255), (0, 1)))


def given_feeds(graph: Graph, feeds: Mapping[str, npt.ArrayLike]) -> tuple[Feeds, dict[str, int]]:
    """The caller's arrays, which may leave inputs out, and the sizes that they fix."""
    if not isinstance(feeds, Mapping):
        return bind(graph, feeds)  # which refuses them
    builder = Builder()
    for name in dict.fromkeys(input_key(graph, str(name)) for name in feeds):
        builder.apply(graph.inputs[name].op)
    return bind(builder.finish({}), feeds)


def choose_sizes(graph: Graph, fixed: Mapping[str, int]) -> list[dict[str, int]]:
    """Values for the size names: two sets where two fit, the second larger and with other remainders."""
    starts: dict[str, int] = {}
    for node in graph.inputs.values():
        for axis, dim in enumerate(node.shape):
            if (name := name_of(dim)) and name not in fixed:
                is_batch = "batch" in name or (axis == 0 and node.rank > 3)
                starts.setdefault(name, 1 if is_batch else _USUAL_LENGTH + 4 * max(axis - 1, 0))
    if not starts:
        return [dict(fixed)]
    first = next(_fitting(graph, fixed, starts), None)
    if first is None:
        raise ConversionError(
            f"found no values of {', '.join(starts)} that the model takes",
            remedy=Remedy("give an input with ", Option("feeds"), ", or pin the sizes with ", Option("inputs")),
        )
    later = {name: first[name] + (1 if starts[name] == 1 else 5 + 2 * place) for place, name in enumerate(starts)}
    return [first, *islice((sizes for sizes in _fitting(graph, fixed, later) if sizes != first), 1)]


def _fitting(graph: Graph, fixed: Mapping[str, int], starts: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Sizes that meet the guards and leave no tensor empty, by a search upward from `starts`, then downward."""
    names = list(starts)
    dims = {dim for node in graph.nodes for dim in node.shape if isinstance(dim, Symbolic)}
    decided_by: dict[str, list[Guard]] = {name: [] for name in names}
    for guard in (*graph.guards, *(Guard(dim, ">=", 1) for dim in dims)):
        if (open_names := guard.names & starts.keys()) and guard.names.isdisjoint(graph.binders):
            decided_by[max(open_names, key=names.index)].append(guard)
    sizes, tries = dict(fixed), iter(range(_MOST_TRIES))

    def search(place: int) -> Iterator[dict[str, int]]:
        if place == len(names):
            with contextlib.suppress(ConversionError):
                specialize(graph, sizes)
                yield dict(sizes)
            return
        name, start = names[place], starts[names[place]]
        near = chain(range(start, 2 * start + 1000), range(start - 1, 0, -1))
        far = range(2 * start + 1000, _LONGEST if len(starts) - sum(n <= 2 for n in starts.values()) == 1 else 0)
        for sizes[name], _ in zip(chain(near, far), tries, strict=False):
            if all(_holds(guard, sizes) for guard in decided_by[name]):
                yield from search(place + 1)

    return search(0)


def _holds(guard: Guard, sizes: Mapping[str, int]) -> bool:
    excess = static(substitute(guard.left, sizes) - substitute(guard.right, sizes))
    return excess == 0 or (excess > 0 and guard.relation == ">=")


def choose_feeds(
    graph: Graph, given: Feeds, sizes: Mapping[str, int], run: Callable[[Feeds], Feeds], turn: int
) -> tuple[Feeds, list[str]]:
    """The given feeds and random ones for the rest; also the outputs that stay the same for other random inputs.

    Each `turn` has other values, and a flag is true and false in turn.
    """
    shapes = {name: static_shape(tuple(substitute(n, sizes) for n in x.shape)) for name, x in graph.inputs.items()}
    rng = np.random.default_rng(turn)
    flags = {
        name: np.full(shapes[name], not turn % 2)
        for name, x in graph.inputs.items()
        if x.dtype == bool and x.type.size == 1
    }
    tried: list[tuple[tuple[int, int], Feeds, list[str]]] = []
    for floats, integers in _RANGES:
        drawn, other = (
            {name: _draw(rng, x.dtype, shapes[name], floats, integers) for name, x in graph.inputs.items()}
            for _ in range(2)
        )
        feeds = drawn | flags | given
        try:
            results, others = run(feeds), run(other)
        except ConversionError:  # such as an index out of range
            tried.append(((len(graph.outputs) + 1, 0), feeds, []))
            continue
        constant = [name for name in results if feeds and relative_error(others[name], results[name]) <= _UNCHANGED]
        tried.append(((sum(not np.isfinite(x).all() for x in results.values()), len(constant)), feeds, constant))
        if tried[-1][0] == (0, 0):
            break
    return min(tried, key=lambda attempt: attempt[0])[1:]


def other_values(graph: Graph, given: Feeds, runs: int) -> list[Feeds]:
    """What to feed in further runs, to reach a branch that the first ones missed: small indices, or just new noise."""
    free = {name: x for name, x in graph.inputs.items() if name not in given}
    if indices := {name: x for name, x in free.items() if x.dtype.kind in "iu" and x.type.size == 1}:
        return [{name: np.full(static_shape(x.shape), k, x.dtype) for name, x in indices.items()} for k in range(4)]
    return [{}] if free and runs == 1 else []


def noise_like(array: Array) -> Array:
    """Values that a ReLU could give."""
    return _draw(np.random.default_rng(0), array.dtype, array.shape, (0, 1), (0, 9))


def _draw(
    rng: np.random.Generator,
    dtype: np.dtype,
    shape: tuple[int, ...],
    floats: tuple[int, int],
    integers: tuple[int, int],
) -> Array:
    if dtype.kind == "f":
        return np.asarray(rng.uniform(*floats, shape), dtype)
    highest = 1 if dtype.kind == "b" else min(integers[1], np.iinfo(dtype).max)
    return np.asarray(rng.integers(integers[0], highest, shape, endpoint=True), dtype)
