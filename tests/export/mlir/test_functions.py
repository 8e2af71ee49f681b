"""Every elementwise function and each kind of cast, through IREE."""

import numpy as np

from tests.export.mlir.cases import Cases
from tests.export.mlir.running import assert_agrees, compiled, in_both_dialects
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.tensor_type import DTYPES
from tf2ir.runtime.reference import interpret

ELEMENTS = 16
CASTS = "i8>f32 u8>f32 bool>f32 f64>f32 f16>f32 f32>i8 f32>u8 f32>bool i32>i8 i8>u8 i8>i32 u8>i32"


def functions(c, dtype, names=FUNCTIONS):
    kind = np.dtype(dtype).kind
    if kind == "f":
        x = c.given([-9, -3.5, -2.5, -1, -0.5, -0.01, 0, 0.001, 0.5, 0.9, 1.5, 2, 2.5, 4, 7, 9], dtype)
        y = c.given([2, -3, 1, 4, -0.5, 3, 2, -1, 0.5, 2, -2, 2, 0.75, 1.5, -2, 0.25], dtype)
        positive = c.given(np.geomspace(0.01, 90, ELEMENTS), dtype)
    else:
        divisors = np.array([3, -7, 2, 5] * 4).astype(dtype) if kind != "b" else np.arange(ELEMENTS) % 2
        x, y = c.given([*divisors[:2], 0, *c.random(dtype, ELEMENTS - 3)], dtype), c.given(divisors, dtype)
        positive = c.given(np.arange(ELEMENTS) * 7, dtype)
    special = {
        **dict.fromkeys(["sqrt", "rsqrt", "log", "log1p"], (positive,)),
        "pow": (x, y if kind == "f" else positive),
        "clip": (x, c.constant(1, dtype), c.constant(5, dtype)),
        "select": (c.fed(bool, [ELEMENTS]), x, y),
    }
    return {
        f"{name} {dtype}": c.elementwise(name, *special.get(name, (x, y)[: FUNCTIONS[name].arity]))
        for name in names
        if kind in FUNCTIONS[name].kinds
    }


def casts(c):
    """One for each way to convert. Floats stay in the result's range, outside which a cast has no defined value."""
    rows = {}
    for old, new in [pair.split(">") for pair in CASTS.split()]:
        steps = np.arange(ELEMENTS) * 0.7 if new.startswith("u") else np.arange(-8, 8) * 0.7
        x = c.given(steps, DTYPES[old]) if old.startswith("f") else c.fed(DTYPES[old], [ELEMENTS])
        rows[f"{old} to {new}"] = c.cast(x, DTYPES[new])
    return rows


def assert_rows_run_as_the_runtime(c, rows, dialect):
    """The vectors of one dtype are selected into one matrix, so that IREE compiles one kernel for them all."""
    names = {}
    for name, node in rows.items():
        names.setdefault(node.dtype.name, []).append(name)
    for dtype, (first, *others) in names.items():
        row_numbers, matrix = c.given(np.arange(len(others) + 1)[:, None], "int32"), rows[first]
        for number, name in enumerate(others, 1):
            matrix = c.elementwise("select", c.elementwise("equal", row_numbers, number), rows[name], matrix)
        c.case(dtype, c.with_rank(matrix, 2))
    graph, feeds = c.graph(), c.feeds()
    results = compiled(graph, dialect)(feeds)
    for dtype, wanted in interpret(graph, feeds).items():
        for name, got, want in zip(names[dtype], results[dtype], wanted, strict=True):
            assert_agrees(name, got, want)


@in_both_dialects
def test_every_function_and_cast(dialect):
    c = Cases()
    rows = casts(c)
    for dtype in ("float32", "int8", "uint8", "bool"):
        rows |= functions(c, dtype)
    rows |= functions(c, "float16", ["add", "exp"]) | functions(c, "float64", ["div", "erf"])
    assert {name.split()[0] for name in rows} >= set(FUNCTIONS)
    assert_rows_run_as_the_runtime(c, rows, dialect)
