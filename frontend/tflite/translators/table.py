"""The table of translators, and a TFLite operator as they see it."""

import math
from collections.abc import Sequence
from typing import Any

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tflite.file.model import LiteTensor, Operator
from tf2ir.frontend.tflite.file.weights import dtype_of
from tf2ir.frontend.tflite.translators.quantization import qparams_of
from tf2ir.frontend.translator_table import TranslatorTable
from tf2ir.ir import Builder, ConversionError, Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.quantization import QuantParams, dequantize, inexact
from tf2ir.wire.tflite_schema import LIMITS

TRANSLATORS = TranslatorTable(integers="refused")
"""`integers` says what an op does with quantized tensors: they are "refused", "moved" as they are, or "handled"."""
translates = TRANSLATORS.translates

_ALWAYS_SCALED = {
    "MUL": ("int8", "uint8"),
    **dict.fromkeys(["DIV", "MEAN", "SUM", *LIMITS, "RELU_0_TO_1"], ("int8", "uint8", "int16")),
}
"""LiteRT's kernels take these dtypes to be quantized, and divide by their scale even where it is 0."""


_BOUNDED = {"LOGISTIC", "TANH", "SOFTMAX", "L2_NORMALIZATION", "RESIZE_BILINEAR", "AVERAGE_POOL_2D", "MAX_POOL_2D"}


class LiteNode:
    """Gives the `op`, its options as `node[name]`, and its quantization parameters, of which `in_floats` has none.

    A translator puts the next value of an input that is state into `updates`.
    """

    def __init__(self, operator: Operator, in_floats: bool) -> None:
        self.operator, self.op, self.in_floats = operator, operator.op, in_floats
        self.updates: dict[int, Node] = {}

    def __getitem__(self, option: str) -> Any:
        return self.operator.options[option]

    def dtype(self, output: int = 0) -> DType:
        """Give the dtype that the file declares for an output."""
        if output >= len(self.operator.outputs):
            raise ConversionError(f"it lacks output {output}")
        return dtype_of(self.operator.outputs[output])

    def tensor(self, index: int) -> LiteTensor | None:
        return self.operator.inputs[index] if index < len(self.operator.inputs) else None

    def find_qparams(self, index: int = 0) -> QuantParams | None:
        tensor = self.tensor(index)
        return None if self.in_floats or tensor is None else qparams_of(tensor)

    def qparams(self, index: int = 0) -> QuantParams:
        if (qparams := self.find_qparams(index)) is None:
            raise ConversionError(f"its input {index} must be quantized, as its other tensors are")
        return qparams

    @property
    def is_quantized(self) -> bool:
        return not self.in_floats and any(map(qparams_of, self.operator.outputs[:1]))

    @property
    def result(self) -> QuantParams:
        """The first output's quantization parameters, whose limits the fused activation narrows."""
        if not self.operator.outputs or (qparams := qparams_of(self.operator.outputs[0])) is None:
            raise ConversionError("its output must be quantized, as its input is")
        return qparams if self.limits == LIMITS["NONE"] else qparams.between(*self.limits)

    @property
    def limits(self) -> tuple[float, float]:
        activation = self.operator.options.get("activation", "NONE")
        if activation not in LIMITS:
            raise ConversionError(f"LiteRT's kernels disagree on the fused activation {activation}; export it unfused")
        return LIMITS[activation]

    def activated(self, b: Builder, x: Node) -> Node:
        """Apply the fused activation to a result that is not quantized."""
        return limited(b, x, *self.narrowed(self.limits))

    def narrowed(self, limits: tuple[float, float]) -> tuple[float, float]:
        """Narrow limits to a quantized result's range, since old files leave their ReLU6 to its saturation."""
        qparams = qparams_of(self.operator.outputs[0]) if self.in_floats and self.operator.outputs else None
        if qparams is None or qparams.scales.size > 1 or self.op in _BOUNDED:
            return limits
        low, high = ((limit - qparams.zero_point) * qparams.scale for limit in (qparams.low, qparams.high))
        return max(low, limits[0]), min(high, limits[1])

    def real(self, b: Builder, index: int, x: Node) -> Node:
        """Give an input as floats, whether it is quantized or not."""
        tensor = self.tensor(index)
        qparams = qparams_of(tensor, any_width=True) if tensor and x.dtype.kind in "iu" else None
        if qparams and x.constant is not None and self.op != "DEQUANTIZE":
            return b.constant(qparams.real(x.constant))
        return dequantize(b, x, qparams) if qparams else x

    def without_nan(self, b: Builder, x: Node, lowest: bool) -> Node:
        """Replace each NaN of the first input by an infinity, since NaN never wins in LiteRT's searches."""
        if x.dtype.kind != "f" or qparams_of(self.operator.sources[0]):
            return x
        return b.elementwise("select", b.elementwise("equal", x, x), x, -math.inf if lowest else math.inf)

    def require_dtype(self, x: Node, *dtypes: str) -> None:
        if x.dtype.name not in dtypes:
            raise inexact(f"{self.op} of {x.dtype}")


def limited(b: Builder, x: Node, low: float, high: float) -> Node:
    if high < math.inf:
        return b.elementwise("clip", x, max(low, 0) if x.dtype.kind == "u" else low, high)
    return b.elementwise("relu", x) if low == 0 else x


def translate(b: FoldingBuilder, node: LiteNode, inputs: Sequence[Node | None]) -> list[Node]:
    translator, operator = TRANSLATORS[node.op], node.operator
    integers = translator.traits["integers"]
    require(not operator.has_unknown_options, "it has options that this release does not know")
    if integers == "refused" and not node.in_floats and any(map(qparams_of, (*operator.sources, *operator.outputs))):
        raise inexact(f"{node.op} of quantized tensors")
    needs_scale = node.op in _ALWAYS_SCALED and node.dtype().name in _ALWAYS_SCALED[node.op]
    if needs_scale and not (node.in_floats or node.is_quantized):
        raise inexact(f"{node.op} of {node.dtype()} without a scale")
    result = translator(b, node, inputs)
    if not isinstance(result, Node):
        return list(result)
    is_limited = integers == "moved" or "activation" in operator.options or node.op in LIMITS
    return [result if is_limited or result.dtype.kind != "f" else node.activated(b, result)]
