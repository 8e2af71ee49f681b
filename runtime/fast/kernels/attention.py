"""Attention, a few rows of scores at a time, so that memory grows only as the length does."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.fast.execution.blas import blas_has_small_kernels
from tf2ir.runtime.fast.execution.memory import broadcast_view, view_as
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, TILE_ELEMENTS, Region, Step
from tf2ir.runtime.fast.kernels import elementwise, matmul
from tf2ir.runtime.fast.kernels.along_axes import shifted_exponentials
from tf2ir.runtime.fast.kernels.epilogue import Epilogue

MIN_ROWS = 64
"""With fewer rows in a tile, BLAS would spend its time on fetching the keys."""

MIN_PACKING_QUERIES = 32
"""Fewer do not repay a copy of the keys."""

PANEL_KEYS = 64

MIN_TOTAL = 2.0**-32
"""If a row's exponentials have a smaller sum, weights that matter may have underflowed."""

LARGEST_GAIN = 2.0**16
"""Weights whose sum is further from 1 are divided by it before they meet the values, which could leave their range."""


def attention(
    step: Step, epilogue: Epilogue, op: ops.Attention, query: Array, key: Array, value: Array, *others: Array
) -> str:
    rows, keys = epilogue.out.shape[:-1], key.shape[-1]
    query = broadcast_view(query, (*rows, query.shape[-1]))
    key, value = (broadcast_view(x, (*rows[:-1], *x.shape[-2:])) for x in (key, value))
    cost = math.prod(rows) * keys * ELEMENT_NANOSECONDS * (20 + (query.shape[-1] + value.shape[-1]) / 6)
    ones = np.ones((keys, 1), query.dtype)
    packs = blas_has_small_kernels() and rows[-1] >= MIN_PACKING_QUERIES and query.shape[-1] > 1
    heads = None
    for lane, region in step.with_calls(7).tiles(rows, max(TILE_ELEMENTS // keys, MIN_ROWS), cost):
        if heads is None or (heads.lane, heads.region) != (lane, region[:-1]):
            heads = _Heads(lane, region[:-1], key, value, op.scale, packs)
        lane.scratch_used = heads.scratch_used
        tile, queries = epilogue[region], query[region]
        scores = heads.scores(queries)
        modifiers = [
            x[tuple(slice(None) if n == 1 else part for n, part in zip(x.shape, region, strict=False))] for x in others
        ]
        for index, x in enumerate(modifiers):
            if 2 * x.size <= scores.size and x.shape[-1] > 1 and x.strides[-1] != x.itemsize:  # It is read many times.
                modifiers[index] = lane.copy(x, lane.scratch(x.shape, x.dtype))
        if op.causal:
            modifiers.append(_causal_mask(region[-1], keys, static(op.offset)))
        if modifiers:
            lane.call(_modify, op, *modifiers, out=scores)
        weights = lane.call(np.exp, scores, out=lane.scratch(scores.shape, scores.dtype))
        totals = lane.call(np.matmul, weights, ones, out=lane.scratch((*scores.shape[:-1], 1), scores.dtype))
        lane.call(_keep_in_range, scores, totals, out=weights)
        if op.zero_masked and (masks := [x for x in modifiers if x.dtype == bool]):
            lane.call(_zero_hidden, *masks, out=weights)
            lane.call(_spare_empty_rows, *masks, out=totals)
        result = heads.weighted_values(weights, tile.buffer(lane))
        tile.finish(lane, lane.call(np.divide, result, totals, out=result if tile.links else tile.out))
    return "tiled attention"


class _Heads:
    """The keys and values of some heads. With `packs`, a thread copies them once for the small kernels of BLAS."""

    def __init__(self, lane: Lane, region: Region, key: Array, value: Array, scale: float, packs: bool) -> None:
        self.lane, self.region = lane, region
        self._key, self._value, self._scale = key[region], value[region], scale
        self._panels = self._scaled_panels() if packs else []
        if packs and key.shape[-1] > 2 * PANEL_KEYS and not self._value.flags.c_contiguous:
            self._value = lane.copy(self._value, lane.scratch(self._value.shape, value.dtype))
        self.scratch_used = lane.scratch_used

    def _scaled_panels(self) -> list[tuple[slice, Array]]:
        *leading, depth, keys = self._key.shape
        memory = self.lane.scratch((keys, self._key.size // keys), self._key.dtype)
        whole, found = keys // PANEL_KEYS * PANEL_KEYS, []
        for part, width in ((slice(0, whole), PANEL_KEYS), (slice(whole, keys), keys - whole)):
            if part.stop > part.start:
                source = view_as(self._key[..., part], *leading, depth, -1, width).swapaxes(-2, -3)
                found.append((part, self.lane.copy(source, memory[part].reshape(source.shape))))
        if self._scale != 1:
            elementwise.multiply(self.lane, memory, memory, self._scale)
        return found

    def scores(self, queries: Array) -> Array:
        lane = self.lane
        out = lane.scratch((*queries.shape[:-1], self._key.shape[-1]), queries.dtype)
        for part, panels in self._panels:
            matmul.multiply(lane, queries, panels, out[..., part])
        if self._panels:
            return out
        if self._scale != 1:
            queries = elementwise.multiply(lane, lane.scratch(queries.shape, queries.dtype), queries, self._scale)
        return lane.call(np.matmul, queries, self._key, out=out)

    def weighted_values(self, weights: Array, out: Array) -> Array:
        matmul.multiply(self.lane, weights, self._value[..., None, :, :], out)
        return out


def _keep_in_range(scores: Array, totals: Array, out: Array) -> None:
    """Mend the weights and their totals in a tile whose scores are far from 0.

    Any other saves the two passes that find and subtract each row's largest score, and the rounding of that.
    """
    low, high = totals.item(totals.argmin()), totals.item(totals.argmax())
    if not (low >= MIN_TOTAL and high < math.inf):
        shifted_exponentials(scores, totals, out)
    elif low < 1 / LARGEST_GAIN or high > LARGEST_GAIN:
        out /= totals
        totals[...] = 1


def _modify(op: ops.Attention, *modifiers: Array, out: Array) -> None:
    if masks := [x for x in modifiers if x.dtype == bool]:
        _hide(op, *masks, out=out)
    for bias in modifiers:
        if bias.dtype != bool:
            out += bias


def _causal_mask(rows: slice, keys: int, offset: int) -> Array:
    """Each row is the one before, shifted, so all are views of one line."""
    line = np.arange(rows.stop - rows.start + keys - 1) < rows.stop + offset
    return sliding_window_view(line, keys)[::-1]


def _hidden(masks: Sequence[Array]) -> Array:
    return ~reduce(np.logical_and, masks)


def _hide(op: ops.Attention, *masks: Array, out: Array) -> None:
    hidden = _hidden(masks)
    if not np.count_nonzero(hidden):
        return
    if op.additive:
        np.add(out, op.fill, out=out, where=hidden)
    else:
        np.copyto(out, op.fill, where=hidden)


def _zero_hidden(*masks: Array, out: Array) -> None:
    np.copyto(out, 0, where=_hidden(masks))


def _spare_empty_rows(*masks: Array, out: Array) -> None:
    np.copyto(out, 1, where=_hidden(masks).all(-1, keepdims=True))
