"""MLIR's syntax for strings, lists and constants."""

import json
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from tf2ir.ir import Origin
from tf2ir.ir.tensor_type import Array, DType

_ELEMENTS_PER_CHUNK = 1 << 20
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')


def quoted(text: str) -> str:
    """A string literal in printable ASCII."""
    escaped = _NEEDS_ESCAPE.sub(lambda byte: b"\\%02X" % byte[0][0], text.encode(errors="backslashreplace"))
    return f'"{escaped.decode()}"'


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def assigned(names: Iterable[object], values: Iterable[object]) -> str:
    return listed(f"{name} = {value}" for name, value in zip(names, values, strict=True))


def location(origin: Origin) -> str:
    names = listed(map(quoted, origin.nodes))
    return names and (f" loc({names})" if len(origin.nodes) == 1 else f" loc(fused[{names}])")


def literal(value: float, dtype: DType) -> str:
    """One number, exactly. MLIR writes infinities and NaN as their bits."""
    element = np.asarray(value, dtype)
    if dtype.kind != "f":
        return json.dumps(element.item())
    if math.isfinite(element):
        return np.format_float_scientific(dtype.type(value), trim="0")
    return f"0x{element.view(f'u{dtype.itemsize}').item():X}"


def dense(array: Array) -> Iterator[str]:
    """A dense attribute's text, in pieces that stay small however large the array is."""
    if array.size <= 1:
        yield f"dense<{literal(array.item(), array.dtype) if array.size else ''}>"
    elif array.dtype == bool:
        # Versions of MLIR disagree on whether hex holds a bit or a byte for each bool.
        yield f"dense<{json.dumps(array.tolist())}>"
    else:
        yield 'dense<"0x'
        chunks = np.nditer(
            array,
            ["external_loop", "buffered"],
            op_dtypes=[array.dtype.newbyteorder("<")],
            order="C",
            buffersize=min(array.size, _ELEMENTS_PER_CHUNK),
        )
        yield from (np.asarray(chunk).tobytes().hex() for chunk in chunks)
        yield '">'
