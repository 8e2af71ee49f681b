"""One small translator for each TFLite op, in files by family. Importing a file enters its ops in `TRANSLATORS`."""

from tf2ir.frontend.tflite.translators import (  # noqa: F401
    arithmetic,
    detection,
    functions,
    images,
    layers,
    mediapipe,
    movement,
    recurrent,
    reductions,
    selection,
    suppression,
)
from tf2ir.frontend.tflite.translators.table import TRANSLATORS

__all__ = ["TRANSLATORS"]
