"""Ops along whole axes. Sums are products with a vector of ones, which BLAS does faster than NumPy's own loops."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.execution.blas import blas_has_small_kernels
from tf2ir.runtime.fast.execution.memory import aligned_copy
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, TILE_ELEMENTS, Step
from tf2ir.runtime.fast.kernels import elementwise, matmul
from tf2ir.runtime.fast.kernels.epilogue import Epilogue

MAX_SUMMED_LENGTH = 1 << 13
"""Along a longer axis, a sum in single precision would lose digits."""

MAX_SQUARED_LENGTH = 48
"""Up to this length, a pass that squares costs less than the start of a product for each row."""

MAX_REPEATED_LENGTH, MIN_REPEATED_ROWS = 128, 1024
"""For rows so short and so many, a product repeats a value along each faster than NumPy's iterator does."""

MIN_UNSHIFTED_ROWS, MAX_UNSHIFTED_LENGTH = 64, 512
"""In a softmax of rows so many and so short, NumPy is slow to find the largest of each."""

MIN_ROW_LENGTH = 16
"""Shorter rows are transposed, so that NumPy's loops run across them."""


def _tiles(
    step: Step, epilogue: Epilogue, x: Array, axes: Sequence[int], passes: int
) -> Iterator[tuple[Lane, Epilogue, Array]]:
    """Tiles that cut only the axes before the reduced ones."""
    size = TILE_ELEMENTS // x[(0,) * axes[0]].size
    for lane, region in step.tiles(x.shape[: axes[0]], size, x.size * passes * ELEMENT_NANOSECONDS):
        yield lane, epilogue[region], x[region]


def _sum(lane: Lane, x: Array, axes: Sequence[int], is_mean: bool, out: Array) -> Array:
    count = x.size // out.size
    for axis in reversed(axes):
        result = out if axis == axes[0] else lane.scratch(with_item(x.shape, axis, 1), x.dtype)
        ones = aligned_copy(np.ones(x.shape[axis], x.dtype))
        if axis == x.ndim - 1:
            lane.call(np.matmul, x, ones[:, None], out=result)
        else:
            lane.call(np.matmul, ones[None], np.moveaxis(x, axis, -2), out=np.moveaxis(result, axis, -2))
        x = result
    return elementwise.divide(lane, out, out, count) if is_mean else out


def reduce(step: Step, epilogue: Epilogue, op: ops.Reduce, x: Array) -> str:
    is_sum = op.kind in ("sum", "mean") and max(x.shape[axis] for axis in op.axes) <= MAX_SUMMED_LENGTH
    for lane, tile, source in _tiles(step, epilogue, x, op.axes, 1 if is_sum else 10):
        result = tile.buffer(lane)
        if is_sum:
            _sum(lane, source, op.axes, op.kind == "mean", result)
        elif op.kind in ("max", "min"):
            for axis in op.axes:
                source = result = folded(lane, np.maximum if op.kind == "max" else np.minimum, source, axis)
        else:
            lane.call(elementwise.evaluate_into, op, source, out=result)
        tile.finish(lane, result)
    return f"{op.kind} by matmul" if is_sum else f"tiled {op.kind}"


def normalize(step: Step, epilogue: Epilogue, op: ops.Norm, x: Array) -> str:
    is_short = max(x.shape[axis] for axis in op.axes) <= MAX_SUMMED_LENGTH
    # Even short calls are shared, since the layers on both sides divide the same rows, and threads then need not meet.
    for lane, tile, source in _tiles(replace(step, calls=1), epilogue, x, op.axes, 8):
        result = tile.buffer(lane)
        if not is_short:
            tile.finish(lane, lane.call(elementwise.evaluate_into, op, source, out=result))
            continue
        moment = lane.scratch([1 if axis in op.axes else n for axis, n in enumerate(source.shape)], x.dtype)
        if isinstance(op, ops.Normalize):
            source = _broadcasting(lane, np.subtract, source, _sum(lane, source, op.axes, True, moment), result)
        if op.axes == (x.ndim - 1,) and x.shape[-1] > MAX_SQUARED_LENGTH:
            lane.call(np.matmul, source[..., None, :], source[..., None], out=moment[..., None])
            elementwise.divide(lane, moment, moment, x.shape[-1])
        else:
            _sum(lane, lane.call(np.square, source, out=lane.scratch(result.shape, x.dtype)), op.axes, True, moment)
        lane.call(np.sqrt, elementwise.add(lane, moment, moment, op.epsilon), out=moment)
        tile.finish(lane, _broadcasting(lane, np.divide, source, moment, result))
    return op.mnemonic


def _broadcasting(lane: Lane, ufunc: np.ufunc, x: Array, values: Array, out: Array) -> Array:
    """`ufunc(x, values)`, where `values` has been reduced along some axes."""
    rows, length = values.size, x.shape[-1]
    pays = 1 < length <= MAX_REPEATED_LENGTH and rows >= MIN_REPEATED_ROWS and blas_has_small_kernels()
    if not pays or values.shape != (*x.shape[:-1], 1):
        return lane.call(ufunc, x, values, out=out)
    used = lane.scratch_used
    # With a depth of 1, NumPy would not call BLAS.
    pairs = lane.frames.setdefault(("pairs", rows, x.dtype), np.zeros((rows, 2), x.dtype))
    lane.copy(values.reshape(rows), pairs[:, 0])
    repeated = lane.scratch(x.shape, x.dtype)
    matmul.multiply(lane, pairs, aligned_copy(np.ones((), x.dtype), (1, 2, length)), repeated.reshape(rows, length))
    lane.scratch_used = used
    return lane.call(ufunc, x, repeated, out=out)


def folded(lane: Lane, ufunc: np.ufunc, x: Array, axis: int) -> Array:
    """A reduction that keeps its axis. `reduce` takes several times as long as `reduceat` to start each row."""
    out = lane.scratch(with_item(x.shape, axis, 1), x.dtype)
    if axis == x.ndim - 1 and x.flags.c_contiguous:
        lane.call(ufunc.reduceat, x.reshape(-1), np.arange(0, x.size, x.shape[-1]), out=out.reshape(-1))
        return out
    return lane.call(ufunc.reduce, x, axis, out=out, keepdims=True)


def _unshifted_softmax(lane: Lane, x: Array, out: Array) -> Array:
    """The largest of each row is subtracted only in a tile that needs it."""
    totals = lane.scratch((*x.shape[:-1], 1), x.dtype)
    _sum(lane, lane.call(np.exp, x, out=out), [x.ndim - 1], False, totals)
    lane.call(_shift_if_needed, x, totals, out=out)
    return _broadcasting(lane, np.divide, out, totals, out)


def _shift_if_needed(x: Array, totals: Array, out: Array) -> None:
    """With a total of 1 or more, an exponential underflows only where its quotient would."""
    if not (totals.item(totals.argmin()) >= 1 and totals.item(totals.argmax()) < math.inf):
        shifted_exponentials(x, totals, out)


def shifted_exponentials(x: Array, totals: Array, out: Array) -> None:
    """At run time, the exponentials of each row less its largest element, and their totals."""
    largest = np.maximum.reduceat(x.reshape(-1), np.arange(0, x.size, x.shape[-1]))
    np.exp(np.subtract(x, largest.reshape(totals.shape), out=out), out=out)
    np.matmul(out, np.ones((x.shape[-1], 1), x.dtype), out=totals)


def softmax(step: Step, epilogue: Epilogue, op: ops.Softmax, x: Array) -> str:
    for lane, tile, source in _tiles(step.with_calls(4), epilogue, x, [op.axis], 10):
        result = target = work = tile.buffer(lane)
        axis = op.axis
        has_many_rows = axis == x.ndim - 1 and source.size >= MIN_UNSHIFTED_ROWS * x.shape[-1]
        if has_many_rows and MIN_ROW_LENGTH <= x.shape[-1] <= MAX_UNSHIFTED_LENGTH and not op.log:
            tile.finish(lane, _unshifted_softmax(lane, source, result))
            continue
        if axis == x.ndim - 1 and x.shape[-1] < MIN_ROW_LENGTH < source.size // x.shape[-1]:
            source, target, axis = np.moveaxis(source, -1, 0), np.moveaxis(result, -1, 0), 0
            source = work = lane.copy(source, lane.scratch(source.shape, x.dtype))
        lane.call(np.subtract, source, folded(lane, np.maximum, source, axis), out=work)
        powers = lane.call(np.exp, work, out=lane.scratch(work.shape, x.dtype) if op.log else work)
        total = folded(lane, np.add, powers, axis)
        if op.log:
            lane.call(np.subtract, work, lane.call(np.log, total, out=total), out=target)
        else:
            lane.call(np.divide, work, total, out=target)
        tile.finish(lane, result)
    return "tiled softmax"
