"""Rules for attention: one node from opset 23, and below it the ops that ONNX Runtime's optimizer fuses.

Both add a mask to the scores. That equals replacing them only where the fill is so low that it absorbs them.
"""

import math
from functools import reduce

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Attribute, Native
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Dim, Node, TensorType, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.tensor_type import static
from tf2ir.passes.attention.rows import RowView
from tf2ir.passes.decompose.attention import biases, whole_mask

_HIDING_FILL = -1e9
"""Beside any score that is not masked, one with this fill gets the weight 0."""
_ABSORBING_FILL = -1e30
"""A score that is added to this fill is lost in rounding."""

_HEADS_LAST = (0, 2, 1, 3)


def attention(
    b: OnnxLowering, op: ops.Attention, result: TensorType, query: Node, key: Node, value: Node, *modifiers: Node
) -> Node | None:
    added = biases(modifiers)
    hides = op.fill <= _HIDING_FILL and not added
    is_native = b.runs("Attention", result.dtype) and query.shape[-1] != 0
    zeroes_weights = op.zero_masked and not hides  # and not only whole rows of the result
    if result.dtype == np.float16 or key.shape[-1] == 0 or (zeroes_weights and (op.additive or not is_native)):
        return None
    if is_native and hides and op.causal and op.offset == 0 and not modifiers:
        return _native(b, result, query, key, value, None, scale=op.scale, is_causal=1)
    mask, kept = whole_mask(b, op, query, key, modifiers), None
    if mask:
        fill = _ABSORBING_FILL if hides and (op.zero_masked or not op.additive) else op.fill
        masked = b.elementwise("select", mask, b.constant(0, result.dtype), fill)
        added[:1] = [reduce(b.add, added[:1], masked)]
        kept = None if op.additive or (fill <= _ABSORBING_FILL and not zeroes_weights) else mask
    if is_native:
        bias = reduce(b.add, added) if added else None
        if kept and bias:
            key, value, bias = _with_blank_keys(b, key, value, bias, kept, zeroes_weights)
        y = _native(b, result, query, key, value, bias, scale=op.scale)
    else:
        scores = _scaled_scores(b, query, key, op.scale)
        scores = b.mul(scores, b.cast(kept, result.dtype)) if kept else scores
        y = b.dot(b.softmax(reduce(b.add, added, scores)), value)
    return b.mul(y, b.cast(b.reduce("any", mask, [-1]), y.dtype)) if mask and op.zero_masked and hides else y


def _scaled_scores(b: OnnxLowering, query: Node, key: Node, scale: float) -> Node:
    """ONNX Runtime's fusion takes any divisor of the scores for the usual one, so another scale goes on the queries."""
    depth = query.shape[-1]
    if isinstance(depth, int) and math.isclose(scale * math.sqrt(depth), 1, rel_tol=2e-7):
        return b.div(b.dot(query, key), math.sqrt(depth))
    return b.dot(query if scale == 1 else b.mul(query, scale), key)


def _with_blank_keys(
    b: OnnxLowering, key: Node, value: Node, bias: Node, mask: Node, zeroes_weights: bool
) -> tuple[Node, Node, Node]:
    """Give each value a second key, of zeros, which takes the place of its own wherever the score is to be replaced."""
    count = key.shape[-1]

    def doubled(x: Node, axis: int) -> Node:
        return b.pad_axis(x, x.rank + axis, (0, count))

    halves = [b.elementwise("select", mask, *pair) for pair in ((bias, -math.inf), (-math.inf, bias))]
    return (
        doubled(key, -1),
        doubled(value, -2) if zeroes_weights else b.concat([value, value], -2),
        b.concat([b.broadcast(x, (*x.shape[:-1], count)) for x in halves], -1),
    )


def _native(
    b: OnnxLowering, result: TensorType, query: Node, key: Node, value: Node, bias: Node | None, **attributes: Attribute
) -> Node:
    """`Attention` has one axis for the batch and one for the heads, of which groups may share a key and a value."""
    *leading, rows, width = result.shape
    is_grouped = len(leading) > 2 and key.shape[-3] == value.shape[-3] == 1
    split = len(leading) - (2 if is_grouped else 1) if len(leading) > 1 else len(leading)
    batch, heads = product(leading[:split]), product(leading[split:])
    shared = [1 if key.shape[axis] == value.shape[axis] == 1 else leading[axis] for axis in range(split, len(leading))]

    def four_axes(x: Node, head_sizes: list[Dim]) -> Node:
        whole = b.broadcast(x, (*leading[:split], *head_sizes, *x.shape[-2:]))
        return b.reshape(whole, (batch, product(head_sizes), *x.shape[-2:]))

    query, value = four_axes(query, leading[split:]), four_axes(value, shared)
    key = four_axes(b.transpose(key, (*range(key.rank - 2), key.rank - 1, key.rank - 2)), shared)
    if (fewer := [_without_repeats(b, x, 1) for x in (key, value)])[0].shape[1] == fewer[1].shape[1]:
        key, value = fewer
    if bias:
        bias = _as_mask(b, RowView(tuple(leading), (batch, heads)).apply(b, bias), rows, key.shape[2])
    tokens = [b.transpose(x, _HEADS_LAST) for x in (query, key, value)]
    if any(op_name(x) == "Transpose" or not isinstance(product(x.shape[2:]), int) for x in tokens):
        y = b.native(
            "Attention", TensorType(result.dtype, (batch, heads, rows, width)), query, key, value, bias, **attributes
        )
        return b.reshape(y, result.shape)
    # The node splits the heads itself, so the model's transposes go.
    flat = [b.reshape(x, (*x.shape[:2], product(x.shape[2:]))) for x in tokens]
    attributes |= {"q_num_heads": static(heads), "kv_num_heads": static(key.shape[1])}
    y = b.native("Attention", TensorType(result.dtype, (batch, rows, heads * width)), *flat, bias, **attributes)
    return b.reshape(b.transpose(b.reshape(y, (batch, rows, heads, width)), _HEADS_LAST), result.shape)


def _as_mask(b: OnnxLowering, bias: Node, rows: Dim, columns: Dim) -> Node:
    """ONNX pads a mask that has too few columns, where the IR broadcasts it."""
    lowest = np.finfo(bias.dtype).min
    if b.works_around("raise_lowest_bias") and (bias.constant is None or np.any(bias.constant == lowest)):
        is_lowest = b.elementwise("equal", bias, float(lowest))
        bias = b.elementwise("select", is_lowest, float(np.nextafter(lowest, 0)), bias)
    return b.broadcast(
        bias, (*bias.shape[:2], rows if b.works_around("mask_for_each_query") else bias.shape[2], columns)
    )


def _without_repeats(b: OnnxLowering, x: Node, axis: int) -> Node:
    """If a model repeats each head for its group of queries, return the heads without the copies."""
    heads = x.shape[axis]
    if not isinstance(x.op, Native) or not isinstance(heads, int):
        return x
    source = x.operands[0]
    if isinstance(order := x.op.attributes.get("perm"), tuple):
        return b.transpose(_without_repeats(b, source, int(order[axis])), tuple(map(int, order)))
    if x.op.name == "Gather" and x.op.attributes.get("axis", 0) == axis and isinstance(own := source.shape[axis], int):
        indices = x.operands[1].constant
        is_repeat = indices is not None and np.array_equal(indices, np.arange(own).repeat(heads // own))
        return source if is_repeat else x
    if x.op.name != "Reshape" or op_name(source) != "Expand" or (small := source.operands[0]).rank != source.rank:
        return x
    grown = [k for k in range(source.rank) if small.shape[k] != source.shape[k]]
    if len(grown) != 1 or small.shape[grown[0]] != 1 or not isinstance(copies := source.shape[grown[0]], int):
        return x
    is_repeat = heads % copies == 0 and product(source.shape[: grown[0] + 1]) == product(x.shape[: axis + 1])
    return b.reshape(small, with_item(x.shape, axis, heads // copies)) if is_repeat else x
