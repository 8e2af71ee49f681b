import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import tf2ir
from tests.support.commands import tf2ir_command
from tests.support.graphs import assert_close
from tf2ir.cli.main import COMMANDS
from tf2ir.cli.tf2onnx_flags import REFUSED

pytestmark = pytest.mark.usefixtures("small_model")


def test_convert_gives_tensorflows_numbers_and_a_summary(small_model_scores):
    status, out, err = tf2ir_command("convert", "model.pb", "-o", "é out.ONNX")
    assert (status, err) == (0, "")
    assert out.splitlines()[:2] == [
        "inputs   image:0  float32 [batch, 32, 32, 3]",
        "outputs  scores:0  float32 [batch, 10]",
    ]
    assert "2 Conv" in out
    assert f"wrote    é out.ONNX, {Path('é out.ONNX').stat().st_size / 1000:.1f} kB" in out
    (scores,) = onnxruntime.InferenceSession("é out.ONNX").run(["scores:0"], {"image:0": np.load("image.npy")})
    assert_close(scores, small_model_scores)


@pytest.mark.parametrize("nchw_name", ["image:0", "pixels"])
def test_a_tf2onnx_command_line_works(nchw_name, small_model_scores):
    line = (
        "--graphdef model.pb --output m.onnx --inputs image:0[-1,32,32,3] --outputs logits:0,scores:0 --opset 15 "
        f"--rename-inputs pixels --rename-outputs raw,soft --inputs-as-nchw {nchw_name} --large_model --verbose"
    )
    status, out, err = tf2ir_command("convert", *line.split())
    assert status == 0
    assert "Transpose" not in out
    assert "converting model.pb" in err
    session = onnxruntime.InferenceSession("m.onnx")
    assert [output.name for output in session.get_outputs()] == ["raw", "soft"]
    assert_close(session.run(["soft"], {"pixels": np.load("image.npy").transpose(0, 3, 1, 2)})[0], small_model_scores)


@pytest.mark.parametrize("flag", REFUSED)
def test_other_tf2onnx_flags_are_refused_by_name(flag):
    status, _, err = tf2ir_command("convert", "model.pb", "-o", "m.onnx", flag, "value")
    assert (status, err) == (2, f"tf2ir: error: {flag} is not supported: {REFUSED[flag]}\n")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("-o old.onnx", 2, "name a model"),
        ("model.pb --graphdef model.pbtxt -o old.onnx", 2, "name one model"),
        ("model.pb", 2, "-o model.onnx"),
        ("model.pb -o old.bin", 2, "end its name in .onnx, .mlir, .tfir"),
        ("model.pb -o old.onnx --dialect linalg", 2, "dialect does not apply to a .onnx file"),
        ("model.pb -o old.onnx --inputs image:0[1,2", 2, "write it as 'x:0[1,h,w,3],y:0'"),
        ("model.pb -o old.onnx --inputs image:0[1,-2]", 2, "the size '-2'"),
        ("model.pb -o old.onnx --const axes", 2, "keep_prob=1"),
        ("model.pb -o old.onnx --const axes=many", 2, "must be a number"),
        ("model.pb -o old.onnx --rename-outputs a,b", 2, "one distinct name for each of scores:0"),
        ("missing.pb -o old.onnx", 1, "missing.pb"),
        ("model.pb -o old.onnx --outputs score", 1, "did you mean 'scores'"),
        ("model.pb -o old.onnx --outputs-as-nchw scores:0", 1, "only ranks 3 to 5"),
        ("model.pb -o missing/old.onnx", 1, "the folder missing does not exist"),
    ],
)
def test_a_refusal_is_one_message_and_leaves_the_old_output(line, status, message):
    Path("old.onnx").write_text("old")
    before = sorted(os.listdir())
    outcome = tf2ir_command("convert", *line.split())
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
    assert (sorted(os.listdir()), Path("old.onnx").read_text()) == (before, "old")


@pytest.mark.parametrize("suffix", ["onnx", "mlir", "tfir"])
def test_a_full_disk_leaves_the_old_output(suffix):
    resource = pytest.importorskip("resource")
    Path(f"old.{suffix}").write_text("old")
    before = sorted(os.listdir())
    done = subprocess.run(
        [sys.executable, "-B", "-m", "tf2ir", "convert", "model.pb", "-o", f"old.{suffix}"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert done.returncode == 1
    assert done.stderr.startswith(f"tf2ir: error: cannot write old.{suffix}: File too large")
    assert (sorted(os.listdir()), Path(f"old.{suffix}").read_text()) == (before, "old")


def test_const_takes_lists_and_files():
    np.save("features.npy", np.zeros((1, 16), np.float32))
    assert tf2ir_command("convert", "model.pb", "-o", "a.tfir", "--const", "axes=[2,1]", "--layout", "NHWC").status == 0
    assert {node.op.layout for node in tf2ir.load("a.tfir").nodes if node.kind == "conv"} == {"NHWC"}
    tf2ir_command("convert", "model.pb", "-o", "b.tfir", "--const", "features=features.npy", "--outputs", "scores")
    assert_close(tf2ir.run(tf2ir.load("b.tfir"), {})["scores"], np.full((1, 10), 0.1))


def test_a_tfir_file_is_a_model_whose_sizes_and_outputs_can_still_be_chosen(small_model_scores):
    tf2ir_command("convert", "model.pb", "-o", "m.tfir")
    flags = ["--inputs", "image[1,32,32,3]", "--outputs", "features:0,scores"]
    status, out, _ = tf2ir_command("convert", "m.tfir", "-o", "m.onnx", *flags)
    assert status == 0
    assert "features:0  float32 [1, 16]" in out
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"image": np.load("image.npy")})
    assert_close(scores, small_model_scores)
    assert "does not fit" in tf2ir_command("convert", "m.tfir", "-o", "m.onnx", "--inputs", "image[1,9,9,3]").err
    assert "would replace the model" in tf2ir_command("convert", "m.tfir", "-o", "m.tfir").err


def test_converting_and_running_import_neither_tensorflow_nor_onnx():
    script = (
        "import sys; from tf2ir.cli.main import main; "
        "assert main('convert model.pb -o m.onnx'.split()) == main('run model.pb --feed image.npy'.split()) == 0; "
        "sys.exit(' '.join({'tensorflow', 'onnx', 'keras'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_help_shows_examples_and_version_the_version():
    for command in COMMANDS:
        assert f"examples:\n  tf2ir {command} " in tf2ir_command(command, "--help").out
    assert tf2ir_command("--version") == (0, f"tf2ir {tf2ir.__version__}\n", "")
    assert tf2ir_command().status == 2


def test_control_characters_in_a_name_do_not_reach_the_terminal():
    out = tf2ir_command("convert", "model.pb", "-o", "m.onnx", "--rename-outputs", "\x1b[2Jy").out
    assert "outputs  \\x1b[2Jy" in out


def test_renaming_a_saved_models_keys_follows_tf2onnx_and_is_shown():
    import tensorflow as tf

    module, spec = tf.Module(), tf.TensorSpec([])
    module.f = tf.function(lambda x9, x10: {"dense_9": x9 + 9, "dense_10": x10 + 10}, [spec, spec], autograph=False)
    tf.saved_model.save(module, "saved")
    flags = ["--rename-inputs", "p,q", "--rename-outputs", "a,b", "-o", "m.tfir"]
    out = tf2ir_command("convert", "--saved-model", "saved", *flags).out
    assert "renamed  x10 -> p\n         x9 -> q\nrenamed  dense_10 -> a\n         dense_9 -> b\n" in out
    assert tf2ir.run(tf2ir.load("m.tfir"), {"p": 100, "q": 200}) == {"a": 110, "b": 209}
    assert "dense_9 -> a" in tf2ir_command("convert", "saved", *flags).out


def test_a_tensorflow_2_saved_model_takes_tf2onnxs_names():
    import tensorflow as tf

    module, spec = tf.Module(), tf.TensorSpec([None, 4, 5, 3])
    module.f = tf.function(lambda a, b: {"z": a - b, "y": a * 2}, [spec, spec], autograph=False)
    tf.saved_model.save(module, "saved")
    a, b = np.random.default_rng(0).normal(size=(2, 1, 4, 5, 3)).astype("f")

    def converted(*flags):
        assert tf2ir_command("convert", "--saved-model", "saved", "-o", "m.tfir", *flags).err == ""
        return tf2ir.load("m.tfir")

    graph = converted("--outputs", "Identity_1:0", "--inputs", "b:0[1,4,5,3]")
    assert list(graph.inputs) == ["b:0", "a"]
    assert_close(tf2ir.run(graph, {"a": a, "b": b})["Identity_1:0"], a - b)
    assert_close(
        tf2ir.run(converted("--outputs-as-nchw", "Identity_1:0"), {"a": a, "b": b})["z"], np.moveaxis(a - b, 3, 1)
    )
    graph = converted("--use-graph-names")
    assert (list(graph.inputs), list(graph.outputs)) == (["a:0", "b:0"], ["Identity:0", "Identity_1:0"])
    assert_close(tf2ir.run(graph, {"a": a, "b": b})["Identity:0"], a * 2)
    assert "would replace" in tf2ir_command("convert", "saved", "-o", "saved/saved_model.pb").err


def test_the_boundary_and_the_layouts_go_there_and_back(small_model_scores):
    image, flags = np.load("image.npy"), ["--inputs-as-nchw", "image", "--kernel-layout", "ohwi"]
    assert tf2ir_command("convert", "model.pb", "-o", "first.tfir", *flags, "--output_frozen_graph", "f.pb").status == 0
    first = tf2ir.load("first.tfir")
    assert {(node.op.layout, node.op.kernel_layout) for node in first.nodes if node.kind == "conv"} == {
        ("NCHW", "OHWI")
    }
    assert_close(tf2ir.run(first, {"image": np.moveaxis(image, 3, 1)})["scores:0"], small_model_scores)
    out = tf2ir_command("convert", "first.tfir", "-o", "last.pb", "--inputs-as-nhwc", "image").out
    assert "Conv2D" in out
    assert "Transpose" not in out
    for name in ("last.pb", "f.pb"):
        assert_close(tf2ir.run(tf2ir.convert(name), {"image": image})["scores:0"], small_model_scores)
    for layout in ("nchw", "nhwc"):
        tf2ir_command("convert", "first.tfir", "-o", "m.mlir", "--dialect", "linalg", "--layout", layout)
        assert f"linalg.conv_2d_{layout}" in Path("m.mlir").read_text()


def test_renames_in_python():
    graph = tf2ir.convert("model.pb", rename_inputs={"image": "pixels"}, rename_outputs=["soft"])
    assert (list(graph.inputs), list(graph.outputs)) == (["pixels"], ["soft"])
    with pytest.raises(tf2ir.ConversionError, match="give rename_outputs= one distinct name"):
        tf2ir.convert("model.pb", rename_outputs=["a", "b"])


def test_the_summary_says_where_a_tflite_conversion_differs():
    import tensorflow as tf

    function = tf.function(lambda x: tf.nn.conv2d(x, np.ones((1, 1, 3, 2), "f"), 1, "SAME"), autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function(np.load("image.npy"))])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[np.load("image.npy")]]
    Path("m.tflite").write_bytes(converter.convert())
    outs = [
        tf2ir_command("convert", "--tflite", "m.tflite", "-o", *more).out
        for more in (["m.onnx"], ["m.onnx", "--dequantize"], ["m.tfir"])
    ]
    assert all("wrote" in out for out in outs)
    assert ["note     ONNX does not round as TFLite does" in out for out in outs] == [True, False, False]
