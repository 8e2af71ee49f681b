"""Files that other versions of Keras, and TensorFlow.js, wrote, against the results that they gave."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tf2ir
from tests.frontend.keras.support import appended, assert_gives, refusal, values_of

KERAS_2 = ["convs.h5", "functions.h5", "nested.h5", "nested.keras", "masked.keras"]
STANDALONE = ["keras_1.2.2_tensorflow", "keras_1.2.2_theano", "keras_2.2.4_tensorflow"]


@pytest.mark.parametrize("name", KERAS_2)
def test_keras_2(recorded, name):
    feeds, results = values_of(path := recorded / "keras_2.15" / name)
    graph = tf2ir.convert(path)
    assert (list(graph.inputs), set(graph.outputs)) == (list(feeds), set(results))
    assert_gives(graph, feeds.values(), [results[name] for name in graph.outputs])


@pytest.mark.parametrize("name", ["convs.h5", "sequences.h5"])
@pytest.mark.parametrize("writer", STANDALONE)
def test_keras_from_before_tensorflow_2(recorded, writer, name):
    feeds, results = values_of(path := recorded / writer / name)
    assert_gives(tf2ir.convert(path), feeds.values(), results.values())


@pytest.mark.parametrize("writer", ["keras_3.3.3", "keras_3.6.0", "keras_3.10.0"])
def test_masks_follow_the_version_of_keras_3(recorded, writer):
    feeds, results = values_of(path := recorded / writer / "masked.keras")
    assert_gives(tf2ir.convert(path), feeds.values(), results.values())


@pytest.mark.parametrize("name", ["convs", "sequences"])
def test_tensorflow_js(recorded, name):
    x, y = map(np.float32, json.loads((recorded / f"tfjs_4.22/{name}.values").read_text()))
    assert_gives(tf2ir.convert(recorded / f"tfjs_4.22/{name}.json"), [x], [y])


def test_quantised_shards_in_another_order(recorded, tmp_path):
    stated, data = json.loads((recorded / "tfjs_4.22/convs.json").read_text()), (recorded / "tfjs_4.22/convs.bin")
    entries = stated["weightsManifest"][0]["weights"]
    arrays = np.split(np.fromfile(data, "f4"), np.cumsum([np.prod(entry["shape"]) for entry in entries])[:-1])
    levels = {"dtype": "uint16", "scale": 2 / 65535, "min": -1}
    stated["weightsManifest"][0]["weights"] = [entry | {"quantization": levels} for entry in reversed(entries)]
    np.rint((np.concatenate(arrays[::-1]) + 1) / levels["scale"]).astype("u2").tofile(tmp_path / "convs.bin")
    (tmp_path / "model.json").write_text(json.dumps(stated))
    x, y = map(np.float32, json.loads((recorded / "tfjs_4.22/convs.values").read_text()))
    assert_gives(tf2ir.convert(tmp_path), [x], [y], 2e-3)


def test_a_model_is_cut_at_its_layers(recorded):
    feeds, results = values_of(path := recorded / "keras_2.15/convs.h5")
    first = tf2ir.convert(path, outputs=["stem/conv"])
    assert (list(first.inputs), first.outputs["stem/conv"].shape[1:]) == (list(feeds), (6, 6, 4))
    middle = tf2ir.run(first, feeds)["stem/conv"]
    assert_gives(tf2ir.convert(path, inputs=["stem/conv"]), [middle], results.values())
    assert_gives(tf2ir.convert(path, constants={"stem/conv": middle}), [], results.values())
    assert "did you mean 'stem/conv'" in refusal(path, outputs=["stem/con"])
    assert "carries a mask" in refusal(recorded / "keras_2.15/masked.keras", inputs=["add"])


def test_older_forms_of_a_config(recorded, edited):
    def change(layers, file):
        del layers[0]
        node = {"name": "mul", "op": "Mul", "attr": {"T": {"type": "DT_FLOAT"}}}
        appended("TensorFlowOpLayer", node_def=node, constants={"1": 2.0})(layers, file)

    feeds, results = values_of(recorded / "keras_2.15/sequential.h5")
    assert_gives(tf2ir.convert(edited(change)), feeds.values(), [2 * results["last"]])


def test_no_tensorflow_is_needed(recorded, edited):
    """Not even for a function of the caller's that uses only operators."""
    path = edited(appended("Lambda", function=["", None, None], arguments={"shift": 1}))
    script = f"""
import sys, numpy as np, tf2ir
sys.modules["tensorflow"] = sys.modules["keras"] = sys.modules["tf_keras"] = None
graph = tf2ir.convert({str(path)!r}, custom_objects={{"added": lambda x, shift: np.tanh(x / 4) - shift}})
feeds, results = (np.load(f"keras_2.15/sequential.h5.{{side}}.npz") for side in ("feeds", "results"))
np.testing.assert_allclose(tf2ir.run(graph, dict(feeds))["added"], np.tanh(results["last"] / 4) - 1, atol=1e-5)
print(tf2ir.verify("keras_2.15/functions.h5"))
"""
    printed = subprocess.run([sys.executable, "-c", script], cwd=recorded, capture_output=True, text=True, check=True)
    assert "UNPROVEN" in printed.stdout
    assert "pip install tf_keras" in printed.stdout
