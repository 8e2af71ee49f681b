"""Files as people really save them, and files that must be refused."""

import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest

import tf2ir
from tests.frontend.keras.support import appended, assert_gives, refusal, values_of
from tf2ir.frontend.keras import config, plan

BIAS = "model_weights/last/last/bias:0"


@pytest.fixture
def members(recorded, tmp_path):
    with zipfile.ZipFile(recorded / "keras_2.15/nested.keras") as archive:
        archive.extractall(tmp_path / "model")
    return tmp_path / "model"


def zipped(folder, prefix=""):
    with zipfile.ZipFile(path := folder.with_suffix(".keras"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.iterdir():
            archive.write(file, prefix + file.name)
    return path


def as_on_windows(folder):
    old = (folder / "model.weights.h5").rename(folder.parent / "old.h5")

    def copy(name, item):
        if isinstance(item, h5py.Dataset):
            layer, _, number = name.rpartition("/vars/")
            target[layer.replace("/", "\\") + f"/vars/{number}"] = item[()]

    with h5py.File(old) as source, h5py.File(folder / "model.weights.h5", "w") as target:
        source.visititems(copy)
    return zipped(folder)


@pytest.mark.parametrize("form", [lambda folder: folder, lambda folder: zipped(folder, "model/"), as_on_windows])
def test_other_forms_of_an_archive(recorded, members, form):
    feeds, results = values_of(recorded / "keras_2.15/nested.keras")
    assert_gives(tf2ir.convert(form(members)), feeds.values(), results.values())


def test_the_content_tells_the_format(recorded, tmp_path):
    feeds, results = values_of(path := recorded / "keras_2.15/sequential.h5")
    for name in "old.keras", "chatbot.model":
        assert_gives(tf2ir.convert(shutil.copy(path, tmp_path / name)), feeds.values(), results.values())


def replacing_the_bias(make):
    def change(layers, file):
        del file[BIAS]
        make(file)

    return change


def virtual(file):
    layout = h5py.VirtualLayout((2,), "f")
    layout[:] = h5py.VirtualSource("other.h5", "bias", (2,))
    file.create_virtual_dataset(BIAS, layout)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda file: file.create_dataset(BIAS, (2,), "f", external=[("other.bin", 0, 8)]), "has external storage"),
        (lambda file: file.update({BIAS: h5py.ExternalLink("other.h5", "bias")}), "is an external link"),
        (virtual, "is a virtual dataset"),
        (lambda file: file.create_dataset(BIAS, (1 << 40,), "f", chunks=(4,)), "unpacks past the limit of 256 MiB"),
        (
            lambda file: file.create_dataset(BIAS, (3,), "f"),
            "layer 'last': its weight bias must have the shape [2], but",
        ),
        (lambda file: None, "its weight 'model_weights/last/last/bias:0' is missing"),
    ],
)
def test_weights_that_are_refused(edited, make, message):
    assert message in refusal(edited(replacing_the_bias(make)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (appended("Lambda", function=["", None, None]), "It takes f32[batch, 2]; if you have its code, give it with "),
        (appended("Lambda", function=["", None, None]), "custom_objects={'added': lambda x: ...}"),
        (appended("pack>Mine"), "custom_objects={'Mine': Mine}"),
        (appended("Attention", units=3), "custom_objects={'Attention': Attention}"),
        (appended("TFOpLambda", function="io.write_file"), "it calls tf.io.write_file"),
        (appended("TFSMLayer", filepath="."), "TFSMLayer is not among"),
        (appended("Activation", activation="hard_swish"), "'hard_swish' is not one of Keras 2.15.0's own"),
        (appended("Dense", units=2), "Dense 'added' takes kernel, bias, but the file has none"),
        (appended("Flatten", backwards=True), "has 'backwards', which is not read"),
        (appended("Reshape", target_shape="wide"), "target_shape must be a list of integers"),
        (lambda layers, file: layers.append(None), "its config is damaged"),
    ],
)
def test_configs_that_are_refused(edited, change, message):
    assert message in refusal(edited(change))


def test_limits_of_nesting(edited, monkeypatch):
    def nest(layers, file):
        for depth in range(3):
            layers[2:3] = [{"class_name": "Sequential", "config": {"name": f"n{depth}", "layers": layers[2:3]}}]

    path = edited(nest)
    monkeypatch.setattr(plan, "MAX_CALLS", 5)
    assert "more calls than the limit of 5" in refusal(path)
    monkeypatch.setattr(config, "MAX_NESTING", 3)
    assert "nested past the limit of 3" in refusal(path)


def test_an_archive_that_unpacks_too_far(members):
    data = bytearray((path := zipped(members)).read_bytes())
    size = data.index(b"PK\x01\x02") + 24  # The first member's size, in the directory.
    data[size : size + 4] = (1 << 31).to_bytes(4, "little")
    path.write_bytes(data)
    assert "unpacks past the limit" in refusal(path)


def test_parts_of_a_model(recorded, members, tmp_path):
    assert "holds weights but no model" in refusal(members / "model.weights.h5")
    assert "config without weights" in refusal(members / "config.json")
    (members / "model.weights.h5").unlink()
    assert "holds no model.weights.h5" in refusal(zipped(members))
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = np.zeros(3)
    assert "holds no Keras model" in refusal(tmp_path / "data.h5")


def test_any_damage_to_a_config_converts_or_is_refused(members):
    stated, random = json.loads((members / "config.json").read_text()), np.random.default_rng(0)

    def places(item):
        for key in range(len(item)) if isinstance(item, list) else item if isinstance(item, dict) else ():
            if not str(key).endswith("izer"):
                yield item, key
                yield from places(item[key])

    found, refused = list(places(stated)), 0
    for index in random.permutation(len(found))[:40]:
        owner, key = found[index]
        kept, owner[key] = owner[key], [None, -1, "x", [], {}, 2.5, [[0]]][random.integers(7)]
        (members / "config.json").write_text(json.dumps(stated))
        owner[key] = kept
        try:
            tf2ir.convert(members)
        except tf2ir.ConversionError:
            refused += 1
    assert 0 < refused < 40
