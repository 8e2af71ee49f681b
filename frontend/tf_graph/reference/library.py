"""Imports TensorFlow, and says how its sessions are to run and how its arrays map to the IR's."""

from importlib import import_module
from typing import Any

import numpy as np

from tf2ir.frontend.tf_graph.sources.model import NodeDef
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array
from tf2ir.wire.tensorflow_schema import DATA_TYPES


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


def as_in_the_ir(value: Any) -> Array:
    """Turn a quantized array into its integers, a complex one into pairs, and bfloat16 into float32."""
    array: Array = np.asarray(value)
    if array.dtype.kind == "c":
        return np.asarray(np.stack([array.real, array.imag], -1))
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    return array[array.dtype.names[0]] if array.dtype.names else array


def as_in_tensorflow(array: Array, dtype: Any) -> Array:
    """Undo `as_in_the_ir`, given TensorFlow's dtype."""
    if dtype.is_complex:
        return np.asarray(array[..., 0] + 1j * array[..., 1], dtype.as_numpy_dtype)
    if dtype.is_quantized:
        return np.asarray(array.view(dtype.as_numpy_dtype))
    return array.astype(dtype.as_numpy_dtype) if dtype.name == "bfloat16" else array


def gives_bfloat16(node: NodeDef) -> bool:
    key = next((key for key in ("DstT", "Tout", "Tparams", "T", "dtype") if key in node.attr), None)
    return key is not None and bool(node.attr[key].type == DATA_TYPES.index("BFLOAT16"))
