"""Keras 1's names for layers and their arguments, as Keras 2's. Its weights differ too; the translators know how."""

import re
from typing import Any

from tf2ir.frontend.keras.writer import Writer

_RENAMED_KEYS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "output_dim": "units",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_KERNEL_SIZES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_TRAINING_ONLY = re.compile(r"(.*_)?init|dropout(_[UW])?")
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate", "dot": "Dot"}
_MERGE_ONLY = re.compile(r"mode(_type)?|concat_axis|dot_axes|output_(shape|mask)(_type)?|arguments|layers")


def upgraded(class_name: str, config: dict[str, Any], writer: Writer) -> tuple[str, dict[str, Any]]:
    """Merge stayed until Keras 2.2, and some files of 2.0 have Keras 1's names for classes."""
    if class_name == "Merge" and config["mode"] in _MERGES:
        return _merge(config)
    class_name = re.sub(r"(Atrous)?Convolution", "Conv", class_name) if writer.major == 1 else class_name
    if writer.major > 1:
        return class_name, config
    renamed = {} if class_name == "Embedding" else _RENAMED_KEYS
    config = {renamed.get(key, key): value for key, value in config.items() if not _TRAINING_ONLY.fullmatch(key)}
    if sizes := [config.pop(key) for key in _KERNEL_SIZES if key in config]:
        config["kernel_size"] = sizes
    if "dim_ordering" in config:
        config["data_format"] = {"th": "channels_first", "tf": "channels_last"}[config.pop("dim_ordering")]
    if class_name == "ZeroPadding2D" and len(amounts := config["padding"]) == 4 and not isinstance(amounts, dict):
        config["padding"] = [amounts[:2], amounts[2:]]
    return {"Deconvolution2D": "Conv2DTranspose", "TimeDistributedDense": "Dense"}.get(class_name, class_name), config


def _merge(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    own = {"concat": {"axis": config.get("concat_axis")}, "dot": {"axes": config.get("dot_axes")}}
    kept = {key: value for key, value in config.items() if not _MERGE_ONLY.fullmatch(key)}
    return _MERGES[config["mode"]], kept | own.get(config["mode"], {})


def branches(entry: dict[str, Any]) -> list[list[Any]]:
    """The layers of each Sequential model that a Merge joins, where it starts another such model."""
    models = entry["config"].get("layers", []) if entry["class_name"] == "Merge" else []
    return [model["config"] if model["class_name"] == "Sequential" else [model] for model in models]
