"""The passes that change precision, on graphs in which a wrong choice overflows or loses the answer."""

import numpy as np
import onnxruntime
import pytest

import tf2ir
from tf2ir import ir, passes
from tf2ir.ir import ops
from tf2ir.ir.rewriting import all_nodes
from tf2ir.ir.scan import scan
from tf2ir.ir.terms import Term
from tf2ir.runtime.reference import interpret

WIDTH = 16


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def dense(x, gain=1.0, seed=1):
    weights = noise(x.shape[-1], WIDTH, seed=seed) * np.asarray(gain / x.shape[-1] ** 0.5, np.float32)
    return x @ Term(x.b, x.b.constant(weights, x.dtype)) + constant(x, gain * noise(WIDTH, seed=seed + 1) / 4)


def constant(beside, value):
    return Term(beside.b, beside.b.constant(np.atleast_2d(value), beside.dtype))


def built(formula, rows="n", dtype=np.float32):
    b = ir.Builder()
    return b.finish({"y": formula(Term(b, b.input("x", dtype, [rows, WIDTH]))).node})


def layer_dtypes(graph):
    layers = (node for node in all_nodes(graph) if node.kind in ("conv", "dot", "recurrent"))
    return [node.type.tensors[0].dtype.itemsize * 8 for node in layers]


def assert_close_in_half(graph, x, tolerance=5e-3):
    half = passes.to_float16(graph)
    ir.verify(half)
    (want,) = interpret(graph, {"x": x}).values()
    session = onnxruntime.InferenceSession(tf2ir.to_onnx(half).SerializeToString())
    for got in (interpret(half, {"x": x})["y"], tf2ir.run(half, {"x": x})["y"], session.run(None, {"x": x})[0]):
        assert got.dtype == want.dtype
        assert np.abs(got - want).max() <= tolerance * np.abs(want).max()
    return half


def size(x):
    return Term(x.b, x.b.cast(x.b.dims(x.shape[0]), x.dtype))


def positions(x):
    return Term(x.b, x.b.positions(x.shape[0], 0, 2, x.dtype))


def softmax(x):
    return Term(x.b, x.b.softmax(x.node))


def own_norm(x):
    return x * ((x * x).reduce("mean", 1) + 1e-12).apply("rsqrt")


def padded(x, value):
    return Term(x.b, x.b.pad_axis(x.node, 1, (0, 1), value))


def accumulated(x):
    def step(b, total, row):
        return [b.add(total, b.elementwise("abs", dense(Term(b, b.reshape(row, (1, WIDTH)))).node))]

    return Term(x.b, scan(x.b, step, [x.b.filled(0, x.dtype, (1, WIDTH))], [dense(x).node])[0])


def branched(x):
    bodies = []
    for seed in (3, 5):
        inner = x.b.body()
        bodies.append(inner.finish({"y": dense(Term(inner, inner.input("x", x.dtype, x.shape)), seed=seed).node}))
    condition = x.b.reshape((x.reduce("max", 0, 1) > 0).node, ())
    return Term(x.b, x.b.branch(condition, *bodies, [dense(x).node])[0])


def lstm(x):
    b, shapes = x.b, [(WIDTH, 32), (8, 32), (32,)]
    weights = [b.constant(noise(*shape, seed=seed) / 4) for seed, shape in enumerate(shapes)]
    steps, zeros = b.reshape(x.node, (x.shape[0], 1, WIDTH)), b.filled(0, x.dtype, (1, 8))
    layer = b.apply(ops.Recurrent("lstm", ("sigmoid", "tanh", "tanh")), steps, *weights, zeros, zeros)
    return Term(b, b.results(layer)[0])


def quantized(x):
    limits = (x.b.constant([[value]], np.float32) for value in (-1, 1))
    return x @ Term(x.b, x.b.apply(ops.FakeQuantize(8, False), x.b.constant(noise(WIDTH, WIDTH) / 4), *limits))


# Each has a formula, the rows and the scale of its input, and the bits of each layer.
HAZARDS = {
    "huge weights": (lambda x: dense(dense(dense(dense(x), 1e6)), 1e-6), 4, 1, [16, 32, 32, 32]),
    "half again after a norm": (lambda x: dense(own_norm(dense(x, 1e6))), 4, 1, [32, 16]),
    "tiny weights": (lambda x: dense(dense(x), 1e-8), 4, 1, [16, 32]),
    "huge bias": (lambda x: x @ constant(x, noise(WIDTH, 3)) + constant(x, [1e5, 0, 1]), 4, 1, [32]),
    "inputs scaled by the weights": (lambda x: dense(dense(x, 1e-6)), 4, 1e6, [32, 16]),
    "scaled inputs": (lambda x: dense(x / 1e6), 4, 1e6, [16]),
    "large factors": (lambda x: dense(dense(x) * 500 * 500), 4, 1, [16, 32]),
    "long sum": (lambda x: dense(abs(dense(x)).reduce("sum", 0)), 5000, 40, [16, 32]),
    "size as a float": (lambda x: dense(abs(dense(x)).reduce("sum", 0) / size(x)), 70_000, 1, [16, 16]),
    "squares": (lambda x: dense(own_norm(dense(x))), 4, 1000, [16, 16]),
    "epsilon": (lambda x: np.log(dense(x).apply("relu") + 1e-9), 4, 1, [16]),
    "exponential": (lambda x: np.exp(dense(x) * 0 + 20), 4, 1, [16]),
    "mask": (lambda x: dense(softmax(dense(x) + (x > 0).astype(np.float32) * -1e9)), 4, 1, [16, 16]),
    "row that is all masked": (lambda x: dense(softmax((x > 9).choose(dense(x), -1e9))), 4, 1, [16, 16]),
    "huge padding": (lambda x: padded(dense(x), 1e9), 4, 1, [16]),
    "angles": (lambda x: dense(dense(x) * np.sin(positions(x) @ constant(x, noise(1, WIDTH)))), 5000, 1, [16, 32, 16]),
    "running total": (accumulated, 5000, 40, [16, 16]),
    "branch": (branched, 4, 1, [16, 16, 16]),
    "recurrent layer": (lstm, 9, 1, [16]),
    "quantized weights": (lambda x: dense(quantized(x)), 4, 1, [32, 16]),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_float16_stays_close(name):
    formula, rows, scale, bits = HAZARDS[name]
    half = assert_close_in_half(built(formula), noise(rows, WIDTH, seed=9) * scale, 2e-2 if name == "epsilon" else 5e-3)
    assert layer_dtypes(half) == bits


def test_box_coordinates_keep_their_fractions():
    anchors = np.linspace(0, 4000, WIDTH)
    assert_close_in_half(built(lambda x: np.tanh(dense(x)) + constant(x, anchors)), noise(4, WIDTH), 1e-6)


def test_ids_that_are_fed_as_floats_stay_whole_and_the_embedding_is_halved():
    def embedded(x):
        table = x.b.constant(noise(5000, 8))
        return Term(x.b, x.b.gather(table, x.astype(np.int32).node, 0))

    half = assert_close_in_half(built(embedded), np.arange(4097, 4097 + WIDTH, dtype=np.float32)[None], 1e-3)
    assert [node.dtype for node in half.nodes if node.constant is not None] == [np.float16]


def test_a_plain_network_has_casts_only_at_its_inputs_and_outputs():
    def network(x):
        y = dense(x).apply("relu")
        return (
            dense(y + dense(y).apply("gelu") * dense(y).apply("silu") * dense(y).apply("sigmoid"))
            .apply("relu")
            .reduce("mean", 1)
        )

    model = tf2ir.to_onnx(assert_close_in_half(built(network, 4), noise(4, WIDTH)), opset=20)
    assert [node.op_type for node in model.graph.node].count("Cast") == 2
    assert not any(tensor.data_type == tensor.FLOAT for tensor in model.graph.initializer)


@pytest.mark.parametrize(
    "decide", [lambda y: np.ceil(y / 3 / 0.1), lambda y: y * 3 + 1536 - 1536, lambda y: y / 3 * 3 < y]
)
def test_onnx_runtime_rounds_a_models_own_float16_where_that_decides(decide):
    graph = built(lambda x: decide(x @ constant(x, np.eye(WIDTH))), dtype=np.float16)
    feeds = {"x": noise(500, WIDTH).astype(np.float16) * 20}
    (got,) = onnxruntime.InferenceSession(tf2ir.to_onnx(graph).SerializeToString()).run(None, feeds)
    np.testing.assert_array_equal(got, interpret(graph, feeds)["y"])


def test_a_graph_without_a_float_layer_is_left_alone():
    graph = built(lambda x: quantized(x * 2))
    assert passes.to_float16(graph) is graph


def test_float32_lifts_a_loop_and_keeps_the_boundary():
    lifted = passes.to_float32(built(accumulated, dtype=np.float16))
    x = (noise(3000, WIDTH) / 8).astype(np.float16)
    want = interpret(built(accumulated), {"x": x.astype(np.float32)})["y"]
    got = interpret(lifted, {"x": x})["y"]
    assert got.dtype == np.float16 and layer_dtypes(lifted) == [32, 32]
    np.testing.assert_allclose(got, want, rtol=2e-3)


@pytest.mark.parametrize(("change", "bits"), [(passes.to_float16, 16), (passes.to_float32, 32)])
def test_float64_layers_are_narrowed(change, bits):
    graph, feeds = built(lambda x: dense(dense(x).apply("relu")), dtype=np.float64), {"x": np.float64(noise(4, WIDTH))}
    got = interpret(changed := change(graph), feeds)["y"]
    assert got.dtype == np.float64 and layer_dtypes(changed) == [bits] * 2
    np.testing.assert_allclose(got, interpret(graph, feeds)["y"], atol=5e-3 if bits == 16 else 1e-6)
