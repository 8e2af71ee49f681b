"""An exporter and a workaround are each added in one place."""

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import build, check, op_types
from tf2ir.cli.main import main
from tf2ir.export.exporters import EXPORTERS, Exporter
from tf2ir.export.files import Written
from tf2ir.export.onnx_format.targets import onnx_target
from tf2ir.export.onnx_format.workarounds import ENGINES
from tf2ir.export.target_ops import op_name
from tf2ir.ir import parse
from tf2ir.passes.decompose import Engine, Rule, Target, lower
from tf2ir.runtime.reference import interpret


@pytest.mark.parametrize("is_right", [True, False])
def test_the_api_the_command_and_verify_know_a_new_exporter(is_right, monkeypatch, tmp_path, capsys):
    import tensorflow as tf

    rules = [Rule("relu", lambda b, op, result, x: b.elementwise("max", x, 0 if is_right else 0.5))]
    toy = Target("the toy", has=lambda node: node.kind == "max", rules=rules)

    def write(graph, path):
        path.write_text(str(lowered := lower(graph, toy)))
        return Written.of(lowered, [path])

    def run(path, feeds, outputs):
        return list(interpret(parse(path.read_text()), feeds).values())

    monkeypatch.setitem(EXPORTERS, ".toy", Exporter("Toy", (), write, "the toy engine", run))
    monkeypatch.chdir(tmp_path)
    with tf.Graph().as_default() as source:
        tf.nn.relu(tf.compat.v1.placeholder(np.float32, [2, 30]))
    (tmp_path / "m.pb").write_bytes(source.as_graph_def().SerializeToString())

    tf2ir.save(tf2ir.convert("m.pb"), "api.toy")
    assert "max" in (tmp_path / "api.toy").read_text()
    assert (main(["convert", "m.pb", "-o", "m.toy", "--verify"]) == 0) == is_right
    assert ("0 on the toy engine" if is_right else "the Toy export, or the toy engine") in capsys.readouterr().out
    assert (tmp_path / "m.toy").exists() == is_right


def test_a_new_workaround_is_in_the_portable_file_and_in_its_engines_alone(monkeypatch):
    monkeypatch.setitem(ENGINES, "toy", toy := Engine("the toy", "1.0"))

    @toy.rule("neg", "`Sub` in place of `Neg`")
    def subtract_from_zero(b, op, result, x):
        """Has no Neg."""
        return b.sub(0, x)

    graph = build(lambda b, x: b.elementwise("neg", x), [3])
    assert op_types(check(graph)) == ["Sub"]
    targets = [onnx_target(target="toy"), onnx_target(target="tract"), onnx_target().without(["subtract_from_zero"])]
    assert [op_name(lower(graph, target).outputs["y0"]) for target in targets] == ["Sub", "Neg", "Neg"]
