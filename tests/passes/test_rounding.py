"""A pass may change a value's rounding only where that is known to do no harm."""

import numpy as np
import pytest

import tf2ir
from tf2ir import passes
from tf2ir.ir import Builder, Window, ops
from tf2ir.ir.rewriting import all_nodes
from tf2ir.passes.rounding import Rounding, Sensitivity, is_trained
from tf2ir.runtime.reference import interpret

SAME = Window.of(2, pads=[(1, 1)] * 2)
AMPLIFIERS = {
    "floor": lambda b, y: b.elementwise("floor", y),
    "cast": lambda b, y: b.cast(y, np.int32),
    "compare": lambda b, y: b.elementwise("greater_equal", y, 1),
    "mod": lambda b, y: b.elementwise("mod", y, 1),
    "sign": lambda b, y: b.elementwise("sign", b.sub(b.elementwise("relu", y), 1)),
    "singularity": lambda b, y: b.elementwise("sqrt", b.elementwise("abs", b.sub(b.elementwise("relu", y), 1))),
    "argmax": lambda b, y: b.reduce("argmax", b.concat([y, b.broadcast(b.constant(1, y.dtype), y.shape), y], 3), [3]),
    "gain": lambda b, y: b.elementwise("tanh", b.mul(b.sub(b.elementwise("relu", y), 1), 1e7)),
}


def kinds(graph):
    return [node.kind for node in all_nodes(graph) if node.operands]


@pytest.mark.parametrize("amplifier", AMPLIFIERS)
def test_a_mean_of_whole_numbers_reaches_a_discontinuity_exactly(amplifier):
    b = Builder()
    total = b.conv(b.input("x", np.float32, [1, 7, 300, 1]), b.constant(np.ones((7, 7, 1, 1)), np.float32))
    graph = b.finish({"y": AMPLIFIERS[amplifier](b, b.div(total, 49))})
    feeds = {"x": np.ones((1, 7, 1, 1), np.float32) * (np.arange(300, dtype=np.float32) // 10)[:, None]}
    wanted = interpret(graph, feeds)["y"]
    assert "div" in kinds(passes.optimize(graph))
    np.testing.assert_array_equal(tf2ir.run(graph, feeds)["y"], wanted)


@pytest.mark.parametrize(("dtype", "shift"), [(np.float16, 1536), (np.float32, 2.0**19), (np.float32, 1.5 * 2**23)])
def test_a_shift_that_rounds_is_not_undone(dtype, shift):
    b, rng = Builder(), np.random.default_rng(0)
    y = b.dot(b.input("x", dtype, [50, 8]), b.constant(rng.normal(size=(8, 8)), dtype))
    graph, feeds = b.finish({"y": b.sub(b.add(y, shift), shift)}), {"x": rng.normal(size=(50, 8)).astype(dtype)}
    np.testing.assert_array_equal(interpret(passes.optimize(graph), feeds)["y"], interpret(graph, feeds)["y"])


@pytest.mark.parametrize("amplifier", AMPLIFIERS)
def test_batch_norm_folds_into_trained_weights_and_keeps_its_value_for_zeros(amplifier):
    b, rng = Builder(), np.random.default_rng(0)
    y = b.conv(b.input("x", np.float32, [1, 5, 5, 4]), b.constant(rng.normal(size=(3, 3, 4, 64)), np.float32), SAME)
    for function in ("sub", "div", "add"):
        y = b.elementwise(function, y, b.constant(rng.uniform(1, 2, 64), np.float32))
    graph, feeds = (
        b.finish({"y": y, "amplifier": AMPLIFIERS[amplifier](b, y)}),
        {"x": np.zeros((1, 5, 5, 4), np.float32)},
    )

    assert "div" not in kinds(passes.optimize(graph))
    np.testing.assert_array_equal(
        interpret(passes.optimize(graph), feeds)["y"], interpret(passes.fold_constants(graph), feeds)["y"]
    )


def decomposed(b, x):
    gate = b.mul(b.elementwise("clip", b.add(x, 3), 0, 6), 1 / 6)
    centred = b.sub(x, b.reduce("mean", x, [1]))
    return gate, b.mul(centred, b.elementwise("rsqrt", b.add(b.reduce("mean", b.mul(centred, centred), [1]), 0.01)))


@pytest.mark.parametrize("where", ["outside", "after the loop", "in the next iteration"])
@pytest.mark.parametrize(("dtype", "ending"), [("f4", "tanh"), ("f4", "floor"), ("f2", "tanh")])
def test_decompositions_are_fused_only_where_their_rounding_cannot_show(dtype, ending, where):
    b = Builder()
    x, inner = b.input("x", dtype, [4, 6]), b.body()
    item = inner.input("x", dtype, [4, 6])
    item = inner.elementwise(ending, item) if where == "in the next iteration" else item
    body = inner.finish({"y": inner.add(*decomposed(inner, item))})
    y = b.add(*decomposed(b, x)) if where == "outside" else b.scan(body, 3, [x], [])[0]
    graph = b.finish({"y": y if where == "in the next iteration" else b.elementwise(ending, y)})
    fused = {"hard_sigmoid", "normalize"} & set(kinds(passes.fuse_activations(passes.fuse_normalization(graph))))
    assert len(fused) == (2 if (dtype, ending) == ("f4", "tanh") else 0)


@pytest.mark.parametrize(
    ("weights", "wanted"),
    [
        (np.random.default_rng(0).normal(size=(9, 4)), True),
        (np.random.default_rng(0).normal(size=(64, 64)).astype(np.float16), True),
        (np.random.default_rng(0).integers(-8, 9, (64, 64)) * 0.0093, True),
        (np.random.default_rng(0).integers(-127, 128, (64, 64)) / 64, False),
        (np.random.default_rng(0).normal(size=(1, 64)), False),
        (np.full((9, 4), 1 / 9), False),
        ([[0.299, -0.1687, 0.5], [0.587, -0.3313, -0.4187], [0.114, 0.5, -0.0813]], False),
    ],
)
def test_trained_weights_are_told_from_chosen_ones(weights, wanted):
    b = Builder()
    assert is_trained(b.dot(b.input("x", np.float32, [1, len(weights)]), b.constant(weights, np.float32))) == wanted


def test_an_unknown_op_exposes_its_operands():
    class Novel(ops.Cast):
        mnemonic = "novel"

    b = Builder()
    x = b.input("x", np.float32, [2])
    assert Rounding(b.finish({"y": b.apply(Novel(x.dtype), x)})).sensitivity(x) == Sensitivity.FULL
