"""The StableHLO dialect: a writer for each op that lowering leaves."""

import numpy as np

from tf2ir.export.mlir import stablehlo_forms as hlo
from tf2ir.export.mlir.function import Function, Value, listed
from tf2ir.export.mlir.lowering import control, dialect, movement, workarounds
from tf2ir.export.mlir.lowering.arithmetic import COMPARISONS
from tf2ir.export.mlir.lowering.convs_and_pools import spatial_axes
from tf2ir.export.mlir.lowering.extra_ops import Pick, Primitive, Row, SumPool, WithRow
from tf2ir.ir import TensorType, ops
from tf2ir.ir.ops.arithmetic import COMBINERS
from tf2ir.ir.tensor_type import DType
from tf2ir.ir.window import spatial_letters
from tf2ir.passes.decompose import Rule
from tf2ir.passes.decompose.convs import on_spatial_axes
from tf2ir.passes.decompose.selection import replace_by_the_last

_FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
"""By default a TPU multiplies float32 as bfloat16, and a GPU as TensorFloat-32."""
_LACKING = {("pow", "i"), ("pow", "u"), ("abs", "u"), ("sign", "u"), ("neg", "u")}


def _has_function(function: str, dtype: DType) -> bool:
    return function in hlo.FUNCTIONS | COMPARISONS and (function, dtype.kind) not in _LACKING


def _dims(f: Function, op: ops.Dims, result: TensorType) -> Value:
    sizes = hlo.sizes(f, op.values)
    return hlo.op(f, "convert", result, hlo.op(f, "reshape", TensorType(sizes.dtype, result.shape), sizes))


def _iota(f: Function, op: ops.Iota, result: TensorType) -> Value:
    if result.is_static:
        return hlo.op(f, "iota", result, iota_dimension="0 : i64")
    return hlo.op(f, "dynamic_iota", result, hlo.sizes(f, result.shape), iota_dimension="0 : i64")


def _elementwise(f: Function, op: ops.Elementwise, result: TensorType, *operands: Value) -> Value:
    if op.function not in COMPARISONS:
        return hlo.op(f, hlo.FUNCTIONS[op.function], result, *operands)
    return hlo.compared(f, COMPARISONS[op.function], *operands)


def _reduce(f: Function, op: ops.Reduce, result: TensorType, x: Value) -> Value:
    kept = [axis for axis in range(result.rank) if axis not in op.axes]
    dropped = TensorType(x.dtype, tuple(result.shape[axis] for axis in kept))
    start = hlo.scalar(f, movement.neutral(op.kind, x.dtype), x.dtype)
    region = hlo.combiner(f, COMBINERS[op.kind], x.dtype)
    reduced = hlo.op(f, "reduce", dropped, x, start, region=region, dimensions=hlo.i64(op.axes))
    return hlo.reshaped(f, reduced, result.shape)


def _dot(f: Function, op: ops.Dot, result: TensorType, a: Value, b: Value) -> Value:
    batch = list(range(b.type.rank - 2))
    batching = f"lhs_batching_dimensions = {batch}, rhs_batching_dimensions = {batch}, " if batch else ""
    contracting = f"lhs_contracting_dimensions = [{a.type.rank - 1}], rhs_contracting_dimensions = [{len(batch)}]"
    numbers = f"#stablehlo.dot<{batching}{contracting}>"
    return hlo.op(f, "dot_general", result, a, b, dot_dimension_numbers=numbers, precision_config=_FULL_PRECISION)


def _slice(f: Function, op: ops.Slice, result: TensorType, x: Value) -> Value:
    if flipped := [axis for axis, step in enumerate(op.steps) if step < 0]:
        return hlo.op(f, "reverse", result, x, dimensions=hlo.i64(flipped))
    limits = [start + (size - 1) * step + 1 for start, size, step in zip(op.starts, op.sizes, op.steps, strict=True)]
    parts = {"start_indices": op.starts, "limit_indices": limits, "strides": op.steps}
    if op.symbolic_dims() or not x.type.is_static:
        return hlo.op(f, "real_dynamic_slice", result, x, *(hlo.sizes(f, part) for part in parts.values()))
    return hlo.op(f, "slice", result, x, **{name: hlo.i64(part) for name, part in parts.items()})


def _pad(f: Function, op: ops.Pad, result: TensorType, x: Value) -> Value:
    lows, highs = zip(*op.pads, strict=True)
    parts = {"edge_padding_low": lows, "edge_padding_high": highs, "interior_padding": (0,) * result.rank}
    value = hlo.scalar(f, op.value, x.dtype)
    if op.symbolic_dims() or not x.type.is_static:
        return hlo.op(f, "dynamic_pad", result, x, value, *(hlo.sizes(f, part) for part in parts.values()))
    return hlo.op(f, "pad", result, x, value, **{name: hlo.i64(part) for name, part in parts.items()})


def _pick(f: Function, op: Pick, result: TensorType, x: Value, places: Value) -> Value:
    numbers = (
        f"#stablehlo.gather<offset_dims = {list(op.whole_axes)}, collapsed_slice_dims = {list(op.axes)}, "
        f"start_index_map = {list(op.axes)}, index_vector_dim = {result.rank - len(op.whole_axes)}>"
    )
    sizes = hlo.i64(1 if axis in op.axes else dim for axis, dim in enumerate(x.shape))
    return hlo.op(f, "gather", result, x, places, dimension_numbers=numbers, slice_sizes=sizes)


def _scatter(f: Function, op: ops.Scatter, result: TensorType, x: Value, indices: Value, updates: Value) -> Value:
    return hlo.scattered(f, x, hlo.reshaped(f, indices, (*indices.shape, 1)), updates, op.combine)


def _loops_over_batch(f: Function, data: Value) -> bool:
    return not data.type.is_static and "loop_over_batch" in f.dialect.switches


def _conv(f: Function, op: ops.Conv, result: TensorType, data: Value, kernel: Value) -> Value:
    if _loops_over_batch(f, data) and (op.groups > 1 or result.rank > 5):
        return hlo.for_each_sample(f, result, data, lambda one, sample: _conv(f, op, one, sample, kernel))
    letters = {"N": "b", "C": "f", "I": "i", "O": "o"} | {z: k for k, z in enumerate(spatial_letters(result.rank - 2))}
    axes, kernel_axes = (listed(map(letters.get, layout)) for layout in (op.layout, op.kernel_layout))
    return hlo.op(
        f,
        "convolution",
        result,
        data,
        kernel,
        dimension_numbers=f"#stablehlo.conv<[{axes}]x[{kernel_axes}]->[{axes}]>",
        window_strides=hlo.i64(op.window.strides),
        padding=hlo.pairs(op.window.pads),
        lhs_dilation=hlo.i64(op.window.input_dilations),
        rhs_dilation=hlo.i64(op.window.dilations),
        feature_group_count=f"{op.groups} : i64",
        batch_group_count="1 : i64",
        precision_config=_FULL_PRECISION,
    )


def _pool(f: Function, op: ops.Pool, result: TensorType, x: Value) -> Value:
    if _loops_over_batch(f, x) and (x.dtype != np.float32 or op.layout not in ("NHWC", "NDHWC")):
        return hlo.for_each_sample(f, result, x, lambda one, sample: _pool(f, op, one, sample))
    steps = (dict(zip(spatial_axes(op), part, strict=True)) for part in (op.size, op.window.strides))
    size, strides = ([placed.get(axis, 1) for axis in range(result.rank)] for placed in steps)
    return hlo.op(
        f,
        "reduce_window",
        result,
        x,
        hlo.scalar(f, movement.neutral(op.kind, x.dtype), x.dtype),
        region=hlo.combiner(f, COMBINERS[op.kind], x.dtype),
        window_dimensions=hlo.i64(size),
        window_strides=hlo.i64(strides),
        padding=hlo.pairs(on_spatial_axes(op.layout, op.window.pads)),
    )


STABLEHLO = dialect(
    rules=[
        Rule(ops.Slice, movement.reverse_apart),
        Rule(ops.Gather, movement.gather_as_pick),
        Rule(Row, control.row_as_gather),
        Rule(ops.Scatter, replace_by_the_last),
        *(workaround.rule for workaround in workarounds.STABLEHLO.workarounds if workaround.rule),
    ],
    engine=workarounds.STABLEHLO,
    writers={
        ops.Constant: lambda f, op, result: Value(
            f.emit("stablehlo.constant ", op.value, f" : {f.tensor(result)}"), result
        ),
        ops.Dims: _dims,
        ops.Iota: _iota,
        ops.Elementwise: _elementwise,
        Primitive: _elementwise,
        ops.Cast: lambda f, op, result, x: hlo.converted(f, x, op.dtype),
        ops.Bitcast: lambda f, op, result, x: hlo.op(f, "bitcast_convert", result, x),
        ops.Reduce: _reduce,
        ops.Dot: _dot,
        ops.Reshape: lambda f, op, result, x: hlo.reshaped(f, x, op.shape),
        ops.Transpose: lambda f, op, result, x: hlo.op(f, "transpose", result, x, permutation=hlo.i64(op.order)),
        ops.Broadcast: lambda f, op, result, x: hlo.broadcast_in_dim(f, result, x, range(result.rank)),
        ops.Slice: _slice,
        ops.Pad: _pad,
        ops.Concat: lambda f, op, result, *xs: hlo.op(f, "concatenate", result, *xs, dimension=f"{op.axis} : i64"),
        Pick: _pick,
        ops.Conv: _conv,
        ops.Pool: _pool,
        SumPool: _pool,
        ops.Scatter: _scatter,
        WithRow: lambda f, op, result, *operands: hlo.with_row(f, *operands),
        ops.Scan: hlo.scan,
        ops.While: hlo.loop,
        ops.If: hlo.branch,
    },
    has_function=_has_function,
    signless=False,
)
