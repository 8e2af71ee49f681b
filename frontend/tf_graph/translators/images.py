"""Nearest, linear and cubic resizes, and the ops on colours."""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, require_float, scalar
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType
from tf2ir.ir.terms import Term

_METHODS = {"ResizeBilinear": "linear", "ResizeBicubic": "cubic", "ResizeNearestNeighbor": "nearest"}


def resize_op(node: TensorFlowNode, sizes: Sequence[Dim]) -> ops.Resize:
    """Read the resize that a node is, or is the gradient of."""
    corners, half_pixel = node.flag("align_corners", False), node.flag("half_pixel_centers", False)
    require(not (corners and half_pixel), "align_corners and half_pixel_centers must not both be set")
    coordinates = "align_corners" if corners else "half_pixel" if half_pixel else "asymmetric"
    return ops.Resize(_METHODS[node.op.removesuffix("Grad")], coordinates, tuple(sizes), "NHWC")


@translates(*_METHODS)
def resize(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node) -> Node:
    x = x if node.op == "ResizeNearestNeighbor" else b.cast(x, np.float32)
    return b.apply(resize_op(node, dim_list(b, size, "the size", 2)), x)


@translates("AdjustContrastv2")
def adjust_contrast(b: FoldingBuilder, node: TensorFlowNode, x: Node, factor: Node) -> Node:
    require_float(x)
    mean = b.reduce("mean", x, [-3, -2])
    return b.add(b.mul(b.sub(x, mean), b.cast(b.reshape(factor, ()), x.dtype)), mean)


def _hue(b: FoldingBuilder, x: Node) -> tuple[Term, Term, Term]:
    """The hue in sixths of a turn, the highest channel, and how far the lowest is below it."""
    require_float(x)
    red, green, blue = Term(b, b.widened(x)).columns(3, "the images")
    highest = red.apply("max", green).apply("max", blue)
    spread = highest - red.apply("min", green).apply("min", blue)
    others = (green == highest).choose((blue - red) / spread + 2, (red - green) / spread + 4)
    hue = (spread > 0).choose((red == highest).choose((green - blue) / spread, others), 0)
    return (hue < 0).choose(hue + 6, hue), highest, spread


def _colours(b: FoldingBuilder, hue: Term, highest: Term, spread: Term, dtype: DType) -> Node:
    shares = abs(hue - 3) - 1, 2 - abs(hue - 2), 2 - abs(hue - 4)
    share = Term(b, b.concat([each.node for each in shares], -1)).apply("clip", 0, 1)
    return (highest - spread + spread * share).astype(dtype).node


@translates("RGBToHSV")
def to_hsv(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    hue, highest, spread = _hue(b, x)
    return b.cast(
        b.concat([y.node for y in (hue / 6, (highest > 0).choose(spread / highest, 0), highest)], -1), x.dtype
    )


@translates("HSVToRGB")
def from_hsv(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_float(x)
    hue, saturation, highest = Term(b, b.widened(x)).columns(3, "the images")
    return _colours(b, hue * 6, highest, saturation * highest, x.dtype)


@translates("AdjustHue")
def adjust_hue(b: FoldingBuilder, node: TensorFlowNode, x: Node, delta: Node) -> Node:
    hue, highest, spread = _hue(b, x)
    return _colours(b, (hue + Term(b, scalar(b, delta, hue.node.dtype)) * 6) % 6, highest, spread, x.dtype)


@translates("AdjustSaturation")
def adjust_saturation(b: FoldingBuilder, node: TensorFlowNode, x: Node, factor: Node) -> Node:
    hue, highest, spread = _hue(b, x)
    saturation = (highest > 0).choose(spread / highest, 0) * scalar(b, factor, hue.node.dtype)
    return _colours(b, hue, highest, saturation.apply("clip", 0, 1) * highest, x.dtype)
