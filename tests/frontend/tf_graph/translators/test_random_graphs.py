"""The quick part of the random graphs. `random_graphs.py` says how to run more."""

import pytest

from tests.frontend.tf_graph.translators.random_graphs import check, draw_graph


@pytest.mark.parametrize("seed", range(30))
def test_random_graph(seed):
    spec, values = draw_graph(seed)
    assert len(values) > 2
    check(spec, values)
