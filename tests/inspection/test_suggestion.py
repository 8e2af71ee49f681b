"""The suggested command is read by a real shell, run, and its result compared with TensorFlow."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.models import (
    IMAGE,
    KERNEL,
    both_forms,
    image_input,
    layer,
    node_text,
    numbers,
    refusal,
    session,
    text_graph,
    v1,
)
from tests.inspection.models import inspected, one_layer, write_graph
from tests.support.commands import tf2ir_command
from tf2ir.frontend.tf_graph.translators import registry
from tf2ir.ir.tensor_type import static

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def paste(command):
    script = f"tf2ir() {{ printf '%s\\0' \"$@\"; }}\n{command}"
    words = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.split(b"\0")[:-1]
    return tf2ir_command(*map(os.fsdecode, words))


def assert_converts(command, x, expected):
    assert paste(command).err == ""
    (path,) = Path().glob("*.onnx")
    session = onnxruntime.InferenceSession(path.read_bytes())
    (only,) = session.get_inputs()
    np.testing.assert_allclose(session.run(None, {only.name: x})[0], expected, rtol=1e-4, atol=1e-5, strict=True)


def choices(suggestion):
    return {blank["marker"]: blank["choices"] for blank in suggestion["blanks"]}


@pytest.mark.parametrize("path", ["a b.pb", "it's $(touch ran) `é`.pb", "-dash.pb", "line\nbreak\x1b[1m.pb"])
def test_any_path_survives_the_shell(path):
    suggestion = inspected("--", write_graph(one_layer, path))["suggestion"]
    assert suggestion["command"].isprintable()
    assert suggestion["blanks"] == []
    assert_converts(suggestion["command"], IMAGE, layer(IMAGE))
    assert len(os.listdir()) == 2


@pytest.mark.parametrize("name", ["-x", "a;touch ran", "$(touch ran)'\""])
def test_any_name_survives_the_shell(name):
    graph_def = text_graph()
    graph_def.node.add(name=name, op="Neg", input=["x"])
    graph_def.node.add(name="y", op="RandomShuffle", input=[name])
    Path("model.pb").write_bytes(graph_def.SerializeToString())
    assert_converts(inspected("model.pb")["suggestion"]["filled_command"], numbers(2), -numbers(2))
    assert sorted(os.listdir()) == ["model.onnx", "model.pb"]


def test_a_name_that_flags_cannot_express_gets_no_command():
    graph_def = text_graph(node_text("a,b", "Neg", "x"), node_text("y", "RandomShuffle", "a,b"))
    Path("model.pb").write_bytes(graph_def.SerializeToString())
    found = inspected("model.pb")
    assert found["suggestion"] is None
    assert "cannot express the name 'a,b:0'" in tf2ir_command("inspect", "model.pb").out


def test_training_flags_are_pinned():
    def build():
        x = layer(image_input())
        rate = v1.placeholder(tf.float32, None, "rate")
        x = tf.cond(v1.placeholder(tf.bool, [], "training"), lambda: tf.raw_ops.RandomShuffle(value=x), lambda: x * 2)
        tf.nn.dropout(x, rate)

    found = inspected(write_graph(build))
    assert found["suggestion"]["command"].endswith("--const training=false --const rate=0")
    assert "RandomShuffle" not in [op["op"] for op in found["ops"]]
    assert_converts(found["suggestion"]["command"], IMAGE, layer(IMAGE) * 2)


def test_the_callers_options_stay_in_the_command():
    np.save("gain.npy", numbers(4))
    write_graph(lambda: tf.negative(tf.multiply(layer(image_input()), v1.placeholder(tf.float32, [4], "gain"), "m")))
    found = inspected("model.pb", "--inputs", "x[n,6,5,3]", "--outputs", "m", "--const", "gain=gain.npy")
    assert_converts(found["suggestion"]["command"], IMAGE, layer(IMAGE) * numbers(4))


SHAPELESS = {
    "image": (layer, IMAGE, ["-1,-1,-1,3", "1,224,224,3"]),
    "volume": (
        lambda x: tf.nn.conv3d(x, numbers(2, 2, 2, 5, 3), [1] * 5, "SAME"),
        numbers(1, 3, 4, 2, 5),
        ["-1,-1,-1,-1,5", "1,224,224,224,5"],
    ),
    "sound": (lambda x: layer(x[None, None], numbers(1, 2, 7, 4)), numbers(9, 7), ["-1,7", "1,7"]),
    "flat": (lambda x: layer(tf.reshape(x, [-1, 6, 5, 3])), IMAGE, ["-1,6,5,3", "-1,90"]),
    "dense": (lambda x: tf.raw_ops.MatMul(a=x, b=numbers(9, 2)), numbers(4, 9), ["-1,9", "1,9"]),
}


@pytest.mark.parametrize("kind", SHAPELESS)
def test_a_missing_shape_is_a_blank(kind):
    network, x, likely = SHAPELESS[kind]
    suggestion = inspected(write_graph(lambda: network(v1.placeholder(tf.float32, None, "x"))))["suggestion"]
    assert suggestion["command"].endswith("--inputs 'x:0[<SHAPE>]'")
    assert choices(suggestion) == {"<SHAPE>": likely}
    unfilled = paste(suggestion["command"])
    assert unfilled.status == 2
    assert "'<SHAPE>'" in unfilled.err
    assert suggestion["filled_command"] == suggestion["command"].replace("<SHAPE>", likely[0])
    assert_converts(suggestion["filled_command"], x, network(x))


def test_a_size_that_cannot_stay_open_is_a_blank(monkeypatch):
    monkeypatch.setitem(
        registry._REGISTERED, "Neg", lambda b, node, inputs: b.mul(inputs[0], -static(inputs[0].shape[1]) / 224)
    )
    write_graph(lambda: tf.negative(v1.placeholder(tf.float32, [None, None, None, 3], "x")))
    suggestion = inspected("model.pb")["suggestion"]
    assert choices(suggestion) == {"<SHAPE>": ["1,224,224,3"]}
    assert_converts(suggestion["filled_command"], numbers(1, 224, 224, 3), -numbers(1, 224, 224, 3))


def test_cuts_on_both_sides_are_blanks():
    def build():
        decoded = tf.io.parse_tensor(v1.placeholder(tf.string, [], "file"), tf.float32, name="decoded")
        tf.raw_ops.RandomShuffle(value=layer(decoded, name="features"))

    found = inspected(write_graph(build))
    suggestion = found["suggestion"]
    assert suggestion["command"].endswith("--inputs '<INPUT>[<SHAPE>]' --outputs '<OUTPUTS>'")
    assert choices(suggestion) == {
        "<INPUT>": ["decoded:0"],
        "<SHAPE>": ["-1,-1,-1,3", "1,224,224,3"],
        "<OUTPUTS>": ["features:0", "conv:0"],
    }
    assert (found["is_cut"], found["inputs"][0]["name"]) == (True, "file:0")
    assert_converts(suggestion["filled_command"], IMAGE, layer(IMAGE))


def test_a_node_that_its_translator_refuses_is_cut_off():
    def build():
        x = layer(image_input(), name="features")
        tf.transpose(x, v1.placeholder(tf.int32, [4], "order"), name="y")

    found = inspected(write_graph(build))
    assert "node 'y' (Transpose)" in found["problem"]
    assert_converts(found["suggestion"]["filled_command"], IMAGE, layer(IMAGE))


def test_no_cut_is_suggested_that_leaves_the_network_out():
    def build():
        kernel = numbers(3, 3, 3, 3)
        v1.disable_control_flow_v2()
        tf.while_loop(
            lambda x: tf.reduce_sum(x) < 1, lambda x: [tf.random.shuffle(layer(x, kernel, 0.5))], [image_input() * 2]
        )

    found = inspected(write_graph(build))
    assert found["suggestion"] is None
    assert "the network runs inside 'while'" in found["why_no_cut"]


@both_forms
def test_a_cut_takes_a_loop_whole_or_not_at_all(control_flow_v2):
    def repeat(step, x, name):
        return tf.identity(tf.while_loop(lambda k, _: k < 2, lambda k, y: (k + 1, step(y)), [0, x])[1], name)

    with session(control_flow_v2) as opened:
        features = repeat(tf.tanh, layer(image_input()), "features")
        repeat(lambda y: tf.cond(tf.reduce_sum(y) > 0, lambda: tf.random.shuffle(-y), lambda: y), features, "y")
    Path("model.pb").write_bytes(opened.graph.as_graph_def().SerializeToString())
    suggestion = inspected("model.pb", "--outputs", "y")["suggestion"]
    assert choices(suggestion)["<OUTPUTS>"][0] == "features:0"
    assert_converts(suggestion["filled_command"], IMAGE, np.tanh(np.tanh(layer(IMAGE))))


def test_a_signature_to_choose_is_a_blank():
    module = tf.Module()
    module.kernel = tf.Variable(KERNEL)
    spec = [tf.TensorSpec(IMAGE.shape)]
    signatures = {
        "detect": tf.function(lambda x: layer(x, module.kernel), spec),
        "flip": tf.function(lambda x: -x, spec),
    }
    tf.saved_model.save(module, "saved", signatures)
    suggestion = inspected("saved")["suggestion"]
    assert choices(suggestion) == {"<SIGNATURE>": ["detect", "flip"]}
    assert_converts(suggestion["filled_command"], IMAGE, layer(IMAGE))


def test_the_options_in_a_refusal_convert_as_pasted():
    def build():
        decoded = tf.io.parse_tensor(v1.placeholder(tf.string, [], "file"), tf.float32, name="decoded")
        dropped = tf.nn.dropout(layer(decoded), v1.placeholder(tf.float32, [], "rate"))
        tf.as_string(tf.identity(dropped, "dropped"))

    refusal = tf2ir_command("convert", write_graph(build), "-o", "model.onnx").err
    assert_converts(f"tf2ir convert model.pb -o model.onnx {refusal.rpartition(', use ')[2]}", IMAGE, layer(IMAGE))


def test_a_cut_after_a_decoder_has_the_shapes_that_it_gives():
    def build():
        sound, rate = tf.audio.decode_wav(v1.placeholder(tf.string, [], "file"), 1, 640, name="wav")
        features = tf.raw_ops.Mfcc(
            spectrogram=tf.raw_ops.AudioSpectrogram(input=sound, window_size=320, stride=320), sample_rate=rate
        )
        tf.matmul(tf.reshape(features, [-1, 26]), numbers(26, 3), name="y")

    command = inspected(write_graph(build))["suggestion"]["filled_command"]
    assert "--inputs 'wav:0[640,1],wav:1[]'" in command
    assert paste(command).err == ""


def test_state_is_handed_to_the_caller():
    module = tf.Module()
    module.total = tf.Variable(numbers(4))
    add = tf.function(lambda x: tf.tanh(module.total.assign_add(x)), [tf.TensorSpec([4])], autograph=False)
    tf.saved_model.save(module, "saved", add)
    command = inspected("saved")["suggestion"]["command"]
    assert command.endswith("--expose-state")
    assert paste(command).err == ""
    assert paste(command.replace("--expose-state", "--fresh-state")).err == ""
    assert "--fresh-state starts each call" in paste("tf2ir inspect saved").out


def rankless(name, dtype=tf.float32):
    return v1.placeholder(dtype, None, name)


def suggested_shapes(build, control_flow_v2=True):
    with session(control_flow_v2) as opened:
        tf.identity(build(), "y")
    Path("model.pb").write_bytes(opened.graph.as_graph_def().SerializeToString())
    suggestion = inspected("model.pb", "--outputs", "y")["suggestion"]
    return suggestion and list(choices(suggestion).values())


@both_forms
def test_what_broadcasts_into_a_condition_is_a_scalar(control_flow_v2):
    def looped():
        x, limit = v1.placeholder(tf.float32, [2, 2], "x"), rankless("limit")
        return tf.while_loop(lambda y: tf.reduce_sum(y) < limit * 2, lambda y: [y + 1], [x])[0]

    def branched():
        x = v1.placeholder(tf.float32, [2, 2], "x")
        return tf.cond(tf.reduce_sum(x) > rankless("limit"), lambda: -x, lambda: x)

    assert suggested_shapes(looped, control_flow_v2) == suggested_shapes(branched, control_flow_v2) == [[""]]


def test_a_frame_whose_condition_is_no_scalar_is_refused():
    with session(control_flow_v2=False) as opened:
        limit = rankless("limit")
        tf.identity(tf.while_loop(lambda y: y < limit, lambda y: [y + 1], [0.0])[0], "y")
        assert "not a scalar" in refusal(opened, inputs={"limit": [None, 3]}, outputs="y")


def test_inputs_that_are_stacked_into_a_shape_are_scalars():
    repeats = lambda: tf.stack([rankless("rows", tf.int32), rankless("columns", tf.int32)])  # noqa: E731
    assert suggested_shapes(lambda: tf.tile(numbers(2, 3), repeats())) == [[""], [""]]


def test_a_reshape_to_the_inputs_own_batch_gives_its_size():
    def build():
        x = rankless("x")
        rows = tf.reshape(x, [tf.shape(x)[0], 4, 6])
        return tf.raw_ops.MatMul(a=rows[:, 0], b=numbers(6, 2))

    assert suggested_shapes(build) == [["-1,24", "-1,4,6"]]


def test_no_image_is_suggested_for_a_model_that_takes_any_rank():
    assert suggested_shapes(lambda: rankless("x") * 2 + 1)[0][0] == "-1"


def test_no_shape_is_suggested_with_which_the_model_cannot_run():
    def contradictory():
        x = rankless("x")
        return tf.reshape(x, [tf.shape(x)[0], 6]) + tf.reduce_sum(tf.reshape(x, [tf.shape(x)[0], 7]))

    def endless():
        y = tf.raw_ops.MatMul(a=rankless("x"), b=np.ones((3, 2), np.float32))
        return tf.while_loop(lambda y: tf.reduce_sum(y) > 0, lambda y: [y + 1], [y])[0]

    for build in (contradictory, endless):
        assert suggested_shapes(build) is None
        assert "this one converts" not in tf2ir_command("convert", "model.pb", "--outputs", "y", "-o", "m.onnx").err


def test_sizes_that_must_differ_are_found():
    def build():
        x, y = rankless("x"), v1.placeholder(tf.float32, [None], "y_in")
        return tf.stack([tf.concat([x, x, x], 0), y])

    assert suggested_shapes(build)[0][0] == "-1"


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("kind", ["assigned", "regression"])
def test_the_output_of_a_checkpoint_is_not_its_savers(kind, sharded):
    with session() as opened:
        x, weight = v1.placeholder(tf.float32, [3], "x"), v1.Variable(2.0, use_resource=sharded)
        y = tf.add(x * weight, 1, "y")
        if kind == "assigned":
            v1.assign(v1.Variable(tf.zeros([3]), use_resource=sharded), y)
        else:
            loss = tf.reduce_sum((y - v1.placeholder(tf.float32, [3], "label")) ** 2) + weight**2
            v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        opened.run(v1.global_variables_initializer())
        v1.train.Saver(sharded=sharded).save(opened, "./model")
    found = inspected("model.meta")
    assert [port["name"] for port in found["outputs"]] == ["y:0"]
    assert_converts(found["suggestion"]["command"], numbers(3), numbers(3) * 2 + 1)
