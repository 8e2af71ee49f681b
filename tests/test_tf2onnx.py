"""Scripts that were written for tf2onnx. The names that they expect are those that tf2onnx 1.16 gives."""

import zipfile

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.models import IMAGE, frozen_layer, layer, numbers
from tests.support.graphs import assert_close
from tf2ir import ConversionError, tf2onnx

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
