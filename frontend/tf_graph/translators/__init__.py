"""One small translator for each TensorFlow op, in files by family. Importing a file enters its ops in `BUILT_IN`."""

from tf2ir.frontend.tf_graph.translators import (  # noqa: F401
    activations,
    arithmetic,
    complex_numbers,
    convolutions,
    detection,
    filtering,
    fused,
    images,
    linear_algebra,
    matrices,
    normalization,
    pooling,
    quantization,
    quantized_graphs,
    randomness,
    recurrent,
    reductions,
    sampling,
    scattering,
    searching,
    shapes,
    signals,
    slicing,
    xla_modules,
)
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN, Translator

__all__ = ["BUILT_IN", "Translator"]
