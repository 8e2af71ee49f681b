"""The settings of NumPy under which plans run. The caller's own are back afterwards, whenever an interrupt comes."""

from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from tf2ir.runtime.fast.execution.interrupts import with_cleanup

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

UFUNC_BUFFER_ELEMENTS = 1024
"""NumPy copies an operand whose rows are shorter than its buffer. With the default, that doubles a bias's cost."""


def keeping_numpy_settings(work: Callable[[], T]) -> T:
    """An interrupt can skip the end of any `np.errstate` within, which would silence the caller's warnings for good."""
    handling, buffer_size = np.geterr(), np.getbufsize()
    return with_cleanup(work, lambda: (np.seterr(**handling), np.setbufsize(buffer_size)))


def _by_setters(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    def changed() -> T:
        np.seterr(all="ignore")
        np.setbufsize(UFUNC_BUFFER_ELEMENTS)
        return work(*arguments)

    return keeping_numpy_settings(changed)


_VARIABLES: list[tuple[ContextVar[Any], Any]] = list(Context().run(_by_setters, copy_context).items())
"""NumPy 2 keeps its settings in the context. NumPy 1 keeps them in the thread, and then this is empty."""


def _in_own_context(work: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """NumPy's setters take as long as a tiny model does."""
    context = copy_context()
    for variable, value in _VARIABLES:
        context.run(variable.set, value)
    return context.run(work, *arguments)


with_plan_settings = _in_own_context if _VARIABLES else _by_setters
