"""Pools: sliding, global and adaptive."""

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, limit_pieces, require_rank
from tf2ir.frontend.keras.layers.call import Call
from tf2ir.frontend.keras.layers.convolutions import Geometry
from tf2ir.frontend.keras.layers.table import rank_of, ranks, translates
from tf2ir.ir import Node, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static


def _kind(call: Call) -> str:
    return "max" if "Max" in call.layer.class_name else "mean"


def _spatial_axes(call: Call, x: Node) -> range:
    count = rank_of(call.layer)
    require_rank(x, count + 2, "the input")
    return range(2, count + 2) if call.is_channels_first() else range(1, count + 1)


@translates(*ranks("MaxPooling{}", "AveragePooling{}"))
def pool(b: FoldingBuilder, call: Call, x: Node) -> Node:
    geometry = Geometry(call, "pool_size")
    window = geometry.window(geometry.lengths(x))
    if geometry.is_theano and geometry.padding == "same":
        lows = [size - 2 if size > 2 and size % 2 else size - 1 for size in geometry.size]
        require(lows == [low for low, _ in window.pads], "Theano's padding 'same' is not supported for this pool size")
    return b.apply(ops.Pool(_kind(call), tuple(geometry.size), window, geometry.layout), x)


@translates(*ranks("GlobalMaxPooling{}", "GlobalAveragePooling{}"))
def global_pool(b: FoldingBuilder, call: Call, x: Node) -> Node:
    axes, keep_dims = _spatial_axes(call, x), call.flag("keepdims", False)
    if call.mask is None or call.layer.class_name != "GlobalAveragePooling1D" or call.writer.is_tfjs:
        return b.reduce(_kind(call), x, axes, keep_dims)
    mask = expanded(b, call.mask, 3 - axes[0])
    total = b.reduce("sum", b.elementwise("select", b.cast(mask, bool), x, 0), axes, keep_dims)
    return b.div(total, b.reduce("sum", b.cast(mask, x.dtype), axes, keep_dims))


@translates(*ranks("AdaptiveMaxPooling{}", "AdaptiveAveragePooling{}"), since=(3, 13))
def adaptive_pool(b: FoldingBuilder, call: Call, x: Node) -> Node:
    axes = _spatial_axes(call, x)
    for axis, count in zip(axes, call.integers("output_size", len(axes)), strict=True):
        length = static(x.shape[axis], "each size of the input")
        places = np.arange(limit_pieces(count, "output_size"))
        starts, stops = (places * length // count).tolist(), (-(-(places + 1) * length // count)).tolist()
        windows = (b.slice_axis(x, axis, start, stop - start) for start, stop in zip(starts, stops, strict=True))
        x = b.concat([b.reduce(_kind(call), window, [axis]) for window in windows], axis)
    return x
