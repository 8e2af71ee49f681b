"""Rules for the functions of single elements."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import ELEMENT_TYPES, Attribute
from tf2ir.ir import Node, TensorType, ops

_SAME_NAME = """
    abs neg sign relu floor ceil round sqrt exp log sin cos tanh sigmoid erf elu softplus gelu hard_swish
    atan asin acos add sub mul div pow max min equal less greater not and or
"""

NATIVE: dict[str, tuple[str, dict[str, Attribute]]] = {
    **{function: (function.title().replace("_", ""), {}) for function in _SAME_NAME.split()},
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "hard_sigmoid": ("HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}),
    **{f"bit_{function}": (f"Bitwise{function.title()}", {}) for function in ("and", "or", "xor")},
    "less_equal": ("LessOrEqual", {}),
    "greater_equal": ("GreaterOrEqual", {}),
}
"""The functions that are one ONNX op, in the opsets and dtypes that have it."""


def elementwise(b: OnnxLowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    if op.function == "equal" and operands[0].dtype == bool and b.works_around("xor_for_bools"):
        return b.elementwise("not", b.native("Xor", result, *operands))
    if op.function == "div" and result.dtype.kind == "f" and operands[0].scalar == 1:
        return b.native("Reciprocal", result, operands[1])  # MNN gets Div of a constant 1 wrong.
    if op.function in NATIVE:
        op_type, attributes = NATIVE[op.function]
        if b.runs(op_type, operands[0].dtype):
            return b.native(op_type, result, *operands, **attributes)
    return _CHOICES[op.function](b, result, *operands) if op.function in _CHOICES else None


def cast(b: OnnxLowering, op: ops.Cast, result: TensorType, x: Node) -> Node:
    return b.native("Cast", result, x, to=ELEMENT_TYPES[op.dtype])


def bitcast(b: OnnxLowering, op: ops.Bitcast, result: TensorType, x: Node) -> Node | None:
    return b.native("BitCast", result, x, to=ELEMENT_TYPES[op.dtype]) if b.runs("BitCast", x.dtype) else None


def _clip(b: OnnxLowering, result: TensorType, x: Node, low: Node, high: Node) -> Node | None:
    bottom, top = low.scalar, high.scalar
    if bottom is None or top is None or not np.less_equal(bottom, top) or not b.runs("Clip", x.dtype):
        return None
    return b.native("Clip", result, x, b.constant(bottom, x.dtype), b.constant(top, x.dtype))


def _leaky_relu(b: OnnxLowering, result: TensorType, x: Node, slope: Node) -> Node | None:
    if not b.runs("PRelu", x.dtype) or x.shape != result.shape:
        return None
    if (alpha := slope.scalar) is not None:
        return b.native("LeakyRelu", result, x, alpha=float(alpha))
    return b.native("PRelu", result, x, slope)


def _select(b: OnnxLowering, result: TensorType, condition: Node, chosen: Node, other: Node) -> Node:
    if result.dtype == bool:
        otherwise = b.elementwise("and", b.elementwise("not", condition), other)
        return b.elementwise("or", b.elementwise("and", condition, chosen), otherwise)
    return b.native("Where", result, condition, chosen, other)


def _mod(b: OnnxLowering, result: TensorType, x: Node, divisor: Node) -> Node:
    if result.dtype.kind != "f":
        return b.native("Mod", result, x, divisor)
    # On floats Mod takes the dividend's sign.
    rest = b.native("Mod", result, x, divisor, fmod=1)
    wrong_sign = b.elementwise("less", b.mul(rest, b.elementwise("sign", divisor)), 0)
    return b.elementwise("select", wrong_sign, b.add(rest, divisor), rest)


def _rsqrt(b: OnnxLowering, result: TensorType, x: Node) -> Node:
    wide = b.widened(x)
    return b.cast(b.native("Reciprocal", wide.type, b.elementwise("sqrt", wide)), x.dtype)


def _silu(b: OnnxLowering, result: TensorType, x: Node) -> Node:
    """As its decomposition, which would widen float16."""
    return b.mul(x, b.elementwise("sigmoid", x))


def _or_equal(strictly: str, b: OnnxLowering, result: TensorType, x: Node, y: Node) -> Node:
    return b.elementwise("or", b.elementwise(strictly, x, y), b.elementwise("equal", x, y))


def _winner(wins: str, b: OnnxLowering, result: TensorType, x: Node, y: Node) -> Node:
    return b.elementwise("select", b.elementwise(wins, x, y), x, y)


_CHOICES: dict[str, Callable[..., Node | None]] = {
    "clip": _clip,
    "leaky_relu": _leaky_relu,
    "select": _select,
    "mod": _mod,
    "rsqrt": _rsqrt,
    "silu": _silu,
    # Opset 11 lacks the first two, and the others on integers.
    "less_equal": partial(_or_equal, "less"),
    "greater_equal": partial(_or_equal, "greater"),
    "max": partial(_winner, "greater"),
    "min": partial(_winner, "less"),
}
