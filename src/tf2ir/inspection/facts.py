"""What the page's panel says of a node's settings: its window, its thresholds and its quantization parameters."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from tf2ir.frontend.reader import Attempt, QuantizationInfo
from tf2ir.inspection.text import show_quantization
from tf2ir.ir import Graph, Node, ops
from tf2ir.ir.ops.quantized import Requantizing, unquantized
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.constants import is_weight
from tf2ir.runtime.reference.formulas import quantization_parameters

_MOST_INTEGERS = 8
_LIMITS = ("max_output_size", "iou_threshold", "score_threshold", "soft_nms_sigma")
_LIMITS_OF_SOURCE_OPS = {
    r"NonMaxSuppression(V\d)?|NON_MAX_SUPPRESSION_V\d": _LIMITS,
    "NonMaxSuppressionWithOverlaps": ("max_output_size", "overlap_threshold", "score_threshold"),
    "CombinedNonMaxSuppression": ("max_output_size_per_class", "max_total_size", "iou_threshold", "score_threshold"),
}
"""The operands of a suppression that follow its boxes and its scores."""

Quantizations = Iterable[tuple[str, QuantizationInfo | None]]


class SourceNodes:
    """The op of each of the source's nodes, and its settings as the source states them. An archive has none."""

    def __init__(self, attempt: Attempt | None) -> None:
        self._attempt, self._tensors = attempt, attempt.tensors if attempt else {}
        self.ops = {tensor.node: tensor.op for tensor in self._tensors.values()}
        self._results: dict[str, list[str]] = defaultdict(list)
        for name, tensor in self._tensors.items():
            self._results[tensor.node].append(name)

    def settings(self, node: str) -> dict[str, str]:
        if not self._attempt or node not in self.ops:
            return {}
        attempt, results = self._attempt, self._results[node]
        operands = self._tensors[results[0]].sources
        limits = next((x for pattern, x in _LIMITS_OF_SOURCE_OPS.items() if re.fullmatch(pattern, self.ops[node])), ())
        thresholds = {
            limit: show_constant(attempt.constant(name)) or f"the value of {name}"
            for limit, name in zip(limits, operands[2:], strict=False)
        }
        roles = ["input" if self._tensors[name].role != "weight" else "constant" for name in operands]
        if self._tensors[results[0]].role == "layer":
            stored = iter(("weights", "bias"))
            roles = [
                next(stored, role) if self._is_quantized_constant(name) else role
                for role, name in zip(roles, operands, strict=True)
            ]
        named = [*zip(roles, operands, strict=True), *(("output", name) for name in results)]
        quantization = _quantizations((role, attempt.port(name).levels) for role, name in named)
        return _stated({"Thresholds": listed(thresholds), "Quantization": quantization})

    def _is_quantized_constant(self, tensor: str) -> bool:
        return bool(self._attempt and self._tensors[tensor].role == "weight" and self._attempt.port(tensor).levels)


def ir_settings(graph: Graph, node: Node) -> dict[str, str]:
    """The same as far as the IR tells, which is all that is known of fake quantization or of an archive."""
    if isinstance(node.op, ops.NonMaxSuppression):
        values = (_known_value(x) or "computed at run time" for x in node.operands[2:])
        return {"Thresholds": listed(dict(zip(_LIMITS, values, strict=False)))}
    return _stated({"Quantization": _quantizations(_ir_quantizations(graph, node))})


def window_facts(node: Node) -> dict[str, str]:
    """A transposed conv as its users know it: the IR holds its strides as dilations of the input."""
    if not isinstance(op := unquantized(node.op), ops.Conv | ops.Pool):
        return {}
    window = op.window
    if not isinstance(op, ops.Conv) or max(window.input_dilations, default=1) == 1:
        return {"Strides": str(list(window.strides)), "Padding": str(list(map(list, window.pads)))}
    taps = in_standard_order(node.operands[1].shape, op.kernel_layout, "OI")[2:]
    cut = [
        [(n - 1) * step - pad for pad in pads]
        for n, step, pads in zip(taps, window.dilations, window.pads, strict=True)
    ]
    return {"Strides": str(list(window.input_dilations)), "Padding": f"{cut}, cut off the full result"}


def show_operand(node: Node) -> str:
    """An operand that has no box of its own."""
    return f"{node.type}  {node.kind} {_known_value(node)}".rstrip()


def show_constant(array: Array | None) -> str:
    """One number or a few integers are a setting. Anything larger may be a weight, which the page does not hold."""
    if array is None or not 0 < array.size <= (_MOST_INTEGERS if array.dtype in (np.int32, np.int64) else 1):
        return ""
    if array.dtype.kind != "f":
        return str(array.item() if array.size == 1 else array.ravel().tolist())
    # A threshold that a score may equal is held as the float just below it, so that of 0 is the least normal one.
    return "0" if abs(array.item()) <= np.finfo(np.float32).tiny else f"{array.item():.6g}"


def listed(values: Mapping[str, str]) -> str:
    return "\n".join(f"{name} = {value}" for name, value in values.items())


def _known_value(node: Node) -> str:
    return ", ".join(map(str, node.op.values)) if isinstance(node.op, ops.Dims) else show_constant(node.constant)


def _stated(facts: Mapping[str, str]) -> dict[str, str]:
    return {heading: text for heading, text in facts.items() if text}


def _quantizations(named: Quantizations) -> str:
    return "\n".join(f"{role:8} {show_quantization(found)}" for role, found in named if found)


def _ir_quantizations(graph: Graph, node: Node) -> Quantizations:
    if isinstance(op := node.op, ops.Quantized):
        pairs = zip(op.input_scales, op.input_zero_points, strict=True)
        return [*(("input", QuantizationInfo([scale], [zero])) for scale, zero in pairs), ("output", _own(node))]
    if not isinstance(op, ops.Conv | ops.Dot):
        return [("input" if isinstance(op, ops.Dequantize) else "output", _own(node))]
    last = graph.sole_user(node)
    while last and _is_part_of_a_layer(last):
        last = graph.sole_user(last)
    data, kernel = map(_before_movement, node.operands[:2])
    if last and isinstance(last.op, ops.Requantize) and (factor := last.operands[1].constant) is not None:
        # An integer layer subtracts its input's zero point first. That of its weights is subtracted already.
        zero_point = data.operands[1].splat if data.kind == "sub" else 0
        given = QuantizationInfo([last.op.input_scale], [] if zero_point is None else [int(zero_point)])
        return [("input", given), ("weights", QuantizationInfo(factor.ravel().tolist(), [])), ("output", _own(last))]
    return [
        ("input", _own(data)),
        ("weights" if is_weight(kernel) else "input", _own(kernel)),
        ("output", _own(last) if last else None),
    ]


def _is_part_of_a_layer(node: Node) -> bool:
    """A bias, an activation or a view may stand between a conv and the quantization of its result."""
    return node.op.is_view or (isinstance(node.op, ops.Elementwise) and all(map(is_weight, node.operands[1:])))


def _before_movement(node: Node) -> Node:
    while node.op.is_view or isinstance(node.op, ops.Pad | ops.Slice):
        node = node.operands[0]
    return node


def _own(node: Node) -> QuantizationInfo | None:
    """The parameters that a node quantizes to, or dequantizes from."""
    if isinstance(op := node.op, Requantizing):
        return QuantizationInfo([op.scale], [op.zero_point])
    if not isinstance(op, ops.Quantize | ops.Dequantize | ops.FakeQuantize):
        return None
    scale, zero_point = (x.constant for x in node.operands[1:])
    if scale is None or zero_point is None:
        return None
    if isinstance(op, ops.FakeQuantize):  # Its operands are a range.
        scale, _, zero_point = quantization_parameters(op, scale, zero_point)
    return QuantizationInfo(scale.ravel().tolist(), zero_point.ravel().tolist()) if scale.size else None
