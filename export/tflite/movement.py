"""Rules for the ops that make or move elements."""

import numpy as np

from tf2ir.export.size_operands import INT32
from tf2ir.export.target_ops import op_name
from tf2ir.export.tflite.lowering import FLOAT, QUANTIZED, LiteLowering, is_weight
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.tensor_type import static_shape
from tf2ir.passes.constants import collapsed
from tf2ir.runtime.reference import evaluate


def move_stored_weights(b: LiteLowering, op: ops.Op, result: TensorType, x: Node) -> Node | None:
    """Move weights before they are dequantized, which delegates then do once, when they load the file."""
    if x.constant is not None or not is_weight(x) or op.symbolic_dims():
        return None
    stored, shape = np.asarray(x.operands[0].constant), static_shape(x.shape)
    if (qparams := b.qparams.get(x.operands[0])) is None:
        return b.cast(b.constant(evaluate(op, [stored])), FLOAT)
    integers, *parameters = (evaluate(op, [np.broadcast_to(y, shape)]) for y in (stored, *qparams.arrays(x.rank)))
    return b.apply(ops.Dequantize(), b.constant(integers), *(b.constant(collapsed(y)) for y in parameters))


def iota(b: LiteLowering, op: ops.Iota, result: TensorType) -> Node:
    bounds = (b.integers(bound) for bound in (0, op.length, 1))
    return b.cast(b.op("RANGE", TensorType(INT32, result.shape), *bounds), result.dtype)


def reshape(b: LiteLowering, op: ops.Reshape, result: TensorType, x: Node) -> Node:
    if op_name(x) == "RESHAPE" and b.qparams.get(x) is b.qparams.get(x.operands[0]):
        return b.reshape(x.operands[0], op.shape)
    return b.moving("RESHAPE", result, x, b.new_shape(op.shape))


def transpose(b: LiteLowering, op: ops.Transpose, result: TensorType, x: Node) -> Node:
    moved = [axis for axis in op.order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return b.reshape(x, result.shape)
    return b.moving("TRANSPOSE", result, x, b.integers(op.order))


def broadcast(b: LiteLowering, op: ops.Op, result: TensorType, x: Node) -> Node:
    if x.type.size == 1 and x.dtype not in QUANTIZED:
        return b.op("FILL", result, b.integers(result.shape), b.reshape(x, ()))
    return b.moving("BROADCAST_TO", result, x, b.integers(result.shape))


def slice_(b: LiteLowering, op: ops.Slice, result: TensorType, x: Node) -> Node:
    cuts = list(zip(x.shape, op.starts, op.sizes, op.steps, strict=True))
    if backward := [axis for axis, step in enumerate(op.steps) if step < 0]:
        for axis in backward:  # The kernel takes only neighbouring axes together.
            x = b.moving("REVERSE_V2", x.type, x, b.integers([axis]))
        starts = [length - 1 - start if step < 0 else start for length, start, _, step in cuts]
        return b.slice(x, starts, op.sizes, list(map(abs, op.steps)))
    # SLICE makes its result a dynamic tensor if any size is dynamic, and no delegate takes those.
    if set(op.steps) == {1} and x.type.is_static and not op.symbolic_dims():
        return b.moving("SLICE", result, x, b.integers(op.starts), b.integers(op.sizes))
    to_end = [step == 1 and start + size == length for length, start, size, step in cuts]
    ends = [0 if is_open else start + size * step for is_open, (_, start, size, step) in zip(to_end, cuts, strict=True)]
    mask = sum(is_open << axis for axis, is_open in enumerate(to_end))
    return b.moving("STRIDED_SLICE", result, x, *map(b.integers, (op.starts, ends, op.steps)), end_mask=mask)


def pad(b: LiteLowering, op: ops.Pad, result: TensorType, x: Node) -> Node:
    """PADV2 becomes PAD later, once the zero point is known."""
    if x.type.size == 0 and op.mode == "constant":
        return b.filled(op.value, x.dtype, result.shape)
    if op.mode != "constant":
        return b.moving("MIRROR_PAD", result, x, b.integers(op.pads), mode=op.mode.upper())
    return b.moving("PADV2", result, x, b.integers(op.pads), b.constant(op.value, x.dtype))


def concat(b: LiteLowering, op: ops.Concat, result: TensorType, *operands: Node) -> Node:
    parts = [x for x in operands if x.shape[op.axis] != 0] or operands[:1]
    if len(parts) == 1 and parts[0].shape == result.shape:
        return parts[0]
    return b.moving("CONCATENATION", result, *parts, axis=op.axis)


def gather(b: LiteLowering, op: ops.Gather, result: TensorType, x: Node, indices: Node) -> Node:
    """The indices may have any rank."""
    return b.moving("GATHER", result, x, indices, axis=op.axis)


def blocks(b: LiteLowering, op: ops.DepthToSpace | ops.SpaceToDepth, result: TensorType, x: Node) -> Node | None:
    is_native = op.block > 1 and op.layout == "NHWC" and x.dtype not in (bool, np.int16)
    return b.moving(op.mnemonic.upper(), result, x, block_size=op.block) if is_native else None
