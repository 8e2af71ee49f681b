import dataclasses
import itertools
import math

import pytest

from tests.support.effort import rounds
from tests.support.graphs import assert_close, assert_same_outputs, count, random_feeds
from tests.support.random_ir import ALIGNED_KINDS, ALL_KINDS, SIZES, RandomGraph
from tf2ir import passes
from tf2ir.ir import ops, verify
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.runtime.reference import interpret, trace

SEEDS = range(rounds(120))


def transposes(graph):
    found = [node for node in graph.nodes if node.kind == "transpose"]
    return len(found), sum(math.prod(node.shape) for node in found)


def brute_force(graph, first_ends):
    """The least (transposes, elements moved) over every labelling of an NHWC graph whose convs are channels first."""
    values = [node for node in graph.nodes if node.constant is None]
    pinned = {node: True for node in values if node.kind == "conv"} | {graph.inputs["x"]: first_ends}
    free = [node for node in values if node not in pinned]
    costs = []
    for choice in itertools.product([False, True], repeat=len(free)):
        label = pinned | dict(zip(free, choice, strict=True))
        moved = []
        for value in values:
            wanted = {label[value], *(label[user] for user in graph.users[value])}
            wanted |= {first_ends} if value in graph.outputs.values() else set()
            _, height, width, channels = value.shape
            if len(wanted) == 2 and channels > 1 and height * width > 1:
                moved.append(math.prod(value.shape))
        costs.append((len(moved), sum(moved)))
    return min(costs)


@pytest.mark.parametrize("seed", SEEDS)
def test_equals_brute_force(seed):
    graph = passes.simplify(remove_dead_nodes(RandomGraph(seed, (2, 4, 6, 4)).grow(9, ALIGNED_KINDS)))
    assert transposes(passes.normalize_layout(graph)) == brute_force(graph, first_ends=False)
    moved = passes.move_boundary(graph, graph.inputs, graph.outputs)
    assert transposes(passes.normalize_layout(moved)) == brute_force(graph, first_ends=True) == (0, 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_keeps_values_signature_and_provenance_and_settles(seed):
    graph = RandomGraph(seed).grow(10, ALL_KINDS)
    feeds = random_feeds(graph, **SIZES)
    want = interpret(graph, feeds)
    held = {node.origin.tensor: value for node, value in trace(graph, feeds)}
    for layout, step in itertools.product(["NCHW", "NHWC"], [passes.normalize_layout, passes.optimize]):
        result = step(graph, layout)
        verify(result)
        assert repr(result).partition(":")[2] == repr(graph).partition(":")[2]
        assert {node.op.layout for node in result.nodes if isinstance(node.op, ops.Conv | ops.Pool)} <= {layout}
        assert_same_outputs(interpret(result, feeds), want, 1e-4)
        for node, value in trace(result, feeds):
            if node.origin.tensor:
                assert_close(value, held[node.origin.tensor].transpose(node.origin.order or range(node.rank)), 1e-4)
        assert str(passes.normalize_layout(dataclasses.replace(result), layout)) == str(result)  # a copy has no memory
        other = passes.normalize_layout(result, "NHWC" if layout == "NCHW" else "NCHW")
        assert count(passes.normalize_layout(other, layout), "transpose") <= count(result, "transpose")
        assert len(passes.explain_transposes(result)) == count(result, "transpose")
