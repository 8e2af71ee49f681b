"""Rules for ops that compute on elements or along whole axes."""

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import Primitive
from tf2ir.ir import Builder, Node, TensorType, ops
from tf2ir.ir.dims import at_least, product, simplicity
from tf2ir.ir.graph import kind_of
from tf2ir.ir.tensor_type import DType

COMPARISONS = {
    "equal": "EQ",
    "not_equal": "NE",
    "less": "LT",
    "less_equal": "LE",
    "greater": "GT",
    "greater_equal": "GE",
}
_LONGEST_RUNNING_SUM = 4096
_EXACT_IN_HALF = {"add", "sub", "mul", "div", "neg", "abs", "max", "min", "select", *COMPARISONS}


def working_dtype(op: ops.Op, dtype: DType) -> DType:
    is_exact = getattr(op, "kind", kind_of(op)) in _EXACT_IN_HALF
    return np.dtype(np.float32) if dtype == np.float16 and not is_exact else dtype


def broadcast_operands(b: Builder, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    if all(x.shape == result.shape for x in operands):
        return None
    return b.apply(op, *(b.broadcast(x, result.shape) for x in operands))


def broadcast_batches(b: Builder, op: ops.Dot, result: TensorType, left: Node, right: Node) -> Node | None:
    batch = result.shape[:-2]
    if right.rank == 2 or all(x.shape[:-2] == batch for x in (left, right)):
        return None
    return b.apply(op, *(b.broadcast(x, (*batch, *x.shape[-2:])) for x in (left, right)))


def dot_as_matmul(b: Builder, op: ops.Dot, result: TensorType, left: Node, right: Node) -> Node | None:
    """Leave only products of two matrices, or of two stacks of them."""
    batch = () if right.rank == 2 else (product(result.shape[:-2]),)
    rows = result.shape[-2] if batch else product(result.shape[:-1])
    inner = min(left.shape[-1], right.shape[-2], key=simplicity)
    matrices = b.reshape(left, (*batch, rows, inner)), b.reshape(right, (*batch, inner, result.shape[-1]))
    return None if matrices == (left, right) else b.reshape(b.apply(op, *matrices), result.shape)


def defined_cast(b: Builder, op: ops.Cast, result: TensorType, x: Node) -> Node | None:
    if x.dtype == op.dtype:
        return x
    if op.dtype == bool:
        return b.elementwise("not_equal", x, 0)
    if x.dtype.kind == "f" and op.dtype.kind != "f" and (op.dtype.itemsize < 4 or op.dtype == np.uint32):
        # A float outside the result's range has no defined value in MLIR, but a wide integer wraps.
        return b.cast(b.cast(x, np.int32 if op.dtype.itemsize < 4 else np.int64), op.dtype)
    return None


def sum_in_stages(b: Builder, op: ops.Reduce, result: TensorType, x: Node) -> Node | None:
    """One running sum over a whole image would lose digits."""
    is_short = len(op.axes) == 1 or at_least(_LONGEST_RUNNING_SUM, product(x.shape[axis] for axis in op.axes))
    if op.kind != "sum" or x.dtype != np.float32 or is_short:
        return None
    return b.reduce("sum", b.reduce("sum", x, op.axes[:1]), op.axes[1:])


def floored_mod(b: Builder, op: ops.Elementwise, result: TensorType, x: Node, divisor: Node) -> Node | None:
    if isinstance(op, Primitive):
        return None
    rest = b.apply(Primitive("mod"), x, divisor)
    if x.dtype.kind == "u":
        return rest
    signs_differ = b.elementwise("not_equal", b.elementwise("less", rest, 0), b.elementwise("less", divisor, 0))
    wrong_side = b.elementwise("and", signs_differ, b.elementwise("not_equal", rest, 0))
    return b.elementwise("select", wrong_side, b.add(rest, divisor), rest)
