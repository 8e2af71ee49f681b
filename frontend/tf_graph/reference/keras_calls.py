"""Calls a Keras model itself. Both runs in TensorFlow start from our trace of it, so they share a wrong dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2ir.frontend.tf_graph.reference.library import tensorflow
from tf2ir.ir import ConversionError
from tf2ir.ir.tensor_type import Array


def check_traced_dtype(model: Any, feeds: Sequence[Array]) -> None:
    """Refuse a model that declares no inputs, if the same whole numbers give other floats in an integer dtype."""
    if getattr(model, "inputs", None) or any(x.dtype.kind != "f" for x in feeds):
        return

    def call(dtype: str) -> list[Array]:
        arrays = [np.random.default_rng(0).integers(1, 4, x.shape).astype(dtype) for x in feeds]
        results = model(arrays if len(arrays) > 1 else arrays[0], training=False)
        return list(map(np.asarray, tensorflow().nest.flatten(results)))

    for dtype in ("uint8", "int32"):
        try:
            pairs = list(zip(call(dtype), call("float32"), strict=True))
        except Exception:  # a model that refuses a dtype was not called with it
            continue
        if any(x.dtype.kind == "f" and not np.allclose(x, y, 1e-3, 1e-5, equal_nan=True) for x, y in pairs):
            raise ConversionError(
                f"the model was traced on floats, but computes otherwise on {dtype}; give its inputs as tf.TensorSpec"
            )
