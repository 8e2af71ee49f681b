"""Layers that move, repeat, crop or pad elements."""

import numpy as np

from tf2ir.frontend.building import reshaping
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, require_rank
from tf2ir.frontend.keras.images import resize
from tf2ir.frontend.keras.layers.call import Call
from tf2ir.frontend.keras.layers.table import rank_of, ranks, translates
from tf2ir.ir import Dim, Node
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import require, with_item


@translates("Reshape")
def reshape(b: FoldingBuilder, call: Call, x: Node) -> Node:
    return reshaping.reshape(b, x, b.dims([x.shape[0], *call.integers("target_shape")]))


@translates("Flatten")
def flatten(b: FoldingBuilder, call: Call, x: Node) -> Node:
    if call.is_channels_first() and x.rank > 2:
        x = b.transpose(x, (0, *range(2, x.rank), 1))
    return b.reshape(x, (x.shape[0], product(x.shape[1:])))


@translates("Permute")
def permute(b: FoldingBuilder, call: Call, x: Node) -> Node:
    return b.transpose(x, (0, *call.integers("dims", x.rank - 1)))


@translates("RepeatVector")
def repeat_vector(b: FoldingBuilder, call: Call, x: Node) -> Node:
    require_rank(x, 2, "the input")
    return b.broadcast(expanded(b, x, 1), (x.shape[0], call.integer("n"), x.shape[1]))


def _is_channels_first(call: Call, x: Node) -> bool:
    require_rank(x, rank_of(call.layer) + 2, "the input")
    if call.writer.major > 1 or rank_of(call.layer) == 1:
        return call.is_channels_first()
    # Keras 1 does not record the order for these layers, which followed that of the model's convs and pools.
    return call.walker.is_channels_first


def _amounts(call: Call, key: str, x: Node) -> list[tuple[int, int]]:
    """A low and a high amount for each axis of `x`."""
    count, stated = rank_of(call.layer), np.array(call.get(key), np.int64)
    is_one_for_each_axis = stated.ndim == 1 and count > 1
    pairs = np.broadcast_to(stated[:, None] if is_one_for_each_axis else stated, (count, 2)).tolist()
    require(stated.min() >= 0, f"{key} must not be negative")
    return [(0, 0), (0, 0), *pairs] if _is_channels_first(call, x) else [(0, 0), *pairs, (0, 0)]


@translates(*ranks("ZeroPadding{}"))
def zero_padding(b: FoldingBuilder, call: Call, x: Node) -> Node:
    return b.pad(x, _amounts(call, "padding", x))


@translates(*ranks("Cropping{}"))
def cropping(b: FoldingBuilder, call: Call, x: Node) -> Node:
    amounts = _amounts(call, "cropping", x)
    for length, (low, high) in zip(x.shape, amounts, strict=True):
        b.guards.at_least(length, low + high, "an axis must hold what is cropped from it")
    sizes = [length - low - high for length, (low, high) in zip(x.shape, amounts, strict=True)]
    return b.slice(x, [low for low, _ in amounts], sizes)


def repeated(b: FoldingBuilder, x: Node, axis: int, count: Dim) -> Node:
    """Each element `count` times in a row. The axis must not be negative."""
    spread = expanded(b, x, axis + 1)
    spread = b.broadcast(spread, with_item(spread.shape, axis + 1, count))
    return b.reshape(spread, with_item(x.shape, axis, x.shape[axis] * count))


@translates(*ranks("UpSampling{}"))
def up_sampling(b: FoldingBuilder, call: Call, x: Node) -> Node:
    factors, channels_first = call.integers("size", rank_of(call.layer)), _is_channels_first(call, x)
    first = 2 if channels_first else 1
    if len(factors) != 2:
        for axis, factor in enumerate(factors, first):
            x = repeated(b, x, axis, factor)
        return x
    method = call.get("interpolation", "nearest")
    # Before TensorFlow 2, a resize did not put its samples at the pixels' centres.
    is_old = method != "nearest" and (call.writer.is_standalone or call.writer.version < (2, 2, 4))
    sizes = [x.shape[axis] * factor for axis, factor in enumerate(factors, first)]
    y = resize(b, x, sizes, method, channels_first, coordinates="asymmetric" if is_old else "half_pixel")
    return b.cast(y, x.dtype) if x.dtype.kind == "f" else y
