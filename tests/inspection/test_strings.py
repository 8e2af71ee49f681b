"""A model that starts or ends with strings gets a cut of the true shape, and its vocabulary is listed."""

import json

import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import both_forms, layer, numbers, session, v1
from tests.frontend.tflite import table_files as lite
from tests.support.commands import tf2ir_command

WORDS = ["cat", "d\N{LATIN SMALL LETTER O WITH DIAERESIS}g", "emu"]


def inspected(path, *flags):
    return json.loads(tf2ir_command("inspect", path, "--json", *flags).out)


def frozen(folder, build, control_flow_v2=True):
    """A GraphDef states the shapes of its placeholders alone."""
    with session(control_flow_v2) as opened:
        tf.identity(build(), "y")
    (path := folder / "model.pb").write_bytes(opened.graph_def.SerializeToString())
    return path


def types(findings, side="inputs"):
    ports = findings["converted"][side]
    return [(x["dtype"], [size if isinstance(size, int) else None for size in x["shape"]]) for x in ports]


def table():
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS, tf.range(1, 4, dtype=tf.int64)), 0)


def classifier(ids):
    return tf.reshape(tf.gather(numbers(4, 4), ids), [-1, 16]) @ numbers(16, 2)


def test_a_cut_after_a_lookup_has_the_shape_of_its_keys(tmp_path):
    path = frozen(tmp_path, lambda: classifier(table().lookup(tf.strings.lower(v1.placeholder(tf.string, [None, 4])))))
    findings = inspected(path)
    assert types(findings) == [("int64", [None, 4])]
    cut = findings["converted"]["inputs"][0]["name"]
    assert findings["vocabularies"] == [{"tensor": cut, "keys": WORDS, "values": [1, 2, 3], "default": 0}]


def test_a_cut_after_a_tokenizer_is_its_padded_ids(tmp_path):
    def build():
        words = tf.strings.split(v1.placeholder(tf.string, [None]))
        return classifier(table().lookup(words).to_tensor(shape=[None, 4]))

    assert types(inspected(frozen(tmp_path, build), "--outputs", "y")) == [("int64", [None, 4])]


@pytest.mark.parametrize("form", ["GraphDef", "SavedModel"])
def test_a_cut_after_parsed_examples(form, tmp_path):
    features = {"a": tf.io.FixedLenFeature([2, 2], tf.int64), "b": tf.io.FixedLenFeature([2], tf.float32)}

    def score(examples):
        parsed = tf.io.parse_example(examples, features | {"unused": tf.io.VarLenFeature(tf.float32)})
        return classifier(parsed["a"]) + parsed["b"]

    if form == "GraphDef":
        path = frozen(tmp_path, lambda: score(v1.placeholder(tf.string)))
    else:
        function = tf.function(score, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
        tf.saved_model.save(tf.Module(), str(path := tmp_path), function)
    assert types(inspected(path)) == [("int64", [None, 2, 2]), ("float32", [None, 2])]


@both_forms
def test_a_cut_after_a_loop_that_decodes_images(control_flow_v2, tmp_path):
    def decoded(data):
        return tf.image.resize(tf.io.decode_jpeg(data, 3), [6, 5])

    def build():
        return layer(tf.map_fn(decoded, v1.placeholder(tf.string, [None]), fn_output_signature=tf.float32))

    assert types(inspected(frozen(tmp_path, build, control_flow_v2))) == [("float32", [None, 6, 5, 3])]


def test_the_outputs_that_are_no_strings_are_suggested(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.int64)], autograph=False)
    def serve(ids):
        best = tf.argmax(scores := classifier(ids), 1)
        return {"best": best, "label": tf.gather(WORDS, best), "scores": scores}

    tf.saved_model.save(tf.Module(), str(tmp_path), serve)
    with pytest.raises(tf2ir.ConversionError, match=r"outputs that are strings, use outputs=\['best', 'scores'\]"):
        tf2ir.convert(tmp_path)
    assert "--outputs best,scores" in inspected(tmp_path)["suggestion"]["filled_command"]


def test_a_model_that_gives_only_labels_is_cut_before_them(tmp_path):
    path = frozen(tmp_path, lambda: tf.gather(WORDS, tf.argmax(classifier(v1.placeholder(tf.int64, [None, 4])), 1)))
    assert types(inspected(path), "outputs") == [("int64", [None])]


def test_the_vocabulary_of_a_saved_model_is_read_from_its_asset(tmp_path):
    (path := tmp_path / "words.txt").write_text("\n".join(WORDS), "utf-8")
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1), 3)
    serve = tf.function(lambda x: classifier(module.table.lookup(x)), autograph=False)
    tf.saved_model.save(module, str(tmp_path / "m"), serve.get_concrete_function(tf.TensorSpec([None, 4], tf.string)))
    findings = inspected(tmp_path / "m")
    assert [(x["keys"], x["values"], x["default"]) for x in findings["vocabularies"]] == [(WORDS, [0, 1, 2], 3)]
    assert types(findings) == [("int64", [None, 4])]


def test_a_tflite_model_is_cut_after_its_lookup(tmp_path):
    file = lite.with_tables()
    file.graph.inputs.append(words := file.tensor(lite.STRING, [3]))
    ids = file.op("HASHTABLE_FIND", [lite.handle(file, 2), words, np.int64(-1)], file.tensor(lite.INT64, [3]))
    file.op("NEG", [ids], lite.INT64)
    findings = inspected(file.save(tmp_path))
    assert types(findings) == [("int64", [3])]
    assert [(x["keys"], x["default"]) for x in findings["vocabularies"]] == [(["emu", "dog", "", "cat"], -1)]
