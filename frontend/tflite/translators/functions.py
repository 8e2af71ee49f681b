"""Elementwise functions of one tensor: activations, casts, and quantization."""

import numpy as np

from tf2ir.frontend.building import formulas
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import where
from tf2ir.frontend.tflite.translators.quantization import qparams_of
from tf2ir.frontend.tflite.translators.table import LiteNode, limited, translates
from tf2ir.ir import Node, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType
from tf2ir.passes import quantization
from tf2ir.passes.quantization import QuantParams, in_fixed_point, inexact
from tf2ir.wire.tflite_schema import LIMITS

_BYTES, _SIGNED = ("int8", "uint8"), ("int8", "int16")

# Each op's function, and the quantized dtypes in which it is matched.
_FUNCTIONS: dict[str, tuple[str, tuple[str, ...]]] = {
    **{op: (op.lower(), ()) for op in ("CEIL", "FLOOR", "ROUND", "NEG", "SIGN", "SIN", "COS")},
    **{op: (op.lower(), _SIGNED) for op in ("ABS", "EXP", "LOG", "RSQRT", "SQRT")},
    "LOGICAL_NOT": ("not", ()),
    "LOGISTIC": ("sigmoid", (*_BYTES, "int16")),
    "TANH": ("tanh", (*_BYTES, "int16")),
    "HARD_SWISH": ("hard_swish", _BYTES),
    "GELU": ("gelu", (*_BYTES, "int16")),
    "ELU": ("elu", ("int8",)),
}


@translates(*_FUNCTIONS, integers="handled")
def function(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    name, dtypes = _FUNCTIONS[node.op]
    name = "gelu_tanh" if node.op == "GELU" and node["approximate"] else name
    if not node.is_quantized:
        return b.elementwise(name, x)
    node.require_dtype(x, *dtypes)
    return in_fixed_point(b, ops.Elementwise(name), node.result, (x, node.qparams()))


@translates("SQUARE")
def square(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return b.mul(x, x)


@translates("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", integers="handled")
def relu(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    limits = LIMITS.get(node.op, (0, 1))
    if not node.is_quantized:
        return limited(b, x, *node.narrowed(limits))
    source, result = node.qparams(), node.result.between(*limits)
    if source.matches(result):
        return b.elementwise("clip", x, result.low, result.high)
    return quantization.requantize(b, x, source, result)


@translates("LEAKY_RELU", integers="handled")
def leaky_relu(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    alpha = node["alpha"]
    if not node.is_quantized:
        return b.elementwise("leaky_relu", x, alpha)
    dtype = np.dtype(np.int8) if alpha < 0 and x.dtype.kind == "u" else x.dtype
    slope = b.constant((alpha > 0) - (alpha < 0), dtype), QuantParams.of(dtype, abs(alpha) or 1)
    return in_fixed_point(b, ops.Elementwise("leaky_relu"), node.result, (x, node.qparams()), slope)


@translates("QUANTIZE", integers="handled")
def quantize(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    result, tensor = node.result, node.tensor(0)
    if node.in_floats:
        return node.real(b, 0, x)
    if x.dtype.kind == "f":
        return quantization.quantize(b, b.cast(x, np.float32), result)
    source = qparams_of(tensor, any_width=True) if tensor else None
    if source is None:
        raise inexact(f"QUANTIZE of {x.dtype} without a scale")
    return x if source.matches(result) else quantization.requantize(b, x, source, result)


@translates("DEQUANTIZE", integers="handled")
def dequantize(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    real = node.real(b, 0, x)
    require(real.dtype.kind == "f", f"its input of {x.dtype} must have a scale")
    return b.cast(real, np.float32)


@translates("DENSIFY", integers="moved")
def densify(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return x


@translates("CAST", integers="handled")
def cast(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    """A cast takes and gives the integers themselves, whatever they stand for."""
    source, result = (
        qparams_of(tensor) if node.in_floats else None
        for tensor in (*node.operator.sources, *node.operator.outputs[:1])
    )
    y = _converted(b, quantization.quantize(b, x, source) if source else x, node.dtype())
    return quantization.dequantize(b, y, result) if result else y


def _converted(b: FoldingBuilder, x: Node, dtype: DType) -> Node:
    """Floats saturate at an integer dtype's limits, and NaN becomes the highest. float16 is reached through float32."""
    if dtype == np.float16 != x.dtype:
        return b.cast(b.cast(x, np.float32), dtype)
    unchecked = b.cast(x, dtype)
    if (
        x.dtype.kind != "f" or dtype.kind not in "iu" or isinstance(unchecked.op, ops.Dims)
    ):  # guards hold sizes in range
        return unchecked
    x, limits = b.widened(x), np.iinfo(dtype)
    inside = b.cast(b.elementwise("max", x, float(limits.min)), dtype)
    return where(b, "less", x, float(limits.max + 1), inside, b.constant(limits.max, dtype))


@translates("BITCAST")
def bitcast(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    return formulas.bitcast(b, x, node.dtype())


@translates("FAKE_QUANT")
def fake_quant(b: FoldingBuilder, node: LiteNode, x: Node) -> Node:
    require(node["min"] < node["max"], f"min {node['min']} must be below max {node['max']}")
    limits = (b.constant(np.full((1,) * x.rank, node[name], np.float32)) for name in ("min", "max"))
    return b.apply(ops.FakeQuantize(node["num_bits"], bool(node["narrow_range"]), by_inverse=True), x, *limits)
