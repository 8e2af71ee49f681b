"""Quantised ops on elements, equal to the reference kernels in every bit: tables for bytes, and short ways to
quantize and to requantize.
"""

from functools import lru_cache

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.runtime.fast.execution.memory import distinct
from tf2ir.runtime.fast.execution.schedule import Lane
from tf2ir.runtime.fast.kernels import elementwise
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.fixed_point import multiplier_of
from tf2ir.runtime.reference.quantized import ratio_of

_WIDE, _INDEX = np.dtype(np.int64), np.dtype(np.intp)
_BYTES = np.arange(256, dtype=np.uint8)
_BELOW_HALF = 0.5 - 2.0**-25
"""A whole half would take the float32 just below it up to 1."""


def apply(lane: Lane, op: ops.Op, operands: list[Array], out: Array) -> None:
    """As `elementwise.apply`."""
    used, x = lane.scratch_used, operands[0]
    if isinstance(op, ops.Quantized) and all(operand.itemsize == 1 for operand in operands):
        _look_up(lane, _table(op, *(operand.dtype for operand in operands)), operands, out)
    elif isinstance(op, ops.Quantize) and not operands[2].ndim:
        _quantize(lane, op, x, operands[1], int(operands[2]), out)
    elif isinstance(op, ops.Requantize) and x.itemsize == 1 and not operands[1].ndim:
        _look_up(lane, evaluate(op, [_BYTES.view(x.dtype), operands[1]]), [x], out)
    elif not (isinstance(op, ops.Requantize) and _round_twice(lane, op, x, operands[1], out)):
        lane.call(elementwise.evaluate_into, op, *operands, out=out)
    lane.scratch_used = used


def _quantize(lane: Lane, op: ops.Quantize, x: Array, scale: Array, zero_point: int, out: Array) -> None:
    def clip(x: Array, low: float, high: float, out: Array) -> Array:
        return elementwise.FUNCTIONS["clip"](lane, out, x, *(elementwise.scalar(end, x.dtype) for end in (low, high)))

    steps, limits = elementwise.divide(lane, lane.scratch(out.shape, x.dtype), x, scale), np.iinfo(out.dtype)
    if op.ties == "away":
        elementwise.add(lane, steps, steps, clip(steps, -_BELOW_HALF, _BELOW_HALF, lane.scratch(out.shape, x.dtype)))
    lane.call(np.trunc if op.ties == "away" else np.rint, steps, out=steps)
    lane.copy(clip(elementwise.add(lane, steps, steps, zero_point), limits.min, limits.max, steps), out)


@lru_cache(128)
def _table(op: ops.Quantized, *dtypes: DType) -> Array:
    """The result for each byte, or each pair of them."""
    grids = np.meshgrid(*(_BYTES.view(dtype) for dtype in dtypes), indexing="ij", sparse=True)
    return evaluate(op, grids).ravel()


def _look_up(lane: Lane, table: Array, operands: list[Array], out: Array) -> None:
    codes = operands[0].view(np.uint8)
    if len(operands) == 2:
        pairs = lane.copy(codes, lane.scratch(out.shape, np.dtype(np.uint16)))
        codes = lane.call(np.add, elementwise.multiply(lane, pairs, pairs, 256), operands[1].view(np.uint8), out=pairs)
    lane.call(table.take, lane.copy(codes, lane.scratch(out.shape, _INDEX)), out=out, mode="wrap")


def _round_twice(lane: Lane, op: ops.Requantize, x: Array, factor: Array, out: Array) -> bool:
    """For a ratio below 1. A floor of a floor is one floor, so both roundings become one sum and one shift."""
    if op.rounding != "twice" or op.input_zero_point or x.dtype != np.int32 or factor.flags.writeable:
        return False
    multiplier, exponent = multiplier_of(ratio_of(op, distinct(factor)))
    if np.any(exponent > 0):
        return False

    def constant(values: Array) -> Array:
        return np.broadcast_to(np.asarray(values, _WIDE), factor.shape)

    wide, shift = lane.copy(x, lane.scratch(out.shape, _WIDE)), -np.asarray(exponent, _WIDE)
    elementwise.multiply(lane, wide, wide, constant(multiplier))
    if op.low < op.zero_point:  # or else what is below zero is clamped, whichever way its ties go
        signs = elementwise.binary(np.right_shift, lane, lane.scratch(out.shape, _WIDE), wide, 63)
        elementwise.add(
            lane, wide, wide, elementwise.binary(np.bitwise_and, lane, signs, signs, constant((shift > 0) * -(2**31)))
        )
    elementwise.add(lane, wide, wide, constant(2**30 + ((1 << shift) >> 1 << 31)))
    elementwise.binary(np.right_shift, lane, wide, wide, constant(31 + shift))
    steps = lane.copy(wide, lane.scratch(out.shape, x.dtype))
    low, high = (
        elementwise.scalar(np.clip(end - op.zero_point, -(2**31), 2**31 - 1), x.dtype) for end in (op.low, op.high)
    )
    lane.call(np.ndarray.clip, steps, low, high, out=steps)
    lane.copy(elementwise.add(lane, steps, steps, op.zero_point) if op.zero_point else steps, out)
    return True
