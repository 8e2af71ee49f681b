"""Runs of IR nodes that ONNX has one op for. Each is found from its last node.

The nodes that an idiom swallows stay unread in `b.lowered`.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tf2ir.export.integer_layers import varies_only_along
from tf2ir.export.onnx_format.convs import are_static_pads, conv, native_pool, pads_attribute, require_a_window
from tf2ir.export.onnx_format.elementwise import NATIVE, elementwise
from tf2ir.export.onnx_format.lowering import OnnxLowering, is_fence
from tf2ir.export.onnx_format.reductions import along, gemm, native_normalize
from tf2ir.export.onnx_format.resizes import native_resize
from tf2ir.ir import Dim, Graph, Node, TensorType, ops, patterns
from tf2ir.ir.dims import name_of, names_in, product

_CHANNELS = range(1, 2)


def _repeat(node: Node, shape: Sequence[Dim]) -> tuple[int, int] | None:
    """The axis and the count, if the node in `shape` is its operand repeated along a spatial axis."""
    is_stack = isinstance(node.op, ops.Concat) and len(set(node.operands)) == node.operands[0].shape[node.op.axis] == 1
    if not (is_stack or isinstance(node.op, ops.Broadcast)):
        return None
    broadcast_axes = [axis for axis, size in enumerate(node.operands[0].shape) if size != node.shape[axis]]
    if len(broadcast_axes) != 1 or not isinstance(copies := node.shape[broadcast_axes[0]], int):
        return None
    repeated = product(node.shape[broadcast_axes[0] + 1 :])
    fits = (axis for axis in range(2, len(shape)) if product(shape[axis + 1 :]) == repeated)
    return next(((axis, copies) for axis in fits if shape[axis] % copies == 0), None)


def scale_or_bias(b: OnnxLowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    """A layer with its bias, or a norm with its scale and offset."""
    for inner, weights in _splits(b, b.source):
        if found := _biased(b, inner, weights) if op.function == "add" else _norm(b, inner, weights, None):
            return found
    return None


def _splits(b: OnnxLowering, node: Node) -> Iterator[tuple[Node, Node]]:
    """Each operand that has the node's shape and no other reader, with the other operand, lowered."""
    for inner, other in (node.operands, node.operands[::-1]):
        if (
            node.dtype.kind == "f"
            and inner is not other
            and inner.shape == node.shape
            and b.graph.sole_user(inner) is node
        ):
            yield inner, b.lowered[other]


def _biased(b: OnnxLowering, inner: Node, bias: Node) -> Node | None:
    operands = [b.lowered[operand] for operand in inner.operands]
    per_channel = inner.rank >= 2 and varies_only_along(bias, _CHANNELS) and b.lowered[inner].constant is None
    if isinstance(inner.op, ops.Conv) and per_channel:
        b.origin = inner.origin.without_tensor
        return conv(b, inner.op, inner.type, operands[0], operands[1], along(b, bias, inner, _CHANNELS))
    if inner.kind == "dot" and inner.rank == 2 and per_channel and b.runs("Gemm", inner.dtype):
        b.origin = inner.origin.without_tensor
        return gemm(b, inner.type, operands[0], operands[1], along(b, bias, inner, _CHANNELS))
    if inner.kind == "mul":
        for x, scale in _splits(b, inner):
            if found := _norm(b, x, scale, bias):
                return found
        is_fenced = any(map(is_fence, b.lowered[inner].operands))
        return _batch_norm(b, inner, operands, bias) if per_channel and not is_fenced else None
    return _norm(b, inner, None, bias)


def _norm(b: OnnxLowering, inner: Node, scale: Node | None, offset: Node | None) -> Node | None:
    if not isinstance(inner.op, ops.Norm):
        return None
    origin = b.origin
    b.origin = inner.origin.without_tensor
    found = native_normalize(b, inner.op, b.lowered[inner.operands[0]], scale, offset)
    b.origin = b.origin if found else origin
    return found


def _batch_norm(b: OnnxLowering, scaled: Node, factors: list[Node], offset: Node) -> Node | None:
    """A constant scale and offset for each channel, as a batch norm of mean 0 and variance 1."""
    x, scale = sorted(factors, key=lambda factor: factor.constant is not None)
    if scale.constant is None or offset.constant is None or not varies_only_along(scale, _CHANNELS):
        return None
    channels = scale.constant.size
    if x.rank < 3 or x.shape != scaled.shape or channels == 1 or not b.runs("BatchNormalization", x.dtype):
        return None
    b.origin = scaled.origin.without_tensor
    weights = [along(b, part, x, _CHANNELS) for part in (scale, offset)]
    moments = [b.constant(np.full(channels, value, x.dtype)) for value in (0, 1)]
    return b.native("BatchNormalization", x.type, x, *weights, *moments, epsilon=0.0)


def _is_inner_concat(b: OnnxLowering, node: Node) -> bool:
    if not isinstance(node.op, ops.Concat) or len(b.graph.users[node]) != 1:
        return False
    user = b.graph.sole_user(node)
    return user is not None and user.op == node.op


def flat_concat(b: OnnxLowering, op: ops.Concat, result: TensorType, *operands: Node) -> Node | None:
    """Concats of concats along one axis, as one."""
    if _is_inner_concat(b, b.source):
        return None
    parts, pending = [], list(b.source.operands)
    while pending:
        part = pending.pop()
        if _is_inner_concat(b, part):
            pending += part.operands
        else:
            parts.append(b.lowered[part])
    return b.apply(op, *reversed(parts))


def implicit_broadcast(b: OnnxLowering, op: ops.Elementwise, result: TensorType, *operands: Node) -> Node | None:
    """ONNX's arithmetic broadcasts dynamic dimensions by itself, which spares a copy at a skip connection."""
    x, y = (z.operands[0] if _may_stay_implicit(b, z) else z for z in b.source.operands)
    if (x, y) == b.source.operands or op.function not in NATIVE or not b.runs(NATIVE[op.function][0], x.dtype):
        return None
    for size, *given in zip(result.shape, x.shape, y.shape, strict=True):
        if size not in given and not _is_broadcast_of(b.graph, size, given):
            return None
    return elementwise(b, op, result, b.lowered[x], b.lowered[y])


def _may_stay_implicit(b: OnnxLowering, node: Node) -> bool:
    """Shape inference cannot follow a broadcast between two inputs' dimensions, such as a mask's and the data's."""
    if not isinstance(node.op, ops.DynamicBroadcast):
        return False
    pairs = zip(node.operands[0].shape, node.shape, strict=True)
    names = [name for old, new in pairs if (name := name_of(old)) and name not in names_in(new)]
    return not b.works_around("inferable_shapes") or all(map(b.is_found, names))


def _is_broadcast_of(graph: Graph, size: Dim, given: Sequence[Dim]) -> bool:
    """Whether a size is bound to `second if first == 1 else first`, for the two given ones."""
    first, second = patterns.op(ops.Dims), patterns.op(ops.Dims)
    chosen = patterns.op("select", patterns.op("equal", first, 1), second, first)
    binding = patterns.op(ops.BindSize, patterns.op("reshape", chosen))
    binder = graph.binders.get(name_of(size) or "")
    found = binder and binding.match(binder)
    return bool(found and {found[first].op, found[second].op} == {ops.Dims((n,), found[first].type) for n in given})


def upsampling(b: OnnxLowering, op: ops.Reshape, result: TensorType, _: Node) -> Node | None:
    """Keras repeats each pixel by reshapes and broadcasts, an axis at a time; detectors stack copies instead."""
    if not 3 <= result.rank <= 5 or result.dtype != np.float32:
        return None
    x, shape, scales = b.source, list(result.shape), [1] * result.rank
    while isinstance(x.op, ops.Reshape) and (found := _repeat(x.operands[0], shape)) and scales[found[0]] == 1:
        axis, copies = found
        scales[axis], shape[axis] = copies, shape[axis] // copies
        x = x.operands[0].operands[0]
    if scales[-1] == 1:  # no image: attention repeats its heads like this too
        return None
    source = b.lowered[x.operands[0] if isinstance(x.op, ops.Reshape) else x]
    modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return native_resize(b, result, b.reshape(source, shape), scales, **modes)


def padded_pool(b: OnnxLowering, op: ops.Pool, result: TensorType, _: Node) -> Node | None:
    """Zeros around a pool's data, as its own pads: a mean counts them, and after a relu they never win."""
    (padded,) = b.source.operands
    pad = padded.op
    if not isinstance(pad, ops.Pad) or (pad.mode, pad.value) != ("constant", 0) or result.dtype != np.float32:
        return None
    (x,) = padded.operands
    pads = pad.pads[2:]
    unpadded = {*pad.pads[:2], *op.window.pads} == {(0, 0)} and len(pads) <= 3 and 0 not in x.shape
    fits = all(are_static_pads((*pair, *(k - 1 - n for n in pair))) for pair, k in zip(pads, op.size, strict=True))
    if not (unpadded and fits and (op.kind == "mean" or x.kind == "relu")):
        return None
    require_a_window(b, op, padded.shape)
    counted = {"count_include_pad": 1} if op.kind == "mean" else {}
    return native_pool(b, op, result, b.lowered[x], **pads_attribute(pads), **counted)
