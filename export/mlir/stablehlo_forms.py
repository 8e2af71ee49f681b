"""The forms of StableHLO's ops, attributes, loops and branches, from which its writers are built."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tf2ir.export.mlir.function import Function, Value, assigned, listed, literal
from tf2ir.export.mlir.lowering.movement import inserted_axes
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import Dim, Symbolic, TensorType, ops
from tf2ir.ir.tensor_type import DType, Shape, TupleType, static_shape

SIZE = TensorType(np.dtype(np.int64), ())

FUNCTIONS = {
    **{name: name for name in ("abs", "sign", "floor", "ceil", "sqrt", "rsqrt", "log", "tanh", "add")},
    **{name: name for name in ("not", "and", "or", "select")},
    **{f"bit_{name}": name for name in ("and", "or", "xor")},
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


def op(f: Function, name: str, result: TensorType, *operands: Value, region: str = "", **attributes: object) -> Value:
    """An op in MLIR's generic form, which changes less between versions than each op's own."""
    named = listed(f"{key} = {value}" for key, value in attributes.items())
    types = f"({listed(map(f.tensor, operands))}) -> {f.tensor(result)}"
    text = f'"stablehlo.{name}"({listed(operands)}){region}{named and f" {{{named}}}"} : {types}'
    return Value(f.emit(text), result)


def i64(values: Iterable[object]) -> str:
    text = listed(values)
    return f"array<i64: {text}>" if text else "array<i64>"


def pairs(rows: Sequence[Sequence[Dim]]) -> str:
    return f"dense<{[list(static_shape(tuple(pair), 'a pad')) for pair in rows]}> : tensor<{len(rows)}x2xi64>"


def scalar(f: Function, value: float, dtype: DType) -> Value:
    element = TensorType(dtype, ())
    return Value(f.shared(f"stablehlo.constant dense<{literal(value, dtype)}> : {f.tensor(element)}"), element)


def zeros(f: Function, result: TensorType) -> Value:
    return broadcast_in_dim(f, result, scalar(f, 0, result.dtype), [])


def sizes(f: Function, dims: Sequence[Dim]) -> Value:
    """Sizes as a vector of int64."""
    size, element, vector = f.tensor(SIZE), "tensor<1xi64>", TensorType(SIZE.dtype, (len(dims),))

    def read(name: str) -> str:
        source, axis = f.size_sources[name]
        if axis is None:
            return source.name
        source = f.measurable(source)
        narrow = f"stablehlo.get_dimension_size {source}, dim = {axis} : ({f.tensor(source)}) -> tensor<i32>"
        return f.shared(f"stablehlo.convert {f.shared(narrow)} : (tensor<i32>) -> {size}")

    def combine(function: str, a: str, b: str) -> str:
        if function == "floordiv":
            rest = combine("mod", combine("add", combine("mod", a, b), b), b)
            return combine("div", combine("sub", a, rest), b)
        return f.shared(f"stablehlo.{FUNCTIONS[function]} {a}, {b} : {size}")

    if not any(isinstance(dim, Symbolic) for dim in dims):
        return Value(f.shared(f"stablehlo.constant dense<[{listed(dims)}]> : {f.tensor(vector)}"), vector)
    compute = SizeFormulas(lambda number: scalar(f, number, SIZE.dtype).name, read, combine)
    elements = [f.shared(f"stablehlo.reshape {compute(dim)} : ({size}) -> {element}") for dim in dims]
    types = f"({listed([element] * len(dims))}) -> {f.tensor(vector)}"
    return Value(f.shared(f"stablehlo.concatenate {listed(elements)}, dim = 0 : {types}"), vector)


def converted(f: Function, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else op(f, "convert", TensorType(dtype, x.shape), x)


def compared(f: Function, direction: str, a: Value, b: Value) -> Value:
    result = TensorType(np.dtype(bool), a.shape)
    return op(f, "compare", result, a, b, comparison_direction=f"#stablehlo<comparison_direction {direction}>")


def combiner(f: Function, function: str, dtype: DType) -> str:
    """The region that joins two elements by an elementwise function, or that keeps the second for "replace"."""
    element = f.tensor(TensorType(dtype, ()))
    lines = [
        f"^bb0(%a: {element}, %b: {element}):",
        f"  stablehlo.return {'%b' if function == 'replace' else '%c'} : {element}",
    ]
    if function != "replace":
        lines.insert(1, f"  %c = stablehlo.{FUNCTIONS[function]} %a, %b : {element}")
    return "\n    ".join([" ({", *lines, "})"])


def reshaped(f: Function, x: Value, shape: Shape) -> Value:
    result = TensorType(x.dtype, shape)
    axes = None if result.is_static else inserted_axes(x.shape, shape)
    if axes is not None:
        return broadcast_in_dim(f, result, x, axes)
    return op(f, "reshape", result, x) if result.is_static else op(f, "dynamic_reshape", result, x, sizes(f, shape))


def broadcast_in_dim(f: Function, result: TensorType, x: Value, axes: Sequence[int]) -> Value:
    if result.is_static and x.type.is_static:
        return op(f, "broadcast_in_dim", result, x, broadcast_dimensions=i64(axes))
    broadcast_axes = [i for i, axis in enumerate(axes) if x.shape[i] == 1 and result.shape[axis] != 1]
    return op(
        f,
        "dynamic_broadcast_in_dim",
        result,
        x,
        sizes(f, result.shape),
        broadcast_dimensions=i64(axes),
        known_expanding_dimensions=i64(broadcast_axes),
        known_nonexpanding_dimensions=i64(i for i in range(len(axes)) if i not in broadcast_axes),
    )


def scattered(f: Function, x: Value, places: Value, rows: Value, function: str, is_unique: bool = False) -> Value:
    """`x` with `rows` combined into its first axis, at the places in a column."""
    numbers = (
        f"#stablehlo.scatter<update_window_dims = {list(range(1, x.type.rank))}, inserted_window_dims = [0], "
        "scatter_dims_to_operand_dims = [0], index_vector_dim = 1>"
    )
    attributes = {"scatter_dimension_numbers": numbers, "unique_indices": str(is_unique).lower()}
    return op(f, "scatter", x.type, x, places, rows, region=combiner(f, function, x.dtype), **attributes)


def scan(f: Function, control: ops.Scan, result: TupleType, *operands: Value) -> list[Value]:
    starts, rest = operands[: control.carried], operands[control.carried :]
    return _counted(
        f, control.length, starts, lambda iteration, state: f.body(control.body, [*state, iteration, *rest])
    )


def loop(f: Function, control: ops.While, result: TupleType, *operands: Value) -> list[Value]:
    starts, rest = operands[: control.carried_count], operands[control.carried_count :]
    return _while(f, starts, lambda first: first, lambda state: f.body(control.body, [*state, *rest]))


def branch(f: Function, control: ops.If, result: TupleType, condition: Value, *operands: Value) -> list[Value]:
    types = [_carried(f, item) for item in result.items]
    name, results = f.fresh_results(types)
    ends = [(f'{name} = "stablehlo.if"({condition}) ({{', "},"), ("{", f"}}) : (tensor<i1>) -> ({_listed(f, types)})")]
    for (opening, closing), body in zip(ends, control.bodies, strict=True):
        with f.region(opening, closing, located=opening == "{"):
            f.leave("stablehlo.return", _converted(f, f.body(body, operands), types), types)
    return _converted(f, results, result.items)


def for_each_sample(f: Function, result: TensorType, x: Value, write: Callable[[TensorType, Value], Value]) -> Value:
    """A loop over the batch of `x` around an op, whose sizes are then static."""
    one_in, one_out = (TensorType(t.dtype, (1, *t.shape[1:])) for t in (x.type, result))

    def iteration(index: Value, state: Sequence[Value]) -> list[Value]:
        place = [index, *[scalar(f, 0, index.dtype)] * (result.rank - 1)]
        sample = op(f, "dynamic_slice", one_in, x, *place, slice_sizes=i64(one_in.shape))
        return [with_row(f, state[0], index, write(one_out, sample))]

    return _counted(f, result.shape[0], [zeros(f, result)], iteration)[0]


def _counted(
    f: Function, length: Dim, starts: Sequence[Value], iteration: Callable[[Value, Sequence[Value]], Sequence[Value]]
) -> list[Value]:
    zero, one = (scalar(f, number, SIZE.dtype) for number in (0, 1))
    count = reshaped(f, sizes(f, [length]), ())
    return _while(
        f,
        [zero, *starts],
        lambda index: compared(f, "LT", index, count),
        lambda state: [op(f, "add", SIZE, state[0], one), *iteration(state[0], state[1:])],
    )[1:]


def _while(
    f: Function,
    starts: Sequence[Value],
    goes_on: Callable[[Value], Value],
    iteration: Callable[[Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """`goes_on` sees the first carried value."""
    outer = [x.type for x in starts]
    types = [_carried(f, item) for item in outer]
    state, (name, results) = f.fresh_values(types), f.fresh_results(types)
    head = f"stablehlo.while({assigned(state, _converted(f, starts, types))}) : {_listed(f, types)}"
    with f.region(f"{name} = {head} cond {{", "}"):
        f.line(f"stablehlo.return {goes_on(state[0])} : tensor<i1>")
    with f.region("do {", "}", located=True):
        f.leave("stablehlo.return", _converted(f, iteration(_converted(f, state, outer)), types), types)
    return _converted(f, results, outer)


def with_row(f: Function, stack: Value, index: Value, row: Value) -> Value:
    row = row if row.type.rank == stack.type.rank else reshaped(f, row, (1, *row.shape))
    if not stack.type.is_static and "row_by_scatter" in f.dialect.switches:
        return scattered(f, stack, reshaped(f, index, (1, 1)), row, "replace", is_unique=True)
    rest = [scalar(f, 0, index.dtype)] * (stack.type.rank - 1)
    return op(f, "dynamic_update_slice", stack.type, stack, row, index, *rest)


def _carried(f: Function, tensor: TensorType) -> TensorType:
    if "carry_signed" not in f.dialect.switches:
        return tensor
    return TensorType(np.dtype(tensor.dtype.str.replace("u", "i")), tensor.shape)


def _converted(f: Function, values: Sequence[Value], types: Sequence[TensorType]) -> list[Value]:
    return [converted(f, x, to.dtype) for x, to in zip(values, types, strict=True)]


def _listed(f: Function, types: Sequence[TensorType]) -> str:
    return listed(map(f.tensor, types))
