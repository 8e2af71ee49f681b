"""Elementwise arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building import bfloat16, formulas, half_precision
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import truth
from tf2ir.frontend.building.operands import along, require_float, where
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term

_UNARY = {
    **{op: op.lower() for op in ("Abs", "Neg", "Sign", "Sqrt", "Rsqrt", "Exp", "Expm1", "Log", "Log1p")},
    **{op: op.lower() for op in ("Sin", "Cos", "Asin", "Acos", "Atan", "Erf", "Erfc")},
    "LogicalNot": "not",
}
_ROUNDINGS = {"Floor": "floor", "Ceil": "ceil", "Round": "round", "Rint": "round"}
_BINARY = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "RealDiv": "div",
    "FloorMod": "mod",
    "Pow": "pow",
    "Atan2": "atan2",
    **{f"Bitwise{name}": f"bit_{name.lower()}" for name in ("And", "Or", "Xor")},
    "Maximum": "max",
    "Minimum": "min",
    "LogicalAnd": "and",
    "LogicalOr": "or",
    "Less": "less",
    "LessEqual": "less_equal",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
}

translates("DeepCopy", "GuaranteeConst")(lambda b, node, x: x)
translates("Square")(lambda b, node, x: b.mul(x, x))
translates("Inv", "Reciprocal")(lambda b, node, x: b.div(1, x))
translates("LeftShift")(lambda b, node, x, y: formulas.shift_left(b, x, y))
translates("RightShift")(lambda b, node, x, y: formulas.shift_right(b, x, y))
translates("ToBool")(lambda b, node, x: truth(b, x))
translates("FloorDiv")(lambda b, node, x, y: formulas.floor_div(b, x, y))
translates("Mod", "TruncateMod")(lambda b, node, x, y: formulas.truncate_mod(b, x, y))


@translates(*_UNARY)
def unary(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return b.elementwise(_UNARY[node.op], x)


@translates(*_ROUNDINGS)
def rounding(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return x if x.dtype.kind in "iu" else b.elementwise(_ROUNDINGS[node.op], x)


@translates(*_BINARY)
def binary(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    return b.elementwise(_BINARY[node.op], x, y)


@translates("Equal", "NotEqual")
def equality(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    node.ignore("incompatible_shape_error")  # such shapes are refused either way
    return b.elementwise("equal" if node.op == "Equal" else "not_equal", x, y)


@translates("ApproximateEqual")
def approximate_equality(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    require_float(x)
    return b.elementwise("less_equal", b.elementwise("abs", b.sub(x, y)), node.number("tolerance", 1e-5))


@translates("SquaredDifference")
def squared_difference(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    difference = b.sub(x, y)
    return b.mul(difference, difference)


def _log_of_root_sum(x: Term, shift: int) -> Term:
    """Compute `log(x + sqrt(x*x + shift))` for a large x, whose square may overflow."""
    root = (shift / x / x + 1).apply("sqrt")
    return x.apply("log") + root.apply("log1p")


def _asinh(x: Term) -> Term:
    size, squared = abs(x), x * x
    near = (size + squared / ((squared + 1).apply("sqrt") + 1)).apply("log1p")
    sign, far = x.apply("sign"), _log_of_root_sum(size, 1)
    return sign * (size < 2).choose(near, far)


def _acosh(x: Term) -> Term:
    excess = x - 1
    near, far = (excess + (excess * (x + 1)).apply("sqrt")).apply("log1p"), _log_of_root_sum(x, -1)
    return (x < 2).choose(near, far)


_DECOMPOSED: dict[str, Callable[[Term], Term]] = {
    "Tan": lambda x: x.apply("sin") / x.apply("cos"),
    "Sinh": lambda x: (x.apply("expm1") - (-x).apply("expm1")) * 0.5,
    "Cosh": lambda x: (x.apply("exp") + (-x).apply("exp")) * 0.5,
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda x: (x.apply("log1p") - (-x).apply("log1p")) * 0.5,
}


@translates(*_DECOMPOSED)
def decomposed(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_float(x)
    return _DECOMPOSED[node.op](Term(b, b.widened(x))).astype(x.dtype).node


@translates("IsFinite", "IsInf", "IsNan")
def classify(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_float(x)
    if node.op == "IsNan":
        return b.elementwise("not_equal", x, x)
    return b.elementwise("equal" if node.op == "IsInf" else "less", b.elementwise("abs", x), math.inf)


@translates("TruncateDiv")
def truncate_div(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    quotient = b.div(x, y)
    if x.dtype.kind != "f":
        return quotient
    return where(b, "less", quotient, 0, b.elementwise("ceil", quotient), b.elementwise("floor", quotient))


@translates("DivNoNan", "MulNoNan")
def zero_where_y_is(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    require_float(x)
    return where(b, "equal", y, 0, 0, b.div(x, y) if node.op == "DivNoNan" else b.mul(x, y))


@translates("Xdivy", "Xlog1py", "Xlogy")
def zero_where_x_is(b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node) -> Node:
    require_float(x)
    result = b.div(x, y) if node.op == "Xdivy" else b.mul(x, b.elementwise(node.op[1:-1], y))
    return where(b, "equal", x, 0, 0, result)


@translates("AccumulateNV2", "AddN")
def add_all(b: FoldingBuilder, node: TensorFlowNode, first: Node, *others: Node) -> Node:
    node.ignore("shape")
    require_equal_sizes(b, [first, *others])
    return functools.reduce(b.add, others, first)


def require_equal_sizes(b: FoldingBuilder, addends: Sequence[Node]) -> None:
    for other in addends[1:]:
        for size, other_size in zip(addends[0].shape, other.shape, strict=False):
            b.guards.equal(size, other_size, "the sizes of the addends")


@translates("BiasAdd", "BiasAddV1")
def bias_add(b: FoldingBuilder, node: TensorFlowNode, x: Node, bias: Node) -> Node:
    axis = 1 if node.choice("data_format", ("NHWC", "NCHW"), "NHWC") == "NCHW" else -1
    return b.add(x, along(b, bias, x, axis, "the bias"))


@translates("ClipByValue")
def clip_by_value(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node) -> Node:
    return b.elementwise("clip", x, low, b.elementwise("max", low, high))  # where they cross, the low bound wins


@translates("Select", "SelectV2")
def select(b: FoldingBuilder, node: TensorFlowNode, condition: Node, x: Node, y: Node) -> Node:
    if node.op == "Select" and condition.rank == 1 < x.rank:
        condition = along(b, condition, x, 0, "the condition")
    return b.elementwise("select", condition, x, y)


@translates("Cast")
def cast(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    node.ignore("SrcT")
    dtype = node.dtype("DstT")
    rounds = node.dtype_name("DstT") == "bfloat16"
    drops_digits = x.dtype.kind == dtype.kind == "f" and (dtype.itemsize < x.dtype.itemsize or rounds)
    require(not (node.flag("Truncate", False) and drops_digits), "Truncate=true between floats is not supported")
    return bfloat16.rounded(b, x) if rounds else half_precision.cast(b, x, dtype)


@translates("Bitcast")
def bitcast(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    return bfloat16.bitcast(b, x, node.dtype("type"), *(node.dtype_name(key) == "bfloat16" for key in ("T", "type")))


@translates("Invert")
def invert(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require(x.dtype.kind in "iu", f"the dtype must be an integer, not {x.dtype}")
    return b.sub(b.constant(~np.zeros((), x.dtype)), x)


@translates("PopulationCount")
def count_bits(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    table = b.constant([byte.bit_count() for byte in range(256)], np.int32)
    octets = b.reshape(formulas.bitcast(b, x, np.dtype(np.uint8)), (*x.shape, x.dtype.itemsize))
    return b.cast(b.reduce("sum", b.gather(table, b.cast(octets, np.int32), 0), [-1], keep_dims=False), np.uint8)
