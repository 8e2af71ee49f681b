"""Non-max suppression in all of TensorFlow's forms."""

import math

import numpy as np

from tf2ir.frontend.building import gather, nms
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, one_dim, require_rank, squeezed
from tf2ir.frontend.building.selecting import top_k
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node, ops
from tf2ir.ir.dims import maximum, minimum
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term


@translates("NonMaxSuppression")
def suppression_by_attribute(b: FoldingBuilder, node: TensorFlowNode, corners: Node, scores: Node, limit: Node) -> Node:
    return suppression_of_any_score(
        b, node, corners, scores, limit, b.constant(node.number("iou_threshold", 0.5), np.float32)
    )


@translates("NonMaxSuppressionV2")
def suppression_of_any_score(
    b: FoldingBuilder, node: TensorFlowNode, corners: Node, scores: Node, limit: Node, iou: Node
) -> Node:
    return suppression(b, node, corners, scores, limit, iou, b.constant(-math.inf, np.float32))


@translates("NonMaxSuppressionV3")
def suppression(
    b: FoldingBuilder, node: TensorFlowNode, corners: Node, scores: Node, limit: Node, iou: Node, threshold: Node
) -> Node:
    _drops_at_threshold(node, iou)
    return nms.non_max_suppression(b, corners, scores, limit, iou, threshold)[0]


def _drops_at_threshold(node: TensorFlowNode, iou: Node) -> bool:
    """Whether the node is one of TensorFlow.js, whose reader has lowered the threshold. It cannot go below 0."""
    drops = node.flag("_soft_drops", False)
    require(not drops or iou.scalar != 0, "an iou_threshold of 0 drops all boxes but one in TensorFlow.js; raise it")
    return drops


@translates("NonMaxSuppressionV4", "NonMaxSuppressionV5")
def padded_suppression(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> tuple[Node, ...]:
    has_sigma = node.op.endswith("5")
    count = 6 if has_sigma else 5
    require(len(inputs) == count, f"it takes {count} inputs, not {len(inputs)}")
    corners, scores, limit, iou, threshold = inputs[:5]
    sigma, padded = inputs[5] if has_sigma else None, node.flag("pad_to_max_output_size", False)
    drops = _drops_at_threshold(node, iou)
    indices, kept, valid = nms.non_max_suppression(b, corners, scores, limit, iou, threshold, sigma, padded, drops)
    return (indices, kept, valid) if has_sigma else (indices, valid)


@translates("NonMaxSuppressionWithOverlaps")
def by_overlaps(
    b: FoldingBuilder, node: TensorFlowNode, matrix: Node, scores: Node, limit: Node, most: Node, least: Node
) -> Node:
    return nms.suppression_by_overlaps(b, matrix, scores, limit, most, least)


@translates("CombinedNonMaxSuppression")
def combined_suppression(
    b: FoldingBuilder,
    node: TensorFlowNode,
    corners: Node,
    scores: Node,
    per_class: Node,
    total: Node,
    iou: Node,
    threshold: Node,
) -> tuple[Node, ...]:
    """Suppresses within each class, then takes each image's best boxes of all classes."""
    require_rank(corners, 4, "the boxes")
    require_rank(scores, 3, "the scores")
    (images, length, classes), rows = scores.shape, one_dim(b, total, "max_total_size")
    if node.flag("pad_per_class", False):
        rows = minimum(rows, classes * one_dim(b, per_class, "max_output_size_per_class"))
    corners, scores = b.transpose(corners, (0, 2, 1, 3)), b.transpose(scores, (0, 2, 1))
    is_shared = corners.shape[1] == 1
    if not is_shared:
        b.guards.equal(corners.shape[1], classes, "the count of boxes for each anchor, and of classes")
    groups, each = (images, classes) if is_shared else (images * classes, 1)
    grouped = b.reshape(corners, (groups, *corners.shape[2:])), b.reshape(scores, (groups, each, length))
    group, kind, box = Term(b, nms.hard_suppression(b, *grouped, per_class, iou, threshold)).columns(3, "the rows")
    indices = squeezed(b, ((group * b.dims(each) + kind) * b.dims(length) + box).node, [1])
    flat = b.reshape(scores, [scores.type.size])
    kept = b.apply(ops.Scatter(0), b.filled(-math.inf, flat.dtype, flat.shape), indices, b.gather(flat, indices, 0))
    best, where_from = top_k(b, b.reshape(kept, (images, classes * length)), minimum(rows, classes * length))

    is_valid, index, divisor = Term(b, best) > -math.inf, Term(b, where_from), b.dims(maximum(length, 1))
    table = b.reshape(corners, (images, corners.shape[1] * length, corners.shape[3]))
    picked = gather.gather(b, table, (index % divisor if is_shared else index).node, 1, batch_dims=1)
    if node.flag("clip_boxes", True):
        picked = b.elementwise("clip", picked, 0, 1)
    results = (
        b.elementwise("select", expanded(b, is_valid.node, 2), picked, 0),
        is_valid.choose(best, 0).node,
        is_valid.choose(index / divisor, 0).astype(np.float32).node,
    )
    padded = (b.pad_axis(y, 1, (0, rows - y.shape[1])) for y in results)
    return *padded, b.reduce("sum", is_valid.astype(np.int32).node, [1], keep_dims=False)
