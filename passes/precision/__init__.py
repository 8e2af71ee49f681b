"""Changes the precision in which a graph computes. Its inputs and outputs keep their dtypes."""

import numpy as np

from tf2ir.ir import Graph
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.precision.retyping import narrowed, widened


def to_float16(graph: Graph) -> Graph:
    """Compute the layers in float16, and whatever else is safe there. It follows `optimize`, which folds in float32."""
    return narrowed(graph, np.dtype(np.float16))


def to_float32(graph: Graph) -> Graph:
    """Compute in float32 all that is float16, and the layers that are float64."""
    return narrowed(fold_constants(widened(graph)), np.dtype(np.float32))
