"""Top-k and non-max suppression that sort and compare no more than they need."""

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.reference import selection

MIN_PARTITIONED_ELEMENTS = 512
MAX_BLOCK_BOXES = 128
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
    passes, rows = scores > least_score, list[int]()
    images, labels = np.logical_or.reduce(passes, 2).nonzero()
    for image, label in zip(images.tolist(), labels.tolist(), strict=True):
        (passing,) = passes[image, label].nonzero()
        for box in _apart(boxes[image], passing, scores[image, label].take(passing), int(limit), most_overlap):
            rows += image, label, box
    return np.array(rows, np.int64).reshape(-1, 3)


def _apart(boxes: Array, passing: Array, scores: Array, limit: int, most_overlap: Array) -> list[int]:
    if len(passing) == 1 and limit > 0:
        return [passing.item()]
    taken: list[int] = []
    ranked, start, kept = passing[:0], 0, None
    while start < len(passing) and len(taken) < limit:
        stop = start + min(max(3 * (limit - len(taken)) // 2, start, 32), MAX_BLOCK_BOXES)
        if len(ranked) < min(stop, len(passing)):
            ranked = passing.take(_best(scores, 8 * stop))
        block, start = ranked[start:stop], stop
        table = selection.box_table(boxes[block])
        if kept is not None:
            free = ~(selection.overlaps(kept[..., None], table[:, None]) > most_overlap).any(0)
            block, table = block[free], table.compress(free, 1)
        chosen = _greedy(selection.overlaps(table[..., None], table[:, None]) > most_overlap, limit - len(taken))
        taken += block.take(chosen).tolist()
        if start < len(passing):
            kept = table.take(chosen, 1) if kept is None else np.concatenate([kept, table.take(chosen, 1)], 1)
    return taken


def _greedy(clashes: Array, limit: int) -> list[int]:
    """The rows that clash with no earlier one that is taken. Python's integers hold the sets."""
    chosen, dropped = [], 0
    rows, width = np.packbits(clashes, 1, bitorder="little").tobytes(), -(-len(clashes) // 8)
    for index in range(len(clashes)):
        if not dropped >> index & 1:
            chosen.append(index)
            if len(chosen) == limit:
                break
            dropped |= int.from_bytes(rows[index * width : (index + 1) * width], "little")
    return chosen
