"""Frozen dataclasses that are quick to define.

`dataclass` compiles six methods for each class, which for ours came to a tenth of a conversion's time. These share
all but `__init__`, which is compiled on first use.
"""

from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from functools import partial
from operator import attrgetter
from reprlib import recursive_repr
from typing import Any, Generic, NoReturn, TypeVar, cast, dataclass_transform, overload

T = TypeVar("T")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class _Template:
    """Its parameters let a frozen dataclass be the heir of one of these."""


class cached_property(Generic[T]):
    """Python 3.11's `functools.cached_property` takes a lock, for which a forked child could wait for ever."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        found = self if instance is None else vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return cast(T, found)


@overload
def frozen(cls: type[T], /) -> type[T]: ...
@overload
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T] | None = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """Stands for `dataclass(frozen=True)`. A field may have a `default`, a `default_factory` and `compare=False`."""
    decorate = partial(_made_frozen, eq=eq, kw_only=kw_only)
    return decorate if cls is None else decorate(cls)


def _made_frozen(cls: Any, eq: bool, kw_only: bool) -> Any:
    cls.__dataclass_fields__ = getattr(cls, "__dataclass_fields__", {}) | _own_fields(cls, kw_only)
    cls.__dataclass_params__ = vars(_Template)["__dataclass_params__"]
    known = fields(cls)
    assert all(x.init and x.repr for x in known), f"{cls.__name__} needs a whole dataclass"
    members = {"__match_args__": tuple(x.name for x in known if not x.kw_only), "__init__": _LateInit(cls)}
    members |= {"__repr__": _repr, "__setattr__": _refuse_change, "__delattr__": _refuse_change}
    if eq:
        members |= _comparisons(attrgetter("__class__", *(x.name for x in known if x.compare)))
    for name, member in members.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, member)
    return cls


def _own_fields(cls: type, kw_only: bool) -> dict[str, Field[Any]]:
    """They are read from a stand-in without bases, since `dataclass` compiles methods for a frozen class's heirs."""
    defaults = {name: getattr(cls, name) for name in cls.__annotations__ if hasattr(cls, name)}
    namespace = {"__annotations__": cls.__annotations__, "__module__": cls.__module__, "__doc__": cls.__name__}
    stand_in: Any = type(cls.__name__, (), defaults | namespace)
    dataclass(init=False, repr=False, eq=False, kw_only=kw_only)(stand_in)
    for name in defaults:  # A `field` gives way to its default.
        if hasattr(stand_in, name):
            setattr(cls, name, getattr(stand_in, name))
        else:
            delattr(cls, name)
    return {x.name: x for x in fields(stand_in)}


def _comparisons(key: Callable[[Any], object]) -> dict[str, Any]:
    def equals(self: object, other: object) -> Any:
        return self is other or (key(self) == key(other) if type(other) is type(self) else NotImplemented)

    return {"__eq__": equals, "__hash__": lambda self: hash(key(self))}


@recursive_repr()
def _repr(self: Any) -> str:
    return f"{type(self).__qualname__}({', '.join(f'{x.name}={getattr(self, x.name)!r}' for x in fields(self))})"


def _refuse_change(self: object, name: str, value: object = None) -> NoReturn:
    raise FrozenInstanceError(f"cannot change the field {name!r}")


class _LateInit:
    """Stands in for a class's `__init__` until that is asked for."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        known = {x.name: x for x in fields(self._cls)}
        parameters = ["self", *(_parameter(x) for x in known.values() if not x.kw_only)]
        if keywords := [_parameter(x) for x in known.values() if x.kw_only]:
            parameters += ["*", *keywords]
        lines = [f"def __init__({', '.join(parameters)}):"]
        for name, x in known.items():
            if x.default_factory is not MISSING:
                lines.append(f"if {name} is _MISSING: {name} = _known[{name!r}].default_factory()")
            lines.append(f"_set(self, {name!r}, {name})")
        lines.append("self.__post_init__()" if hasattr(self._cls, "__post_init__") else "pass")
        scope: dict[str, Any] = {"_set": object.__setattr__, "_known": known, "_MISSING": MISSING}
        exec("\n ".join(lines), scope)
        self._cls.__init__ = init = scope["__init__"]
        init.__qualname__ = f"{self._cls.__qualname__}.__init__"
        return init.__get__(instance, owner)


def _parameter(x: Field[Any]) -> str:
    return x.name if x.default is x.default_factory is MISSING else f"{x.name}=_known[{x.name!r}].default"
