"""Matrix products with constant weights, cut to the sizes at which BLAS is fastest."""

import math
from collections.abc import Callable

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.blas import blas_has_small_kernels
from tf2ir.runtime.fast.execution.memory import aligned_copy, broadcast_view, reshaped, view_as
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import TILE_ELEMENTS, VECTOR_ELEMENTS, Step
from tf2ir.runtime.fast.kernels.epilogue import Epilogue

SMALL_PRODUCT = 10**6
"""Up to this many multiply-adds, OpenBLAS's small kernels read both matrices in place. Beyond, it repacks them."""

KERNEL_ROWS = 6
"""The small kernels compute this many rows at a time."""

MIN_SHARE_ROWS = 16
"""Fewer are not worth a thread's pass over all the weights."""

REPACK_NANOSECONDS = 0.15
"""Without small kernels, BLAS copies each element of both matrices in every call."""


def product_nanoseconds(rows: float, depth: int, columns: int) -> float:
    """The cost of a product whose operands are in the cache. Columns come in whole vectors."""
    if blas_has_small_kernels():
        return rows * (-(-columns // VECTOR_ELEMENTS) * VECTOR_ELEMENTS + 4) * (depth + 6) / 95
    half = VECTOR_ELEMENTS // 2
    return rows * -(-columns // half) * half * (depth + 12) / 49 + (rows + columns) * depth * REPACK_NANOSECONDS


def call_nanoseconds() -> float:
    """The cost of starting a product. But for its small kernels, BLAS takes a lock for each, at which threads queue."""
    return 40 if blas_has_small_kernels() else 300


def fetch_nanoseconds(weights: int) -> float:
    """The cost of bringing weights from main memory. Small kernels compute meanwhile, but repacking only waits."""
    return weights * (0.1 if blas_has_small_kernels() else 0.3)


def panel_width(depth: int, columns: int, rows: int) -> int:
    if not blas_has_small_kernels() or rows == 1:
        return columns
    return next((n for n in (64, 48, 32) if columns % n == 0 and KERNEL_ROWS * depth * n <= SMALL_PRODUCT), columns)


def pack(step: Step, shape: tuple[int, ...], rows: int, weights: Callable[[], Array]) -> Array:
    """Weights of `shape` [..., depth, columns], as panels [..., panel, depth, width] for products of `rows` rows."""
    *batch, depth, columns = shape
    width = panel_width(depth, columns, rows)
    panels = (*batch, depth, columns // width, width)

    def packed() -> Array:
        view = weights().reshape(panels).swapaxes(-2, -3)
        # BLAS repacks such weights in each call or only streams them, so a copy would only take time and memory.
        stays = view.size >= TILE_ELEMENTS // 4 and (rows == 1 or not blas_has_small_kernels())
        flags = view.flags
        return view if stays and flags.c_contiguous and flags.aligned and not flags.writeable else aligned_copy(view)

    return step.packed(panels, packed)


def multiply(lane: Lane, a: Array, panels: Array, out: Array) -> None:
    """`out[..., rows, columns] = a[..., rows, depth] @ weights`, as one call over all blocks of rows and panels."""
    count, depth, width = panels.shape[-3:]
    rows, limit = a.shape[-2], SMALL_PRODUCT // (depth * width)
    if count == 1 and rows <= limit:
        lane.call(np.matmul, a, panels[..., 0, :, :], out=out, order="C")
        return
    block = limit // KERNEL_ROWS * KERNEL_ROWS
    if rows <= limit or not block or not blas_has_small_kernels():
        block = rows
    else:
        block = next((n for n in range(limit, limit // 2, -1) if rows % n == 0 and (n % 6 == 0 or n > 12)), block)
    whole = rows // block * block
    for part, size in ((slice(0, whole), block), (slice(whole, rows), rows - whole)):
        if size:
            left = view_as(a[..., part, :], *a.shape[:-2], 1, -1, size, depth)
            target = view_as(out[..., part, :], *out.shape[:-2], -1, size, count, width)
            lane.call(np.matmul, left, panels[..., None, :, :], out=target.swapaxes(-2, -3).swapaxes(-3, -4), order="C")


def as_matrix(x: Array, rows: int) -> Array | None:
    """A view with that many rows, if BLAS can read it in place."""
    matrix = reshaped(x, (rows, -1))
    return matrix if matrix is not None and suits_blas(matrix) else None


def suits_blas(x: Array) -> bool:
    return x.strides[-1] == x.itemsize and (x.shape[-2] == 1 or x.strides[-2] >= x.shape[-1] * x.itemsize)


def gather_rows(lane: Lane, source: Array, shape: tuple[int, ...]) -> Array:
    """A contiguous copy of `source`, in `shape`."""
    copy = lane.scratch(source.shape, source.dtype)
    # NumPy pays for each contiguous run that it copies, unless the run is one item.
    for axis in range(1, source.ndim):
        runs = reshaped(source, (*source.shape[:axis], -1))
        if runs is not None and runs.strides[-1] == runs.itemsize:
            item = np.dtype((np.void, runs.shape[-1] * runs.itemsize))
            lane.copy(runs.view(item), copy.reshape(runs.shape).view(item))
            break
    else:
        lane.copy(source, copy)
    return copy.reshape(shape)


def shares_columns(step: Step, rows: int, depth: int, columns: int) -> bool:
    """Whether threads should divide the weights, and not the rows, which would stay in a core from layer to layer."""
    weights_dominate = rows < MIN_SHARE_ROWS * len(step.lanes) or depth * columns > 4 * TILE_ELEMENTS
    return len(step.lanes) > 1 and columns >= 4 * VECTOR_ELEMENTS and columns > rows and weights_dominate


def tile_rows(depth: int, columns: int) -> int:
    """Enough rows to fill a tile, and to be worth a pass over the weights."""
    return max(TILE_ELEMENTS * 2 // (depth + columns), 256 if depth * columns > TILE_ELEMENTS else 32)


def dense(step: Step, epilogue: Epilogue, x: Array, weights: Array) -> None:
    """`x[..., depth] @ weights`, for constant weights."""
    (depth, columns), leading = weights.shape, x.shape[:-1]
    count = math.prod(leading)
    cost = product_nanoseconds(count, depth, columns) + fetch_nanoseconds(weights.size) + epilogue.nanoseconds
    if shares_columns(step, count, depth, columns):
        for part, owned in step.by_channels(columns, cost):
            dense(part, epilogue.channels(owned), x, weights[:, owned])
        return
    panels = pack(step, weights.shape, count, lambda: weights)
    for lane, region in step.tiles(leading, tile_rows(depth, columns), cost):
        tile, rows = epilogue[region], x[region].size // depth
        matrix = as_matrix(x[region], rows)
        result = tile.buffer(lane)
        left = gather_rows(lane, x[region], (rows, depth)) if matrix is None else matrix
        multiply(lane, left, panels, result.reshape(rows, columns))
        tile.finish(lane, result)


def dot(step: Step, epilogue: Epilogue, op: ops.Dot, a: Array, b: Array) -> str:
    if b.ndim == 2 and not b.flags.writeable:
        dense(step, epilogue, a, b)
        return "matmul"
    *batch, rows, columns = epilogue.out.shape
    depth = a.shape[-1]
    a = broadcast_view(a, (*batch, rows, depth))
    b = broadcast_view(b[(None,) * (a.ndim - b.ndim)], (*batch, depth, columns))
    cost = product_nanoseconds(epilogue.out.size // columns, depth, columns)
    for lane, region in step.tiles((*batch, rows), tile_rows(depth, columns), cost):
        tile = epilogue[region]
        tile.finish(lane, lane.call(np.matmul, a[region], b[region[:-1]], out=tile.buffer(lane)))
    return "batched matmul"
