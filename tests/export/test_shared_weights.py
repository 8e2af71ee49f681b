"""A weight that several bodies read is stored once, in every format."""

import numpy as np
import pytest

import tf2ir
from tests.back_ends.table import BACK_ENDS
from tests.support.graphs import assert_close
from tf2ir.ir import Builder
from tf2ir.ir.scan import scan
from tf2ir.ir.shared_weights import ArrayKeys

SIDE = 128
RNG = np.random.default_rng(0)
EVERYWHERE, ONLY_INSIDE = (RNG.normal(size=(SIDE, SIDE)).astype(np.float32) / 12 for _ in range(2))
NEARLY = EVERYWHERE.copy()
NEARLY[5, 7] += 1


def layer(b, x, weights):
    """Each use has a copy of its own, as after a scale is folded into it."""
    return b.elementwise("tanh", b.dot(x, b.constant(weights.copy())))


def branch_body(b, weights):
    inner = b.body()
    x = inner.input("x", np.float32, [2, SIDE])
    return inner.finish({"y": x if weights is None else layer(inner, x, weights)})


def decoder():
    """Three distinct weights in seven places: around two loops, in both, and in one branch inside the first."""
    b = Builder()
    x, flag = b.input("x", np.float32, [2, SIDE]), b.input("flag", bool, [])

    def first_step(inner, h):
        (h,) = inner.branch(flag, branch_body(inner, EVERYWHERE), branch_body(inner, None), [h])
        return [layer(inner, h, ONLY_INSIDE)]

    def second_step(inner, h):
        return [layer(inner, layer(inner, layer(inner, h, ONLY_INSIDE), NEARLY), EVERYWHERE)]

    (h,) = scan(b, first_step, [layer(b, x, EVERYWHERE)], length=2)
    (h,) = scan(b, second_step, [h], length=2)
    return b.finish({"y": layer(b, h, EVERYWHERE)})


def expected(x, flag):
    first = [EVERYWHERE, ONLY_INSIDE] if flag else [ONLY_INSIDE]
    for weights in [EVERYWHERE, *first * 2, *[ONLY_INSIDE, NEARLY, EVERYWHERE] * 2, EVERYWHERE]:
        x = np.tanh(x @ weights)
    return x


FORMATS = ["tfir", "onnx_runtime", "tensorflow", "litert"]
SLOW_FORMATS = [pytest.param(name, marks=pytest.mark.slow) for name in ("iree_stablehlo", "iree_linalg")]


@pytest.mark.parametrize("name", [*FORMATS, *SLOW_FORMATS])
def test_a_weight_is_stored_once(name, tmp_path):
    back_end = BACK_ENDS[name]
    path = tmp_path / f"model{back_end.suffix}"
    tf2ir.save(decoder(), path, **back_end.options)
    characters_per_byte = 2 if back_end.suffix == ".mlir" else 1
    assert path.stat().st_size // (EVERYWHERE.nbytes * characters_per_byte) == 3
    port = ":0" if back_end.suffix == ".pb" else ""
    run, x = back_end.load(path, [f"y{port}"]), RNG.normal(size=(2, SIDE)).astype(np.float32)
    for flag in (True, False):
        assert_close(run({f"x{port}": x, f"flag{port}": np.array(flag)})[0], expected(x, flag), 1e-4)


def test_arrays_have_one_key_only_if_all_their_bits_agree():
    zeros = np.zeros((64, 64), np.float32)
    negative_zero, with_nan = zeros.copy(), zeros.copy()
    negative_zero[3, 3], with_nan[3, 3] = -0.0, np.nan
    distinct = [zeros, negative_zero, with_nan, zeros.view(np.int32), zeros.reshape(-1), EVERYWHERE, EVERYWHERE.T]
    key_of = ArrayKeys()
    keys = [key_of(array) for array in distinct]
    assert len(set(keys)) == len(distinct)
    assert [key_of(np.array(array, order="F")) for array in distinct] == keys
