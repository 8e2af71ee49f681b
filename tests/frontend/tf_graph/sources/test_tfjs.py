import gzip
import json
import random

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import BIAS, IMAGE, KERNEL, assert_computes, image_input, layer, refusal, v1
from tests.frontend.tf_graph.sources.tfjs_files import write_model
from tests.support.effort import rounds
from tests.support.graphs import import_model


def network():
    with tf.Graph().as_default() as graph:
        tf.constant(["unused", ""])
        y = layer(image_input(), tf.constant(KERNEL, name="kernel"), tf.constant(BIAS, name="bias"))
        y = tf.where([True, False, True, True], y, tf.cast(tf.constant(-3, tf.int64), tf.float32))
        tf.transpose(y, tf.constant([0, 2, 1, 3], name="order"), name="y")
    return graph.as_graph_def()


def expected(kernel=KERNEL, bias=BIAS):
    return {"edges": np.where([1, 0, 1, 1], layer(IMAGE, kernel, bias), np.float32(-3)).transpose(0, 2, 1, 3)}


def edited(path, change):
    model = json.loads(path.read_text())
    change(model)
    path.write_text(json.dumps(model))
    return path


def test_a_sharded_model_as_people_have_it(tmp_path):
    path = write_model(tmp_path, network())
    assert_computes(import_model(tmp_path), {"photo": IMAGE}, expected())
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), "utf-8-sig", newline="\r\n")
    assert_computes(import_model(path), {"photo": IMAGE}, expected())
    for file in tmp_path.iterdir():
        file.write_bytes(gzip.compress(file.read_bytes()))
    assert_computes(import_model(path), {"photo": IMAGE}, expected())


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_quantised_weights(tmp_path, dtype):
    steps = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=KERNEL.shape).astype(dtype)
    scale = 2 / np.iinfo(dtype).max
    stored = {
        "kernel": ({"dtype": dtype, "scale": scale, "min": -1}, steps),
        "bias": ({"dtype": "float16"}, BIAS.astype("float16")),
        "order": ({"dtype": "uint8", "scale": 3 / 255, "min": 0}, np.uint8([0, 169, 86, 255])),
    }
    wanted = expected(np.float32(steps * scale - 1), np.float32(np.float16(BIAS)))
    assert_computes(import_model(write_model(tmp_path, network(), stored)), {"photo": IMAGE}, wanted)


def test_constants_in_functions(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.identity(tf.function(lambda x: x * BIAS[:3], autograph=False)(image_input()), name="y")
    path = write_model(tmp_path, graph.as_graph_def())
    assert_computes(import_model(path), {"photo": IMAGE}, {"edges": IMAGE * BIAS[:3]})


def test_the_binary_graph_of_early_versions_gets_its_weights(tmp_path):
    graph_def = network()
    manifest = json.loads(write_model(tmp_path, graph_def).read_text())["weightsManifest"]
    (tmp_path / "tensorflowjs_model.pb").write_bytes(graph_def.SerializeToString())
    assert "weights_manifest.json" in refusal(tmp_path / "tensorflowjs_model.pb")
    (tmp_path / "weights_manifest.json").write_text(json.dumps(manifest))
    graph = import_model(tmp_path / "tensorflowjs_model.pb", outputs=["y"])
    assert_computes(graph, {"x:0": IMAGE}, {"y": expected()["edges"]})


def test_its_own_fused_ops(tmp_path):
    with tf.Graph().as_default() as graph:
        x, kernel = image_input(), tf.constant(KERNEL[..., :1], name="kernel")
        bias, slope = tf.constant(BIAS[:3], name="bias"), tf.constant(BIAS[None, None, 1:], name="slope")
        y = tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME", name="fused") + bias
        for _ in range(2):
            y = tf.maximum(y, 0) + slope * tf.minimum(y, 0)
        wanted = v1.Session().run(y, {x: IMAGE})
    graph_def = v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["fused", "bias", "slope"])
    (fused,) = (node for node in graph_def.node if node.name == "fused")
    fused.op = "FusedDepthwiseConv2dNative"
    fused.input.extend(["bias", "slope"])
    fused.attr["fused_ops"].list.s.extend([b"BiasAdd", b"Prelu"])
    graph_def.node.add(name="y", op="Prelu", input=["fused", "slope"])
    assert_computes(import_model(write_model(tmp_path, graph_def)), {"photo": IMAGE}, {"edges": wanted})


@pytest.mark.parametrize("alpha", [3.4028235e38, -np.inf])
def test_the_largest_floats_in_attributes(tmp_path, alpha):
    with tf.Graph().as_default() as graph:
        tf.nn.leaky_relu(image_input(), 0.5, name="y")
    path = write_model(tmp_path, graph.as_graph_def())
    edited(path, lambda model: model["modelTopology"]["node"][-1]["attr"]["alpha"].update(f=alpha))
    with np.errstate(over="ignore"):
        wanted = np.where(IMAGE > 0, IMAGE, IMAGE * np.float32(alpha))
    assert_computes(import_model(path), {"photo": IMAGE}, {"edges": wanted})


def first_shard(name):
    return lambda model: model["weightsManifest"][0]["paths"].__setitem__(0, name)


def kernel_entry(**changes):
    return lambda model: model["weightsManifest"][0]["weights"][1].update(changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (first_shard("absent.bin"), "'absent.bin' is missing"),
        (first_shard("../outside.bin"), "outside the model's folder"),
        (first_shard("..\\outside.bin"), "outside the model's folder"),
        (first_shard("/outside.bin"), "outside the model's folder"),
        (first_shard("link.bin"), "outside the model's folder"),
        (first_shard("shard1.bin"), "twice"),
        (lambda model: model["weightsManifest"][0]["paths"].pop(), "shards"),
        (kernel_entry(shape=[10**9, 10**9]), "cut short"),
        (kernel_entry(shape=[-1]), "impossible shape"),
        (kernel_entry(shape=[2, 3, 3, 4]), "weightsManifest says [2, 3, 3, 4]"),
        (kernel_entry(dtype="int32"), "weightsManifest says int32"),
        (kernel_entry(name="other"), "'kernel': the weightsManifest has no value"),
        (lambda model: model.pop("weightsManifest"), "has no value"),
        (lambda model: model.clear(), "no modelTopology"),
    ],
)
def test_bad_models(tmp_path, change, message):
    (tmp_path / "model").mkdir()
    path = write_model(tmp_path / "model", network())
    (tmp_path / "outside.bin").write_bytes((tmp_path / "model/shard0.bin").read_bytes())
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "outside.bin")
    assert message in refusal(edited(path, change))


def test_any_value_in_any_place_converts_or_is_refused(tmp_path):
    path, chance = write_model(tmp_path, network(), shard_size=1000), random.Random(0)
    sound, refused = path.read_text(), 0

    def places(item):
        for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
            yield item, key
            yield from places(item[key])

    count = rounds(100)
    for _ in range(count):
        model = json.loads(sound)
        holder, key = chance.choice(list(places(model)))
        holder[key] = chance.choice([None, -1, 2**70, 0.5, "", "\0", "x", [], [[]], [300], {}, {"a": 1}, True])
        path.write_text(json.dumps(model))
        try:
            tf2ir.ir.verify(import_model(path))
        except tf2ir.ConversionError:
            refused += 1
    assert 0 < refused < count
