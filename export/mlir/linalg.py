"""The linalg dialect: a writer for each op that lowering leaves."""

from collections.abc import Mapping, Sequence

import numpy as np

from tf2ir.export.mlir import linalg_control, linalg_windows, scalars, tensors
from tf2ir.export.mlir.function import Function, Value, listed
from tf2ir.export.mlir.lowering import arithmetic, control, dialect, movement, workarounds
from tf2ir.export.mlir.lowering.extra_ops import Primitive, Row, SumPool, WithRow
from tf2ir.ir import TensorType, ops
from tf2ir.passes.decompose import Rule


def _dims(f: Function, op: ops.Dims, result: TensorType) -> Value:
    elements = [f.shared(f"arith.index_cast {f.index(dim)} : index to {f.element(result.dtype)}") for dim in op.values]
    return Value(f.emit(f"tensor.from_elements {listed(elements)} : {f.tensor(result)}"), result)


def _iota(f: Function, op: ops.Iota, result: TensorType) -> Value:
    body = (
        "%i = linalg.index 0 : index",
        "%wide = arith.index_cast %i : index to i64",
        f"%result = {scalars.conversion(f, '%wide', np.dtype(np.int64), op.dtype)}",
    )
    return tensors.generic(f, [], tensors.empty(f, result), [], 0, *body)


def _elementwise(f: Function, op: ops.Elementwise, result: TensorType, *operands: Value) -> Value:
    computation, element = scalars.FUNCTIONS[op.function][operands[-1].dtype.kind], f.element(result.dtype)
    if op.function not in ("div", "mod") or result.dtype.kind == "f" or "nonzero_divisor" not in f.dialect.switches:
        return tensors.mapped(f, result, computation, *operands)
    body = (
        f"%is_zero = arith.cmpi eq, %in1, {tensors.scalar(f, 0, result.dtype)} : {element}",
        f"%divisor = arith.select %is_zero, {tensors.scalar(f, 1, result.dtype)}, %in1 : {element}",
        f"%result = {computation} %in0, %divisor : {element}",
    )
    place = [f"d{axis}" for axis in range(result.rank)]
    return tensors.generic(f, operands, tensors.empty(f, result), [place, place], 0, *body)


def _cast(f: Function, op: ops.Cast, result: TensorType, x: Value) -> Value:
    if f.element(x.dtype) == f.element(op.dtype):
        return Value(x.name, result)
    return tensors.mapped(f, result, scalars.converter(x.dtype, op.dtype), x)


def _reduce(f: Function, op: ops.Reduce, result: TensorType, x: Value) -> Value:
    kept = TensorType(x.dtype, tuple(dim for axis, dim in enumerate(x.shape) if axis not in op.axes))
    start = tensors.filled(f, kept, movement.neutral(op.kind, x.dtype))
    head = f"reduce {{ {scalars.reducer(op.kind, x.dtype)} }}"
    return tensors.reshaped(f, tensors.structured(f, head, [x], start, f" dimensions = {list(op.axes)}"), result.shape)


def _dot(f: Function, op: ops.Dot, result: TensorType, a: Value, b: Value) -> Value:
    return tensors.structured(f, "matmul" if result.rank == 2 else "batch_matmul", [a, b], tensors.filled(f, result, 0))


def _broadcast(f: Function, op: ops.Broadcast, result: TensorType, x: Value) -> Value:
    added = [axis for axis, (old, new) in enumerate(zip(x.shape, result.shape, strict=True)) if old == 1 != new]
    if not added:
        return f.retyped(x, result.shape)
    x = tensors.reshaped(f, x, tuple(dim for axis, dim in enumerate(result.shape) if axis not in added))
    return tensors.structured(f, "broadcast", [x], tensors.empty(f, result), f" dimensions = {added}")


def _look_up(
    f: Function, result: TensorType, x: Value, places: Mapping[int, Sequence[str]], indices: Mapping[int, Value]
) -> Value:
    """Each element from the same place in `x`, but on the axes for which `places` has lines that define %at{axis}."""
    body = [f"%i{axis} = linalg.index {axis} : index" for axis in range(result.rank)]
    body += [line for lines in places.values() for line in lines]
    place = listed(f"%at{axis}" if axis in places else f"%i{axis}" for axis in range(result.rank))
    body.append(f"%result = tensor.extract {x}[{place}] : {f.tensor(x)}")
    maps = [[f"d{axis}"] for axis in indices]
    return tensors.generic(f, list(indices.values()), tensors.empty(f, result), maps, 0, *body)


def _slice(f: Function, op: ops.Slice, result: TensorType, x: Value) -> Value:
    places = {
        axis: [f"%at{axis} = arith.subi {f.index(op.starts[axis])}, %i{axis} : index"]
        for axis, step in enumerate(op.steps)
        if step < 0
    }
    return _look_up(f, result, x, places, {}) if places else tensors.sliced(f, x, op.starts, op.sizes, op.steps)


def _gather(f: Function, op: ops.Gather, result: TensorType, x: Value, indices: Value) -> Value:
    # Indices are clamped, as StableHLO's are, so that none reads outside the tensor.
    lines = [
        f"%index = arith.index_cast %in0 : {f.element(indices.dtype)} to index",
        f"%raised = arith.maxsi %index, {f.index(0)} : index",
        f"%at{op.axis} = arith.minsi %raised, {f.index(x.shape[op.axis] - 1)} : index",
    ]
    return _look_up(f, result, x, {op.axis: lines}, {op.axis: indices})


def _concat(f: Function, op: ops.Concat, result: TensorType, *parts: Value) -> Value:
    types = f"({listed(map(f.tensor, parts))}) -> {f.tensor(result)}"
    return Value(f.emit(f"tensor.concat dim({op.axis}) {listed(parts)} : {types}"), result)


LINALG = dialect(
    rules=[
        Rule(ops.Dot, arithmetic.dot_as_matmul),
        Rule(ops.Slice, movement.reverse_apart),
        Rule(ops.Conv, linalg_windows.grouped_1d_as_2d),
        Rule(ops.Conv, linalg_windows.kernel_as_named),
        Rule(ops.Scatter, control.unknown_scatter_as_reduction),
    ],
    engine=workarounds.LINALG,
    writers={
        ops.Constant: lambda f, op, result: Value(
            f.emit("arith.constant ", op.value, f" : {f.tensor(result)}"), result
        ),
        ops.Dims: _dims,
        ops.Iota: _iota,
        ops.Elementwise: _elementwise,
        Primitive: _elementwise,
        ops.Cast: _cast,
        ops.Bitcast: lambda f, op, result, x: tensors.mapped(f, result, "arith.bitcast", x),
        ops.Reduce: _reduce,
        ops.Dot: _dot,
        ops.Reshape: lambda f, op, result, x: tensors.reshaped(f, x, op.shape),
        ops.Transpose: lambda f, op, result, x: tensors.transposed(f, x, op.order),
        ops.Broadcast: _broadcast,
        ops.Slice: _slice,
        ops.Pad: lambda f, op, result, x: tensors.padded(f, x, op.pads, op.value),
        ops.Concat: _concat,
        ops.Gather: _gather,
        ops.Conv: linalg_windows.conv,
        ops.Pool: linalg_windows.pool,
        SumPool: linalg_windows.pool,
        ops.Scatter: linalg_control.scatter,
        Row: lambda f, op, result, *operands: linalg_control.row(f, *operands),
        WithRow: lambda f, op, result, *operands: linalg_control.with_row(f, *operands),
        ops.Scan: linalg_control.scan,
        ops.While: linalg_control.loop,
        ops.If: linalg_control.branch,
    },
    has_function=scalars.has_function,
    signless=True,
)
