import sys

import pytest

from tf2ir.runtime.fast.execution import memory


def _set_everywhere(monkeypatch, **values):
    modules = [module for name, module in sys.modules.items() if name.startswith("tf2ir.runtime.fast.")]
    for name, value in values.items():
        holders = [module for module in modules if hasattr(module, name)]
        assert holders, name
        for module in holders:
            monkeypatch.setattr(module, name, value)


@pytest.fixture(params=["as_shipped", "tiny_tiles", "tiny_tiles_small_kernels"])
def tuning(request, monkeypatch):
    """Makes small data take the paths of large data: many tiles, all threads, each kind of BLAS, dirty memory."""
    if request.param == "as_shipped":
        return
    clean = memory.aligned_bytes

    def dirty(count):
        block = clean(count)
        block[:] = 255  # NaN, so that an element that is read before it is written shows
        return block

    _set_everywhere(
        monkeypatch,
        TILE_ELEMENTS=256,
        CHUNK_ELEMENTS=512,
        ROW_ELEMENTS=64,
        MIN_REPEATED_ROWS=2,
        MIN_UNSHIFTED_ROWS=2,
        FRAME_ELEMENTS=400,
        SLAB_BYTES=1 << 14,
        HUGE_PAGE=1 << 14,
        SMALL_PRODUCT=20_000,
        FIXED_NANOSECONDS=-(10**9),
        MIN_SHARE_NANOSECONDS=1e-3,
        MIN_THREADED_NANOSECONDS=0,
        SHARING_NANOSECONDS=10**6,
        MIN_THREADED_LAYER_NANOSECONDS=0,
        aligned_bytes=dirty,
        blas_has_small_kernels=lambda: request.param.endswith("small_kernels"),
    )
