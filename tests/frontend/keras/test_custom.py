"""Code that the caller supplies, and `inspect` and `verify`."""

import json
import zipfile

import keras
import pytest
import tensorflow as tf
from keras import layers

import tf2ir
from tests.frontend.keras.random_layers import IS_KERAS_3
from tests.frontend.keras.support import appended, assert_gives, refusal
from tests.frontend.keras.test_layers import IDS, SEQUENCES, chain, keras_3, saved
from tf2ir.cli.main import main
from tf2ir.frontend.keras.layers.activations import ACTIVATIONS

pytestmark = pytest.mark.filterwarnings("ignore")


class Gated(layers.Layer):
    """It has a weight and layers of its own, and both reads and passes on a mask."""

    def __init__(self, units, **options):
        super().__init__(**options)
        self.units, self.supports_masking = units, True
        self.parts = [layers.Dense(units), layers.Dense(units, "sigmoid")]

    def build(self, shape):
        self.shift = self.add_weight(name="shift", shape=(self.units,))

    def call(self, x, mask=None):
        shift = self.shift if mask is None else self.shift * tf.cast(mask, x.dtype)[..., None]
        return self.parts[0](x) * self.parts[1](x) + shift

    def get_config(self):
        return super().get_config() | {"units": self.units}


def cubed(x):
    return x * x * x


def with_own_code():
    inner = keras.Sequential([layers.Dense(2, cubed), Gated(3, name="gated"), layers.BatchNormalization()])
    steps = [layers.Embedding(5, 2, mask_zero=True), inner, layers.GlobalAveragePooling1D()]
    return chain(IDS, *steps, layers.Lambda(lambda x: tf.sin(x) / 2, output_shape=(3,), name="halve"))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_custom_objects(suffix, tmp_path):
    path = saved(model := with_own_code(), tmp_path, suffix)
    objects = {"cubed": cubed, "Gated": Gated, "halve": lambda x: tf.sin(x) / 2}
    for name in objects:
        assert f"custom_objects={{'{name}': " in refusal(
            path, custom_objects={k: x for k, x in objects.items() if k != name}
        )
    assert_gives(tf2ir.convert(path, custom_objects=objects), [IDS], [model(IDS)])
    report = tf2ir.verify(path, {"x": IDS}, custom_objects=objects)
    assert (report.ok, report.warnings) == (True, [])


def test_the_flag(edited, tmp_path, capsys):
    path = edited(appended("Lambda", function=["", None, None]))
    assert main(["convert", str(path), "-o", str(tmp_path / "model.onnx")]) == 1
    assert "--custom-objects FILE.py, where that file sets custom_objects={'added': lambda x" in capsys.readouterr().err
    (code := tmp_path / "code.py").write_text("custom_objects = {'added': lambda x: x + 1}")
    assert main(["inspect", str(path), "--custom-objects", str(code)]) == 0
    assert f"--custom-objects {code}" in capsys.readouterr().out


def test_a_subclassed_model_is_traced_whole(tmp_path):
    class Network(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.dense = layers.Dense(2)

        def call(self, x):
            return self.dense(tf.cast(x, "float32") / 2)

    want = (model := Network())(SEQUENCES)
    path = saved(model, tmp_path)
    assert "its class Network is Python code" in refusal(path)
    graph = tf2ir.convert(path, {"input": tf.TensorSpec([None, 3, 4])}, custom_objects={"Network": Network})
    assert_gives(graph, [SEQUENCES], [want])


def test_a_function_without_a_translator_is_traced(tmp_path):
    model = chain(SEQUENCES, keras.ops.sort if IS_KERAS_3 else tf.sort, layers.Dense(2))
    assert_gives(tf2ir.convert(saved(model, tmp_path)), [SEQUENCES], [model(SEQUENCES)])


@keras_3
def test_a_lambda_of_one_of_keras_s_functions(tmp_path):
    model = chain(SEQUENCES, layers.Lambda(keras.ops.tanh), layers.Dense(2, keras.ops.gelu))
    assert_gives(tf2ir.convert(saved(model, tmp_path)), [SEQUENCES], [model(SEQUENCES)])


def test_inspect_shows_the_layers(tmp_path, capsys):
    assert main(["inspect", str(saved(with_own_code(), tmp_path)), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert {op["op"] for op in found["ops"] if not op["supported"]} == {"Gated", "Lambda", "Dense"}
    assert {"Embedding", "BatchNormalization"} <= {op["op"] for op in found["ops"]}


def test_verify_names_a_layer_that_is_translated_wrongly(tmp_path, monkeypatch):
    steps = [layers.Embedding(5, 2, mask_zero=True), layers.Dense(2, "softplus", name="soft"), layers.LSTM(2)]
    report = tf2ir.verify(path := saved(chain(IDS, *steps), tmp_path), {"x": IDS})
    assert (report.ok, report.warnings, len(report.layers)) == (True, [], 3)
    monkeypatch.setitem(ACTIVATIONS, "softplus", ACTIVATIONS["relu"])
    assert tf2ir.verify(path, {"x": IDS}).first_fault.name == "soft"


@keras_3
@pytest.mark.parametrize(
    ("name", "message"),
    [("keras_3.6.0/masked.keras", "pip install keras==3.6.0"), ("keras_1.2.2_theano/convs.h5", "no Keras to compare")],
)
def test_verify_does_not_trust_a_keras_of_another_meaning(recorded, name, message):
    report = tf2ir.verify(recorded / name)
    assert (report.ok, report.first_fault) == (False, None)
    assert message in str(report).partition("UNPROVEN")[2]


def test_verify_hands_keras_nothing_that_the_file_names(tmp_path):
    """An initializer is never read, so it could name any class. Keras would import that, and fail on this one."""
    path = saved(chain(SEQUENCES, layers.Dense(2)), tmp_path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    stated = json.loads(members["config.json"])
    planted = {"module": "pathlib", "class_name": "Path", "config": {}, "registered_name": None}
    stated["config"]["layers"][1]["config"]["kernel_initializer"] = planted
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"config.json": json.dumps(stated)}).items():
            archive.writestr(name, data)
    assert tf2ir.verify(path).ok
