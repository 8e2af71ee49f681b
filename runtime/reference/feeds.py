"""Checks the caller's arrays against a graph's inputs."""

from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from tf2ir.ir import ConversionError, Graph
from tf2ir.ir.dims import name_of
from tf2ir.ir.errors import near_names
from tf2ir.ir.graph import find_name
from tf2ir.ir.tensor_type import Array, TensorType


def bind(graph: Graph, feeds: Mapping[str, npt.ArrayLike]) -> tuple[dict[str, Array], dict[str, int]]:
    """The array of each input, in the graph's order, and the value that they give to each size name."""
    if not isinstance(feeds, Mapping):
        raise ConversionError(f"feeds must be a dict from names to arrays; {_expected(graph)}")
    given: dict[str, npt.ArrayLike] = {}
    for name, value in feeds.items():
        key = input_key(graph, str(name))
        if key in given:
            raise ConversionError(f"the input {key!r} is fed twice, under two forms of its name; keep one")
        given[key] = value
    arrays: dict[str, Array] = {}
    sizes: dict[str, int] = {}
    for name, node in graph.inputs.items():
        if name not in given:
            raise ConversionError(f"the input {name!r} is not fed; {_expected(graph)}")
        arrays[name] = _as_array(name, given[name], node.type)
        _bind_sizes(name, arrays[name], node.type, sizes)
    return arrays, sizes


def input_key(graph: Graph, name: str) -> str:
    """The graph's own name for an input, which the caller may give with or without `:0`."""
    key = find_name(name, graph.inputs)
    if key is None:
        raise ConversionError(f"there is no input {name!r}; {_expected(graph)}{near_names(name, graph.inputs)}")
    return key


def _expected(graph: Graph) -> str:
    inputs = ", ".join(f"{name!r}: {node.dtype} {list(node.shape)}" for name, node in graph.inputs.items())
    return f"the model takes {inputs or 'no input'}"


def _as_array(name: str, value: npt.ArrayLike, expected: TensorType) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ConversionError(f"the feed {name!r} is no array: {error}") from None
    # Python numbers have no width of their own, so they take the input's where that keeps their values.
    if type(value) in (list, tuple, bool, int, float) and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(expected.dtype)
        if expected.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    if array.dtype.newbyteorder("=") != expected.dtype:
        advice = f"convert it with .astype('{expected.dtype}')"
        raise ConversionError(f"the feed {name!r} is {array.dtype}, but the model expects {expected.dtype}; {advice}")
    return array.astype(expected.dtype, copy=False)


def _bind_sizes(name: str, array: Array, expected: TensorType, sizes: dict[str, int]) -> None:
    detail = ""
    for dim, length in zip(expected.shape, array.shape, strict=False):
        size_name = name_of(dim)
        if length != (dim if size_name is None else sizes.setdefault(size_name, length)):
            detail = "" if size_name is None else f" with {size_name}={sizes[size_name]}"
            break
    else:
        if array.ndim == expected.rank:
            return
    raise ConversionError(
        f"the feed {name!r} has shape {list(array.shape)}, but the model expects {list(expected.shape)}{detail}"
    )
