import numpy as np
import pytest

from tests.support.graphs import random_feeds
from tf2ir.ir import Builder, ops
from tf2ir.passes.loops.states import simplify_states
from tf2ir.runtime.reference import interpret


@pytest.mark.parametrize(("from_end", "stack_is_read"), [(1, False), (2, True)])
def test_only_the_last_item_of_a_stacked_state_is_that_state(from_end, stack_is_read):
    b = Builder()
    x, inner = b.input("x", "f", ["t", 3]), b.body()
    total = inner.add(inner.input("total", "f", [3]), inner.input("row", "f", [3]))
    _, totals = b.scan(inner.finish({"total": total, "item": total}), x.shape[0], [b.constant([0, 0, 0], "f")], [x])
    graph = simplify_states(b.finish({"y": b.slice(totals, [x.shape[0] - from_end, 1], [1, 2])}))
    assert any(node.op == ops.Result(1) for node in graph.nodes) == stack_is_read
    feeds = random_feeds(graph, t=4)
    np.testing.assert_allclose(interpret(graph, feeds)["y"], feeds["x"].cumsum(0)[None, -from_end, 1:], rtol=1e-6)
