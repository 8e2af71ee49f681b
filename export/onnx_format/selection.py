"""Top k and non-max suppression, in forms on whose ties and thresholds the engines agree."""

import math

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.ranges import SIZE
from tf2ir.export.onnx_format.sizes import INT64
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.tensor_type import Shape, TupleType
from tf2ir.passes.rounding import has_unspecified_rounding


def top_k(b: OnnxLowering, op: ops.TopK, result: TupleType, x: Node) -> Node | None:
    if 0 in result.items[0].shape:
        return b.pack([b.full(item, 0) for item in result.items])
    if (wide := b.working_dtype("TopK", x.dtype)) is None:
        return None
    shape, scores = result.items[0].shape, b.cast(x, wide)
    if b.works_around("top_k_of_columns") and _are_indices_read(b):
        values, indices = _top_k_of_columns(b, op, shape, scores)
    else:
        values, indices = b.several("TopK", [TensorType(wide, shape), result.items[1]], scores, b.dims([op.k]))
    b.facts.non_negative.add(indices)
    b.facts.ranges.known[indices] = SIZE
    b.facts.ranges.known |= {values: b.facts.ranges.held(scores)} if wide.kind == "i" else {}
    return b.pack([b.cast(values, x.dtype), indices])


def _are_indices_read(b: OnnxLowering) -> bool:
    """A top k that a lowering makes for itself has no ties."""
    return isinstance(b.source.op, ops.TopK) and any(x.op == ops.Result(1) for x in b.graph.users[b.source])


def _top_k_of_columns(b: OnnxLowering, op: ops.TopK, shape: Shape, x: Node) -> list[Node]:
    """OpenVINO's one stable sort serves any axis but the last, if `k` is small or a size is unknown."""
    axis, length = x.rank - 1, x.shape[-1]
    if x.type.is_static and isinstance(op.k, int) and isinstance(length, int):
        stages = math.ceil(math.log2(length))
        may_tie = b.works_around("hide_every_top_k_length") or not has_unspecified_rounding(b.source.operands[0])
        if op.k > stages * (stages + 1) // 4 and may_tie and b.works_around("hide_top_k_length"):
            start = b.unfolded_zero(INT64)
            x = b.native("Slice", x.type, x, start, b.dims([np.iinfo(INT64).max]), b.dims([axis]))
    columns = b.along_axes("Unsqueeze", TensorType(x.dtype, (*x.shape, 1)), x, [x.rank])
    types = [TensorType(dtype, (*shape, 1)) for dtype in (x.dtype, INT64)]
    found = b.several("TopK", types, columns, b.dims([op.k]), axis=axis)
    return [b.along_axes("Squeeze", TensorType(y.dtype, shape), y, [x.rank]) for y in found]


def non_max_suppression(
    b: OnnxLowering, op: ops.NonMaxSuppression, result: TensorType, boxes: Node, scores: Node, *limits: Node
) -> Node:
    most, overlap, score = (b.reshape(limit, [1]) for limit in limits)
    if b.works_around("move_empty_boxes"):
        boxes = _without_empty_boxes(b, boxes)
    if b.works_around("keep_no_box") and not (most.scalar or 0) > 0:
        score = b.elementwise("select", b.elementwise("greater", most, 0), score, np.inf)
    if b.works_around("raise_overlap_threshold"):
        overlap = _raised_on_openvino(b, overlap)
    return b.native("NonMaxSuppression", result, boxes, scores, most, overlap, score)


def _without_empty_boxes(b: OnnxLowering, boxes: Node) -> Node:
    """A box without an area overlaps no other. Nor does the distant one that takes its place."""
    # A matrix product gives all four numbers of a box its side, since broadcasting along so short an axis is slow.
    sides = (b.constant(np.outer(signs, [1] * 4), boxes.dtype) for signs in ([-1, 0, 1, 0], [0, -1, 0, 1]))
    is_empty = b.elementwise("equal", b.mul(*(b.dot(boxes, side) for side in sides)), 0)
    rows = b.mul(b.cast(b.positions(boxes.shape[1], 1, 3), boxes.dtype), b.constant([[[1, 0, 1, 0]]], boxes.dtype))
    distant = b.add(rows, b.constant([[[0, -(2.0**61), 1, -(2.0**60)]]], boxes.dtype))
    return b.elementwise("select", is_empty, distant, boxes)


def _raised_on_openvino(b: OnnxLowering, threshold: Node) -> Node:
    """The next float on OpenVINO, and the same one elsewhere: only OpenVINO finds an element in an empty constant."""
    is_openvino = b.cast(b.native("Size", TensorType(INT64, ()), b.constant([], np.float32)), threshold.dtype)
    over_half_a_step = b.add(b.mul(threshold, 2.0**-24 + 2.0**-40), float(np.finfo(np.float32).tiny))
    return b.add(threshold, b.mul(over_half_a_step, is_openvino))
