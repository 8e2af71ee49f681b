"""Ops that read shapes, or move elements without changing them. Most are one call of a shared building block."""

from collections.abc import Callable

import numpy as np

from tf2ir.frontend.building import reshaping, selecting, slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, expanded, int_list, one_int, where
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.frontend.translator_table import Outputs
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static
from tf2ir.ir.terms import Term, Values, traced
from tf2ir.passes.quantization import QuantParams, inexact
from tf2ir.runtime.reference.fixed_point import round_away


def _axis(b: FoldingBuilder, x: Node, axis: Node) -> int:
    return axis_in(x.rank, one_int(b, b.reshape(axis, ()), "the axis"))


_MOVES: dict[str, Callable[..., Outputs]] = {
    "SHAPE": lambda b, node, x: b.dims(x.shape, node.dtype()),
    "RANK": lambda b, node, x: b.constant(x.rank, np.int32),
    "BROADCAST_ARGS": lambda b, node, first, second: reshaping.broadcast_args(b, first, second),
    "BROADCAST_TO": lambda b, node, x, shape: reshaping.broadcast_to(b, x, shape),
    "FILL": lambda b, node, shape, value: reshaping.fill(b, shape, value),
    "TILE": lambda b, node, x, multiples: reshaping.tile(b, x, multiples),
    "SQUEEZE": lambda b, node, x: reshaping.squeeze(b, x, node["squeeze_dims"]),
    "EXPAND_DIMS": lambda b, node, x, axis: expanded(b, x, one_int(b, axis, "the axis")),
    "SLICE": lambda b, node, x, begin, size: slices.slice_(b, x, begin, size),
    "SPLIT": lambda b, node, axis, x: slices.split(b, x, _axis(b, x, axis), node["num_splits"]),
    "SPLIT_V": lambda b, node, x, sizes, axis: slices.split_unevenly(
        b, x, sizes, _axis(b, x, axis), node["num_splits"]
    ),
    "UNPACK": lambda b, node, x: slices.unpack(b, x, node["axis"], node["num"]),
    "PACK": lambda b, node, first, *others: slices.pack(b, [first, *others], node["axis"]),
    "REVERSE_V2": lambda b, node, x, axes: b.reverse(x, int_list(b, axes, "the axes")),
    "MIRROR_PAD": lambda b, node, x, paddings: slices.mirror_pad(b, x, paddings, node["mode"].lower()),
}
for _op, _function in _MOVES.items():
    translates(_op, integers="moved")(_function)


@translates("ZEROS_LIKE")
def zeros_like(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return b.filled(0, x.dtype, x.shape)


@translates("RANGE")
def range_(b: FoldingBuilder, node: LiteNode, start: Node, limit: Node, delta: Node) -> Node:
    exact = reshaping.range_(b, start, limit, delta)
    if exact.dtype.kind != "f":
        return exact
    # LiteRT adds `delta` again and again, and rounds each time.
    terms = where(b, "equal", b.positions(exact.shape[0]), 0, b.reshape(start, ()), b.reshape(delta, ()))
    return selecting.running_total(b, terms, "sum", 0)


@translates("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(b: FoldingBuilder, node: LiteNode, shape: Node) -> Node:
    limits = (0, float(np.nextafter(np.float32(1), 0))) if node.op == "RANDOM_UNIFORM" else None
    return b.random.draw(np.dtype(np.float32), dim_list(b, shape, "the shape"), limits)


@translates("RESHAPE", integers="moved")
def reshape(b: FoldingBuilder, node: LiteNode, x: Node, shape: Node | None = None) -> Node:
    # Old files have an option, in which [0] means a scalar. Only a vector of int32 overrules it.
    if shape is None or shape.rank != 1 or (shape.dtype != np.int32 and node["new_shape"]):
        shape = b.constant([] if node["new_shape"] == [0] else node["new_shape"], np.int32)
    return reshaping.reshape(b, x, shape)


@translates("TRANSPOSE", integers="moved")
def transpose(b: FoldingBuilder, node: LiteNode, x: Node, order: Node) -> Node:
    return b.transpose(x, [axis_in(x.rank, axis) for axis in int_list(b, order, "the permutation", x.rank)])


@translates("STRIDED_SLICE", integers="moved")
def strided_slice(b: FoldingBuilder, node: LiteNode, x: Node, begin: Node, end: Node, strides: Node) -> Node:
    masks = [node[f"{name}_mask"] for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
    if not node["offset"] and not node["begin_mask"] & node["shrink_axis_mask"]:
        return slices.strided_slice(b, x, begin, end, strides, masks)
    entries = range(static(begin.type.size, "the count of indices"))
    is_masked = Term(b, b.constant([node["begin_mask"] >> entry & 1 for entry in entries], bool))
    is_forward = Term(b, strides) > 0
    begin = is_masked.choose(is_forward.choose(b.constant(0, begin.dtype), -1), begin).node  # on a shrunk axis too
    if not node["offset"]:
        return slices.strided_slice(b, x, begin, end, strides, masks)
    is_simple = len(entries) == x.rank and not node["ellipsis_mask"] | node["new_axis_mask"]
    require(is_simple, "with `offset`, LiteRT misreads its sizes unless each axis has one index, and no axis is new")
    # `end` counts from the start, once that lies inside the axis, and alone decides the result's shape.
    first, step, span = (Term(b, b.cast(z, np.int64)) for z in (begin, strides, end))
    lengths, low = b.dims(x.shape), is_forward.choose(b.dims(0), -1)
    start = (first < 0).choose(first + lengths, first).apply("clip", low, low + lengths)
    y = slices.strided_slice(b, x, begin, (start + span).node, strides, masks)
    counts = dim_list(b, ((span + step - step.apply("sign")) / step).apply("max", 0).node, "the sizes")
    sizes = [count for axis, count in enumerate(counts) if not node["shrink_axis_mask"] >> axis & 1]
    for found, size in zip(y.shape, sizes, strict=True):
        b.guards.equal(found, size, "a slice with `offset` must fill its size, or LiteRT's result is undefined")
    return b.reshape(y, sizes)


@translates("PAD", "PADV2", integers="moved")
def pad(b: FoldingBuilder, node: LiteNode, x: Node, paddings: Node, value: Node | None = None) -> Node:
    if value is None and node.is_quantized:
        value = b.constant(node.result.zero_point, x.dtype)
    return slices.pad(b, x, paddings, value)


@translates("CONCATENATION", integers="handled")
def concatenation(b: FoldingBuilder, node: LiteNode, first: Node, *others: Node) -> Node:
    parts = [first, *others]
    if node["activation"] != "NONE":
        raise inexact("a fused activation, which LiteRT refuses here,")
    if node.is_quantized:
        parts = [_rescaled(b, part, node.qparams(index), node.result) for index, part in enumerate(parts)]
    return b.concat(parts, node["axis"])


def _rescaled(b: FoldingBuilder, x: Node, source: QuantParams, result: QuantParams) -> Node:
    if source.matches(result):
        return x
    if x.dtype != np.uint8:
        raise inexact(f"joining {x.dtype} tensors of unequal scales")
    ratio = np.float32(source.scale) * (1 / np.float32(result.scale))

    def formula(integers: Values) -> Values:
        steps = round_away(integers.astype(np.float32) * ratio + np.float32(-source.zero_point) * ratio)
        return np.clip(steps + result.zero_point, 0, 255).astype(np.uint8)

    return traced(b, formula, x)
