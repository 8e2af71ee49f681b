"""Rules for the dtypes that LiteRT's kernels lack. Most of them have only float32, int32 and int64."""

from dataclasses import replace

import numpy as np

from tf2ir.export.size_operands import INT32, INT64
from tf2ir.export.target_ops import MAX_SHARED_ELEMENTS
from tf2ir.export.tflite.lowering import DOUBLE, FLOAT, HALF, QUANTIZED, LiteLowering, is_half_layer
from tf2ir.ir import Node, TensorType, ops, patterns
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.graph import kind_of
from tf2ir.ir.ops.control import Control
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.decompose.driver import computed_in
from tf2ir.passes.rounding import LARGEST_CANCELLED

_KEEP_THEIR_DTYPES = (Control, ops.Cast, ops.Bitcast, ops.Requantize, ops.Quantized, ops.Quantize, ops.Dequantize)
_PICKS = ("max", "min", "clip", "select")
_DISCONTINUOUS = ("floor", "ceil", "round", "sign", "mod", "top_k")
_KEEP_RELATIVE_ERRORS = ("mul", "div", "exp", "sqrt", "rsqrt", "neg", "abs", "fft")

_IN_FLOAT32 = Remedy(
    "compute it in float32 in the model; if it is a layer, convert with ", Option("precision", "float32")
)


def in_native_dtype(b: LiteLowering, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    if not operands or isinstance(op, _KEEP_THEIR_DTYPES):
        return None
    dtype = operands[-1 if op == ops.Elementwise("select") else 0].dtype
    if dtype in (FLOAT, INT32):
        return None
    if dtype == HALF:
        return _half(b, op, result, *operands)
    if dtype == DOUBLE:
        return _double(b, op, result, *operands)
    if dtype == np.uint64:
        return b.refused(result, "kernels for uint64", Remedy("compute in int64 in the model"))
    if (wide := _working_dtype(op, dtype)) == dtype:
        return None
    if op == ops.Elementwise("select"):
        return b.cast(b.apply(op, operands[0], *(b.cast(x, wide) for x in operands[1:])), dtype)
    return computed_in(wide, b, op, result, *operands)


def _working_dtype(op: ops.Op, dtype: DType) -> DType:
    """LiteRT takes narrow integers to be quantized, so it can only pick from them."""
    if dtype.kind == "b" or isinstance(op, ops.Conv):
        return dtype
    match op:
        case ops.Elementwise(function):
            only_picks = function in _PICKS
        case ops.Reduce(kind):
            only_picks = kind in _PICKS or (kind.startswith("arg") and dtype.itemsize == 1)
        case _:
            only_picks = op.moves_data or isinstance(op, ops.Pool | ops.Resize)
    if only_picks and dtype in QUANTIZED:
        return dtype
    return INT32 if np.can_cast(dtype, INT32) else INT64


def _half(b: LiteLowering, op: ops.Op, result: TensorType, *operands: Node) -> Node:
    """Compute in float32. The cast back is not written if all its readers can do without the rounding."""
    op = replace(op, dtype=None) if isinstance(op, ops.Conv) else op
    wide = b.results(b.apply(op, *map(b.widened, operands)))
    found = [b.cast(y, wanted.dtype) for y, wanted in zip(wide, result.tensors, strict=True)]
    if op.moves_data and b.unrounded.isdisjoint(operands):
        b.in_float32[found[0]] = wide[0]
    return b.pack(found) if len(found) > 1 else found[0]


def _may_stay_unrounded(b: LiteLowering) -> bool:
    """The last bits of float16 are unspecified after a layer's sum, and do not count right before one.

    Adding a large constant is a way to round, though.
    """
    node = b.source
    if node.kind in ("add", "sub", "mul"):
        constants = (x.constant for x in node.operands if x.constant is not None)
        if any(np.abs(constant).max(initial=0) > LARGEST_CANCELLED for constant in constants):
            return False
    users = b.graph.users[node]
    return node in b.after_half_layers or (node.kind == "cast" and bool(users) and all(map(is_half_layer, users)))


def _double(b: LiteLowering, op: ops.Op, result: TensorType, *operands: Node) -> Node:
    """Refuse, unless the model casts the result back to float32, in which it is then as good as any other.

    That holds for ops that keep relative errors small, and for one last sum. A spectrogram's transform passes too: its
    error stays far below the noise of 16-bit audio.
    """
    node = b.refused(result, "kernels for float64", _IN_FLOAT32)
    function = kind_of(op)
    is_sum, follows_sum = function in ("add", "sub"), not b.summed.isdisjoint(operands)
    if op.moves_data or ((is_sum or function in _KEEP_RELATIVE_ERRORS) and not follows_sum):
        narrow = [_narrowed(b, x) for x in operands]
        if all(narrow):
            b.in_float32[node] = b.apply(op, *filter(None, narrow))
            b.summed.update([node] if is_sum or follows_sum else [])
    return node


def _narrowed(b: LiteLowering, x: Node) -> Node | None:
    if x.dtype != DOUBLE:
        return x
    if x.constant is None:
        return b.in_float32.get(x)
    with np.errstate(all="ignore"):
        narrow = x.constant.astype(FLOAT)
    return b.constant(narrow) if np.allclose(narrow, x.constant, 1e-7, 0) else None


def cast(b: LiteLowering, op: ops.Cast, result: TensorType, x: Node) -> Node:
    if np.uint64 in (x.dtype, op.dtype):
        return b.refused(result, "cast for uint64", Remedy("compute in int64 in the model"))
    if op.dtype == FLOAT and x in b.in_float32 and not (x in b.unrounded and _is_discontinuous(b.source)):
        return b.in_float32[x]
    if x.dtype == HALF and x.constant is not None:
        return b.cast(b.op("DEQUANTIZE", TensorType(FLOAT, x.shape), x), op.dtype)
    y = b.op("CAST", result, x)
    if (x.dtype, op.dtype) == (FLOAT, HALF) and _may_stay_unrounded(b):
        b.in_float32[y] = x
        b.unrounded.add(y)
    elif op.dtype == DOUBLE:
        b.in_float32[y] = b.cast(x, FLOAT)
    return y


def bitcast(b: LiteLowering, op: ops.Bitcast, result: TensorType, x: Node) -> Node:
    return b.op("BITCAST", result, x)


def _is_discontinuous(node: Node) -> bool:
    return node.kind in _DISCONTINUOUS or node.type.tensors[0].dtype.kind != "f"


def keeps_stored_dtype(node: Node) -> bool:
    """Whether a node widens a weight, which stays narrow in the file."""
    if not isinstance(node.op, ops.Cast | ops.Dequantize) or (stored := node.operands[0].constant) is None:
        return False
    is_stored = stored.dtype == HALF if isinstance(node.op, ops.Cast) else stored.dtype in QUANTIZED
    return is_stored and node.dtype == FLOAT and stored.size > MAX_SHARED_ELEMENTS


_DIVIDEND, _DIVISOR = patterns.anything(), patterns.anything()
_FLOOR_DIV = patterns.op("cast", patterns.op("floor", patterns.op("div", _DIVIDEND, _DIVISOR)))


def floor_div(b: LiteLowering, op: ops.Cast, result: TensorType, x: Node) -> Node | None:
    """FLOOR_DIV divides float32 values in float64."""
    if (x.dtype, op.dtype) != (DOUBLE, FLOAT) or not (found := _FLOOR_DIV.match(b.source)):
        return None
    operands = []
    for wide in (found[_DIVIDEND], found[_DIVISOR]):
        if wide.kind == "cast" and wide.operands[0].dtype == FLOAT:
            operands.append(b.lowered[wide.operands[0]])
        elif wide.constant is not None and np.array_equal(wide.constant.astype(FLOAT), wide.constant):
            operands.append(b.constant(wide.constant, FLOAT))
    return b.op("FLOOR_DIV", result, *operands) if len(operands) == 2 else None
