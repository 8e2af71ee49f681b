"""Gives TensorSpecs without names those of the model's inputs, in order."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tf2ir.frontend.options import is_typed
from tf2ir.ir.errors import ConversionError, UsageError


def with_input_names(source: object, arguments: Mapping[str, Any], read: Callable[[], list[str]]) -> dict[str, Any]:
    """`convert`'s arguments, with a name for each spec in `inputs`. `read` gives the names that the model has."""
    given = arguments.get("inputs")
    specs: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    unnamed = [is_typed(spec) and not getattr(spec, "name", None) for spec in specs]
    if not any(unnamed):
        return dict(arguments)
    if not all(map(is_typed, specs)):
        raise UsageError("inputs mixes names with TensorSpecs that have none; give a dict from names to specs")
    names = _names_of_callable(source, len(specs), read) if callable(source) else read()
    if len(names) != len(specs):
        raise UsageError(
            f"inputs has {len(specs)} TensorSpecs for the model's inputs {names}; give one for each, or name them"
        )
    named = {name if lacks else spec.name: spec for name, spec, lacks in zip(names, specs, unnamed, strict=True)}
    if len(named) < len(specs):
        raise UsageError(f"the TensorSpecs in inputs are not in the order of {names}; name each of them")
    return {**arguments, "inputs": named}


def _names_of_callable(source: Any, count: int, read: Callable[[], list[str]]) -> list[str]:
    """One that cannot be traced without the specs has no inputs yet."""
    with contextlib.suppress(ConversionError):
        return read()
    if hasattr(source, "get_concrete_function"):
        parameters = inspect.signature(source).parameters.values()
        names = [f"{x.name}:0" for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
        return names[:count] if len(names) >= count else [f"input_{place}:0" for place in range(count)]
    return ["input"] if count == 1 else [f"input_{place}" for place in range(count)]
