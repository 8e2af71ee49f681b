"""How many threads a call may use, with BLAS held to one thread meanwhile.

BLAS's own threads would spread only the matrix products, and spin on the cores that everything else needs. A fork while
OpenBLAS's threads are at work also hangs them.
"""

import os
from collections.abc import Callable
from threading import RLock, get_ident
from typing import TypeVar, TypeVarTuple

from tf2ir.runtime.fast.execution.blas import ThreadCount, thread_counts
from tf2ir.runtime.fast.execution.interrupts import with_cleanup

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

MAX_DEFAULT_THREADS = 8
"""Every NumPy call starts and ends under the interpreter's lock, so more threads mostly wait for each other."""


def _allowed_cores() -> int:
    """For a BLAS that cannot be asked, such as Apple's Accelerate."""
    limits = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(limit) for limit in limits if limit.isdecimal() and int(limit)), os.cpu_count() or 1)


class _BlasLimit:
    """A thread's own count is restored when it leaves, and a shared one when the last thread does.

    A count is noted before it is lowered, and forgotten after it is restored. So `release` can follow any part of
    `hold` or of itself, whether an interrupt or a fork has cut that short.
    """

    def __init__(self) -> None:
        self._lock = RLock()
        self._holders: set[int] = set()
        self._usual: dict[tuple[str, int | None], tuple[ThreadCount, int]] = {}
        """The lowered counts, by library and by the thread that owns them, if one does."""

    def hold(self) -> int:
        """Gives the number of threads that BLAS would use otherwise, up to `MAX_DEFAULT_THREADS`."""
        thread, fewest = get_ident(), 0
        with self._lock:
            self._holders.add(thread)
            for library, count in thread_counts().items():
                key = library, None if count.is_shared else thread
                if (usual := count.get()) > 1:
                    self._usual[key] = count, usual
                    count.set(1)
                else:
                    usual = self._usual[key][1] if key in self._usual else 1
                if not fewest or usual < fewest:
                    fewest = usual
        return min(fewest or _allowed_cores(), MAX_DEFAULT_THREADS)

    def release(self) -> None:
        thread = get_ident()
        with self._lock:
            self._holders.discard(thread)
            for key, (count, usual) in self._usual.copy().items():
                if key[1] == thread or (key[1] is None and not self._holders):
                    if not count.is_shared or count.get() == 1:  # A count that the host has set meanwhile stays.
                        count.set(usual)
                    self._usual.pop(key, None)

    def unlock(self) -> None:
        """An interrupt at the edge of a `with` block can leave the lock taken."""
        while self._lock._is_owned():  # type: ignore[attr-defined]
            self._lock.release()

    def forget_other_threads(self) -> None:
        self._lock, self._holders = RLock(), set()
        self.release()
        self._usual.clear()


_LIMIT = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.forget_other_threads)


def with_single_threaded_blas(work: Callable[[int, *Ts], T], *arguments: *Ts) -> T:
    """`work` is first told how many threads to use by default: as many as BLAS may, so that the host's limits apply."""
    try:
        return with_cleanup(lambda: work(_LIMIT.hold(), *arguments), _LIMIT.release)
    except BaseException:
        _LIMIT.unlock()
        raise
