"""Rules for the ops that compute on elements or along axes."""

import math

import numpy as np

from tf2ir.export.size_operands import INT32, INT64, without_leading_ones
from tf2ir.export.target_ops import op_name
from tf2ir.export.tflite.lowering import BOOL, FLOAT, QUANTIZED, LiteLowering, is_weight
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.dims import at_least, product
from tf2ir.ir.terms import Term
from tf2ir.runtime.reference.arithmetic import extreme
from tf2ir.wire.tflite_schema import LIMITS

_FLOATS, _NUMBERS = (FLOAT,), (FLOAT, INT32, INT64)
_SAME_NAME = "abs ceil cos elu exp floor gelu hard_swish log pow round rsqrt sign sin sqrt tanh"

FUNCTIONS = {
    **{name: (name.upper(), _FLOATS) for name in _SAME_NAME.split()},
    **{name: (name.upper(), _NUMBERS) for name in ("add", "sub", "mul", "neg")},
    **{name: (name.upper(), _NUMBERS) for name in ("less", "less_equal", "greater", "greater_equal")},
    **{name: (name.upper(), (*_NUMBERS, BOOL)) for name in ("equal", "not_equal")},
    **{name: (f"LOGICAL_{name.upper()}", (BOOL,)) for name in ("and", "or", "not")},
    "max": ("MAXIMUM", (*_NUMBERS, *QUANTIZED)),
    "min": ("MINIMUM", (*_NUMBERS, *QUANTIZED)),
    "select": ("SELECT_V2", (*_NUMBERS, *QUANTIZED, BOOL)),
    "div": ("DIV", (FLOAT, INT32)),
    "mod": ("FLOOR_MOD", _NUMBERS),
    "bit_xor": ("BITWISE_XOR", (INT32,)),
    "sigmoid": ("LOGISTIC", _FLOATS),
    "gelu_tanh": ("GELU", _FLOATS),
}
"""Each function's op, and the dtypes in which that computes on plain numbers."""

_ACTIVATIONS = {limits: name for name, limits in LIMITS.items() if name != "NONE"}
MOST_MATMUL_AXES = 5
_QUOTIENT_ESTIMATES = 3


def elementwise(b: LiteLowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    name, dtypes = FUNCTIONS.get(op.function, ("", ()))
    if operands[-1].dtype not in dtypes:
        return None
    options = {"approximate": True} if op.function == "gelu_tanh" else {}
    return b.moving(name, result, *shortened(b, *operands), **options)


def shortened(b: LiteLowering, *operands: Node) -> list[Node]:
    return without_leading_ones(b, operands, list(map(is_weight, operands)))


def activation(b: LiteLowering, op: ops.Elementwise, result: TensorType, x: Node, *bounds: Node) -> Node | None:
    """A clip that has a name, under which it can be fused into the op before it."""
    limits = tuple(bound.scalar for bound in bounds) or (0, math.inf)
    if x.shape != result.shape:
        return None
    if x.dtype == FLOAT:
        return next((b.op(name, result, x) for known, name in _ACTIVATIONS.items() if known == limits), None)
    if qparams := b.qparams.get(x):
        whole = qparams.of(x.dtype, qparams.scale, qparams.zero_point)
        if limits == (whole.low, whole.high):
            return x
        for reals, name in _ACTIVATIONS.items():
            if limits == ((narrowed := whole.between(*reals)).low, narrowed.high):
                return b.moving(name, result, x)
    return None


def hard_sigmoid(b: LiteLowering, op: ops.Elementwise, result: TensorType, x: Node) -> Node:
    return b.div(b.elementwise("clip", b.add(x, 3), 0, 6), 6)


def leaky_relu(b: LiteLowering, op: ops.Elementwise, result: TensorType, x: Node, slope: Node) -> Node | None:
    if x.shape != result.shape or not is_weight(slope):
        return None
    if slope.scalar is not None:
        return b.op("LEAKY_RELU", result, x, alpha=slope.scalar)
    return b.op("PRELU", result, *shortened(b, x, slope))


def atan2(b: LiteLowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node:
    """The kernel does not broadcast."""
    return b.op("ATAN2", result, *(b.broadcast(x, result.shape) for x in operands))


def int64_quotient(b: LiteLowering, op: ops.Elementwise, result: TensorType, left: Node, right: Node) -> Node | None:
    """DIV lacks int64, but FLOOR_MOD has it. Without its remainder, the dividend is an exact multiple.

    Each float32 estimate then gives 22 more bits of the quotient, and the last is exact.
    """
    if result.dtype != INT64:
        return None
    x, divisor = Term(b, left), Term(b, right)
    remainder = x % divisor
    is_floored = (remainder != 0) & ((x < 0) != (divisor < 0))
    rest, parts = x - is_floored.choose(remainder - divisor, remainder), []
    for _ in range(_QUOTIENT_ESTIMATES):
        parts.append((rest.astype(FLOAT) / divisor.astype(FLOAT)).apply("round").astype(INT64))
        rest = rest - parts[-1] * divisor
    total: Term = sum(parts[1:], parts[0])
    return total.node


def reduce(b: LiteLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node | None:
    if op.kind.startswith("arg"):
        return None if x.dtype == INT64 else index_of_extreme(b, op, result, x)
    name = op.kind.upper() if op.kind in ("sum", "mean") else f"REDUCE_{op.kind.upper()}"
    y = b.moving(name, result, x, b.integers(op.axes), keep_dims=True)
    count = product(x.shape[axis] for axis in op.axes)
    if op.kind in ("max", "min") and x.dtype == FLOAT and not at_least(count, 1):  # LiteRT's is the largest float.
        return (Term(b, b.integers(count)) > 0).choose(y, extreme(FLOAT, lowest=op.kind == "max")).node
    return y


def index_of_extreme(b: LiteLowering, op: ops.Reduce, result: TensorType, x: Node) -> Node:
    (axis,) = op.axes
    found = TensorType(INT64, (*x.shape[:axis], *x.shape[axis + 1 :]))
    name = "ARG_MAX" if op.kind == "argmax" else "ARG_MIN"
    return b.reshape(b.op(name, found, x, b.integers(axis), output_type="int64"), result.shape)


def softmax(b: LiteLowering, op: ops.Softmax, result: TensorType, x: Node) -> Node | None:
    if op.axis != x.rank - 1:
        return None
    return b.op("LOG_SOFTMAX", result, x) if op.log else b.op("SOFTMAX", result, x, beta=1)


def cumulate(b: LiteLowering, op: ops.Cumulate, result: TensorType, x: Node) -> Node | None:
    return b.op("CUMSUM", result, x, b.integers(op.axis)) if op.kind == "sum" else None


def dot(b: LiteLowering, op: ops.Dot, result: TensorType, left: Node, right: Node) -> Node:
    if left.shape[-1] == 0:
        return b.filled(0, result.dtype, result.shape)
    if result.dtype != FLOAT:
        return _sum_of_products(b, left, b.with_rank(right, left.rank))
    if right.rank == 2 and is_weight(right):
        return fully_connected(b, result, left, b.transpose(right, (1, 0)))
    return batch_matmul(b, result, left, right)


def _sum_of_products(b: LiteLowering, left: Node, right: Node) -> Node:
    rows = b.reshape(left, (*left.shape, 1))
    columns = b.reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    return b.reduce("sum", b.mul(rows, columns), [-2], keep_dims=False)


def fully_connected(
    b: LiteLowering, result: TensorType, x: Node, weights: Node, bias: Node | None = None, asymmetric: bool = False
) -> Node:
    """The weights have a row for each result."""
    return b.op("FULLY_CONNECTED", result, x, weights, bias, keep_num_dims=x.rank > 2, asymmetric=asymmetric)


def batch_matmul(b: LiteLowering, result: TensorType, left: Node, right: Node) -> Node:
    if left.rank > MOST_MATMUL_AXES:
        batch = result.shape[:-2]
        operands = (b.broadcast(x, (*batch, *x.shape[-2:])) for x in (left, right))
        left, right = (b.reshape(x, (product(batch), *x.shape[-2:])) for x in operands)
        flat = TensorType(result.dtype, (product(batch), *result.shape[-2:]))
        return b.reshape(batch_matmul(b, flat, left, right), result.shape)
    swap = (*range(right.rank - 2), right.rank - 1, right.rank - 2)
    if op_name(right) == "TRANSPOSE" and np.array_equal(right.operands[1].constant, swap):  # type: ignore[arg-type]
        return b.op("BATCH_MATMUL", result, left, right.operands[0], adj_y=True)
    return b.op("BATCH_MATMUL", result, left, right)
