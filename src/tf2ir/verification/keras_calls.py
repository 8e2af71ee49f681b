"""Calls a Keras model itself. Both runs in TensorFlow start from our trace of it, so they share a wrong dtype."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2ir.ir.tensor_type import Array
from tf2ir.verification.libraries import tensorflow


def dtype_that_matters(model: Any, feeds: Sequence[Array]) -> str | None:
    """For a model that declares no inputs: an integer dtype in which the same numbers give other floats."""
    if getattr(model, "inputs", None) or any(x.dtype.kind != "f" for x in feeds):
        return None

    def call(dtype: str) -> list[Array]:
        arrays = [np.random.default_rng(0).integers(1, 4, x.shape).astype(dtype) for x in feeds]
        results = model(arrays if len(arrays) > 1 else arrays[0], training=False)
        return list(map(np.asarray, tensorflow().nest.flatten(results)))

    for dtype in ("uint8", "int32"):
        with contextlib.suppress(Exception):  # a model that refuses a dtype was not called with it
            pairs = zip(call(dtype), call("float32"), strict=True)
            if any(x.dtype.kind == "f" and not np.allclose(x, y, 1e-3, 1e-5, equal_nan=True) for x, y in pairs):
                return dtype
    return None
