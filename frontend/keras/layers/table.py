"""The table of Keras's own layers.

A translator is `fn(builder, call, *arguments)`. It takes what the layer's `call` takes, but for `mask` and `training`,
and returns nodes, or a `Tensor` to state a mask.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tf2ir.frontend.keras.config import Layer, is_built_in
from tf2ir.frontend.keras.writer import Writer
from tf2ir.frontend.translator_table import Translator, TranslatorTable

WeightNames: TypeAlias = Callable[[Layer, Writer], Sequence[str] | None]
"""A layer's own weights in Keras's order, or None for a form of it that is not translated."""

LAYERS = TranslatorTable(
    weights=(),  # Their names in Keras's order, or a `WeightNames`.
    keeps_mask=False,  # The first result gets the input's mask.
    autocasts=True,  # Keras casts float inputs to the layer's dtype.
    is_wide=False,  # It rounds to bfloat16 only at its end.
    since=(),  # In an older file, a class of this name is the user's own.
)
translates = LAYERS.translates
_SWITCHES = {"bias": "use_bias", "gamma": "scale", "beta": "center"}


def present(layer: Layer, names: Sequence[str]) -> list[str]:
    """Without the weights that the config turns off. In `cell/bias`, the first part is the attribute that holds it."""
    return [name for name in names if layer.config.get(_SWITCHES.get(name.rpartition("/")[2], "")) is not False]


def weight_names(layer: Layer, writer: Writer) -> Sequence[str] | None:
    stated: Sequence[str] | WeightNames = LAYERS[layer.class_name].traits["weights"]
    return stated(layer, writer) if callable(stated) else present(layer, stated)


def find_translator(layer: Layer, writer: Writer) -> Translator | None:
    translator = LAYERS.get(layer.class_name)
    if not translator or writer.version < translator.traits["since"] or not is_built_in(layer.entry):
        return None
    return None if weight_names(layer, writer) is None else translator


def ranks(*patterns: str) -> list[str]:
    """The class names for one, two and three spatial axes."""
    return [pattern.format(f"{count}D") for pattern in patterns for count in (1, 2, 3)]


def rank_of(layer: Layer) -> int:
    return next(int(letter) for letter in layer.class_name if letter.isdigit())
