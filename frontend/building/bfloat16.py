"""bfloat16 is held as float32, and rounded by arithmetic. `rounded` is the one place that adds such rounding."""

from collections.abc import Container

import numpy as np

from tf2ir.frontend.building import formulas
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.half_precision import rounds_to_bfloat16
from tf2ir.ir import Node, ops
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.splitting import high_part

_KEEPS_DIGITS = ops.DATA_MOVERS | {"abs", "neg", "sign", "relu", "max", "min", "clip", "select"}
_KEEPS_DIGITS |= {"floor", "ceil", "round"}


def rounded(b: FoldingBuilder, x: Node, toward_zero: bool = False) -> Node:
    """The nearest number of eight significant bits, as float32. Ties go to even."""
    value = Term(b, b.cast(x, np.float32))
    if not rounds_to_bfloat16():
        return value.node
    if value.node.constant is not None:
        return b.constant(rounded_array(value.node.constant, toward_zero))
    if b.random.source(value.node):  # No output may depend on it, and its range must stay known.
        return value.node
    scale = (abs(value) > 1).choose(b.constant(2.0**-20, np.float32), 1)  # This leaves room for the split.
    scaled = value * scale
    result = high_part(scaled, 8)
    if toward_zero:  # The factor takes off more than half a step, and no more than a whole one.
        result = high_part((abs(result) > abs(scaled)).choose(result * (1 - 2.0**-8), result), 8)
    return (result / scale).node


def rounded_result(b: FoldingBuilder, x: Node, operands: Container[Node]) -> Node:
    """The result of an op whose `operands` are bfloat16 already. It is rounded unless it only picks from them."""

    def sources(node: Node) -> list[Node]:
        return [] if node in operands or not _keeps_digits(node) else [y for y in node.operands if y.dtype.kind == "f"]

    return x if all(y in operands or _keeps_digits(y) for y in closure([x], sources)) else rounded(b, x)


def bitcast(b: FoldingBuilder, x: Node, dtype: DType, from_bfloat16: bool, to_bfloat16: bool) -> Node:
    """A bitcast of which either side may be bfloat16, whose bits are the high half of a float32's."""
    if from_bfloat16:
        x = b.cast(b.div(formulas.bitcast(b, x, np.dtype(np.int32)), 1 << 16), np.int16)
    if not to_bfloat16:
        return formulas.bitcast(b, x, dtype)
    return formulas.bitcast(b, b.mul(b.cast(formulas.bitcast(b, x, np.dtype(np.int16)), np.int32), 1 << 16), dtype)


def _keeps_digits(node: Node) -> bool:
    """Whether the node holds bfloat16 values if its float operands do."""
    match node.op:
        case ops.Constant(value):
            return value.dtype == np.float32 and not (value.view(np.uint32) & 0xFFFF).any()
        case ops.Reduce(kind) | ops.Pool(kind):
            return kind in ("max", "min")
        case ops.Scatter():
            return node.op.combine in ("replace", "max", "min")
        case ops.Cast():
            return node.operands[0].dtype.itemsize == 1
    return node.kind in _KEEPS_DIGITS


def rounded_array(array: Array, toward_zero: bool = False) -> Array:
    """What `rounded` computes, in one pass over float32 weights."""
    if not rounds_to_bfloat16():
        return array
    bits = array.view(np.uint32)
    if not toward_zero:
        bits = np.add(bits, np.uint32(0x7FFF) + ((bits >> 16) & 1), dtype=np.uint32)
    return np.where(np.isnan(array), array, (bits & np.uint32(0xFFFF0000)).view(np.float32))
