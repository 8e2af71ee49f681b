"""Activations, by name and as layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tf2ir.frontend.building import slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import where
from tf2ir.frontend.keras.config import Arguments, is_built_in
from tf2ir.frontend.keras.layers.call import Call, Tensor
from tf2ir.frontend.keras.layers.table import translates
from tf2ir.frontend.keras.tensorflow_ops import tensorflow_op
from tf2ir.frontend.keras.writer import Version, Writer
from tf2ir.ir import Node, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import inverse, require


def relu(
    b: FoldingBuilder, x: Node, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> Node:
    if max_value is None and not threshold:
        return b.elementwise("leaky_relu", x, negative_slope) if negative_slope else b.elementwise("relu", x)
    y = where(b, "greater", x, threshold, x, 0) if threshold else x
    y = y if max_value is None else b.elementwise("clip", y, 0, max_value)
    return b.sub(y, b.mul(b.elementwise("relu", b.sub(threshold, x)), negative_slope)) if negative_slope else y


def elu(b: FoldingBuilder, x: Node, alpha: float = 1) -> Node:
    y = b.elementwise("elu", x)
    return y if alpha == 1 else where(b, "greater", x, 0, y, b.mul(y, alpha))


def softmax(b: FoldingBuilder, x: Node, axis: int | Sequence[int] | None = -1, log: bool = False) -> Node:
    """Over one axis, or several together."""
    axes = [axis] if isinstance(axis, int) else range(x.rank) if axis is None else axis
    joined = sorted(axis_in(x.rank, axis) for axis in axes)
    if len(joined) == 1:
        return b.softmax(x, joined[0], log)
    order = [*(axis for axis in range(x.rank) if axis not in joined), *joined]
    x = b.transpose(x, order)
    flat = b.reshape(x, (*x.shape[: -len(joined)], product(x.shape[-len(joined) :])))
    return b.transpose(b.reshape(b.softmax(flat, -1, log), x.shape), inverse(order))


def _celu(b: FoldingBuilder, x: Node, alpha: float = 1) -> Node:
    return b.mul(elu(b, b.div(x, alpha)), alpha)


def _gelu(b: FoldingBuilder, x: Node, approximate: bool = False) -> Node:
    return b.elementwise("gelu_tanh" if approximate else "gelu", x)


def _hard_shrink(b: FoldingBuilder, x: Node, threshold: float = 0.5) -> Node:
    return where(b, "greater", b.elementwise("abs", x), threshold, x, 0)


def _soft_shrink(b: FoldingBuilder, x: Node, threshold: float = 0.5) -> Node:
    return b.sub(x, b.elementwise("clip", x, -threshold, threshold))


def _glu(b: FoldingBuilder, x: Node, axis: int = -1) -> Node:
    values, gates = slices.split(b, x, axis, 2)
    return b.mul(values, b.elementwise("sigmoid", gates))


def _sparsemax(b: FoldingBuilder, x: Node, adds_sums: bool = False) -> Node:
    """Before 3.16, Keras added up the running sums of the support in place of its elements."""
    falling = tensorflow_op(b, "TopKV2", x, b.dims(x.shape[-1], np.int32))
    sums = b.apply(ops.Cumulate(x.rank - 1, "sum"), falling)
    thresholds = b.div(b.sub(sums, 1), b.add(b.positions(x.shape[-1], dtype=x.dtype), 1))
    support = b.cast(b.elementwise("greater", falling, thresholds), x.dtype)
    total = b.reduce("sum", b.mul(support, sums if adds_sums else falling), [-1])
    return b.elementwise("relu", b.sub(x, b.div(b.sub(total, 1), b.reduce("sum", support, [-1]))))


def _sparse_plus(b: FoldingBuilder, x: Node) -> Node:
    shifted = b.elementwise("relu", b.add(x, 1))
    return where(b, "less", x, 1, b.mul(b.mul(shifted, shifted), 0.25), x)


def _elementwise(function: str) -> Callable[[FoldingBuilder, Node], Node]:
    return lambda b, x: b.elementwise(function, x)


ACTIVATIONS: dict[str, Callable[..., Node]] = {
    **{name: _elementwise(name) for name in ("sigmoid", "tanh", "softplus", "silu", "hard_sigmoid", "hard_swish")},
    "linear": lambda b, x: x,
    "relu": relu,
    "relu6": partial(relu, max_value=6),
    "leaky_relu": partial(relu, negative_slope=0.2),
    "elu": elu,
    "selu": lambda b, x: tensorflow_op(b, "Selu", x),
    "celu": _celu,
    "gelu": _gelu,
    "gelu_new": _elementwise("gelu_tanh"),
    "exponential": _elementwise("exp"),
    "softsign": lambda b, x: tensorflow_op(b, "Softsign", x),
    "softmax": softmax,
    "log_softmax": partial(softmax, log=True),
    "log_sigmoid": lambda b, x: b.elementwise("neg", b.elementwise("softplus", b.elementwise("neg", x))),
    "mish": lambda b, x: b.mul(x, b.elementwise("tanh", b.elementwise("softplus", x))),
    "hard_sigmoid_fifth": lambda b, x: b.elementwise("clip", b.add(b.mul(x, 0.2), 0.5), 0, 1),
    "hard_tanh": lambda b, x: b.elementwise("clip", x, -1, 1),
    "hard_shrink": _hard_shrink,
    "soft_shrink": _soft_shrink,
    "tanh_shrink": lambda b, x: b.sub(x, b.elementwise("tanh", x)),
    "squareplus": lambda b, x: b.mul(b.add(x, b.elementwise("sqrt", b.add(b.mul(x, x), 4))), 0.5),
    "sparse_plus": _sparse_plus,
    "sparse_sigmoid": lambda b, x: b.elementwise("clip", b.mul(b.add(x, 1), 0.5), 0, 1),
    "sparsemax": _sparsemax,
    "sparsemax_of_sums": partial(_sparsemax, adds_sums=True),
    "glu": _glu,
}
_SYNONYMS = {"swish": "silu", "hard_silu": "hard_swish", "softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}
# In an older file, such a name is that of a user's function, and those differ.
_ADDED: dict[str, Version] = {
    "gelu": (2, 4),
    **dict.fromkeys(["hard_swish", "celu", "glu", "hard_tanh", "hard_shrink", "soft_shrink", "squareplus"], (3,)),
}


def known_activation(name: str, writer: Writer) -> str | None:
    """The key in `ACTIVATIONS` for what the writer means by a name."""
    name = _SYNONYMS.get(name, name)
    if writer.is_tfjs and name in ("gelu", "gelu_new"):
        return name
    if name == "sparsemax" and writer.major == 3 and not writer.since(3, 16):
        return "sparsemax_of_sums"
    if name == "hard_sigmoid" and writer.major < 3:
        return "hard_sigmoid_fifth"
    return name if name in ACTIVATIONS and name != "gelu_new" and writer.version >= _ADDED.get(name, ()) else None


def function_name(stated: Any) -> str:
    """A function is stored as its name, or with its module too."""
    return str(stated["config"] if isinstance(stated, dict) else stated)


def activation_name(call: Call, key: str = "activation", default: str = "linear") -> str | None:
    """The key in `ACTIVATIONS`; None for a layer, or for a function of the user's."""
    stated = call.get(key, default)
    if key in call.layer.children or call.walker.has_custom(function_name(stated)):
        return None
    name, entry = function_name(stated), stated if isinstance(stated, dict) else {}
    if name == "gelu" and "ops" in str(entry.get("module")):  # Unlike the activation, the op approximates.
        return "gelu_new"
    return known_activation(name, call.writer) if is_built_in(entry) else None


def activated(call: Call, x: Node, key: str = "activation", default: str = "linear") -> Node:
    if name := activation_name(call, key, default):
        return x if name == "linear" else ACTIVATIONS[name](call.b, call.floats(x))
    if layer := call.layer.children.get(key):
        return call.walker.apply(layer, Arguments([Tensor(x)], {}))[0].node
    return call.walker.apply_function(call.get(key), x)


@translates("Activation", keeps_mask=True)
def activation(b: FoldingBuilder, call: Call, x: Node) -> Node | Tensor:
    return call.inputs[0] if activation_name(call) == "linear" else activated(call, x)


@translates("ReLU", keeps_mask=True)
def relu_layer(b: FoldingBuilder, call: Call, x: Node) -> Node:
    highest = call.get("max_value", None)
    slope, threshold = call.number("negative_slope", 0), call.number("threshold", 0)
    y = relu(b, x, slope, None if highest is None else float(highest), threshold)
    if threshold and call.writer.major < 3:  # It multiplies by the comparison, so a NaN stays one.
        return b.elementwise("select", b.elementwise("equal", x, x), y, x)
    return y


@translates("LeakyReLU", keeps_mask=True)
def leaky_relu_layer(b: FoldingBuilder, call: Call, x: Node) -> Node:
    return relu(b, call.floats(x), call.number("negative_slope", call.number("alpha", 0.3)))


@translates("ThresholdedReLU", keeps_mask=True)
def thresholded_relu(b: FoldingBuilder, call: Call, x: Node) -> Node:
    """Keras multiplies by the comparison, so a NaN stays one."""
    return b.mul(x, b.cast(b.elementwise("greater", x, call.number("theta", 1)), x.dtype))


@translates("ELU", keeps_mask=True)
def elu_layer(b: FoldingBuilder, call: Call, x: Node) -> Node:
    return elu(b, x, call.number("alpha", 1))


@translates("PReLU", weights=["alpha"], keeps_mask=True)
def prelu(b: FoldingBuilder, call: Call, x: Node) -> Node:
    shared = [axis_in(x.rank, axis) for axis in call.integers("shared_axes", default=())]
    # Keras 1 does not record the shared axes.
    shape = [None if call.writer.major == 1 else 1 if axis in shared else x.shape[axis] for axis in range(1, x.rank)]
    return b.elementwise("leaky_relu", x, call.weight("alpha", shape))


def masked_softmax(call: Call, x: Node, mask: Node | None, axes: Sequence[int]) -> Node:
    """As the Softmax layer. The versions differ where a whole row is masked."""
    b, writer = call.b, call.writer
    if mask is None:
        return softmax(b, x, axes)
    require(mask.rank <= x.rank, f"the mask {mask.type} does not fit {x.type}")
    lowest = -1e9 if x.dtype != np.float16 else -3e4 if writer.major == 3 else float(np.finfo(np.float16).min)
    if writer.since(3, 13):
        mask = mask if mask.dtype == bool else b.elementwise("greater", b.cast(mask, x.dtype), 0.5)
        y = softmax(b, b.elementwise("select", mask, x, lowest), axes)
    else:
        y = softmax(b, b.add(x, b.mul(b.sub(1, b.cast(mask, x.dtype)), lowest)), axes)
    return b.mul(y, b.cast(mask, x.dtype)) if writer.since(3, 10) else y


@translates("Softmax", keeps_mask=True)
def softmax_layer(b: FoldingBuilder, call: Call, x: Node, mask: Node | None = None) -> Node:
    if mask is None and call.mask is not None and (call.writer.is_tfjs or call.writer.since(2, 4)):
        mask = call.mask
    return masked_softmax(call, x, mask, call.integers("axis", default=-1))
