"""The gradient ops of activations, norms, slices and resizes, as Grad-CAM and saliency maps have them."""

import itertools
from collections.abc import Callable

import numpy as np

from tf2ir.frontend.building import formulas
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, dim_list, dim_pairs, one_int, require_float, require_rank
from tf2ir.frontend.tf_graph.translators.activations import SELU_ALPHA, SELU_SCALE
from tf2ir.frontend.tf_graph.translators.images import resize_op
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.scattering import update_strided
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.builder import axis_in
from tf2ir.ir.ops.base import require, with_item
from tf2ir.ir.terms import Term

# These ops take the gradient, and then the function's operand or, for Elu and Selu, its result.
_OF_ACTIVATIONS: dict[str, Callable[[Term, Term], Term]] = {
    "ReluGrad": lambda dy, x: dy * (x > 0).astype(x.dtype),
    "Relu6Grad": lambda dy, x: dy * ((x > 0) & (x < 6)).astype(x.dtype),
    "EluGrad": lambda dy, y: (y < 0).choose((y + 1) * dy, dy),
    "SeluGrad": lambda dy, y: dy * (y < 0).choose(y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "SoftplusGrad": lambda dy, x: dy / ((-x).apply("exp") + 1),
    "SoftsignGrad": lambda dy, x: dy / ((abs(x) + 1) * (abs(x) + 1)),
}
# These ops take the function's result, and then the gradient.
_OF_RESULTS: dict[str, Callable[[Term, Term], Term]] = {
    "SigmoidGrad": lambda dy, y: dy * y * (1 - y),
    "TanhGrad": lambda dy, y: dy * (1 - y * y),
    "SqrtGrad": lambda dy, y: dy * 0.5 / y,
    "RsqrtGrad": lambda dy, y: dy * y * -0.5 * (y * y),
    **dict.fromkeys(["InvGrad", "ReciprocalGrad"], lambda dy, y: -dy * y * y),
}


def _alike(b: FoldingBuilder, x: Node, like: Node) -> Node:
    """Give `x` the sizes of another tensor, which must equal its own."""
    require_rank(x, like.rank, "the gradient")
    for size, other in zip(x.shape, like.shape, strict=True):
        b.guards.equal(size, other, "a size of the gradient")
    return b.reshape(x, like.shape)


@translates(*_OF_ACTIVATIONS, *_OF_RESULTS, "LeakyReluGrad")
def elementwise(b: FoldingBuilder, node: TensorFlowNode, first: Node, second: Node) -> Node:
    dy, x = (second, first) if node.op in _OF_RESULTS else (first, second)
    gradient, value = Term(b, _alike(b, dy, x)), Term(b, x)
    if node.op == "LeakyReluGrad":
        return (value > 0).choose(gradient, gradient * node.number("alpha", 0.2)).node
    return (_OF_RESULTS | _OF_ACTIVATIONS)[node.op](gradient, value).node


@translates("BiasAddGrad")
def bias(b: FoldingBuilder, node: TensorFlowNode, dy: Node) -> Node:
    channels = axis_in(dy.rank, 1 if node.choice("data_format", ("NHWC", "NCHW"), "NHWC") == "NCHW" else -1)
    return b.reduce("sum", dy, set(range(dy.rank)) - {channels}, keep_dims=False)


@translates("BroadcastGradientArgs")
def broadcast_axes(b: FoldingBuilder, node: TensorFlowNode, first: Node, second: Node) -> list[Node]:
    """List the axes to sum over for each shape. If a dynamic dimension broadcasts, the reshape after it fails."""
    shapes = [dim_list(b, shape, "a shape") for shape in (first, second)]
    rank = 0 if shapes[0] == shapes[1] else max(map(len, shapes))
    padded = [[*[1] * (rank - len(shape)), *shape][:rank] for shape in shapes]
    return [b.constant([axis for axis, size in enumerate(shape) if size == 1], first.dtype) for shape in padded]


@translates("ConcatOffset")
def concat_offsets(b: FoldingBuilder, node: TensorFlowNode, along: Node, first: Node, *others: Node) -> list[Node]:
    node.ignore("shape_type")
    rank = len(dim_list(b, first, "a shape"))
    axis, zeros = axis_in(rank, one_int(b, along, "the axis")), list[Dim]([0] * rank)
    lengths = [dim_list(b, shape, "a shape", rank)[axis] for shape in (first, *others)]
    return [b.dims(with_item(zeros, axis, start), first.dtype) for start in itertools.accumulate([0, *lengths[:-1]])]


@translates("StridedSliceGrad")
def strided_slice(
    b: FoldingBuilder, node: TensorFlowNode, shape: Node, begin: Node, end: Node, strides: Node, dy: Node
) -> Node:
    return update_strided(b, node, b.filled(0, dy.dtype, dim_list(b, shape, "the shape")), begin, end, strides, dy)


@translates("MirrorPadGrad")
def mirror_pad(b: FoldingBuilder, node: TensorFlowNode, dy: Node, paddings: Node) -> Node:
    mode = node.choice("mode", ("REFLECT", "SYMMETRIC")).lower()
    for axis, pads in enumerate(dim_pairs(b, paddings, "the paddings", dy.rank)):
        if pads != (0, 0):
            length = dy.shape[axis] - sum(pads)
            zeros = b.filled(0, dy.dtype, with_item(dy.shape, axis, length))
            dy = b.apply(ops.Scatter(axis, "add"), zeros, b.pad(b.positions(length), [pads], mode), dy)
    return dy


@translates("ResizeBicubicGrad", "ResizeBilinearGrad", "ResizeNearestNeighborGrad")
def resize(b: FoldingBuilder, node: TensorFlowNode, dy: Node, original: Node) -> Node:
    """A resize of each axis is a matrix, which resizing the identity gives. The gradient is by its transpose."""
    require_rank(dy, 4, "the gradient")
    is_nearest = node.op == "ResizeNearestNeighborGrad"
    require(is_nearest or original.rank == 4, f"the images must have rank 4, not {original.type}")
    lengths = dim_list(b, original, "the size", 2) if is_nearest else original.shape[1:3]
    result = b.transpose(b.widened(dy), (0, 3, 1, 2))
    for length, count in zip(lengths[::-1], dy.shape[2:0:-1], strict=True):
        identity = b.cast(b.elementwise("equal", b.positions(length, 1, 4), b.positions(length, 3, 4)), result.dtype)
        matrix = b.reshape(b.apply(resize_op(node, (count, 1)), identity), (count, length))
        result = b.transpose(b.dot(result, matrix), (0, 1, 3, 2))
    return b.cast(b.transpose(result, (0, 2, 3, 1)), dy.dtype if is_nearest else original.dtype)


@translates("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm(
    b: FoldingBuilder, node: TensorFlowNode, dy: Node, x: Node, scale: Node, mean: Node, variance: Node, *_: Node
) -> list[Node]:
    """Give the gradients of the data, the scale and the offset, and two empty results."""
    node.ignore("U")
    require_float(x)
    axis = 1 if node.choice("data_format", ("NHWC", "NCHW", "NDHWC", "NCDHW"), "NHWC")[1] == "C" else x.rank - 1
    factor, centre, spread = (Term(b, along(b, y, x, axis, "a parameter")) for y in (scale, mean, variance))
    axes, inverse = set(range(x.rank)) - {axis}, (spread + node.number("epsilon", 1e-4)).apply("rsqrt")
    gradient, normalized = Term(b, b.widened(_alike(b, dy, x))), (Term(b, b.widened(x)) - centre) * inverse
    weighted = gradient * normalized
    sums = [b.reduce("sum", y.node, axes, keep_dims=False) for y in (weighted, gradient)]
    if node.flag("is_training", True):
        gradient = gradient - gradient.reduce("mean", *axes) - normalized * weighted.reduce("mean", *axes)
    return [(gradient * (factor * inverse)).astype(x.dtype).node, *sums, *[b.constant(np.zeros(0, scale.dtype))] * 2]


@translates("LRNGrad")
def local_response_norm(b: FoldingBuilder, node: TensorFlowNode, dy: Node, x: Node, y: Node) -> Node:
    require_rank(x, 4, "the input")
    radius, alpha, beta = node.integer("depth_radius", 5), node.number("alpha", 1.0), node.number("beta", 0.5)
    gradient, data, result = (Term(b, b.widened(_alike(b, z, x))) for z in (dy, x, y))
    base = Term(b, formulas.channel_window_sums(b, (data * data).node, radius)) * alpha + node.number("bias", 1.0)
    shared = formulas.channel_window_sums(b, (gradient * result / base).node, radius)
    return (gradient * base**-beta - data * shared * (2 * alpha * beta)).astype(x.dtype).node
