"""What MLIR checks and refuses in loops, and in sizes that the data decides."""

import numpy as np
import pytest

import tf2ir
from tests.export.mlir.cases import Cases
from tests.export.mlir.running import assert_runs_as_the_runtime, in_both_dialects
from tests.support.control_graphs import doubling, running_sum
from tf2ir.ir.rewriting import specialize


@in_both_dialects
def test_a_size_from_the_data_is_checked(dialect):
    c = Cases()
    x = c.fed("int32", ["n", 5])
    count = c.bind_size(c.input("count", "int32", []))
    c.case("bound", c.slice_axis(x, 1, 0, count))
    good = c.feeds(n=3) | {"count": np.array(2, np.int32)}
    run = assert_runs_as_the_runtime(c.graph(), dialect, good)
    for count, message in [(-1, "must not be negative"), (6, "must stay inside")]:
        with pytest.raises(RuntimeError, match=message):
            run(good | {"count": np.array(count, np.int32)})


@in_both_dialects
def test_what_a_loop_carries_must_have_known_sizes(dialect):
    with pytest.raises(tf2ir.ConversionError, match=r"scan .* must be known, but one is f32\[n\].* inputs=\{'x': \["):
        tf2ir.to_mlir(running_sum()[0], dialect)
    with pytest.raises(tf2ir.ConversionError, match=r"while .* must not change with the data or the iteration"):
        tf2ir.to_mlir(specialize(doubling()[0], {"t": 2, "n": 3}), dialect)


def test_a_size_that_a_search_decides_is_refused_by_name():
    c = Cases()
    c.case("y", c.non_zero(c.fed(bool, [3])))
    with pytest.raises(tf2ir.ConversionError, match="MLIR has no such non_zero"):
        tf2ir.to_mlir(c.graph())
