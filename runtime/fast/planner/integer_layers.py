"""Rules that take integer convs, dense layers and averages through floats, which have fast kernels, exactly."""

import numpy as np

from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.frozen import cached_property
from tf2ir.ir.terms import traced
from tf2ir.ir.window import layout_axes
from tf2ir.passes.decompose import Lowering, Rule
from tf2ir.passes.decompose.exact_sums import as_floats, centring, exact_float, float_op, largest_sum
from tf2ir.runtime.fast.kernels.rescaling import rescaling
from tf2ir.runtime.fast.kernels.winograd_choice import are_whole
from tf2ir.runtime.reference.quantized import float_taps, tenth_taps
from tf2ir.runtime.reference.resize import resize_taps


class IntegerLowering(Lowering):
    @cached_property
    def sums(self) -> dict[Node, tuple[Node, float]]:
        """For the result of an integer layer, the same in floats, and a bound on it."""
        return {}

    @cached_property
    def steps(self) -> dict[tuple[Node, float | None], Node]:
        """For a requantized value and its zero point, their difference."""
        return {}


def _layer(b: IntegerLowering, op: ops.Conv | ops.Dot, result: TensorType, data: Node, weights: Node) -> Node | None:
    if data.dtype.kind == "f":
        return None
    largest = largest_sum(op, data, weights)
    if (dtype := exact_float(largest)) is None:
        return None
    (integers, *zero), _, _ = centring(data)
    steps = b.steps.get((integers, zero[0].scalar if zero else 0))
    data = b.cast(steps, dtype) if steps and steps.shape == data.shape else as_floats(b, data, dtype)
    sums = b.apply(float_op(op), data, as_floats(b, weights, dtype))
    if result.dtype.kind == "f":
        return b.cast(sums, result.dtype)
    if result.dtype.kind == "u" or largest > np.iinfo(result.dtype).max:
        return b.cast(b.cast(sums, np.int64), result.dtype)  # Only integers wrap.
    integers = b.cast(sums, result.dtype)
    b.sums[integers] = sums, largest
    return integers


def _floats_again(b: IntegerLowering, op: ops.Cast, result: TensorType, x: Node) -> Node | None:
    return b.sums[x][0] if x in b.sums and b.sums[x][0].dtype == op.dtype else None


def _requantize(b: IntegerLowering, op: ops.Requantize, result: TensorType, x: Node, factor: Node) -> Node | None:
    layer, bias = x.operands if x.kind == "add" else (x, b.constant(0, x.dtype))
    if layer not in b.sums or bias.constant is None or factor.constant is None or layer.shape != result.shape:
        return None
    sums, largest = b.sums[layer]
    if result.is_empty or (formula := rescaling(op, x.dtype, largest, bias.constant, factor.constant)) is None:
        return None
    steps = traced(b, formula, sums)
    integers = b.cast(b.add(steps, op.zero_point) if op.zero_point else steps, op.dtype)
    b.steps[integers, op.zero_point] = steps
    return integers


def _average(b: Lowering, op: ops.Quantized, result: TensorType, x: Node, *others: Node) -> Node | None:
    """A mean pool or a resize. A cast cuts toward zero, so half a step outward first takes ties away from it."""
    is_resize = isinstance(op.op, ops.Resize) and not result.is_empty and _is_exact_in_float32(op.op, x)
    if not (is_resize or isinstance(op.op, ops.Pool)):
        return None
    mean = b.apply(op.op, b.cast(x, np.float32 if is_resize else np.float64))
    rounded = b.add(mean, 0.5 if x.dtype.kind == "u" else b.elementwise("clip", mean, -0.5, 0.5))
    return b.cast(b.elementwise("clip", b.cast(rounded, np.int32), op.low, op.high), op.dtype)


def _is_exact_in_float32(op: ops.Resize, x: Node) -> bool:
    """Whether a resize of bytes samples where the float one does, with weights so short that no product rounds."""
    for axis, size in zip(layout_axes(op.layout)[2:], op.sizes, strict=True):
        if not (x.dtype.itemsize == 1 and isinstance(length := x.shape[axis], int) and isinstance(size, int)):
            return False
        taps, unit = (float_taps, 1) if x.dtype.kind == "u" else (tenth_taps, 1024)
        (below, above, weights), (pairs, shares) = taps(op, length, size), resize_taps(op, length, size)
        places = below + (above - below) * weights / unit, pairs[:, 0] + (pairs[:, 1] - pairs[:, 0]) * shares[:, 1]
        if not np.array_equal(*places) or np.any(np.append(weights / unit, shares) * 128 % 1):
            return False
    return True


RULES = [
    Rule((ops.Conv, ops.Dot), _layer),
    Rule(ops.Cast, _floats_again),
    Rule(ops.Requantize, _requantize),
    Rule(ops.Quantized, _average),
]


def has_whole_products(conv: Node) -> bool:
    """Whether a float conv multiplies whole numbers, so that a tap of zero changes nothing."""
    data, kernel = conv.operands
    return all(map(_is_whole, [*(data.operands if data.kind == "sub" else [data]), kernel]))


def _is_whole(x: Node) -> bool:
    return x.kind == "cast" and x.operands[0].dtype.kind in "iu" if x.constant is None else are_whole(x.constant)
