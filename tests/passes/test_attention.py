"""Attention as libraries write it, and lookalikes. The graph before the pass is the oracle, on every way to run it."""

import random
import tracemalloc

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import attributes, load, op_types
from tests.support.effort import rounds
from tests.support.graphs import assert_same_outputs, count
from tf2ir import passes
from tf2ir.ir import Builder, ops, verify
from tf2ir.ir.rewriting import specialize
from tf2ir.ir.terms import Term
from tf2ir.runtime.reference import interpret

LOWEST = float(np.finfo(np.float32).min)
HEADS, SHARED, DEPTH = 4, 2, 4


class Parts:
    """Inputs of whole numbers, so that scores tie and a large fill rounds them alike everywhere."""

    def __init__(self):
        self.b = b = Builder()
        self.x, self.memory = b.input("x", "f", ["n", "s", 16]), b.input("memory", "f", ["n", "t", 24])
        self.tokens = Term(b, b.input("tokens", np.int32, ["n", "t"]))
        (self.n, self.s, _), self.t = self.x.shape, self.memory.shape[1]
        self.q = self.heads(self.x, 0, HEADS)
        self.k, self.v = self.heads(self.memory, 0, HEADS), self.heads(self.memory, 8, HEADS)
        self.padding = self.tokens.reshape([self.n, 1, 1, self.t])
        self.rows, self.columns = (Term(b, b.positions(n, axis, 4, np.int32)) for n, axis in [(self.s, 2), (self.t, 3)])
        self.bias = (self.rows - self.columns).astype("f") * np.arange(HEADS).reshape(1, HEADS, 1, 1) / 8

    def heads(self, x, start, heads):
        split = self.b.reshape(self.b.slice_axis(x, 2, start, heads * DEPTH), [*x.shape[:2], heads, DEPTH])
        return self.order(Term(self.b, split), 0, 2, 1, 3)

    def order(self, x, *order):
        return Term(self.b, self.b.transpose(x.node, order))

    def scores(self, k=None):
        return self.q @ self.order(self.k if k is None else k, 0, 1, 3, 2)

    def softmax(self, x, axis=-1):
        return Term(self.b, self.b.softmax(x.node, axis))

    def attend(self, scores):
        return self.softmax(scores) @ self.v


def gpt2(p):
    visible = (p.rows >= p.columns).astype("f")
    return p.attend(p.scores() / 2 * visible - 1e4 * (1 - visible) + (1 - p.padding.astype("f")) * -1e4 + 1e-9)


def keras_3(p):
    mask = (p.padding != 0) & (p.rows >= p.columns)
    scores = p.order(p.k @ p.order(p.q * 0.5, 0, 1, 3, 2), 0, 1, 3, 2)
    return mask.choose(p.softmax(mask.choose(scores, -1e9)), 0) @ p.v


def keys_first(p):
    weights = p.softmax(p.k @ p.order(p.q, 0, 1, 3, 2) + p.order(p.bias, 0, 1, 3, 2), 2)
    return p.order(p.order(p.v, 0, 1, 3, 2) @ weights, 0, 1, 3, 2)


def heads_in_the_batch(p):
    q, k, v = (x.reshape([p.n * HEADS, *x.shape[2:]]) for x in (p.q, p.k, p.v))
    scores = (q @ p.order(k, 0, 2, 1)).reshape([p.n, HEADS, p.s, p.t]) + (p.padding == 0).astype("f") * LOWEST
    return (p.softmax(scores.reshape([p.n * HEADS, p.s, p.t])) @ v).reshape(p.q.shape)


def repeated_heads(p):
    def repeated(start):
        once = p.b.reshape(p.heads(p.memory, start, SHARED).node, [p.n, SHARED, 1, p.t, DEPTH])
        return Term(p.b, p.b.broadcast(once, [p.n, SHARED, 2, p.t, DEPTH])).reshape(p.k.shape)

    return p.softmax(p.scores(repeated(0))) @ repeated(8)


def groups_in_the_rows(p):
    k, v = p.heads(p.memory, 0, SHARED), p.heads(p.memory, 8, SHARED)
    scores = p.q.reshape([p.n, SHARED, 2 * p.s, DEPTH]) @ p.order(k, 0, 1, 3, 2)
    weights = p.softmax((p.rows >= p.columns).choose(scores.reshape([p.n, HEADS, p.s, p.t]), -np.inf))
    return (weights.reshape(scores.shape) @ v).reshape(p.q.shape)


def groups_on_an_axis(p):
    k, v = (p.heads(p.memory, start, SHARED).reshape([p.n, SHARED, 1, p.t, DEPTH]) for start in (0, 8))
    scores = p.q.reshape([p.n, SHARED, 2, p.s, DEPTH]) @ p.order(k, 0, 1, 2, 4, 3)
    return (p.softmax(scores + p.bias.reshape([1, SHARED, 2, p.s, p.t])) @ v).reshape(p.q.shape)


def with_a_cache(p):
    k, v = (Term(p.b, p.b.concat([past.node, p.q.node], 2)) for past in (p.k, p.v))
    is_future = Term(p.b, p.b.positions(p.t + p.s, 3, 4, np.int32)) > p.rows + p.b.dims(p.t, np.int32)
    return p.softmax(p.scores(k) - is_future.astype("f") * 1e9) @ v


def broadcast_scores(p):
    """The mask has a batch that the queries, keys and values lack."""
    q, k, v = (Term(p.b, p.b.slice_axis(x.node, 0, 0, 1)) for x in (p.q, p.k, p.v))
    scores = Term(p.b, p.b.broadcast((q @ p.order(k, 0, 1, 3, 2)).node, [p.n, HEADS, p.s, p.t]))
    return p.softmax((p.padding > 0).choose(scores, -1e9)) @ v


def dynamic_broadcasts(p):
    rows = p.b.bind_size(p.b.dims(p.n))
    scores, mask, v = (
        Term(p.b, p.b.apply(ops.DynamicBroadcast((rows, *x.shape[1:])), x.node))
        for x in (p.scores() + p.bias, (p.padding > 0) & (p.rows >= p.columns), p.v)
    )
    return p.softmax(mask.choose(scores, LOWEST)) @ v


FORMS = {
    "bare": lambda p: p.attend(p.scores()),
    "bert": lambda p: p.attend(p.scores() / 2 + (1 - p.padding.astype("f")) * -1e4),
    "causal": lambda p: p.attend((p.columns - p.rows <= 0).choose(p.scores() * 0.3, -1e9)),
    "past only": lambda p: p.attend((p.rows.astype("f") - 1 >= p.columns.astype("f")).choose(p.scores(), -1e9)),
    "future only": lambda p: p.attend((p.rows <= p.columns).choose(p.scores(), -1e9)),
    "window": lambda p: p.attend(((p.rows >= p.columns) & (p.rows - p.columns < 2)).choose(p.scores(), -1e9)),
    "added mask": lambda p: p.attend(p.scores() + (1 - ((p.padding > 0) & (p.rows >= p.columns)).astype("f")) * -1e9),
    "lowest fill": lambda p: p.attend((p.padding == 0).choose(LOWEST, p.scores() + p.bias)),
    "zeroed with a bias": lambda p: (m := p.padding > 0).choose(p.softmax(m.choose(p.scores() + p.bias, -3)), 0) @ p.v,
    "least mask": lambda p: p.attend(
        (np.minimum(p.padding, (p.rows >= p.columns).astype("i")) > 0).choose(p.scores(), -1e9)
    ),
    "shift before a mask": lambda p: p.attend((p.scores() + 0.5) * (p.padding > 0).astype("f")),
    "mild fill": lambda p: p.attend((p.padding == 0).choose(-2, p.scores())),
    "scaled bias": lambda p: p.attend((p.scores() + p.bias) / 4 - p.bias),
    **{form.__name__: form for form in (gpt2, keras_3, keys_first, heads_in_the_batch, with_a_cache)},
    **{form.__name__: form for form in (repeated_heads, groups_in_the_rows, groups_on_an_axis)},
    **{form.__name__: form for form in (broadcast_scores, dynamic_broadcasts)},
}
CAUSAL = {"causal", "past only", "window", "added mask", "gpt2", "keras_3", "with_a_cache", "groups_in_the_rows"}
CAUSAL |= {"least mask", "dynamic_broadcasts"}

LOOKALIKES = {
    "softmax over the queries": lambda p: p.softmax(p.scores(), 2) @ p.v,
    "a negative scale": lambda p: p.attend(p.scores() * -0.5),
    "a factor for each score": lambda p: p.attend(p.scores() * p.bias),
    "scores that are subtracted": lambda p: p.attend(p.bias - p.scores()),
    "a shift that rounds": lambda p: p.attend(p.scores() / 3 + 2.0**23),
    "another mask afterwards": lambda p: (p.padding > 0).choose(p.softmax(p.scores()), 0) @ p.v,
    "weights that are read again": lambda p: (w := p.softmax(p.scores())) @ p.v + w.reduce("max", 3),
}


def graph_of(form):
    p = Parts()
    return p.b.finish({"y": p.order(form(p), 0, 2, 1, 3).reshape([p.n, p.s, HEADS * DEPTH]).node})


def feeds_of(s, t):
    """The first sequence has no padding, the second has it on the left, and the third has nothing else."""
    rng, tokens = np.random.default_rng(0), np.arange(t) >= np.array([[0], [2], [t]])
    x, memory = (rng.integers(-2, 3, shape).astype("f") for shape in ([3, s, 16], [3, t, 24]))
    return {"x": x, "memory": memory, "tokens": tokens.astype(np.int32)}


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_one_node_with_the_same_values(name, is_pinned):
    graph = specialize(graph_of(FORMS[name]), {"n": 3, "s": 4, "t": 5} if is_pinned else {})
    fused = passes.optimize(graph)
    verify(fused)
    is_causal = name in CAUSAL and (name, is_pinned) != ("window", True)  # which is then one constant
    assert [node.op.causal for node in fused.nodes if node.kind == "attention"] == [is_causal]
    assert str(tf2ir.ir.parse(str(fused))) == str(fused)
    old, new = (tf2ir.to_onnx(fused, opset=opset) for opset in (18, 23))
    assert (op_types(new).count("Attention"), op_types(new).count("Softmax")) == (1, 0)
    expanded = passes.expand_composites(fused)
    runs = [tf2ir.compile(fused), load(old), load(new), lambda x: interpret(fused, x), lambda x: interpret(expanded, x)]
    for feeds in [feeds_of(4, 5)] if is_pinned else [feeds_of(4, 5), feeds_of(6, 3), feeds_of(1, 1)]:
        for run in runs:
            assert_same_outputs(run(feeds), interpret(graph, feeds), by_largest=True)


def random_chain(p, rng):
    padding, past = p.padding > 0, p.rows >= p.columns
    masks = rng.sample([padding, past, p.rows - 1 > p.columns, padding & past, ~padding | ~past, p.rows < 2], 2)
    views = [
        (lambda x: x, lambda x: x),
        (lambda x: p.order(x, 2, 0, 3, 1), lambda x: p.order(x, 1, 3, 0, 2)),
        (
            lambda x: x.reshape([x.shape[0], *([1, 1] if x.shape[1] == 1 else [2, 2]), *x.shape[2:]]),
            lambda x: x.reshape([p.n, HEADS, p.s, p.t]),
        ),
    ]
    steps = [
        lambda x, mask, bias, fill: x * rng.choice([0.5, 2]),
        lambda x, mask, bias, fill: x + 0.25,
        lambda x, mask, bias, fill: x - bias,
        lambda x, mask, bias, fill: mask.choose(fill, x),
        lambda x, mask, bias, fill: x + (1 - mask.astype("f")) * fill,
        lambda x, mask, bias, fill: mask.choose(x, fill),
        lambda x, mask, bias, fill: x * mask.astype("f"),
    ]
    x, (there, back) = p.scores(), rng.choice(views)
    for step in rng.choices(steps, k=3):
        x = back(step(there(x), there(rng.choice(masks)), there(p.bias), rng.choice([-2, -1e4, -1e9, -1e30, 3])))
    return rng.choice([p.softmax(x), p.softmax(x), masks[0].choose(p.softmax(x), 0)]) @ p.v


def test_random_chains_keep_their_values():
    feeds, fused_count = feeds_of(4, 5), 0
    for seed in range(rounds(60)):
        graph = graph_of(lambda p, seed=seed: random_chain(p, random.Random(seed)))
        fused = passes.optimize(specialize(graph, {"n": 3, "s": 4, "t": 5} if seed % 2 else {}))
        if count(fused, "attention"):
            fused_count += 1
            for run in (tf2ir.compile(fused), *(load(tf2ir.to_onnx(fused, opset=opset)) for opset in (18, 23))):
                assert_same_outputs(run(feeds), interpret(graph, feeds), by_largest=True)
    assert fused_count > rounds(60) / 4


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_stays(name):
    assert count(passes.optimize(graph_of(LOOKALIKES[name])), "attention") == 0


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("bert", {"q_num_heads": HEADS, "kv_num_heads": HEADS, "scale": 0.5}),
        ("causal", {"is_causal": 1}),
        ("repeated_heads", {"kv_num_heads": SHARED}),
        ("groups_on_an_axis", {"kv_num_heads": SHARED}),
        ("groups_in_the_rows", {"kv_num_heads": SHARED, "is_causal": 1}),
    ],
)
def test_the_onnx_node_splits_and_groups_the_heads_itself(name, wanted):
    model = tf2ir.to_onnx(passes.optimize(graph_of(FORMS[name])), opset=23)
    (node,) = (node for node in model.graph.node if node.op_type == "Attention")
    assert wanted.items() <= attributes(node).items()
    assert "Transpose" not in op_types(model)


@pytest.mark.parametrize("name", ["gpt2", "keras_3"])
def test_numpy_holds_a_tile_of_scores_at_a_time(name):
    length = 2048
    graph, feeds = graph_of(FORMS[name]), {key: x[1:2] for key, x in feeds_of(length, length).items()}
    program = tf2ir.compile(graph, threads=2)
    tracemalloc.start()
    got = program(feeds)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < HEADS * length**2, "that is a quarter of the scores"
    rows = feeds | {"x": feeds["x"][:, :300]}
    assert_same_outputs({"y": got["y"][:, :300]}, interpret(graph, rows), by_largest=True)


def test_operands_that_do_not_fit_are_refused():
    b = Builder()
    x = b.input("x", "f", [2, 3, 3])
    for operands, message in [([x, x], "a query, a key and a value"), ([x, x, x, b.reshape(x, [3, 2, 3])], "mask")]:
        with pytest.raises(tf2ir.ConversionError, match=message):
            b.apply(ops.Attention(), *operands)
