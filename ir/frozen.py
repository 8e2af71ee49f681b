"""Frozen dataclasses that are quick to define, and the values that they cache."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """As `dataclass(frozen=True)`, which compiles `==`, `hash` and `repr` for each class: a tenth of our import."""
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    values = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    made.__eq__ = lambda self, other: values(self) == values(other) if type(other) is type(self) else NotImplemented
    made.__hash__ = lambda self: hash(values(self))
    if "__repr__" not in vars(made):
        made.__repr__ = _shown
    return cls


class cached_property(Generic[T]):
    """As that of `functools`, without the lock that it takes in Python 3.11, which a forked child would wait for."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        found = self if instance is None else vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return cast(T, found)


def _shown(value: Any) -> str:
    parts = (f"{each.name}={getattr(value, each.name)!r}" for each in fields(value) if each.repr)
    return f"{type(value).__qualname__}({', '.join(parts)})"
