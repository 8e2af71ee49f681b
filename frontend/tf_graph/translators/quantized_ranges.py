"""How TensorFlow 1 maps integers to real numbers: each tensor comes with a range, which may be computed at run time.

Its kernels have two forms of each map, one in float32 and one in float64, and their last bits differ.
"""

import numpy as np

from tf2ir.ir import Builder, Node
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType
from tf2ir.ir.terms import Values, as_array
from tf2ir.runtime.reference.fixed_point import round_away

F32, F64 = np.float32, np.float64
_LAST_FLOAT32_IN_INT32 = 2**31 - 128


@frozen
class Range:
    """The real numbers of the lowest and the highest integer of `dtype`, as traced float32 scalars."""

    low: Values
    high: Values
    dtype: DType

    @staticmethod
    def of(b: Builder, x: Node, low: Node, high: Node) -> "Range":
        require(x.dtype.kind in "iu" and x.dtype.itemsize <= 4, f"{x.dtype} is no quantized dtype")
        require(low.dtype == high.dtype == F32, f"a range must be float32, not {low.dtype}")
        return Range(as_array(b, b.reshape(low, ())), as_array(b, b.reshape(high, ())), x.dtype)

    @property
    def nodes(self) -> tuple[Node, Node]:
        return self.low.node, self.high.node

    @property
    def first(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def count(self) -> int:
        """The count of steps between its bounds."""
        return int(np.iinfo(self.dtype).max) - self.first

    @property
    def is_empty(self) -> Values:
        return self.low == self.high

    @property
    def _width(self) -> Values:
        return np.where(self.is_empty, 1, self.high - self.low).astype(F64)

    def nearest(self, x: Values) -> Values:
        """Quantize to int64, computing in float64 and without clamping."""
        scale = 1 / (self._width * (1 / self.count))
        steps = round_away(x.astype(F64) * scale) - round_away(self.low.astype(F64) * scale)
        return np.where(self.is_empty, 0, steps).astype(np.int64) + self.first

    def clamped(self, integers: Values) -> Values:
        return np.clip(integers, self.first, self.first + self.count).astype(self.dtype)

    def integer_of(self, number: float) -> Values:
        return self.nearest(as_array(self.low.b, self.low.b.constant(number, F32)))

    def real(self, integers: Values) -> Values:
        """Dequantize in float64, and round to float32 at the end."""
        step = self._width * (1 / self.count)
        start = round_away(self.low / step.astype(F32)) * step.astype(F32)
        return np.where(
            self.is_empty, self.low, (start.astype(F64) + (integers.astype(F64) - self.first) * step).astype(F32)
        )

    def quantized(self, x: Values) -> Values:
        """Quantize, computing in float32."""
        scale = np.where(self.is_empty, 0, self.count / self._width).astype(F32)
        integers = round_away(x * scale) - (round_away(self.low * scale) - self.first)
        return np.clip(integers, self.first, min(self.first + self.count, _LAST_FLOAT32_IN_INT32)).astype(self.dtype)

    def dequantized(self, integers: Values) -> Values:
        """Dequantize, computing in float32."""
        step = (self._width / self.count).astype(F32)
        start = round_away(self.low / step) * step - step * self.first
        return np.where(self.is_empty, self.low, start + integers.astype(F32) * step)

    def times(self, other: "Range") -> "Range":
        """Give the range of int32 products."""
        step = (self.high - self.low) / self.count * ((other.high - other.low) / other.count)
        return Range(step * -(2**31), step * 2**31, np.dtype(np.int32))

    def plus(self, other: "Range", spare_bits: int) -> "Range":
        """Give the range of int32 sums."""
        high = np.maximum(np.maximum(self.high, -self.low), np.maximum(other.high, -other.low)) * 2**spare_bits
        return Range(-high, high, np.dtype(np.int32))


def to_bytes(integers: Values, source: Range, target: Range) -> Values:
    """Requantize int32 to uint8, in fixed point with 16 fractional bits."""
    width = np.where(target.is_empty, 1, target.high - target.low).astype(F64)
    multiplier = 255.0 * 2**16 * (source.high - source.low).astype(F64) / width
    middle = (source.low + source.high) / 2 * (255 / width).astype(F32) * 2**16
    offset = middle.astype(np.int64) - round_away(target.low.astype(F64) * 255 * 2**16 / width).astype(np.int64)
    result = np.clip((((integers.astype(np.int64) * multiplier.astype(np.int64)) >> 32) + offset + 2**15) >> 16, 0, 255)
    return np.where(target.is_empty, 0, result).astype(np.uint8)
