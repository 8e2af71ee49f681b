"""Every op that has a translator gives TensorFlow's values, in several dtypes, with sizes known and unknown."""

import re
from functools import cache
from pathlib import Path

import pytest

from tests.frontend.tf_graph.translators.op_table import TABLE
from tests.support.tensorflow_graphs import SIZES, Traced, assert_all_give, assert_matches_tensorflow, runners
from tf2ir.frontend.tf_graph.translators import BUILT_IN
from tf2ir.runtime.reference import interpret


@cache
def trace(name, dtype, part="function"):
    return Traced(getattr(TABLE[name], part), *(text.replace("T", dtype) for text in TABLE[name].inputs))


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for name in TABLE for dtype in TABLE[name].dtypes.split()])
def test_op(name, dtype):
    row, traced = TABLE[name], trace(name, dtype)
    oracle = trace(name, dtype, "oracle") if row.oracle else traced
    pinned = traced.convert(SIZES[0], optimize=False)
    ways = runners(traced.convert(strip=True, optimize=False))
    for sizes in [*SIZES, SIZES[1] | {"n": 0}][: 2 + row.may_be_empty]:
        feeds = traced.feeds(sizes)
        also = {"pinned": lambda feeds: interpret(pinned, feeds)} if sizes is SIZES[0] else {}
        assert_all_give(also | ways, feeds, oracle.tensorflow(feeds), row.tolerance)


@pytest.mark.parametrize("name", ["ResizeArea", "MatrixDiagV3 [-2, 3] {}"])
def test_an_axis_too_short_for_its_corners_or_diagonals(name):
    traced = trace(name, TABLE[name].dtypes.split()[0])
    assert_matches_tensorflow(traced, [{"n": 1, "h": 1, "w": 3}], TABLE[name].tolerance)


@cache
def other_tests():
    """The tests that try ops which fit no row. Each lists them in its `OPS_TRIED`."""
    texts = (path.read_text() for path in Path(__file__).parents[3].rglob("test_*.py"))
    return "".join(listed for text in texts for listed in re.findall(r"^OPS_TRIED = .*?\n\n", text, re.M | re.S))


def test_every_op_is_tried():
    seen = {node.op for name, row in TABLE.items() for node in trace(name, row.dtypes.split()[0]).graph_def.node}
    untried = {op for op in BUILT_IN.keys() - seen if not re.search(rf"\b{op}\b", other_tests())}
    assert not untried
