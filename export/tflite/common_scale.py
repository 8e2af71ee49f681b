"""Rules for the quantized ops that first bring two 8-bit operands to one scale: comparisons and SQUARED_DIFFERENCE."""

from typing import NamedTuple

import numpy as np

from tf2ir.export.integer_layers import Uncentred, uncentred
from tf2ir.export.size_operands import INT32
from tf2ir.export.tflite.lowering import LiteLowering
from tf2ir.export.tflite.quantized import INT8, can_hold, limited, lowered
from tf2ir.ir import Node, TensorType, ops, patterns
from tf2ir.passes.quantization import QuantParams

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_COMPARED_BITS, _SQUARED_BITS = 8, 7
_LEFT, _RIGHT = patterns.anything(), patterns.anything()
_DIFFERENCE = _LEFT - _RIGHT
_SQUARE = patterns.op("requantize", _DIFFERENCE * _DIFFERENCE, 1)


class _Rescaled(NamedTuple):
    """An operand as int32 multiples of `unit`, with some more bits."""

    operand: Uncentred
    qparams: QuantParams
    unit: float

    def labelled(self, b: LiteLowering) -> Node:
        return b.labelled(lowered(b, self.operand), self.qparams)


def _rescaled(node: Node, bits: int) -> _Rescaled | None:
    centred, op, limits = patterns.anything(), node.op, np.iinfo(INT32)
    if not isinstance(op, ops.Requantize) or not (found := patterns.op("requantize", centred * 2**bits, 1).match(node)):
        return None
    is_plain = op == ops.Requantize(INT32, op.scale, 0, limits.min, limits.max, op.input_scale)
    if not is_plain or (operand := uncentred(found[centred])) is None or operand.integers.dtype.itemsize > 1:
        return None
    source = operand.integers.dtype, op.input_scale * 2**bits, operand.zero_point
    return _Rescaled(operand, QuantParams.of(*source), op.scale * 2**bits) if can_hold(*source) else None


def comparison(b: LiteLowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    x, y = (_rescaled(node, _COMPARED_BITS) for node in b.source.operands)
    if x is None or y is None or x.qparams.dtype != y.qparams.dtype:
        return None
    has_kernel = x.unit == y.unit == 1 > max(x.qparams.scale, y.qparams.scale)
    return b.op(op.function.upper(), result, x.labelled(b), y.labelled(b)) if has_kernel else None


def squared_difference(b: LiteLowering, op: ops.Requantize, result: TensorType, *operands: Node) -> Node | None:
    if not (found := _SQUARE.match(b.source)) or not can_hold(op.dtype, op.scale, op.zero_point):
        return None
    x, y = (_rescaled(found[side], _SQUARED_BITS) for side in (_LEFT, _RIGHT))
    if x is None or y is None or not x.qparams.dtype == y.qparams.dtype == op.dtype == INT8:
        return None
    unit = 2 * max(x.qparams.scale, y.qparams.scale)
    wanted = unit, unit, (unit / 2**_SQUARED_BITS) ** 2, 0, "twice"
    if (x.unit, y.unit, op.input_scale, op.input_zero_point, op.rounding) != wanted:
        return None
    return limited(b, op, b.op("SQUARED_DIFFERENCE", result, x.labelled(b), y.labelled(b)))
