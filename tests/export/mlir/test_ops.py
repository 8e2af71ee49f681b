"""The core ops through IREE in one chain, in which it fuses neighbours. `tests/back_ends/` has each op alone."""

import pytest

from tests.export.mlir.running import assert_runs_as_the_runtime
from tests.support.core_ops import SIZES, core_ops_graph
from tests.support.graphs import random_feeds
from tf2ir.ir.rewriting import specialize


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "known", "other_sizes"),
    [("stablehlo", SIZES, []), ("linalg", {}, [{"n": 3, "h": 4, "the width": 7}])],
    ids=["stablehlo", "linalg"],
)
def test_the_core_ops(dialect, known, other_sizes):
    graph = core_ops_graph()
    feeds = [random_feeds(graph, **sizes) for sizes in (SIZES, *other_sizes)]
    assert_runs_as_the_runtime(specialize(graph, known), dialect, *feeds)
