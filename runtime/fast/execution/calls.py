"""The cheapest way to make a NumPy call again and again. On small arrays, a call costs more than its arithmetic."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tf2ir.ir.tensor_type import Array

Work: TypeAlias = Callable[[], object]

MAX_DOT_ELEMENTS = 2048
"""`dot` starts sooner than `matmul`, but clears its result first."""


class _UfuncProbe:
    def __array_ufunc__(self, ufunc: np.ufunc, *_: object, **__: object) -> np.ufunc:
        return ufunc


CLIP: np.ufunc = np.zeros(1).clip(_UfuncProbe(), 0)  # type: ignore[call-overload]
"""The ufunc behind `clip`, which has no public name. The method's wrapper takes three times as long."""


def bound(function: Callable[..., object], *arguments: Any, out: Array, **options: object) -> Work:
    """What does the same as `function(*arguments, out=out, **options)`."""
    if function is assign:
        return partial(operator.setitem, out, ..., *arguments)
    if function is np.matmul and out.size <= MAX_DOT_ELEMENTS and (work := _as_dot(out, *arguments)):
        return work
    if function is np.ndarray.clip and all(isinstance(x, np.ndarray) for x in arguments):
        function = CLIP
    if isinstance(function, np.ufunc) and function not in (np.maximum, np.minimum):  # These two want the keyword.
        return partial(function, *arguments, out, **options)
    return partial(function, *arguments, out=out, **options)


def assign(source: Array | float, out: Array) -> None:
    out[...] = source


def _as_dot(out: Array, a: Array, b: Array) -> Work | None:
    """For a product of two plain matrices. With a depth of 1, `dot` would scale by a scalar, and 0 would hide a NaN."""
    if min(a.ndim, b.ndim) < 2 or not a.dtype == b.dtype == out.dtype:
        return None
    depth, columns = b.shape[-2:]
    if depth < 2 or b.size != depth * columns or not out.size:
        return None
    if not (a.flags.c_contiguous and b.flags.c_contiguous and out.flags.c_contiguous):
        return None
    rows = a.size // depth
    if rows * columns != out.size:
        return None
    return partial(a.reshape(rows, depth).dot, b.reshape(depth, columns), out.reshape(rows, columns))
