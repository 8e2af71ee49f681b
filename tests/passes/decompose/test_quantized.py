"""The decompositions of the integer ops against their kernels, which the TFLite tests compare with LiteRT."""

import numpy as np
import pytest

from tf2ir.ir import Builder, Window, ops, parse
from tf2ir.passes.decompose import expand_composites
from tf2ir.runtime.reference import interpret

I8, U8, I16 = map(np.dtype, (np.int8, np.uint8, np.int16))


def decomposed_alike(op, data, constants=()):
    b = Builder()
    feeds = {f"x{index}": x for index, x in enumerate(data)}
    inputs = [b.input(name, x.dtype, ["rows", *x.shape[1:]]) for name, x in feeds.items()]
    graph = parse(str(b.finish({"y": b.apply(op, *inputs, *map(b.constant, constants))})))
    decomposed = expand_composites(graph)
    assert {type(node.op) for node in decomposed.nodes} <= set(ops.CORE_OPS)
    assert all(node.dtype != np.float64 for node in decomposed.nodes)
    result = interpret(decomposed, feeds)["y"]
    np.testing.assert_array_equal(result, interpret(graph, feeds)["y"], strict=True)
    return result


def random_integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("ties", "expected"), [("away", [-128, 0, 2, 3, 4, 6, 127]), ("even", [-128, 1, 3, 3, 3, 5, 127])]
)
def test_quantize_breaks_ties_and_saturates(ties, expected):
    x = np.array([-np.inf, -1.25, -0.25, 0.24999999, 0.25, 1.25, 1e30], np.float32)
    assert decomposed_alike(ops.Quantize(ties), [x], [np.float32([0.5]), np.int8([3])]).tolist() == expected


def test_dequantize_does_not_wrap():
    result = decomposed_alike(
        ops.Dequantize(), [np.int8([[-128, 127]])], [np.float32([[0.5, 2]]), np.int8([[127, -128]])]
    )
    assert result.tolist() == [[-127.5, 510]]


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("twice", [-2, -1, 1, 2, 2]), ("short", [-1, -1, 0, 1, 2]), ("float64", [-2, -1, 0, 1, 2])],
)
def test_each_rounding_of_a_quarter(rounding, expected):
    op = ops.Requantize(I8, 4.0, 0, -128, 127, 1.0, rounding=rounding)
    assert decomposed_alike(op, [np.int32([-6, -5, 1, 5, 6])], [np.ones(1)]).tolist() == expected


def test_a_float64_product_that_rounds_onto_a_tie():
    factors = np.array([[*(1 / np.arange(2, 200, 2)), *(np.arange(1, 40) / 14), 0, 1e-12, 3e9]])
    sums = np.arange(-3000, 3000)[:, None]
    op = ops.Requantize(I16, 1.0, 0, -32768, 32767, 1.0, rounding="float64")
    decomposed_alike(op, [np.broadcast_to(sums, (6000, factors.size))], [factors])


UNARY = ["sigmoid", "tanh", "exp", "log", "rsqrt", "abs"]
INNER = [
    *map(ops.Elementwise, ["add", "sub", "mul", "leaky_relu", *UNARY]),
    ops.Softmax(3),
    ops.Reduce("mean", (1, 2)),
    ops.Pool("mean", (3, 2), Window.of(2, (2, 1), [(1, 1), (0, 1)]), "NHWC"),
    ops.Resize("linear", "half_pixel", (7, 4), "NCHW"),
]


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize("inner", INNER, ids=lambda op: getattr(op, "function", op.mnemonic))
def test_quantized(inner, dtype):
    count, limits = 2 if getattr(inner, "function", "tanh") not in UNARY else 1, np.iinfo(dtype)
    scale, zero_point = 9 / 2**limits.bits, 0 if dtype == I16 else int(limits.min) + 100
    parameters = (scale, scale / 3)[:count], (zero_point,) * count
    op = ops.Quantized(dtype, scale * 0.7, zero_point, int(limits.min) + 2, int(limits.max), inner, *parameters)
    result = decomposed_alike(op, [random_integers(dtype, 3, 5, 6, 4), random_integers(dtype, 3, 1, 6, 4)][:count])
    assert len(np.unique(result)) > 5


def test_log_softmax():
    op = ops.Quantized(I8, 1 / 16, 127, -128, 127, ops.Softmax(1, log=True), (0.07,), (3,))
    assert len(np.unique(decomposed_alike(op, [random_integers(I8, 20, 9)]))) > 50
