"""The caller's choice of inputs, outputs and constants, checked for its form before any model is read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields
from numbers import Integral
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from tf2ir.ir.errors import Option, Remedy, UsageError
from tf2ir.ir.frozen import frozen

GivenShape: TypeAlias = tuple[int | str | None, ...]
Names: TypeAlias = str | Iterable[str]
PRECISIONS = ("float16", "float32")


class Typed(Protocol):
    """Such as a tf.TensorSpec."""

    @property
    def shape(self) -> Any: ...
    @property
    def dtype(self) -> Any: ...


Inputs: TypeAlias = Names | Iterable[Typed] | Mapping[str, Sequence[int | str | None] | Typed | None]


class InputSpec(NamedTuple):
    """What to trace an input with. None stands for what the caller left out."""

    shape: tuple[int | None, ...] | None
    dtype: str | None = None


@frozen
class Options:
    """The arguments of `convert` that a reader follows. `inputs` and `outputs` are None where they are inferred."""

    inputs: dict[str, GivenShape | None] | None = None
    outputs: tuple[str, ...] | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    signature: str | None = None
    tag: str | None = None
    use_default: tuple[str, ...] = ()
    ignore_default: tuple[str, ...] = ()
    dequantize: bool = False
    precision: str | None = None
    expose_state: bool = False
    fresh_state: bool = False
    use_graph_names: bool = False
    custom_objects: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """The names of the dtypes that the caller stated in `inputs`."""

    @classmethod
    def of(cls, inputs: Inputs | None = None, constants: Mapping[str, Any] | None = None, **others: Any) -> "Options":
        """Check the arguments as the caller wrote them, and bring them into one form."""
        if not isinstance(constants, Mapping | None):
            raise UsageError(f"constants must be a dict from names to values, not {type(constants).__name__}")
        objects = others["custom_objects"] = others.get("custom_objects") or {}
        if not isinstance(objects, Mapping) or not all(map(callable, objects.values())):
            raise UsageError("custom_objects must be a dict from names to classes or functions")
        if others.get("expose_state") and others.get("fresh_state"):
            remedy = Remedy("keep ", Option("expose_state", True), " or ", Option("fresh_state", True))
            raise UsageError("state cannot both be handed to the caller and start afresh", remedy=remedy)
        _names("constants", constants)
        if (precision := others.get("precision")) is not None and precision not in PRECISIONS:
            raise UsageError(f"precision must be 'float16', 'float32' or None, not {precision!r}")
        listed = _listed(inputs)
        names = _names("inputs", [getattr(item, "name", None) or item for item in listed])
        specs = {name: item for name, item in zip(names, listed, strict=True) if is_typed(item)}
        given = inputs if isinstance(inputs, Mapping) else specs
        for option in ("outputs", "use_default", "ignore_default"):
            if chosen := _names(option, others.pop(option, None)):
                others[option] = chosen
        return cls(
            inputs={name: _shape(name, given.get(name)) for name in names} or None,
            dtypes={name: _dtype_name(spec) for name, spec in given.items() if is_typed(spec)},
            constants=constants or {},
            **others,
        )

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that are options, and that were not left at None."""
        return {known.name: arguments[known.name] for known in fields(cls) if arguments.get(known.name) is not None}

    @property
    def tracing_shapes(self) -> dict[str, InputSpec]:
        """The inputs as TensorFlow takes them."""
        return {
            name: InputSpec(None if shape is None else tuple(map(_known, shape)), self.dtypes.get(name))
            for name, shape in (self.inputs or {}).items()
        }


def loaded_names(keys: Iterable[str]) -> dict[str, str]:
    """The output key of a TensorFlow 2 signature for each name that tf2onnx sees: Identity, Identity_1 and so on."""
    return {f"Identity_{position}" if position else "Identity": key for position, key in enumerate(sorted(keys))}


def _known(size: int | str | None) -> int | None:
    return size if isinstance(size, int) else None


def _names(option: str, given: Names | None) -> tuple[str, ...]:
    checked: dict[str, None] = {}
    for name in _listed(given):
        if not isinstance(name, str) or not name:
            raise UsageError(f"{option} takes the names of tensors, such as 'x:0', not {name!r}")
        if name in checked:
            raise UsageError(f"{option} names {name!r} twice")
        checked[name] = None
    return tuple(checked)


def _shape(name: str, given: Any) -> GivenShape | None:
    given = given.shape if is_typed(given) else given
    if given is None or getattr(given, "rank", 0) is None:  # a tf.TensorShape can be unknown
        return None
    if not _is_collection(given):
        raise UsageError(f"the shape of input {name!r} must be a list of sizes or None, not {given!r}")
    return tuple(_size(name, size) for size in given)


def _size(name: str, size: Any) -> int | str | None:
    if size is None or (isinstance(size, str) and size):
        return size
    if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < -1:
        raise UsageError(f"input {name!r} has the size {size!r}; give an integer, a name, or None or -1 for unknown")
    return None if size == -1 else int(size)


def is_typed(value: object) -> bool:
    """An array lists sizes, though it has a shape and a dtype too."""
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, Iterable | np.generic)


def _dtype_name(spec: Any) -> str:
    return str(getattr(spec.dtype, "name", spec.dtype))


def _listed(given: Any) -> tuple[Any, ...]:
    return () if given is None else tuple(given) if _is_collection(given) else (given,)


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) != 0
