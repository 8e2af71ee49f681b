"""Rules for ops that compute on elements or along whole axes."""

from functools import reduce

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import Primitive
from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.dims import at_least, product, simplicity
from tf2ir.passes.decompose import Lowering
from tf2ir.passes.decompose.activations import gelu_by_erf
from tf2ir.passes.rounding import Sensitivity

_LONGEST_RUNNING_SUM = 4096
_EXACT_IN_HALF = {"add", "sub", "mul", "div", "neg", "abs", "max", "min", "select"}


def widen_half(b: Lowering, op: ops.Op, node: Node) -> Node | None:
    is_exact = node.dtype != np.float16 or getattr(op, "kind", node.kind) in _EXACT_IN_HALF
    return None if is_exact else b.in_single_precision(node)


def broadcast_operands(b: Builder, op: ops.Elementwise, node: Node) -> Node | None:
    if all(x.shape == node.shape for x in node.operands):
        return None
    return b.apply(op, *(b.broadcast(x, node.shape) for x in node.operands))


def broadcast_batches(b: Builder, op: ops.Dot, node: Node) -> Node | None:
    batch = node.shape[:-2]
    if node.operands[1].rank == 2 or all(x.shape[:-2] == batch for x in node.operands):
        return None
    return b.apply(op, *(b.broadcast(x, (*batch, *x.shape[-2:])) for x in node.operands))


def dot_as_matmul(b: Builder, op: ops.Dot, node: Node) -> Node | None:
    """Leave only products of two matrices, or of two stacks of them."""
    left, right = node.operands
    batch = () if right.rank == 2 else (product(node.shape[:-2]),)
    rows = node.shape[-2] if batch else product(node.shape[:-1])
    inner = min(left.shape[-1], right.shape[-2], key=simplicity)
    matrices = b.reshape(left, (*batch, rows, inner)), b.reshape(right, (*batch, inner, node.shape[-1]))
    return None if matrices == node.operands else b.reshape(b.apply(op, *matrices), node.shape)


def defined_cast(b: Builder, op: ops.Cast, node: Node) -> Node | None:
    (x,) = node.operands
    if x.dtype == op.dtype:
        return x
    if op.dtype == bool:
        return b.elementwise("not_equal", x, 0)
    if x.dtype.kind == "f" and op.dtype.kind != "f" and (op.dtype.itemsize < 4 or op.dtype == np.uint32):
        # A float outside the result's range has no defined value in MLIR, but a wide integer wraps.
        return b.cast(b.cast(x, np.int32 if op.dtype.itemsize < 4 else np.int64), op.dtype)
    return None


def sum_in_stages(b: Builder, op: ops.Reduce, node: Node) -> Node | None:
    """One running sum over a whole image would lose digits."""
    (x,) = node.operands
    is_short = len(op.axes) == 1 or at_least(_LONGEST_RUNNING_SUM, product(x.shape[axis] for axis in op.axes))
    if op.kind != "sum" or x.dtype != np.float32 or is_short:
        return None
    return b.reduce("sum", b.reduce("sum", x, op.axes[:1]), op.axes[1:])


def redefine_function(b: Builder, op: ops.Elementwise, node: Node) -> Node | None:
    """Decompose the functions that the dialects define otherwise than the IR."""
    formula = {"mod": _mod, "pow": _float_power}.get(op.function)
    return formula(b, *node.operands) if formula else None


def cheap_gelu(b: Lowering, node: Node) -> Node | None:
    return gelu_by_erf(b, *node.operands) if node.kind == "gelu" and b.exposure != Sensitivity.FULL else None


def sine_of_magnitude(b: Lowering, op: ops.Elementwise, node: Node) -> Node | None:
    """IREE adds a quarter turn to a negative angle, which takes the digits of a small one."""
    if op.function != "sin" or b.exposure != Sensitivity.FULL:
        return None
    (x,) = node.operands
    return b.mul(b.elementwise("sign", x), b.apply(Primitive("sin"), b.elementwise("abs", x)))


def _mod(b: Builder, x: Node, divisor: Node) -> Node:
    rest = b.apply(Primitive("mod"), x, divisor)
    if x.dtype.kind == "u":
        return rest
    signs_differ = b.elementwise("not_equal", b.elementwise("less", rest, 0), b.elementwise("less", divisor, 0))
    wrong_side = b.elementwise("and", signs_differ, b.elementwise("not_equal", rest, 0))
    return b.elementwise("select", wrong_side, b.add(rest, divisor), rest)


def _float_power(b: Builder, base: Node, exponent: Node) -> Node:
    """IREE takes every power as `exp(exponent * log(base))`, which is NaN for a negative base and for 0 ** 0."""
    if exponent.constant is not None and exponent.type.size == 1 and exponent.constant.item() in (1, 2, 3, 4):
        return reduce(b.mul, [base] * int(exponent.constant.item()))
    size = b.elementwise("abs", base)
    is_one = b.elementwise("or", b.elementwise("equal", exponent, 0), b.elementwise("equal", size, 1))
    magnitude = b.elementwise("select", is_one, 1, b.apply(Primitive("pow"), size, exponent))
    is_whole, is_even = (b.elementwise("equal", b.elementwise("floor", y), y) for y in (exponent, b.mul(exponent, 0.5)))
    sign = b.elementwise("select", is_even, 1, b.elementwise("select", is_whole, b.constant(-1, base.dtype), np.nan))
    return b.elementwise("select", b.elementwise("less", base, 0), b.mul(magnitude, sign), magnitude)
