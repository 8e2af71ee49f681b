"""Attention, with all its scores at once."""

from typing import Any

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.runtime.reference.arithmetic import softmax, widened


def attention(op: ops.Attention, query: Array, key: Array, value: Array, *modifiers: Array) -> Any:
    scores = widened(query) @ widened(key) * op.scale
    mask = np.tri(scores.shape[-2], scores.shape[-1], static(op.offset), bool) if op.causal else np.array(True)
    for x in modifiers:
        if x.dtype == bool:
            mask = mask & x
    scores = np.where(mask, scores, scores + op.fill if op.additive else np.array(op.fill, scores.dtype))
    scores = sum((x for x in modifiers if x.dtype != bool), scores)
    weights = softmax(ops.Softmax(scores.ndim - 1), scores)
    return ((np.where(mask, weights, 0) if op.zero_masked else weights) @ widened(value)).astype(query.dtype)
