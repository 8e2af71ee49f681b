"""Every op that has a translator gives TensorFlow's values, in several dtypes, with sizes known and unknown."""

import pytest

from tests.frontend.tf_graph.translators.op_table import TABLE
from tests.frontend.tf_graph.translators.traced_rows import trace
from tests.support.tensorflow_graphs import SIZES, assert_all_give, assert_matches_tensorflow, runners
from tf2ir.frontend.tf_graph.translators import built_in_translators
from tf2ir.runtime.reference import interpret

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in TABLE for dtype in TABLE[name].dtypes.split()])
def test_op(name, dtype):
    row, traced = TABLE[name], trace(name, dtype)
    reference = trace(name, dtype, "reference") if row.reference else traced
    pinned = traced.convert(SIZES[0], optimize=False)
    ways = runners(traced.convert(strip=True, optimize=False))
    for sizes in [*SIZES, SIZES[1] | {"n": 0}][: 2 + row.may_be_empty]:
        feeds = traced.feeds(sizes)
        also = {"pinned": lambda feeds: interpret(pinned, feeds)} if sizes is SIZES[0] else {}
        assert_all_give(also | ways, feeds, reference.tensorflow(feeds), row.tolerance)


@pytest.mark.parametrize("name", ["ResizeArea", "MatrixDiagV3 [-2, 3] {}"])
def test_an_axis_too_short_for_its_corners_or_diagonals(name):
    traced = trace(name, TABLE[name].dtypes.split()[0])
    assert_matches_tensorflow(traced, [{"n": 1, "h": 1, "w": 3}], TABLE[name].tolerance)


def test_every_op_is_tried(request):
    """An op that fits no row has a test that is marked `translates`, which fails unless the translator runs."""
    in_rows = {node.op for name, row in TABLE.items() for node in trace(name, row.dtypes.split()[0]).graph_def.node}
    marked = {op for item in request.session.items for mark in item.iter_markers("translates") for op in mark.args}
    untried = sorted(built_in_translators().keys() - in_rows - marked)
    config = request.config
    is_partial = config.args != config.getini("testpaths") or config.option.keyword or config.option.markexpr
    if untried and is_partial:
        pytest.skip(f"only a run of all tests can tell if these are tried: {' '.join(untried)}")
    assert not untried
