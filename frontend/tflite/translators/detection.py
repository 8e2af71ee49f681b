"""TFLite_Detection_PostProcess: decodes an SSD's boxes and suppresses those that overlap."""

import numpy as np

from tf2ir.frontend.building import gather, nms, selecting, slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import limit_pieces, require_rank
from tf2ir.frontend.tflite.translators import heaps
from tf2ir.frontend.tflite.translators.custom_options import FlexOptions
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static
from tf2ir.ir.terms import Term

_MAX_DETECTIONS = 1 << 20


@translates("TFLite_Detection_PostProcess", integers="handled")
def detect(b: FoldingBuilder, node: LiteNode, encodings: Node, predictions: Node, anchors: Node) -> list[Node]:
    """Give the boxes, classes and scores, padded with zeros, and their count."""
    options = FlexOptions(node.operator)
    encodings, predictions, anchors = (node.real(b, *pair) for pair in enumerate((encodings, predictions, anchors)))
    require_rank(encodings, 3, "the box encodings")
    require_rank(predictions, 3, "the class predictions")
    require_rank(anchors, 2, "the anchors")
    most, classes, per_box = map(options.integer, ("max_detections", "num_classes", "max_classes_per_detection"))
    is_sound = min(most, classes, limit_pieces(per_box, "max_classes_per_detection")) > 0 and most <= _MAX_DETECTIONS
    require(is_sound, f"it cannot give {most} detections of {per_box} out of {classes} classes")
    background = static(predictions.shape[2], "the count of classes") - classes
    require(background in (0, 1), f"{classes} classes do not fit the predictions {predictions.type}")
    corners = _decoded(b, options, b.reshape(b.slice_axis(encodings, 2, 0, 4), anchors.shape), anchors)
    scores = b.reshape(b.slice_axis(predictions, 2, background, classes), (anchors.shape[0], classes))
    # A score may equal the threshold. Next to 0 lies a denormal number, which some devices flush.
    threshold = np.float32(options.number("nms_score_threshold"))
    below = np.nextafter(threshold, np.float32(-np.inf)) if threshold else -np.finfo(np.float32).tiny

    def suppressed(by_class: Node, limit: int) -> list[Node]:
        limits = b.constant(limit), b.constant(options.number("nms_iou_threshold"), np.float32), b.constant(below)
        rows = nms.hard_suppression(b, b.with_rank(corners, 3), b.with_rank(by_class, 3), *limits)
        return slices.unpack(b, rows, 1, 3)[1:]

    if options.integer("use_regular_nms"):
        labels, indices = suppressed(
            b.transpose(scores, (1, 0)), min(options.integer("detections_per_class", 100), most)
        )
        found = gather.pick(b, scores, [indices, labels])
        found, best = selecting.top_k(b, found, b.elementwise("min", b.dims(found.shape[0]), most))
        labels, indices, width = b.gather(labels, best, 0), b.gather(indices, best, 0), 1
    else:
        _, indices = suppressed(b.reduce("max", scores, [1], keep_dims=False), most)
        found, labels = _best_classes(b, b.gather(scores, indices, 0), min(per_box, classes))
        width = per_box
    count, taken = indices.shape[0], min(width, classes)

    def padded(x: Node, *trailing: int) -> Node:
        x = b.pad(b.cast(x, np.float32), [(0, most - count), (0, width - taken), *[(0, 0)] * len(trailing)])
        return b.pad_axis(b.reshape(x, (1, most * width, *trailing)), 1, (0, most * (per_box - width)))

    kept = b.broadcast(b.reshape(b.gather(corners, indices, 0), (count, 1, 4)), (count, taken, 4))
    each = [padded(b.reshape(x, (count, taken))) for x in (labels, found)]
    return [padded(kept, 4), *each, b.cast(b.dims([count]), np.float32)]


def _best_classes(b: FoldingBuilder, scores: Node, count: int) -> tuple[Node, Node]:
    """Find each row's highest scores and their classes. LiteRT ranks more than one by a heap, which decides ties."""
    rows, classes = scores.shape
    if count == 1:
        return selecting.top_k(b, scores, 1)
    ranked, labels = selecting.top_k(b, scores, min(count + 1, static(classes)))
    higher, lower = (b.slice_axis(ranked, 1, start, ranked.shape[1] - 1) for start in (0, 1))
    tied = selecting.true_indices(b, b.reduce("any", b.elementwise("equal", higher, lower), [1], keep_dims=False))

    def rank_again(labels: Term, done: Term, keys: Term, tied: Term, total: Term) -> tuple[Term, Term]:
        row = heaps.at(tied, done)
        order = heaps.partial_sort(heaps.at(keys, row).reshape([classes]), count)
        return heaps.put(labels, row, order.reshape([1, count])), done + 1

    state = [Term(b, b.slice_axis(labels, 1, 0, count)), heaps.number(b, 0)]
    fixed = [-Term(b, scores), Term(b, tied), heaps.number(b, tied.shape[0])]
    best, _ = heaps.repeated(lambda _, done, *fixed: done < fixed[-1], rank_again, state, fixed)
    return b.slice_axis(ranked, 1, 0, count), b.reshape(best.node, (rows, count))


def _decoded(b: FoldingBuilder, options: FlexOptions, encodings: Node, anchors: Node) -> Node:
    """Decode (y, x, height, width) to corners. The centres and the half sizes are rounded once, from float64."""
    scales = np.array([options.number(f"{axis}_scale") for axis in "yxhw"], np.float32)
    shift, growth = slices.split(b, b.div(b.cast(encodings, np.float64), b.constant(scales, np.float64)), 1, 2)
    centre, size = slices.split(b, b.cast(anchors, np.float64), 1, 2)
    middle = (Term(b, shift) * size + centre).astype(np.float32)
    half = (Term(b, growth).apply("exp") * 0.5 * size).astype(np.float32)
    return b.concat([(middle - half).node, (middle + half).node], 1)
