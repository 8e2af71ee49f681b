"""`tf2ir verify` and `tf2ir convert --verify`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.support.commands import tf2ir_command
from tests.verification import networks
from tests.verification.networks import alter, frozen, numbers, three_convs
from tf2ir.verification import backends


@pytest.fixture(autouse=True)
def _model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(three_convs)


def write(function):
    Path("model.pb").write_bytes(frozen(function, [1, None, None, 3]).SerializeToString())


def test_a_pipe_gets_the_report_and_no_logs():
    noisy = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_ENABLE_ONEDNN_OPTS": "1"}
    command = [sys.executable, "-m", "tf2ir", "verify", "model.pb", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env=noisy, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert (report["ok"], report["first_fault"], len(report["runs"])) == (True, None, 2)
    assert [layer["name"] for layer in report["layers"] if layer["op"] == "Conv2D"] == ["first", "middle", "last"]


def test_a_fault_is_shown_with_its_op_and_attributes(monkeypatch):
    networks.in_translator(monkeypatch, networks.lost_dilation)
    status, out, err = tf2ir_command("verify", "model.pb")
    assert (status, err) == (1, "")
    for text in ("FAULT    first at middle (Conv2D)", "dilations=[1, 1, 2, 1]", "the translation of this op"):
        assert text in out


def test_an_infinite_error_is_valid_json(monkeypatch):
    alter(monkeypatch, "Conv2D", lambda b, x: b.mul(x, np.nan))
    status, out, _ = tf2ir_command("verify", "model.pb", "--json")
    assert (status, json.loads(out, parse_constant=pytest.fail)["first_fault"]["own_error"]) == (1, "inf")


def test_a_feed_and_a_page():
    np.save("image.npy", numbers(1, 7, 8, 3))
    status, out, _ = tf2ir_command("verify", "model.pb", "--feed", "image.npy", "--html", "page.html")
    assert (status, out.splitlines()[0]) == (0, "inputs   x:0 [1, 7, 8, 3]")
    assert "middle" in Path("page.html").read_text(encoding="utf-8")


def test_convert_verifies_the_file_that_was_asked_for(monkeypatch):
    def write(graph, path, options):
        saved.append(options)
        return sound(graph, path, options)

    saved, sound = [], backends.write
    monkeypatch.setattr(backends, "write", write)
    flags = "--inputs-as-nchw", "x", "--outputs-as-nchw", "y", "--opset", 13
    status, out, _ = tf2ir_command("convert", "model.pb", "-o", "model.onnx", "--verify", *flags)
    assert (status, Path("model.onnx").exists()) == (0, True)
    assert "on ONNX Runtime" in out
    assert saved == [{"opset": 13, "inputs_as_nchw": ["x:0"], "outputs_as_nchw": ["y:0"]}, {"opset": 13}] * 2


def test_convert_keeps_the_old_file_after_a_fault(monkeypatch):
    networks.in_onnx(monkeypatch, networks.swapped_pads)
    Path("model.onnx").write_text("old")
    status, out, err = tf2ir_command("convert", "model.pb", "-o", "model.onnx", "--verify")
    assert (status, Path("model.onnx").read_text()) == (1, "old")
    assert "first at middle" in out
    assert "was not written" in err
    assert tf2ir_command("convert", "model.pb", "-o", "model.tfir", "--verify").status == 0


@pytest.mark.parametrize("flags", [("-o", "m.pb"), ("-o", "m.tfir", "--output_frozen_graph", "m.pb")], ids=str)
def test_convert_runs_a_graph_def_in_tensorflow(monkeypatch, flags):
    def write(graph, path, options):
        written = sound(graph, path, options)
        path.write_bytes(path.read_bytes().replace(b"\x12\x04Tanh", b"\x12\x04Atan"))  # The op, not the name.
        return written

    Path("model.pb").write_bytes(frozen(lambda x: tf.exp(tf.tanh(x, "tanh"))).SerializeToString())
    status, out, _ = tf2ir_command("convert", "model.pb", "--verify", *flags)
    assert (status, "on TensorFlow" in out) == (0, True)
    Path("m.pb").unlink()
    sound = backends.write
    monkeypatch.setattr(backends, "write", write)
    status, out, _ = tf2ir_command("convert", "model.pb", "--verify", *flags)
    assert (status, Path("m.pb").exists()) == (1, False)
    assert "first at tanh" in out
    assert "the GraphDef export" in out


def test_convert_runs_a_channels_first_graph_def():
    Path("model.pb").write_bytes(frozen(three_convs).SerializeToString())
    flags = "--layout", "nchw", "--inputs-as-nchw", "x"
    status, out, _ = tf2ir_command("convert", "model.pb", "-o", "m.pb", "--verify", *flags)
    assert (status, "on TensorFlow" in out, "warning" in out) == (0, True, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("convert model.pb -o m.onnx --layout nhwc", "leave out --layout"),
        ("verify model.pb --feed x.npy --mean 128", "--mean applies only to an image"),
        ("verify model.pb --bgr", "--bgr applies only to an image"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(arguments, message):
    np.save("x.npy", numbers(1, 7, 8, 3))
    status, _, err = tf2ir_command(*arguments.split())
    assert (status, Path("m.onnx").exists()) == (2, False)
    assert message in err


def test_convert_writes_nothing_unproven():
    write(lambda x: tf.nn.relu(-x * x))
    status, _, err = tf2ir_command("convert", "model.pb", "-o", "model.onnx", "--verify")
    assert (status, Path("model.onnx").exists()) == (1, False)
    assert "random inputs cannot show" in err


def test_without_tensorflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    status, out, err = tf2ir_command("verify", "model.pb")
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert "pip install" in err
    assert "[tensorflow]" in err


def test_without_onnx_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, out, _ = tf2ir_command("verify", "model.pb")
    assert status == 0
    assert "the ONNX export was not checked: ONNX Runtime is not installed" in out
    assert "on ONNX Runtime" not in out


def test_a_converted_file_is_refused():
    tf2ir_command("convert", "model.pb", "-o", "model.tfir")
    status, _, err = tf2ir_command("verify", "model.tfir")
    assert status == 1
    assert "holds no TensorFlow model" in err


def test_without_iree(monkeypatch):
    monkeypatch.setitem(sys.modules, "iree.compiler", None)
    status, out, _ = tf2ir_command("verify", "model.pb", "--dialect", "linalg")
    assert status == 0
    assert "the MLIR export was not checked: IREE is not installed" in out


def test_python_takes_every_option_of_convert(small_model):
    image = np.load("image.npy")
    report = tf2ir.verify("model.pb", {"photo": image}, rename_inputs=["photo"], use_graph_names=True)
    assert report.ok
    assert report.runs[0].inputs == {"image:0": image.shape}
