"""The BLAS libraries in the process, and the C functions that get and set their thread counts.

threadpoolctl finds them, but what its own setter reaches depends on its version. Up to 3.6 it is the process for MKL,
and from 3.7 the calling thread; OpenBLAS on OpenMP moves to OpenMP's function then too. In 3.8, the first thread to set
OpenBLAS on pthreads owns it, and all others are silently ignored, the host's own among them.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController


class ThreadCount(NamedTuple):
    get: Callable[[], int]
    set: Callable[[int], object]
    is_shared: bool
    """Whether the count is known to be the whole process's. Any other is set by each thread for itself."""


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def blas_has_small_kernels() -> bool:
    """Whether BLAS multiplies small matrices where they lie, as OpenBLAS does with AVX-512."""
    return any(getattr(x, "architecture", None) in ("SkylakeX", "Cooperlake", "SapphireRapids") for x in _libraries())


@cache
def thread_counts() -> dict[str, ThreadCount]:
    return {library.filepath: count for library in _libraries() if (count := _thread_count(library))}


def _thread_count(library: Any) -> ThreadCount | None:
    """FlexiBLAS has none of its own: the library behind it is found too."""
    # These calls keep the interpreter's lock, so no `os.fork` can end OpenBLAS's threads while a setter starts them.
    c = ctypes.PyDLL(library.filepath, handle=library.dynlib._handle)
    match library.internal_api:
        case "openblas" if library.threading_layer == "openmp" and hasattr(c, "omp_set_num_threads"):
            return ThreadCount(c.omp_get_max_threads, c.omp_set_num_threads, is_shared=False)
        case "openblas":
            getter = next(name for name in library.check_symbols if hasattr(c, name))
            return ThreadCount(c[getter], c[getter.replace("_get_", "_set_")], is_shared=True)
        case "mkl":
            return ThreadCount(c.MKL_Get_Max_Threads, partial(_set_mkl, c), is_shared=False)
        case "blis":  # Some builds share the count and some do not.
            return ThreadCount(c.bli_thread_get_num_threads, c.bli_thread_set_num_threads, is_shared=False)
    return None


def _set_mkl(c: ctypes.CDLL, count: int) -> None:
    """A thread follows the process's count wherever that is the one wanted, so the host can still change it."""
    c.MKL_Set_Num_Threads_Local(0)
    if c.MKL_Get_Max_Threads() != count:
        c.MKL_Set_Num_Threads_Local(count)
