"""Quantized arithmetic in core ops. Between a `quantize` and a `dequantize` it stays in integers, and exact."""

import numpy as np

from tf2ir.ir import Builder, ConversionError, Node, ops
from tf2ir.ir.tensor_type import Array, static
from tf2ir.ir.terms import Values, traced
from tf2ir.passes.decompose.table import decomposes, on_terms
from tf2ir.runtime.reference import quantized as kernels
from tf2ir.runtime.reference.fixed_point import bit_length, shift_up

on_terms("quantize", composite=True)(kernels.quantize)
on_terms("dequantize", composite=True)(kernels.dequantize)


@decomposes("requantize", composite=True)
def _requantize(b: Builder, op: ops.Requantize, x: Node, factor: Node) -> Node:
    if factor.constant is None:
        raise ConversionError("the factor of a requantize must be a constant")
    return traced(b, _float64_in_integers if op.rounding == "float64" else kernels.requantize, op, x, factor.constant)


def _float64_in_integers(op: ops.Requantize, x: Values, factor: Array) -> Values:
    """Multiply by a 53-bit mantissa, in two halves, for `x` below 2**36. Many devices lack float64.

    Its rounding to 53 bits matters only just below a tie, so half a unit in the last place is added instead.
    """
    fraction, exponent = np.frexp(np.clip(kernels.ratio_of(op, factor), 2.0**-35, 2.0**26))
    high, low = np.divmod((fraction * 2.0**53).astype(np.int64), 2**26)
    x = kernels.centred(x, op.input_zero_point)
    size = np.abs(x)
    upper, lower = size * high, size * low
    half_ulp = (1 << bit_length((upper + (lower >> 26)) >> 27, 36)) >> 1
    steps = shift_up(upper + ((lower + half_ulp) >> 26), 27 - exponent.astype(np.int64))
    return kernels.with_zero_point(op, np.where(x < 0, -steps, steps))


@decomposes("quantized", composite=True)
def _quantized(b: Builder, op: ops.Quantized, *operands: Node) -> Node:
    if not isinstance(op.op, ops.Pool):
        return traced(b, kernels.quantized, op, *operands)
    x = b.cast(operands[0], np.int32)
    image = [1 if letter in "NC" else size for letter, size in zip(op.op.layout, x.shape, strict=True)]
    sums, counts = _window_sums(b, op.op, x), _window_sums(b, op.op, b.filled(1, np.int32, image))
    half = b.div(counts, 2)
    away = b.elementwise("select", b.elementwise("less", sums, 0), b.sub(sums, half), b.add(sums, half))
    return b.cast(b.elementwise("clip", b.div(away, counts), op.low, op.high), op.dtype)


def _window_sums(b: Builder, pool: ops.Pool, x: Node) -> Node:
    channels = static(x.shape[pool.layout.index("C")], "the channel count of a quantized pool")
    kernel = b.filled(1, np.int32, (*pool.size, 1, channels))
    return b.conv(x, kernel, pool.window, pool.layout, groups=channels)
