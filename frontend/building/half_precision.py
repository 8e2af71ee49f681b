"""Whether a model is read with the roundings to float16 and bfloat16 that it asks for.

The caller's `precision` overrules them. The weights of a mixed model are float32, and must then keep their digits.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.tensor_type import DType

_overruled: ContextVar[str | None] = ContextVar("precision", default=None)


@contextmanager
def read_for(precision: str | None) -> Iterator[None]:
    token = _overruled.set(precision)
    try:
        yield
    finally:
        _overruled.reset(token)


def rounds_to_bfloat16() -> bool:
    return _overruled.get() is None


def cast(b: Builder, x: Node, dtype: DType) -> Node:
    """A model's own cast. If float16 is to be lifted, it is not folded where it would round a constant."""
    if dtype == np.float16 and _overruled.get() == "float32" and x.constant is not None:
        with np.errstate(over="ignore"):
            if not np.array_equal(x.constant.astype(dtype), x.constant):
                return Builder.apply(b, ops.Cast(dtype), x)
    return b.cast(x, dtype)


def weights(b: Builder, value: npt.ArrayLike, dtype: DType) -> Node:
    """A stored array that its layer casts to `dtype`."""
    if dtype == np.float16 and _overruled.get() == "float32":
        return cast(b, b.constant(value, np.float32), dtype)
    return b.constant(value, dtype)
