"""Imports TensorFlow, and says how its sessions are to run."""

from importlib import import_module
from typing import Any

from tf2ir.ir import ConversionError


def tensorflow() -> Any:
    try:
        return import_module("tensorflow")
    except ImportError as error:
        raise ConversionError(
            f"verifying runs the model in TensorFlow, which cannot be imported ({error}): "
            "in tf2ir's folder, pip install '.[tensorflow]'"
        ) from None


def session_config() -> Any:
    """The CPU alone, and no optimiser: it fuses grouped convs into a kernel that refuses them."""
    config = tensorflow().compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = config.graph_options.optimizer_options.L0
    return config
