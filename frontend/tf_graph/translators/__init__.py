"""One small translator for each TensorFlow op, in files by family. Importing a file enters its ops in `BUILT_IN`."""

from tf2ir.frontend.tf_graph.translators import (  # noqa: F401
    activations,
    arithmetic,
    convolutions,
    fused,
    images,
    matrices,
    normalization,
    pooling,
    quantization,
    randomness,
    reductions,
    shapes,
    slicing,
)
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN, Translator

__all__ = ["BUILT_IN", "Translator"]
