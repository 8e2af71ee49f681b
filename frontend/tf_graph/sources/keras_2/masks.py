"""How Keras 2 hands masks from layer to layer. Keras 3 has other rules, which change between its versions."""

import re
from typing import Any

import tensorflow as tf

MERGES = ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract")
RECURRENT = re.compile("Bidirectional|ConvLSTM.D|GRU|LSTM|(Simple)?RNN")
_PASSING = re.compile(
    "Activation|ActivityRegularization|.*Attention|(Batch|Group|Layer|Unit)Normalization|Dense|.*Dropout.*|ELU"
    "|GaussianNoise|Identity|.*ReLU|Rescaling|Softmax"
)


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def with_mask(tensor: Any, mask: Any) -> Any:
    """The tensor with this mask or with none. One that has another is copied, since other layers may read it."""
    if mask is not mask_of(tensor):
        tensor = tf.identity(tensor)
        tensor._keras_mask = mask
    return tensor


def result_masks(kind: str, config: Any, x: Any) -> list[Any]:
    """The masks of a layer's first results, given its first argument."""
    parts = tf.nest.flatten(x)
    masks = [mask_of(part) for part in parts]
    if kind == "Embedding":
        return [tf.not_equal(x, 0)] if config.get("mask_zero") else []
    if kind == "Masking":
        return [tf.reduce_any(tf.not_equal(x, tf.cast(config["mask_value"], x.dtype)), -1)]
    if all(mask is None for mask in masks):
        return []
    if RECURRENT.fullmatch(kind):
        has_steps = (config["layer"]["config"] if kind == "Bidirectional" else config).get("return_sequences")
        return masks[:1] * (2 if config.get("merge_mode", "") is None else 1) if has_steps else []
    if kind == "Concatenate":
        masks = [tf.ones_like(p, tf.bool) if m is None else m[..., None] for p, m in zip(parts, masks, strict=True)]
        return [tf.reduce_all(tf.concat(masks, config["axis"]), -1)]
    if kind in MERGES:
        return [tf.reduce_all([mask for mask in masks if mask is not None], 0)]
    return masks[:1] if _PASSING.fullmatch(kind) else []
