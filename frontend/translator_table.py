"""The table in which a format enters the translators of its ops."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tf2ir.ir import Builder, Node
from tf2ir.ir.errors import InvalidGraphError

Outputs: TypeAlias = Node | Sequence[Node]
F = TypeVar("F", bound=Callable[..., Any])


class Translator(NamedTuple):
    """Calls `function(builder, node, *inputs)`, whose parameters say how many inputs its ops take.

    Only a function with defaults may lack inputs, or get None for them, from its first default on.
    """

    function: Callable[..., Any]
    traits: Mapping[str, Any]

    def __call__(self, b: Builder, node: object, inputs: Sequence[object]) -> Any:
        code, optional = self.function.__code__, len(self.function.__defaults__ or ())
        most, is_variadic = code.co_argcount - 2, code.co_flags & inspect.CO_VARARGS
        least = most - optional
        if len(inputs) < least or (len(inputs) > most and not is_variadic):
            counts = f"{least} or more" if is_variadic else f"{least} to {most}" if optional else most
            raise InvalidGraphError(f"it takes {counts} inputs, not {len(inputs)}")
        if None in (inputs[:least] if optional else inputs):
            raise InvalidGraphError("it lacks an input")
        return self.function(b, node, *inputs)


class TranslatorTable(dict[str, Translator]):
    """Maps op names to translators. The keywords name the traits that this format's ops have, with their defaults."""

    def __init__(self, **defaults: Any) -> None:
        super().__init__()
        self._defaults = defaults

    def translates(self, *ops: str, **traits: Any) -> Callable[[F], F]:
        """Enter the decorated function as the translator of these ops."""
        assert traits.keys() <= self._defaults.keys(), f"unknown traits among {list(traits)}"

        def enter(function: F) -> F:
            self.update(dict.fromkeys(ops, Translator(function, self._defaults | traits)))
            return function

        return enter


def as_list(outputs: Outputs) -> list[Node]:
    return [outputs] if isinstance(outputs, Node) else list(outputs)
