"""The short cuts of attention and gelu, on data that must not take them or must survive them."""

import math

import numpy as np
import pytest

import tf2ir
from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir.ir import Builder, ops
from tf2ir.runtime.reference import interpret


def attend(op, arrays, merges_heads=False):
    b = Builder()
    y = b.apply(op, *(b.input(str(k), x.dtype, x.shape) for k, x in enumerate(arrays)))
    if merges_heads:
        y = b.reshape(b.transpose(y, (1, 0, 2)), [y.shape[1], y.shape[0] * y.shape[2]])
    return tf2ir.compile(b.finish({"y": y}), threads=3)({str(k): x for k, x in enumerate(arrays)})["y"]


def softmax(scores):
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("queries", "keys", "depth"), [(1, 70, 8), (33, 1, 4), (40, 64, 2), (70, 49, 8), (131, 200, 5)]
)
@pytest.mark.parametrize("causal", [False, True])
def test_attention_on_packed_keys(queries, keys, depth, causal, tuning):
    rng = np.random.default_rng(keys)
    shapes = (3, queries, depth), (3, depth, keys), (1, keys, 6), (3, 1, keys)
    query, key, value, bias = arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    scores = 0.3 * query.astype(float) @ key + bias
    wanted = softmax(np.where(np.tri(queries, keys), scores, -np.inf) if causal else scores) @ value
    result = attend(ops.Attention(0.3, causal), arrays, merges_heads=True)
    np.testing.assert_allclose(result, wanted.swapaxes(0, 1).reshape(queries, -1), atol=3e-6)


@pytest.mark.parametrize("size", [1e-32, 1, 1e32])
@pytest.mark.parametrize("level", [-5000, -100, -30, -20, 0, 20, 80, 87, 5000, -np.inf, np.inf, np.nan])
def test_attention_with_a_row_of_scores_far_from_zero(level, size):
    rng = np.random.default_rng(0)
    query, key = rng.integers(-1, 2, (40, 2)).astype(np.float32), rng.integers(-1, 2, (2, 9)).astype(np.float32)
    value, bias = np.float32(size * rng.uniform(1, 2, (9, 3))), np.zeros((40, 1), np.float32)
    bias[17] = level
    wanted = softmax(0.5 * query.astype(float) @ key + bias) @ value
    np.testing.assert_allclose(attend(ops.Attention(0.5), [query, key, value, bias]), wanted, rtol=1e-6)


@pytest.mark.parametrize("reader", ["trained", "trained, then log", "identity", "trained and output"])
def test_gelu_keeps_its_tail_before_a_layer(reader):
    """Each row has one element that is not zero, so even the sums show its error."""
    values = np.linspace(-9, 9, 4001, dtype=np.float32)
    wanted = np.array([x * math.erfc(-x / math.sqrt(2)) / 2 for x in values.tolist()])
    weights = np.eye(16) if reader == "identity" else np.random.default_rng(0).uniform(1, 2, (16, 16))
    weights[0, 0] = 1
    b = Builder()
    hidden = b.elementwise("gelu", b.input("x", np.float32, [len(values), 16]))
    outputs = {"y": b.dot(hidden, b.constant(weights, np.float32))}
    if reader.endswith("log"):
        outputs["log"] = b.elementwise("log", outputs["y"])
    if reader.endswith("output"):
        outputs["hidden"] = hidden
    result = tf2ir.run(b.finish(outputs), {"x": np.pad(values[:, None], ((0, 0), (0, 15)))})["y"][:, 0]
    np.testing.assert_allclose(result, wanted, rtol=6e-5)


def test_what_follows_from_sizes_alone_is_computed_once_for_each_size(tuning):
    """The positions are also a dense layer's weights, of one shape at every length, and a part of a concat."""
    b = Builder()
    x = b.input("x", np.float32, ["n", 32])
    positions = b.reshape(b.cast(b.apply(ops.Iota(x.shape[0], np.dtype(np.int32))), np.float32), [x.shape[0], 1])
    table = b.elementwise("sin", b.mul(positions, b.constant(np.arange(32)[None], np.float32)))
    y = b.dot(b.add(x, table), b.dot(b.transpose(table, (1, 0)), table))
    graph = b.finish({"y": b.concat([b.elementwise("abs", table), b.elementwise("abs", y)], 1), "table": table})
    program = tf2ir.compile(graph, threads=2)
    for seed, length in enumerate([5, 9, 5, 5, 9]):
        feeds = random_feeds(graph, seed, n=length)
        results = program(feeds)
        assert_same_outputs(results, interpret(graph, feeds))
        results["table"][...] = 0
    assert not any("sin" in layer.kernel for layer in program.profile(feeds))
