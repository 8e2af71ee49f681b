"""Convs with fewer outputs than ONNX Runtime computes at a time."""

import math
from functools import reduce

import numpy as np

from tf2ir.export.onnx_format.convs import are_static_pads
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, Window, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.rewriting import Rewriter
from tf2ir.ir.tensor_type import Shape, static, static_shape
from tf2ir.passes.layout.choices import typical
from tf2ir.passes.rounding import Rounding

BLOCK = 16
_MULTIPLICATION_NS, _SLICED_ELEMENT_NS, _NODE_NS = 0.007, 0.4, 600
_LARGEST_SHARE = 0.7
"""Of the plain conv's time, since the estimate is rough, and processors with blocks of 8 gain less."""
_MOST_SEGMENTS, _MOST_COLOURS, _LONGEST_ACTIVATION = 32, 4, 4


def is_plain_conv(op: ops.Conv, result: TensorType, kernel: Node) -> bool:
    """Whether it is a float32 conv of constant weights, and not a transposed one."""
    is_forward = op.batch_groups == 1 and set(op.window.input_dilations) == {1}
    return is_forward and kernel.constant is not None and result.dtype == kernel.dtype == np.float32


def taps_as_channels(
    rounding: Rounding, b: Rewriter, op: ops.Conv, result: TensorType, data: Node, kernel: Node
) -> Node | None:
    """A conv with few outputs takes as long as one with a whole block of them.

    So the kernel is cut into segments along an axis, each segment gets outputs of its own, and those are summed, each
    shifted by the segment's place.
    """
    size, is_narrow = static_shape(kernel.shape), 0 < static(kernel.shape[0]) <= BLOCK // 2
    if not is_narrow or op.groups != 1 or result.rank > 4 or not is_plain_conv(op, result, kernel) or result.is_empty:
        return None
    if not all(map(are_static_pads, op.window.pads)) or not rounding.may_reassociate(b.source, b.source):
        return None
    if op.window == Window.of(2, pads=[(1, 1)] * 2) and _ends_a_decoder(data, size):
        return None
    cuts = [
        (axis, count, reach // stride)
        for axis, (stride, dilation) in enumerate(zip(op.window.strides, op.window.dilations, strict=True), 2)
        for count in range(2, _MOST_SEGMENTS + 1)
        if size[axis] % count == 0 and (reach := size[axis] // count * dilation) % stride == 0
    ]
    best = min(cuts, key=lambda cut: _nanoseconds(result.shape, size, *cut), default=None)
    if not best or _nanoseconds(result.shape, size, *best) > _LARGEST_SHARE * _nanoseconds(result.shape, size, 2, 1, 0):
        return None
    (axis, count, shift), outputs = best, size[0]
    b.guards.at_least(result.shape[axis], 0, "the kernel must fit the data")
    assert kernel.constant is not None
    sums = b.apply(op, data, b.constant(np.concatenate(np.split(kernel.constant, count, axis))))
    zeros: Shape = (0,) * result.rank
    starts = (with_item(with_item(zeros, 1, place * outputs), axis, place * shift) for place in range(count))
    return reduce(b.add, (b.slice(sums, start, result.shape) for start in starts))


def _ends_a_decoder(x: Node, kernel: tuple[int, ...]) -> bool:
    """Whether a conv makes a picture of the result of a transposed conv, which is not in blocks."""
    for _ in range(_LONGEST_ACTIVATION):
        if op_name(x) == "ConvTranspose" or (isinstance(x.op, ops.Conv) and set(x.op.window.input_dilations) != {1}):
            return kernel[0] <= _MOST_COLOURS and kernel[2:] == (3, 3)
        if not x.operands or x.operands[0].type != x.type or x.kind == "conv" or op_name(x) == "Conv":
            break
        x = x.operands[0]
    return False


def as_transposed(b: OnnxLowering, op: Native, result: TensorType, x: Node, kernel: Node, *bias: Node) -> Node | None:
    """`ConvTranspose` gives each tap outputs of its own too, and needs no copy into blocks."""
    window, weights = op.attributes, kernel.constant
    if weights is None or result.dtype != np.float32 or not _ends_a_decoder(x, weights.shape):
        return None
    if [window.get(name) for name in ("group", "strides", "dilations", "pads")] != [1, (1, 1), (1, 1), (1, 1, 1, 1)]:
        return None
    flipped = b.constant(np.flip(weights, (2, 3)).swapaxes(0, 1))
    return b.written(Native("ConvTranspose", result, window, op.absent), x, flipped, *bias)


def _nanoseconds(result: Shape, kernel: tuple[int, ...], axis: int, count: int, shift: int) -> float:
    """The time of a conv whose kernel is cut into `count` segments, whose sums lie `shift` elements apart."""
    channels = kernel[0] * count
    pixels = typical(product(with_item(result, axis, result[axis] + (count - 1) * shift)[2:]))
    lanes = (math.ceil(channels / BLOCK) + 0.5) * BLOCK  # Loading the data takes as long as half a block.
    multiplications = lanes * math.prod(kernel[1:]) / count
    return pixels * (multiplications * _MULTIPLICATION_NS + channels * _SLICED_ELEMENT_NS) + 2 * count * _NODE_NS
