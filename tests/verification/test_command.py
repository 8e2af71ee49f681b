"""`tf2ir verify` and `tf2ir convert --verify`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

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
    def save(graph, path, **options):
        saved.append(options)
        sound(graph, path, **options)

    saved, sound = [], backends.save
    monkeypatch.setattr(backends, "save", save)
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
