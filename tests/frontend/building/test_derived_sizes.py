"""Random programs of broadcasts and reshapes take the sizes that NumPy takes, whatever names were resolved."""

import itertools

import numpy as np

from tests.support.effort import rounds
from tf2ir import ConversionError
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.reshaping import reshape
from tf2ir.ir import verify
from tf2ir.runtime.reference import interpret

ON_ARRAYS = {
    "add": np.add,
    "rows of the other": lambda x, y: x.reshape(y.shape[0], -1),
    "concat": lambda x, y: np.concatenate([x, y], 1),
    "product": lambda x, y: x @ y.T,
    "half": lambda x, y: x[: len(x) // 2],
}
ON_NODES = {
    "add": lambda b, x, y: b.add(x, y),
    "rows of the other": lambda b, x, y: reshape(b, x, b.dims([y.shape[0], -1])),
    "concat": lambda b, x, y: b.concat([x, y], 1),
    "product": lambda b, x, y: b.dot(x, b.transpose(y, (1, 0))),
    "half": lambda b, x, y: b.slice_axis(x, 0, 0, x.shape[0] // 2),
}


def draw_program(rng):
    """Each step reads the last value and an earlier one, so that every step is needed."""
    kinds = rng.choice(list(ON_ARRAYS), rng.integers(2, 7), p=[0.45, 0.25, 0.1, 0.15, 0.05])
    steps = [(kind, index + 2, int(rng.integers(index + 2))) for index, kind in enumerate(kinds)]
    return [("add", 0, 1), *steps]


def on_arrays(program, values):
    """None if NumPy refuses. A reshape to no rows is left out, where NumPy and TensorFlow differ."""
    for kind, first, second in program:
        if kind == "rows of the other" and 0 in (*values[first].shape, *values[second].shape):
            return ...
        try:
            values.append(ON_ARRAYS[kind](values[first], values[second]))
        except ValueError:
            return None
    return values[-1]


def test_resolved_names_change_no_result_and_no_refusal():
    rng, resolved = np.random.default_rng(0), 0
    for _ in range(rounds(25)):
        program, b = draw_program(rng), FoldingBuilder()
        nodes = [b.input("x", np.int64, ["a", "b"]), b.input("y", np.int64, ["c", "d"])]
        try:
            for kind, first, second in program:
                nodes.append(ON_NODES[kind](b, nodes[first], nodes[second]))
            graph = b.finish({"z": nodes[-1]})
            verify(graph)
            resolved += "common_a" not in graph.binders
        except ConversionError:  # It must then fail at every size.
            graph = None
        for sizes in itertools.product([1, 2, 3], repeat=4):
            feeds = {"x": rng.integers(9, size=sizes[:2]), "y": rng.integers(9, size=sizes[2:])}
            if (wanted := on_arrays(program, list(feeds.values()))) is ...:
                continue
            try:
                got = graph and interpret(graph, feeds)["z"]
            except ConversionError:
                got = None
            assert (got is None) == (wanted is None), (program, sizes)
            np.testing.assert_array_equal(got, wanted, strict=True, err_msg=f"{program} at {sizes}")
    assert resolved
