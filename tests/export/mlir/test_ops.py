"""Every op of the IR through IREE, at known and unknown sizes."""

import numpy as np
import pytest

from tests.export.mlir.cases import Cases
from tests.export.mlir.running import assert_runs_as_the_runtime, in_both_dialects
from tests.support.every_op import SIZES, every_op_graph
from tests.support.graphs import random_feeds
from tf2ir.export.mlir.linalg import LINALG
from tf2ir.export.mlir.stablehlo import STABLEHLO
from tf2ir.ir import Window, ops, same_pads
from tf2ir.ir.ops.arithmetic import REDUCTIONS
from tf2ir.ir.rewriting import specialize
from tf2ir.passes.decompose import lower

IMAGE_SIZES = {name: size for name, size in SIZES.items() if name != "n"}


@pytest.mark.parametrize("dialect", [STABLEHLO, LINALG], ids=["stablehlo", "linalg"])
def test_every_op_has_a_writer_or_is_lowered_to_ops_that_have_one(dialect):
    graph = specialize(every_op_graph(), IMAGE_SIZES if dialect is STABLEHLO else {})
    assert {type(node.op) for node in every_op_graph().nodes} == set(ops.CORE_OPS)
    assert {type(node.op) for node in lower(graph, dialect).nodes} - set(dialect.writers) == {ops.Input}
    assert {ops.Iota, ops.Dims} <= set(dialect.writers)


@pytest.mark.parametrize(
    ("dialect", "known", "other_sizes"),
    [("stablehlo", SIZES, []), ("linalg", {}, [{"n": 3, "h": 4, "the width": 7}])],
    ids=["stablehlo", "linalg"],
)
def test_every_op(dialect, known, other_sizes):
    graph = every_op_graph()
    feeds = [random_feeds(graph, **sizes) for sizes in (SIZES, *other_sizes)]
    assert_runs_as_the_runtime(specialize(graph, known), dialect, *feeds)


def add_float_variants(c):
    x = c.fed("float32", ["n", 4, 5, 2])
    n = x.shape[0]
    same = Window.of(2, [2, 3], [same_pads(4, 3, 2), same_pads(5, 4, 3)])
    c.case("pools", c.sub(*(c.apply(ops.Pool(kind, (3, 4), same, "NHWC"), x) for kind in ("max", "mean"))))
    c.case("cubic", c.apply(ops.Resize("cubic", "half_pixel", (7, 3), "NHWC"), x))
    c.case("batched dot", c.dot(x, c.fed("float32", [n, 1, 2, 3])))
    c.case("dense", c.softmax(c.dot(c.reshape(x, [n, 40]), c.constant(c.random("float32", [3, 40]).T))))
    c.case("sizes", c.add(c.dims([n, (n - 9) // 2]), c.reshape(c.apply(ops.Iota(2 * n, np.dtype("i8"))), [n, 2])))
    row = c.fed("float32", [n, 5])
    for kind, kinds in REDUCTIONS.items():
        if kind not in ("max", "sum"):  # which softmax holds
            c.case(
                kind, c.reduce(kind, row if "f" in kinds else c.elementwise("less", row, 0.8 - (kind == "any")), [1])
            )


def add_unsigned_variants(c):
    """IREE mistakes or refuses unsigned values in many places."""
    x = c.fed("uint8", ["n", 3, 4, 2])
    n = x.shape[0]
    moved = c.pad(c.slice(x, [0, 0, 3, 0], [n, 3, 2, 2], [1, 1, -2, 1]), [(0, 0), (2, 0), (0, 0), (0, 0)], "symmetric")
    c.case("moved", c.apply(ops.Resize("nearest", "align_corners", (6, 3), "NHWC"), moved))
    c.case("max pool", c.apply(ops.Pool("max", (2, 2), Window.of(2), "NHWC"), x))
    c.case("one element", c.reduce("max", c.fed("uint8", [2, 3]), [0, 1], keep_dims=False))
    left, right = (c.cast(c.fed("uint8", [2, 2]), "int32") for _ in range(2))
    c.case("widened dot", c.dot(left, right))


def add_edges(c):
    x, nothing = c.fed("int32", ["n", 3]), c.fed("int32", [0, 3])
    c.case("input", x)
    c.case("open pads", c.pad(x, [(1, 0), (x.shape[0], 2)], value=7))
    c.case("gather", c.gather(c.concat([nothing, x], 0), c.given([2, 0], "int32"), 1))
    c.case("sum of nothing", c.reduce("sum", nothing, [0]))
    c.case("splat", c.constant(np.broadcast_to(c.random("int16", [2]), [50, 2])))
    c.case("bools", c.constant(c.random(bool, [3, 5])))
    c.case("infinity", c.constant(-np.inf, "float16"))


@in_both_dialects
def test_variants_with_an_unknown_batch(dialect):
    c = Cases()
    add_float_variants(c)
    add_unsigned_variants(c)
    add_edges(c)
    assert_runs_as_the_runtime(c.graph(), dialect, c.feeds(n=1), c.feeds(n=4))
