"""What a plan decides from the graph alone: which ops fuse, and where results go."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tf2ir import passes
from tf2ir.ir import Dim, Graph, Node, TensorType, ops
from tf2ir.ir.custom_op import inline_custom_ops
from tf2ir.ir.ops.base import Pointwise
from tf2ir.ir.ops.control import Control
from tf2ir.ir.ops.quantized import unquantized
from tf2ir.ir.tensor_type import static, static_shape
from tf2ir.ir.window import layout_axes
from tf2ir.passes.decompose import Lowering, Rule, Target, lower
from tf2ir.passes.decompose.driver import computed_in
from tf2ir.passes.decompose.exact_sums import float_op
from tf2ir.passes.loops.unrolled import roll_up_cells
from tf2ir.passes.pipeline import optimize_once
from tf2ir.runtime.fast.execution.step import ELEMENT_NANOSECONDS, VECTOR_ELEMENTS, Region
from tf2ir.runtime.fast.kernels import along_axes, attention, conv, matmul, separable
from tf2ir.runtime.fast.planner import integer_layers
from tf2ir.runtime.reference import KERNELS as REFERENCE_KERNELS

KERNELS: dict[type[ops.Op], Callable[..., str]] = {
    ops.Conv: conv.conv,
    ops.Dot: matmul.dot,
    ops.Pool: separable.pool,
    ops.Resize: separable.resize,
    ops.Pad: separable.pad,
    ops.Reduce: along_axes.reduce,
    ops.Normalize: along_axes.normalize,
    ops.RmsNormalize: along_axes.normalize,
    ops.Attention: attention.attention,
    ops.Softmax: along_axes.softmax,
}
"""Each takes the step, the epilogue, the op and its operands, plans its calls, and returns its name for the profile."""

MAX_FIXED_ELEMENTS = 1 << 20
"""A value that is computed once never gives its buffer to another."""

MAX_FUSED = 10
"""A fused op's operands must live until the last one has run."""


def _in_float32(b: Lowering, op: ops.Conv | ops.Dot, result: TensorType, *operands: Node) -> Node | None:
    """BLAS has no half precision."""
    is_half = result.dtype == operands[0].dtype == np.float16
    return computed_in(np.dtype(np.float32), b, float_op(op), result, *operands) if is_half else None


def _has_kernel(node: Node) -> bool:
    runs = type(node.op) in REFERENCE_KERNELS or isinstance(node.op, Control)
    return runs and not isinstance(node.op, ops.DepthToSpace | ops.SpaceToDepth)


_TARGET = Target(
    "NumPy",
    _has_kernel,
    [Rule((ops.Conv, ops.Dot), _in_float32), *integer_layers.RULES],
    builder=integer_layers.IntegerLowering,
)


def prepare(graph: Graph) -> Graph:
    """The graph as the kernels want it: optimised, channels last, with its quantised weights folded."""
    optimized = optimize_once(inline_custom_ops(graph), "NHWC")
    return passes.fold_constants(lower(roll_up_cells(optimized), _TARGET), quantized=True)


def is_view(op: ops.Op) -> bool:
    """In NumPy a broadcast is a view too."""
    return op.is_view or type(op) is ops.Broadcast


def is_pointwise(op: ops.Op) -> bool:
    inner = unquantized(op)
    return isinstance(inner, Pointwise) and not is_view(inner)


def has_fast_kernel(node: Node) -> bool:
    op = node.op
    for x in (node, *node.operands):
        if 0 in x.type.shape:
            return False
    if is_pointwise(op):
        return True
    only_moves = isinstance(op, ops.Pad) or (isinstance(op, ops.Pool) and op.kind == "max")
    only_picks = isinstance(op, ops.Reduce) and op.kind in ("argmax", "argmin")
    if (
        type(op) not in KERNELS
        or not node.rank
        or not (only_moves or only_picks or node.dtype in (np.float32, np.float64))
    ):
        return False
    if isinstance(op, ops.Conv):
        return op.batch_groups == 1 and node.operands[1].constant is not None and node.dtype == node.operands[0].dtype
    return True


def nanoseconds(node: Node) -> float:
    """A rough cost on one thread, before any kernel is chosen."""
    depth: Dim = 0
    if isinstance(node.op, ops.Conv):
        kernel = node.operands[1]
        depth = static(kernel.type.size) // max(static(kernel.shape[layout_axes(node.op.kernel_layout, "OI")[0]]), 1)
    elif isinstance(node.op, ops.Dot):
        depth = node.operands[0].shape[-1]
    elif isinstance(node.op, ops.Attention):
        depth = 2 * node.operands[1].shape[-1]
    return static(node.type.size) * ELEMENT_NANOSECONDS * (2 + static(depth) / 6)


def fuse(graph: Graph) -> list[list[Node]]:
    """The nodes as layers, in the order in which they run: a node, then the elementwise ops that only it feeds."""
    ending_at: dict[Node, list[Node]] = {}
    fused: set[Node] = set()
    for node in graph.nodes:
        if node in fused:
            continue
        layer, can_fuse = [node], node.operands and has_fast_kernel(node)
        while can_fuse and len(layer) <= MAX_FUSED:
            user = graph.sole_user(layer[-1])
            if user is None or user in fused or user.shape != node.shape or not is_pointwise(user.op):
                break
            layer.append(user)
            fused.add(user)
        ending_at[layer[-1]] = layer
    return [ending_at[node] for node in graph.nodes if node in ending_at]


def fixed_values(layers: list[list[Node]]) -> set[Node]:
    """The values that follow from constants and sizes alone, as positions and masks do. A plan computes them once."""
    fixed: set[Node] = set()
    for layer in layers:
        head = layer[0]
        if isinstance(head.op, ops.Input | ops.Conv):
            continue
        is_small = not head.operands or static(head.type.size) <= MAX_FIXED_ELEMENTS
        if is_small and all(x in fixed or x in layer for node in layer for x in node.operands):
            fixed.update(layer)
    return fixed


class Home(NamedTuple):
    """The part of a concat's buffer in which one of its operands is computed, so that it need not be copied."""

    concat: Node
    region: Region


def concat_regions(node: Node) -> list[Region]:
    assert isinstance(node.op, ops.Concat)
    ends = np.cumsum([0, *(static(part.shape[node.op.axis]) for part in node.operands)]).tolist()
    return [(*(slice(None),) * node.op.axis, slice(start, end)) for start, end in pairwise(ends)]


def find_homes(graph: Graph) -> dict[Node, Home]:
    homes: dict[Node, Home] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Concat):
            for part, region in zip(node.operands, concat_regions(node), strict=True):
                is_computed = part.operands and not is_view(part.op)
                # Other readers would be slowed by short runs of elements.
                if is_computed and math.prod(static_shape(part.shape)[node.op.axis :]) >= VECTOR_ELEMENTS:
                    homes.setdefault(part, Home(node, region))
    return homes
