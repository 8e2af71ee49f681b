"""Changes the precision in which a graph computes. Its inputs and outputs keep their dtypes."""

from tf2ir.ir import Graph
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.precision.retyping import in_float32, narrowed


def to_float16(graph: Graph) -> Graph:
    """Compute the layers in float16, and whatever else is safe there. It follows `optimize`, which folds in float32."""
    return narrowed(graph)


def to_float32(graph: Graph) -> Graph:
    """Compute in float32 all that is float16 or float64."""
    return fold_constants(in_float32(graph))
