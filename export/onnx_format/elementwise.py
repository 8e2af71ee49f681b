"""Rules for the functions of single cells."""

from collections.abc import Callable

import numpy as np

from tf2ir.export.onnx_format import special
from tf2ir.export.onnx_format.lowering import Lowering, Rule
from tf2ir.export.onnx_format.records import ELEMENT_TYPES, Attribute
from tf2ir.ir import ConversionError, Node, TensorType, ops
from tf2ir.passes.composites import COMPOSITES

_SAME_NAME = """
    abs neg sign relu floor ceil round sqrt exp log sin cos tanh sigmoid erf elu softplus gelu hard_swish
    add sub mul div pow max min equal less greater not and or
"""

NATIVE: dict[str, tuple[str, dict[str, Attribute]]] = {
    **{function: (function.title().replace("_", ""), {}) for function in _SAME_NAME.split()},
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    "less_equal": ("LessOrEqual", {}),
    "greater_equal": ("GreaterOrEqual", {}),
}
"""The functions that are one ONNX op, in the opsets and dtypes that have it."""


def elementwise(b: Lowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node:
    if op.function in NATIVE:
        op_type, attributes = NATIVE[op.function]
        if b.runs(op_type, operands[0].dtype):
            return b.native(op_type, result, *operands, **attributes)
    if op.function in _CHOICES:
        return _CHOICES[op.function](b, result, *operands)
    return b.in_single_precision(_SPELLINGS[op.function], result, *operands)


def cast(b: Lowering, op: ops.Cast, result: TensorType, x: Node) -> Node:
    return b.native("Cast", result, x, to=ELEMENT_TYPES[op.dtype])


def scalar(node: Node) -> np.generic | None:
    """The value of a constant that has one cell."""
    return node.constant.flat[0] if node.constant is not None and node.constant.size == 1 else None


def _clip(b: Lowering, result: TensorType, x: Node, low: Node, high: Node) -> Node:
    bottom, top = scalar(low), scalar(high)
    if bottom is None or top is None or not np.less_equal(bottom, top):
        return b.spelled_out("clip", result, x, low, high)
    return b.native("Clip", result, x, b.constant(bottom), b.constant(top))


def _leaky_relu(b: Lowering, result: TensorType, x: Node, slope: Node) -> Node:
    if not b.runs("PRelu", x.dtype) or x.shape != result.shape:
        return b.spelled_out("leaky_relu", result, x, slope)
    if (alpha := scalar(slope)) is not None:
        return b.native("LeakyRelu", result, x, alpha=float(alpha.item()))
    return b.native("PRelu", result, x, slope)


def _select(b: Lowering, result: TensorType, condition: Node, chosen: Node, other: Node) -> Node:
    if result.dtype == bool:
        otherwise = b.elementwise("and", b.elementwise("not", condition), other)
        return b.elementwise("or", b.elementwise("and", condition, chosen), otherwise)
    return b.native("Where", result, condition, chosen, other)


def _mod(b: Lowering, result: TensorType, x: Node, divisor: Node) -> Node:
    if result.dtype.kind != "f":
        return b.native("Mod", result, x, divisor)
    # On floats Mod takes the dividend's sign.
    rest = b.native("Mod", result, x, divisor, fmod=1)
    wrong_sign = b.elementwise("less", b.mul(rest, b.elementwise("sign", divisor)), 0)
    return b.elementwise("select", wrong_sign, b.add(rest, divisor), rest)


def _integer_power(b: Lowering, result: TensorType, base: Node, exponent: Node) -> Node:
    """Square and multiply. ONNX Runtime's Pow goes through float64, which neither holds every int64 nor wraps."""
    known = exponent.constant
    if known is not None and known.min() < 0:
        raise ConversionError("an integer cannot be raised to a negative power")
    power = b.constant(np.ones((1,) * result.rank, result.dtype))
    for _ in range(int(np.iinfo(result.dtype).max if known is None else known.max()).bit_length()):
        is_odd = b.cast(b.elementwise("mod", exponent, 2), bool)
        if (always := scalar(is_odd)) is None:
            power = b.elementwise("select", is_odd, b.mul(power, base), power)
        elif always:
            power = base if scalar(power) == 1 else b.mul(power, base)
        base, exponent = b.mul(base, base), b.div(exponent, 2)
    return b.broadcast(power, result.shape)


_CHOICES: dict[str, Rule] = {
    "clip": _clip,
    "leaky_relu": _leaky_relu,
    "select": _select,
    "mod": _mod,
    "pow": _integer_power,
}

_SPELLINGS: dict[str, Callable[..., Node]] = {
    **COMPOSITES,
    "hard_swish": lambda b, x: b.mul(x, b.elementwise("hard_sigmoid", x)),
    "rsqrt": lambda b, x: b.native("Reciprocal", x.type, b.elementwise("sqrt", x)),
    "not_equal": lambda b, x, y: b.elementwise("not", b.elementwise("equal", x, y)),
    "expm1": special.expm1,
    "log1p": special.log1p,
    "erf": special.erf,
    "erfc": special.erfc,
}
