"""Convs and matrix products: in floats, in integers, or with float data and integer weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tf2ir.frontend.building import conv as conv_kernels
from tf2ir.frontend.building import reshaping
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, dim_list, even_share, require_rank
from tf2ir.frontend.tflite.translators.quantization import hybrid_product, qparams_of
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import Dim, Node, Window, ops, same_pads
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import DType, static_shape
from tf2ir.ir.window import data_layout
from tf2ir.passes import quantization
from tf2ir.passes.quantization import QuantParams, centred, inexact


@frozen
class _Product:
    """Describes how an op multiplies. `multiply(data, weights, dtype)` sums in `dtype`, with the channels last."""

    multiply: Callable[[Node, Node, DType | None], Node]
    channel_axis: int  # of the weights
    is_conv: bool = True
    asymmetric: bool = False  # how float data is rounded for integer weights
    data_index: int = 0


def _layer(b: FoldingBuilder, node: LiteNode, product: _Product, x: Node, weights: Node, bias: Node | None) -> Node:
    data, (weights, bias, qparams) = (
        node.find_qparams(product.data_index),
        _as_litert_reads(b, node, product, weights, bias),
    )
    if qparams and qparams.scales.size > 1 and qparams.axis != product.channel_axis:
        raise inexact(f"a scale for each index of axis {qparams.axis} of the weights")
    if data is None:
        y = _in_floats(b, product, x, weights, qparams)
        return node.activated(b, _biased(b, y, bias and _real_bias(b, node, product, bias)))
    qparams, is_wide = qparams or node.qparams(1), x.dtype == np.int16
    if is_wide and data.zero_point:
        raise inexact("int16 data with a zero point")
    is_wide = is_wide and (bias.dtype == np.int64 if bias else node.operator.options.get("bias_type") != "int32")
    total = np.dtype(np.int64 if is_wide else np.int32)
    narrow = np.dtype(np.int16) if product.is_conv else total
    sums = product.multiply(centred(b, x, data, narrow), centred(b, weights, qparams, narrow), total)
    require(bias is None or bias.dtype.kind == "i", "the bias of a quantized layer must hold integers")
    sums = _biased(b, sums, bias and b.cast(bias, total))
    rounding = "float64" if node.op == "FULLY_CONNECTED" else "short" if is_wide else "twice"
    return quantization.requantize(b, sums, QuantParams.of(total, data.scale), node.result, qparams.scales, rounding)


def _as_litert_reads(
    b: FoldingBuilder, node: LiteNode, product: _Product, weights: Node, bias: Node | None
) -> tuple[Node, Node | None, QuantParams | None]:
    """Give the weights, the bias and the weights' quantization parameters, which a float model does not have."""
    data, stored = node.operator.inputs[product.data_index], node.operator.inputs[1]
    assert data and stored
    qparams = qparams_of(stored)
    if qparams is None and weights.dtype in (np.int8, np.uint8) and stored.scales.size:
        # Each scale is 0, so the weights stand for zeros, and so does an integer bias.
        dtype = np.dtype(np.float32) if node.in_floats else weights.dtype
        unit = None if node.in_floats else QuantParams.of(dtype, 1)
        zeros = b.constant(np.zeros(static_shape(weights.shape), dtype))
        return zeros, bias if bias and bias.dtype.kind == "f" else None, unit
    # Of the kernels for signed weights, only the integer matrix products with one scale subtract a zero point.
    is_centred = not product.is_conv and stored.scales.size == 1 and qparams_of(data)
    if qparams and qparams.dtype == np.int8 and qparams.zero_points.any() and not is_centred:
        if node.in_floats:
            weights = b.add(weights, b.constant(np.multiply(*qparams.arrays(weights.rank))))
        qparams = replace(qparams, zero_points=np.zeros(1, np.int64))
    return weights, bias, None if node.in_floats else qparams


def _in_floats(b: FoldingBuilder, product: _Product, x: Node, weights: Node, qparams: QuantParams | None) -> Node:
    if qparams is None:
        return product.multiply(x, b.cast(weights, x.dtype) if weights.dtype == np.float16 else weights, None)
    require(x.dtype == np.float32, f"quantized weights need data that is quantized or float32, not {x.dtype}")
    narrow = np.int16 if product.is_conv else np.int32

    def sums(integers: Node) -> Node:
        return product.multiply(b.cast(integers, narrow), b.cast(weights, narrow), np.dtype(np.int32))

    return hybrid_product(b, x, range(1, x.rank) if product.is_conv else [-1], product.asymmetric, qparams.scales, sums)


def _real_bias(b: FoldingBuilder, node: LiteNode, product: _Product, bias: Node) -> Node:
    """An integer bias has the scale of the sums, whatever scale the file gives it."""
    data, weights = (qparams_of(tensor) if tensor else None for tensor in map(node.tensor, (product.data_index, 1)))
    if bias.dtype.kind == "f" or data is None or weights is None:
        return b.widened(bias) if node.dtype() == np.float32 else bias
    return b.mul(b.cast(bias, np.float32), b.constant(data.scale * weights.scales, np.float32))


def _biased(b: FoldingBuilder, y: Node, bias: Node | None) -> Node:
    return y if bias is None else b.add(y, along(b, b.reshape(bias, [bias.type.size]), y, -1, "the bias"))


def read_window(options: dict[str, int | str], lengths: Sequence[Dim], size: Sequence[int]) -> Window:
    strides, dilations = (
        [int(options.get(f"{name}_{axis}", 1)) for axis in "dhw"[-len(size) :]] for name in ("stride", "dilation")
    )
    is_sound = min(*strides, *dilations, *size) >= 1 and options["padding"] in ("SAME", "VALID")
    require(is_sound, f"a window of {list(size)} needs positive strides and dilations, and SAME or VALID padding")
    pads = list(map(same_pads, lengths, size, strides, dilations)) if options["padding"] == "SAME" else None
    window = Window.of(len(size), strides, pads, dilations)
    conv_kernels.require_room(window, lengths, size)
    return window


def filter_shape(x: Node, kernel: Node, rank: int) -> tuple[int, ...]:
    require_rank(x, rank, "the input")
    require_rank(kernel, rank, "the filter")
    shape = static_shape(kernel.shape, "each size of the filter")
    require(0 not in shape, f"the filter {list(shape)} must not be empty")
    return shape


@translates("CONV_2D", "DEPTHWISE_CONV_2D", integers="handled")
@translates("CONV_3D")
def conv(b: FoldingBuilder, node: LiteNode, x: Node, kernel: Node, bias: Node | None = None) -> Node:
    order = {"CONV_2D": "OHWI", "DEPTHWISE_CONV_2D": "IHWO", "CONV_3D": "DHWIO"}[node.op]
    sizes = dict(zip(order, filter_shape(x, kernel, len(order)), strict=True))
    window = read_window(node.operator.options, x.shape[1:-1], [sizes[axis] for axis in "DHW" if axis in sizes])
    groups, layout, qparams = (
        conv_kernels.group_count(x.shape[-1], sizes["I"]),
        data_layout(x.rank - 2, False),
        node.find_qparams(1),
    )
    if node.op == "DEPTHWISE_CONV_2D" and not isinstance(x.shape[-1], int):
        groups = (node.operator.sources[0].shape or (1,))[-1]

    def multiply(data: Node, weights: Node, dtype: DType | None) -> Node:
        return b.apply(ops.Conv(window, layout, order, layout, groups, dtype=dtype), data, weights)

    asymmetric = order == "IHWO" or groups > 1 or bool(qparams and qparams.scales.min() < qparams.scales.max())
    return _layer(b, node, _Product(multiply, order.index("O"), asymmetric=asymmetric), x, kernel, bias)


@translates("TRANSPOSE_CONV", integers="handled")
@translates("CONV_3D_TRANSPOSE")
def transposed_conv(
    b: FoldingBuilder, node: LiteNode, result_shape: Node, kernel: Node, x: Node, bias: Node | None = None
) -> Node:
    order = (1, 2, 0, 3) if node.op == "TRANSPOSE_CONV" else (0, 1, 2, 3, 4)
    shape = filter_shape(x, kernel, len(order))
    lengths = dim_list(b, result_shape, "the result's shape", x.rank)[1:-1]
    forward = read_window(node.operator.options, lengths, [shape[axis] for axis in order[:-2]])

    def multiply(data: Node, weights: Node, dtype: DType | None) -> Node:
        layout = data_layout(x.rank - 2, False)
        return conv_kernels.transposed_conv(b, data, b.transpose(weights, order), forward, lengths, layout, dtype=dtype)

    return _layer(b, node, _Product(multiply, 0, asymmetric=True, data_index=2), x, kernel, bias)


@translates("FULLY_CONNECTED", integers="handled")
def fully_connected(b: FoldingBuilder, node: LiteNode, x: Node, weights: Node, bias: Node | None = None) -> Node:
    require_rank(weights, 2, "the weights")
    require(not node["weights_format"], "weights that are shuffled for one processor are not supported")
    depth = weights.shape[1]
    if not node["keep_num_dims"]:
        rows = even_share(b, x.type.size, depth, "the input's element count") if isinstance(depth, int) else -1
        x = reshaping.reshape(b, x, b.dims([rows, depth]))

    def multiply(data: Node, matrix: Node, dtype: DType | None) -> Node:
        return b.dot(data, b.transpose(matrix, (1, 0)))

    product = _Product(multiply, 0, is_conv=False, asymmetric=node["asymmetric"])
    y = _layer(b, node, product, b.with_rank(x, max(x.rank, 2)), weights, bias)
    return b.reshape(y, (*x.shape[:-1], y.shape[-1]))


@translates("BATCH_MATMUL", integers="handled")
def batch_matmul(b: FoldingBuilder, node: LiteNode, x: Node, y: Node) -> Node:
    require(min(x.rank, y.rank) >= 2, f"the operands must have rank 2 or more, not {x.type} and {y.type}")

    def flipped(z: Node, option: str) -> Node:
        return b.transpose(z, (*range(z.rank - 2), z.rank - 1, z.rank - 2)) if node[option] else z

    def multiply(data: Node, matrix: Node, dtype: DType | None) -> Node:
        return b.dot(data, flipped(matrix, "adj_y"))

    x = b.with_rank(flipped(x, "adj_x"), max(x.rank, y.rank))
    if node.dtype() == np.int32 and x.dtype == np.int8:  # the sums themselves
        x, y = (
            centred(b, z, qparams, np.int32) if (qparams := node.find_qparams(i)) else b.cast(z, np.int32)
            for i, z in enumerate((x, y))
        )
        return multiply(x, y, None)
    product = _Product(multiply, y.rank - 1 - node["adj_y"], is_conv=False, asymmetric=node["asymmetric"])
    return _layer(b, node, product, x, y, None)
