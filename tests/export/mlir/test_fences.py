"""Neighbours that IREE merges wrongly."""

import numpy as np
import pytest

from tests.export.mlir.cases import Cases
from tests.export.mlir.running import assert_runs_as_the_runtime, in_both_dialects
from tests.support.effort import rounds
from tf2ir.ir import Window, ops

pytestmark = pytest.mark.slow

SEEDS = range(rounds(1))
STEPS = {
    "relu": lambda c, x: c.elementwise("relu", x),
    "times_one": lambda c, x: c.mul(x, 1),
    "swap": lambda c, x: c.transpose(x, [0, 2, 1, 3]),
    "pad": lambda c, x: c.pad(x, [(0, 0), (1, 0), (1, 1), (0, 0)], value=2),
    "mirror": lambda c, x: c.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)], "symmetric"),
    "stack": lambda c, x: c.concat([c.fed(x.dtype, [x.shape[0], 2, *x.shape[2:]]), x], 1),
    "join": lambda c, x: c.concat([x, c.fed(x.dtype, [*x.shape[:3], 2])], 3),
    "step": lambda c, x: c.slice(x, [0, 0, 0, 0], [1, *x.shape[1:3], (x.shape[3] + 1) // 2], [1, 1, 1, 2]),
    "back": lambda c, x: c.slice_axis(c.slice_axis(x, 0, 0, 1), 3, x.shape[3] - 1, (x.shape[3] + 1) // 2, -2),
    "gather": lambda c, x: c.gather(x, c.given([x.shape[2] - 1, 0, 0], "int32"), 2),
    "pool": lambda c, x: c.apply(ops.Pool("max", (2, 2), Window.of(2, [2, 2], [(0, 1), (1, 1)]), "NHWC"), x),
    "transposed": lambda c, x: c.conv(
        x, c.constant(c.random(x.dtype, [2, 2, x.shape[3], 2])), Window.of(2, None, [(1, 1), (1, 0)], None, [2, 2])
    ),
}


def add_chain(c, chain, batch=2, dtype="float32"):
    x = c.fed(dtype, [batch, 5, 6, 4])
    for step in chain.split():
        x = STEPS[step](c, x)
    c.case(f"{len(c.outputs)}: {chain} on {x.type}", x)


@in_both_dialects
def test_known_clashes(dialect):
    c = Cases()
    for chain in ("pad times_one transposed", "stack transposed", "relu pad pool", "back", "step gather"):
        add_chain(c, chain, batch=2 if "back" in chain or "step" in chain else 1)
    for narrow in ("int8", "uint8"):
        rows, weights = c.cast(c.fed(narrow, ["n", 3]), "int32"), c.constant(c.random("int8", [3, 2]), "int32")
        c.case(f"dense on {narrow}", c.dot(rows, weights))
    assert_runs_as_the_runtime(c.graph(), dialect, c.feeds(n=3))


def test_a_window_of_one_element_leaves_its_data_whole():
    c, window = Cases(), Window.of(2, [3, 2])
    kernel = c.constant(c.random("float32", [1, 1, 1, 4]))
    for name in ("pool", "conv"):
        x = c.elementwise("tanh", c.gather(c.fed("float32", ["n", "h", "w", 4]), c.given([2, 0, 1, 1, 0], "int32"), 1))
        c.case(
            name,
            c.conv(x, kernel, window, groups=4)
            if name == "conv"
            else c.apply(ops.Pool("max", (1, 1), window, "NHWC"), x),
        )
        c.case(f"beside the {name}", c.mul(x, kernel))
    assert_runs_as_the_runtime(c.graph(), "linalg", c.feeds(n=2, h=3, w=5))


@in_both_dialects
@pytest.mark.parametrize("seed", SEEDS)
def test_random_chains(dialect, seed):
    c = Cases(seed)
    for _ in range(3):
        chain = " ".join(c.rng.choice(list(STEPS), 4))
        add_chain(c, chain, c.pick([1, 2, "n"]), c.pick([np.float32, np.float32, np.uint8, np.int32]))
    assert_runs_as_the_runtime(c.graph(), dialect, c.feeds(n=3))
