"""Runs of IR nodes that ONNX has one op for. Each is found from its last node."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tf2ir.export.onnx_format.convs import conv
from tf2ir.export.onnx_format.integer_layers import integer_layer
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.natives import op_type_of
from tf2ir.export.onnx_format.padding import are_static_pads, pads_attribute
from tf2ir.export.onnx_format.pools import native_pool, require_a_window
from tf2ir.export.onnx_format.reductions import along, gemm, native_normalize, varies_only_along
from tf2ir.export.onnx_format.resizes import native_resize
from tf2ir.export.onnx_format.rnn_bidirectional import layer_in_context
from tf2ir.ir import Dim, Graph, Guard, Node, Origin, ops
from tf2ir.ir.dims import product
from tf2ir.ir.ops.base import with_item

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


class Idioms(NamedTuple):
    """`b.lowered` holds the nodes of `graph` so far. The nodes that an idiom swallows are left unread there."""

    b: OnnxLowering
    graph: Graph

    def match(self, node: Node) -> Node | None:
        if 0 in node.shape:
            return None
        if isinstance(node.op, ops.Recurrent):
            return layer_in_context(self.b, self.graph, node)
        if isinstance(node.op, ops.Requantize):
            return integer_layer(self.b, node, node.op)
        if isinstance(node.op, ops.Gather):
            return self._dynamic_broadcast(node, node.op.axis)
        if isinstance(node.op, ops.Pool):
            return self._padded_pool(node, node.op)
        if isinstance(node.op, ops.Concat) and not self._is_inner_concat(node):
            return self._flat_concat(node)
        if isinstance(node.op, ops.Reshape) and 3 <= node.rank <= 5 and node.dtype == np.float32:
            return self._upsampling(node)
        if node.kind in ("add", "mul") and node.dtype.kind == "f":
            for inner, weights in self._splits(node):
                found = self._biased(inner, weights) if node.kind == "add" else self._norm(inner, weights, None)
                if found:
                    return found
        return None

    def _splits(self, node: Node) -> Iterator[tuple[Node, Node]]:
        """Each operand that has the node's shape and no other reader, with the other operand, lowered."""
        for inner, other in (node.operands, node.operands[::-1]):
            if inner is not other and inner.shape == node.shape and self.graph.sole_user(inner) is node:
                yield inner, self.b.lowered[other]

    def _take_name(self, node: Node) -> None:
        self.b.origin = Origin(node.origin.nodes)

    def _biased(self, inner: Node, bias: Node) -> Node | None:
        b, operands = self.b, [self.b.lowered[operand] for operand in inner.operands]
        per_channel = inner.rank >= 2 and varies_only_along(bias, _CHANNELS) and self.b.lowered[inner].constant is None
        if isinstance(inner.op, ops.Conv) and per_channel:
            self._take_name(inner)
            return conv(b, inner.op, inner.type, operands[0], operands[1], along(b, bias, inner, _CHANNELS))
        if inner.kind == "dot" and inner.rank == 2 and per_channel and b.runs("Gemm", inner.dtype):
            self._take_name(inner)
            return gemm(b, inner.type, operands[0], operands[1], along(b, bias, inner, _CHANNELS))
        if inner.kind == "mul":
            for x, scale in self._splits(inner):
                if found := self._norm(x, scale, bias):
                    return found
            is_fenced = any(op_type_of(x) == "Max" and len(x.operands) == 1 for x in self.b.lowered[inner].operands)
            return self._batch_norm(inner, operands, bias) if per_channel and not is_fenced else None
        return self._norm(inner, None, bias)

    def _norm(self, inner: Node, scale: Node | None, offset: Node | None) -> Node | None:
        if not isinstance(inner.op, ops.Normalize):
            return None
        origin = self.b.origin
        self._take_name(inner)
        found = native_normalize(self.b, inner.op, self.b.lowered[inner.operands[0]], scale, offset)
        self.b.origin = self.b.origin if found else origin
        return found

    def _batch_norm(self, scaled: Node, factors: list[Node], offset: Node) -> Node | None:
        """A constant scale and offset for each channel, as a batch norm of mean 0 and variance 1."""
        b = self.b
        x, scale = sorted(factors, key=lambda factor: factor.constant is not None)
        if scale.constant is None or offset.constant is None or not varies_only_along(scale, _CHANNELS):
            return None
        channels = scale.constant.size
        if x.rank < 3 or x.shape != scaled.shape or channels == 1 or not b.runs("BatchNormalization", x.dtype):
            return None
        self._take_name(scaled)
        weights = [along(b, part, x, _CHANNELS) for part in (scale, offset)]
        moments = [b.constant(np.full(channels, value, x.dtype)) for value in (0, 1)]
        return b.native("BatchNormalization", x.type, x, *weights, *moments, epsilon=0.0)

    def _is_inner_concat(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Concat) or len(self.graph.users[node]) != 1:
            return False
        user = self.graph.sole_user(node)
        return user is not None and user.op == node.op

    def _flat_concat(self, node: Node) -> Node:
        """Concats of concats along one axis, as one."""
        parts, pending = [], list(node.operands)
        while pending:
            part = pending.pop()
            if self._is_inner_concat(part):
                pending += part.operands
            else:
                parts.append(self.b.lowered[part])
        return self.b.apply(node.op, *reversed(parts))

    def _dynamic_broadcast(self, node: Node, axis: int) -> Node | None:
        """A dynamic dimension that may be 1 is gathered at `min(iota, size - 1)`, which is what Expand does to it."""
        x, indices = node.operands
        if indices.kind != "min" or not isinstance(indices.operands[0].op, ops.Iota):
            return None
        last = indices.operands[1]
        last = last.operands[0] if last.kind == "reshape" else last
        old, new = x.shape[axis], node.shape[axis]
        if not isinstance(last.op, ops.Dims) or last.op.values != (old - 1,):
            return None
        if Guard((old - 1) * (old - new), "==", 0) not in self.graph.guards:
            return None
        ones: tuple[Dim, ...] = (1,) * node.rank
        return self.b.native("Expand", node.type, self.b.lowered[x], self.b.dims(with_item(ones, axis, new)))

    def _upsampling(self, node: Node) -> Node | None:
        """Keras repeats each pixel by reshapes and broadcasts, an axis at a time; detectors stack copies instead."""
        x, shape, scales = node, list(node.shape), [1] * node.rank
        while isinstance(x.op, ops.Reshape) and (found := _repeat(x.operands[0], shape)) and scales[found[0]] == 1:
            axis, copies = found
            scales[axis], shape[axis] = copies, shape[axis] // copies
            x = x.operands[0].operands[0]
        if scales[-1] == 1:  # no image: attention repeats its heads like this too
            return None
        source = self.b.lowered[x.operands[0] if isinstance(x.op, ops.Reshape) else x]
        modes = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return native_resize(self.b, node.type, self.b.reshape(source, shape), scales, **modes)

    def _padded_pool(self, node: Node, op: ops.Pool) -> Node | None:
        """Zeros around a pool's data, as its own pads: a mean counts them, and after a relu they never win."""
        (padded,) = node.operands
        pad = padded.op
        if not isinstance(pad, ops.Pad) or (pad.mode, pad.value) != ("constant", 0) or node.dtype != np.float32:
            return None
        (x,) = padded.operands
        pads = pad.pads[2:]
        unpadded = {*pad.pads[:2], *op.window.pads} == {(0, 0)} and len(pads) <= 3 and 0 not in x.shape
        fits = all(are_static_pads((*pair, *(k - 1 - n for n in pair))) for pair, k in zip(pads, op.size, strict=True))
        if not (unpadded and fits and (op.kind == "mean" or x.kind == "relu")):
            return None
        require_a_window(self.b, op, padded.shape)
        counted = {"count_include_pad": 1} if op.kind == "mean" else {}
        return native_pool(self.b, op, node.type, self.b.lowered[x], **pads_attribute(pads), **counted)
