"""Batch norm and local response norm."""

from tf2ir.frontend.building import formulas
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, require_float
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node, ops
from tf2ir.ir.dims import maximum, product
from tf2ir.ir.ops.base import require


def batch_norm(b: FoldingBuilder, x: Node, axis: int, epsilon: float, *parameters: Node) -> Node:
    """Inference, from the scale, offset, mean and variance: one multiplication and one addition."""
    require_float(x)
    names = ("the scale", "the offset", "the mean", "the variance")
    scale, offset, mean, variance = (
        along(b, b.widened(value), x, axis, name) for value, name in zip(parameters, names, strict=True)
    )
    factor = b.mul(b.elementwise("rsqrt", b.add(variance, epsilon)), scale)
    return b.cast(b.add(b.mul(b.widened(x), factor), b.sub(offset, b.mul(mean, factor))), x.dtype)


@translates("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, scale: Node, offset: Node, mean: Node, variance: Node
) -> tuple[Node, ...]:
    """Give the result, the mean and variance to keep for inference, and what the gradient op takes."""
    node.ignore("U")
    layout = node.choice("data_format", ("NHWC", "NCHW", "NDHWC", "NCDHW"), "NHWC")
    require(x.rank in (4, 5), f"the input must have rank 4 or 5, not {x.type}")
    axis = 1 if layout[1] == "C" else x.rank - 1
    epsilon, rate = node.number("epsilon", 1e-4), node.number("exponential_avg_factor", 1.0)
    unused = [b.constant(0, mean.dtype)] if node.op.endswith("V3") else []
    if not node.flag("is_training", True):
        return batch_norm(b, x, axis, epsilon, scale, offset, mean, variance), mean, variance, mean, variance, *unused

    wide, axes = b.widened(x), tuple(other for other in range(x.rank) if other != axis)
    scaled = b.mul(b.apply(ops.Normalize(axes, epsilon), wide), along(b, scale, x, axis, "the scale"))
    result = b.cast(b.add(scaled, along(b, offset, x, axis, "the offset")), x.dtype)

    def blended(old: Node, new: Node) -> Node:
        new = b.reshape(new, [x.shape[axis]])
        return new if rate == 1 else b.add(b.mul(old, 1 - rate), b.mul(new, rate))

    batch_mean = b.reduce("mean", wide, axes)
    centred = b.sub(wide, batch_mean)
    count = product(x.shape[other] for other in axes)
    squares = b.reduce("sum", b.mul(centred, centred), axes)
    unbiased, biased = (b.div(squares, b.cast(b.dims(maximum(n, 1)), wide.dtype)) for n in (count - 1, count))
    saved = (b.reshape(statistic, [x.shape[axis]]) for statistic in (batch_mean, biased))
    return result, blended(mean, batch_mean), blended(variance, unbiased), *saved, *unused


@translates("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, mean: Node, variance: Node, offset: Node, scale: Node
) -> Node:
    if not node.flag("scale_after_normalization"):
        scale = b.filled(1, mean.dtype, mean.shape)
    return batch_norm(b, x, -1, node.number("variance_epsilon"), scale, offset, mean, variance)


@translates("LRN")
def local_response_norm(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    numbers = node.number("bias", 1.0), node.number("alpha", 1.0), node.number("beta", 0.5)
    return formulas.local_response_norm(b, x, node.integer("depth_radius", 5), *numbers)
