"""Nested lists and dicts, in which Keras passes tensors, and the values that its JSON encodes."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def flatten(structure: Any) -> list[Any]:
    """The leaves in Keras's order, which sorts a dict by key."""
    if isinstance(structure, dict):
        structure = [structure[key] for key in sorted(structure)]
    if isinstance(structure, list | tuple):
        return [leaf for item in structure for leaf in flatten(item)]
    return [structure]


def leaves_of(kind: type[T], structure: Any) -> list[T]:
    return [leaf for leaf in flatten(structure) if isinstance(leaf, kind)]


def map_leaves(kind: type[T], function: Callable[[T], Any], structure: Any) -> Any:
    """The structure with each leaf of one type replaced, the bounds of slices included."""
    if isinstance(structure, kind):
        return function(structure)
    if isinstance(structure, dict):
        return {key: map_leaves(kind, function, item) for key, item in structure.items()}
    if isinstance(structure, list | tuple):
        return type(structure)(map_leaves(kind, function, item) for item in structure)
    return structure


def dicts_in(structure: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a JSON value, the outer ones first. The caller may change each before its items are visited."""
    if isinstance(structure, dict):
        yield structure
        structure = list(structure.values())
    if isinstance(structure, list):
        for item in structure:
            yield from dicts_in(item)


def decoded(item: Any) -> Any:
    """A JSON value with Keras's tagged forms as Python's. A slice stays a dict, so that its bounds are leaves."""
    if isinstance(item, list):
        return list(map(decoded, item))
    if not isinstance(item, dict):
        return item
    match item:
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__tuple__" | "TensorShape", "items": list(items)}:
            return tuple(decoded(items))
        case {"class_name": "__tuple__", "config": {"value": items} | [*items]}:
            return tuple(decoded(items))
        case {"class_name": "__slice__", "config": bounds}:
            return decoded(bounds)
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value, "dtype": dtype}}:
            return np.array(value, "float32" if dtype == "bfloat16" else dtype)
        case {"type": "ndarray", "value": value}:
            return value
    return {key: decoded(value) for key, value in item.items()}
