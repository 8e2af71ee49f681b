import shutil

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

from tests.frontend.tf_graph.models import (
    BIAS,
    IMAGE,
    KERNEL,
    assert_computes,
    image_input,
    layer,
    numbers,
    refusal,
    session,
    v1,
)
from tests.support.graphs import import_model
from tf2ir.frontend.tf_graph.sources import stored

SPEC = tf.TensorSpec([None, 6, 5, 3], name="image")
SCALE = numbers(4, seed=1)
FEATURES = layer(IMAGE) * SCALE - 2 * BIAS


class Network(tf.Module):
    """Its variables share a name, two share a shape, and a captured constant comes between them."""

    def __init__(self):
        self.unused = tf.Variable(numbers(7))
        self.shift, self.kernel, self.bias = tf.Variable(2 * BIAS), tf.Variable(KERNEL), tf.Variable(BIAS)
        self.scale = tf.constant(np.tile(SCALE, [6, 5, 2]).reshape(6, 5, 2, 4))

    @tf.function(input_signature=[SPEC])
    def serve(self, image):
        hidden = layer(image, self.kernel, self.bias, name="hidden")
        return {"out_10": hidden * self.scale[:, :, 0] - self.shift, "out_2": hidden}

    @tf.function(input_signature=[SPEC])
    def negate(self, image):
        return {"negated": -image}


EXPECTED = {"out_2": layer(IMAGE), "out_10": FEATURES}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    network, folder = Network(), tmp_path_factory.mktemp("saved")
    tf.saved_model.save(network, folder, {"serving_default": network.serve, "negate": network.negate})
    return folder


@pytest.fixture
def saved(original, tmp_path):
    return shutil.copytree(original, tmp_path / "modèle 1")


def rewrite(folder, change):
    message = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    change(message)
    (folder / "saved_model.pb").write_bytes(message.SerializeToString())
    return message


def test_the_folder_its_file_and_its_text_form(saved):
    for source in (saved, saved / "saved_model.pb"):
        assert_computes(import_model(source), {"image": IMAGE}, EXPECTED)
    (saved / "saved_model.pbtxt").write_text(text_format.MessageToString(rewrite(saved, id)))
    (saved / "saved_model.pb").unlink()
    assert_computes(import_model(saved), {"image": IMAGE}, EXPECTED)


def test_a_loaded_saved_model(original):
    loaded = tf.saved_model.load(original)
    assert_computes(import_model(loaded), {"image": IMAGE}, EXPECTED)
    assert_computes(import_model(loaded, signature="negate"), {"image": IMAGE}, {"negated": -IMAGE})
    graph = import_model(loaded.serve, outputs=["out_2"])
    assert_computes(graph, {"image:0": IMAGE}, {"out_2": layer(IMAGE)})


def test_signatures(saved):
    assert_computes(import_model(saved, signature="negate"), {"image": IMAGE}, {"negated": -IMAGE})
    assert "'negate', 'serving_default'" in refusal(saved, signature="nope")

    def rename(message):
        signatures = message.meta_graphs[0].signature_def
        signatures["other"].CopyFrom(signatures["serving_default"])
        del signatures["serving_default"]

    rewrite(saved, rename)
    assert "choose one of 'negate', 'other' with signature=" in refusal(saved)
    rewrite(saved, lambda message: message.meta_graphs[0].signature_def.pop("negate"))
    assert_computes(import_model(saved), {"image": IMAGE}, EXPECTED)


def test_keys_and_inner_tensors_name_inputs_and_outputs(original):
    graph = import_model(original, inputs=["image:0"], outputs=["conv", "out_10:0"])
    assert_computes(graph, {"image:0": IMAGE}, {"conv": tf.nn.conv2d(IMAGE, KERNEL, 1, "SAME"), "out_10:0": FEATURES})
    assert graph.outputs["conv"].origin.tensor.endswith("PartitionedCall/conv:0")
    graph = import_model(original, inputs=["hidden"], outputs=["out_10"])
    assert_computes(graph, {"hidden": layer(IMAGE).numpy()}, {"out_10": FEATURES})
    assert "did you mean 'out_10'" in refusal(original, outputs=["out10"])


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("variables.data-00000-of-00001", None, "variables.data-00000-of-00001 is missing"),
        ("variables.data-00000-of-00001", lambda data: data[:100], "cut short"),
        ("variables.data-00000-of-00001", lambda data: data[:100] + b"!" + data[101:], "checksum"),
        ("variables.data-00000-of-00001", lambda data: data[:-5] + b"!" + data[-4:], "checksum"),
        ("variables.data-00000-of-00001", lambda data: b"version https://git-lfs.github.com/spec/v1", "LFS"),
        ("variables.index", None, "variables.index is missing"),
        ("variables.index", lambda data: data[:-1], "variables.index is cut short"),
        ("variables.index", lambda data: data[:20] + b"!" + data[21:], "checksum"),
    ],
)
def test_missing_and_damaged_variables(saved, name, damage, cause):
    path = saved / "variables" / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    assert cause in refusal(saved)
    assert_computes(import_model(saved, signature="negate"), {"image": IMAGE}, {"negated": -IMAGE})


def test_only_the_needed_variables_are_read(saved):
    shard = saved / "variables" / "variables.data-00000-of-00001"
    shard.write_bytes(shard.read_bytes().replace((2 * BIAS).tobytes(), bytes(16)))
    assert "checksum" in refusal(saved)
    assert_computes(import_model(saved, outputs=["out_2"]), {"image": IMAGE}, {"out_2": layer(IMAGE)})


def test_variables_that_are_read_ahead_are_the_stored_ones(saved, monkeypatch):
    for threshold in ("_WORTH_A_TASK", "_WORTH_A_THREAD"):
        monkeypatch.setattr(stored, threshold, 1)
    spans, read_ahead = [], stored.StoredFile.read_ahead
    monkeypatch.setattr(
        stored.StoredFile,
        "read_ahead",
        lambda *args: (spans.extend(args[1]), read_ahead(*args)),
    )
    assert_computes(import_model(saved), {"image": IMAGE}, EXPECTED)
    assert KERNEL.nbytes in [length for _, length in spans]
    assert numbers(7).nbytes not in [length for _, length in spans]


def test_a_variable_cut_across_shards(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(numbers(300, 70))
    module.look_up = tf.function(lambda i: tf.gather(module.table, i), [tf.TensorSpec([None], tf.int32)])
    policy = tf.train.experimental.MaxShardSizePolicy(20_000)
    tf.saved_model.save(module, tmp_path, options=tf.saved_model.SaveOptions(experimental_sharding_callback=policy))
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    indices = np.arange(299, -1, -1, np.int32)
    assert_computes(import_model(tmp_path), {"i": indices}, {"output_0": numbers(300, 70)[::-1]})


def test_tensorflow_1_with_tags_and_an_init_op(tmp_path):
    with session() as opened:
        x, kernel = image_input(), v1.Variable(KERNEL * 0, use_resource=False)
        bias = v1.Variable(BIAS * 0, use_resource=True)
        drawing = kernel.assign(tf.random.normal(KERNEL.shape))
        y = layer(x, kernel, bias)
        opened.run([kernel.assign(KERNEL), bias.initializer])
        signatures = {"predict": v1.saved_model.predict_signature_def({"image": x}, {"features": y})}
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(opened, ["train"], signatures)
        builder.add_meta_graph(["serve", "gpu"], signatures, main_op=tf.group(bias.assign(BIAS), drawing))
        builder.save()
    assert "choose from 'train', 'serve,gpu' with tag=" in refusal(tmp_path / "model")
    for tag, bias in [("train", BIAS * 0), ("gpu,serve", BIAS)]:
        graph = import_model(tmp_path / "model", tag=tag)
        assert_computes(graph, {"image": IMAGE}, {"features": layer(IMAGE, KERNEL, bias)})
    assert "name one of model" in refusal(tmp_path)
