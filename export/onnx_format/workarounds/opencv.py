"""Workarounds for valid ONNX that OpenCV's dnn module gets wrong or cannot run.

An `Identity` keeps OpenCV from fusing two ops, and costs nothing elsewhere.
"""

import numpy as np

from tf2ir.export.onnx_format.elementwise import cast
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.ranges import Basis
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.onnx_format.refusals import ANY_OP, refuse_wide_unsigned, refuses
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.ops.base import with_item
from tf2ir.passes.rules import Engine, Scope

OPENCV = Engine("OpenCV", "5.1")

switch, rule = OPENCV.switch, OPENCV.rule
switch("name_cell_outputs", "A name for each output of `LSTM`, `GRU` and `RNN`", "Fails on an empty name")
switch("copy_loop_operands", "A copy into each loop, and `Identity` out of it", "Overwrites its first values, or fails")
switch(
    "keep_first_values",
    "An unread `Shape`, at the end of the graph, of each first value of a `Loop` that may not run",
    "Gives the value itself as the result, and then reuses its memory",
)
switch("scalar_iteration", "`Reshape` of the iteration's number", "Makes it a matrix")
switch(
    "reshape_in_subgraph", "`Reshape` at the end of a subgraph with a conv or a pool", "Leaves its channels in blocks"
)
switch("pad_in_int32", "`Pad` of int8 in int32", "Gets a negative fill wrong", i8="Pad")
switch("unsigned_weights", "int8 weights as uint8, 128 higher", "Fuses their layers, and then loses a tensor")
switch("xor_for_bools", "`Xor` to compare bools", "Has no `Equal` for them")
switch("move_empty_boxes", "Distant boxes in place of those without an area", "Takes any two of them to overlap")
switch("keep_no_box", "An infinite threshold for scores, where no box is to be kept", "Takes a limit of 0 for none")
switch("loop_for_masked_lstm", "A `Loop` for an LSTM with a mask", "Ignores `sequence_lens`", Scope.TARGET)
refuses(OPENCV, ANY_OP, "uint32 or uint64")(refuse_wide_unsigned)


@refuses(OPENCV, "LSTM", "an LSTM with a mask")
def refuse_masked_lstm(b: OnnxLowering, op: Native, node: Node) -> bool:
    """Ignores `sequence_lens`."""
    return node in b.facts.masked_layers


@rule("Mul", "`Identity` between `HardSigmoid` and a product")
def separate_gate(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Takes `y * hard_sigmoid(x)` for the hard swish of `x`."""
    for place, x in enumerate(operands):
        if op_name(x) == "HardSigmoid":
            return b.written(op, *with_item(operands, place, b.copied(x)))
    return None


@rule(("Tanh", "Add"), "`Identity` in what looks like a part of a mish or a gelu")
def separate_lookalikes(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Fuses them without a check that each `x` is the same tensor."""
    has_one = any(x.scalar == 1 for x in operands)
    parts = ("Softplus", "Log") if op.name == "Tanh" else ("Erf", "Tanh") if has_one else ()
    for place, x in enumerate(operands):
        if op_name(x) in parts and not b.source.kind.startswith("gelu"):
            return b.written(op, *with_item(operands, place, b.copied(x)))
    return None


@rule("Add", "`Identity` between a conv and a sum that broadcasts")
def separate_broadcast_sum(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Fuses the sum into the conv, and then fails on its shape."""
    for place, x in enumerate(operands):
        other = operands[1 - place]
        if op_name(x) == "Conv" and other.constant is None and other.shape != x.shape:
            return b.written(op, *with_item(operands, place, b.copied(x)))
    return None


@rule("QuantizeLinear", "`Identity` after a quantized `Sub` or `LeakyRelu`")
def separate_quantized(b: OnnxLowering, op: Native, result: TensorType, x: Node, *rest: Node) -> Node | None:
    """Fuses them into an integer `Add` or `Relu`."""
    is_fused = op_name(x) in ("Sub", "LeakyRelu") and all(op_name(y) == "DequantizeLinear" for y in x.operands)
    return b.written(op, b.copied(x), *rest) if is_fused else None


@rule(ops.Cast, "The low bits of an integer, before a `Cast` to a dtype that may not hold it")
def wrap_before_cast(b: OnnxLowering, op: ops.Cast, result: TensorType, x: Node) -> Node | None:
    """Saturates where integers wrap."""
    if x.dtype.kind not in "iu" or op.dtype.kind not in "iu" or np.can_cast(x.dtype, op.dtype):
        return None
    values, limits = b.facts.ranges.held(x), np.iinfo(op.dtype)
    if limits.bits > 16 and (op.dtype != np.int32 or x.dtype != np.int64 or values.fits(op.dtype)):
        return None
    if (values.basis == Basis.PROOF and values.fits(op.dtype)) or x.dtype in (np.uint32, np.uint64):
        return None
    wide = b.cast(x, np.int32 if x.dtype.itemsize < 4 else x.dtype)
    raised = b.sub(wide, int(limits.min)) if limits.min else wide
    if b.runs("BitwiseAnd", wide.dtype):
        kept = b.elementwise("bit_and", raised, 2**limits.bits - 1)
    else:
        kept = b.elementwise("mod", raised, 2**limits.bits)
    return cast(b, op, result, b.add(kept, int(limits.min)) if limits.min else kept)
