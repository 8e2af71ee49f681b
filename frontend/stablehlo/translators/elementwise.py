"""Elementwise ops."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building import bfloat16, fft, formulas, half_precision
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import one_int, where
from tf2ir.frontend.stablehlo.operation import Operation
from tf2ir.frontend.stablehlo.translation import translates
from tf2ir.ir import Node, ops
from tf2ir.ir.dims import at_least, ceil_div, simplicity
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term

_FUNCTIONS = {
    **{name: name for name in ("abs", "sign", "floor", "ceil", "sqrt", "rsqrt", "log", "tanh", "atan2", "select")},
    **{name: name for name in ("leaky_relu", "elu", "softplus", "erfc")},
    **{f"{prefix}.{name}": name for prefix in ("chlo", "@mhlo") for name in ("erf", "asin", "acos")},
    "negate": "neg",
    "round_nearest_even": "round",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    "logistic": "sigmoid",
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "power": "pow",
    "maximum": "max",
    "minimum": "min",
    "and": "bit_and",
    "or": "bit_or",
    "xor": "bit_xor",
    "EQ": "equal",
    "NE": "not_equal",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
}
_ON_BOOLS = {
    "and": "and",
    "or": "or",
    "xor": "not_equal",
    "add": "or",
    "maximum": "or",
    "multiply": "and",
    "minimum": "and",
}
_ON_COMPLEX = ("complex", "abs", "convert", "real", "imag", "multiply")
_DIVISIONS: dict[str, Callable[[FoldingBuilder, Node, Node], Node]] = {
    "divide": FoldingBuilder.div,
    "remainder": formulas.truncate_mod,
    "floor_divide": formulas.floor_div,
    "floor_remainder": lambda b, x, y: b.elementwise("mod", x, y),
}


def _elementwise(*names: str) -> Callable[[Callable[..., Node]], object]:
    return lambda build: translates(*names)(lambda b, op, *operands: _unbroadcast(build, b, op, operands))


def _unbroadcast(build: Callable[..., Node], b: FoldingBuilder, op: Operation, operands: Sequence[Node]) -> Node:
    """StableHLO broadcasts each operand first. The IR's ops need no such step, so only the result is broadcast."""
    if op.name in _ON_COMPLEX and any(x.type.is_complex for x in (op, *op.operands)):
        return _on_complex(b, op, operands)
    full = [b.with_rank(x, max(y.rank for y in operands)) for x in operands]
    compact = [x.operands[0] if isinstance(x.op, ops.Broadcast) and not b.random.source(x) else x for x in full]
    shape = []
    for axis in range(full[0].rank):
        met = {x.shape[axis] for x in compact} - {1} or {x.shape[axis] for x in full} - {1} or {1}
        size, *others = sorted(met, key=simplicity)
        shape.append(size)
        if any(x.shape[axis] != 1 for x in compact):
            for other in others:
                b.guards.equal(size, other, f"axis {axis} of the operands")
    return b.broadcast(build(b, op, *compact), shape)


@_elementwise(*_FUNCTIONS)
def _function(b: FoldingBuilder, op: Operation, *operands: Node) -> Node:
    function = _FUNCTIONS[op.name]
    if operands[-1].dtype == bool and op.name in _ON_BOOLS:
        function = _ON_BOOLS[op.name]
    elif operands[-1].dtype == bool and op.name in ("LT", "LE", "GT", "GE"):
        operands = tuple(b.cast(x, np.int32) for x in operands)
    elif op.attributes.get("compare_type") == "TOTALORDER":
        x, y = (Term(b, x) for x in operands)
        return b.elementwise(function, (_precedes(y, x).astype(np.int32) - _precedes(x, y).astype(np.int32)).node, 0)
    return b.elementwise(function, *operands)


@_elementwise("divide", "remainder", "floor_divide", "floor_remainder")
def _division(b: FoldingBuilder, op: Operation, x: Node, y: Node) -> Node:
    """XLA's integer quotient by 0 has all bits set, and the remainder is the dividend."""
    if op.name == "floor_divide" and isinstance(x.op, ops.Dims) and x.rank == 0 and (y.scalar or 0) > 0:
        size, divisor = x.op.values[0], one_int(b, y, "the divisor")
        # JAX rounds up as -(-n // d), which only in this form equals the sizes of the IR's windows.
        return b.dims(-ceil_div(-size, divisor) if at_least(0, size) else size // divisor, x.dtype)
    if x.dtype.kind == "f" or isinstance(y.op, ops.Dims) or (y.constant is not None and y.constant.all()):
        return _DIVISIONS[op.name](b, x, y)
    by_zero = x if op.name.endswith("remainder") else b.constant(~x.dtype.type(0))
    if op.name == "floor_divide":
        by_zero = b.sub(by_zero, b.cast(b.elementwise("not_equal", x, 0), x.dtype))
    return where(b, "equal", y, 0, by_zero, _DIVISIONS[op.name](b, x, where(b, "equal", y, 0, 1, y)))


def _precedes(x: Term, y: Term) -> Term:
    """Compare in the order that has -0 before 0, and NaN last."""
    return (x < y) | ((x == y) & (1 / x < 1 / y)) | (x.apply("equal", x) & y.apply("not_equal", y))


@_elementwise("shift_left", "shift_right_arithmetic", "shift_right_logical")
def _shift(b: FoldingBuilder, op: Operation, x: Node, count: Node) -> Node:
    """A count past the dtype's bits, or below 0, shifts all bits out."""
    bits, signed, unsigned = 8 * x.dtype.itemsize, f"i{x.dtype.itemsize}", f"u{x.dtype.itemsize}"
    is_inside = (Term(b, count) < bits) & (Term(b, count) >= 0)
    if op.name == "shift_right_arithmetic":
        count = is_inside.choose(count, bits - 1).astype(signed).node
        return b.cast(formulas.shift_right(b, b.cast(x, signed), count), x.dtype)
    if op.name == "shift_left":
        return is_inside.choose(formulas.shift_left(b, x, count), 0).node
    moved = formulas.shift_right(b, b.cast(x, unsigned), b.cast(count, unsigned))
    return is_inside.choose(b.cast(moved, x.dtype), 0).node


_FORMULAS: dict[str, Callable[..., Node]] = {
    "round_nearest_afz": formulas.round_away,
    "clamp": lambda b, low, x, high: b.elementwise("clip", x, low, high),
    "is_finite": lambda b, x: b.elementwise("less", b.elementwise("abs", x), math.inf),
    "not": lambda b, x: b.elementwise("not", x) if x.dtype == bool else b.sub(b.constant(~x.dtype.type(0)), x),
    "cbrt": lambda b, x: b.mul(b.elementwise("sign", x), b.elementwise("pow", b.elementwise("abs", x), 1 / 3)),
    **dict.fromkeys(["tan", "@mhlo.tan"], lambda b, x: b.div(b.elementwise("sin", x), b.elementwise("cos", x))),
}


@_elementwise(*_FORMULAS)
def _formula(b: FoldingBuilder, op: Operation, *operands: Node) -> Node:
    return _FORMULAS[op.name](b, *operands)


@_elementwise("sign_mask")
def _sign_mask(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    """Set all bits where a float is negative, or is -0."""
    signed = b.elementwise("less", where(b, "equal", x, 0, b.div(1, x), x), 0)
    return b.elementwise("select", signed, b.constant(~op.type.dtype.type(0)), 0)


@_elementwise("convert")
def _convert(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    dtype = op.type.dtype
    if op.type.element == "bf16":
        return bfloat16.rounded(b, x)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return half_precision.cast(b, x, dtype)
    # XLA saturates at the limits of the integers, and takes NaN for 0.
    value, lowest, highest = Term(b, b.widened(x)), np.iinfo(dtype).min, np.iinfo(dtype).max
    is_large = value >= float(highest + 1)
    inside = (value < float(highest + 1)).choose(value.apply("max", float(lowest)), 0)
    return is_large.choose(b.constant(highest, dtype), inside.astype(dtype)).node


@_elementwise("reduce_precision")
def _reduce_precision(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    bits, own = (op["exponent_bits"], op["mantissa_bits"]), np.finfo(x.dtype)
    if bits[0] >= own.nexp and bits[1] >= own.nmant:
        return x
    require(x.dtype == np.float32 and bits in ((8, 7), (5, 10)), "it can only round float32 as bfloat16 or float16 do")
    if bits == (8, 7):
        return bfloat16.rounded(b, x)
    half = b.cast(b.cast(x, np.float16), x.dtype)  # but it has no subnormal numbers
    return where(b, "less", b.elementwise("abs", x), 2.0**-14 - 2.0**-26, b.mul(x, 0), half)


@translates("bitcast_convert")
def _bitcast(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    return bfloat16.bitcast(b, x, op.type.dtype, op.operands[0].type.element == "bf16", op.type.element == "bf16")


@_elementwise("real", "imag", "complex")
def _part_of_real(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    return x if op.name == "real" else b.constant(0, x.dtype)


def _on_complex(b: FoldingBuilder, op: Operation, operands: Sequence[Node]) -> Node:
    x, y = operands[0], operands[-1]
    match op.name:
        case "complex":
            return b.complex(x, y)
        case "abs":
            return fft.magnitude(b, x)
        case "convert" if op.type.is_complex:
            x = b.cast(x, op.type.dtype)
            return x if op.operands[0].type.is_complex else fft.from_real(b, x)
        case "real" | "imag" | "convert":
            require(op.type.dtype.kind == "f", f"a complex number cannot be converted to {op.type.element}")
            return b.cast(fft.part(b, x, int(op.name == "imag")), op.type.dtype)
    (p, q), (r, s) = ([Term(b, fft.part(b, z, which)) for which in (0, 1)] for z in (x, y))
    return b.complex((p * r - q * s).node, (p * s + q * r).node)


@translates("fft")
def _fft(b: FoldingBuilder, op: Operation, x: Node) -> Node:
    kind, lengths = op["fft_type"], op.axes("fft_length")
    if kind in ("RFFT", "IRFFT"):
        return (fft.rfft if kind == "RFFT" else fft.inverse_rfft)(b, x, lengths)
    return fft.fft(b, x, range(-len(lengths), 0), inverse=kind == "IFFT")
