"""TensorFlow 1's quantized ops, which give integers and then the two bounds of their range."""

import functools

import numpy as np

from tf2ir.frontend.building import conv
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, int_list, one_int, require_rank
from tf2ir.frontend.building.reshaping import reshape
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.quantized_ranges import F32, F64, Range, to_bytes
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.frontend.tf_graph.translators.window_attributes import Format, read_window
from tf2ir.ir import Node, ops
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.tensor_type import static, static_shape
from tf2ir.ir.terms import Values, as_array, take
from tf2ir.runtime.reference.fixed_point import round_away

Ranged = tuple[Node, Node, Node]
_INT32, _UINT8 = np.dtype(np.int32), np.dtype(np.uint8)


@translates("QuantizeV2")
def quantize(b: FoldingBuilder, node: TensorFlowNode, data: Node, least: Node, most: Node) -> Ranged:
    dtype, axis = node.dtype("T"), node.integer("axis", -1)
    require(
        data.dtype == F32 and dtype.kind in "iu" and dtype.itemsize <= 2, f"it cannot quantize {data.dtype} to {dtype}"
    )
    mode = node.choice("mode", ("MIN_COMBINED", "MIN_FIRST", "SCALED"), "MIN_COMBINED")
    rounding = node.choice("round_mode", ("HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"), "HALF_AWAY_FROM_ZERO")
    rounded = np.rint if rounding == "HALF_TO_EVEN" else round_away
    x = as_array(b, data)
    low, high = (
        as_array(b, b.reshape(bound, ()) if axis == -1 else along(b, bound, data, axis, "the range"))
        for bound in (least, most)
    )
    least_width = np.maximum(np.maximum(np.abs(low), np.abs(high)), 1) * node.number("ensure_minimum_range", 0.01)
    bounds = Range(np.minimum(low, 0), np.maximum(np.maximum(high, np.minimum(low, 0) + least_width), 0), dtype)
    first, last = bounds.first + node.flag("narrow_range", False), bounds.first + bounds.count
    if mode == "MIN_FIRST":
        integers = bounds.quantized(x)
    elif mode == "SCALED":
        limits = (bounds.low, first), (bounds.high, last)
        scale = np.minimum(*(np.where(real * q > 0, q / real, np.finfo(F32).max) for real, q in limits))
        bounds = Range(first / scale, last / scale, dtype)
        integers = rounded(np.clip(x, bounds.low, bounds.high) * scale)
    else:
        offset = np.clip(x, bounds.low, bounds.high) - bounds.low
        steps = offset * (bounds.count / (bounds.high - bounds.low).astype(F64)).astype(F32)
        integers = round_away(steps + bounds.first) if bounds.first else steps + 0.5
    least, most = (b.reshape(bound, () if axis == -1 else least.shape) for bound in bounds.nodes)
    return integers.astype(dtype).node, least, most


def _used(b: FoldingBuilder, x: Node, bounds: Range) -> Range:
    """The part of a range that a tensor uses, and zero."""
    low, high = (bounds.real(as_array(b, b.reduce(kind, x, range(x.rank), keep_dims=False))) for kind in ("min", "max"))
    return Range(np.minimum(low, 0), high, _UINT8)


@translates("RequantizationRange")
def used_range(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node) -> tuple[Node, Node]:
    return _used(b, x, Range.of(b, x, low, high)).nodes


@translates("Requantize", "QuantizeDownAndShrinkRange")
def requantize(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node, *asked: Node) -> Ranged:
    require((x.dtype, node.dtype("out_type")) == (_INT32, _UINT8), "it takes qint32 to quint8")
    require(len(asked) == (2 if node.op == "Requantize" else 0), "it has the wrong count of inputs")
    source = Range.of(b, x, low, high)
    target = Range.of(b, b.constant(0, _UINT8), *asked) if asked else _used(b, x, source)
    return to_bytes(as_array(b, x), source, target).node, *target.nodes


def _centred(b: FoldingBuilder, x: Node, low: Node, high: Node) -> tuple[Node, Range]:
    require(x.dtype == _UINT8, f"the operands must be quint8, not {x.dtype}")
    bounds = Range.of(b, x, low, high)
    return b.sub(b.cast(x, _INT32), bounds.integer_of(0).astype(_INT32).node), bounds


@translates("QuantizedConv2D", "QuantizedMatMul", "QuantizedMul")
def product(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node, x_low: Node, x_high: Node, y_low: Node, y_high: Node
) -> Ranged:
    require(node.dtype("out_type", _INT32) == _INT32, "the result must be qint32")
    (x, first), (y, second) = _centred(b, x, x_low, x_high), _centred(b, y, y_low, y_high)
    if node.op == "QuantizedMul":
        sums = b.mul(x, y)
    elif node.op == "QuantizedMatMul":
        flips = node.flag("transpose_a", False), node.flag("transpose_b", False)
        sums = b.dot(*(b.transpose(z, (1, 0) if flip else (0, 1)) for z, flip in zip((x, y), flips, strict=True)))
    else:
        require_rank(x, 4, "the input")
        require_rank(y, 4, "the filter")
        size = static_shape(y.shape[:2], "each size of the filter")
        conv.require_room(window := read_window(node, Format(2), x.shape[1:3], size), x.shape[1:3], size)
        sums = b.conv(x, y, window)
    return sums, *first.times(second).nodes


@translates("QuantizedBiasAdd")
def bias_add(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, bias: Node, low: Node, high: Node, bias_low: Node, bias_high: Node
) -> Ranged:
    require(node.dtype("out_type") == _INT32, "the result must be qint32")
    first, second = Range.of(b, x, low, high), Range.of(b, bias, bias_low, bias_high)
    total, bias = first.plus(second, 17), along(b, bias, x, -1, "the bias")
    terms = [total.quantized(bounds.dequantized(as_array(b, z))) for z, bounds in ((x, first), (bias, second))]
    return (terms[0] + terms[1] + total.clamped(total.integer_of(0))).node, *total.nodes


@translates("QuantizedAdd")
def add(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, y: Node, x_low: Node, x_high: Node, y_low: Node, y_high: Node
) -> Ranged:
    """A step of each operand is rounded to the sum's scale once. An operand of one element is rounded whole."""
    require(x.dtype == y.dtype == _UINT8, f"the operands must be quint8, not {x.dtype} and {y.dtype}")
    first, second = Range.of(b, x, x_low, x_high), Range.of(b, y, y_low, y_high)
    total, single = first.plus(second, 14), next((k for k, z in enumerate((x, y)) if z.type.size == 1), None)

    def term(z: Node, bounds: Range, is_single: bool) -> Values:
        if is_single:
            return total.clamped(total.nearest(bounds.real(as_array(b, z))))
        start, following = (total.nearest(bounds.real(as_array(b, b.constant(integer)))) for integer in (0, 1))
        return total.clamped(start + as_array(b, z).astype(np.int64) * (following - start))

    return (term(x, first, single == 0) + term(y, second, single == 1)).node, *total.nodes


@translates("QuantizedRelu", "QuantizedRelu6")
def relu(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node) -> Ranged:
    require(node.dtype("out_type", _UINT8) == x.dtype, "the result must have the input's dtype")
    bounds = Range.of(b, x, low, high)
    y = np.maximum(as_array(b, x), bounds.clamped(bounds.integer_of(0)))
    if node.op == "QuantizedRelu6":
        y = np.minimum(y, bounds.clamped(bounds.integer_of(6)))
    return y.node, *bounds.nodes


@translates("QuantizedMaxPool", "QuantizedAvgPool")
def pool(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node) -> Ranged:
    require_rank(x, 4, "the input")
    size, lengths = Format(2).steps(node.integers("ksize"), "ksize"), x.shape[1:3]
    conv.require_room(window := read_window(node, Format(2), lengths, size), lengths, size)
    limits = Range.of(b, x, low, high).nodes
    if node.op == "QuantizedMaxPool":
        return b.apply(ops.Pool("max", tuple(size), window, "NHWC"), x), *limits
    one = b.constant(1, _INT32)
    sums, counts = (
        b.conv(z, b.broadcast(one, (*size, 1, z.shape[3])), window, groups=static(z.shape[3], "the channel count"))
        for z in (b.cast(x, _INT32), b.broadcast(one, (1, *lengths, 1)))
    )
    return b.cast(b.div(sums, counts), x.dtype), *limits


@translates("QuantizedReshape")
def reshaped(b: FoldingBuilder, node: TensorFlowNode, x: Node, shape: Node, low: Node, high: Node) -> Ranged:
    return reshape(b, x, shape), *Range.of(b, x, low, high).nodes


@translates("QuantizedConcat")
def concat(b: FoldingBuilder, node: TensorFlowNode, axis: Node, *inputs: Node) -> Ranged:
    count = len(inputs) // 3
    require(count > 0 and len(inputs) == 3 * count, "it needs the two bounds of a range for each tensor")
    ranges = [Range.of(b, *inputs[index::count]) for index in range(count)]
    low = functools.reduce(np.minimum, [bounds.low for bounds in ranges], 0)
    high = functools.reduce(np.maximum, [bounds.high for bounds in ranges])
    if inputs[0].dtype.kind == "i":
        high = np.maximum(np.abs(low), np.abs(high))
        low = -high
    joined, parts = Range(low, high, inputs[0].dtype), []
    for x, bounds in zip(inputs, ranges, strict=False):
        is_same = np.where(bounds.low == low, bounds.high == high, False)
        parts.append(np.where(is_same, as_array(b, x), joined.quantized(bounds.dequantized(as_array(b, x)))).node)
    return b.concat(parts, one_int(b, axis, "the axis")), *joined.nodes


@translates("QuantizedResizeBilinear")
def resize(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node, low: Node, high: Node) -> Ranged:
    """Interpolate with weights of 7 bits."""
    require(x.rank == 4 and x.dtype == _UINT8, f"it takes quint8 images of rank 4, not {x.type}")
    aligned, half = node.flag("align_corners", False), F32(node.flag("half_pixel_centers", False)) / 2
    taps, counts = [], int_list(b, size, "the size", 2)
    for axis, length, count in zip((1, 2), static_shape(x.shape[1:3], "the images' size"), counts, strict=True):
        require(length > 0 and 0 < count < 2**24, f"it cannot resize {length} elements to {count}")
        corners = int(aligned and count > 1)
        position = (np.arange(count, dtype=F32) + half) * (F32(length - corners) / F32(count - corners)) - half
        below, above = (np.clip(rounded(position), 0, length - 1).astype(np.int64) for rounded in (np.floor, np.ceil))
        taps.append((below, above, (position % 1 * 128).astype(_INT32).reshape(with_item((1,) * 4, axis, count))))
    (top, bottom, down), (left, right, across) = taps
    elements = as_array(b, x).astype(_INT32)
    rows = take(elements, left, 2) * (128 - across) + take(elements, right, 2) * across
    upper = take(rows, top, 1)
    y = (upper + (take(rows, bottom, 1) - upper) / 128 * down + 64) / 128
    return y.astype(_UINT8).node, *Range.of(b, x, low, high).nodes
