"""One small translator for each TensorFlow op, in files by family. Importing a file enters its ops in the table."""

from functools import cache

from tf2ir.frontend.tf_graph.translators import (  # noqa: F401
    activations,
    arithmetic,
    convolutions,
    images,
    matrices,
    normalization,
    pooling,
    reductions,
    shapes,
    slicing,
)
from tf2ir.frontend.tf_graph.translators.table import BUILT_IN
from tf2ir.frontend.translator_table import TranslatorTable


@cache
def built_in_translators() -> TranslatorTable:
    """The whole table. Most networks need only the families above, and are spared the import of these."""
    from tf2ir.frontend.tf_graph.translators import (  # noqa: F401
        complex_numbers,
        detection,
        filtering,
        fused,
        gradients,
        hashing,
        linear_algebra,
        quantization,
        quantized_graphs,
        ragged,
        randomness,
        recurrent,
        sampling,
        scattering,
        searching,
        sets,
        signals,
        solvers,
        sparse,
        special,
        window_gradients,
    )

    return BUILT_IN
