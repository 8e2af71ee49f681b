"""The reference kernel of each op that has no body."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, static, static_shape
from tf2ir.runtime.reference import arithmetic, attention, movement, quantized, resize, selection, sequences, windows

KERNELS: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Constant: lambda op: op.value,
    ops.Dims: lambda op: np.array(static_shape(op.values), np.int64).astype(op.type.dtype).reshape(op.type.shape),
    ops.Iota: lambda op: np.arange(static(op.length)).astype(op.dtype),
    ops.Elementwise: arithmetic.elementwise,
    ops.Cast: lambda op, x: x.astype(op.dtype),
    ops.Bitcast: lambda op, x: x.view(op.dtype),
    ops.FakeQuantize: arithmetic.fake_quantize,
    ops.Reduce: arithmetic.reduce,
    ops.Normalize: arithmetic.normalize,
    ops.RmsNormalize: arithmetic.normalize,
    ops.Attention: attention.attention,
    ops.Softmax: arithmetic.softmax,
    ops.Dot: arithmetic.dot,
    ops.Reshape: lambda op, x: x.reshape(op.shape),
    ops.Transpose: lambda op, x: x.transpose(op.order),
    ops.Broadcast: lambda op, x: np.broadcast_to(x, op.shape),
    ops.DynamicBroadcast: lambda op, x: np.broadcast_to(x, op.shape),
    ops.Slice: movement.slice_,
    ops.Pad: movement.pad,
    ops.Concat: lambda op, *parts: np.concatenate(parts, op.axis),
    ops.Gather: movement.gather,
    ops.Conv: windows.conv,
    ops.Pool: windows.pool,
    ops.Resize: resize.resize,
    ops.DepthToSpace: movement.depth_to_space,
    ops.SpaceToDepth: movement.space_to_depth,
    ops.Result: lambda op, results: results[op.index],
    ops.Recurrent: sequences.recurrent,
    ops.Fft: sequences.fft,
    ops.TopK: selection.top_k,
    ops.NonZero: lambda op, x: np.argwhere(x).astype(np.int64, copy=False),
    ops.NonMaxSuppression: selection.non_max_suppression,
    ops.Scatter: selection.scatter,
    ops.Cumulate: selection.cumulate,
    ops.BindSize: selection.bind_size,
    ops.Quantize: quantized.quantize,
    ops.Dequantize: quantized.dequantize,
    ops.Requantize: quantized.requantize,
    ops.Quantized: quantized.quantized,
}


def evaluate(op: ops.Op, operands: Sequence[Array]) -> Array:
    """The result of an op whose sizes are all known. It may be a view of an operand, or a tuple of results."""
    with np.errstate(all="ignore"):
        result = KERNELS[type(op)](op, *operands)
    return cast(Array, result) if isinstance(result, tuple) else np.asarray(result)
