import itertools
from pathlib import Path

import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import IMAGE, KERNEL, image_input, layer, numbers, v1
from tests.inspection.models import inspected, one_layer, write_graph
from tests.support.commands import tf2ir_command

REPORT = """\
model       model.pb: GraphDef, 76 parameters
inputs      x:0  float32 [batch, 6, 5, 3]
outputs     y:0  float32 [batch, 6, 5, 4]
ops         2 Const, 1 AddV2, 1 Conv2D, 1 Relu
layers      1 with 76 parameters and 2,160 multiply-adds for [1, 6, 5, 3]
            parameters  multiply-adds  op        name
                    76          2,160  conv 3x2  conv
transposes  [0, 3, 1, 2]: input 'x:0' is f32[batch, 6, 5, 3], but conv 'conv' needs NCHW
            [0, 2, 3, 1]: conv 'conv' gives NCHW, but output 'y:0' is f32[batch, 6, 5, 4]
convert     tf2ir convert model.pb -o model.onnx
"""


def test_the_report():
    assert tf2ir_command("inspect", write_graph(one_layer)) == (0, REPORT, "")


def test_costs_of_each_kind_of_layer():
    def build():
        x = v1.placeholder(tf.float32, [None, 8, 6, 4], "x")
        x = tf.nn.conv2d(x, numbers(3, 2, 2, 6), 2, "SAME", name="grouped")
        x = tf.nn.depthwise_conv2d(tf.tanh(x), numbers(3, 3, 6, 2), [1, 1, 1, 1], "SAME", name="depthwise")
        x = tf.nn.conv2d_transpose(tf.tanh(x), numbers(2, 2, 5, 12), [tf.shape(x)[0], 8, 6, 5], 2, name="up")
        tf.matmul(tf.reshape(tf.tanh(x), [-1, 240]), numbers(240, 7), name="dense") + numbers(7)

    converted = inspected(write_graph(build), "--inputs", "x[3,8,6,4]")["converted"]
    # A layer uses each weight once for every place of its smaller side: 4 x 3 in each of the 3 images here.
    assert [(x["name"], x["op"], x["parameters"], x["multiply_adds"]) for x in converted["layers"]] == [
        ("grouped", "grouped conv 3x2 /2", 72, 36 * 72),
        ("depthwise", "depthwise conv 3x3", 108, 36 * 108),
        ("up", "transposed x2 conv 2x2", 240, 36 * 240),
        ("dense", "dot", 240 * 7 + 7, 3 * 240 * 7),
    ]
    assert (converted["parameters"], converted["multiply_adds"]) == (2107, 20160)


def test_unknown_sizes_are_counted_at_a_size_that_the_model_takes():
    def build():
        x = layer(v1.placeholder(tf.float32, [None, None, None, 3], "x"))
        tf.matmul(tf.reshape(x, [tf.shape(x)[0], -1]), numbers(7 * 7 * 4, 2))

    converted = inspected(write_graph(build))["converted"]
    assert converted["counted_at"] == {"x:0": [1, 7, 7, 3]}
    assert converted["multiply_adds"] == 49 * 72 + 196 * 2
    assert "height*width" in converted["conditions"][0]


def test_a_keras_model_has_its_own_count_of_parameters():
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input((8, 8, 3), name="image"), layers.Conv2D(4, 3), layers.BatchNormalization()]
    )
    model.export("saved", verbose=False)
    found = inspected("saved")
    assert (found["format"], found["tags"], found["signature"]) == ("SavedModel", [["serve"]], "serving_default")
    model.save("model.keras")
    assert found["stored_parameters"] == inspected("model.keras")["stored_parameters"] == model.count_params()
    assert found["signatures"]["serve"]["inputs"] == [{"name": "image", "dtype": "float32", "shape": [None, 8, 8, 3]}]
    assert found["outputs"] == [{"name": "output_0", "dtype": "float32", "shape": ["batch", 6, 6, 4]}]


def test_unsupported_ops_are_marked_and_counted():
    def build():
        x = layer(image_input())
        tf.raw_ops.RandomShuffle(value=tf.raw_ops.RandomShuffle(value=x, name="first")) + 1

    found = inspected(write_graph(build))
    assert found["ops"][0] == {"op": "RandomShuffle", "count": 2, "supported": False, "first": "first"}
    assert all(op["supported"] for op in found["ops"][1:])
    assert "RandomShuffle x2" in found["problem"]
    assert "UNSUPPORTED 2 RandomShuffle, as in first\n" in tf2ir_command("inspect", "model.pb").out


def test_a_model_with_no_way_to_convert_is_still_described():
    found = inspected(write_graph(lambda: layer(image_input(), v1.Variable(KERNEL), name="y")))
    assert (found["suggestion"], found["converted"], found["stored_parameters"]) == (None, None, 76)
    assert "no stored value" in found["obstacle"]
    report = tf2ir_command("inspect", "model.pb", "--html", "page.html").out
    assert report.count("no stored value") == 1
    assert "no command was found" in report


def test_a_tfir_file_has_the_findings_of_its_model():
    tf2ir.save(tf2ir.convert(write_graph(one_layer)), "model.TFIR")
    archive, model = inspected("model.TFIR", "--html", "page.html"), inspected("model.pb")
    assert [archive[key] == model[key] for key in ("inputs", "outputs", "converted")] == [True] * 3
    assert {op["op"]: op["count"] for op in archive["ops"]} == {"transpose": 2, "conv": 1, "add": 1, "relu": 1}
    assert archive["suggestion"]["command"] == "tf2ir convert model.TFIR -o model.onnx"


def test_a_long_table_shows_the_heaviest_layers_unless_all_are_asked_for():
    def build():
        x = v1.placeholder(tf.float32, [1, 1], "x")
        for rows, columns in itertools.pairwise(range(1, 27)):
            x = tf.tanh(tf.matmul(x, numbers(rows, columns), name=f"dense{rows}"))

    def listed(*flags):
        return [word for word in tf2ir_command("inspect", "model.pb", *flags).out.split() if word.startswith("dense")]

    write_graph(build)
    assert listed() == [f"dense{k}" for k in range(16, 26)]
    assert listed("--all") == [f"dense{k}" for k in range(1, 26)]


def test_a_name_neither_drives_the_terminal_nor_starts_a_line():
    def build():
        tf.negative(v1.placeholder(tf.float32, IMAGE.shape, "x"), name="y" * 12)

    path = Path(write_graph(build))
    path.write_bytes(path.read_bytes().replace(b"y" * 12, b"\x1b[2J\nconvert"))
    report = tf2ir_command("inspect", "model.pb").out
    assert r"outputs     \x1b[2J\nconvert:0" in report


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [(["--outputs", "z"], 1, "there is no tensor 'z'"), (["--html", "model.pb"], 2, "would replace the model")],
)
def test_a_wrong_option_is_refused(flags, status, message):
    outcome = tf2ir_command("inspect", write_graph(one_layer), *flags)
    assert (outcome.status, outcome.out) == (status, "")
    assert message in outcome.err
