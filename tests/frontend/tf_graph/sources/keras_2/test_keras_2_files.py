"""Files that Keras 2.15 wrote, against the results that it gave."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.frontend.tf_graph.models import assert_computes, refusal
from tests.support.graphs import import_model

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras_2")
    with zipfile.ZipFile(Path(__file__).with_name("files.zip")) as archive:
        archive.extractall(folder)
    return folder


def recorded(folder, name):
    return [dict(np.load(folder / f"{name}.{side}.npz")) for side in ("feeds", "results")]


@pytest.fixture
def edited(folder, tmp_path):
    """A copy of sequential.h5, with a change to its list of layers."""

    def edit(change):
        with h5py.File(shutil.copy(folder / "sequential.h5", tmp_path), "r+") as file:
            config = json.loads(file.attrs["model_config"])
            change(config["config"]["layers"], file)
            file.attrs["model_config"] = json.dumps(config)
        return tmp_path / "sequential.h5"

    return edit


@pytest.mark.parametrize("name", ["convs.h5", "functions.h5", "nested.h5", "nested.keras", "masked.keras"])
def test_a_file_gives_what_keras_2_gave(folder, name):
    feeds, results = recorded(folder, name)
    assert_computes(import_model(folder / name), feeds, dict(sorted(results.items())) if "a" in results else results)


def test_an_inner_layer_is_an_output(folder):
    feeds, _ = recorded(folder, "convs.h5")
    graph = import_model(folder / "convs.h5", outputs=["stem/conv"])
    assert (list(graph.inputs), graph.outputs["stem/conv"].shape[1:]) == (list(feeds), (6, 6, 4))


def test_older_forms_of_a_config(folder, edited):
    def change(layers, file):
        del layers[0]
        node = {"name": "mul", "op": "Mul", "attr": {"T": {"type": "DT_FLOAT"}}}
        config = {"name": "twice", "node_def": node, "constants": {"1": 2.0}}
        layers.append({"class_name": "TensorFlowOpLayer", "config": config})

    feeds, results = recorded(folder, "sequential.h5")
    assert_computes(import_model(edited(change)), feeds, {"twice": 2 * results["last"]})


def appended(kind, **config):
    return lambda layers, file: layers.append({"class_name": kind, "config": {"name": "added", **config}})


def stored_outside(layers, file):
    del file["model_weights/last/last/bias:0"]
    file.create_dataset("model_weights/last/last/bias:0", (2,), "f", external=[("other.bin", 0, 8)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (appended("Lambda", function=["", None, None]), "layer 'added': its class Lambda holds Python code"),
        (appended("TFOpLambda", function="io.write_file"), "it calls tf.io.write_file"),
        (appended("TFSMLayer", filepath="."), "TFSMLayer is not among"),
        (appended("Activation", activation="hard_swish"), "not one of Keras 2's own"),
        (appended("Dense", units=2), "'added' takes weights of shapes [[2, 2], [2]], but the file has []"),
        (stored_outside, "lies in another file"),
    ],
)
def test_what_a_file_may_not_ask_for(edited, change, message):
    assert message in refusal(edited(change))
