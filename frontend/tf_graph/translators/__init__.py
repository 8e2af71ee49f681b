"""One small translator for each TensorFlow op, in files by family. Importing a file enters its ops in the table."""

import functools
import importlib

from tf2ir.frontend.tf_graph.translators import (  # noqa: F401
    activations,
    arithmetic,
    convolutions,
    images,
    matrices,
    normalization,
    pooling,
    quantization,
    reductions,
    shapes,
    slicing,
    table,
)
from tf2ir.frontend.tf_graph.translators.table import Translator

__all__ = ["Translator", "whole_table"]

_RARE_FAMILIES = """
    complex_numbers detection filtering fused linear_algebra quantized_graphs randomness recurrent sampling scattering
    searching signals xla_modules
"""


@functools.cache
def whole_table() -> dict[str, Translator]:
    """With the families that a plain conv net does not need, and so does not wait for."""
    for family in _RARE_FAMILIES.split():
        importlib.import_module(f"{__name__}.{family}")
    return table.BUILT_IN


def __getattr__(name: str) -> dict[str, Translator]:
    if name != "BUILT_IN":
        raise AttributeError(name)
    return whole_table()
