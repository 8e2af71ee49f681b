"""Workarounds for valid text that IREE miscompiles or cannot compile. They give the same values with any compiler.

A fence is `max(x, min(x, 1))`, which is `x` to the bit, and keeps apart the neighbours that IREE merges wrongly. Unlike
an `optimization_barrier` it takes dynamic dimensions, and both dialects have it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from tf2ir.export.mlir.lowering.arithmetic import dot_as_matmul
from tf2ir.export.mlir.lowering.convs_and_pools import kernel_sizes, spatial_axes
from tf2ir.export.mlir.lowering.extra_ops import Pick, Primitive, SumPool, WithRow
from tf2ir.export.mlir.lowering.movement import inserted_axes, neutral
from tf2ir.ir import Builder, ConversionError, Node, Symbolic, TensorType, TupleType, Window, ops
from tf2ir.ir.dims import maximum, product
from tf2ir.ir.errors import UnknownSizeError
from tf2ir.ir.ops.base import permute
from tf2ir.ir.ops.control import Control
from tf2ir.passes.decompose import Engine, Lowering, Stage
from tf2ir.passes.decompose.convs import on_spatial_axes
from tf2ir.passes.decompose.driver import decomposed

IREE, STABLEHLO, LINALG = (Engine(name, "3.14") for name in ("IREE", "IREE with StableHLO", "IREE with linalg"))

STABLEHLO.switch(
    "loop_over_batch",
    "A `while` over a dynamic batch, around a grouped or depthwise conv, or some pools",
    "Compiles those only when all sizes are static",
)
STABLEHLO.switch("carry_signed", "`convert` around a loop or a branch", "Cannot carry an unsigned tensor")
STABLEHLO.switch("measure_signed", "`convert` before `get_dimension_size`", "Cannot measure an unsigned tensor")
STABLEHLO.switch("row_by_scatter", "`scatter` for one row", "Needs static sizes for `dynamic_update_slice`")
LINALG.switch("bitcast_two", "A broadcast around the bitcast of one element", "Cannot compile that bitcast")
LINALG.switch(
    "read_loop_condition",
    "An `and` of the old condition and the new one in a `while`",
    "Can crash as it compiles a loop whose body does not read the condition",
)
LINALG.switch(
    "nonzero_divisor",
    "A `select` that turns an integer divisor of 0 into 1",
    "Fills the spare lanes of a vector with zeros, on which the processor traps",
)


@IREE.rule((ops.Conv, ops.Pool), "A slice before a conv or pool that has one window on an axis")
def fit_single_windows(
    b: Builder, op: ops.Conv | ops.Pool, result: TensorType, data: Node, *kernel: Node
) -> Node | None:
    """Takes the elements after the window for more taps, and reads past the kernel."""
    whole, window, axes, pads = data, op.window, spatial_axes(op), list(op.window.pads)
    taps = op.size if isinstance(op, ops.Pool) else kernel_sizes(op, kernel[0])[2:]
    # At stride 1, each element after the first window begins one more.
    counts = replace(window, strides=(1,) * len(pads)).result_lengths(permute(data.shape, axes), taps)
    for axis, count, (low, high) in zip(axes, counts, window.pads, strict=True):
        if result.shape[axis] == 1 and isinstance(count, int):
            high -= count - 1
            if isinstance(op, ops.Pool):  # which takes no negative pad
                data, high = b.slice_axis(data, axis, 0, data.shape[axis] - maximum(-high, 0)), maximum(high, 0)
            pads[axes.index(axis)] = low, high
    if data is whole and tuple(pads) == window.pads:
        return None
    return b.apply(replace(op, window=replace(window, pads=tuple(pads))), data, *kernel)


@IREE.rule((ops.Conv, ops.Pool), "A slice for the strides of a window of one element")
def slice_for_one_element(
    b: Builder, op: ops.Conv | ops.Pool, result: TensorType, data: Node, *kernel: Node
) -> Node | None:
    """Fuses the window with its producer, which then skips the other elements."""
    window = op.window
    elements = op.size if isinstance(op, ops.Pool) else kernel_sizes(op, kernel[0])[1:]
    if {*elements, *window.input_dilations} != {1} or set(window.pads) != {(0, 0)} or set(window.strides) == {1}:
        return None
    for axis, stride in zip(spatial_axes(op), window.strides, strict=True):
        data = b.slice_axis(data, axis, 0, result.shape[axis], stride)
    return b.apply(replace(op, window=Window.of(len(window.strides))), data, *kernel) if kernel else data


@IREE.rule("pow", "Products for a small whole power, or else the power of the magnitude and a sign")
def power_of_magnitude(b: Builder, op: ops.Op, result: TensorType, base: Node, exponent: Node) -> Node | None:
    """Takes every power as `exp(exponent * log(base))`, which is NaN for a negative base and for 0 ** 0."""
    if isinstance(op, Primitive):
        return None
    if (count := exponent.scalar) is not None and count in (1, 2, 3, 4):
        return reduce(b.mul, [base] * int(count))
    size = b.elementwise("abs", base)
    is_one = b.elementwise("or", b.elementwise("equal", exponent, 0), b.elementwise("equal", size, 1))
    magnitude = b.elementwise("select", is_one, 1, b.apply(Primitive("pow"), size, exponent))
    is_whole, is_even = (b.elementwise("equal", b.elementwise("floor", y), y) for y in (exponent, b.mul(exponent, 0.5)))
    sign = b.elementwise("select", is_even, 1, b.elementwise("select", is_whole, b.constant(-1, base.dtype), np.nan))
    return b.elementwise("select", b.elementwise("less", base, 0), b.mul(magnitude, sign), magnitude)


@IREE.rule("sin", "`sign(x) * sin(abs(x))`, before a discontinuity or a singularity", Stage.PRECISE)
def sine_of_magnitude(b: Builder, op: ops.Elementwise, result: TensorType, x: Node) -> Node | None:
    """Loses the digits of a small negative angle."""
    if isinstance(op, Primitive):
        return None
    x = b.widened(x)
    return b.cast(b.mul(b.elementwise("sign", x), b.apply(Primitive("sin"), b.elementwise("abs", x))), result.dtype)


@IREE.rule((ops.Scan, ops.While, ops.If), "A refusal, if a loop or a branch carries or gives a dynamic dimension")
def require_known_results(b: Builder, op: Control, result: TupleType, *operands: Node) -> None:
    """Packs such tensors into one buffer, and loses their offsets where two paths meet."""
    if op.sizes:
        raise ConversionError("the sizes of what it carries or gives must not change with the data or the iteration")
    for item in result.items:
        if not item.is_static:
            raise UnknownSizeError(f"the sizes of what it carries or gives must be known, but one is {item}")


@STABLEHLO.rule((ops.Conv, ops.Pool, SumPool), "A refusal of a conv or pool at a dynamic height or width")
def require_known_window(b: Builder, op: ops.Conv | ops.Pool, result: TensorType, data: Node, *kernel: Node) -> None:
    """Cannot compile it."""
    for dim in (*data.shape[1:], *op.symbolic_dims()):
        if isinstance(dim, Symbolic):
            raise UnknownSizeError(
                f"in StableHLO only the batch of its data {data.type} may be unknown, not {dim}, "
                "though the dialect linalg takes that"
            )


@STABLEHLO.rule(ops.Scan, "A refusal of a scan that stacks results for a dynamic trip count")
def require_known_iterations(b: Builder, op: ops.Scan, result: TensorType, *operands: Node) -> None:
    """Fails on the ops around a recurrent layer whose length is read from a tensor."""
    if isinstance(op.length, Symbolic) and any(isinstance(x.op, WithRow) for x in op.body.outputs.values()):
        raise UnknownSizeError("in StableHLO the trip count must be known, though the dialect linalg takes it")


@STABLEHLO.rule((ops.Pool, SumPool), "`pad` before `reduce_window`")
def pad_before_pool(b: Builder, op: ops.Pool, result: TensorType, x: Node) -> Node | None:
    """Takes no padding there with a dynamic batch."""
    if result.is_static or set(op.window.pads) == {(0, 0)}:
        return None
    padded = b.pad(x, on_spatial_axes(op.layout, op.window.pads), value=neutral(op.kind, result.dtype))
    return b.apply(replace(op, window=Window.of(len(op.size), op.window.strides)), padded)


@STABLEHLO.rule(ops.Pad, "One element of padding, which a `gather` repeats")
def unknown_pad_as_gather(b: Builder, op: ops.Pad, result: TensorType, x: Node) -> Node | None:
    """Cannot compile a pad of dynamic amounts."""
    axes = [axis for axis, pair in enumerate(op.pads) if any(isinstance(pad, Symbolic) for pad in pair)]
    if not axes:
        return None
    padded = b.pad(x, [(0, 1) if axis in axes else pair for axis, pair in enumerate(op.pads)], value=op.value)
    for axis in axes:
        places, end = b.sub(b.positions(result.shape[axis]), b.dims(op.pads[axis][0])), b.dims(x.shape[axis])
        places = b.elementwise("select", b.elementwise("less", places, 0), end, b.elementwise("min", places, end))
        padded = b.gather(padded, places, axis)
    return padded


@STABLEHLO.rule(ops.Dot, "A product of matrices for any dot with a dynamic dimension")
def unknown_dot_as_matmul(b: Builder, op: ops.Dot, result: TensorType, left: Node, right: Node) -> Node | None:
    """Would do the same itself, but with a `dynamic_reshape` that it cannot compile."""
    return None if left.type.is_static and right.type.is_static else dot_as_matmul(b, op, result, left, right)


@STABLEHLO.rule(ops.Reshape, "A `gather` of each element by its place in row-major order")
def unknown_reshape_as_pick(b: Builder, op: ops.Reshape, result: TensorType, x: Node) -> Node | None:
    """Cannot compile `dynamic_reshape`."""
    if (x.type.is_static and result.is_static) or inserted_axes(x.shape, result.shape) is not None:
        return None
    old, new = list(x.shape), list(result.shape)
    while len(old) > 1 and new and old[-1] == new[-1] and isinstance(old[-1], int):
        del old[-1], new[-1]
    rank = len(new) + (len(old) > 1)
    element = b.constant(0, np.int64)
    for axis, length in enumerate(new):
        element = b.add(element, b.mul(b.positions(length, axis, rank), b.dims(product(new[axis + 1 :]))))
    if len(old) > 1:
        strides = b.dims([maximum(product(old[axis + 1 :]), 1) for axis in range(len(old))])
        element = b.apply(
            Primitive("mod"), b.div(element, strides), b.with_rank(b.dims([maximum(n, 1) for n in old]), rank)
        )
    return b.apply(Pick(tuple(range(len(old))), tuple(range(len(new), result.rank))), x, element)


@STABLEHLO.rule(ops.Conv, "`convert` before a depthwise conv that sums in a wider dtype")
def widen_depthwise(b: Builder, op: ops.Conv, result: TensorType, data: Node, kernel: Node) -> Node | None:
    """Reads the kernel's bytes as if they had the result's dtype."""
    if data.dtype == result.dtype or kernel_sizes(op, kernel)[:2] != (op.groups, 1):
        return None
    return b.apply(op, b.cast(data, result.dtype), b.cast(kernel, result.dtype))


@STABLEHLO.rule(ops.Slice, "`convert` to signed integers around `reverse`")
def reverse_as_signed(b: Builder, op: ops.Slice, result: TensorType, x: Node) -> Node | None:
    """Cannot reverse an unsigned tensor."""
    if result.dtype.kind != "u" or min(op.steps, default=1) > 0:
        return None
    return b.cast(b.apply(op, b.cast(x, f"i{result.dtype.itemsize}")), result.dtype)


@LINALG.rule("erf", "A series for erf in float64")
def erf_as_series(b: Lowering, op: ops.Elementwise, result: TensorType, x: Node) -> Node | None:
    """Cannot lower it."""
    return decomposed(b, op, result, x) if x.dtype == np.float64 else None


@STABLEHLO.rule((ops.Conv, ops.Dot), "A fence between a widening cast and a conv or dot")
def fence_widening(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Merges them, and then takes unsigned values for signed ones."""
    return _fence(b, op, operands, lambda x: x.kind == "cast" and x.operands[0].dtype.itemsize < x.dtype.itemsize)


@IREE.rule((ops.Pad, ops.Concat, ops.Conv, ops.Pool, SumPool), "A fence after a pad or concat that is padded again")
def fence_insertions(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Merges the two insertions into a larger tensor, and misplaces elements or fails."""
    if isinstance(op, ops.Conv | ops.Pool) and {*op.window.pads, *op.window.input_dilations} == {(0, 0), 1}:
        return None
    return _fence(b, op, operands, lambda x: isinstance(x.op, ops.Pad | ops.Concat))


@IREE.rule((ops.Gather, Pick, ops.Slice), "A fence between a slice with steps and a gather or reversal")
def fence_lookups(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Cannot look elements up in such a slice."""
    if isinstance(op, ops.Slice) and -1 not in op.steps:
        return None
    return _fence(b, op, operands, lambda x: isinstance(x.op, ops.Slice) and max(x.op.steps, default=1) > 1)


def _fence(b: Builder, op: ops.Op, operands: tuple[Node, ...], clashes: Callable[[Node], bool]) -> Node | None:
    fenced = tuple(_fenced(b, x) if any(map(clashes, _neighbours(x))) else x for x in operands)
    return None if fenced == operands else b.apply(op, *fenced)


def _fenced(b: Builder, x: Node) -> Node:
    number = b.cast(x, np.int8) if x.dtype == bool else x
    return b.cast(b.elementwise("max", number, b.elementwise("min", number, 1)), x.dtype)


def _neighbours(x: Node) -> Iterator[Node]:
    """`x`, and each node that takes its place if a compiler removes the ops that may be identities."""
    while True:
        yield x
        variables = [operand for operand in x.operands if _number(operand) not in (0, 1)]
        has_unit = x.kind in ("add", "sub", "mul", "div", "and", "or") or (x.kind == "max" and x.dtype.kind == "u")
        if x.op.is_view or x.kind in ("broadcast", "cast", "neg", "not"):
            x = x.operands[0]
        elif has_unit and len(variables) == 1:
            x = variables[0]
        else:
            return


def _number(x: Node) -> float | None:
    """The value of a constant whose elements are all the same."""
    return (x.operands[0] if isinstance(x.op, ops.Broadcast) else x).splat
