"""Every kind of source, with a reference that does not share tf2ir's reading of it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.sources.tfjs_files import write_model
from tests.verification.networks import alter, blame, frozen, numbers, three_convs, v1
from tf2ir.frontend.options import Options
from tf2ir.frontend.tf_graph import opening
from tf2ir.frontend.tf_graph.evaluation.control_flow import ControlFlow
from tf2ir.frontend.tf_graph.reference import runner
from tf2ir.frontend.tf_graph.sources.model import Model

SHAPE = [1, 6, 5, 3]


def two_convs(x, first, second):
    return tf.nn.conv2d(tf.tanh(tf.nn.conv2d(x, first, 1, "SAME")), second, 1, "SAME", name="y")


def kernels():
    return numbers(3, 2, 3, 3), numbers(3, 2, 3, 3) ** 2


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    graph_def = frozen(lambda x: two_convs(x, *kernels()), SHAPE)
    (folder / "frozen.pb").write_bytes(graph_def.SerializeToString())
    (folder / "text.pbtxt").write_text(str(graph_def), encoding="utf-8-sig")
    with tf.Graph().as_default():
        session, x = v1.Session(), v1.placeholder(tf.float32, SHAPE, "x")
        y = two_convs(x, v1.Variable(kernels()[0], use_resource=False), v1.Variable(kernels()[1], use_resource=True))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "model.ckpt"))
        with session.as_default():
            v1.saved_model.simple_save(session, str(folder / "first"), {"image": x}, {"scores": y})
    module = tf.Module()
    module.weights = [tf.Variable(kernel) for kernel in kernels()]
    module.call = tf.function(lambda x: two_convs(x, *module.weights), [tf.TensorSpec(SHAPE)], autograph=False)
    tf.saved_model.save(module, str(folder / "second"), module.call)
    convs = [keras.layers.Conv2D(3, (3, 2), use_bias=False) for _ in kernels()]
    model = keras.Sequential([keras.Input(SHAPE[1:], 1), *convs])
    model.set_weights(kernels())
    model.save(folder / "model.keras")
    model.export(folder / "exported", verbose=False)
    yield {
        **{name: folder / name for name in FILES},
        "GraphDef": graph_def,
        "session": session,
        "tf.function": module.call,
        "ConcreteFunction": module.call.get_concrete_function(),
        "loaded": tf.saved_model.load(str(folder / "second")),
        "Keras": model,
    }
    session.close()


WITH_VARIABLES = ["model.ckpt.meta", "first", "second", "exported"]
FILES = ["frozen.pb", "text.pbtxt", "model.keras", *WITH_VARIABLES]


@pytest.mark.parametrize("kind", [*FILES, "GraphDef", "session", "tf.function", "ConcreteFunction", "loaded", "Keras"])
def test_each_kind_of_source(sources, kind):
    report = tf2ir.verify(sources[kind])
    assert (report.ok, report.warnings) == (True, [])
    assert [layer.op for layer in report.layers].count("Conv2D") == 2


@pytest.mark.parametrize("kind", WITH_VARIABLES)
def test_variables_that_are_bound_wrongly_are_found(sources, monkeypatch, kind):
    def load_crosswise(source, options):
        model = load(source, options=options)
        first, second = kernels()
        for name, read in model.variables.items():
            model.variables[name] = lambda read=read: second if np.array_equal(read(), first) else first
        return model

    load = opening.load_model
    monkeypatch.setattr(opening, "load_model", load_crosswise)
    assert blame(tf2ir.verify(sources[kind]))[1] == "reading"


@pytest.mark.parametrize("kind", ["frozen.pb", "text.pbtxt", "GraphDef"])
def test_a_misread_constant_is_found(sources, monkeypatch, kind):
    decode = Model._decode
    monkeypatch.setattr(Model, "_decode", lambda model, tensor: decode(model, tensor)[::-1])
    name, stage = blame(tf2ir.verify(sources[kind]))
    assert (name.endswith("/filter"), stage) == (True, "reading")


def test_a_wrong_branch_is_found(monkeypatch):
    def other_branch(*arguments):
        return 1 - (yield from decide(*arguments))

    def choice(x):
        return tf.cond(v1.placeholder(tf.bool, [], "flag"), lambda: tf.sin(x), lambda: tf.tanh(x))

    model, decide = frozen(choice), ControlFlow.decide
    assert tf2ir.verify(model, constants={"flag": True}).ok
    monkeypatch.setattr(ControlFlow, "decide", other_branch)
    assert blame(tf2ir.verify(model, constants={"flag": True}))[1] == "reading"


def test_a_cut_is_verified():
    report = tf2ir.verify(frozen(three_convs), inputs={"Relu": [2, 7, 6, 4]}, outputs=["middle"])
    assert (report.ok, report.warnings, [layer.name for layer in report.layers]) == (True, [], ["middle"])


def test_it_says_when_tensorflow_cannot_load_the_model(monkeypatch):
    def load(*arguments):
        raise ValueError("too old")

    monkeypatch.setattr(runner, "load", load)
    (warning,) = tf2ir.verify(frozen(three_convs)).warnings
    assert "too old" in warning
    assert "a misread variable or function would not show" in warning


def test_the_models_side_effects_do_not_run(tmp_path):
    calls = []

    @tf.function(autograph=False)
    def inner(x):
        tf.io.write_file(str(tmp_path / "inner"), "text")
        return tf.sin(x)

    def with_effects(x):
        effects = [tf.io.write_file(str(tmp_path / "outer"), "text"), v1.py_func(lambda: calls.append(1), [], [])]
        with tf.control_dependencies(effects):
            return tf.tanh(inner(x))

    report = tf2ir.verify(frozen(with_effects), outputs=["y"])
    assert (report.ok, report.warnings, calls, list(tmp_path.iterdir())) == (True, [], [], [])


def test_a_keras_model_that_was_traced_in_the_wrong_dtype_is_not_ok(monkeypatch):
    class Scaled(keras.Model):
        def call(self, x):
            return tf.tanh(tf.image.convert_image_dtype(x, "float32"))

    model = Scaled()
    model(np.full((1, 2), 255, "uint8"))
    as_floats = opening.load_model(
        tf.function(model.call, [tf.TensorSpec([1, 2])], autograph=False), options=Options.of()
    )
    monkeypatch.setattr(opening, "load_model", lambda source, options: as_floats)
    with pytest.raises(tf2ir.ConversionError, match="computes otherwise on uint8"):
        tf2ir.verify(model)


def test_a_tensorflow_js_model_with_an_op_that_tensorflow_lacks(tmp_path, monkeypatch):
    graph_def = frozen(lambda x: tf.multiply(two_convs(x, *kernels()), numbers(3), "prelu"), SHAPE)
    (node,) = (node for node in graph_def.node if node.name == "prelu")
    node.op = "Prelu"
    path = write_model(tmp_path, graph_def)
    options = {"inputs": ["x"], "outputs": ["prelu"]}
    report = tf2ir.verify(path, **options)
    assert (report.ok, report.first_fault, report.warnings) == (False, None, [])
    assert "UNPROVEN 'prelu' is one of TensorFlow.js's own ops" in str(report)
    alter(monkeypatch, "Prelu", lambda b, x: b.mul(x, 1.01))
    assert blame(tf2ir.verify(path, **options)) == ("prelu", "translation")


@pytest.mark.parametrize("saver", [{"reshape": True}, {"write_version": 1, "sharded": True}], ids=str)
def test_other_kinds_of_checkpoint(tmp_path, saver):
    with tf.Graph().as_default(), v1.Session() as session:
        two_convs(v1.placeholder(tf.float32, SHAPE, "x"), *(v1.Variable(k, use_resource=False) for k in kernels()))
        session.run(v1.global_variables_initializer())
        v1.train.Saver(**saver).save(session, str(tmp_path / "model"))
    report = tf2ir.verify(tmp_path / "model.meta", outputs=["y"])
    assert (report.ok, report.warnings) == (True, [])
