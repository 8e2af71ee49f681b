"""The options of custom ops: a FlexBuffer, or a C struct."""

import struct
from contextlib import suppress
from typing import Any

from tf2ir.frontend.tflite.file.model import Operator
from tf2ir.ir import ConversionError

_FAULTS = (ArithmeticError, LookupError, TypeError, ValueError, struct.error)


def flex_value(operator: Operator) -> Any:
    """Decode the map or vector of a FlexBuffer, with text as bytes. Options of another form give None."""
    from flatbuffers import flexbuffers

    data = operator.custom_options or b""
    allowance = 4 * len(data)  # a damaged one can claim any length, or hold itself

    def value(item: Any, depth: int) -> Any:
        nonlocal allowance
        is_vector = item.IsVector or item.IsTypedVector or item.IsFixedTypedVector
        is_text = item.IsString or item.IsKey or item.IsBlob
        content = _content(item)
        allowance -= 1 + (len(content) if item.IsMap or is_vector or is_text else 0)
        if allowance < 0 or depth > 3:
            raise ValueError
        if item.IsMap:
            return {content.Keys[i].AsKey: value(content.Values[i], depth + 1) for i in range(len(content))}
        if is_vector:
            return [value(content[i], depth + 1) for i in range(len(content))]
        return bytes(content) if is_text else content

    with suppress(*_FAULTS):
        root = value(flexbuffers.GetRoot(data), 0)
        return root if isinstance(root, dict | list) else None
    return None


def _content(item: Any) -> Any:
    """Give a container undecoded, so that its length can be checked first."""
    for kind in ("Map", "Vector", "TypedVector", "FixedTypedVector", "Blob"):
        if getattr(item, f"Is{kind}"):
            return getattr(item, f"As{kind}")
    return item.AsStringBytes if item.IsString or item.IsKey else item.Value


class FlexOptions:
    """Reads options as LiteRT's kernels do: a number that is left out is 0."""

    def __init__(self, operator: Operator) -> None:
        self._options = flex_value(operator)
        if not isinstance(self._options, dict):
            raise ConversionError("its options are damaged: they are no FlexBuffer map")

    def number(self, name: str, default: float = 0) -> float:
        value = self._options.get(name, default)
        if not isinstance(value, int | float) or not abs(value) < 2**63:
            raise ConversionError(f"its option {name!r} must be a number")
        return value

    def integer(self, name: str, default: int = 0) -> int:
        return int(self.number(name, default))

    def integers(self, name: str) -> list[int]:
        values = self._options.get(name)
        if not isinstance(values, list) or not all(isinstance(value, int) and abs(value) < 2**31 for value in values):
            raise ConversionError(f"its option {name!r} must be a list of integers")
        return values


def struct_options(operator: Operator, names: str) -> dict[str, Any]:
    """Read a C struct of int32 fields. Its first field is always the kind of padding."""
    fields, data = ["padding", *names.split()], operator.custom_options or b""
    if len(data) < 4 * len(fields):
        raise ConversionError(f"its options have {len(data)} bytes, but need {4 * len(fields)}")
    options: dict[str, Any] = dict(zip(fields, struct.unpack_from(f"<{len(fields)}i", data), strict=True))
    return options | {"padding": {1: "SAME", 2: "VALID"}.get(options["padding"], "")}
