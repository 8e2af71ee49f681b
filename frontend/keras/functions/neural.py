"""Activations, and functions on images."""

from typing import Any

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, dim_list
from tf2ir.frontend.keras import images
from tf2ir.frontend.keras.functions.table import FUNCTIONS, computes, tensor
from tf2ir.frontend.keras.layers.activations import ACTIVATIONS, relu
from tf2ir.frontend.keras.layers.call import NotTranslatedError
from tf2ir.frontend.keras.tensorflow_ops import tensorflow_op
from tf2ir.ir import Node, ops

_ACTIVATIONS = {
    "relu": "nn.relu Relu ReLU",
    "relu6": "nn.relu6 Relu6",
    "sigmoid": "math.sigmoid Sigmoid",
    "softplus": "math.softplus Softplus",
    "softsign": "nn.softsign math.softsign Softsign",
    "silu": "nn.silu nn.swish Silu",
    "elu": "nn.elu Elu",
    "selu": "nn.selu Selu",
    "gelu": "nn.gelu Gelu",
    "log_sigmoid": "math.log_sigmoid LogSigmoid",
    "softmax": "nn.softmax compat.v1.math.softmax",
    "log_softmax": "nn.log_softmax",
    "leaky_relu": "LeakyRelu",
    "hard_swish": "HardSilu HardSwish",
    **{name: name.title().replace("_", "") for name in ("hard_sigmoid", "hard_tanh", "celu", "glu", "mish")},
    **{name: name.title().replace("_", "") for name in ("hard_shrink", "soft_shrink", "tanh_shrink", "sparse_plus")},
}
FUNCTIONS.update({name: ACTIVATIONS[key] for key, names in _ACTIVATIONS.items() for name in names.split()})
# In Keras's ops, no axis means all of them.
FUNCTIONS["Softmax"] = lambda b, x, axis=None: ACTIVATIONS["softmax"](b, x, axis)
FUNCTIONS["LogSoftmax"] = lambda b, x, axis=None: ACTIVATIONS["log_softmax"](b, x, axis)


@computes("nn.leaky_relu")
def leaky_relu(b: FoldingBuilder, x: Node, alpha: float = 0.2) -> Node:
    return relu(b, x, alpha)


@computes("nn.bias_add")
def bias_add(b: FoldingBuilder, x: Node, bias: Any, data_format: str = "NHWC") -> Node:
    return b.add(x, along(b, tensor(b, bias, x.dtype), x, 1 if data_format.startswith("NC") else -1, "the bias"))


@computes("nn.depth_to_space", "compat.v1.depth_to_space")
def depth_to_space(b: FoldingBuilder, x: Node, block_size: int, data_format: str = "NHWC") -> Node:
    return b.apply(ops.DepthToSpace(block_size, data_format), x)


@computes("nn.space_to_depth", "compat.v1.space_to_depth")
def space_to_depth(b: FoldingBuilder, x: Node, block_size: int, data_format: str = "NHWC") -> Node:
    return b.apply(ops.SpaceToDepth(block_size, data_format), x)


@computes("nn.local_response_normalization")
def local_response_norm(b: FoldingBuilder, x: Node, depth_radius: int = 5, **numbers: float) -> Node:
    return tensorflow_op(b, "LRN", x, depth_radius=depth_radius, **{key: float(n) for key, n in numbers.items()})


@computes("image.extract_patches")
def extract_patches(b: FoldingBuilder, x: Node, sizes: Any, strides: Any, rates: Any, padding: str) -> Node:
    return tensorflow_op(b, "ExtractImagePatches", x, ksizes=sizes, strides=strides, rates=rates, padding=padding)


@computes("image.resize")
def resize(
    b: FoldingBuilder,
    x: Node,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Node:
    if preserve_aspect_ratio:
        raise NotTranslatedError("preserve_aspect_ratio has no translator")
    sizes = dim_list(b, tensor(b, size, np.dtype(np.int32)), "the size", 2)
    return images.resize(b, x, sizes, method, antialias=antialias)


@computes("Resize")
def resize_in_keras(
    b: FoldingBuilder,
    x: Node,
    size: list[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str = "channels_last",
) -> Node:
    if x.dtype != np.float32:
        raise NotTranslatedError("only a resize of float32 has a translator")
    channels_first = data_format == "channels_first"
    x = images.cropped_to_aspect_ratio(b, x, size, channels_first) if crop_to_aspect_ratio else x
    x = images.padded_to_aspect_ratio(b, x, size, channels_first, fill_value) if pad_to_aspect_ratio else x
    return images.resize(b, x, size, interpolation, channels_first, antialias)
