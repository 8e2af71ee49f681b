"""Bitcasts as arithmetic. They are exact, except that a NaN loses its sign and its payload."""

import math

import numpy as np

from tf2ir.ir import Builder, Node, ops
from tf2ir.ir.tensor_type import Array, DType
from tf2ir.ir.terms import Values, as_array, take
from tf2ir.passes.decompose.table import decomposes


@decomposes("bitcast", exact_in_half=True)
def _bitcast(b: Builder, op: ops.Bitcast, x: Node) -> Node:
    wide = max(x.dtype.itemsize, 4)
    if x.dtype.kind == "f":
        result = _to_bits(as_array(b, b.widened(x)), x.dtype, np.dtype(f"i{wide}"))
    else:
        result = _from_bits(as_array(b, b.cast(x, f"i{wide}")), op.dtype, np.dtype(f"f{wide}"))
    return b.cast(result.node, op.dtype)


def _powers_of_two(stored: DType, working: DType) -> Array:
    """The least normal number of each exponent."""
    limits = np.finfo(stored)
    return np.array([2.0**exponent for exponent in range(limits.minexp, limits.maxexp)], working)


def _to_bits(x: Values, stored: DType, integer: DType) -> Values:
    limits, powers = np.finfo(stored), _powers_of_two(stored, x.dtype)
    unit = 1 << limits.nmant
    is_finite = abs(x) <= float(limits.max)
    size = np.where(is_finite, abs(x), 1)
    # The nearest whole logarithm is the exponent or one more, however an engine rounds it.
    nearest = np.floor(np.log(np.maximum(size, float(limits.tiny))) / math.log(2) + (0.5 - limits.minexp))
    exponent = np.minimum(nearest, len(powers) - 1).astype(integer)
    exponent = np.maximum(exponent - (size < take(powers, exponent)).astype(integer), 0)
    # An engine that divides by way of the inverse would flush that of the largest power to 0, so it is split in two.
    divisors = np.minimum(powers, powers[-2])
    scaled = size / take(divisors, exponent) * take(divisors / powers * unit, exponent)  # Its 1 adds to the exponent.
    # An engine that computes float16 in float32 may not have rounded it yet.
    significand = (scaled if stored == x.dtype else np.rint(scaled)).astype(integer)
    special = (len(powers) + 1) * unit + (x != x).astype(integer) * (unit // 2)
    is_negative = (x < 0) | (1 / x < 0)
    sign = is_negative.astype(integer) * -(1 << (limits.bits - 1))
    return np.where(is_finite, exponent * unit + significand, special) + sign


def _from_bits(bits: Values, stored: DType, working: DType) -> Values:
    limits, powers = np.finfo(stored), _powers_of_two(stored, working)
    unit, is_negative = 1 << limits.nmant, bits < 0
    size = bits - is_negative.astype(bits.dtype) * -(1 << (limits.bits - 1))
    field = size / unit  # An engine that divides in floats may round this up.
    exponent = np.maximum(field - (size < field * unit).astype(bits.dtype) - 1, 0)
    significand = (size - exponent * unit).astype(working) / unit
    value = significand * take(np.append(powers, working.type(math.inf)), exponent)
    return np.where(size > (len(powers) + 1) * unit, math.nan, value) * (1 - 2 * is_negative.astype(working))
