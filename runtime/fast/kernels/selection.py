"""Top-k and non-max suppression that sort and compare no more than they need."""

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.reference import selection

MIN_PARTITIONED_ELEMENTS = 512
MAX_BLOCK_BOXES = 256
"""Boxes are compared with each other a block at a time, in whole matrices."""


def _best(row: Array, count: int) -> Array:
    """The indices of the largest elements, falling, and equal ones by lower index."""
    if len(row) < max(MIN_PARTITIONED_ELEMENTS, 2 * count) or not count:
        return np.asarray(selection.falling_order(row)[:count])
    least = np.partition(row, -count)[-count]
    rivals = np.flatnonzero(~(row < least))  # with any NaN
    return np.asarray(rivals[selection.falling_order(row[rivals])[:count]])


def top_k(op: ops.TopK, x: Array) -> tuple[Array, Array]:
    if x.shape[-1] < MIN_PARTITIONED_ELEMENTS:
        return selection.top_k(op, x)
    indices = np.empty((*x.shape[:-1], static(op.k)), np.int64)
    for position in np.ndindex(x.shape[:-1]):
        indices[position] = _best(x[position], indices.shape[-1])
    return np.take_along_axis(x, indices, -1), indices


def non_max_suppression(
    op: ops.NonMaxSuppression, boxes: Array, scores: Array, limit: Array, most_overlap: Array, least_score: Array
) -> Array:
    rows = [np.empty((0, 3), np.int64)]
    for image, label in np.argwhere((scores > least_score).any(2)).tolist():
        passing = np.flatnonzero(scores[image, label] > least_score)
        taken = _apart(boxes[image], passing, scores[image, label, passing], int(limit), most_overlap)
        rows.append(np.empty((len(taken), 3), np.int64))
        rows[-1][:, :2], rows[-1][:, 2] = (image, label), taken
    return np.concatenate(rows)


def _apart(boxes: Array, passing: Array, scores: Array, limit: int, most_overlap: Array) -> list[int]:
    taken: list[int] = []
    ranked, start, kept = passing[:0], 0, np.empty((5, 0), np.float32)
    while start < len(passing) and len(taken) < limit:
        stop = start + min(max(3 * (limit - len(taken)) // 2, start, 32), MAX_BLOCK_BOXES)
        if len(ranked) < min(stop, len(passing)):
            ranked = passing[_best(scores, 8 * stop)]
        block, start = ranked[start:stop], stop
        table = selection.box_table(boxes[block])
        if taken:
            free = ~(selection.overlaps(kept[..., None], table[:, None]) > most_overlap).any(0)
            block, table = block[free], table[:, free]
        chosen = _greedy(selection.overlaps(table[..., None], table[:, None]) > most_overlap, limit - len(taken))
        taken += block[chosen].tolist()
        kept = np.hstack([kept, table[:, chosen]])
    return taken


def _greedy(clashes: Array, limit: int) -> list[int]:
    """The rows that clash with no earlier one that is taken. Python's integers hold the sets."""
    chosen, dropped = [], 0
    for index, row in enumerate(np.packbits(clashes, 1, bitorder="little")):
        if not dropped >> index & 1:
            chosen.append(index)
            if len(chosen) == limit:
                break
            dropped |= int.from_bytes(row.tobytes(), "little")
    return chosen
