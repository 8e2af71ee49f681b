"""The quick part of the random graphs. `random_graphs.py` says how to run more."""

import pytest

from tests.frontend.tf_graph.translators.random_graphs import check, draw_graph, draw_inputs, draw_value
from tests.frontend.tf_graph.translators.random_steps import STEPS, Draw

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(30))
def test_random_graph(seed):
    specs, values = draw_graph(seed)
    assert len(values) > len(specs) + 1
    check(specs, values)


def test_every_step_can_be_drawn():
    """A step that always fails would be taken for nonsense, and would test nothing."""
    draw = Draw(0)
    inputs = [draw_inputs(draw)[1] for _ in range(20)]
    for step in dict.fromkeys(STEPS):
        assert any(draw_value(draw, step, values) for values in inputs * 5), step.__name__
