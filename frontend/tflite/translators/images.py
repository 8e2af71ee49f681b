"""Pools, resizes, and moves between space, depth and batch."""

from dataclasses import replace

import numpy as np

from tf2ir.frontend.building import space_to_batch as space_to_batch_kernels
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, dim_pairs, require_rank
from tf2ir.frontend.tflite.translators.layers import read_window
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import ConversionError, Node, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import static
from tf2ir.passes.quantization import in_fixed_point, inexact
from tf2ir.runtime.reference.quantized import tenth_taps
from tf2ir.wire.tflite_schema import LIMITS


def _pool(node: LiteNode, kind: str, x: Node) -> ops.Pool:
    require_rank(x, 4, "the input")
    size = node["filter_h"], node["filter_w"]
    return ops.Pool(kind, size, read_window(node.operator.options, x.shape[1:3], size), "NHWC")


def _with_input_qparams(b: FoldingBuilder, node: LiteNode, op: ops.Op, x: Node) -> Node:
    """These kernels give the result the input's scale and zero point, and keep only its limits."""
    source, result = node.qparams(), node.result
    return in_fixed_point(b, op, replace(source, low=result.low, high=result.high), (x, source))


@translates("MAX_POOL_2D", integers="handled")
def max_pool(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    y = b.apply(_pool(node, "max", x), x)
    if node.is_quantized and node.limits != LIMITS["NONE"] and y.dtype == node.dtype():
        return b.elementwise("clip", y, node.result.low, node.result.high)
    return node.activated(b, y)


@translates("AVERAGE_POOL_2D", integers="handled")
def average_pool(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    op = _pool(node, "mean", x)
    return _with_input_qparams(b, node, op, x) if node.is_quantized else node.activated(b, b.apply(op, x))


@translates("L2_POOL_2D")
def l2_pool(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return node.activated(b, b.elementwise("sqrt", b.apply(_pool(node, "mean", x), b.mul(x, x))))


@translates("RESIZE_NEAREST_NEIGHBOR", integers="moved")
@translates("RESIZE_BILINEAR", integers="handled")
def resize(b: FoldingBuilder, node: LiteNode, x: Node, size: Node) -> Node:
    require_rank(x, 4, "the input")
    corners, half_pixel = node["align_corners"], node["half_pixel_centers"]
    require(not (corners and half_pixel), "align_corners and half_pixel_centers must not both be set")
    coordinates = "align_corners" if corners else "half_pixel" if half_pixel else "asymmetric"
    sizes = tuple(dim_list(b, b.reshape(size, [size.type.size]), "the size", 2))
    op = ops.Resize("linear" if node.op == "RESIZE_BILINEAR" else "nearest", coordinates, sizes, "NHWC")
    if op.method == "nearest" or not node.is_quantized:
        return b.apply(op, x)
    y = _with_input_qparams(b, node, op, x)
    for length, count in zip(x.shape[1:3], sizes, strict=True):
        if x.dtype != np.uint8 and isinstance(length, int) and isinstance(count, int) and count < 2**20:
            try:
                tenth_taps(op, length, count)
            except ConversionError:
                raise inexact(f"a resize from {length} to {count} pixels, where LiteRT reads past the image,") from None
    return y


@translates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", integers="moved")
def move_blocks(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    op = ops.DepthToSpace if node.op == "DEPTH_TO_SPACE" else ops.SpaceToDepth
    return b.apply(op(node["block_size"], "NHWC"), x)


@translates("SPACE_TO_BATCH_ND", integers="moved")
def space_to_batch(b: FoldingBuilder, node: LiteNode, x: Node, block_shape: Node, paddings: Node) -> Node:
    if node.is_quantized and node.result.zero_point:
        pads = dim_pairs(b, paddings, "paddings", static(block_shape.type.size))
        x = b.pad(x, [(0, 0), *pads, *[(0, 0)] * (x.rank - 1 - len(pads))], value=node.result.zero_point)
        paddings = b.constant(np.zeros((len(pads), 2), np.int32))
    return space_to_batch_kernels.space_to_batch(b, x, block_shape, paddings)


@translates("BATCH_TO_SPACE_ND", integers="moved")
def batch_to_space(b: FoldingBuilder, node: LiteNode, x: Node, block_shape: Node, crops: Node) -> Node:
    return space_to_batch_kernels.batch_to_space(b, x, block_shape, crops)
