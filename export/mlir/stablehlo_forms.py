"""The forms of StableHLO's ops and attributes, from which its writers are built."""

from collections.abc import Iterable, Sequence

import numpy as np

from tf2ir.export.mlir.function import Function, Value
from tf2ir.export.mlir.lowering.for_stablehlo import inserted_axes
from tf2ir.export.mlir.syntax import listed, literal
from tf2ir.export.size_formulas import SizeFormulas
from tf2ir.ir import Dim, Symbolic, TensorType
from tf2ir.ir.tensor_type import DType, Shape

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
    return f"dense<{[list(pair) for pair in rows]}> : tensor<{len(rows)}x2xi64>"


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
    return op(f, "reshape", result, x) if axes is None else broadcast_in_dim(f, result, x, axes)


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
