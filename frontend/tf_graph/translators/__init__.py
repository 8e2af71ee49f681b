"""One small translator for each TensorFlow op, in files by family. Importing a file enters its ops in the table."""

from tf2ir.frontend.tf_graph.translators import (  # noqa: F401
    activations,
    arithmetic,
    complex_numbers,
    convolutions,
    detection,
    filtering,
    fused,
    gradients,
    hashing,
    images,
    linear_algebra,
    matrices,
    normalization,
    pooling,
    quantization,
    quantized_graphs,
    ragged,
    randomness,
    recurrent,
    reductions,
    sampling,
    scattering,
    searching,
    sets,
    shapes,
    signals,
    slicing,
    solvers,
    sparse,
    special,
    window_gradients,
)
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN

__all__ = ["BUILT_IN"]
