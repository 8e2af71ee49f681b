"""A TensorFlow node as a translator sees it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf2ir.frontend.tf_graph.sources.tensors import DeclaredShape, decode_dtype, decode_shape, decode_tensor, dtype_name
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.wire.tensorflow_schema import DATA_TYPES, Proto

COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
_COMPLEX_CODES = {DATA_TYPES.index(name.upper()) for name in COMPLEX_PARTS}
_BFLOAT16_CODE = DATA_TYPES.index("BFLOAT16")
_BORROWED_CODES = {*_COMPLEX_CODES, _BFLOAT16_CODE}

_KINDS = {"i": "integer", "f": "float", "b": "bool", "s": "string", "type": "dtype"}

# These repeat what the inputs show, or steer only gradients and the choice of kernel.
_HARMLESS = frozenset({"Index", "N", "grad_a", "grad_b", "grad_x", "grad_y", "index_type", "use_cudnn_on_gpu"})


class TensorFlowNode:
    """A node's `name`, its `op`, and its attributes by type.

    Files often leave out the attributes that have their default, so each reader takes one. Without a default, a
    missing attribute is an error. So is an attribute that the translator neither reads nor ignores.
    """

    def __init__(self, name: str, op: str, attributes: Mapping[str, Proto]) -> None:
        self.name = name
        self.op = op
        self._attributes = attributes
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._attributes

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._single(name, "i", default))

    def number(self, name: str, default: float | None = None) -> float:
        return float(np.float32(self._single(name, "f", default)))  # a default is a float32 too

    def flag(self, name: str, default: bool | None = None) -> bool:
        return bool(self._single(name, "b", default))

    def data(self, name: str, default: bytes | None = None) -> bytes:
        return bytes(self._single(name, "s", default))

    def text(self, name: str, default: str | None = None) -> str:
        return self.data(name, None if default is None else default.encode()).decode(errors="replace")

    def choice(self, name: str, choices: Sequence[str], default: str | None = None) -> str:
        """A string that must be one of `choices`."""
        value = self.text(name, default)
        if value not in choices:
            raise ConversionError(f"attribute {name!r} is {value!r}, but must be one of {', '.join(choices)}")
        return value

    def dtype(self, name: str, default: DType | None = None) -> DType:
        return default if default is not None and name not in self else decode_dtype(self._single(name, "type"))

    def dtype_name(self, name: str) -> str:
        """As TensorFlow calls it. That tells bfloat16, quantised and complex tensors from what holds them."""
        return dtype_name(self._single(name, "type"))

    @property
    def has_borrowed_dtype(self) -> bool:
        """Whether any of its dtypes is complex or bfloat16, which the IR holds as floats."""
        return not _BORROWED_CODES.isdisjoint([value.type for value in self._attributes.values()])

    @property
    def is_complex(self) -> bool:
        """Whether any of its dtypes is."""
        return not _COMPLEX_CODES.isdisjoint([value.type for value in self._attributes.values()])

    @property
    def bfloat16_attributes(self) -> list[str]:
        """The attributes that hold that one dtype."""
        return [name for name, value in self._attributes.items() if value.type == _BFLOAT16_CODE]

    def shape(self, name: str) -> DeclaredShape:
        """The sizes, with None for an unknown one; or None for an unknown rank."""
        return decode_shape(self._single(name, "shape"))

    def tensor(self, name: str) -> Array:
        return decode_tensor(self._single(name, "tensor"))

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        return self._list(name, "i", default)

    def numbers(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        return self._list(name, "f", default)

    def texts(self, name: str, default: Sequence[str] | None = None) -> list[str]:
        encoded = None if default is None else [text.encode() for text in default]
        return [item.decode(errors="replace") for item in self._list(name, "s", encoded)]

    def ignore(self, *names: str) -> None:
        """Declare that these attributes do not change the result."""
        self._read.update(names)

    def unread(self) -> list[str]:
        """The attributes that may change the result, and that were neither read nor ignored."""
        pairs = self._attributes.items()
        return sorted([name for name, value in pairs if name not in self._read and not _is_harmless(name, value)])

    def _single(self, name: str, field: str, default: object = None) -> Any:
        if name not in self:
            if default is None:
                raise ConversionError(f"attribute {name!r} is missing")
            return default
        self._read.add(name)
        if self._attributes[name].WhichOneof("value") != field:
            raise ConversionError(f"attribute {name!r} must hold one {_KINDS.get(field, field)}")
        return getattr(self._attributes[name], field)

    def _list(self, name: str, field: str, default: Sequence[Any] | None) -> list[Any]:
        if name not in self and default is not None:
            return list(default)
        if name in self and self._attributes[name].WhichOneof("value") is None:  # how old files hold an empty list
            self._read.add(name)
            return []
        items = self._single(name, "list")
        if any(held.name != field for held, _ in items.ListFields()):
            raise ConversionError(f"attribute {name!r} must hold a list of {_KINDS[field]}s")
        return list(getattr(items, field))


def _is_harmless(name: str, value: Proto) -> bool:
    if name.startswith("T"):  # an operand's dtype
        return bool(value.type or value.WhichOneof("value") == "type" or value.list.type)
    return name.startswith("_") or name in _HARMLESS
