"""Forms that ONNX Runtime's CPU provider runs faster than the plain ones. They are right on every engine.

It keeps an image's channels in blocks of 8 or 16 from one conv to the next. Relus, sums, and products with a constant
for each channel work on those blocks, and most other ops make it copy the image out and back.
"""

from functools import partial

from tf2ir.export.onnx_format.tuning import (
    activations,
    along_axes,
    channel_blocks,
    narrow_convs,
    pads,
    resizes,
    sequences,
    spectra,
    volumes,
    wide_kernels,
)
from tf2ir.ir import Graph, ops
from tf2ir.ir.rewriting import inside_bodies
from tf2ir.passes.loops.unrolled import roll_up_cells
from tf2ir.passes.rounding import Rounding
from tf2ir.passes.rules import Rule, apply_rules

TUNED_TARGETS = (None, "onnxruntime")

RULES = [
    Rule((ops.Softmax, ops.Reduce), along_axes.on_rows),
    Rule(ops.Softmax, along_axes.softmax_of_planes),
    Rule(ops.Reduce, along_axes.reduce_planes),
    Rule(ops.Reduce, along_axes.sum_by_product),
    Rule(ops.Resize, resizes.by_products),
    Rule(ops.Resize, resizes.columns_as_rows),
    Rule("Conv", narrow_convs.as_transposed),
    Rule("Conv", wide_kernels.pad_columns_first),
]
"""These lower ops, so that they also see what a decomposition makes."""


def tune(graph: Graph) -> Graph:
    """Rewrite a graph that is channels first, before it is lowered."""
    graph = spectra.by_products(roll_up_cells(graph))
    graph = along_axes.with_slow_axes_last(_with_faster_formulas(graph, Rounding(graph)))
    return channel_blocks.with_spare_channels(volumes.as_tall_images(sequences.as_images(graph)))


@inside_bodies
def _with_faster_formulas(graph: Graph, rounding: Rounding) -> Graph:
    return apply_rules(
        graph,
        Rule(ops.Conv, partial(narrow_convs.taps_as_channels, rounding)),
        Rule(("add", "sub", "mul"), pads.arithmetic_first),
        Rule("leaky_relu", activations.prelu),
        Rule("select", partial(activations.selu, rounding)),
        Rule("tanh", partial(activations.mish_gate, rounding)),
    )
