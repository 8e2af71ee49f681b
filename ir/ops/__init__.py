"""The ops of the IR."""

from tf2ir.ir.ops.arithmetic import (
    Bitcast,
    Cast,
    Dot,
    Elementwise,
    FakeQuantize,
    Norm,
    Normalize,
    Reduce,
    RmsNormalize,
    Softmax,
)
from tf2ir.ir.ops.attention import Attention
from tf2ir.ir.ops.base import AxisRule, Op
from tf2ir.ir.ops.control import If, Result, Scan, While
from tf2ir.ir.ops.leaves import Constant, Dims, Input, Iota
from tf2ir.ir.ops.movement import Broadcast, Concat, DynamicBroadcast, Gather, Pad, Reshape, Slice, Transpose
from tf2ir.ir.ops.quantized import Dequantize, Quantize, Quantized, Requantize
from tf2ir.ir.ops.selection import BindSize, Cumulate, NonMaxSuppression, NonZero, Scatter, TopK
from tf2ir.ir.ops.sequences import Fft, Recurrent
from tf2ir.ir.ops.spatial import Conv, DepthToSpace, Pool, Resize, SpaceToDepth

__all__ = [
    "ALL_OPS",
    "Attention",
    "AxisRule",
    "BindSize",
    "Bitcast",
    "Broadcast",
    "Cast",
    "Concat",
    "Constant",
    "Conv",
    "Cumulate",
    "DepthToSpace",
    "Dequantize",
    "Dims",
    "Dot",
    "DynamicBroadcast",
    "Elementwise",
    "FakeQuantize",
    "Fft",
    "Gather",
    "If",
    "Input",
    "Iota",
    "NonMaxSuppression",
    "NonZero",
    "Norm",
    "Normalize",
    "Op",
    "Pad",
    "Pool",
    "Quantize",
    "Quantized",
    "Recurrent",
    "Reduce",
    "Requantize",
    "Reshape",
    "Resize",
    "Result",
    "RmsNormalize",
    "Scan",
    "Scatter",
    "Slice",
    "Softmax",
    "SpaceToDepth",
    "TopK",
    "Transpose",
    "While",
]

CORE_OPS: tuple[type[Op], ...] = (
    *(Input, Constant, Dims, Iota),
    *(Elementwise, Cast, FakeQuantize, Reduce, Normalize, Softmax, Dot),
    *(Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather),
    *(Conv, Pool, Resize, DepthToSpace, SpaceToDepth),
)
"""A conv net without control flow or quantized arithmetic needs only these."""

ALL_OPS: tuple[type[Op], ...] = (
    *CORE_OPS,
    *(Scan, While, If, Result, Recurrent, Fft, Attention, RmsNormalize),
    *(TopK, NonZero, NonMaxSuppression, Scatter, Cumulate, BindSize, DynamicBroadcast),
    *(Quantize, Dequantize, Requantize, Quantized, Bitcast),
)

DATA_MOVERS = frozenset(op.mnemonic for op in ALL_OPS if op.moves_data)
"""The `Node.kind` of each op that only moves data."""
