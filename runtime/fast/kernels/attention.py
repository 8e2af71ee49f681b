"""Attention, a few rows of scores at a time, so that memory grows only as the length does."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.fast.execution.memory import broadcast_view
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, TILE_ELEMENTS, Step
from tf2ir.runtime.fast.kernels.along_axes import folded
from tf2ir.runtime.fast.kernels.epilogue import Epilogue

MIN_ROWS = 64
"""With fewer rows in a tile, BLAS would spend its time on packing the keys."""


def attention(
    step: Step, epilogue: Epilogue, op: ops.Attention, query: Array, key: Array, value: Array, *others: Array
) -> str:
    rows, keys = epilogue.out.shape[:-1], key.shape[-1]
    query = broadcast_view(query, (*rows, query.shape[-1]))
    key, value = (broadcast_view(x, (*rows[:-1], *x.shape[-2:])) for x in (key, value))
    cost = math.prod(rows) * keys * ELEMENT_NANOSECONDS * (20 + (query.shape[-1] + value.shape[-1]) / 6)
    ones = np.ones((keys, 1), query.dtype)
    for lane, region in step.with_calls(7).tiles(rows, max(TILE_ELEMENTS // keys, MIN_ROWS), cost):
        tile, queries = epilogue[region], query[region]
        scores = lane.scratch((*queries.shape[:-1], keys), query.dtype)
        if op.scale != 1:
            queries = lane.call(np.multiply, queries, op.scale, out=lane.scratch(queries.shape, query.dtype))
        lane.call(np.matmul, queries, key[region[:-1]], out=scores)
        modifiers = [
            x[tuple(slice(None) if n == 1 else part for n, part in zip(x.shape, region, strict=False))] for x in others
        ]
        masks = [x for x in modifiers if x.dtype == bool]
        if op.causal:
            masks.append(_causal_mask(region[-1], keys, static(op.offset)))
        if masks:
            lane.call(_hide, op, *masks, out=scores)
        for bias in modifiers:
            if bias.dtype != bool:
                lane.call(np.add, scores, bias, out=scores)
        lane.call(np.subtract, scores, folded(lane, np.maximum, scores, scores.ndim - 1), out=scores)
        lane.call(np.exp, scores, out=scores)
        totals = lane.call(np.matmul, scores, ones, out=lane.scratch((*scores.shape[:-1], 1), scores.dtype))
        if masks and op.zero_masked:
            lane.call(_zero_hidden, *masks, out=scores)
            lane.call(_spare_empty_rows, *masks, out=totals)
        result = lane.call(np.matmul, scores, value[region[:-1]], out=tile.buffer(lane))
        tile.finish(lane, lane.call(np.divide, result, totals, out=result))
    return "tiled attention"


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
