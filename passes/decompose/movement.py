"""Ops that move elements."""

from dataclasses import replace

from tf2ir.ir import Builder, Node, TensorType, ops
from tf2ir.ir.ops.base import inverse
from tf2ir.ir.window import reorder
from tf2ir.passes.decompose.table import decomposes


@decomposes("depth_to_space", composite=True, exact_in_half=True)
def _depth_to_space(b: Builder, op: ops.DepthToSpace, x: Node) -> Node:
    image, block = b.transpose(x, reorder(op.layout, "NHWC")), op.block
    batch, height, width, depth = image.shape
    channels = depth // block**2
    blocks = b.transpose(b.reshape(image, (batch, height, width, block, block, channels)), (0, 1, 3, 2, 4, 5))
    return b.transpose(b.reshape(blocks, (batch, height * block, width * block, channels)), reorder("NHWC", op.layout))


@decomposes("space_to_depth", composite=True, exact_in_half=True)
def _space_to_depth(b: Builder, op: ops.SpaceToDepth, x: Node) -> Node:
    image, block = b.transpose(x, reorder(op.layout, "NHWC")), op.block
    batch, height, width, channels = image.shape
    rows, columns = height // block, width // block
    blocks = b.transpose(b.reshape(image, (batch, rows, block, columns, block, channels)), (0, 1, 3, 2, 4, 5))
    return b.transpose(b.reshape(blocks, (batch, rows, columns, channels * block**2)), reorder("NHWC", op.layout))


@decomposes("pad", exact_in_half=True)
def _mirror_pad(b: Builder, op: ops.Pad, x: Node) -> Node | None:
    if op.mode == "constant":
        return None
    edge = int(op.mode == "reflect")
    for axis, (low, high) in enumerate(op.pads):
        before = [b.slice_axis(x, axis, low - 1 + edge, low, -1)] if low != 0 else []
        after = [b.slice_axis(x, axis, x.shape[axis] - 1 - edge, high, -1)] if high != 0 else []
        x = b.concat([*before, x, *after], axis)
    return x


def scatter_along_first_axis(
    b: Builder, op: ops.Scatter, result: TensorType, x: Node, indices: Node, updates: Node
) -> Node | None:
    """The rule for a back end that scatters only rows."""
    if op.axis == 0:
        return None
    order = (op.axis, *(axis for axis in range(x.rank) if axis != op.axis))
    rows = b.apply(replace(op, axis=0), b.transpose(x, order), indices, b.transpose(updates, order))
    return b.transpose(rows, inverse(order))
