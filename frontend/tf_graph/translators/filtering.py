"""Resizes by separable filters. Their weights are worked out at import where the sizes are known."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tf2ir.frontend.building.builder import EagerBuilder, FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, limit_pieces, require_rank
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node, TensorType
from tf2ir.ir.dims import at_least, minimum
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.tensor_type import Array
from tf2ir.ir.terms import Term

MAX_FILTER_WEIGHTS = 1 << 24

_Taps: TypeAlias = Callable[[FoldingBuilder, int, Dim, Dim], tuple[Term, Term]]
"""For an axis, its length and its new one: the elements that each result reads, and their weights, as float32 rows."""


@translates("ResizeArea")
def resize_area(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node) -> Node:
    align_corners = node.flag("align_corners", False)

    def overlaps(b: FoldingBuilder, axis: int, length: Dim, count: Dim) -> tuple[Term, Term]:
        corners = minimum(minimum(count, length) - 1, 1) if align_corners else 0
        scale = Term.of_size(b, length - corners, np.float32) / Term.of_size(b, count - corners, np.float32)
        number = Term(b, b.positions(count, 0, 2, np.float32))
        start, stop = number * scale, (number + 1) * scale
        elements = start.apply("floor") + _tap_numbers(b, scale + 1, count)
        return elements, ((elements + 1).apply("min", stop) - elements.apply("max", start)).apply("max", 0) / scale

    return _resample(b, x, size, overlaps, [])


def _lanczos(radius: int) -> tuple[float, Callable[[Term], Term]]:
    def weight(x: Term) -> Term:
        angle = x * math.pi
        waves = angle.apply("sin") * radius * (angle / radius).apply("sin") / (angle * angle)
        return (x > radius).choose(0, (x <= 1e-3).choose(1, waves))

    return radius, weight


def _cubic(near: list[float], far: list[float]) -> tuple[float, Callable[[Term], Term]]:
    def weight(x: Term) -> Term:
        inner, outer = (((x * c[0] + c[1]) * x + c[2]) * x + c[3] for c in (near, far))
        return (x >= 2).choose(0, (x >= 1).choose(outer, inner))

    return 2, weight


# Each filter's radius, and its weight at a distance.
_FILTERS: dict[str, tuple[float, Callable[[Term], Term]]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: (x >= 1.5).choose(0, (x * -2 * x).apply("exp"))),
    "box": (1, lambda x: (x == 0.5).choose(0.5, (x < 0.5).astype(np.float32))),
    "triangle": (1, lambda x: (1 - x).apply("max", 0)),
    "keyscubic": _cubic([1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]),
    "mitchellcubic": _cubic([7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]),
}


@translates("ScaleAndTranslate")
def filtered_resize(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node, scale: Node, shift: Node) -> Node:
    radius, weight_at = _FILTERS[node.choice("kernel_type", list(_FILTERS), "lanczos3")]
    antialias = node.flag("antialias", True)
    for pair, lowest in (scale, 1e-30), (shift, -math.inf):
        is_sound = pair.constant is None or bool(np.all((pair.constant > lowest) & np.isfinite(pair.constant)))
        is_pair = pair.type == TensorType(np.dtype(np.float32), (2,))
        require(is_sound and is_pair, "the scale must be two positive floats, and the translation two floats")

    def weights(b: FoldingBuilder, axis: int, length: Dim, count: Dim) -> tuple[Term, Term]:
        factor, offset = (Term(b, b.slice_axis(pair, 0, axis, 1)) for pair in (scale, shift))
        step, end = 1 / factor, Term.of_size(b, length, np.float32)
        width = step.apply("max", 1) if antialias else Term(b, b.constant(1, np.float32))
        reach = width * radius
        centres = (Term(b, b.positions(count, 0, 2, np.float32)) + 0.5) * step - step * offset
        first, last = (
            edge.apply("clip", 0, end - 1)
            for edge in ((centres - reach - 0.5).apply("ceil"), (centres + reach - 0.5).apply("floor"))
        )
        elements = first + _tap_numbers(b, (reach * 2 + 1).apply("min", end), count)
        is_read = (elements <= last) & (centres >= 0) & (centres <= end)
        raw = is_read.choose(weight_at(abs((elements + 0.5 - centres) * (1 / width))), 0)
        total = raw.reduce("sum", 1)
        return elements, raw / (total == 0).choose(1, total)

    return _resample(b, x, size, weights, [scale, shift])


def _tap_numbers(b: FoldingBuilder, width: Term, count: Dim) -> Node:
    taps = b.size(width.apply("ceil").astype(np.int64).node)
    if isinstance(taps, int) and isinstance(count, int):
        limit_pieces(taps, "the number of elements that a pixel reads")
        require(
            taps * count <= MAX_FILTER_WEIGHTS,
            f"it needs {taps * count} weights, and the limit is {MAX_FILTER_WEIGHTS}",
        )
    return b.positions(taps, 1, 2, np.float32)


def _resample(b: FoldingBuilder, x: Node, size: Node, taps: _Taps, settings: Sequence[Node]) -> Node:
    require_rank(x, 4, "the images")
    x = b.cast(x, np.float32)
    for axis, count in enumerate(dim_list(b, size, "the size", 2), 1):
        length = x.shape[axis]
        is_known = isinstance(length, int) and isinstance(count, int) and all(s.constant is not None for s in settings)
        for each in length, count:
            b.guards.at_least(each, 1, "a size that is resized")
            require(not at_least(each, MAX_FILTER_WEIGHTS), f"it cannot resize {length} elements to {count}")
        elements, weights = taps(EagerBuilder() if is_known else b, axis - 1, length, count)
        indices = elements.astype(np.int64).apply("min", elements.b.dims(length - 1)).node
        if is_known:
            x = _by_known_taps(b, x, axis, b.known(indices, "the elements"), b.known(weights.node, "the weights"))
        else:
            shaped = b.reshape(weights.node, (*weights.node.shape, *[1] * (3 - axis)))
            x = b.reduce("sum", b.mul(b.gather(x, indices, axis), shaped), [axis + 1], keep_dims=False)
    return x


def _by_known_taps(b: FoldingBuilder, x: Node, axis: int, elements: Array, weights: Array) -> Node:
    terms = [
        b.mul(
            b.gather(x, b.constant(elements[:, tap]), axis),
            b.constant(weights[:, tap].reshape(with_item((1,) * 4, axis, len(weights)))),
        )
        for tap in np.flatnonzero(weights.any(0)).tolist() or [0]
    ]
    return functools.reduce(b.add, terms)
