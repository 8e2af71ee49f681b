"""Keras 2's layers, made of those of the Keras that is installed, with Keras 2's meaning where that has changed."""

import re
from typing import Any

import keras
import tensorflow as tf

from tf2ir.frontend.tf_graph.sources.keras_2.masks import MERGES
from tf2ir.ir.errors import ConversionError

OWN_CODE_ADVICE = "If you trust the file, load it in Python with tf_keras and pass the model to tf2ir.convert"

_IS_KERAS_3 = not keras.__version__.startswith("2.")
_KNOWN = re.compile(
    r"""(Conv|ConvLSTM|Cropping|(Depthwise|Separable)Conv|(Global)?(Average|Max)Pooling|SpatialDropout|UpSampling
        |ZeroPadding)[123]D | Conv[123]DTranspose | (Batch|Group|Layer|Unit)?Normalization | (GRU|LSTM|SimpleRNN)(Cell)?
        | (Additive|MultiHead)?Attention | (Leaky|P)?ReLU | Activation | Bidirectional | CenterCrop | (Einsum)?Dense
        | Dot | Dropout | ELU | Embedding | Flatten | Gaussian(Dropout|Noise) | Identity | Masking | Permute
        | RepeatVector | Rescaling | Reshape | Resizing | RNN | Softmax | StackedRNNCells |"""
    + "|".join(MERGES),
    re.VERBOSE,
)
_AUGMENTATIONS = re.compile("Random(Brightness|Contrast|Flip|Height|Rotation|Translation|Width|Zoom)")
_ACTIVATIONS = re.compile("elu|exponential|gelu|linear|mish|relu|selu|sigmoid|soft(max|plus|sign)|swish|tanh")
# These steer only training or the choice of kernel, or repeat what the inputs show.
_WITHOUT_EFFECT = re.compile(
    r".*_(initializer|regularizer|constraint)|(batch_input|query|key|value)_shape|input_length|implementation|seed"
    r"|name|noise_shape|trainable|synchronized"
)
_DEFAULTS_THAT_WENT = {"groups": 1, "time_major": False, "sparse": False, "renorm": False}


def keras_2_hard_sigmoid(x: Any) -> Any:
    """Keras 3 gave the name to x / 6 + 0.5."""
    return tf.clip_by_value(x * 0.2 + 0.5, 0.0, 1.0)


_FUNCTIONS = {
    "hard_sigmoid": keras_2_hard_sigmoid,
    "leaky_relu": tf.nn.leaky_relu,
    "log_softmax": tf.nn.log_softmax,
    "relu6": tf.nn.relu6,
    "silu": "swish",
    "softmax_v2": "softmax",
}


def make_layer(entry: Any, cell_classes: list[str]) -> Any:
    """A layer of a known class, from plain values. The classes of any stacked cells are added to `cell_classes`."""
    kind, stated = entry["class_name"], entry["config"]
    if custom := keras.utils.get_registered_object(entry.get("registered_name") or kind):  # by the caller's own code
        return custom.from_config({key: value for key, value in stated.items() if key != "name"})
    if not (entry.get("module") or "keras").startswith(("keras", "tf_keras")):
        kind = f"{entry['module']}.{kind}"
    config = {key: value for key, value in stated.items() if not _WITHOUT_EFFECT.fullmatch(key)}
    config["dtype"] = (
        config["dtype"]["config"]["name"] if isinstance(config.get("dtype"), dict) else config.get("dtype")
    )
    if _AUGMENTATIONS.fullmatch(kind):
        return keras.layers.Rescaling(1.0, dtype=config["dtype"])
    if kind in ("ActivityRegularization", "AlphaDropout"):
        return keras.layers.Activation("linear", dtype=config["dtype"])
    if kind == "ThresholdedReLU":
        return keras.layers.ReLU(threshold=config["theta"], dtype=config["dtype"])
    if not _KNOWN.fullmatch(kind):
        cause = "holds Python code, which is never run" if kind == "Lambda" else "is not among the layers that are read"
        raise ConversionError(f"its class {kind} {cause}. {OWN_CODE_ADVICE}")
    for key, value in list(config.items()):
        if key in _DEFAULTS_THAT_WENT and value == _DEFAULTS_THAT_WENT[key] and kind != "GroupNormalization":
            del config[key]
        elif key.endswith("activation"):
            config[key] = _activation(value)
        elif key in ("layer", "backward_layer", "cell"):
            config[key] = value and make_layer(value, cell_classes)
        elif key == "cells":
            cell_classes += [cell["class_name"] for cell in value]
            config[key] = [make_layer(cell, cell_classes) for cell in value]
        elif key == "axis" and isinstance(value, list | tuple) and len(value) == 1:
            config[key] = value[0]
    if kind.startswith("GRU"):
        config.setdefault("reset_after", False)
    if kind == "LeakyReLU" and _IS_KERAS_3:
        config["negative_slope"] = config.pop("alpha")
    # Bidirectional copies its layer through a config.
    with keras.utils.custom_object_scope({f.__name__: f for f in _FUNCTIONS.values() if callable(f)}):
        return getattr(keras.layers, kind)(**config, name=kind.lower())


def _activation(stated: Any) -> Any:
    if isinstance(stated, dict):
        if stated["class_name"] != "function":
            return make_layer(stated, [])
        stated = stated["config"]
    if stated and (custom := keras.utils.get_registered_object(stated)):
        return custom
    if stated is None or _ACTIVATIONS.fullmatch(stated):
        return stated
    if stated not in _FUNCTIONS:
        raise ConversionError(f"its activation {stated!r} is not one of Keras 2's own. {OWN_CODE_ADVICE}")
    return _FUNCTIONS[stated]


def build(layer: Any, x: Any, arguments: dict[str, Any]) -> None:
    """Keras 3 would make a layer's constants in the graph of its first call, where later graphs cannot see them."""

    def symbolic(item: Any) -> Any:
        return keras.KerasTensor(tuple(item.shape), item.dtype.name) if tf.is_tensor(item) else item

    if _IS_KERAS_3 and not layer.built:
        first, named = tf.nest.map_structure(symbolic, (x, arguments))
        with tf.init_scope():
            layer(first, **named)
