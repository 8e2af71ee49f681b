import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2ir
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

# Keras's variables predate the `copy` keyword of NumPy's __array__.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def test_a_session_or_its_graph():
    with session() as opened:
        kernel, bias = v1.Variable(KERNEL, use_resource=False), v1.Variable(BIAS, use_resource=True)
        layer(image_input(), kernel, bias, name="y")
        assert "not initialised" in refusal(opened)
        opened.run(v1.global_variables_initializer())
        opened.graph.finalize()
        graphs = [import_model(opened), import_model(opened.graph)]
    for graph in graphs:
        assert_computes(graph, {"x:0": IMAGE}, {"y:0": layer(IMAGE)})
    assert "pass the session" in refusal(opened.graph)


def test_functions():
    kernel, offsets = tf.Variable(KERNEL), tf.constant(numbers(2, 6, 5, 4))

    def network(image, shift):
        return layer(image, kernel) + offsets, shift - 1

    feeds = {"image:0": IMAGE, "shift:0": BIAS}
    expected = dict(zip(["Identity:0", "Identity_1:0"], network(IMAGE, BIAS), strict=True))
    specs = [tf.TensorSpec([None, 6, 5, 3]), tf.TensorSpec([4])]
    for source in (tf.function(network, specs), tf.function(network).get_concrete_function(*specs)):
        assert_computes(import_model(source), feeds, expected)
    assert "input_signature" in refusal(tf.function(network))
    graph = import_model(tf.function(network), inputs={"shift:0": [4], "image:0": ["n", 6, 5, 3]})
    assert_computes(graph, dict(reversed(feeds.items())), expected)


def test_variables_are_not_copied_and_later_training_does_not_show():
    for update in (
        lambda v: v.assign(v * 2),
        lambda v: v.assign_add(BIAS),
        lambda v: v.scatter_nd_update([[0]], [7.0]),
    ):
        variable = tf.Variable(BIAS)
        graph = import_model(tf.function(variable.read_value, [], autograph=False))
        assert np.shares_memory(graph.nodes[0].constant, np.asarray(variable.read_value()))
        update(variable)
        assert_computes(graph, {}, dict.fromkeys(graph.outputs, BIAS))


def test_what_is_no_model():
    assert "not a model" in refusal(42)
    assert "not a model" in refusal(layer)


@pytest.fixture(scope="module")
def two_heads():
    keras.utils.set_random_seed(0)
    right, left = keras.Input((6, 5, 3), name="right"), keras.Input((4,), name="left")
    features = keras.layers.Conv2D(4, 3, bias_initializer="uniform")(right)
    features = keras.layers.BatchNormalization(moving_mean_initializer="uniform", name="zeta")(features)
    pooled = keras.layers.Dropout(0.5)(keras.layers.GlobalMaxPooling2D()(features))
    model = keras.Model([right, left], [features, keras.layers.Subtract(name="alpha")([pooled, left])])
    feeds = {"right": IMAGE, "left": numbers(2, 4)}
    return model, feeds, dict(zip(["zeta", "alpha"], model(list(feeds.values())), strict=True))


def test_a_keras_model_keeps_its_names_and_order(two_heads):
    model, feeds, expected = two_heads
    assert_computes(import_model(model), feeds, expected)


@pytest.mark.parametrize("suffix", [".keras", ".h5", ".KERAS"])
def test_keras_files(two_heads, tmp_path, suffix):
    model, feeds, expected = two_heads
    model.save(tmp_path / f"saved{suffix.lower()}")
    path = (tmp_path / f"saved{suffix.lower()}").rename(tmp_path / f"modèle{suffix}")
    assert_computes(import_model(path), feeds, expected)
    path.write_bytes(path.read_bytes()[:2000])
    assert "cut short" in refusal(path)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    assert "LFS" in refusal(path)


def test_a_keras_export(two_heads, tmp_path):
    model, feeds, expected = two_heads
    model.export(str(tmp_path))
    outputs = {f"output_{k}": value for k, value in enumerate(expected.values())}
    assert_computes(import_model(tmp_path), dict(sorted(feeds.items())), outputs)


def test_keras_dicts():
    b, a = keras.Input((4,), name="b"), keras.Input((4,), name="a")
    model = keras.Model({"b": b, "a": a}, {"less": keras.layers.Subtract()([a, b]), "a_plus": keras.layers.ReLU()(a)})
    feeds = {"a": numbers(2, 4), "b": numbers(2, 4, seed=1)}
    assert_computes(import_model(model), feeds, dict(sorted(model(feeds).items())))


def test_a_sequential_that_was_never_called():
    model = keras.Sequential([keras.Input((6, 5, 3), name="photo"), keras.layers.Conv2D(2, 3, name="edges")])
    assert_computes(import_model(model), {"photo": IMAGE}, {"edges": model(IMAGE)})
    model = keras.Sequential([keras.layers.Conv2D(2, 3, name="edges")])
    assert "give the shapes" in refusal(model)
    assert_computes(import_model(model, inputs={"photo": [None, 6, 5, 3]}), {"photo": IMAGE}, {"edges": model(IMAGE)})
    assert_computes(import_model(model, inputs={"photo": [None, 6, 5, 3]}), {"photo": IMAGE}, {"edges": model(IMAGE)})


def test_a_subclassed_model():
    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.conv = keras.layers.Conv2D(2, 3)

        def call(self, x):
            return self.conv(x)

    model = Network()
    expected = {"output_0": model(IMAGE)}
    assert_computes(import_model(model), {"input": IMAGE}, expected)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_code_in_a_keras_file_is_not_run(tmp_path, suffix):
    marker = tmp_path / "ran"
    touching = keras.layers.Lambda(lambda x, path: open(path, "w").close() or x, arguments={"path": str(marker)})
    keras.Sequential([keras.Input((2,)), touching]).save(tmp_path / f"model{suffix}")
    marker.unlink()
    assert re.search("safe mode|never run", refusal(tmp_path / f"model{suffix}"))
    assert not marker.exists()


def subclassed(body):
    class Network(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.table = keras.layers.Dense(2), keras.layers.Embedding(256, 2)

        def call(self, x):
            return body(self, x)

    return Network()


@pytest.mark.filterwarnings("ignore:.*does not have a `build")
@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("uint8", lambda self, x: tf.image.convert_image_dtype(x, "float32")),
        ("int32", lambda self, x: self.dense(tf.image.convert_image_dtype(x, "float32"))),
        ("uint8", lambda self, x: self.dense(x / 255 if x.dtype == "uint8" else x)),
        ("int64", lambda self, x: self.table(x)),
        ("bool", lambda self, x: tf.where(x, 2.0, 3.0)),
    ],
)
def test_a_subclassed_model_whose_dtype_matters_asks_for_it(dtype, body):
    model, x = subclassed(body), np.array([[255, 0, 7]]).astype(dtype)
    expected = {"output_0": model(x)}
    if keras.__version__.startswith("2."):  # which records it
        assert_computes(import_model(model), {"input": x}, expected)
    else:
        assert "inputs={'input': tf.TensorSpec([None, 3], DTYPE)}" in refusal(model)
    assert_computes(import_model(model, inputs={"input": tf.TensorSpec([None, 3], dtype)}), {"input": x}, expected)


@pytest.mark.filterwarnings("ignore:.*does not have a `build")
def test_a_subclassed_model_that_was_called_with_a_dict():
    model = subclassed(lambda self, x: self.dense(x["b"] / 255) - self.dense(x["a"][1]) * self.dense(x["a"][0]))
    a0, a1, b = (numbers(2, 3, seed=seed) for seed in range(3))
    expected = {"output_0": model({"b": b, "a": [a0, a1]})}
    assert_computes(import_model(model), {"a_0": a0, "a_1": a1, "b": b}, expected)


def test_a_function_is_traced_with_the_dtype_that_it_was_called_with():
    function = tf.function(lambda x: tf.image.convert_image_dtype(x, "float32"), autograph=False)
    pixels = np.uint8([255, 51])
    for count in (1, 2):
        function(pixels[:count])
    assert_computes(import_model(function, {"pixels": [2]}), {"pixels": pixels}, {"Identity:0": np.float32([1, 0.2])})
    function(BIAS)
    assert "traced as float32 and as uint8" in refusal(function, inputs={"x": [2]})
    assert import_model(function, [tf.TensorSpec([2], tf.uint8, "x")]).inputs["x"].dtype == np.uint8


def test_inner_layers_go_by_their_names(two_heads):
    model, feeds, expected = two_heads
    conv = model.layers[1]
    graph = import_model(model, outputs=[conv.name, "zeta"])
    assert_computes(graph, {"right": IMAGE}, {conv.name: conv(IMAGE), "zeta": expected["zeta"]})
    graph = import_model(model, inputs=[conv.name], outputs=["zeta"])
    assert_computes(graph, {conv.name: np.asarray(conv(feeds["right"]))}, {"zeta": expected["zeta"]})
    assert "call" not in vars(conv)
    twice = keras.Model(x := keras.Input((4,)), keras.layers.ReLU()((dense := keras.layers.Dense(4))(dense(x))))
    assert "runs several times" in refusal(twice, outputs=[dense.name])


def test_mixed_bfloat16_rounds_as_keras_does():
    def network(policy):
        keras.utils.set_random_seed(0)
        steps = [keras.layers.Conv2D(4, 3, dtype=policy), keras.layers.Dense(2, dtype=policy, name="y")]
        return keras.Sequential([keras.Input((6, 5, 3), name="x"), *steps])

    model = network("mixed_bfloat16")
    graph = import_model(model)
    results = tf2ir.run(graph, {"x": IMAGE})["y"]
    assert results.dtype == np.float32
    np.testing.assert_array_equal(results, tf.cast(model(IMAGE), tf.float32))


def test_bfloat16_weights_keep_their_values(tmp_path):
    module, values = tf.Module(), np.float32([1.5, -(2.0**100), 3 / 256])
    module.v = tf.Variable(tf.cast(values, tf.bfloat16))

    def weights():
        listed, packed = (tf.constant(value, tf.bfloat16) for value in (-1.25, values))
        return {"a": tf.cast(module.v, tf.float32), "b": tf.cast(listed, tf.float32), "c": tf.cast(packed, tf.float32)}

    module.f = tf.function(weights, [], autograph=False)
    tf.saved_model.save(module, tmp_path)
    for source in (module.f, tmp_path):
        assert_computes(import_model(source), {}, {"a": values, "b": np.float32(-1.25), "c": values})


def test_a_function_whose_variables_were_freed():
    owner = [tf.Variable(BIAS)]
    function = tf.function(lambda: owner[0] + 1, autograph=False).get_concrete_function()
    owner.clear()
    assert "its variables have been freed" in refusal(function)


def test_a_model_that_was_never_called_gets_a_dict_or_several_arguments():
    class Apart(keras.Model):
        def call(self, b, a):
            return b - a

    class Keyed(keras.Model):
        def call(self, x):
            return x["b"] - x["a"]

    feeds = {"b": numbers(2, 3), "a": numbers(2, 3, seed=1)}
    for model in (Apart(), Keyed()):
        graph = import_model(model, inputs=dict.fromkeys(feeds, (2, 3)))
        assert_computes(graph, feeds, {"output_0": feeds["b"] - feeds["a"]})


@pytest.mark.filterwarnings("ignore:.*does not have a `build")
def test_a_model_that_integers_would_only_overflow_takes_floats():
    model, x = subclassed(lambda self, x: x * 100 - 128), numbers(2, 3)
    expected = {"output_0": model(x)}
    assert_computes(import_model(model), {"input": x}, expected)
