import itertools
import random

import numpy as np
import pytest

from tests.support.graphs import assert_same_outputs, count, random_feeds
from tests.support.random_ir import SIZES, RandomGraph
from tf2ir import passes
from tf2ir.ir import Builder, ConversionError, Origin, ops
from tf2ir.passes.layout.choices import tokens_last
from tf2ir.passes.layout.min_cut import Labelling
from tf2ir.runtime.reference import interpret


def channels_first(graph, outputs=True):
    """The graph with its boundary moved and its layout normalised; its values are checked."""
    names = [name for name, node in graph.outputs.items() if outputs and node.rank > 2]
    result = passes.normalize_layout(passes.move_boundary(graph, ["x"], names))
    feeds = random_feeds(graph, **SIZES)
    want = {name: np.moveaxis(y, -1, 1) if name in names else y for name, y in interpret(graph, feeds).items()}
    assert_same_outputs(interpret(result, {"x": np.moveaxis(feeds["x"], -1, 1)}), want)
    return result


@pytest.mark.parametrize("shape", [(1, 4, 6, 4), ("n", "h", "w", 4)], ids=str)
@pytest.mark.parametrize("kind", ["excite", "gather", "pool", "channels_first_detour", "dense", "repeat", "sequence"])
@pytest.mark.parametrize("then_conv", [False, True])
def test_what_is_free_leaves_no_transpose(kind, shape, then_conv):
    parts = RandomGraph(0, shape)
    y = getattr(parts, kind)(parts.conv(parts.images[0]))
    assert count(channels_first(parts.b.finish({"y": parts.conv(y) if then_conv else y})), "transpose") == 0


@pytest.mark.parametrize("quantized", [False, True])
def test_flatten_then_dense_permutes_the_weights(quantized):
    parts = RandomGraph(0, ("n", 3, 5, 4))
    b, image = parts.b, parts.conv(parts.images[0])
    width = 15 * image.shape[3]
    weights = parts.weights(width, 3)
    if quantized:
        weights = b.apply(ops.FakeQuantize(), weights, b.constant([[-1]], "f4"), b.constant([[1, 2, 3]], "f4"))
    flat = b.elementwise("relu", b.add(b.reshape(image, (image.shape[0], width)), parts.weights(width)))
    result = channels_first(b.finish({"y": b.dot(flat, weights)}))
    assert (count(result, "transpose"), count(result, "gather"), count(result, "fake_quantize")) == (0, 0, quantized)


@pytest.mark.parametrize("is_large", [False, True])
def test_the_weights_of_a_large_model_are_not_copied(monkeypatch, is_large):
    monkeypatch.setattr("tf2ir.passes.constants.MAX_COPIED_BYTES", 1000 if is_large else 10**7)
    parts = RandomGraph(0, (2, 3, 3, 600))
    b, kernel, dense = parts.b, parts.weights(1, 1, 600, 200), parts.weights(1800, 50)
    image = b.elementwise("relu", b.mul(b.conv(parts.images[0], kernel), parts.weights(200)))
    graph = b.finish({"y": b.dot(b.reshape(image, (2, 1800)), dense)})
    result, feeds = passes.optimize(graph), random_feeds(graph)
    assert_same_outputs(interpret(result, feeds), interpret(graph, feeds))
    weights = [node.operands[1].constant for node in result.nodes if node.kind in ("conv", "dot")]
    assert list(map(np.shares_memory, weights, (kernel.constant, dense.constant))) == [is_large] * 2


def test_only_the_quantised_kernel_claims_its_tensor():
    parts = RandomGraph(0, (1, 4, 6, 4))
    b, operands = parts.b, [parts.weights(3, 2, 4, 5), *(parts.b.constant([[[[limit]]]], "f4") for limit in (-1, 1))]
    b.origin = Origin(("kernel",), "kernel:0")
    kernel = b.apply(ops.FakeQuantize(), *operands)
    b.origin = Origin(("conv",))
    result = passes.normalize_layout(b.finish({"y": b.conv(parts.images[0], kernel)}))
    claims = [(node.kind, node.origin.order) for node in result.nodes if node.origin.tensor == "kernel:0"]
    assert claims == [("fake_quantize", (3, 2, 0, 1))]


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_each_rank_goes_there_and_back(rank):
    b = Builder()
    x = b.input("x", np.float32, ["n", *["h", "w", 4][:rank], 2])
    y = b.elementwise("relu", b.conv(x, b.constant(np.random.default_rng(0).normal(size=[2] * rank + [2, 3]), "f4")))
    graph = b.finish({"y": y})
    first = passes.normalize_layout(graph, "NCHW")
    assert [node.op.kernel_layout for node in first.nodes if node.kind == "conv"] == ["OI" + "DHW"[-rank:]]
    assert count(first, "transpose") == 2
    assert count(passes.normalize_layout(first, "NHWC"), "transpose") == 0
    assert count(channels_first(graph), "transpose") == 0


def test_a_detection_head_keeps_one_transpose_and_the_reshape_is_blamed():
    parts = RandomGraph(0, (1, 4, 6, 4))
    parts.b.origin = Origin(("head",))
    head = parts.b.conv(parts.images[0], parts.weights(1, 1, 4, 6))
    parts.b.origin = Origin(("boxes",))
    result = channels_first(parts.b.finish({"y": parts.b.reshape(head, (1, 48, 3))}), outputs=False)
    assert list(passes.explain_transposes(result).values()) == [
        "conv 'head' gives NCHW, but reshape 'boxes' regroups [1, 4, 6, 6] as [1, 48, 3], in that order"
    ]


def test_a_boundary_that_cannot_move_is_an_error():
    b = Builder()
    y = b.conv(b.input("x:0", "f4", [1, 2, 5, 5]), b.constant(np.ones((1, 1, 2, 3), "f4")), layout="NCHW")
    graph = b.finish({"y:0": y, "flat:0": b.reshape(y, (1, 75))})
    for inputs, outputs, message in [
        (["x"], [], "input 'x:0' .* is channels first already"),
        ([], "y", "output 'y:0' .* is channels first already"),
        ([], ["flat:0"], "only ranks 3 to 5"),
        (["y:0"], [], "'y:0' is not among the inputs"),
    ]:
        with pytest.raises(ConversionError, match=message):
            passes.move_boundary(graph, inputs, outputs)
    with pytest.raises(ConversionError, match="must be 'NCHW' or 'NHWC'"):
        passes.normalize_layout(graph, "CHWN")


@pytest.mark.parametrize("seed", range(40))
def test_the_cut_equals_brute_force(seed):
    rng, labelling = random.Random(seed), Labelling()
    terms = [
        (rng.sample(range(7), rng.randint(1, 3)), rng.choice([True, False, None, None]), rng.randint(1, 9))
        for _ in range(14)
    ]
    for items, label, cost in terms:
        labelling.charge_if_split(items, cost) if label is None else labelling.charge_if_any(items, label, cost)

    def total(labels):
        seen = [{labels[item] for item in items} for items, _, _ in terms]
        return sum(
            cost
            for (_, label, cost), s in zip(terms, seen, strict=True)
            if label in s or (label is None and len(s) == 2)
        )

    everything = list(itertools.product([False, True], repeat=7))
    least = min(map(total, everything))
    for preferred in (False, True):
        found = labelling.solve(preferred)
        best = max(
            (labels for labels in everything if total(labels) == least), key=lambda labels: labels.count(preferred)
        )
        assert tuple(found.get(item, preferred) for item in range(7)) == best


def test_the_blame_does_not_reach_across_another_transpose():
    parts = RandomGraph(0, (1, 4, 6, 4))
    x = parts.images[0]
    parts.b.origin = Origin(("block",))
    y = parts.b.add(x, parts.unary(parts.unary(parts.b.conv(x, parts.weights(1, 1, 4, 4)))))
    y = parts.b.concat([y, x], 3)
    reasons = passes.explain_transposes(passes.normalize_layout(parts.b.finish({"y": y})))
    assert [reason.split(" ")[0] for reason in reasons.values()] == ["input", "conv"]


def test_a_layout_that_is_right_is_not_planned_again(monkeypatch):
    plans, solve = [], Labelling.solve
    monkeypatch.setattr(Labelling, "solve", lambda *arguments: plans.append(1) or solve(*arguments))
    parts = RandomGraph(0, (1, 4, 6, 4))
    graph = passes.optimize(parts.b.finish({"y": parts.conv(parts.conv(parts.images[0]))}))
    assert passes.normalize_layout(graph, cost=tokens_last) is passes.simplify(passes.fold_constants(graph)) is graph
    assert (len(plans), count(graph, "transpose")) == (1, 2)
