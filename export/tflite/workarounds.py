"""Workarounds for valid files that LiteRT's kernels or its default delegate, XNNPACK, get wrong."""

from tf2ir.export.tflite.lowering import LiteLowering
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.dims import at_least, maximum, names_in
from tf2ir.ir.reachability import closure
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose import Engine, Lowering, Stage
from tf2ir.passes.decompose.driver import decomposed
from tf2ir.passes.rounding import Sensitivity

LITERT = Engine("LiteRT", "2.5")

LITERT.switch(
    "copy_branch_results", "SELECT_V2 on each result of an IF", "Crashes on a result that it computed in advance"
)
LITERT.switch(
    "copy_results_that_may_be_empty",
    "SELECT_V2 on an output whose size the data decides",
    "Cannot hand an empty dynamic tensor to Python",
)
LITERT.switch(
    "dynamic_growing_values",
    "STRIDED_SLICE of a loop's value whose shape changes",
    "Takes a value that grows from 0 rows to 1 to keep its shape",
)


@LITERT.rule(
    (ops.Conv, ops.Pool, ops.Resize, ops.DepthToSpace, ops.SpaceToDepth),
    "PAD and a slice around a layer whose batch the data decides",
    Stage.IDIOM,
)
def pad_empty_batch(b: Lowering, op: ops.Op, result: TensorType, x: Node, *others: Node) -> Node | None:
    """Has XNNPACK leave the other sizes of an empty batch unset."""
    batch, main = x.shape[0], b
    while main.outer:
        main = main.outer
    if names_in(batch) <= main.graph.dynamic_dims or at_least(batch, 1) or x.dtype.kind != "f":
        return None
    if result.shape[0] != batch:
        return None
    padded = b.pad_axis(x, 0, (0, maximum(batch, 1) - batch))
    return b.slice_axis(b.apply(op, padded, *others), 0, 0, batch)


@LITERT.rule(("gelu", "gelu_tanh"), "A decomposed GELU, before a discontinuity or a singularity", Stage.PRECISE)
def precise_gelu(b: Lowering, op: ops.Op, result: TensorType, x: Node) -> Node:
    """Loses the digits of the negative tail."""
    return decomposed(b, op, result, x)


@LITERT.rule(ops.Resize, "GATHER and arithmetic for a bilinear resize whose result is truncated", Stage.IDIOM)
def exact_resize_before_truncation(b: Lowering, op: ops.Resize, result: TensorType, x: Node) -> Node | None:
    """Sums in another order, so that a whole number can come out a last bit lower."""
    moved = closure([b.source], lambda node: (user for user in b.graph.users[node] if user.op.moves_data))
    readers = (user for node in moved for user in b.graph.users[node])
    is_truncated = any(y.kind in ("floor", "ceil") or (y.kind == "cast" and y.dtype.kind in "iu") for y in readers)
    return decomposed(b, op, result, x) if op.method == "linear" and is_truncated else None


@LITERT.rule("log1p", "A series for log1p near 0, and for a softplus whose small results count")
def log1p_by_series(b: Lowering, op: ops.Op, result: TensorType, operand: Node) -> Node | None:
    """Has a LOG in XNNPACK that loses the digits of small results."""
    if b.source.kind == "softplus" and not b.rounding.needs_precision(b.source, Sensitivity.NONE):
        return None
    x = Term(b, operand)
    ratio = x / (x + 2)  # The result is twice its inverse hyperbolic tangent.
    square = ratio * ratio
    series = ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
    near_zero: Term = abs(x) < 0.25
    return near_zero.choose(series, (x + 1).apply("log")).node


@LITERT.rule("sqrt", "A step of Newton's method after a SQRT, before a discontinuity or a singularity", Stage.PRECISE)
def precise_sqrt(b: LiteLowering, op: ops.Op, result: TensorType, x: Node) -> Node:
    """Has a SQRT in XNNPACK that can miss the root of a square."""
    root = Term(b, b.op("SQRT", result, x))
    is_ordinary: Term = (root > 0) & (root < 1e19)
    return is_ordinary.choose(root + (Term(b, x) - root * root) / (root + root), root).node
