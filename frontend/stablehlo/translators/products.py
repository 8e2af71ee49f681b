"""Matrix products and convs."""

from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_pairs
from tf2ir.frontend.stablehlo.operation import Operation
from tf2ir.frontend.stablehlo.translation import translates
from tf2ir.ir import Dim, Node, Window, ops, same_pads
from tf2ir.ir.dims import ceil_div, product
from tf2ir.ir.ops.base import permute
from tf2ir.ir.ops.spatial import in_standard_order
from tf2ir.ir.tensor_type import DType, static_shape
from tf2ir.ir.window import layout_axes, spatial_letters


@translates("dot_general", "dot")
def _dot(b: FoldingBuilder, op: Operation, x: Node, y: Node) -> Node:
    batches = [op.axes(f"{side}_batching_dimensions") for side in ("lhs", "rhs")]
    summed = [op.axes(f"{side}_contracting_dimensions") for side in ("lhs", "rhs")]
    summed = [[x.rank - 1], [0]] if op.name == "dot" else summed
    for left, right in zip(batches[0] + summed[0], batches[1] + summed[1], strict=True):
        b.guards.equal(x.shape[left], y.shape[right], "the sizes of two axes that are paired")
    rows, columns = ([k for k in range(z.rank) if k not in batches[i] + summed[i]] for i, z in enumerate((x, y)))

    def matrices(z: Node, *groups: Sequence[int]) -> Node:
        ordered = b.transpose(z, [axis for group in groups for axis in group])
        numbers = b.cast(ordered, _working_dtype(op))
        return b.reshape(numbers, [product(permute(z.shape, group)) for group in groups])

    # Against one matrix the rows need no merging, which keeps an image an image.
    row_groups = [rows] if batches[0] or not rows else [[axis] for axis in rows]
    left_batch, right_batch = ([[axis] for axis in batch] for batch in batches)
    full = b.dot(matrices(x, *left_batch, *row_groups, summed[0]), matrices(y, *right_batch, summed[1], columns))
    shape = (*full.shape[: len(left_batch)], *permute(x.shape, rows), *permute(y.shape, columns))
    return b.cast(b.reshape(full, shape), op.type.dtype)


@translates("convolution", "dynamic_conv")
def _conv(b: FoldingBuilder, op: Operation, x: Node, kernel: Node, *given: Node) -> Node:
    count, dtype = x.rank - 2, _working_dtype(op)
    letters = {"b": "N", "f": "C", "i": "I", "o": "O"} | {str(k): z for k, z in enumerate(spatial_letters(count))}
    layout, kernel_layout, result_layout = ("".join(map(letters.__getitem__, axes)) for axes in op["dimension_numbers"])
    flips = zip(layout_axes(kernel_layout, "OI")[2:], op.axes("window_reversal"), strict=False)
    kernel = b.reverse(kernel, [axis for axis, is_flipped in flips if is_flipped])
    pads = dim_pairs(b, given[0], "the padding", count, signed=True) if given else fixed_pads(op, count)
    strides, dilations, spacings = (
        op.axes(name) or None for name in ("window_strides", "rhs_dilation", "lhs_dilation")
    )
    taps = static_shape(in_standard_order(kernel.shape, kernel_layout, "OI")[2:], "each size of the kernel")
    window = as_same(Window.of(count, strides, pads, dilations, spacings), in_standard_order(x.shape, layout)[2:], taps)
    if x.dtype != kernel.dtype or not x.dtype.kind == dtype.kind == "i" or x.dtype.itemsize > dtype.itemsize:
        x, kernel = b.cast(x, dtype), b.cast(kernel, dtype)
    groups = op["feature_group_count"], op["batch_group_count"]
    conv = ops.Conv(window, layout, kernel_layout, result_layout, *groups, None if dtype == x.dtype else dtype)
    return b.cast(b.apply(conv, x, kernel), op.type.dtype)


def _working_dtype(op: Operation) -> DType:
    """Choose the result's dtype, unless that is bool or would drop an operand's digits."""
    floats = [x.type.dtype for x in (op, *op.operands[:2]) if x.type.is_float]
    return np.result_type(*floats) if floats else np.dtype(np.int32) if op.type.dtype.kind == "b" else op.type.dtype


def fixed_pads(op: Operation, count: int) -> list[tuple[Dim, Dim]]:
    return [(low, high) for low, high in np.broadcast_to(op.attributes.get("padding", 0), (count, 2)).tolist()]


def as_same(window: Window, lengths: Sequence[Dim], taps: Sequence[int]) -> Window:
    """Write dynamic pads as the IR's formula for SAME where they equal it, since the back ends recognise that."""
    pads = list(window.pads)
    for axis, (length, (low, _)) in enumerate(zip(lengths, window.pads, strict=True)):
        stride = window.strides[axis]
        same = same_pads(length, taps[axis], stride, window.dilations[axis])
        has_count = window.result_lengths(lengths, taps)[axis] == ceil_div(length, stride)
        if not isinstance(length, int) and window.input_dilations[axis] == 1 and has_count and low == same[0]:
            pads[axis] = same
    return Window(window.strides, tuple(pads), window.dilations, window.input_dilations)
