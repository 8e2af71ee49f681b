"""Each function and each cast, on one vector."""

import numpy as np

from tests.back_ends.cases.table import ANY, FLOATS, case, of_kinds, telling_values
from tf2ir.ir import ops
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.tensor_type import DTYPES

LENGTH = 48
FLOAT_PAIRS = [
    *[(-9, 2), (-3.5, -3), (-3, 3), (-2.5, 1), (-1, 4), (-0.5, -0.5), (-0.01, 3), (0, 2), (0, -1), (0.001, -1)],
    *[(0.5, 0.5), (0.9, 2), (1, 1), (1.5, -2), (2, 2), (2.5, 0.75), (3, -3), (4, 1.5), (6, -2), (7, -2), (9, 0.25)],
]
INTEGER_PAIRS = [(3, 3), (-7, -7), (0, 2), (7, 2), (-7, 2), (7, -2), (-7, -2), (6, -3), (1, 5), (-1, 1)]
ESSENTIAL_CASTS = "i8>f32 u8>f32 bool>f32 f64>f32 f16>f32 f32>i8 f32>u8 f32>bool i32>i8 i8>u8 i8>i32 u8>i32"
MORE_ESSENTIAL_DTYPES = {"add": "f16", "exp": "f16", "div": "f64", "erf": "f64"}


def vectors(dtype):
    """Two vectors, which start with the pairs above. Unsigned dtypes wrap the negative values."""
    x, y = telling_values(np.random.default_rng(0), dtype, (2, LENGTH))
    pairs = np.array(FLOAT_PAIRS if dtype.kind == "f" else INTEGER_PAIRS).astype(dtype)
    x[: len(pairs)], y[: len(pairs)] = pairs.T
    return x, y


def operands(function, dtype):
    """Values on which the function is defined."""
    x, y = vectors(dtype)
    match function:
        case "sqrt":
            return [abs(x)]
        case "rsqrt" | "log" | "log1p":
            return [np.geomspace(0.01, 90, LENGTH)]
        case "asin" | "acos":
            return [np.clip(x / 4, -1, 1)]
        case "div" | "mod":
            return [x, np.where(y == 0, 5, y)]
        case "pow" if dtype.kind == "f":
            return [x, np.where(x > 0, y, abs(np.round(y)))]
        case "pow":
            return [x, np.maximum(y, 0)]
        case "clip":
            return [x, y, np.roll(y, 1)]
    return [x, y][: FUNCTIONS[function].arity]


def add_function(function):
    essential = f"f32 i8 u8 bool {MORE_ESSENTIAL_DTYPES.get(function, '')}"

    @case(of_kinds(FUNCTIONS[function].kinds), essential, name=function)
    def build(c, dtype):
        condition = [c.fed(bool, [LENGTH])] if function == "select" else []
        return c.elementwise(function, *condition, *(c.given(x, dtype) for x in operands(function, dtype)))


def add_cast(name):
    essential = [pair.split(">")[0] for pair in ESSENTIAL_CASTS.split() if pair.endswith(f">{name}")]

    @case(" ".join(other for other in ANY.split() if other != name), " ".join(essential), name=f"cast_to_{name}")
    def build(c, dtype):
        x, _ = vectors(dtype)
        is_undefined_below_zero = dtype.kind == "f" and DTYPES[name].kind == "u"
        return c.cast(c.given(abs(x) if is_undefined_below_zero else x, dtype), DTYPES[name])


for function in FUNCTIONS:
    add_function(function)
for name in DTYPES:
    add_cast(name)


@case(of_kinds("fiu"), essential="f32 i8 u8")
def constant_operands(c, dtype):
    """Exporters have special forms for these."""
    x = c.given(vectors(dtype)[0], dtype)
    slopes = [c.elementwise("leaky_relu", x, 0.3)] if dtype.kind == "f" else []
    return [c.elementwise("pow", x, 3), c.elementwise("clip", x, 0, 6), c.elementwise("clip", x, 1, 5), *slopes]


@case()
def infinite_bounds(c, dtype):
    x = c.given(vectors(dtype)[0], dtype)
    return [c.elementwise("clip", x, -np.inf, 2.5), c.elementwise("max", x, -np.inf)]


@case(of_kinds("fiu"))
def broadcast_operands(c, dtype):
    x, y = c.fed(dtype, ["n", 1, 3]), c.fed(dtype, [1, "w", 1])
    return c.elementwise("select", c.fed(bool, [1, 1, 3]), c.sub(x, y), y)


@case()
def fake_quantize(c, dtype):
    """The steps are powers of two, so that the ties are exact."""
    x = c.given(vectors(dtype)[0], dtype)
    return [
        c.apply(ops.FakeQuantize(4), x, c.constant([-5], dtype), c.constant([10], dtype)),
        c.apply(ops.FakeQuantize(4, True, True), x, c.given([-1.1], dtype), c.given([5.9], dtype)),
    ]


@case(FLOATS, essential="f32 f64")
def bitcast(c, dtype):
    """Subnormal numbers are left out, since engines may flush them."""
    limits, integer = np.finfo(dtype), np.dtype(f"i{np.dtype(dtype).itemsize}")
    edges = np.array([0, 1, limits.tiny, limits.max, np.inf, 1 - limits.epsneg, 0.7], dtype)
    edges = np.concatenate([edges, -edges])
    bits = [c.apply(ops.Bitcast(integer), x) for x in (c.given(edges, dtype), c.fed(dtype, ["n", 3]))]
    return [*bits, c.apply(ops.Bitcast(np.dtype(dtype)), c.given(edges.view(integer), integer))]
