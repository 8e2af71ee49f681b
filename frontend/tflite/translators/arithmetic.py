"""Elementwise ops on two or more tensors."""

import functools
import math

import numpy as np

from tf2ir.frontend.building import formulas
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import Node, ops
from tf2ir.passes.quantization import QuantParams, centred, in_fixed_point, inexact, requantize

_INT32 = np.dtype(np.int32)

_BINARY = {
    "DIV": "div",
    "FLOOR_MOD": "mod",
    "POW": "pow",
    "ATAN2": "atan2",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "BITWISE_XOR": "bit_xor",
}


@translates(*_BINARY)
def binary(b: FoldingBuilder, node: LiteNode, x: Node, y: Node) -> Node:
    return node.activated(b, b.elementwise(_BINARY[node.op], x, y))


@translates("MAXIMUM", "MINIMUM", integers="moved")
def extreme(b: FoldingBuilder, node: LiteNode, x: Node, y: Node) -> Node:
    return b.elementwise(node.op[:3].lower(), x, y)


@translates("FLOOR_DIV")
def floor_div(b: FoldingBuilder, node: LiteNode, x: Node, y: Node) -> Node:
    if x.dtype.kind != "f":
        return formulas.floor_div(b, x, y)
    # In float32, 1 / 0.1 would round up to 10.
    return b.cast(formulas.floor_div(b, b.cast(x, np.float64), b.cast(y, np.float64)), x.dtype)


@translates("RIGHT_SHIFT")
def right_shift(b: FoldingBuilder, node: LiteNode, x: Node, count: Node) -> Node:
    return formulas.shift_right(b, x, count)


@translates("ADD_N")
def add_all(b: FoldingBuilder, node: LiteNode, first: Node, *others: Node) -> Node:
    return functools.reduce(b.add, others, first)


@translates("ADD", "SUB", "MUL", integers="handled")
def add_or_multiply(b: FoldingBuilder, node: LiteNode, x: Node, y: Node) -> Node:
    if not node.is_quantized:
        return node.activated(b, b.elementwise(node.op.lower(), x, y))
    operands, result = [(x, node.qparams(0)), (y, node.qparams(1))], node.result
    if node.op != "MUL" and x.dtype == np.int16 and node["pot_scale"]:
        powers = [math.log2(qparams.scale) for qparams in (*(qparams for _, qparams in operands), result)]
        if all(abs(power - round(power)) < 1e-3 for power in powers):  # Each first gets the result's scale.
            whole = QuantParams.of(result.dtype, result.scale)
            factors = [2.0 ** (round(power) - round(powers[2])) for power in powers]
            operands = [
                (requantize(b, z, whole, whole, factor, "float64"), whole)
                for z, factor in zip((x, y), factors, strict=False)
            ]
    return in_fixed_point(b, ops.Elementwise(node.op.lower()), result, *operands)


@translates("PRELU", integers="handled")
def prelu(b: FoldingBuilder, node: LiteNode, x: Node, slope: Node) -> Node:
    if not node.is_quantized:
        return b.elementwise("leaky_relu", x, slope)
    operands = (x, node.qparams(0)), (slope, node.qparams(1))
    return in_fixed_point(b, ops.Elementwise("leaky_relu"), node.result, *operands)


def _to_common_scale(b: FoldingBuilder, node: LiteNode, x: Node, y: Node, room: int, unit: float) -> list[Node]:
    """Rescale both inputs to int32 multiples of `unit`, with `room` more bits."""
    fine = QuantParams.of(_INT32, unit / 2**room)
    return [
        requantize(
            b, b.mul(centred(b, z, qparams, np.int32), 2**room), QuantParams.of(_INT32, qparams.scale / 2**room), fine
        )
        for z, qparams in ((x, node.qparams(0)), (y, node.qparams(1)))
    ]


@translates("SQUARED_DIFFERENCE", integers="handled")
def squared_difference(b: FoldingBuilder, node: LiteNode, x: Node, y: Node) -> Node:
    if not node.is_quantized:
        difference = b.sub(x, y)
        return b.mul(difference, difference)
    node.require_dtype(x, "int8")
    unit = 2 * max(node.qparams(0).scale, node.qparams(1).scale)
    difference = b.sub(*_to_common_scale(b, node, x, y, 7, unit))
    return requantize(b, b.mul(difference, difference), QuantParams.of(_INT32, (unit / 2**7) ** 2), node.result)


@translates("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", integers="handled")
def compare(b: FoldingBuilder, node: LiteNode, x: Node, y: Node) -> Node:
    if node.find_qparams(0) or node.find_qparams(1):
        scale = max(node.qparams(0).scale, node.qparams(1).scale)
        if x.dtype != np.int16 and scale >= 1:
            raise inexact("a comparison of 8 bits at a scale of 1 or more")
        x, y = _to_common_scale(b, node, x, y, *((14, 2 * scale) if x.dtype == np.int16 else (8, 1)))
    return b.elementwise(node.op.lower(), x, y)


@translates("SELECT", "SELECT_V2", integers="moved")
def select(b: FoldingBuilder, node: LiteNode, condition: Node, x: Node, y: Node) -> Node:
    if node.op == "SELECT" and condition.rank == 1 < x.rank:
        condition = along(b, condition, x, 0, "the condition")
    return b.elementwise("select", condition, x, y)
