"""Cleaning up where a signal's handler may raise between any two bytecodes, as Ctrl-C's does."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def with_cleanup(work: Callable[[], T], cleanup: Callable[[], object]) -> T:
    """As `try` and `finally`, but a cleanup that is itself interrupted runs again.

    So `cleanup` must be safe to repeat, and after any part of `work`. A `with` block would not do: an interrupt can
    come after its `__enter__` has acted and before the block starts, or at the start of its `__exit__`.
    """
    is_clean = False
    try:
        try:
            return work()
        finally:
            cleanup()
            is_clean = True
    finally:
        if not is_clean:
            cleanup()
