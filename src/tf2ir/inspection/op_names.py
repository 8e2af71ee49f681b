"""The other names by which people look for an op: those of TensorFlow, Keras, TFLite and ONNX, and everyday ones."""

import re
from collections.abc import Iterable
from functools import cache

from tf2ir.ir import Node, ops
from tf2ir.ir.graph import kind_of
from tf2ir.ir.ops.quantized import unquantized
from tf2ir.ir.ops.spatial import in_standard_order

# Each line names one kind of op, and `{}` stands for its count of spatial axes. Spellings that `_loosely` makes equal
# need no entry.
_SYNONYMS = (
    "conv, convolution",
    "transposed conv, transposed convolution, deconv, deconvolution, ConvTranspose, TRANSPOSE_CONV, Conv{}DTranspose, "
    "Conv{}DBackpropInput, Convolution{}DTransposeBias",
    "depthwise conv, depthwise convolution, depthwise, DepthwiseConv{}D, DepthwiseConv{}dNative",
    "dilated conv, dilated convolution, atrous conv, atrous convolution, atrous",
    "dot, matrix product, MatMul, BatchMatMul, Gemm, Dense, FULLY_CONNECTED",
    "max pool, max pooling, MaxPool{}D, MaxPooling{}D",
    "mean pool, average pooling, AveragePool, AvgPool, AvgPool{}D, AveragePool{}D, AveragePooling{}D",
    "resize, upsample, upsampling, UpSampling{}D",
    "linear resize, bilinear, ResizeBilinear",
    "nearest resize, nearest neighbor, ResizeNearestNeighbor",
    "non_max_suppression, non-maximum suppression, suppression, nms, CombinedNonMaxSuppression, "
    "NonMaxSuppressionWithOverlaps, TFLite_Detection_PostProcess",
    "batch norm, BatchNormalization, FusedBatchNorm",
    "normalize, layer norm, LayerNormalization",
    "rms_normalize, rms norm, RMSNormalization",
    "attention, self-attention, MultiHeadAttention",
    "recurrent, rnn",
    "loop, while, scan, StatelessWhile",
    "branch, if, cond, StatelessIf",
    "input, Placeholder, InputLayer",
    "reduce mean, Mean",
    "reduce sum, Sum",
    "reduce argmax, ArgMax",
    "reduce argmin, ArgMin",
    "concat, Concatenate, CONCATENATION",
    "slice, StridedSlice",
    "transpose, Permute",
    "depth_to_space, pixel shuffle",
    "mul, Multiply",
    "sub, Subtract",
    "div, RealDiv",
    "clip, clamp, ClipByValue",
    "sigmoid, LOGISTIC",
    "silu, swish",
    "quantize, QuantizeLinear",
    "dequantize, DequantizeLinear",
    "fake_quantize, FakeQuant, FakeQuantWithMinMaxArgs, FakeQuantWithMinMaxVars, FakeQuantWithMinMaxVarsPerChannel",
)


def exact_names(node: Node) -> list[str]:
    """The op's name in the IR, and for a quantized one that of its float op too."""
    return [node.kind, kind_of(node.op.op)] if isinstance(node.op, ops.Quantized) else [node.kind]


def ir_aliases(node: Node) -> set[str]:
    """The words for what a node does."""
    names, rank = exact_names(node), 2
    match op := unquantized(node.op):
        case ops.Conv(window=window):
            channels = in_standard_order(node.operands[1].shape, op.kernel_layout, "OI")[1]
            traits = {
                "transposed conv": max(window.input_dilations, default=1) > 1,
                "depthwise conv": op.groups > 1 and channels == 1,
            }
            rank = len(window.strides)
            names += [name for name, holds in traits.items() if holds] or [f"Conv{rank}D"]
            names += ["dilated conv"] * (max(window.dilations, default=1) > 1)
        case ops.Pool(kind, size):
            names, rank = [*names, f"{kind} pool"], len(size)
        case ops.Resize(method):
            names.append(f"{method} resize")
        case ops.Reduce(function):
            names.append(f"reduce {function}")
        case ops.Recurrent(cell):
            names.append(cell)
    return _with_synonyms(names, rank)


def source_aliases(op: str) -> set[str]:
    rank = re.search(r"(\d)d", op.lower())
    return _with_synonyms([op], int(rank[1]) if rank else 2)


def _with_synonyms(names: Iterable[str], rank: int) -> set[str]:
    return {synonym for name in map(_loosely, names) for synonym in _synonyms(rank).get(name, [name])}


@cache
def _synonyms(rank: int) -> dict[str, list[str]]:
    lines = (list(map(_loosely, line.replace("{}", str(rank)).split(", "))) for line in _SYNONYMS)
    return {name: names for names in lines for name in names}


def _loosely(name: str) -> str:
    """Without case, separators or a version. The page's search does the same to a query."""
    return re.sub(r"[\s_-]+|(?<!con)v\d$", "", name.lower())
