"""Kernels that select elements by their values, or scatter them."""

from typing import Any

import numpy as np

from tf2ir.ir import ConversionError, ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.reference.arithmetic import widened
from tf2ir.runtime.reference.movement import require_inside

_UFUNCS: dict[str, np.ufunc] = {
    **dict.fromkeys(["add", "sum"], np.add),
    **dict.fromkeys(["mul", "prod"], np.multiply),
    "max": np.maximum,
    "min": np.minimum,
}


def bind_size(op: ops.BindSize, x: Array) -> Array:
    if x < 0:
        raise ConversionError(f"a size that the model computes is {x}, which is negative")
    return x


def falling_order(x: Array) -> Any:
    """The indices that sort the last axis from the largest element down, equal ones by lower index."""
    return x.shape[-1] - 1 - x[..., ::-1].argsort(-1, "stable")[..., ::-1].astype(np.int64, copy=False)


def top_k(op: ops.TopK, x: Array) -> tuple[Array, Array]:
    indices = falling_order(x)[..., : static(op.k)]
    return np.take_along_axis(x, indices, -1), indices


def non_max_suppression(
    op: ops.NonMaxSuppression, boxes: Array, scores: Array, limit: Array, most_overlap: Array, least_score: Array
) -> Array:
    rows = []
    for image, (corners, by_class) in enumerate(zip(boxes, scores, strict=True)):
        table = box_table(corners)
        for label, row in enumerate(by_class):
            passing = np.flatnonzero(row > least_score)
            ranked = passing[falling_order(row[passing])]
            rows += [(image, label, box) for box in ranked[_kept_boxes(table[:, ranked], int(limit), most_overlap)]]
    return np.array(rows, np.int64).reshape(-1, 3)


def box_table(corners: Array) -> Array:
    """A column for each box: its two corners in order, and its area."""
    first, second = np.ascontiguousarray(corners.T).reshape(2, 2, len(corners))
    low, high = np.minimum(first, second), np.maximum(first, second)
    sides = high - low
    return np.concatenate([low, high, sides[:1] * sides[1:]])


def overlaps(box: Array, others: Array) -> Array:
    """Intersection over union, of two tables that broadcast."""
    sides = np.maximum(np.minimum(box[2:4], others[2:4]) - np.maximum(box[:2], others[:2]), np.float32(0))
    shared = sides[0] * sides[1]
    return np.where((box[4] > 0) & (others[4] > 0), shared / (box[4] + others[4] - shared), np.float32(0))


def _kept_boxes(table: Array, limit: int, most_overlap: Array) -> list[int]:
    """Take boxes greedily from a table that is ranked by score, and return their columns."""
    taken: list[int] = []
    left = np.arange(table.shape[1])
    while left.size and len(taken) < limit:
        taken.append(left[0])
        left = left[1:][~(overlaps(table[:, left[:1]], table[:, left[1:]]) > most_overlap)]
    return taken


def scatter(op: ops.Scatter, x: Array, indices: Array, updates: Array) -> Array:
    return scatter_in_place(op, np.array(widened(x)), indices, updates).astype(x.dtype, copy=False)


def scatter_in_place(op: ops.Scatter, x: Array, indices: Array, updates: Array) -> Array:
    require_inside(indices, x.shape[op.axis])
    target, elements = x.swapaxes(0, op.axis), updates.swapaxes(0, op.axis)
    if op.combine != "replace":
        _UFUNCS[op.combine].at(target, indices, elements)
    elif len(indices) == 1:
        target[indices] = elements
    else:
        written, from_end = np.unique(indices[::-1], return_index=True)
        target[written] = elements[len(indices) - 1 - from_end]
    return x


def cumulate(op: ops.Cumulate, x: Array) -> Any:
    wide = widened(x)
    return _UFUNCS[op.kind].accumulate(wide, op.axis, wide.dtype).astype(x.dtype, copy=False)
