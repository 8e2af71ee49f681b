"""Fake quantization, dequantization and QuantizeAndDequantize."""

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.formulas import round_away, round_half_up
from tf2ir.frontend.building.operands import along, one_int, require_float, where
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require


@translates("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    low, high = node.number("min", -6.0), node.number("max", 6.0)
    require(low < high, f"min {low} must be below max {high}")
    return fake_quant(b, node, x, b.constant(low, np.float32), b.constant(high, np.float32))


@translates("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node) -> Node:
    axis = x.rank - 1 if node.op.endswith("PerChannel") else -1
    by_inverse = node.op != "FakeQuantWithMinMaxVars"  # the one kernel that divides
    op = ops.FakeQuantize(node.integer("num_bits", 8), node.flag("narrow_range", False), by_inverse)
    return b.apply(op, x, *_ranges(b, x, axis, low, high))


def _ranges(b: FoldingBuilder, x: Node, axis: int, *bounds: Node) -> list[Node]:
    """Shape the bounds to broadcast along `axis`, or over the whole tensor if that is -1."""
    return [
        b.reshape(bound, (1,) * x.rank) if axis == -1 else along(b, bound, x, axis, "the range") for bound in bounds
    ]


@translates("Dequantize")
def dequantize(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node) -> Node:
    require(x.dtype.kind in "iu", f"the input must hold integers, not {x.dtype}")
    require(node.dtype("dtype", np.dtype(np.float32)) == np.float32, "the result must be float32")
    mode = node.choice("mode", ("MIN_COMBINED", "MIN_FIRST", "SCALED"), "MIN_COMBINED")
    first, last, narrow_range = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, node.flag("narrow_range", False)
    low, high = _ranges(b, x, node.integer("axis", -1), low, high)
    integers = b.cast(x, np.float32)
    if mode == "SCALED":
        step = b.div(high, last)
        return b.mul(integers, b.elementwise("max", b.div(low, first + narrow_range), step) if first else step)
    step = b.div(b.sub(high, low), last - first)
    if mode == "MIN_COMBINED":
        return b.add(b.mul(b.sub(integers, first) if first else integers, step), low)
    nudged = where(b, "equal", low, high, low, b.mul(round_away(b, b.div(low, step)), step))
    return b.add(b.mul(integers, step), b.sub(nudged, b.mul(step, first)))


@translates("QuantizeAndDequantize")
def round_trip_by_attributes(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require_float(x)
    low, high = (b.constant(node.number(name, 0.0), x.dtype) for name in ("input_min", "input_max"))
    return round_trip(b, node, x, low, high)


@translates("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def round_trip(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node) -> Node:
    return _round_trip(b, node, x, low, high, node.integer("num_bits", 8), node.flag("range_given", False))


@translates("QuantizeAndDequantizeV3")
def round_trip_by_operand(b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node, bits: Node) -> Node:
    return _round_trip(b, node, x, low, high, one_int(b, bits, "num_bits"), node.flag("range_given", True))


def _round_trip(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, low: Node, high: Node, bits: int, range_given: bool
) -> Node:
    """Round to multiples of a scale, which the bound of the range that needs the larger one sets."""
    require_float(x)
    require(1 <= bits <= 62, f"num_bits must be from 1 to 62, not {bits}")
    axis, narrow_range = node.integer("axis", -1), node.flag("narrow_range", False)
    first, last = 0, 2**bits - 1
    if node.flag("signed_input", True):
        first, last = narrow_range - 2 ** (bits - 1), 2 ** (bits - 1) - 1
    if range_given:
        low, high = _ranges(b, x, axis, low, high)
    else:
        others = [other for other in range(x.rank) if axis == -1 or other != axis_in(x.rank, axis)]
        low, high = b.reduce("min", x, others), b.reduce("max", x, others)
    from_low, from_high = (
        where(b, "greater", b.mul(bound, integer), 0, b.div(integer, bound), float(np.finfo(x.dtype).max))
        for bound, integer in ((low, first), (high, last))
    )
    low_decides = b.elementwise("less", from_low, from_high)
    step = b.elementwise("select", low_decides, b.div(low, first), b.div(high, last))
    if range_given:
        top = b.elementwise("select", low_decides, b.mul(step, last), high)
        x = b.elementwise("clip", x, b.elementwise("select", low_decides, low, b.mul(step, first)), top)
    scaled = b.mul(x, b.elementwise("min", from_low, from_high))
    to_even = node.choice("round_mode", ("HALF_TO_EVEN", "HALF_UP"), "HALF_TO_EVEN") == "HALF_TO_EVEN"
    return b.mul(b.elementwise("round", scaled) if to_even else round_half_up(b, scaled), step)
