"""The option `target`, from the API, the command and `verify`."""

import numpy as np
import onnx
import pytest

import tf2ir
from tests.export.onnx_format.harness import build, check, op_types, weights
from tests.support.commands import tf2ir_command
from tf2ir.export import engines
from tf2ir.export.exporters import EXPORTERS
from tf2ir.export.onnx_format.workarounds import ENGINES, workarounds_of
from tf2ir.ir import Window


@pytest.fixture
def model(tmp_path):
    conv = build(lambda b, x: b.conv(x, weights(b, 3, 3, 2, 4), Window.of(2)), [1, 5, 5, 2])
    tf2ir.save(conv, tmp_path / "model.pb")
    return tmp_path / "model.pb"


@pytest.mark.parametrize("target", ENGINES)
def test_a_target_has_only_its_own_workarounds(target):
    assert {x.engine for x in workarounds_of(target)} <= {ENGINES[target].name}


def test_the_standard_takes_an_op_that_onnx_runtime_lacks(tmp_path):
    graph = build(lambda b, x: b.elementwise("erf", x), ("float64", [3]))
    assert "Erf" not in op_types(tf2ir.to_onnx(graph, target="onnxruntime"))
    assert op_types(tf2ir.to_onnx(graph, target="standard")) == ["Erf"]
    tf2ir.save(graph, tmp_path / "model.tfir")
    assert tf2ir_command("convert", tmp_path / "model.tfir", "-o", tmp_path / "m.onnx", "--target", "standard")[0] == 0
    assert op_types(onnx.load(tmp_path / "m.onnx")) == ["Erf"]


@pytest.mark.parametrize("command", [["convert", "-o", "m.onnx"], ["verify"]])
def test_an_unknown_target_is_refused_with_the_choices(command, model, monkeypatch):
    monkeypatch.chdir(model.parent)
    status, _, err = tf2ir_command(command[0], model, *command[1:], "--target", "rs6")
    assert status == 2
    assert "there is no target 'rs6'; choose one of onnxruntime, openvino" in err
    assert not (model.parent / "m.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize("target", ["openvino", "opencv", "tract"])
def test_verify_runs_the_file_on_the_engine_of_its_target(target, model, monkeypatch):
    monkeypatch.setattr(engines, "onnxruntime", None)
    report = tf2ir.verify(model, target=target)
    assert (report.ok, report.warnings) == (True, [])
    assert report.runs[0].outputs[0].onnx_error < 1e-5
    assert f"on {ENGINES[target].name}" in str(report)


def test_verify_says_that_an_engine_is_not_installed(model, monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    status, out, _ = tf2ir_command("verify", model, "--target", "opencv")
    assert status == 0
    assert "was not checked: its engine is not installed: pip install opencv-python-headless" in out


@pytest.mark.parametrize("opset", [11, 22, 28])
def test_onnx_runtime_takes_what_makes_the_other_engines_refuse(opset):
    model = check(build(lambda b, x: b.elementwise("equal", x, 3), ("uint32", [9])), opset=opset)
    assert {"Compress", "ReverseSequence", "MaxUnpool"} <= set(op_types(model))


def test_a_target_refuses_what_its_engine_would_get_wrong():
    graph = build(lambda b, x: b.mul(x, 2654435761), ("int64", [3]))
    with pytest.raises(tf2ir.ConversionError, match="integers of more than 32 bits, which OpenVINO gets wrong"):
        tf2ir.to_onnx(graph, target="openvino")


def test_an_index_is_not_taken_for_a_wide_integer():
    def make(b, x, image):
        return b.gather(x, b.add(b.mul(b.cast(image, np.int64), 640 * 640), 5), 0)

    assert "Compress" not in op_types(tf2ir.to_onnx(build(make, ["n"], ("int32", [3]))))


def test_an_error_of_the_engine_is_one_line(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"no model")
    with pytest.raises(engines.Rejected, match=r"^[^\n]+$"):
        EXPORTERS[".onnx"].for_target("tract").run(tmp_path / "m.onnx", {"x": np.zeros(1)}, ["y"])
