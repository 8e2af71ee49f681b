"""Scripts that were written for tf2onnx. The names that they expect are those that tf2onnx 1.16 gives."""

import importlib.util
import sys
import zipfile
from functools import partial
from types import ModuleType
from unittest import mock

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.models import IMAGE, frozen_layer, layer, numbers
from tests.support.graphs import assert_close
from tf2ir import ConversionError, tf2onnx
from tf2ir.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
ROWS, OTHER_ROWS = numbers(2, 3), numbers(2, 3, seed=1)


def spec(name=None):
    return tf.TensorSpec([None, 3], name=name)


def assert_gives(model, feeds, expected):
    session = onnxruntime.InferenceSession(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)
    assert [x.name for x in session.get_inputs()] == list(feeds)
    assert [y.name for y in session.get_outputs()] == list(expected)
    for got, wanted in zip(session.run(None, feeds), expected.values(), strict=True):
        assert_close(got, np.asarray(wanted))


@pytest.mark.parametrize(
    ("signature", "names"),
    [(None, "b a"), ([spec("P/x"), spec("q")], "P/x q"), ([[spec(), spec()]], "args_0_0 args_0_1")],
)
def test_from_keras(signature, names, tmp_path):
    b, a = keras.Input((3,), name="b"), keras.Input((3,), name="a")
    model = keras.Model([b, a], [keras.layers.Dense(2, name="z")(b), keras.layers.Subtract(name="y")([b, a])])
    path = tmp_path / "new" / "model.bin"
    proto, storage = tf2onnx.convert.from_keras(model, input_signature=signature, opset=13, output_path=path)
    assert (storage, proto.opset_import[0].version, path.read_bytes()) == (None, 13, proto.SerializeToString())
    feeds = dict(zip(names.split(), (ROWS, OTHER_ROWS), strict=True))
    assert_gives(proto, feeds, dict(zip("zy", model([ROWS, OTHER_ROWS]), strict=True)))


def test_a_sequential_that_was_never_called_with_its_ends_channels_first():
    model = keras.Sequential([keras.layers.Conv2D(2, 3, name="edges")])
    signature = (tf.TensorSpec((None, 6, 5, 3), name="input"),)
    proto, _ = tf2onnx.convert.from_keras(
        model,
        signature,
        inputs_as_nchw=["input:0"],
        outputs_as_nchw=["Identity:0"],
        shape_override={"input:0": IMAGE.shape},
    )
    assert [node.op_type for node in proto.graph.node] == ["Conv"]
    assert (proto.opset_import[0].version, proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value) == (15, 2)
    assert_gives(proto, {"input": np.moveaxis(IMAGE, 3, 1)}, {"edges": np.moveaxis(model(IMAGE), 3, 1)})


def test_from_function():
    function = tf.function(lambda x, y: (x - y, x * 2), autograph=False)
    proto, _ = tf2onnx.convert.from_function(function, [ROWS, spec()])
    assert_gives(proto, {"x": ROWS, "y": OTHER_ROWS}, {"Identity:0": ROWS - OTHER_ROWS, "Identity_1:0": ROWS * 2})
    proto, _ = tf2onnx.convert.from_function(tf.function(lambda x: {"z": x + 1, "a": -x}, autograph=False), [spec("p")])
    assert_gives(proto, {"p": ROWS}, {"a": -ROWS, "z": ROWS + 1})


def test_from_graph_def_as_a_large_model(tmp_path):
    kernel = numbers(3, 3, 3, 40)
    proto, storage = tf2onnx.convert.from_graph_def(
        frozen_layer(kernel),
        input_names=["x:0"],
        output_names=["y:0"],
        tensors_to_rename={"y:0": "edges"},
        large_model=True,
        output_path=str(tmp_path / "model.zip"),
    )
    assert [len(data) for data in storage.name_to_tensor_data.values()] == [kernel.nbytes]
    assert proto.ByteSize() < kernel.nbytes
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        archive.extractall(tmp_path)
    assert_gives(str(tmp_path / "__MODEL_PROTO.onnx"), {"x:0": IMAGE}, {"edges": layer(IMAGE, kernel, 0.5)})


def test_from_tflite(tmp_path):
    function = tf.function(lambda x: layer(x), autograph=False).get_concrete_function(
        tf.TensorSpec(IMAGE.shape, name="x")
    )
    (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())
    proto, _ = tf2onnx.convert.from_tflite(str(tmp_path / "m.tflite"))
    assert_gives(proto, {"x": IMAGE}, {"Identity": layer(IMAGE)})


def test_what_would_change_the_result_is_not_ignored():
    with pytest.raises(ConversionError, match="custom_ops is not supported; translate"):
        tf2onnx.convert.from_graph_def(frozen_layer(), None, ["x:0"], ["y:0"], custom_ops={"Relu": "mine"})
    with pytest.raises(ValueError, match="needs input_names"):
        tf2onnx.convert.from_graph_def(frozen_layer())


@pytest.fixture
def installed():
    with mock.patch.dict(sys.modules, {"tf2onnx": ModuleType("tf2onnx"), "tf2onnx.graph": ModuleType("graph")}):
        tf2onnx.install()
        aliases = {name: module for name, module in sys.modules.items() if name.startswith("tf2onnx")}
    sys.modules.update(aliases)  # Restoring all of them after the test would drop what it imported.
    yield
    for name in aliases:
        del sys.modules[name]


def test_install_replaces_every_module(installed):
    from tf2onnx.convert import from_keras

    assert from_keras is tf2onnx.convert.from_keras and importlib.util.find_spec("tf2onnx")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tf2onnx.graph")


@pytest.mark.skipif(not hasattr(keras, "src") or not hasattr(keras.src.export, "onnx"), reason="it has no such export")
@pytest.mark.parametrize("as_dict", [False, True])
def test_the_export_of_keras(installed, as_dict, tmp_path):
    a, b = keras.Input((3,), name="a"), keras.Input((3,), name="b")
    model = keras.Model({"a": a, "b": b} if as_dict else [a, b], {"y": keras.layers.Dense(2)(a - b)})
    feeds = {"a": ROWS, "b": OTHER_ROWS}
    expected = model(feeds if as_dict else [ROWS, OTHER_ROWS])
    model.export(str(path := tmp_path / "model.onnx"), format="onnx", verbose=False)
    assert onnx.load(path).producer_name == "tf2ir"
    assert_gives(path, feeds, expected)


def test_the_older_steps(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.identity(tf.compat.v1.placeholder(tf.float32, [None, 3], "x") * 2, "y")
    (path := tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    graph_def, inputs, outputs = tf2onnx.tf_loader.from_graphdef(path, ["x:0"], ["y:0"])
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf2onnx.tfonnx.tf_optimize(inputs, outputs, graph_def, True), name="")
    with tf2onnx.tf_loader.tf_session(graph=graph), pytest.warns(match="continue_on_error has no effect"):
        converted = tf2onnx.tfonnx.process_tf_graph(graph, True, opset=12, input_names=inputs, output_names=outputs)
    with pytest.warns(match="optimizers has no effect"):
        model = tf2onnx.optimizer.optimize_graph(converted, optimizers={}).make_model("twice")
    assert (model.graph.doc_string, model.opset_import[0].version) == ("twice", 12)
    assert_gives(model, {"x:0": ROWS}, {"y:0": ROWS * 2})


def test_state_has_the_way_out_that_the_error_names(tmp_path):
    total = tf.Variable(tf.ones([2, 3]))
    function = tf.function(lambda x: total.assign_add(x) * 2)
    signature = [tf.TensorSpec([2, 3], name="x")]
    module = tf.Module()
    module.total = total
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function(*signature)], module)
    (path := tmp_path / "model.tflite").write_bytes(converter.convert())
    for convert in (
        partial(tf2onnx.convert.from_tflite, path),
        partial(tf2onnx.convert.from_function, function, signature),
    ):
        with pytest.raises(ConversionError, match="fresh_state=True"):
            convert()
        model, _ = convert(fresh_state=True)
        assert_gives(model, {model.graph.input[0].name: ROWS}, {model.graph.output[0].name: (ROWS + 1) * 2})
        assert len(convert(expose_state=True)[0].graph.output) == 2


def test_flags_without_an_effect_get_a_note(tmp_path, capsys):
    (path := tmp_path / "model.pb").write_bytes(frozen_layer().SerializeToString())
    assert main(["convert", str(path), "-o", str(tmp_path / "model.onnx"), "--fold_const", "--large_model"]) == 0
    printed = capsys.readouterr().out
    assert "--fold_const has no effect" in printed and "--large_model has no effect" in printed
