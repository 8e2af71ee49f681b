"""Users can translate ops of their own, and the manual lists the built-in ones."""

import re
import runpy
import subprocess
import sys
import textwrap
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

import tf2ir
from tests.support.manual import check_generated
from tf2ir.frontend.stablehlo import translation, translators  # noqa: F401
from tf2ir.frontend.tf_graph.sources.structure import LOOP_VARIABLE, STRUCTURAL_OPS
from tf2ir.frontend.tf_graph.translators import built_in_translators, registry
from tf2ir.frontend.tflite import evaluator as lite

ROOT = Path(__file__).parents[4]
MODEL = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "%s" input: "x" %s }
"""


@pytest.fixture(autouse=True)
def _no_registered_ops(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})


@pytest.fixture
def run(tmp_path):
    def run(op, attributes="", outputs=("y",)):
        (tmp_path / "model.pbtxt").write_text(MODEL % (op, attributes))
        graph = tf2ir.convert(tmp_path / "model.pbtxt", {"x": ["n"]}, outputs)
        return [y.tolist() for y in tf2ir.run(graph, {"x": np.float32([1, -2])}).values()]

    return run


def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples/custom_op.py"))  # it checks its own values
    assert "normalized:0" in capsys.readouterr().out


def test_an_op_with_several_outputs_and_attributes(run):
    @tf2ir.register_op("Affine")
    def affine(builder, node, inputs):
        shift = builder.constant(node.tensor("shift"))
        return tuple(builder.add(builder.mul(inputs[0], factor), shift) for factor in node.numbers("factors"))

    attributes = """
        attr { key: "factors" value { list { f: 2 f: 10 } } }
        attr { key: "shift" value { tensor { dtype: DT_FLOAT float_val: 0.5 } } }"""
    assert run("Affine", attributes, ["y:1", "y:0"]) == [[10.5, -19.5], [2.5, -3.5]]


def test_a_registered_op_takes_the_place_of_a_built_in_one(run):
    assert run("Relu") == [[1, 0]]
    tf2ir.register_op("Relu")(lambda builder, node, inputs: builder.mul(inputs[0], 3))
    assert run("Relu") == [[3, -6]]


def test_an_unread_attribute_is_an_error(run):
    tf2ir.register_op("Same")(lambda builder, node, inputs: inputs[0])
    with pytest.raises(tf2ir.ConversionError, match=r"'y'.*'mode'.*node\.ignore"):
        run("Same", 'attr { key: "mode" value { i: 1 } }')


def test_a_translator_must_return_values(run):
    tf2ir.register_op("Nothing")(lambda builder, node, inputs: None)
    with pytest.raises(tf2ir.ConversionError, match=r"'y'.*must return"):
        run("Nothing")


def test_the_decorator_needs_a_name():
    with pytest.raises(tf2ir.ConversionError, match="takes the name"):
        tf2ir.register_op(lambda builder, node, inputs: None)


def stablehlo_ops():
    """The reader's table also holds idioms, and a comparison for each direction."""
    known = {getattr(op, "OPERATION_NAME", "").removeprefix("stablehlo.") for op in vars(stablehlo).values()}
    return {name for name in translation.TRANSLATORS if name in known or re.search("[@.]", name)} | {"compare"}


def test_the_manual_lists_every_op():
    formats = {
        "TensorFlow and TensorFlow.js": (built_in_translators().keys() | STRUCTURAL_OPS) - {LOOP_VARIABLE},
        "TFLite": lite.TRANSLATORS.keys() | lite._CONTROL_OPS | lite._STABLEHLO_OPS,
        "StableHLO, in XlaCallModule": stablehlo_ops(),
    }
    sections = []
    for name, ops in formats.items():
        by_letter = groupby(sorted(ops, key=str.upper), key=lambda op: op[0].upper())
        lines = (textwrap.fill(" ".join(group), 112, subsequent_indent="  ") for _, group in by_letter)
        sections.append("\n".join([f"### {name}", "", "```text", *lines, "```"]))
    check_generated("ops.md", "tests/frontend/tf_graph/translators/test_registry.py", "\n\n".join(sections))


def test_a_graph_def_does_not_import_the_readers_of_other_formats(small_model):
    code = "import sys, tf2ir; tf2ir.convert('model.pb'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert "translators.convolutions" in loaded
    for module in ("sources.tfjs", "sources.keras_models", "frontend.stablehlo"):
        assert module not in loaded
