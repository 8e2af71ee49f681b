"""Elementwise functions, reductions and products."""

import functools
import math
from typing import Any

import numpy as np

from tf2ir.frontend.building import formulas, selecting
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import expanded, squeezed
from tf2ir.frontend.keras.functions.table import FUNCTIONS, as_float, axes_of, computes, operands, tensor
from tf2ir.frontend.keras.layers.call import NotTranslatedError, dtype_named
from tf2ir.frontend.keras.layers.normalization import l2_normalize
from tf2ir.frontend.keras.tensorflow_ops import tensorflow_op
from tf2ir.ir import Node
from tf2ir.ir.builder import axis_in
from tf2ir.ir.dims import product

_ON_FLOATS = {
    **{name: f"math.{name} {name.title()}" for name in ("exp", "expm1", "log", "sqrt", "rsqrt", "sin", "cos", "tanh")},
    **{name: f"math.{name} {name.title()}" for name in ("erf", "erfc", "floor", "ceil")},
    **{f"a{name}": f"math.a{name} Arc{name}" for name in ("sin", "cos", "tan")},
    "log1p": "math.log1p Log1p",
}
_UNARY = {"abs": "math.abs Abs Absolute", "neg": "math.negative Negative", "sign": "math.sign Sign"}
_BINARY = {
    "add": "math.add __operators__.add Add",
    "sub": "math.subtract Subtract",
    "mul": "math.multiply math.scalar_mul Multiply",
    "mod": "math.floormod Mod",
    "pow": "math.pow Power",
    "max": "math.maximum Maximum",
    "min": "math.minimum Minimum",
    "atan2": "math.atan2 Arctan2",
    "equal": "math.equal __operators__.eq Equal",
    "not_equal": "math.not_equal __operators__.ne NotEqual",
    "less": "math.less Less",
    "less_equal": "math.less_equal LessEqual",
    "greater": "math.greater Greater",
    "greater_equal": "math.greater_equal GreaterEqual",
}
_LOGICAL = {
    "and": "math.logical_and LogicalAnd",
    "or": "math.logical_or LogicalOr",
    "not_equal": "math.logical_xor LogicalXor",
}
_TENSORFLOW_OPS = {
    **{name.title(): f"math.{name} {name.title()}" for name in ("tan", "sinh", "cosh", "reciprocal")},
    **{f"A{name}h": f"math.a{name}h Arc{name}h" for name in ("sin", "cos", "tan")},
    **{f"Is{name.title()}": f"math.is_{name} Is{name}" for name in ("nan", "inf", "finite")},
    "Round": "math.round math.rint",
}


def _enter(table: dict[Any, str], function: Any) -> None:
    """Enter `function(key, builder, ...)` under each of the names that the table lists for a key."""
    for key, names in table.items():
        FUNCTIONS.update(dict.fromkeys(names.split(), functools.partial(function, key)))


_enter(_ON_FLOATS, lambda function, b, x: b.elementwise(function, as_float(b, x)))
_enter(_UNARY, lambda function, b, x: b.elementwise(function, x))
_enter(_BINARY, lambda function, b, x, y: b.elementwise(function, *operands(b, x, y)))
_enter(_LOGICAL, lambda function, b, x, y: b.elementwise(function, *(tensor(b, z, np.dtype(bool)) for z in (x, y))))
_enter(_TENSORFLOW_OPS, lambda op, b, x: tensorflow_op(b, op, x if op == "Round" else as_float(b, x)))

_enter({2: "Log2", 10: "Log10"}, lambda base, b, x: b.div(b.elementwise("log", as_float(b, x)), math.log(base)))


@computes("math.logical_not", "LogicalNot")
def logical_not(b: FoldingBuilder, x: Node) -> Node:
    return b.elementwise("not", b.cast(x, bool))


@computes("math.square", "Square")
def square(b: FoldingBuilder, x: Node) -> Node:
    return b.mul(x, x)


@computes("math.squared_difference")
def squared_difference(b: FoldingBuilder, x: Any, y: Any) -> Node:
    return square(b, b.sub(*operands(b, x, y)))


@computes("math.add_n")
def add_all(b: FoldingBuilder, parts: list[Node]) -> Node:
    return functools.reduce(b.add, parts)


@computes("math.divide_no_nan", "DivideNoNan")
def divide_no_nan(b: FoldingBuilder, x: Any, y: Any) -> Node:
    return tensorflow_op(b, "DivNoNan", *(as_float(b, z) for z in operands(b, x, y)))


@computes("Divide", "TrueDivide", "realdiv")
def divide(b: FoldingBuilder, x: Any, y: Any) -> Node:
    return b.div(*(as_float(b, z) for z in operands(b, x, y)))


@computes("math.truediv", "math.divide")
def true_divide(b: FoldingBuilder, x: Any, y: Any) -> Node:
    """TensorFlow divides wide integers in float64."""
    x, y = operands(b, x, y)
    dtype = x.dtype if x.dtype.kind == "f" else np.float64 if x.dtype.itemsize >= 4 else np.float32
    return b.div(b.cast(x, dtype), b.cast(y, dtype))


@computes("math.floordiv", "compat.v1.floor_div", "FloorDivide")
def floor_divide(b: FoldingBuilder, x: Any, y: Any) -> Node:
    return formulas.floor_div(b, *operands(b, x, y))


@computes("Round")
def round_(b: FoldingBuilder, x: Node, decimals: int = 0) -> Node:
    if x.dtype.kind != "f" or decimals:
        raise NotTranslatedError("only floats that are rounded to whole numbers have a translator")
    return b.elementwise("round", x)


@computes("clip_by_value")
def clip_by_value(b: FoldingBuilder, x: Node, clip_value_min: Any, clip_value_max: Any) -> Node:
    x, low, high = operands(b, x, clip_value_min, clip_value_max)
    return b.elementwise("clip", x, low, b.elementwise("max", low, high))  # Where they cross, the low bound wins.


@computes("Clip")
def clip(b: FoldingBuilder, x: Node, x_min: Any, x_max: Any) -> Node:
    return clip_by_value(b, x, tensor(b, x_min, x.dtype), tensor(b, x_max, x.dtype))


@computes("where", "where_v2", "Where")
def where(b: FoldingBuilder, condition: Any, x: Any, y: Any) -> Node:
    return b.elementwise("select", tensor(b, condition, np.dtype(bool)), *operands(b, x, y))


@computes("cast", "Cast", "convert_to_tensor", "ConvertToTensor")
def cast(
    b: FoldingBuilder,
    x: Any,
    dtype: str | None = None,
    dtype_hint: Any = None,
    sparse: bool = False,
    ragged: bool = False,
) -> Node:
    if sparse or ragged:
        raise NotTranslatedError("sparse and ragged tensors have no translator")
    return tensor(b, x, dtype_named(dtype) if dtype else None)


def _reduce(kind: str, b: FoldingBuilder, x: Any, axis: Any = None, keepdims: bool = False) -> Node:
    x = tensor(b, x, np.dtype(bool) if kind in ("any", "all") else None)
    return (
        formulas.mean(b, x, axes_of(x, axis), keepdims)
        if kind == "mean"
        else b.reduce(kind, x, axes_of(x, axis), keepdims)
    )


def _reduce_promoted(kind: str, b: FoldingBuilder, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    """Keras sums narrow integers in 32 bits, and takes their mean in floats."""
    if x.dtype.kind != "f" and (kind == "mean" or x.dtype.itemsize < 4):
        x = b.cast(x, np.float32 if kind == "mean" else np.uint32 if x.dtype.kind == "u" else np.int32)
    return _reduce(kind, b, x, axis, keepdims)


_enter({kind: f"math.reduce_{kind}" for kind in ("sum", "mean", "prod")}, _reduce)
_enter({kind: f"math.reduce_{kind} {kind.title()} A{kind}" for kind in ("max", "min")}, _reduce)
_enter({kind: f"math.reduce_{kind} {kind.title()}" for kind in ("any", "all")}, _reduce)
_enter({kind: kind.title() for kind in ("sum", "mean", "prod")}, _reduce_promoted)


@computes("math.reduce_variance", "Var")
def variance(b: FoldingBuilder, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    centred = b.sub(x := as_float(b, x), b.reduce("mean", x, axes_of(x, axis)))
    return b.reduce("mean", b.mul(centred, centred), axes_of(x, axis), keepdims)


@computes("math.reduce_std", "Std")
def deviation(b: FoldingBuilder, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    return b.elementwise("sqrt", variance(b, x, axis, keepdims))


@computes("nn.moments", "Moments")
def moments(b: FoldingBuilder, x: Node, axes: Any, keepdims: bool = False, synchronized: bool = False) -> list[Node]:
    return [_reduce("mean", b, x, axes, keepdims), variance(b, x, axes, keepdims)]


@computes("math.reduce_logsumexp", "Logsumexp")
def log_sum_exp(b: FoldingBuilder, x: Node, axis: Any = None, keepdims: bool = False) -> Node:
    axes = axes_of(x, axis)
    highest = b.reduce("max", x, axes)
    highest = b.elementwise("select", tensorflow_op(b, "IsFinite", highest), highest, 0)
    y = b.add(b.elementwise("log", b.reduce("sum", b.elementwise("exp", b.sub(x, highest)), axes)), highest)
    return y if keepdims else squeezed(b, y, axes)


@computes("norm", "compat.v1.norm", "Norm")
def norm(b: FoldingBuilder, x: Node, ord: Any = 2, axis: Any = None, keepdims: bool = False) -> Node:
    if not isinstance(axis, int) or ord not in (1, 2, "euclidean"):
        raise NotTranslatedError("only the 1-norm and 2-norm along one axis have a translator")
    if ord == 1:
        return b.reduce("sum", b.elementwise("abs", x), [axis], keepdims)
    return b.elementwise("sqrt", b.reduce("sum", b.mul(x, x), [axis], keepdims))


@computes("math.l2_normalize")
def unit_length(b: FoldingBuilder, x: Node, axis: Any = None, epsilon: float = 1e-12) -> Node:
    return l2_normalize(b, x, axes_of(x, axis), epsilon)


@computes("Normalize")
def normalize(b: FoldingBuilder, x: Node, axis: Any = -1, order: int = 2, epsilon: float = 1e-7) -> Node:
    if order != 2:
        raise NotTranslatedError("only the 2-norm has a translator")
    return l2_normalize(b, x, axes_of(x, axis), epsilon**2)


def _index_of(kind: str, b: FoldingBuilder, x: Node, axis: int = 0, output_type: str = "int64") -> Node:
    return b.cast(b.reduce(kind, x, [axis], keep_dims=False), dtype_named(output_type))


def _index_in_keras(kind: str, b: FoldingBuilder, x: Node, axis: int, keepdims: bool = False) -> Node:
    return b.cast(b.reduce(kind, x, [axis], keepdims), np.int32)


_enter({kind: f"math.{kind} compat.v1.math.{kind}" for kind in ("argmax", "argmin")}, _index_of)
_enter({kind: kind.title() for kind in ("argmax", "argmin")}, _index_in_keras)


def _running(
    kind: str, b: FoldingBuilder, x: Node, axis: int = 0, exclusive: bool = False, reverse: bool = False
) -> Node:
    return selecting.running_total(b, x, kind, axis, exclusive, reverse)


_enter({kind: f"math.cum{kind}" for kind in ("sum", "prod")}, _running)
_enter(
    {kind: f"Cum{kind}" for kind in ("sum", "prod")},
    lambda kind, b, x, axis: _running(kind, b, operands(b, x, 0)[0], axis),
)


@computes("math.top_k", "TopK")
def top_k(b: FoldingBuilder, x: Node, k: Any = 1, sorted: bool = True, index_type: str = "int32") -> list[Node]:
    if not sorted:
        raise NotTranslatedError("the order of its results is not defined")
    values, indices = selecting.top_k(b, x, tensor(b, k))
    return [values, b.cast(indices, dtype_named(index_type))]


@computes("linalg.matmul", "Matmul")
def matmul(
    b: FoldingBuilder,
    x: Any,
    y: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Node:
    x, y = operands(b, x, y)
    if y.rank == 1:
        return squeezed(b, b.dot(x, expanded(b, y, 1)), [-1])
    return tensorflow_op(b, "BatchMatMulV2", x, y, adj_x=transpose_a or adjoint_a, adj_y=transpose_b or adjoint_b)


@computes("Einsum")
def einsum(b: FoldingBuilder, *values: Any, subscripts: str) -> Node:
    if len(values) > 2 or "->" not in subscripts:
        raise NotTranslatedError("only an equation of one or two operands with a stated result has a translator")
    return tensorflow_op(b, "Einsum", *operands(b, *values), equation=subscripts)


@computes("tensordot", "Tensordot")
def tensordot(b: FoldingBuilder, x: Any, y: Any, axes: Any = 2) -> Node:
    x, y = operands(b, x, y)
    pairs = (range(x.rank - axes, x.rank), range(axes)) if isinstance(axes, int) else axes
    left, right = (
        [axis_in(z.rank, int(axis)) for axis in np.ravel(part)] for z, part in zip((x, y), pairs, strict=True)
    )
    x = b.transpose(x, [*(axis for axis in range(x.rank) if axis not in left), *left])
    y = b.transpose(y, [*right, *(axis for axis in range(y.rank) if axis not in right)])
    rows, columns, summed = x.shape[: x.rank - len(left)], y.shape[len(right) :], product(y.shape[: len(right)])
    flat = b.dot(b.reshape(x, (product(rows), summed)), b.reshape(y, (summed, product(columns))))
    return b.reshape(flat, (*rows, *columns))
