"""Random inputs for a graph: values that keep its outputs finite and varied."""

from collections.abc import Callable, Mapping

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Builder, ConversionError, Graph
from tf2ir.ir.dims import substitute
from tf2ir.ir.tensor_type import Array, static_shape
from tf2ir.runtime.reference.feeds import bind, input_key
from tf2ir.verification.comparison import relative_error

Feeds = dict[str, Array]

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
        except ConversionError:  # such as an index out of range; the source is likeliest to accept the smallest
            tried.insert(0, ((len(graph.outputs) + 1, 0), feeds, []))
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
