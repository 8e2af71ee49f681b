"""Guards, refusals, names and files."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import iree.compiler.ir
import numpy as np
import pytest

import tf2ir
from tests.export.mlir.cases import Cases
from tests.export.mlir.running import assert_runs_as_the_runtime, in_both_dialects
from tests.support.commands import tf2ir_command
from tf2ir.ir import Origin, Window, ops, symbol

HOSTILE = 'a") loc("b\\22 }\n// é\0 %0 {x} \U0001f600\\'


@in_both_dialects
def test_a_size_that_breaks_a_guard_fails_at_run_time(dialect):
    c = Cases()
    x, y, z = (c.fed("float32", [size, 2]) for size in ("n", "m", "n"))
    c.origin = Origin((HOSTILE,))
    c.guards.at_least(symbol("n"), 2, "two rows")
    c.case("y", c.add(c.add(x, y), z))
    good = c.feeds(n=3, m=3)
    run = assert_runs_as_the_runtime(c.graph(), dialect, good)
    for feeds, message in [
        (c.feeds(n=3, m=4), "must satisfy n == m"),
        (c.feeds(n=1, m=1), "must satisfy n >= 2"),
        (good | {"x2": good["x2"][:2]}, "axis 0 of x2 must have the size n"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            run(feeds)


def test_data_that_is_too_small_fails_instead_of_being_read_past_its_end():
    c = Cases()
    x = c.fed("float32", [1, "h", 1])
    c.case("conv", c.conv(x, c.constant(c.random("float32", [4, 1, 1]))))
    c.case("slice", c.slice_axis(x, 1, 3, 2))
    run = assert_runs_as_the_runtime(c.graph(), "linalg", c.feeds(h=5))
    for height, message in [(2, "too small for axis 1 of a conv"), (4, "a slice must stay inside")]:
        with pytest.raises(RuntimeError, match=message):
            run(c.feeds(h=height))


@in_both_dialects
def test_names_stay_text(dialect):
    c = Cases()
    x = c.input(HOSTILE, "float32", [HOSTILE, 2])
    for names in [(HOSTILE,), (HOSTILE, "second")]:
        c.origin = Origin(names)
        x = c.elementwise("tanh", x)
    c.case(f"{HOSTILE}!", x)
    text = tf2ir.to_mlir(c.graph(), dialect)
    assert text.isascii()
    with iree.compiler.ir.Context():
        module = iree.compiler.ir.Module.parse(text)
        (main,) = module.body.operations
        names = [main.attributes[key][0]["tf2ir.name"].value for key in ("arg_attrs", "res_attrs")]
        assert names == [HOSTILE, f"{HOSTILE}!"]
        locations = [op.location for op in main.regions[0].blocks[0].operations]
        first, second = map(iree.compiler.ir.Location.name, (HOSTILE, "second"))
        assert first in locations
        assert iree.compiler.ir.Location.fused([first, second]) in locations


@in_both_dialects
def test_weights_are_hex_in_row_major_order(dialect):
    c = Cases()
    weights = c.random("float32", [1100, 1000]).T  # more than one piece of text
    c.case("y", c.dot(c.fed("float32", [1, 1000]), c.constant(weights)))
    assert f'dense<"0x{weights.astype("<f4").tobytes().hex()}">' in tf2ir.to_mlir(c.graph(), dialect)


@pytest.mark.parametrize("kind", ["conv", "pool"])
def test_stablehlo_refuses_an_unknown_height_with_inputs_that_work(kind, tmp_path):
    c = Cases()
    x = c.input("it's:0", "float32", ["n", "h", "w", 2])
    c.origin = Origin(("layer",))
    c.guards.equal(symbol("h") % 2, 1, "an odd height")
    pool = ops.Pool("max", (2, 2), Window.of(2), "NHWC")
    c.case("y", c.apply(pool, x) if kind == "pool" else c.conv(x, c.constant(c.random("float32", [3, 3, 2, 2]))))
    tf2ir.save(c.graph(), tmp_path / "m.tfir")
    command = ["convert", tmp_path / "m.tfir", "-o", tmp_path / "m.mlir"]
    refusal = tf2ir_command(*command)
    assert refusal.status == 1
    assert re.search(f"{kind} 'layer'.*: in StableHLO only the batch.*linalg", refusal.err)
    assert not (tmp_path / "m.mlir").exists()
    assert tf2ir_command(*command, *shlex.split(re.search("--inputs .*", refusal.err)[0])).status == 0
    assert "tensor<1x225x225x2xf32>" in (tmp_path / "m.mlir").read_text()


@in_both_dialects
def test_a_constant_index_outside_its_axis_is_refused(dialect):
    c = Cases()
    c.case("y", c.gather(c.fed("float32", [3]), c.constant([0, 3]), 0))
    with pytest.raises(tf2ir.ConversionError, match="read at index 3"):
        tf2ir.to_mlir(c.graph(), dialect)


def test_wrong_calls():
    c = Cases()
    c.case("y", c.fed("float32", [1]))
    with pytest.raises(tf2ir.ConversionError, match="'stablehlo' or 'linalg', not 'tosa'"):
        tf2ir.to_mlir(c.graph(), "tosa")
    with pytest.raises(tf2ir.ConversionError, match="not from a str"):
        tf2ir.to_mlir("model.pb")


def test_the_command_writes_both_dialects_without_an_mlir_package(small_model):
    script = """
import sys
sys.modules.update(iree=None, jaxlib=None, mlir=None, tensorflow=None)
from tf2ir.cli.main import main
assert main(["convert", "model.pb", "-o", "stablehlo.mlir"]) == 0
assert main(["convert", "model.pb", "-o", "linalg.mlir", "--dialect", "linalg"]) == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    for dialect in ("stablehlo", "linalg"):
        text = Path(f"{dialect}.mlir").read_text()
        assert text == tf2ir.to_mlir(tf2ir.convert("model.pb"), dialect)
        assert re.search(rf'{dialect}.conv.* loc\(fused\[.*"stem".*\]\)', text)


def test_the_example_gives_tensorflows_scores(small_model, small_model_scores):
    subprocess.run([sys.executable, Path(__file__).parents[3] / "examples/to_iree.py"], check=True)
    np.testing.assert_allclose(np.load("scores.npy"), small_model_scores, atol=1e-6)
