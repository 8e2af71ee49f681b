"""A TFLite file is compared with LiteRT's reference kernels, to the bit."""

import json

import numpy as np
import pytest

import tf2ir
from tests.support.commands import tf2ir_command
from tests.verification.networks import blame
from tests.verification.tflite_models import two_layers
from tf2ir.export.exporters import EXPORTERS
from tf2ir.runtime import fast


def off_by(monkeypatch, steps):
    """In one cell of each result of ONNX Runtime."""

    def run(path, feeds, outputs):
        results = sound.run(path, feeds, outputs)
        for result in results:
            result.flat[np.abs(result.astype(int)).argmin()] += steps
        return results

    sound = EXPORTERS[".onnx"]
    monkeypatch.setitem(EXPORTERS, ".onnx", sound._replace(run=run))


def test_onnx_is_compared_in_steps(tmp_path, monkeypatch):
    path = two_layers().save(tmp_path)
    report = tf2ir.verify(path)
    assert (report.ok, report.warnings) == (True, [])
    assert [(x.name, x.own_error, x.onnx_steps <= 1) for x in report.layers] == [
        ("first", 0, True),
        ("second", 0, True),
    ]
    assert "matches LiteRT" in str(report)
    off_by(monkeypatch, 4)
    report = tf2ir.verify(path)
    assert blame(report) == ("first", "onnx")
    assert "4 steps at most on ONNX Runtime" in str(report.first_fault)


def test_one_wrong_element_on_numpy_is_a_fault(tmp_path, monkeypatch):
    def run(graph, feeds):
        results = {name: x.copy() for name, x in sound(graph, feeds).items()}
        list(results.values())[-1].flat[0] ^= 1
        return results

    sound = fast.run
    monkeypatch.setattr(fast, "run", run)
    report = tf2ir.verify(two_layers().save(tmp_path))
    assert blame(report) == ("second", "runtime")
    assert report.first_fault.own_error < report.tolerance


def test_a_float_model_is_not_compared_with_integers(tmp_path):
    with pytest.raises(tf2ir.ConversionError, match="verify it without dequantize=True"):
        tf2ir.verify(two_layers().save(tmp_path), dequantize=True)


def test_inspect_shows_the_levels_and_cuts_off_a_custom_op(tmp_path):
    path = two_layers(custom=True).save(tmp_path)
    report = tf2ir_command("inspect", path).out
    assert "x  int8 [512, 24], scale 0.5, zero point -3" in report
    assert "to   second  int8 [512, 24], scale 32, zero point 5" in report
    found = json.loads(tf2ir_command("inspect", path, "--json", "--html", tmp_path / "page.html").out)
    assert found["inputs"][0]["levels"] == {"scales": [0.5], "zero_points": [-3], "axis": None}
    assert found["suggestion"]["filled_command"].endswith("--outputs second")
    assert (found["stored_parameters"], found["converted"]["multiply_adds"]) == (2 * 24 * 24, 2 * 512 * 24 * 24)
    assert "int8 [24, 24], scale 0.02, zero point 0" in (tmp_path / "page.html").read_text()
