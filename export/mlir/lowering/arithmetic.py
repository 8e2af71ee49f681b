"""Rules for ops that compute on cells or along whole axes."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from tf2ir.export.mlir.lowering.extra_ops import Primitive
from tf2ir.export.mlir.lowering.movement import positions
from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.dims import at_least, product, simplicity
from tf2ir.runtime.plain.special import UNDERFLOW, chebyshev_fits

_LONGEST_RUNNING_SUM = 4096
_EXACT_IN_HALF = {"add", "sub", "mul", "div", "neg", "abs", "max", "min", "select", "argmax", "argmin", "nearest"}


def widen_half(b: Builder, op: ops.Op, node: Node) -> Node | None:
    """Half precision is computed in float32 and rounded once."""
    variant = getattr(op, "kind", None) or getattr(op, "method", node.kind)
    if node.dtype != np.float16 or variant in _EXACT_IN_HALF:
        return None
    return b.cast(b.apply(op, *(b.cast(x, np.float32) for x in node.operands)), np.float16)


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


def spell_cast(b: Builder, op: ops.Cast, node: Node) -> Node | None:
    (x,) = node.operands
    if x.dtype == op.dtype:
        return x
    if op.dtype == bool:
        return b.elementwise("not_equal", x, 0)
    if x.dtype.kind == "f" and op.dtype.kind != "f" and (op.dtype.itemsize < 4 or op.dtype == np.uint32):
        # A float outside the result's range has no defined value in MLIR, but a wide integer wraps.
        return b.cast(b.cast(x, np.int32 if op.dtype.itemsize < 4 else np.int64), op.dtype)
    return None


def spell_reduction(b: Builder, op: ops.Reduce, node: Node) -> Node | None:
    (x,) = node.operands
    count = product(x.shape[axis] for axis in op.axes)
    if op.kind == "mean":
        return b.div(b.reduce("sum", x, op.axes), b.cast(b.dims(count), x.dtype))
    if op.kind in ("argmax", "argmin"):
        b.guards.at_least(count, 1, f"the axis of an {op.kind} must not be empty")
        wins = b.elementwise("equal", x, b.reduce(op.kind.removeprefix("arg"), x, op.axes))
        if x.dtype.kind == "f":
            wins = b.elementwise("or", wins, b.elementwise("not_equal", x, x))
        places = positions(b, count, op.axes[0], x.rank)
        return b.reduce("min", b.elementwise("select", wins, places, b.dims(count)), op.axes)
    if op.kind == "sum" and x.dtype == np.float32 and len(op.axes) > 1 and not at_least(_LONGEST_RUNNING_SUM, count):
        # One running sum over a whole image would lose digits.
        return b.reduce("sum", b.reduce("sum", x, op.axes[:1]), op.axes[1:])
    return None


def spell_function(b: Builder, op: ops.Elementwise, node: Node) -> Node | None:
    """Spell out the functions that neither dialect has as the IR defines them."""
    spelling = _SPELLINGS.get((op.function, node.dtype.kind))
    return spelling and spelling(b, *node.operands)


def _mod(b: Builder, x: Node, divisor: Node) -> Node:
    rest = b.apply(Primitive("mod"), x, divisor)
    if x.dtype.kind == "u":
        return rest
    signs_differ = b.elementwise("not_equal", b.elementwise("less", rest, 0), b.elementwise("less", divisor, 0))
    wrong_side = b.elementwise("and", signs_differ, b.elementwise("not_equal", rest, 0))
    return b.elementwise("select", wrong_side, b.add(rest, divisor), rest)


def _integer_power(b: Builder, base: Node, exponent: Node) -> Node:
    """By repeated squaring, a step for each bit that the exponent may have."""
    largest = np.iinfo(base.dtype).max if exponent.constant is None else exponent.constant.max()
    result = b.constant(1, base.dtype)
    for _ in range(max(int(largest).bit_length(), 1)):
        odd = b.elementwise("not_equal", b.elementwise("mod", exponent, 2), 0)
        result = b.elementwise("select", odd, b.mul(result, base), result)
        base, exponent = b.mul(base, base), b.div(exponent, 2)
    return result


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


def _series(b: Builder, series: "np.polynomial.Chebyshev", x: Node) -> Node:
    """Clenshaw's recurrence, without the terms that the dtype cannot show."""
    offset, scale = series.mapparms()
    first, *rest = series.trim(float(np.finfo(x.dtype).eps) / 16).coef.astype(np.float64).tolist()
    mapped = b.add(b.mul(x, float(scale)), float(offset))
    doubled = b.add(mapped, mapped)
    current, previous = b.constant(rest.pop(), x.dtype), b.constant(0, x.dtype)
    for coefficient in reversed(rest):
        current, previous = b.add(b.mul(doubled, current), b.sub(coefficient, previous)), current
    return b.add(b.mul(mapped, current), b.sub(first, previous))


def _erfc(b: Builder, x: Node) -> Node:
    t = b.div(2, b.add(b.elementwise("min", b.elementwise("abs", x), UNDERFLOW), 2))
    tail = b.mul(b.mul(t, _series(b, chebyshev_fits()[1], t)), b.elementwise("exp", b.elementwise("neg", b.mul(x, x))))
    return b.elementwise("select", b.elementwise("less", x, 0), b.sub(2, tail), tail)


def spell_erf(b: Builder, op: ops.Elementwise, node: Node) -> Node | None:
    if op.function != "erf":
        return None
    (x,) = node.operands
    square = b.mul(x, x)
    near_zero = b.mul(x, _series(b, chebyshev_fits()[0], square))
    return b.elementwise("select", b.elementwise("less", square, 1), near_zero, b.sub(1, _erfc(b, x)))


_SPELLINGS: dict[tuple[str, str], Callable[..., Node]] = {
    ("abs", "u"): lambda b, x: x,
    ("sign", "u"): lambda b, x: b.elementwise("min", x, 1),
    ("neg", "u"): lambda b, x: b.sub(0, x),
    ("erfc", "f"): _erfc,
    ("pow", "f"): _float_power,
    **{("mod", kind): _mod for kind in "fiu"},
    **{("pow", kind): _integer_power for kind in "iu"},
}


def spell_for_arith(b: Builder, op: ops.Elementwise, node: Node) -> Node | None:
    """Spell out the functions that MLIR's arith and math dialects lack, or cannot lower."""
    x = node.operands[0]
    match op.function:
        case "sigmoid":
            return b.div(1, b.add(b.elementwise("exp", b.elementwise("neg", x)), 1))
        case "erf" if x.dtype == np.float64:
            return spell_erf(b, op, node)
        case "sign":
            otherwise = b.elementwise("select", b.elementwise("less", x, 0), -1, x)
            return b.elementwise("select", b.elementwise("greater", x, 0), 1, otherwise)
        case "neg" if x.dtype.kind == "i":
            return b.sub(0, x)
        case "not":
            return b.elementwise("equal", x, False)
    return None
