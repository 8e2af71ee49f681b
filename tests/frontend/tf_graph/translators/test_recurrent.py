"""The fused recurrent ops. cuDNN's have no CPU kernel, so they are compared with a plain loop."""

import numpy as np
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.evaluation.forms import check
from tests.support.tensorflow_graphs import Traced, assert_all_give, op, runners, weights

translates = pytest.mark.translates

PEEPHOLES = list(weights(3, 2))
BLOCK_WEIGHTS = (weights(5, 8), *PEEPHOLES, weights(8))


def assert_matches(traced, *sizes):
    check(traced, feeds=[traced.feeds(choice) for choice in sizes])


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        pytest.param("BlockLSTM", {}, marks=translates("BlockLSTM")),
        ("BlockLSTM", {"use_peephole": True, "cell_clip": 0.4, "forget_bias": 2}),
        pytest.param("BlockLSTMV2", {}, marks=translates("BlockLSTMV2")),
    ],
)
def test_block_lstm(name, attributes):
    def results(x, memory, hidden):
        every = op(name, tf.shape(x, tf.int64)[0] - 1, x, memory, hidden, *BLOCK_WEIGHTS, **attributes)
        return [every[1], every[6], *(gate[:-1] for gate in every)]  # TensorFlow leaves the gates' last step unset

    assert_matches(Traced(results, "f32[t,n,3]", "f32[n,2]", "f32[n,2]"), {"t": 4, "n": 2}, {"t": 2, "n": 1})


@translates("LSTMBlockCell", "GRUBlockCell")
def test_block_cells():
    def results(x, memory, hidden):
        lstm = op("LSTMBlockCell", x, memory, hidden, *BLOCK_WEIGHTS, use_peephole=True, cell_clip=0.5)
        return [*lstm, *op("GRUBlockCell", x, hidden, weights(5, 4), weights(5, 2), weights(4), weights(2))]

    assert_matches(Traced(results, "f32[n,3]", "f32[n,2]", "f32[n,2]"), {"n": 3})


@translates("ReverseSequence")
@pytest.mark.parametrize(("seq_dim", "batch_dim"), [(1, 0), (0, 2)])
def test_reverse_sequence(seq_dim, batch_dim):
    traced = Traced(
        lambda x, n: op("ReverseSequence", x, n, seq_dim=seq_dim, batch_dim=batch_dim), "f32[a,b,c]", "i32[n]"
    )
    check(traced, feeds=[{"x0:0": weights(4, 4, 4), "x1:0": [4, 0, 1, 3]}])


def cudnn_step(mode, x, h, c, w, r, wb, rb):
    """As cuDNN's manual gives the cells, with one matrix and one bias for each gate."""
    a, b = ([v @ m.T + bias for m, bias in zip(ms, bs, strict=True)] for v, ms, bs in ((x, w, wb), (h, r, rb)))
    gate = lambda k: 1 / (1 + np.exp(-a[k] - b[k]))  # noqa: E731
    if mode == "lstm":
        c = gate(1) * c + gate(0) * np.tanh(a[2] + b[2])
        return gate(3) * np.tanh(c), c
    if mode == "gru":
        return (1 - gate(1)) * np.tanh(a[2] + gate(0) * b[2]) + gate(1) * h, c
    return np.maximum(a[0] + b[0], 0), c


@pytest.mark.parametrize(
    ("name", "mode", "layers", "ways"),
    [
        pytest.param("CudnnRNN", "lstm", 2, 2, marks=translates("CudnnRNN", "CudnnRNNCanonicalToParamsV2")),
        pytest.param("CudnnRNNV2", "rnn_relu", 1, 1, marks=translates("CudnnRNNV2", "CudnnRNNCanonicalToParams")),
        pytest.param("CudnnRNNV3", "gru", 2, 2, marks=translates("CudnnRNNV3")),
    ],
)
def test_cudnn(name, mode, layers, ways):
    rng, gates, count = np.random.default_rng(0), {"lstm": 4, "gru": 3}.get(mode, 1), layers * ways
    draw = lambda *shape: rng.uniform(-1, 1, shape).astype("f")  # noqa: E731
    matrices = [[draw(gates, 2, size) for size in (3 if k < ways else 2 * ways, 2)] for k in range(count)]
    biases, x, h, c = draw(count, 2, gates, 2), draw(4, 3, 3), draw(count, 3, 2), draw(count, 3, 2)
    lengths = [4, 1, 3] if name == "CudnnRNNV3" else [4, 4, 4]
    kind = {"rnn_mode": mode, "direction": "bidirectional" if ways == 2 else "unidirectional"}

    def results(x, h, c):
        flat = [gate for pair in matrices for part in pair for gate in part], list(biases.reshape(-1, 2))
        pack = tf.raw_ops.CudnnRNNCanonicalToParamsV2 if ways == 2 else tf.raw_ops.CudnnRNNCanonicalToParams
        params = pack(num_layers=layers, num_units=2, input_size=3, weights=flat[0], biases=flat[1], **kind)
        return op(name, x, h, c, params, *[lengths] * (name == "CudnnRNNV3"), **kind)[: 2 + (mode == "lstm")]

    feeds, data, last_h, last_c = {"x0:0": x, "x1:0": h, "x2:0": c}, x, h.copy(), c.copy()
    for layer in range(layers):
        outputs = np.zeros((4, 3, ways, 2), "f")
        for way, row in np.ndindex(ways, 3):
            k = layer * ways + way
            for t in range(lengths[row])[:: -1 if way else 1]:
                state = cudnn_step(mode, data[t, row], last_h[k, row], last_c[k, row], *matrices[k], *biases[k])
                outputs[t, row, way], last_h[k, row], last_c[k, row] = state[0], *state
        data = outputs.reshape(4, 3, -1)
    graph = Traced(results, "f32[t,n,3]", f"f32[{count},n,2]", f"f32[{count},n,2]").convert(optimize=False)
    assert_all_give(runners(graph), feeds, [data, last_h, last_c][: len(graph.outputs)])
