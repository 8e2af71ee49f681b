"""Rules that write the forms by which optimizers know a GELU, a norm, a bias or a padding mask."""

import math
from dataclasses import replace

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Native
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.reachability import closure
from tf2ir.ir.terms import Term

_SCORES = ("MatMul", "Div")


def scalars_and_vectors(b: OnnxLowering, op: Native, result: TensorType, *operands: Node) -> Node | None:
    """Write a float constant that varies along the last axis at most as a vector or a scalar."""
    for index, x in enumerate(operands):
        other = operands[1 - index]
        if x.constant is not None and x.dtype.kind == "f" and other.constant is None and other.rank == result.rank:
            shape = () if x.constant.size == 1 else x.shape[-1:]
            if x.rank > len(shape) and set(x.shape[:-1]) <= {1}:
                short = b.constant(x.constant.reshape(shape))
                return b.written(op, *((short, other) if index == 0 else (other, short)))
    return None


def gelu_by_tanh(b: OnnxLowering, op: ops.Elementwise, result: TensorType, x: Node) -> Node:
    """The tanh form of GELU, in an opset that lacks it. `1 + tanh` cancels the digits of the negative tail."""
    wide = Term(b, b.widened(x))
    gate = ((wide + wide**3 * 0.044715) * math.sqrt(2 / math.pi)).apply("tanh") + 1
    return (wide * 0.5 * gate).astype(x.dtype).node


def norm_by_powers(b: OnnxLowering, op: ops.Norm, result: TensorType, x: Node) -> Node | None:
    """A layer norm or an RMS norm, in an opset that lacks it."""
    if op.axes != (x.rank - 1,) or x.dtype != np.float32:
        return None
    centred = Term(b, x)
    if isinstance(op, ops.Normalize):
        centred -= centred.reduce("mean", -1)
    return (centred / ((centred**2).reduce("mean", -1) + op.epsilon).apply("sqrt")).node


def padding_mask(b: OnnxLowering, op: ops.Reshape, result: TensorType, x: Node) -> Node | None:
    """Add the axes of the heads and the queries to a mask one at a time.

    With the axes 1 and 2, a session would fuse attention unasked, and take every number but 0 in the mask for 1.
    """
    is_given = isinstance(x.op, ops.Input) or any(y.kind == "dynamic_broadcast" for y in b.source.operands)
    if not is_given or x.rank != 2 or result.shape != (x.shape[0], 1, 1, x.shape[1]):
        return None
    halfway = b.along_axes("Unsqueeze", TensorType(x.dtype, (x.shape[0], 1, x.shape[1])), x, [1])
    return b.along_axes("Unsqueeze", result, halfway, [1])


def masks_first(graph: Graph) -> Graph:
    """Compute the masks of attention before all else. OpenCV runs its fused layer where the first projection stood."""
    sums = [node.operands[0] for node in graph.nodes if op_name(node) == "Softmax"]
    masks = [node.operands[1] for node in sums if op_name(node) == "Add" and op_name(node.operands[0]) in _SCORES]
    if not masks:
        return graph
    first = {*graph.inputs.values(), *closure(masks, lambda node: node.operands)}
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=lambda node: node not in first)))
