"""Small results and empty tensors in each exporter's file, on its engine."""

import math

import numpy as np
import pytest

import tf2ir
from tests.export.graph_def.running import Written
from tests.export.mlir.running import compiled
from tests.export.onnx_format.harness import build, load
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.ir import ops
from tf2ir.runtime.reference import interpret

RUNNERS = {
    "onnx": lambda graph, folder: load(tf2ir.to_onnx(graph)),
    "onnx 20": lambda graph, folder: load(tf2ir.to_onnx(graph, opset=20)),
    "onnx 11": lambda graph, folder: load(tf2ir.to_onnx(graph, opset=11)),
    "graph_def": lambda graph, folder: Written(graph, folder).run,
    "stablehlo": lambda graph, folder: compiled(graph, "stablehlo"),
    "linalg": lambda graph, folder: compiled(graph, "linalg"),
    "decomposed": lambda graph, folder: lambda feeds: interpret(tf2ir.passes.expand_composites(graph), feeds),
}
SMALL_RESULTS = {
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x / (1 + math.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "elu": math.expm1,
    "sin": math.sin,
}


@pytest.mark.parametrize("back_end", RUNNERS)
def test_a_small_result_keeps_its_digits_before_a_logarithm(back_end, tmp_path):
    def make(b, x):
        return [b.elementwise("log", b.elementwise("abs", b.elementwise(name, x))) for name in SMALL_RESULTS]

    x = -np.array([1e-12, 1e-6, 0.01, 1, 3, 5, 8, 9], np.float32)
    results = RUNNERS[back_end](build(make, [8]), tmp_path)({"x0": x})
    for got, (name, function) in zip(results.values(), SMALL_RESULTS.items(), strict=True):
        np.testing.assert_allclose(got, [math.log(abs(function(v))) for v in x.tolist()], 0, 1e-4, err_msg=name)


@pytest.mark.parametrize("back_end", ["onnx", "onnx 11", "graph_def", "linalg"])
def test_the_extremes_of_no_integers_are_the_limits_of_their_own_dtype(back_end, tmp_path):
    dtypes = ["int8", "int16", "uint16", "uint32"]
    graph = build(
        lambda b, *xs: [b.reduce(kind, x, [0]) for x in xs for kind in ("max", "min")],
        *((dtype, ["n", 1]) for dtype in dtypes),
    )
    run = RUNNERS[back_end](graph, tmp_path)
    limits = [limit for info in map(np.iinfo, dtypes) for limit in (info.min, info.max)]
    assert [y.item() for y in run(random_feeds(graph, n=0)).values()] == limits
    assert_same_outputs(run(feeds := random_feeds(graph, n=3)), interpret(graph, feeds), 0)


@pytest.mark.parametrize("back_end", ["onnx", "graph_def"])
def test_scatter_and_gather_on_an_empty_batch(back_end, tmp_path):
    def make(b, x, updates):
        indices = b.constant([2, 0], np.int32)
        scatters = [b.apply(ops.Scatter(1, combine), x, indices, updates) for combine in ("replace", "add", "max")]
        return [*scatters, b.gather(x, indices, 1)]

    graph = build(make, ["n", 3, "m"], ["n", 2, "m"])
    run = RUNNERS[back_end](graph, tmp_path)
    for n, m in [(0, 2), (2, 0), (2, 3)]:
        assert_same_outputs(run(feeds := random_feeds(graph, n=n, m=m)), interpret(graph, feeds))
