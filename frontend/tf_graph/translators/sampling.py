"""Ops that read images at computed points. The points are rounded step by step as in TensorFlow's kernels."""

from collections.abc import Callable

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.formulas import round_away, round_half_up
from tf2ir.frontend.building.gather import as_indices
from tf2ir.frontend.building.operands import dim_list, require_rank, scalar
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.dims import at_least
from tf2ir.ir.terms import Term


def _pixels(images: Node, image: Term, row: Term, column: Term) -> Term:
    """The channels at whole coordinates, which must lie inside and have a last axis of size 1."""
    b, (count, height, width, channels) = image.b, images.shape
    index = (image.astype(np.int64) * b.dims(height) + row.astype(np.int64)) * b.dims(width) + column.astype(np.int64)
    return Term(
        b,
        b.gather(
            b.reshape(images, (count * height * width, channels)), b.reshape(index.node, index.node.shape[:-1]), 0
        ),
    )


@translates("CropAndResize")
def crop_and_resize(b: FoldingBuilder, node: TensorFlowNode, x: Node, corners: Node, owners: Node, size: Node) -> Node:
    require_rank(x, 4, "the images")
    require_rank(corners, 2, "the boxes")
    count, counts = corners.shape[0], dim_list(b, size, "crop_size", 2)
    top, left, bottom, right = Term(b, b.reshape(corners, (count, 1, 1, corners.shape[1]))).columns(4, "the boxes")
    image = Term(b, b.reshape(as_indices(b, owners), (count, 1, 1, 1)))

    def points(axis: int, start: Term, stop: Term) -> tuple[Term, Term]:
        b.guards.at_least(counts[axis - 1], 1, "crop_size")
        last, steps = (Term.of_size(b, n - 1, np.float32) for n in (x.shape[axis], counts[axis - 1]))
        spaced = start * last + (stop - start) * last / steps * b.positions(counts[axis - 1], axis, 4, np.float32)
        point = spaced if at_least(counts[axis - 1], 2) else (steps > 0).choose(spaced, (start + stop) * 0.5 * last)
        is_inside = (point >= 0) & (point <= last)
        return is_inside.choose(point, 0), is_inside

    (row, row_is_inside), (column, column_is_inside) = points(1, top, bottom), points(2, left, right)

    def read(rows: Term, columns: Term) -> Term:
        return _pixels(x, image, rows, columns).astype(np.float32)

    def blended(point: Term, at: Callable[[Term], Term]) -> Term:
        below = point.apply("floor")
        first = at(below)
        return first + (at(point.apply("ceil")) - first) * (point - below)

    if node.choice("method", ("bilinear", "nearest"), "bilinear") == "nearest":
        crops = read(*(Term(b, round_half_up(b, point.node)) for point in (row, column)))
    else:
        crops = blended(row, lambda rows: blended(column, lambda columns: read(rows, columns)))
    return (row_is_inside & column_is_inside).choose(crops, node.number("extrapolation_value", 0.0)).node


@translates("ImageProjectiveTransformV2")
def warp_onto_zeros(b: FoldingBuilder, node: TensorFlowNode, x: Node, transforms: Node, size: Node) -> Node:
    return warp(b, node, x, transforms, size, b.constant(0, np.float32))


@translates("ImageProjectiveTransformV3")
def warp(b: FoldingBuilder, node: TensorFlowNode, x: Node, transforms: Node, size: Node, fill_value: Node) -> Node:
    node.ignore("dtype")
    require_rank(x, 4, "the images")
    require_rank(transforms, 2, "the transforms")
    mode = node.choice("fill_mode", ("CONSTANT", "NEAREST", "REFLECT", "WRAP"), "CONSTANT")
    t = Term(b, b.reshape(transforms, (transforms.shape[0], 1, 1, transforms.shape[1]))).columns(8, "the transforms")
    down, across = (b.positions(n, axis, 4, np.float32) for axis, n in enumerate(dim_list(b, size, "the size", 2), 1))
    image, filler = Term(b, b.positions(x.shape[0], 0, 4)), scalar(b, fill_value, x.dtype)
    height, width = (Term.of_size(b, n, np.float32) for n in x.shape[1:3])
    depth = t[6] * across + t[7] * down + 1
    row = _brought_inside((t[3] * across + t[4] * down + t[5]) / depth, height, mode)
    column = _brought_inside((t[0] * across + t[1] * down + t[2]) / depth, width, mode)

    def read(rows: Term, columns: Term) -> Term:
        has_row, has_column = (rows >= 0) & (rows < height), (columns >= 0) & (columns < width)
        pixels = _pixels(x, image, has_row.choose(rows, 0), has_column.choose(columns, 0))
        return (has_row & has_column).choose(pixels, filler)

    def blended(point: Term, at: Callable[[Term], Term]) -> Term:
        below = point.apply("floor")
        return (below + 1 - point) * at(below) + (point - below) * at(below + 1)

    if node.choice("interpolation", ("NEAREST", "BILINEAR")) == "NEAREST":
        warped = read(*(Term(b, round_away(b, point.node)) for point in (row, column)))
    else:
        warped = blended(row, lambda rows: blended(column, lambda columns: read(rows, columns).astype(np.float32)))
    return (depth == 0).choose(filler, warped.astype(x.dtype)).node


def _brought_inside(point: Term, length: Term, mode: str) -> Term:
    if mode == "CONSTANT":
        return point
    if mode != "NEAREST":
        period = length * 2 if mode == "REFLECT" else (length - 1).apply("max", 1)
        turns = (abs(point) / period).apply("floor")
        if mode == "REFLECT":
            before, after = period * turns + point, point - period * turns
            before = (before < -length).choose(before + period, -before - 1)
            after = (after >= length).choose(period - after - 1, after)
        else:
            before, after = point + length * (turns + 1), point - length * turns
        point = (point < 0).choose(before, (point > length - 1).choose(after, point))
    return point.apply("clip", 0, length - 1)
