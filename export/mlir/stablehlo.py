"""The StableHLO dialect: a writer for each op that lowering leaves."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tf2ir.export.mlir.function import REDUCERS, Dialect, Function, Value
from tf2ir.export.mlir.lowering import fences, for_stablehlo, movement
from tf2ir.export.mlir.lowering.extra_ops import Pick, Primitive, SumPool
from tf2ir.export.mlir.syntax import listed, literal
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import Dim, Symbolic, TensorType, ops
from tf2ir.ir.tensor_type import DType

_SIZE = TensorType(np.dtype(np.int64), ())

FUNCTIONS = {
    **{name: name for name in ("abs", "sign", "floor", "ceil", "sqrt", "rsqrt", "log", "tanh", "add")},
    **{name: name for name in ("not", "and", "or", "select")},
    "neg": "negate",
    "round": "round_nearest_even",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sin": "sine",
    "cos": "cosine",
    "sigmoid": "logistic",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "mod": "remainder",
    "pow": "power",
    "max": "maximum",
    "min": "minimum",
}
COMPARISONS = {
    "equal": "EQ",
    "not_equal": "NE",
    "less": "LT",
    "less_equal": "LE",
    "greater": "GT",
    "greater_equal": "GE",
}
_LACKING = {("pow", "i"), ("pow", "u"), ("abs", "u"), ("sign", "u"), ("neg", "u")}


def _has_function(function: str, dtype: DType) -> bool:
    return function in FUNCTIONS | COMPARISONS and (function, dtype.kind) not in _LACKING


def _op(f: Function, name: str, result: TensorType, *operands: Value, region: str = "", **attributes: object) -> Value:
    """An op in MLIR's generic form, which changes less between versions than each op's own."""
    named = listed(f"{key} = {value}" for key, value in attributes.items())
    types = f"({listed(map(f.tensor, operands))}) -> {f.tensor(result)}"
    text = f'"stablehlo.{name}"({listed(operands)}){region}{named and f" {{{named}}}"} : {types}'
    return Value(f.emit(text), result)


def _i64(values: Iterable[object]) -> str:
    text = listed(values)
    return f"array<i64: {text}>" if text else "array<i64>"


def _pairs(pairs: Sequence[Sequence[Dim]]) -> str:
    return f"dense<{[list(pair) for pair in pairs]}> : tensor<{len(pairs)}x2xi64>"


def _scalar(f: Function, value: float, dtype: DType) -> Value:
    scalar = TensorType(dtype, ())
    return Value(f.shared(f"stablehlo.constant dense<{literal(value, dtype)}> : {f.tensor(scalar)}"), scalar)


def _sizes(f: Function, dims: Sequence[Dim]) -> Value:
    """Sizes as a vector of int64."""
    size, cell, vector = f.tensor(_SIZE), "tensor<1xi64>", TensorType(_SIZE.dtype, (len(dims),))

    def read(name: str) -> str:
        argument, axis = f.size_sources[name]
        argument = f.measurable(argument)
        narrow = f"stablehlo.get_dimension_size {argument}, dim = {axis} : ({f.tensor(argument)}) -> tensor<i32>"
        return f.shared(f"stablehlo.convert {f.shared(narrow)} : (tensor<i32>) -> {size}")

    def combine(function: str, a: str, b: str) -> str:
        if function == "floordiv":
            rest = combine("mod", combine("add", combine("mod", a, b), b), b)
            return combine("div", combine("sub", a, rest), b)
        return f.shared(f"stablehlo.{FUNCTIONS[function]} {a}, {b} : {size}")

    if not any(isinstance(dim, Symbolic) for dim in dims):
        return Value(f.shared(f"stablehlo.constant dense<[{listed(dims)}]> : {f.tensor(vector)}"), vector)
    compute = SizeFormulas(lambda number: _scalar(f, number, _SIZE.dtype).name, read, combine)
    cells = [f.shared(f"stablehlo.reshape {compute(dim)} : ({size}) -> {cell}") for dim in dims]
    types = f"({listed([cell] * len(dims))}) -> {f.tensor(vector)}"
    return Value(f.shared(f"stablehlo.concatenate {listed(cells)}, dim = 0 : {types}"), vector)


def _converted(f: Function, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else _op(f, "convert", TensorType(dtype, x.shape), x)


def _dims(f: Function, op: ops.Dims, result: TensorType) -> Value:
    sizes = _sizes(f, op.values)
    return _op(f, "convert", result, _op(f, "reshape", TensorType(sizes.dtype, result.shape), sizes))


def _iota(f: Function, op: ops.Iota, result: TensorType) -> Value:
    if result.is_static:
        return _op(f, "iota", result, iota_dimension="0 : i64")
    return _op(f, "dynamic_iota", result, _sizes(f, result.shape), iota_dimension="0 : i64")


def _elementwise(f: Function, op: ops.Elementwise, result: TensorType, *operands: Value) -> Value:
    if op.function not in COMPARISONS:
        return _op(f, FUNCTIONS[op.function], result, *operands)
    direction = f"#stablehlo<comparison_direction {COMPARISONS[op.function]}>"
    return _op(f, "compare", result, *operands, comparison_direction=direction)


def _reducer(f: Function, kind: str, dtype: DType) -> str:
    cell = f.tensor(TensorType(dtype, ()))
    lines = [f"^bb0(%a: {cell}, %b: {cell}):", f"  stablehlo.return {'%b' if kind == 'last' else '%c'} : {cell}"]
    if kind != "last":
        lines.insert(1, f"  %c = stablehlo.{FUNCTIONS[REDUCERS[kind]]} %a, %b : {cell}")
    return "\n    ".join([" ({", *lines, "})"])


def _reduce(f: Function, op: ops.Reduce, result: TensorType, x: Value) -> Value:
    kept = [axis for axis in range(result.rank) if axis not in op.axes]
    dropped = TensorType(x.dtype, tuple(result.shape[axis] for axis in kept))
    start = _scalar(f, movement.neutral(op.kind, x.dtype), x.dtype)
    reduced = _op(f, "reduce", dropped, x, start, region=_reducer(f, op.kind, x.dtype), dimensions=_i64(op.axes))
    return _reshape(f, op, result, reduced)


def _dot(f: Function, op: ops.Dot, result: TensorType, a: Value, b: Value) -> Value:
    batch = list(range(b.type.rank - 2))
    batching = f"lhs_batching_dimensions = {batch}, rhs_batching_dimensions = {batch}, " if batch else ""
    contracting = f"lhs_contracting_dimensions = [{a.type.rank - 1}], rhs_contracting_dimensions = [{len(batch)}]"
    return _op(f, "dot_general", result, a, b, dot_dimension_numbers=f"#stablehlo.dot<{batching}{contracting}>")


def _reshape(f: Function, op: ops.Op, result: TensorType, x: Value) -> Value:
    axes = None if result.is_static else for_stablehlo.inserted_axes(x.shape, result.shape)
    return _op(f, "reshape", result, x) if axes is None else _broadcast_in_dim(f, result, x, axes)


def _broadcast_in_dim(f: Function, result: TensorType, x: Value, axes: Sequence[int]) -> Value:
    if result.is_static and x.type.is_static:
        return _op(f, "broadcast_in_dim", result, x, broadcast_dimensions=_i64(axes))
    stretched = [i for i, axis in enumerate(axes) if x.shape[i] == 1 and result.shape[axis] != 1]
    return _op(
        f,
        "dynamic_broadcast_in_dim",
        result,
        x,
        _sizes(f, result.shape),
        broadcast_dimensions=_i64(axes),
        known_expanding_dimensions=_i64(stretched),
        known_nonexpanding_dimensions=_i64(i for i in range(len(axes)) if i not in stretched),
    )


def _slice(f: Function, op: ops.Slice, result: TensorType, x: Value) -> Value:
    if flipped := [axis for axis, step in enumerate(op.steps) if step < 0]:
        return _op(f, "reverse", result, x, dimensions=_i64(flipped))
    limits = [start + (size - 1) * step + 1 for start, size, step in zip(op.starts, op.sizes, op.steps, strict=True)]
    if op.symbolic_dims() or not x.type.is_static:
        return _op(f, "real_dynamic_slice", result, x, *(_sizes(f, part) for part in (op.starts, limits, op.steps)))
    return _op(f, "slice", result, x, start_indices=_i64(op.starts), limit_indices=_i64(limits), strides=_i64(op.steps))


def _pad(f: Function, op: ops.Pad, result: TensorType, x: Value) -> Value:
    lows, highs = zip(*op.pads, strict=True)
    parts = {"edge_padding_low": lows, "edge_padding_high": highs, "interior_padding": (0,) * result.rank}
    value = _scalar(f, op.value, x.dtype)
    if op.symbolic_dims() or not x.type.is_static:
        return _op(f, "dynamic_pad", result, x, value, *(_sizes(f, part) for part in parts.values()))
    return _op(f, "pad", result, x, value, **{name: _i64(part) for name, part in parts.items()})


def _pick(f: Function, op: Pick, result: TensorType, x: Value, places: Value) -> Value:
    numbers = (
        f"#stablehlo.gather<offset_dims = {list(op.whole_axes)}, collapsed_slice_dims = {list(op.axes)}, "
        f"start_index_map = {list(op.axes)}, index_vector_dim = {result.rank - len(op.whole_axes)}>"
    )
    sizes = _i64(1 if axis in op.axes else dim for axis, dim in enumerate(x.shape))
    return _op(f, "gather", result, x, places, dimension_numbers=numbers, slice_sizes=sizes)


def _for_each_sample(f: Function, result: TensorType, x: Value, write: Callable[[TensorType, Value], Value]) -> Value:
    """A loop over the batch of `x`, around an op that IREE compiles only when all its sizes are known."""
    one_in, one_out = (TensorType(t.dtype, (1, *t.shape[1:])) for t in (x.type, result))
    # IREE cannot carry an unsigned tensor through a loop.
    carried = TensorType(np.dtype(result.dtype.str.replace("u", "i")), result.shape)
    zero, one = _scalar(f, 0, _SIZE.dtype), _scalar(f, 1, _SIZE.dtype)
    count = _op(f, "reshape", _SIZE, _sizes(f, result.shape[:1]))
    start = _broadcast_in_dim(f, carried, _scalar(f, 0, carried.dtype), [])
    loop, i, so_far = f.fresh_name(), Value("%sample", _SIZE), Value("%results", carried)
    types = f"{f.tensor(i)}, {f.tensor(carried)}"
    with f.region(f"{loop}:2 = stablehlo.while({i} = {zero}, {so_far} = {start}) : {types} cond {{", "}"):
        more = _elementwise(f, ops.Elementwise("less"), TensorType(np.dtype(bool), ()), i, count)
        f.line(f"stablehlo.return {more} : {f.tensor(more)}")
    with f.region("do {", "}"):
        place = [i, *[zero] * (result.rank - 1)]
        sample = _op(f, "dynamic_slice", one_in, x, *place, slice_sizes=_i64(one_in.shape))
        updated = _set_sample(f, so_far, i, _converted(f, write(one_out, sample), carried.dtype))
        f.line(f"stablehlo.return {_op(f, 'add', _SIZE, i, one)}, {updated} : {types}")
    return _converted(f, Value(f"{loop}#1", carried), result.dtype)


def _set_sample(f: Function, batch: Value, index: Value, sample: Value) -> Value:
    """A scatter, since IREE's `dynamic_update_slice` needs known sizes."""
    numbers = (
        f"#stablehlo.scatter<update_window_dims = {list(range(1, batch.type.rank))}, inserted_window_dims = [0], "
        "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    )
    place = _op(f, "reshape", TensorType(index.dtype, (1, 1)), index)
    attributes = {"scatter_dimension_numbers": numbers, "unique_indices": "true"}
    return _op(f, "scatter", batch.type, batch, place, sample, region=_reducer(f, "last", batch.dtype), **attributes)


def _conv(f: Function, op: ops.Conv, result: TensorType, data: Value, kernel: Value) -> Value:
    if not data.type.is_static and (op.groups > 1 or result.rank > 5):
        return _for_each_sample(f, result, data, lambda one, sample: _conv(f, op, one, sample, kernel))
    axes = listed(range(result.rank - 2))
    return _op(
        f,
        "convolution",
        result,
        data,
        kernel,
        dimension_numbers=f"#stablehlo.conv<[b, {axes}, f]x[{axes}, i, o]->[b, {axes}, f]>",
        window_strides=_i64(op.window.strides),
        padding=_pairs(op.window.pads),
        lhs_dilation=_i64(op.window.input_dilations),
        rhs_dilation=_i64(op.window.dilations),
        feature_group_count=f"{op.groups} : i64",
        batch_group_count="1 : i64",
    )


def _pool(f: Function, op: ops.Pool, result: TensorType, x: Value) -> Value:
    if not x.type.is_static and (x.dtype != np.float32 or result.rank not in (4, 5)):
        return _for_each_sample(f, result, x, lambda one, sample: _pool(f, op, one, sample))
    return _op(
        f,
        "reduce_window",
        result,
        x,
        _scalar(f, movement.neutral(op.kind, x.dtype), x.dtype),
        region=_reducer(f, op.kind, x.dtype),
        window_dimensions=_i64((1, *op.size, 1)),
        window_strides=_i64((1, *op.window.strides, 1)),
        padding=_pairs(((0, 0), *op.window.pads, (0, 0))),
    )


STABLEHLO = Dialect(
    rules={
        ops.Dot: [for_stablehlo.unknown_dot_as_matmul, fences.fence_widening],
        ops.Reshape: [for_stablehlo.unknown_reshape_as_pick],
        ops.Slice: [movement.reverse_apart, for_stablehlo.reverse_as_signed],
        ops.Gather: [for_stablehlo.gather_as_pick],
        ops.Conv: [for_stablehlo.require_known_window, for_stablehlo.widen_depthwise, fences.fence_widening],
        ops.Pool: [for_stablehlo.require_known_window, for_stablehlo.pad_before_pool],
        SumPool: [for_stablehlo.require_known_window, for_stablehlo.pad_before_pool],
    },
    writers={
        ops.Constant: lambda f, op, result: Value(
            f.emit("stablehlo.constant ", op.value, f" : {f.tensor(result)}"), result
        ),
        ops.Dims: _dims,
        ops.Iota: _iota,
        ops.Elementwise: _elementwise,
        Primitive: _elementwise,
        ops.Cast: lambda f, op, result, x: _converted(f, x, op.dtype),
        ops.Reduce: _reduce,
        ops.Dot: _dot,
        ops.Reshape: _reshape,
        ops.Transpose: lambda f, op, result, x: _op(f, "transpose", result, x, permutation=_i64(op.order)),
        ops.Broadcast: lambda f, op, result, x: _broadcast_in_dim(f, result, x, range(result.rank)),
        ops.Slice: _slice,
        ops.Pad: _pad,
        ops.Concat: lambda f, op, result, *parts: _op(f, "concatenate", result, *parts, dimension=f"{op.axis} : i64"),
        Pick: _pick,
        ops.Conv: _conv,
        ops.Pool: _pool,
        SumPool: _pool,
    },
    has_function=_has_function,
    signless=False,
)
