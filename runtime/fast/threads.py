"""How many threads a call may use, with BLAS held to one thread meanwhile.

BLAS's own threads would spread only the matrix products, and spin on the cores that everything else needs.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

MAX_DEFAULT_THREADS = 8
"""Every NumPy call starts and ends under the interpreter's lock, so more threads mostly wait for each other."""


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def blas_has_small_kernels() -> bool:
    """Whether BLAS multiplies small matrices where they lie, as OpenBLAS does with AVX-512."""
    return any(info.get("architecture") in ("SkylakeX", "Cooperlake", "SapphireRapids") for info in _blas().info())


def _allowed_cores() -> int:
    """For a BLAS that cannot be asked, such as Apple's Accelerate."""
    limits = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(limit) for limit in limits if limit.isdecimal() and int(limit)), os.cpu_count() or 1)


class _BlasLimit:
    """BLAS's thread count is the process's: the first call to start lowers it, and the last to end restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._usual = 1
        self._undo = ExitStack()

    def usual_threads(self) -> int:
        with self._lock:
            return self._usual if self._calls else self._present_threads()

    @staticmethod
    def _present_threads() -> int:
        return int(min((library.num_threads for library in _blas().lib_controllers), default=0)) or _allowed_cores()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._calls:
                self._usual = self._present_threads()
                for library in _blas().lib_controllers:
                    self._undo.callback(library.set_num_threads, library.num_threads)
                    library.set_num_threads(1)
            self._calls += 1
        try:
            yield
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._undo.close()

    def forget_other_threads(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._undo.close()


_LIMIT = _BlasLimit()
single_threaded_blas = _LIMIT.held
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_LIMIT.forget_other_threads)


def default_threads() -> int:
    """As many as BLAS may use, so that OMP_NUM_THREADS and threadpoolctl's limits apply."""
    return min(_LIMIT.usual_threads(), MAX_DEFAULT_THREADS)
