"""The ops of the IR."""

from tf2ir.ir.ops.arithmetic import Cast, Dot, Elementwise, FakeQuantize, Normalize, Reduce, Softmax
from tf2ir.ir.ops.base import AxisRule, Op
from tf2ir.ir.ops.leaves import Constant, Dims, Input, Iota
from tf2ir.ir.ops.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from tf2ir.ir.ops.spatial import Conv, DepthToSpace, Pool, Resize, SpaceToDepth

__all__ = [
    "ALL_OPS",
    "AxisRule",
    "Broadcast",
    "Cast",
    "Concat",
    "Constant",
    "Conv",
    "DepthToSpace",
    "Dims",
    "Dot",
    "Elementwise",
    "FakeQuantize",
    "Gather",
    "Input",
    "Iota",
    "Normalize",
    "Op",
    "Pad",
    "Pool",
    "Reduce",
    "Reshape",
    "Resize",
    "Slice",
    "Softmax",
    "SpaceToDepth",
    "Transpose",
]

ALL_OPS: tuple[type[Op], ...] = (
    *(Input, Constant, Dims, Iota),
    *(Elementwise, Cast, FakeQuantize, Reduce, Normalize, Softmax, Dot),
    *(Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather),
    *(Conv, Pool, Resize, DepthToSpace, SpaceToDepth),
)
