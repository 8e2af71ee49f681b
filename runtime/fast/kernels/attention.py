"""Attention, a few rows of scores at a time, so that memory grows only as the length does."""

import math
from functools import reduce

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.fast.execution.memory import broadcast_view
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, TILE_ELEMENTS, Step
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
    for lane, region in step.tiles(rows, max(TILE_ELEMENTS // keys, MIN_ROWS), cost):
        tile, queries = epilogue[region], query[region]
        scores = lane.scratch((*queries.shape[:-1], keys), query.dtype)
        if op.scale != 1:
            queries = lane.call(np.multiply, queries, op.scale, out=lane.scratch(queries.shape, query.dtype))
        lane.call(np.matmul, queries, key[region[:-1]], out=scores)
        modifiers = [
            x[tuple(slice(None) if n == 1 else part for n, part in zip(x.shape, region, strict=False))] for x in others
        ]
        result = lane.call(_weigh, op, region[-1], scores, value[region[:-1]], *modifiers, out=tile.buffer(lane))
        tile.finish(lane, result)
    return "tiled attention"


def _weigh(op: ops.Attention, rows: slice, scores: Array, value: Array, *modifiers: Array, out: Array) -> None:
    """Weigh the values by one tile of scaled scores, which is overwritten."""
    masks = [x for x in modifiers if x.dtype == bool]
    if op.causal:
        masks.append(np.tri(scores.shape[-2], scores.shape[-1], rows.start + static(op.offset), bool))
    hidden = ~reduce(np.logical_and, masks) if masks else None
    if hidden is not None and op.additive:
        np.add(scores, op.fill, out=scores, where=hidden)
    elif hidden is not None:
        np.copyto(scores, op.fill, where=hidden)
    for bias in modifiers:
        if bias.dtype != bool:
            scores += bias
    scores -= scores.max(-1, keepdims=True)
    np.exp(scores, out=scores)
    totals = scores @ np.ones((scores.shape[-1], 1), scores.dtype)
    if hidden is not None and op.zero_masked:
        np.copyto(scores, 0, where=hidden)
        np.copyto(totals, 1, where=hidden.all(-1, keepdims=True))
    np.divide(np.matmul(scores, value, out=out), totals, out=out)
