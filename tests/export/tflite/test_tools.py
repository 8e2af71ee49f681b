"""The tools that take TFLite files further. Each test needs its tool on the path; CONTRIBUTING.md says how."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import tf2ir
from tests.export.onnx_format.harness import build
from tests.export.tflite.models import BLOCK_OPS, block, trained_with_fake_quant, two_layers
from tests.export.tflite.running import INT8, op_names
from tests.support.graphs import random_feeds

GUIDE = Path(__file__).parents[3] / "docs" / "guide.md"


def run(tool, *arguments, program=None, folder=None):
    """Run a tool, or another program of its environment."""
    if (path := shutil.which(tool)) is None:
        pytest.skip(f"{tool} is not installed")
    command = [Path(path).absolute().with_name(program or tool), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder).stdout


def float_file(folder):
    graph = build(lambda b, x: block(b, b.mul(x, 0.1), "NHWC"), [1, 8, 8, 3])
    tf2ir.save(graph, path := folder / "model.tflite")
    return graph, path


def test_vela_puts_every_op_of_a_rewritten_model_on_the_npu(tmp_path):
    tf2ir.save(tf2ir.convert(two_layers().save(tmp_path)), path := tmp_path / "again.tflite")
    assert "CPU operators = 0 " in run("vela", path, "--output-dir", tmp_path)


def test_vela_leaves_only_the_boundary_of_a_fake_quant_model_to_the_cpu(tmp_path):
    tf2ir.save(build(trained_with_fake_quant, [1, 6, 6, 2]), path := tmp_path / "model.tflite", qdq=True)
    assert "CPU operators = 2 " in run("vela", path, "--output-dir", tmp_path)


def test_arms_converter_makes_tosa_of_a_float_file(tmp_path):
    run("tosa-converter-for-tflite", float_file(tmp_path)[1], "--text", "-o", module := tmp_path / "model.mlir")
    assert {"conv2d", "depthwise_conv2d", "transpose_conv2d"} <= set(re.findall(r"tosa\.(\w+)", module.read_text()))
    assert not re.search(r'= "?tfl\.', module.read_text())


@pytest.mark.slow
def test_the_guides_recipe_quantizes_a_float_file(tmp_path):
    graph, _ = float_file(tmp_path)
    samples = [random_feeds(graph, seed) for seed in range(8)]
    np.save(tmp_path / "images.npy", np.concatenate([feeds["x0"] for feeds in samples]))
    (recipe,) = re.findall(r"```py\n([^`]*ai_edge_quantizer[^`]*)```", GUIDE.read_text(encoding="utf-8"))
    run("aeq", "-c", recipe.replace("image:0", "x0"), program="python", folder=tmp_path)
    model = schema.ModelT.InitFromPackedBuf((path := tmp_path / "model_int8.tflite").read_bytes())
    main = model.subgraphs[0]
    assert op_names(model) == ["MUL", *BLOCK_OPS]
    x, y = (main.tensors[index] for index in (*main.inputs, *main.outputs))
    assert (x.type, y.type) == (INT8, INT8)
    fed = np.rint(samples[0]["x0"] / x.quantization.scale + x.quantization.zeroPoint).astype(np.int8)
    found = Interpreter(str(path)).get_signature_runner()(x0=fed)["y0"]
    error = (found - y.quantization.zeroPoint) * y.quantization.scale - tf2ir.run(graph, samples[0])["y0"]
    assert np.abs(error).mean() < 0.05
