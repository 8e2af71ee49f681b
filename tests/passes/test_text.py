"""Each file in `text/` names passes in its first line, and holds a graph before and after them."""

from pathlib import Path

import pytest

from tests.support.graphs import assert_same_outputs, random_feeds
from tf2ir import passes
from tf2ir.ir import parse
from tf2ir.runtime.reference import interpret


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "text").iterdir()), ids=lambda path: path.stem)
def test_passes_give_the_text(path):
    before, after = path.read_text().split("\n# Becomes:\n")
    graph = parse(before)
    result = passes.run(graph, before.splitlines()[0].removeprefix("# Passes:").split())
    assert str(result).strip() == after.strip()
    feeds = random_feeds(graph, n=3)
    assert_same_outputs(interpret(result, feeds), interpret(graph, feeds))
