"""Dynamic-range layers: float data is rounded to 8 bits at run time, to meet int8 weights."""

from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.ir import Builder, Node
from tf2ir.ir.tensor_type import Array
from tf2ir.ir.terms import Values, as_array
from tf2ir.runtime.reference.fixed_point import round_away


def hybrid_product(
    b: Builder, x: Node, axes: Sequence[int], asymmetric: bool, scales: Array, sums: Callable[[Node], Node]
) -> Node:
    """Quantize `x` with one scale along `axes`, take its integer `sums`, and scale those back to real numbers."""
    steps, scale = (_asymmetric if asymmetric else _symmetric)(as_array(b, x), axes)
    return b.mul(b.cast(sums(steps.node), np.float32), (scale * scales).node)


def _symmetric(x: Values, axes: Sequence[int]) -> tuple[Values, Values]:
    peak = np.max(np.abs(x), axes, keepdims=True)
    peak = np.where(peak > 0, peak, 127)
    return np.clip(round_away(x * (127 / peak)), -127, 127), peak / 127


def _asymmetric(x: Values, axes: Sequence[int]) -> tuple[Values, Values]:
    """The zero point is measured in float64, from the end of the range that is nearer to zero."""
    low = np.minimum(np.min(x, axes, keepdims=True), 0).astype(np.float64)
    high = np.maximum(np.max(x, axes, keepdims=True), 0).astype(np.float64)
    step = np.where(high > low, (high - low) / 255, 1)
    below, above = low / step, high / step
    zero_point = round_away(np.where(128 - below < 127 + above, -128 - below, 127 - above))
    zero_point, scale = np.clip(zero_point, -128, 127).astype(np.float32), step.astype(np.float32)
    return np.clip(round_away(x * (1 / scale) + zero_point), -128, 127) - zero_point, scale
