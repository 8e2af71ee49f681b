"""A translator for each of Keras's own layers. Importing this fills the table."""

from tf2ir.frontend.keras.layers import (  # noqa: F401
    activations,
    attention,
    convolutions,
    core,
    merging,
    normalization,
    pooling,
    preprocessing,
    projections,
    recurrent,
    reshaping,
)
