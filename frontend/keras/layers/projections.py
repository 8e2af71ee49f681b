"""Dense layers and embeddings, with float or quantised weights."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf2ir.frontend.building import gather
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.layers.activations import activated
from tf2ir.frontend.keras.layers.call import Call, NotTranslatedError, Tensor, dtype_named, policy_name
from tf2ir.frontend.keras.layers.table import WeightNames, present, translates
from tf2ir.frontend.keras.tensorflow_ops import tensorflow_op
from tf2ir.frontend.keras.writer import Version, Writer
from tf2ir.ir import Dim, Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.tensor_type import Array, static

Contraction = Callable[[Node, Node], Node]
_DEFAULT_QUANTIZER: dict[str, Any] = {"value_range": (-127, 127), "epsilon": 1e-7, "output_dtype": "int8"}


def _with_scales(*names: str) -> WeightNames:
    """Keras 3 stores a quantised layer's parameters after its other weights."""

    def weights(layer: Layer, writer: Writer) -> list[str] | None:
        mode, _, block = (policy_name(layer.config) or "").rpartition("_from_")[0].partition("/")
        if mode == "int4" and block and block != "-1":
            return [*present(layer, names), "scale", "zero_point", "groups"]
        is_known = mode in ("", "int8", "ternary") or (mode == "int4" and (block or layer.class_name != "EinsumDense"))
        return [*present(layer, names), *["scale"] * bool(mode)] if is_known else None

    return weights


def _unpacked_int4(packed: Array, axis: int, length: int) -> Array:
    """The low half of each byte comes first."""
    packed = np.moveaxis(packed.astype(np.int8), axis, -1)
    pairs = np.stack([(packed << 4) >> 4, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
    return np.moveaxis(pairs[..., :length], -1, axis)


def _int4_matrix(call: Call, name: str, shape: Sequence[int], group_axis: int) -> Array:
    """As floats. There are parameters for each group along `group_axis`, or one scale for all of it."""
    rows, columns = shape
    if name == "kernel" and "/" not in call.quantization:  # Rows were paired before there were groups.
        codes = _unpacked_int4(call.array(name, [(rows + 1) // 2, columns]), 0, rows)
    else:
        codes = _unpacked_int4(call.array(name, [rows, (columns + 1) // 2]), 1, columns)
    scale = call.array("scale")
    if "groups" not in call.layer.weights:
        return np.asarray(codes / np.expand_dims(scale, group_axis))
    groups = call.array("groups", [shape[group_axis]]).astype(np.int64)
    zero_point = call.array("zero_point", scale.shape).astype(scale.dtype)
    return np.asarray(scale.take(groups, group_axis) * (codes - zero_point.take(groups, group_axis)))


def _input_quantizer(call: Call) -> dict[str, Any] | None:
    stated = call.get("quantization_config", None)
    if stated is None:
        return _DEFAULT_QUANTIZER if call.quantization in ("int8", "int4") else None
    quantizer = stated["config"].get("activation_quantizer")
    if quantizer and quantizer["class_name"] != "AbsMaxQuantizer":
        raise NotTranslatedError(f"its inputs are quantised by {quantizer['class_name']}")
    return _DEFAULT_QUANTIZER | dict(quantizer["config"]) if quantizer else None


def _projected(call: Call, x: Node, contract: Contraction, shape: Sequence[Dim | None], summed: Sequence[int]) -> Node:
    """`x` times the kernel of this shape. A quantised layer also quantises `x` along the axes that are `summed`."""
    b, x, quantizer = call.b, call.floats(x), _input_quantizer(call)
    if not call.quantization:
        return contract(x, call.weight("kernel", shape))
    divisor = None
    if call.quantization == "int8":
        kernel, divisor = call.weight("kernel", shape), call.weight("scale")
    else:
        sizes = [static(size or 0, "each size of a packed kernel") for size in shape]
        rows = math.prod(static(x.shape[axis]) for axis in summed)
        if call.quantization == "ternary":
            trits = call.array("kernel", [rows, -(-sizes[1] // 5)])[..., None] // 3 ** np.arange(5) % 3 - 1
            matrix = trits.reshape(rows, -1)[:, : sizes[1]] * call.array("scale", [])
        else:
            matrix = _int4_matrix(call, "kernel", [rows, math.prod(sizes) // rows], 0)
        kernel = call.constant(matrix.reshape(sizes))
    if quantizer:
        low, high = np.ravel(quantizer["value_range"]).tolist()
        scale = b.div(high, b.add(b.reduce("max", b.elementwise("abs", x), summed), quantizer["epsilon"]))
        x = b.elementwise("clip", b.elementwise("round", b.mul(x, scale)), low, high)
        aligned = contract(scale, call.constant(np.ones((1,) * kernel.rank)))
        divisor = aligned if divisor is None else b.mul(aligned, divisor)
    y = b.cast(contract(b.widened(x), b.widened(kernel)), call.dtype)
    return y if divisor is None else b.div(y, divisor)


def biased(call: Call, y: Node, bias: Node, since: Version = (3, 7)) -> Node:
    """For some versions, Keras 3 on TensorFlow added a bias of one axis along the last, wherever its length fitted."""
    if bias.shape[-1] == 1 != y.shape[-1] == bias.type.size and bias.type.size in bias.shape:
        writer = call.writer
        if writer.backend == "tensorflow" and writer.since(*since) and not writer.since(3, 16):
            bias = call.b.reshape(bias, y.shape[-1:])
    return call.b.add(y, bias)


def _finished(call: Call, y: Node, bias: Node | None) -> Node:
    return activated(call, y if bias is None else biased(call, y, bias, since=(3, 10)))


def _bias(call: Call, units: int) -> Node | None:
    return call.weight("bias", [units]) if call.flag("use_bias", True) else None


@translates("Dense", weights=_with_scales("kernel", "bias"), keeps_mask=True)
def dense(b: FoldingBuilder, call: Call, x: Node) -> Node:
    require(x.rank >= 2, f"the input must have rank 2 or more, not {x.type}")
    units = call.integer("units")
    return _finished(call, _projected(call, x, b.dot, [x.shape[-1], units], [-1]), _bias(call, units))


@translates("Highway", weights=["kernel", "carry_kernel", "bias", "carry/bias"])
def highway(b: FoldingBuilder, call: Call, x: Node) -> Node:
    size = static(x.shape[-1])
    gate = b.dot(x, call.weight("carry_kernel", [size, size]))
    gate = b.elementwise("sigmoid", b.add(gate, call.weight("carry/bias", [size])) if call.flag("use_bias") else gate)
    y = _finished(call, b.dot(x, call.weight("kernel", [size, size])), _bias(call, size))
    return b.add(b.mul(y, gate), b.mul(x, b.sub(1, gate)))


@translates("MaxoutDense", weights=["kernel", "bias"])
def maxout(b: FoldingBuilder, call: Call, x: Node) -> Node:
    count, units = call.integer("nb_feature"), call.integer("units")
    y = b.dot(x, call.weight("kernel", [count, x.shape[-1], units]))
    y = b.add(y, expanded(b, call.weight("bias", [count, units]), 1)) if call.flag("use_bias") else y
    return b.reduce("max", y, [0], keep_dims=False)


def _einsum_weights(layer: Layer, writer: Writer) -> Sequence[str] | None:
    return _with_scales("kernel", *["bias"] * bool(layer.config.get("bias_axes")))(layer, writer)


def _axes_of(term: str) -> dict[str, int]:
    """The axis of each letter. Those after an ellipsis count from the end."""
    before, _, after = term.partition("...")
    return {letter: axis for axis, letter in enumerate(before)} | dict(zip(after, range(-len(after), 0), strict=True))


@translates("EinsumDense", weights=_einsum_weights)
def einsum_dense(b: FoldingBuilder, call: Call, x: Node) -> Node:
    call.ignore("gptq_unpacked_column_size")
    equation, stated = call.get("equation").replace(" ", ""), call.get("output_shape")
    operands, result = equation.split("->")
    source, kernel = operands.split(",")
    from_source, from_result = _axes_of(source), _axes_of(result)
    # `output_shape` leaves out the batch, or what the ellipsis stands for.
    given = list(stated) if isinstance(stated, list | tuple) else [stated]
    given = given if result.startswith("...") else [None, *given]
    shape = [x.shape[from_source[k]] if k in from_source else given[from_result[k]] for k in kernel]
    summed = [axis for letter, axis in from_source.items() if letter not in result]
    y = _projected(call, x, lambda x, w: tensorflow_op(b, "Einsum", x, w, equation=equation), shape, summed)
    axes = {from_result[letter] % y.rank for letter in call.get("bias_axes", "")}
    if not axes:
        return _finished(call, y, None)
    sizes = [size if axis in axes else 1 for axis, size in enumerate(y.shape)]
    return _finished(call, y, call.weight("bias", sizes[min(axes) :]))


def _embedding_weights(layer: Layer, writer: Writer) -> Sequence[str] | None:
    names = _with_scales("embeddings")(layer, writer)
    if layer.class_name == "Embedding":
        return names
    return None if names != ["embeddings"] else [*names, *["reverse"] * (layer.config.get("tie_weights") is False)]


@translates("Embedding", "ReversibleEmbedding", weights=_embedding_weights, autocasts=False)
def embedding(b: FoldingBuilder, call: Call, x: Node, reverse: bool = False) -> Node | Tensor:
    call.ignore("quantization_config", "tie_weights", "reverse_dtype", "logit_soft_cap", "use_one_hot_matmul")
    require(not call.flag("sparse", False), "a sparse result is not supported")
    shape, masks_zero = [call.integer("input_dim"), call.integer("output_dim")], call.flag("mask_zero", False)
    if reverse:
        return _logits(call, x, shape)
    if call.quantization.startswith("int4"):
        table = call.constant(_int4_matrix(call, "embeddings", shape, 1))
    else:
        table = b.constant(call.array("embeddings", shape)) if call.quantization else call.weight("embeddings", shape)
    indices = x if x.dtype in (np.int32, np.int64) else b.cast(x, np.int32)
    y = gather.gather(b, table, indices, 0)
    if call.quantization == "int8":
        scales = gather.gather(b, call.weight("scale", shape[:1]), indices, 0)
        y = b.div(call.floats(y), expanded(b, scales, -1))
    return Tensor(y, b.elementwise("not_equal", x, 0) if masks_zero else None)


def _logits(call: Call, x: Node, shape: list[int]) -> Node:
    b, is_tied = call.b, call.flag("tie_weights", True)
    kernel = b.transpose(call.weight("embeddings", shape), (1, 0)) if is_tied else call.weight("reverse", shape[::-1])
    dtype = dtype_named(call.get("reverse_dtype", call.dtype.name))
    y, cap = b.dot(b.cast(x, dtype), b.cast(kernel, dtype)), call.number("logit_soft_cap", 0)
    return b.mul(b.elementwise("tanh", b.div(y, cap)), cap) if cap else y
